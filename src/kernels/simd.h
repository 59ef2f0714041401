/* What all templates share: registers of LANES words, which a level defines first, and unrolling. */
#ifndef PIPPIN_KERNELS_SIMD_H
#define PIPPIN_KERNELS_SIMD_H

#include <stdint.h>
#include <string.h>

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

#define INLINE static inline __attribute__((always_inline))

/* At any alignment. */
INLINE ints load_ints(const void *from) {
    ints x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE floats load_floats(const void *from) { return (floats)load_ints(from); }
INLINE void store_ints(void *to, ints x) { memcpy(to, &x, sizeof x); }
INLINE void store_floats(void *to, floats x) { memcpy(to, &x, sizeof x); }

/* UNROLLED is for loops over registers, whose bounds are constants once inlined. WITH_CONSTANT_ROWS runs a statement
 * with ROWS a constant equal to `rows`, which is from 1 to `limit`. */
#define MAX_CONSTANT_ROWS 12

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
/* With a check on every access, unrolled tiles take minutes to compile. Rolled ones touch the same memory. */
#define UNROLLED
#define WITH_CONSTANT_ROWS(rows, limit, statement)                                                                     \
    for (int ROWS = (int)(rows); ROWS; ROWS = 0) (statement)
#else
#if defined(__clang__)
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define ROWS_CASE(n, limit, statement)                                                                                 \
    case n: {                                                                                                          \
        enum { ROWS = (n) <= (limit) ? (n) : 1 };                                                                      \
        if ((n) <= (limit)) (statement);                                                                               \
    } break;
/* clang-format off */
#define WITH_CONSTANT_ROWS(rows, ...)                                                                                  \
    do switch (rows) {                                                                                                 \
        ROWS_CASE(1, __VA_ARGS__) ROWS_CASE(2, __VA_ARGS__) ROWS_CASE(3, __VA_ARGS__) ROWS_CASE(4, __VA_ARGS__)        \
        ROWS_CASE(5, __VA_ARGS__) ROWS_CASE(6, __VA_ARGS__) ROWS_CASE(7, __VA_ARGS__) ROWS_CASE(8, __VA_ARGS__)        \
        ROWS_CASE(9, __VA_ARGS__) ROWS_CASE(10, __VA_ARGS__) ROWS_CASE(11, __VA_ARGS__) ROWS_CASE(12, __VA_ARGS__)     \
    default: break;                                                                                                    \
    } while (0)
/* clang-format on */
#endif

#endif
