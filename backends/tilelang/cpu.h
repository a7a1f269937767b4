// What types.h and our kernels need on a CPU. Blocks run one after another, with a fibre for each thread.
//
// A thread runs until it meets a shuffle or a barrier, and a warp until all of it is at a barrier. So one warp gets as
// far ahead of the others as a GPU would ever let it, and a missing barrier shows. Shared memory starts out poisoned.
// The blocks of a cluster take turns, each until it has to wait for the others.

#if !defined(__x86_64__) || !defined(__ELF__) || defined(PORTABLE_FIBRES)
#define PORTABLE_FIBRES 1
#include <ucontext.h>
#endif

#define DEVICE inline
#define __device__
#define __global__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

extern "C" void *malloc(unsigned long);
extern "C" void free(void *);

struct { unsigned x; } threadIdx, blockIdx;

namespace emulation {
constexpr int WARP = 32, MAX_THREADS = 1024, MAX_CLUSTER = 16, MAX_SHARED_BYTES = 227 * 1024;
constexpr long STACK_BYTES = 256 * 1024 + 192;  // uneven, so that the stacks' tops share no cache set

#ifdef PORTABLE_FIBRES
typedef ucontext_t Context;
inline void switch_context(Context *from, Context *to) { swapcontext(from, to); }
inline void make_context(Context *context, char *stack, void (*start)()) {
  getcontext(context);
  context->uc_stack.ss_sp = stack;
  context->uc_stack.ss_size = STACK_BYTES;
  makecontext(context, start, 0);
}
#else
// A stack pointer, under which lie the registers that a call preserves. swapcontext would make a system call.
typedef void **Context;
extern "C" void switch_context(Context *from, Context *to);
asm(".text; .hidden switch_context; switch_context:"
    "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi); mov (%rsi), %rsp;"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; pop %rax; jmp *%rax");
inline void make_context(Context *context, char *stack, void (*start)()) {
  *context = (void **)(stack + STACK_BYTES) - 8;
  (*context)[6] = (void *)start;
}
#endif

enum State { NEW, AT_SHUFFLE, AT_BARRIER, AT_CLUSTER, DONE };
struct Thread {
  Context context;
  State state;
  int line;  // of the barrier
  int shuffles;
  long offered[2];  // a lane may reach its next shuffle before the others have read this one
} all_threads[MAX_CLUSTER][MAX_THREADS], *threads;  // those of the block that runs

Context scheduler;
const char *arguments, *fault;
char *stacks;
int thread_count, cluster_size, rank, stacks_used;
int arrived[MAX_CLUSTER][2];  // bytes, at each gate

// A block's own memory lies at the same place in each STRIDE.
template <class Array> struct Shared {
  static constexpr long STRIDE = 256 * 1024;
  __align__(1024) char bytes[MAX_CLUSTER * STRIDE];
  Array &own() { return *(Array *)(bytes + rank * STRIDE); }
};
Shared<char[MAX_SHARED_BYTES]> dynamic;
inline char *own_shared() { return dynamic.own(); }

void run_kernel();

inline void pause(State state) {
  threads[threadIdx.x].state = state;
  switch_context(&threads[threadIdx.x].context, &scheduler);
}

inline void check_alignment(const void *address, unsigned long bytes) {
  bool is_register = (unsigned long)((const char *)address - stacks) < cluster_size * thread_count * STACK_BYTES;
  if (!is_register && (unsigned long)address % bytes != 0) {
    fault = "misaligned access";
    pause(DONE);
  }
}

inline void resume(int id) {
  Thread &thread = threads[threadIdx.x = id];
  bool is_new = thread.state == NEW;
  if (is_new) make_context(&thread.context, stacks + STACK_BYTES * stacks_used++, [] { run_kernel(), pause(DONE); });
  switch_context(&scheduler, &thread.context);
  if (is_new && thread.state == DONE) stacks_used--;
}

inline void check_together(int first, int count) {
  for (int id = first + 1; id < first + count && !fault; id++)
    if (threads[id].state != threads[first].state || threads[id].line != threads[first].line)
      fault = "deadlock: not all threads reach a barrier or a shuffle";
}

// `flip` is 0, or all ones to run the threads from the last.
inline void run_block(int flip) {
  do {
    for (int warp = 0; warp < thread_count && !fault; warp += WARP) {
      int first = (warp ^ flip) & (thread_count - WARP);
      do {
        for (int lane = 0; lane < WARP && !fault; lane++) resume(first + ((lane ^ flip) & (WARP - 1)));
        check_together(first, WARP);
      } while (!fault && threads[first].state == AT_SHUFFLE);
    }
    check_together(0, thread_count);
  } while (!fault && threads[0].state == AT_BARRIER);
}

inline void run_cluster(int number, int shared_bytes) {
  stacks_used = 0;
  for (rank = 0; rank < cluster_size; rank++) {
    __builtin_memset(own_shared(), 0xff, shared_bytes);
    threads = all_threads[rank];
    for (int id = 0; id < thread_count; id++) threads[id].state = NEW, threads[id].line = threads[id].shuffles = 0;
    arrived[rank][0] = arrived[rank][1] = 0;
  }
  int flip = number % 2 == 0 ? 0 : -1;
  do {
    for (int turn = 0; turn < cluster_size && !fault; turn++) {
      rank = (turn ^ flip) & (cluster_size - 1), threads = all_threads[rank], blockIdx.x = number * cluster_size + rank;
      run_block(flip);
    }
    for (int other = 0; other < cluster_size && !fault; other++)
      if (all_threads[other][0].state != threads[0].state) fault = "deadlock: not all blocks of a cluster meet";
  } while (!fault && threads[0].state != DONE);
}

template <class Number> Number shuffle(Number value, int lane) {
  int turn = threads[threadIdx.x].shuffles++ % 2;
  *(Number *)&threads[threadIdx.x].offered[turn] = value;
  pause(AT_SHUFFLE);
  return *(Number *)&threads[threadIdx.x / WARP * WARP + lane].offered[turn];
}

// One of the launch's 8-byte words, as whatever type the kernel takes.
struct Argument {
  int number;
  template <class Type> operator Type() const { return *(const Type *)(arguments + 8 * number); }
};

template <class Number, int count> struct Lanes { Number x; };
template <class Number> struct Lanes<Number, 2> { Number x, y; };
template <class Number> struct Lanes<Number, 4> { Number x, y, z, w; };

// Copying one is an access of its whole width.
template <class Number, int count> struct Vector : Lanes<Number, count> {
  Vector() = default;
  Vector(const Vector &other) { *this = other; }
  void operator=(const Vector &other) {
    check_alignment(this, sizeof other), check_alignment(&other, sizeof other);
    __builtin_memcpy(this, &other, sizeof other);
  }
};

// The values side by side, each as an integer of its share of the bytes, or as it is if it is a float.
template <class Whole, class... Parts> Whole joined(Parts... parts) {
  constexpr int size = sizeof(Whole) / sizeof...(Parts);
  Whole whole;
  char *next = (char *)&whole;
  auto put = [&](auto part) {
    if constexpr (sizeof part < size) {
      long wide = part;
      __builtin_memcpy(next, &wide, size);
    } else {
      __builtin_memcpy(next, &part, size);
    }
    next += size;
  };
  (put(parts), ...);
  return whole;
}

// Rounds to the nearest float, ties to even, with `mantissa` stored bits. Magnitudes stop at the bits of `limit`.
inline unsigned narrow(float value, int exponent, int mantissa, unsigned limit) {
  unsigned bits = *(unsigned *)&value, sign = bits >> 31 << (exponent + mantissa);
  if (value != value) return (1u << (exponent + mantissa)) - 1;
  int least = 2 - (1 << (exponent - 1)), power = (int)(bits >> 23 & 0xff) - 127;
  if (power == 128) return sign | limit;
  if (power < least) power = least;
  unsigned steps = __builtin_rint(__builtin_ldexp(__builtin_fabs(value), mantissa - power));
  unsigned magnitude = ((power - least) << mantissa) + steps;
  return sign | (magnitude < limit ? magnitude : limit);
}

// Magnitudes above the bits of `largest` are infinity, if its mantissa is 0, and else NaN.
inline float widen(unsigned bits, int exponent, int mantissa, unsigned largest) {
  unsigned magnitude = bits & ((1u << (exponent + mantissa)) - 1), fraction = magnitude & ((1u << mantissa) - 1);
  int field = magnitude >> mantissa, least = 2 - (1 << (exponent - 1));
  float value = field ? __builtin_ldexp(fraction + (1 << mantissa), field - 1 + least - mantissa)
                      : __builtin_ldexp(fraction, least - mantissa);
  if (magnitude > largest) value = fraction ? __builtin_nanf("") : __builtin_huge_valf();
  return bits >> (exponent + mantissa) & 1 ? -value : value;
}
}  // namespace emulation

extern "C" __attribute__((visibility("default"))) const char *launch(const char *words, int blocks, int threads,
                                                                     int cluster, int shared_bytes) {
  using namespace emulation;
  if (shared_bytes > MAX_SHARED_BYTES) return "too much shared memory";
  if (!(stacks = (char *)malloc(cluster * threads * STACK_BYTES))) return "no memory for the threads' stacks";
  arguments = words, thread_count = threads, cluster_size = cluster, fault = nullptr;
  for (int number = 0; number < blocks / cluster && !fault; number++) run_cluster(number, shared_bytes);
  free(stacks);
  return fault;
}

#define MAKER(Whole) template <class... Parts> Whole make_##Whole(Parts... parts) { return emulation::joined<Whole>(parts...); }
#define VECTOR(name, Number, count) typedef emulation::Vector<Number, count> name##count; MAKER(name##count)
#define VECTORS(name, Number) VECTOR(name, Number, 1) VECTOR(name, Number, 2) VECTOR(name, Number, 4)
VECTORS(char, signed char) VECTORS(uchar, unsigned char) VECTORS(short, short) VECTORS(ushort, unsigned short)
VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(longlong, long) VECTORS(ulonglong, unsigned long)
VECTORS(double, double) VECTOR(float, float, 4)
struct float2 {
  float x, y;
  void operator=(const float2 &other) { *(int2 *)this = *(const int2 *)&other; }
};
MAKER(float2) MAKER(int)
#define make_uint emulation::joined<unsigned>
#define __pack_half2 make_uint
#define __pack_nv_bfloat162 make_uint

inline void __syncthreads(int line = __builtin_LINE()) {
  emulation::threads[threadIdx.x].line = line;
  emulation::pause(emulation::AT_BARRIER);
}

template <class Number> Number __shfl_sync(unsigned, Number value, int source, int width) {
  return emulation::shuffle(value, threadIdx.x % 32 / width * width + source % width);
}
template <class Number> Number __shfl_xor_sync(unsigned, Number value, int bits, int) {
  return emulation::shuffle(value, threadIdx.x % 32 ^ bits);
}
template <class Number> Number __shfl_up_sync(unsigned, Number value, int distance, int) {
  int lane = threadIdx.x % 32;
  return emulation::shuffle(value, lane >= distance ? lane - distance : lane);
}
template <class Number> Number __shfl_down_sync(unsigned, Number value, int distance, int) {
  int lane = threadIdx.x % 32;
  return emulation::shuffle(value, lane + distance < 32 ? lane + distance : lane);
}

template <class Number> Number min(Number a, Number b) { return a < b || b != b ? a : b; }
template <class Number> Number max(Number a, Number b) { return a > b || b != b ? a : b; }
inline float min_nan(float a, float b) { return a != a || a < b ? a : b; }
inline float max_nan(float a, float b) { return a != a || a > b ? a : b; }
// Unlike CUDA's, the C library's gives NaN for a signalling NaN here.
inline double cuda_pow(double base, double power) { return power == 0 || base == 1 ? 1 : __builtin_pow(base, power); }
#define pow(base, power) cuda_pow(base, power)
#define powf(base, power) (float)cuda_pow(base, power)
#define rsqrt(value) (1 / sqrt(value))
#define rsqrtf(value) (float)(1 / sqrt(value))
#define __fmul_rn(a, b) ((a) * (b))
#define __fdiv_rn(a, b) ((a) / (b))
#define __fmaf_rn fmaf
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }
// The C library has no erfinv. This bisects, by erfc in the tail, where erf has too few digits.
inline double bisected_erfinv(double value) {
  double size = fabs(value), low = 0, high = 6 * size;
  if (!(size < 1)) return size == 1 ? value * __builtin_huge_val() : __builtin_nan("");
  for (int step = 0; step < 60; step++) {
    double middle = (low + high) / 2;
    ((size < 0.5 ? erf(middle) < size : erfc(middle) > 1 - size) ? low : high) = middle;
  }
  return __builtin_copysign(high, value);
}
#define erfinv(value) bisected_erfinv(value)
#define erfinvf(value) (float)bisected_erfinv(value)
#define fminf(a, b) min<float>(a, b)
#define fmaxf(a, b) max<float>(a, b)
#define SATURATING(type, least, most)                                                                  \
  inline int trunc_##type(double x) { return x != x ? 0 : x < least ? least : x > most ? most : x; } \
  inline int round_##type(float x) { return trunc_##type(__builtin_rint(x)); }
