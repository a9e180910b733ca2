// Defines integer types, loads and stores of global memory by address, and warp-wide sums.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

constexpr u32 WARP = 32;
constexpr u32 FULL_WARP = 0xFFFFFFFF;

#include "device.cuh"

template <typename T> DEVICE void store_at(u64 array, u64 index, T value) {
  store(array + index * sizeof(T), value);
}

DEVICE bool load_bit(u64 bit_address) { return load<u8>(bit_address / 8) >> (bit_address % 8) & 1; }

// Entry `index` of an array of 4-byte or 8-byte offsets.
DEVICE u64 load_offset(u64 base, u32 width, u64 index) {
  return width == 4 ? load<u32>(base + 4 * index) : load<u64>(base + 8 * index);
}

// Entry `index` of an array of 1, 2, 4 or 8-byte integers.
DEVICE u64 load_unsigned(u64 base, u32 width, u64 index) {
  if (width == 1) return load<u8>(base + index);
  return width == 2 ? load<u16>(base + 2 * index) : load_offset(base, width, index);
}

DEVICE u32 lane_index() { return threadIdx.x % WARP; }
DEVICE u32 warp_index() { return threadIdx.x / WARP; }
DEVICE u32 lanes_below() { return (1u << lane_index()) - 1; }

// The low `count` bits, for 0 to 32.
DEVICE u32 low_bits(u32 count) { return __funnelshift_lc(0xFFFFFFFF, 0, count); }

template <typename T> DEVICE T divide_up(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

// The sum of this lane's value and those below it.
DEVICE u32 warp_inclusive_sum(u32 value) {
#pragma unroll
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    u32 below = __shfl_up_sync(FULL_WARP, value, distance);
    if (lane_index() >= distance) value += below;
  }
  return value;
}

DEVICE u32 warp_sum(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(FULL_WARP, value);
#else
  return __shfl_sync(FULL_WARP, warp_inclusive_sum(value), WARP - 1);
#endif
}

// The sum of `total` over the block's earlier warps. It calls `__syncthreads`, and the caller must
// do so again before it reuses `totals`.
DEVICE u32 sum_of_earlier_warps(u32 total, u32 *totals) {
  if (lane_index() == 0) totals[warp_index()] = total;
  __syncthreads();
  return warp_sum(lane_index() < warp_index() ? totals[lane_index()] : 0);
}
