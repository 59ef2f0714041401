/* The tile registers. Their shapes belong to the thread, and another library may set its own between two calls, so
 * each kernel configures them when it starts and releases them when it ends. */
#ifndef PIPPIN_KERNELS_AMX_REGISTERS_H
#define PIPPIN_KERNELS_AMX_REGISTERS_H

#include <immintrin.h>
#include <stdint.h>

enum { TILE_ROW_BYTES = 64 }; /* At most. */

typedef struct {
    _Alignas(64) uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} tile_shapes;

/* GCC's intrinsics do not say what memory they read, so it would move the stores around them, or drop them. */
#define READING(pointer, instruction)                                                                                  \
    do {                                                                                                               \
        __asm__ volatile("" : : "r"(pointer) : "memory");                                                              \
        instruction;                                                                                                   \
        __asm__ volatile("" : : "r"(pointer) : "memory");                                                              \
    } while (0)

#define LOAD_TILE(tile, from, stride) READING(from, _tile_loadd(tile, from, stride))

static inline void configure_tiles(tile_shapes shapes) {
    shapes.palette = 1;
    READING(&shapes, _tile_loadconfig(&shapes));
}

#endif