SATURATING(i8, -128, 127) SATURATING(u8, 0, 255) SATURATING(i16, -32768, 32767) SATURATING(i32, -2147483648., 2147483647)
#define rough_rsqrt rsqrtf
#define rough_exp2 exp2f
#define rough_inverse(value) (1 / (value))

template <class Number> void AtomicAdd(Number *address, decltype(+*address) value) { *address += value; }
template <class Number> void AtomicMax(Number *address, decltype(+*address) value, int) { *address = max(*address, value); }
template <class Number> void AtomicMin(Number *address, decltype(+*address) value, int) { *address = min(*address, value); }
inline void AtomicAddx2(float *address, const float *values) {
  emulation::check_alignment(address, 8);
  address[0] += values[0], address[1] += values[1];
}
inline void AtomicAddx4(float *address, const float *values) {
  emulation::check_alignment(address, 16);
  AtomicAddx2(address, values), AtomicAddx2(address + 2, values + 2);
}

inline int take_ticket(int *counter) { return (*counter)++; }
inline void release_count(int *counter, int step) { *counter += step; }
inline void await_count(int *counter, int least) {
  if (*counter >= least) return;
  emulation::fault = "deadlock: a block waits for one that has not started";
  emulation::pause(emulation::DONE);
}
inline long long peek_mail(void *mailbox) { return *(long long *)mailbox; }
inline long long receive_mail(void *, long long seen) {
  int is_marked = seen != 0;
  return await_count(&is_marked, 1), seen;
}
inline void __syncwarp() {}
inline void cluster_open() {}
inline void cluster_ready() {}
inline void cluster_sync() { emulation::pause(emulation::AT_CLUSTER); }
template <class V, class W> void cluster_send(V *slot, W value, int block, int turn) {
  *(V *)((char *)slot + (block - emulation::rank) * emulation::dynamic.STRIDE) = value;
  emulation::arrived[block][turn & 1] += sizeof(V);
}
inline void cluster_receive(int bytes, int turn) {
  cluster_sync();
  int &arrived = emulation::arrived[emulation::rank][turn & 1];
  if (threadIdx.x == 0 && (arrived -= bytes) != 0) emulation::fault = "deadlock: a gate expects other bytes than came";
}
// It reads, so that an address outside its tensor is caught as a load's is.
inline void prefetch_line(const void *at) { (void)*(const volatile char *)at; }
inline void load_last(void *run, const void *from) { *(int4 *)run = *(const int4 *)from; }
inline void store_last(void *to, const void *run) { *(int4 *)to = *(const int4 *)run; }

