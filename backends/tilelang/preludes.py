"""C code that printed kernels share. It is never imported: `source` copies what a kernel uses."""

# A choice that needs no branch, and that TileLang does not rewrite.
_CHOICE = "template <class A, class B> __device__ auto choose(bool first, A a, B b) { return first ? a : b; }\n"

_MIN = '__device__ float min_nan(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }\n'

_MAX = '__device__ float max_nan(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }\n'

_MIN_F64 = "__device__ double min_nan_f64(double a, double b) { return a != a || a < b ? a : b; }\n"

_MAX_F64 = "__device__ double max_nan_f64(double a, double b) { return a != a || a > b ? a : b; }\n"

# ptxas 12.8 to 13.0 can lose a negation that it sees in a minimum or maximum. `sealed` hides one, in no instructions,
# and keeps 64 bits from being narrowed.
_SEAL = """
template <class I> __device__ I sealed(I x) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof x == 8) asm("mov.b64 %0, %0;" : "+l"(x));
  else asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, high}; }" : "+r"(x));
#endif
  return x;
}
"""

# Unlike C's abs it wraps, and it needs no seal.
_MAGNITUDE = """
template <class I> __device__ I magnitude(I x) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof x == 8) asm("abs.s64 %0, %0;" : "+l"(x));
  else asm("abs.s32 %0, %0;" : "+r"(x));
  return x;
#else
  return x < 0 ? -x : x;
#endif
}
"""

_ROUGH_INVERSE = '__device__ float rough_inverse(float x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }\n'

_ROUGH_RSQRT = '__device__ float rough_rsqrt(float x) { asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }\n'

_ROUGH_EXP2 = '__device__ float rough_exp2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }\n'

# Rounds, with the nearest end for what does not fit and 0 for NaN.
_ROUND_I8 = """
__device__ int round_i8(float x) { int whole; asm("cvt.rni.s8.f32 %0, %1;" : "=r"(whole) : "f"(x)); return whole; }
"""

# Truncates, with the nearest end for what does not fit and 0 for NaN.
_TRUNC_I8 = """
__device__ int trunc_i8(float x) { int whole; asm("cvt.rzi.s8.f32 %0, %1;" : "=r"(whole) : "f"(x)); return whole; }
"""

# Rounds, with the nearest end for what does not fit and 0 for NaN.
_ROUND_U8 = """
__device__ int round_u8(float x) { int whole; asm("cvt.rni.u8.f32 %0, %1;" : "=r"(whole) : "f"(x)); return whole; }
"""

# Truncates, with the nearest end for what does not fit and 0 for NaN.
_TRUNC_U8 = """
__device__ int trunc_u8(float x) { int whole; asm("cvt.rzi.u8.f32 %0, %1;" : "=r"(whole) : "f"(x)); return whole; }
"""

# Rounds, with the nearest end for what does not fit and 0 for NaN.
_ROUND_I16 = """
__device__ int round_i16(float x) { int whole; asm("cvt.rni.s16.f32 %0, %1;" : "=r"(whole) : "f"(x)); return whole; }
"""

# Truncates, with the nearest end for what does not fit and 0 for NaN.
_TRUNC_I16 = """
__device__ int trunc_i16(float x) { int whole; asm("cvt.rzi.s16.f32 %0, %1;" : "=r"(whole) : "f"(x)); return whole; }
"""

# Rounds, with the nearest end for what does not fit and 0 for NaN.
_ROUND_I32 = """
__device__ int round_i32(float x) { int whole; asm("cvt.rni.s32.f32 %0, %1;" : "=r"(whole) : "f"(x)); return whole; }
"""

# Truncates, with the nearest end for what does not fit and 0 for NaN.
_TRUNC_I32 = """
__device__ int trunc_i32(float x) { int whole; asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(whole) : "f"(x)); return whole; }
"""

_E2M1 = """
__device__ inline int to_e2m1(float x) {
#if defined(__CUDA_ARCH_FEAT_SM100_ALL) || __CUDA_ARCH_FAMILY_SPECIFIC__ >= 1000
  int code;
  asm("{ .reg .b8 two; cvt.rn.satfinite.e2m1x2.f32 two, 0f00000000, %1; cvt.u32.u8 %0, two; }" : "=r"(code) : "f"(x));
  return code;
#else
  // Adding a number whose last place is one step of the format rounds to those steps, and counts them from 2.
  // Twice the exponent, of which the last bits are 6 more than twice the doublings, completes the code.
  union { float value; unsigned bits; } held{x < 6 ? x : 6}, power, sum;
  float size = fminf(fabsf(held.value), 6);
  power.value = fmaxf(size, 1);
  power.bits &= 0x7f800000;
  sum.value = fmaf(power.value, 4194305.0f, size);
  return (sum.bits + (power.bits >> 22)) & 7 | held.bits >> 28 & 8;
#endif
}
"""

# One word of Philox4x32. `c0` and `c2` come widened to 64 bits. Calls that differ only in `word` share their rounds.
_PHILOX = """
__device__ inline int philox(
    unsigned long c0, unsigned c1, unsigned long c2, unsigned c3, unsigned key0, unsigned key1, int rounds, int word) {
#pragma unroll
  for (int round = 0; round < rounds; round++, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    unsigned long low = c0 * 0xD2511F53, high = c2 * 0xCD9E8D57;
    c0 = unsigned(high >> 32) ^ c1 ^ key0, c1 = high, c2 = unsigned(low >> 32) ^ c3 ^ key1, c3 = low;
  }
  return word == 0 ? c0 : word == 1 ? c1 : word == 2 ? c2 : c3;
}
"""

