// What types.h and our kernels need on a GPU, with no header of CUDA's or TileLang's.

#define DEVICE __device__ __forceinline__

#ifdef __CUDACC_RTC__
#define __builtin_huge_valf() __int_as_float(0x7f800000)
#define __builtin_huge_val() __longlong_as_double(0x7ff0000000000000)
#endif

namespace packed {
#define NARROWING(name, Pair, constraint, instruction)                                       \
  DEVICE Pair name(float2 pair) {                                                            \
    Pair bits;                                                                               \
    asm(instruction " %0, %1, %2;" : constraint(bits) : "f"(pair.y), "f"(pair.x));           \
    return bits;                                                                             \
  }
NARROWING(to_f16, unsigned, "=r", "cvt.rn.f16x2.f32")
NARROWING(to_bf16, unsigned, "=r", "cvt.rn.bf16x2.f32")
NARROWING(to_e4m3, unsigned short, "=h", "cvt.rn.satfinite.e4m3x2.f32")
NARROWING(to_e5m2, unsigned short, "=h", "cvt.rn.satfinite.e5m2x2.f32")

DEVICE float2 from_f16(unsigned bits) {
  float2 pair;
  asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(pair.x), "=f"(pair.y)
      : "r"(bits));
  return pair;
}
DEVICE float2 from_bf16(unsigned bits) { return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000)}; }

#define WIDENING(name, instruction)                                  \
  DEVICE float2 name(unsigned short bits) {                          \
    unsigned halves;                                                 \
    asm(instruction " %0, %1;" : "=r"(halves) : "h"(bits));          \
    return from_f16(halves);                                         \
  }
WIDENING(from_e4m3, "cvt.rn.f16x2.e4m3x2")
WIDENING(from_e5m2, "cvt.rn.f16x2.e5m2x2")
}  // namespace packed

namespace tl {
#if __CUDA_ARCH__ >= 1000 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1209
template <class Vector> DEVICE Vector load_global_256(const Vector *address) {
  Vector value;
  unsigned *w = (unsigned *)&value;
  asm volatile("ld.global.v8.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];"
               : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]), "=r"(w[4]), "=r"(w[5]), "=r"(w[6]), "=r"(w[7])
               : "l"(address)
               : "memory");
  return value;
}
template <class Vector> DEVICE void store_global_256(Vector *address, const Vector &value) {
  const unsigned *w = (const unsigned *)&value;
  asm volatile("st.global.v8.b32 [%8], {%0, %1, %2, %3, %4, %5, %6, %7};"
               :
               : "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "r"(w[4]), "r"(w[5]), "r"(w[6]), "r"(w[7]), "l"(address)
               : "memory");
}
#else
template <class Vector> DEVICE Vector load_global_256(const Vector *address) { return *address; }
template <class Vector> DEVICE void store_global_256(Vector *address, const Vector &value) { *address = value; }
#endif
}  // namespace tl

template <class Number> DEVICE void AtomicAdd(Number *address, Number value) { atomicAdd(address, value); }
DEVICE void AtomicAdd(long *address, long value) { atomicAdd((unsigned long long *)address, value); }
DEVICE void AtomicMax(int *address, int value, int) { atomicMax(address, value); }
DEVICE void AtomicMin(int *address, int value, int) { atomicMin(address, value); }

#if __CUDA_ARCH__ >= 900
DEVICE void AtomicAddx2(float *address, const float *v) {
  asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(address), "f"(v[0]), "f"(v[1]) : "memory");
}
DEVICE void AtomicAddx4(float *address, const float *v) {
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(address), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3])
               : "memory");
}
#else
DEVICE void AtomicAddx2(float *address, const float *v) { atomicAdd(address, v[0]), atomicAdd(address + 1, v[1]); }
DEVICE void AtomicAddx4(float *address, const float *v) { AtomicAddx2(address, v), AtomicAddx2(address + 2, v + 2); }
#endif