namespace tl {
#define ACCESSES(bits, Word)                                                             \
  inline Word load_global_##bits(const void *address) { return *(const Word *)address; } \
  inline void store_global_##bits(void *address, Word value) { *(Word *)address = value; }
ACCESSES(32, unsigned) ACCESSES(64, uint2) ACCESSES(128, uint4)
template <class Whole, class... Parts> Whole make_vec(Parts... parts) { return emulation::joined<Whole>(parts...); }
template <class Whole, class Part> Whole broadcast(Part part) {
  Whole whole;
  for (int at = 0; at < sizeof whole / sizeof part; at++) ((Part *)&whole)[at] = part;
  return whole;
}
struct SumOp { template <class Number> Number operator()(Number a, Number b) { return a + b; } };
struct MaxOp { template <class Number> Number operator()(Number a, Number b) { return max(a, b); } };
struct MinOp { template <class Number> Number operator()(Number a, Number b) { return min(a, b); } };
struct SyncThreadsBarrier;
template <int threads> struct NamedBarrier;
// As TileLang's, it begins with a barrier, and its last read of the workspace has none behind it.
template <class Combine, int threads, int stride, int first = 0, class Barrier = void> struct AllReduce {
  template <class Number> static Number run(Number value, Number *workspace = nullptr) {
    for (int bit = threads / 2; bit >= stride; bit /= 2) {
      if (bit >= emulation::WARP) __syncthreads(), workspace[threadIdx.x] = value, __syncthreads();
      Number other = bit >= emulation::WARP ? workspace[threadIdx.x ^ bit] : __shfl_xor_sync(~0u, value, bit, 32);
      value = Combine()(value, other);
    }
    return value;
  }
};
template <class Vector> Vector load_global_256(const Vector *address) { return *address; }
template <class Vector> void store_global_256(Vector *address, const Vector &value) { *address = value; }
}

namespace packed {
#define CONVERSIONS(name, Pair, exponent, mantissa, largest, limit)                                                  \
  inline Pair to_##name(float2 pair) {                                                                               \
    return emulation::narrow(pair.x, exponent, mantissa, limit) |                                                    \
           emulation::narrow(pair.y, exponent, mantissa, limit) << 4 * sizeof(Pair);                                 \
  }                                                                                                                  \
  inline float2 from_##name(Pair bits) {                                                                             \
    return {emulation::widen(bits, exponent, mantissa, largest),                                                     \
            emulation::widen(bits >> 4 * sizeof(Pair), exponent, mantissa, largest)};                                \
  }
CONVERSIONS(f16, unsigned, 5, 10, 0x7bff, 0x7c00)
CONVERSIONS(bf16, unsigned, 8, 7, 0x7f7f, 0x7f80)
CONVERSIONS(e4m3, unsigned short, 4, 3, 0x7e, 0x7e)
CONVERSIONS(e5m2, unsigned short, 5, 2, 0x7b, 0x7b)
}  // namespace packed

