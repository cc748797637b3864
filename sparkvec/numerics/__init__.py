"""The JIT cache, SIMD intrinsics, random numbers and array layouts."""
