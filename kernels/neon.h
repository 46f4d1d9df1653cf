// The instructions that plain C cannot name, for ARM64. Include simd.h, not this.
#pragma once

#ifndef EMULATED  // the tests put SIMDe in its place
#include <arm_neon.h>
#endif

enum { LANES = 4, ROWS = 4, VECTORS = 4 };  // 16 of the 32 registers hold sums

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));

typedef int32x4_t Register;

#define PIN(value) (void)(value)

INLINE Floats splat(float value) { return (Floats)vdupq_n_f32(value); }
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return (Floats)vfmaq_f32(c, a, b); }
INLINE Floats larger(Floats a, Floats b) { return (Floats)vmaxq_f32(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return (Floats)vminq_f32(a, b); }
INLINE Ints nearest_ints(Floats a) { return (Ints)vcvtnq_s32_f32(a); }

// A Cortex-A76 multiplies floats twice as fast as 16-bit integers.
#define HAS_PAIR_PRODUCTS 0

INLINE Ints load_bytes(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (Ints)vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_u32(vdup_n_u32(word)))));
}

INLINE Floats load_halves(const void *from) {
    return (Floats)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

// Two vectors of numbers up to 255, as bytes. Negative ones become 0.
INLINE void store_bytes(uint8_t *to, Ints low, Ints high) {
    vst1_u8(to, vqmovun_s16(vcombine_s16(vqmovn_s32((int32x4_t)low), vqmovn_s32((int32x4_t)high))));
}
