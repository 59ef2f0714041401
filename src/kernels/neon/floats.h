/* The primitives that floats_template.h lists, on four lanes. */
#ifndef PIPPIN_KERNELS_NEON_FLOATS_H
#define PIPPIN_KERNELS_NEON_FLOATS_H

#include <arm_neon.h>

#define LANES 4
#define AT_LEVEL(stem) stem##_neon
#include "kernels/floats_template.h"

#define LANE_BITS ((uint32x4_t){1, 2, 4, 8})

INLINE floats splat(float x) { return vdupq_n_f32(x); }
INLINE floats fused(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }
INLINE floats larger(floats a, floats b) { return vmaxq_f32(a, b); }
INLINE floats smaller(floats a, floats b) { return vminq_f32(a, b); }
INLINE words nearest_integers(floats x) { return (words)vcvtnq_s32_f32(x); }
INLINE unsigned lanes_at_most(floats a, floats b) { return vaddvq_u32(vcleq_f32(a, b) & LANE_BITS); }
INLINE unsigned lanes_equal(floats a, floats b) { return vaddvq_u32(vceqq_f32(a, b) & LANE_BITS); }
INLINE floats load_fp16(const void *from) { return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from))); }
INLINE void store_fp16(void *to, floats x) { vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(x))); }

INLINE floats pick(unsigned lanes, floats set, floats clear) {
    return vbslq_f32(vtstq_u32(vdupq_n_u32(lanes), LANE_BITS), set, clear);
}

INLINE void transpose_lanes(floats rows[LANES]) {
    floats even_low = vzip1q_f32(rows[0], rows[2]), even_high = vzip2q_f32(rows[0], rows[2]);
    floats odd_low = vzip1q_f32(rows[1], rows[3]), odd_high = vzip2q_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(even_low, odd_low);
    rows[1] = vzip2q_f32(even_low, odd_low);
    rows[2] = vzip1q_f32(even_high, odd_high);
    rows[3] = vzip2q_f32(even_high, odd_high);
}

#endif
