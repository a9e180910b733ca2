// What only a GPU's compiler knows: the kernels' qualifiers, and instructions written in PTX. The
// emulator in the `testing` crate has its own, and defines this guard. `warp.cuh` includes it.
#ifndef DEVICE

#define DEVICE __device__ __forceinline__
#define KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks) void
#define ARGUMENT const __grid_constant__

// Tells the compiler that the address is global, which it cannot know of an integer.
// NVRTC 12.2 never finishes if this uses `__cvta_global_to_generic`.
template <typename T> DEVICE T *at(u64 address) {
  T *pointer = reinterpret_cast<T *>(address);
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Loads through the read-only cache, so the running kernel must not write this memory.
template <typename T> DEVICE T load(u64 address) { return __ldg(at<const T>(address)); }

// The running kernel must not read what it stores with these. They are assembly because the
// compiler often forgets that an address from `at` is global, and then orders each read of shared
// memory after the store before it.
DEVICE void store(u64 address, u8 value) {
  asm volatile("st.global.u8 [%0], %1;" ::"l"(address), "r"(u32(value)));
}
DEVICE void store(u64 address, u16 value) {
  asm volatile("st.global.u16 [%0], %1;" ::"l"(address), "h"(value));
}
DEVICE void store(u64 address, u32 value) {
  asm volatile("st.global.u32 [%0], %1;" ::"l"(address), "r"(value));
}
DEVICE void store(u64 address, u64 value) {
  asm volatile("st.global.u64 [%0], %1;" ::"l"(address), "l"(value));
}
DEVICE void store(u64 address, uint4 value) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(value.x),
               "r"(value.y), "r"(value.z), "r"(value.w));
}

// These are atomic, because other threads may change other bits of the word meanwhile.
DEVICE void clear_bits(u64 address, u32 bits) {
  asm volatile("red.global.and.b32 [%0], %1;" ::"l"(address), "r"(~bits));
}
DEVICE void set_bits(u64 address, u32 bits) {
  asm volatile("red.global.or.b32 [%0], %1;" ::"l"(address), "r"(bits));
}

DEVICE void prefetch(u64 address) { asm volatile("prefetch.L1 [%0];" ::"l"(address)); }

DEVICE float half_to_float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

#endif
