// What Python asks before it calls anything else. This file has no arithmetic, so any CPU can run it.

#include "step.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

EXPORT int fewclip_interface(void) { return INTERFACE; }

// Whether this CPU, and its system, run the instructions that this library was built for.
EXPORT bool fewclip_suits_cpu(void) {
#if defined(__x86_64__)
    unsigned a = 0, b = 0, c = 0, d = 0;
    __builtin_cpu_init();
    __get_cpuid(1, &a, &b, &c, &d);
    bool suits = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (c & bit_F16C);
#if defined(__AVX512BW__)
    suits = suits && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
#endif
#if defined(__AVX512VNNI__)
    suits = suits && __builtin_cpu_supports("avx512vnni");
#endif
#if defined(__AVXVNNI__)
    suits = suits && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI);
#endif
    return suits;
#elif defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__APPLE__)
    return true;  // every Mac with an ARM processor has sdot
#else
    return false;
#endif
}
