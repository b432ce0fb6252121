// Include this before any Highway header. Each file of this folder is compiled once for each
// instruction set, and the best that the CPU has is chosen at run time.
#pragma once

// A file that uses the instructions of a later variant of AVX-512 names it here beforehand.
#ifndef PLAIT_EXTRA_TARGETS
#define PLAIT_EXTRA_TARGETS 0
#endif

// What is left: AVX-512, AVX2 and SSE2 on x86, and NEON on Arm. The variants that only add
// instructions which a file does not use would cost compile time and gain nothing; SVE's vectors
// cannot be held in arrays.
#define HWY_DISABLED_TARGETS                                                          \
  ((HWY_AVX10_2 | HWY_AVX3_SPR | HWY_AVX3_ZEN4 | HWY_AVX3_DL | HWY_SSE4 | HWY_SSSE3 | \
    HWY_ALL_SVE | HWY_NEON_BF16 | HWY_RVV) &                                          \
   ~(PLAIT_EXTRA_TARGETS))

// An array of vectors stays in registers only if every loop over it is unrolled.
#define PLAIT_UNROLLED _Pragma("GCC unroll 8")

// Defines a function that calls the one of the same name in the namespace of this CPU's target.
#define PLAIT_DISPATCH(Result, name, parameters, arguments) \
  HWY_EXPORT(name);                                         \
  Result name parameters {                                  \
    return HWY_DYNAMIC_DISPATCH(name) arguments;            \
  }
