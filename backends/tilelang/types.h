// The types and conversions that TileLang's CUDA C takes from its headers, as far as our kernels use them.
// gpu.h or cpu.h comes first, with the vector types and the conversions in namespace `packed`.

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t, uchar;
typedef unsigned short uint16_t, ushort;
typedef unsigned int uint32_t, uint;
typedef unsigned long uint64_t;

#define CUDART_INF_F __builtin_huge_valf()
#define CUDART_INF __builtin_huge_val()

// A narrow float. `pack` and `unpack` convert two at a time, with the first in the low bits.
template <class Bits, class Pair, Pair pack(float2), float2 unpack(Pair)> struct NarrowFloat {
  Bits bits;
  NarrowFloat() = default;
  DEVICE explicit NarrowFloat(float value) : bits(pack(float2{value, 0})) {}
  DEVICE explicit operator float() const { return unpack(bits).x; }
};
typedef NarrowFloat<ushort, uint, packed::to_f16, packed::from_f16> half_t;
typedef NarrowFloat<ushort, uint, packed::to_bf16, packed::from_bf16> bfloat16_t;
typedef NarrowFloat<uchar, ushort, packed::to_e4m3, packed::from_e4m3> fp8_e4_t;
typedef NarrowFloat<uchar, ushort, packed::to_e5m2, packed::from_e5m2> fp8_e5_t;

typedef uint half2, __nv_bfloat162;
typedef ushort __nv_fp8x2_storage_t;
typedef ushort1 fp8_e4_2_t, fp8_e5_2_t;
typedef uint1 fp8_e4_4_t, fp8_e5_4_t;
typedef uint2 fp8_e4_8_t, fp8_e5_8_t;
typedef uint4 fp8_e4_16_t, fp8_e5_16_t;
typedef ulonglong4 fp8_e4_32_t, fp8_e5_32_t;
enum { __NV_E4M3, __NV_E5M2, __NV_SATFINITE };

DEVICE half2 __float22half2_rn(float2 pair) { return packed::to_f16(pair); }
DEVICE float2 __half22float2(half2 pair) { return packed::from_f16(pair); }
DEVICE __nv_bfloat162 __float22bfloat162_rn(float2 pair) { return packed::to_bf16(pair); }
DEVICE float2 __bfloat1622float2(__nv_bfloat162 pair) { return packed::from_bf16(pair); }
DEVICE ushort __nv_cvt_float2_to_fp8x2(float2 pair, int, int format) {
  return format == __NV_E4M3 ? packed::to_e4m3(pair) : packed::to_e5m2(pair);
}
DEVICE float2 __tl_cvt_fp8x2_to_float2(ushort pair, int format) {
  return format == __NV_E4M3 ? packed::from_e4m3(pair) : packed::from_e5m2(pair);
}
namespace tl {
DEVICE float2 __tl_cvt_bf16x2_to_f32x2(__nv_bfloat162 pair) { return packed::from_bf16(pair); }
}

