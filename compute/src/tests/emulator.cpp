// This crate's kernels on the host. `ENTRIES` has an `ENTRY(name)` for each.

#include "../../../testing/emulator/cuda.hpp"

// What `device.cuh` has on a GPU.
#define __device__
#define __noinline__
#define DEVICE inline
#define KERNEL(threads, blocks) void
#define ARGUMENT const

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T __ldg(const T *pointer) { return *pointer; }
template <class T> T __ldca(const T *pointer) { return *pointer; }
template <class T> T *at(unsigned long long address) { return reinterpret_cast<T *>(address); }
template <class T> T load(unsigned long long address) { return *at<T>(address); }
template <class T> void store(unsigned long long address, T value) { *at<T>(address) = value; }
inline void clear_bits(unsigned long long address, unsigned bits) {
  *at<unsigned>(address) &= ~bits;
}
inline void set_bits(unsigned long long address, unsigned bits) { *at<unsigned>(address) |= bits; }
inline void prefetch(unsigned long long) {}
inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

#include "../../kernels/kernels.cu"

#define ENTRY(name)                                                                                \
  extern "C" void launch_##name(const void *argument, unsigned blocks) {                           \
    emulator::run_grid(name, argument, blocks, THREADS);                                           \
  }

ENTRIES