# One word of Philox4x32-10. Calls that differ only in `word` share their rounds.
_RANDOM_WORD = """
__device__ int random_word(long seed, long counter, long stream, int word) {
  unsigned c0 = counter, c1 = counter >> 32, c2 = stream, c3 = stream >> 32, key0 = seed, key1 = seed >> 32;
  for (int round = 0; round < 10; round++, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    unsigned next0 = __umulhi(c2, 0xCD9E8D57) ^ c1 ^ key0, next2 = __umulhi(c0, 0xD2511F53) ^ c3 ^ key1;
    c1 = c2 * 0xCD9E8D57, c3 = c0 * 0xD2511F53, c0 = next0, c2 = next2;
  }
  return word == 0 ? c0 : word == 1 ? c1 : word == 2 ? c2 : c3;
}
"""

# Counters through which blocks wait for each other.
_COUNTERS = """
#ifdef __CUDACC__
__device__ inline int take_ticket(int *counter) { return atomicAdd(counter, 1); }
__device__ inline void release_count(int *counter, int step) {
  asm volatile("red.release.gpu.global.add.s32 [%0], %1;" : : "l"(counter), "r"(step) : "memory");
}
__device__ inline void await_count(int *counter, int least) {
  for (int seen;; __nanosleep(100)) {
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
    if (seen >= least) return;
  }
}
#endif
"""

_MAIL = """
#ifdef __CUDACC__
__device__ inline long long peek_mail(void *mailbox) {
  long long seen;
  asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(seen) : "l"(mailbox));
  return seen;
}
__device__ inline long long receive_mail(void *mailbox, long long seen) {
  while (!seen) __nanosleep(100), seen = peek_mail(mailbox);
  return seen;
}
#endif
"""

# The blocks of a cluster write to each other's shared memory. Two gates, used in turn, count the bytes that arrive.
_CLUSTERS = """
#ifdef __CUDACC__
__device__ inline unsigned cluster_gate(int turn) {
  __shared__ long long gates[2];
  return __cvta_generic_to_shared(gates + (turn & 1));
}
__device__ inline void cluster_open() {
  for (int turn = 0; turn < 2 && threadIdx.x == 0; turn++)
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" : : "r"(cluster_gate(turn)) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" : : : "memory");
}
__device__ inline void cluster_ready() { asm volatile("barrier.cluster.wait;" : : : "memory"); }
__device__ inline void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" : : : "memory"); }
template <class V, class W> __device__ void cluster_send(V *slot, W given, int block, int turn) {
  unsigned to = __cvta_generic_to_shared(slot), gate = cluster_gate(turn);
  asm("mapa.shared::cluster.u32 %0, %0, %2; mapa.shared::cluster.u32 %1, %1, %2;" : "+r"(to), "+r"(gate) : "r"(block));
  union { V value; int word; long long words; } sent{(V)given};
  if constexpr (sizeof(V) == 8)
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];"
                 : : "r"(to), "l"(sent.words), "r"(gate) : "memory");
  else
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
                 : : "r"(to), "r"(sent.word), "r"(gate) : "memory");
}
__device__ inline void cluster_receive(int bytes, int turn) {
  unsigned gate = cluster_gate(turn), open = 0;
  if (threadIdx.x == 0)
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" : : "r"(gate), "r"(bytes) : "memory");
  while (!open)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(open) : "r"(gate), "r"(turn >> 1 & 1) : "memory");
}
#endif
"""

# Accesses of 16 bytes, which the caches then give up first.
_LAST_USES = """
#ifdef __CUDACC__
__device__ __forceinline__ void load_last(void *run, const void *from) {
  int4 w;
  asm volatile("ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(w.x), "=r"(w.y), "=r"(w.z), "=r"(w.w) : "l"(from) : "memory");
  *(int4 *)run = w;
}
__device__ __forceinline__ void store_last(void *to, const void *run) {
  int4 w = *(const int4 *)run;
  asm volatile("st.global.cs.v4.b32 [%4], {%0, %1, %2, %3};"
               : : "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w), "l"(to) : "memory");
}
#endif
"""

_PREFETCH = """
#ifdef __CUDACC__
__device__ __forceinline__ void prefetch_line(const void *at) { asm volatile("prefetch.global.L2 [%0];" : : "l"(at)); }
#endif
"""

# An older TileLang moves 256 bits only on sm_100 and later. On earlier cards, these overloads win over its own.
_WIDE_ACCESSES = """
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 1000
namespace tl {
template <class V> __device__ V load_global_256(V *address) { return *address; }
template <class V, class W> __device__ void store_global_256(V *address, const W &value) { *address = value; }
}
#endif
"""

# An older TileLang has no atomic maximum or minimum of 64 bits. These overloads win over its own.
_LONG_ATOMICS = """
#ifdef __CUDACC__
template <class V> __device__ void AtomicMax(int64_t *at, V value, int) { atomicMax((long long *)at, value); }
template <class V> __device__ void AtomicMin(int64_t *at, V value, int) { atomicMin((long long *)at, value); }
#endif
"""

# An older ptxas can lose a pair of fp8 that is both packed into a word and used again.
_NEEDS_CUDA_13 = """
#if defined(__CUDACC__) && __CUDACC_VER_MAJOR__ < 13
#error "this use of fp8 needs CUDA 13 on the TileLang backend, since older versions can miscompile it; or use Triton"
#endif
"""
