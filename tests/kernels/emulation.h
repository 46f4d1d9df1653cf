// Stands in for the intrinsics of a CPU that this machine is not: SIMDe's, and the few that Debian's lacks.
#define EMULATED
#define SIMDE_ENABLE_NATIVE_ALIASES

#include <math.h>

#ifdef NEON
#include <simde/arm/neon.h>

#undef vcvtnq_s32_f32
static inline int32x4_t vcvtnq_s32_f32(float32x4_t a) { return (int32x4_t)_mm_cvtps_epi32((__m128)a); }
#else
#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mullo.h>
#include <simde/x86/avx512/set1.h>

#undef _mm512_madd_epi16  // its alias has the wrong arguments
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32

typedef union {
    __m512i ints;
    __m512 floats;
    __m256i int_halves[2];
    __m256 float_halves[2];
    int32_t lanes[16];
} Wide;

static inline __m512i emulated_cvtps_epi32(__m512 a) {
    Wide in = {.floats = a};
    return (Wide){.int_halves = {_mm256_cvtps_epi32(in.float_halves[0]), _mm256_cvtps_epi32(in.float_halves[1])}}.ints;
}

static inline __m512i emulated_cvtepu8_epi32(__m128i a) {
    return (Wide){.int_halves = {_mm256_cvtepu8_epi32(a), _mm256_cvtepu8_epi32(_mm_srli_si128(a, 8))}}.ints;
}

static inline __m512 emulated_cvtph_ps(__m256i a) {
    __m128i low = _mm256_castsi256_si128(a), high = _mm256_extracti128_si256(a, 1);
    return (Wide){.float_halves = {_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)}}.floats;
}

static inline __m128i emulated_cvtepi32_epi8(__m512i a) {
    Wide in = {.ints = a};
    uint8_t bytes[16];
    for (int i = 0; i < 16; i++) bytes[i] = (uint8_t)in.lanes[i];
    return _mm_loadu_si128((const void *)bytes);
}

#undef _mm512_cvtps_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtepi32_epi8
#define _mm512_cvtps_epi32 emulated_cvtps_epi32
#define _mm512_cvtepu8_epi32 emulated_cvtepu8_epi32
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtepi32_epi8 emulated_cvtepi32_epi8
#endif
