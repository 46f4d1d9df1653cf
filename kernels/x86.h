// The instructions that plain C cannot name, for AVX2 and AVX-512. Include simd.h, not this.
#pragma once

#ifndef EMULATED  // the tests put SIMDe in its place
#include <immintrin.h>
#endif

#ifdef AVX512
enum { LANES = 16, ROWS = 12, VECTORS = 2 };  // 24 of the 32 registers hold sums
#define MM(name) _mm512_##name
#define DOT(name) _mm512_##name##_epi32
typedef __m512i Register;
#else
enum { LANES = 8, ROWS = 6, VECTORS = 2 };  // 12 of the 16
#define MM(name) _mm256_##name
#define DOT(name) _mm256_##name##_avx_epi32
typedef __m256i Register;
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));

// Holds a value in a register. Left alone, the compiler regroups a tile's sums and runs out of registers.
#ifdef EMULATED
#define PIN(value) (void)(value)
#else
#define PIN(value) __asm__ volatile("" : "+v"(value))
#endif

INLINE Floats splat(float value) { return MM(set1_ps)(value); }
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return MM(fmadd_ps)(a, b, c); }
INLINE Floats larger(Floats a, Floats b) { return MM(max_ps)(a, b); }  // b, if either is NaN
INLINE Floats smaller(Floats a, Floats b) { return MM(min_ps)(a, b); }
INLINE Ints nearest_ints(Floats a) { return (Ints)MM(cvtps_epi32)(a); }

// Four bytes in every lane. As a float it is a plain load, and takes no arithmetic unit.
INLINE Register splat_word(const void *from) {
    float word;
    memcpy(&word, from, sizeof word);
    Floats words = splat(word);
    PIN(words);
    return (Register)words;
}

// Each lane holds two 16-bit numbers, and adds its two products with those of `word`.
#define HAS_PAIR_PRODUCTS 1
INLINE void add_pair_products(Register sums[VECTORS], const void *word, Register first, Register second) {
#if defined(VNNI)
    const Register pair = splat_word(word);
    sums[0] = DOT(dpwssd)(sums[0], pair, first);
    sums[1] = DOT(dpwssd)(sums[1], pair, second);
    PIN(sums[0]);
    PIN(sums[1]);
#elif defined(EMULATED) || defined(AVX512)
    const Register pair = splat_word(word);
    sums[0] = MM(add_epi32)(sums[0], MM(madd_epi16)(pair, first));
    sums[1] = MM(add_epi32)(sums[1], MM(madd_epi16)(pair, second));
    PIN(sums[0]);
    PIN(sums[1]);
#else  // the same, for a tile that takes all 16 registers. GCC would put some sums on the stack
    Register pair, product;
    __asm__(
        "vbroadcastss %[word], %[pair]\n"
        "vpmaddwd %[first], %[pair], %[product]\n"
        "vpmaddwd %[second], %[pair], %[pair]\n"
        "vpaddd %[product], %0, %0\n"
        "vpaddd %[pair], %1, %1"
        : "+x"(sums[0]), "+x"(sums[1]), [pair] "=&x"(pair), [product] "=&x"(product)
        : [word] "m"(*(const float *)word), [first] "x"(first), [second] "x"(second));
#endif
}

#ifdef AVX512
INLINE Ints load_bytes(const void *from) { return (Ints)_mm512_cvtepu8_epi32(_mm_loadu_si128(from)); }
INLINE Floats load_halves(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }

// Two vectors of numbers up to 255, as bytes. Negative ones become 0.
INLINE void store_bytes(uint8_t *to, Ints low, Ints high) {
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((Register)(low & ~(low >> 31))));
    _mm_storeu_si128((void *)(to + LANES), _mm512_cvtepi32_epi8((Register)(high & ~(high >> 31))));
}
#else
INLINE Ints load_bytes(const void *from) { return (Ints)_mm256_cvtepu8_epi32(_mm_loadu_si64(from)); }
INLINE Floats load_halves(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }

// Two vectors of numbers up to 255, as bytes. Negative ones become 0.
INLINE void store_bytes(uint8_t *to, Ints low, Ints high) {
    __m256i shorts = _mm256_packs_epi32((Register)low, (Register)high);
    __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
    _mm_storeu_si128((void *)to, _mm_shuffle_epi32(bytes, 0xD8));
}
#endif
