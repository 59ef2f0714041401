/* The matrix primitives that NEON has with and without dot-product instructions: all but dot_bytes. */
#ifndef PIPPIN_KERNELS_NEON_MATRIX_PRIMITIVES_H
#define PIPPIN_KERNELS_NEON_MATRIX_PRIMITIVES_H

#include <arm_neon.h>

#define LANES 4
#include "kernels/matrix_lanes.h"

enum { NEON_TILE };

/* Stops the compiler from running ahead with loads and products, of which more would be alive than fit. */
INLINE ints settled(ints sum) {
    __asm__ volatile("" : "+w"(sum));
    return sum;
}

INLINE ints dot_nibbles(ints sum, ints weights, ints x) { return dot_bytes(sum, weights, x); }

INLINE ints dot_shorts(ints sum, ints weights, ints x) {
    int16x8_t a = (int16x8_t)weights, b = (int16x8_t)x;
    return settled(sum + (ints)vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)));
}

INLINE ints look_up(ints tables, ints indices) { return (ints)vqtbl1q_u8((uint8x16_t)tables, (uint8x16_t)indices); }

INLINE floats multiply_add(floats a, floats b, floats c) {
    return (floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE floats through_fp16(floats x) { return (floats)vcvt_f32_f16(vcvt_f16_f32((float32x4_t)x)); }
INLINE ints max_ints(ints a, ints b) { return (ints)vmaxq_s32((int32x4_t)a, (int32x4_t)b); }
INLINE ints min_ints(ints a, ints b) { return (ints)vminq_s32((int32x4_t)a, (int32x4_t)b); }
INLINE int32_t max_of_lanes(ints x) { return vmaxvq_s32((int32x4_t)x); }
INLINE int32_t sum_of_lanes(ints x) { return vaddvq_s32((int32x4_t)x); }
INLINE ints zip_low(ints a, ints b) { return (ints)vzip1q_s32((int32x4_t)a, (int32x4_t)b); }
INLINE ints zip_high(ints a, ints b) { return (ints)vzip2q_s32((int32x4_t)a, (int32x4_t)b); }

INLINE floats load_fp16(const void *from) { return (floats)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from))); }
INLINE ints load_uint16(const void *from) { return (ints)vmovl_u16(vreinterpret_u16_u8(vld1_u8(from))); }
INLINE void store_int16(void *to, ints x) { vst1_s8(to, vreinterpret_s8_s16(vmovn_s32((int32x4_t)x))); }

INLINE ints load_uint8(const void *from) {
    return (ints)vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)broadcast_word(from)))));
}

INLINE void store_int8(void *to, ints x) {
    int16x4_t shorts = vmovn_s32((int32x4_t)x);
    int8x8_t bytes = vmovn_s16(vcombine_s16(shorts, shorts));
    memcpy(to, &bytes, LANES);
}

#endif
