// One pass of a stable radix sort of u32 keys with their values. A block takes a tile.
#pragma once

#include "flat.cuh"

constexpr u32 DIGITS = 256;
constexpr u32 KEYS_PER_THREAD = 8;
static_assert(DIGITS == THREADS, "each thread handles one digit's count");

struct Digits {
  u64 keys;
  u32 count, per_tile, shift;

  DEVICE u32 of(u32 key) const { return (key >> shift) % DIGITS; }
};

struct CountDigits {
  Digits digits;
  u64 counts;
};

KERNEL(THREADS, 8) count_digits(ARGUMENT CountDigits a) {
  __shared__ u32 counts[DIGITS];
  counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (u32 k = 0; k < KEYS_PER_THREAD; k++) {
    u64 index = (u64(blockIdx.x) * KEYS_PER_THREAD + k) * THREADS + threadIdx.x;
    if (index < a.digits.count)
      atomicAdd(&counts[a.digits.of(load<u32>(a.digits.keys + 4 * index))], 1);
  }
  __syncthreads();
  store_at(a.counts, u64(threadIdx.x) * gridDim.x + blockIdx.x, counts[threadIdx.x]);
}

struct ScatterByDigit {
  Digits digits;
  u64 values, offsets, out_keys, out_values;
};

KERNEL(THREADS, 4) scatter_by_digit(ARGUMENT ScatterByDigit a) {
  // First each warp's count of each digit, and then where its keys of that digit start.
  __shared__ u32 of_warps[THREADS / WARP][DIGITS];
  u32 *of_warp = of_warps[warp_index()];
  for (u32 digit = lane_index(); digit < DIGITS; digit += WARP) of_warp[digit] = 0;
  __syncwarp();

  // A warp takes consecutive keys, and ranks each among its earlier ones of the same digit.
  u64 first = (u64(blockIdx.x) * THREADS + warp_index() * WARP) * KEYS_PER_THREAD + lane_index();
  u32 keys[KEYS_PER_THREAD], ranks[KEYS_PER_THREAD];
#pragma unroll
  for (u32 k = 0; k < KEYS_PER_THREAD; k++) {
    // The highest digit for those past the end ranks them after all others.
    u64 index = first + k * WARP;
    keys[k] = index < a.digits.count ? load<u32>(a.digits.keys + 4 * index) : NONE;
    u32 digit = a.digits.of(keys[k]), peers = __match_any_sync(FULL_WARP, digit);
    ranks[k] = of_warp[digit] + __popc(peers & lanes_below());
    __syncwarp();
    if ((peers & lanes_below()) == 0) of_warp[digit] += __popc(peers);
    __syncwarp();
  }
  __syncthreads();

  u32 start = load<u32>(a.offsets + 4 * (u64(threadIdx.x) * gridDim.x + blockIdx.x));
#pragma unroll
  for (u32 warp = 0; warp < THREADS / WARP; warp++) {
    u32 count = of_warps[warp][threadIdx.x];
    of_warps[warp][threadIdx.x] = start, start += count;
  }
  __syncthreads();

#pragma unroll
  for (u32 k = 0; k < KEYS_PER_THREAD; k++) {
    u64 index = first + k * WARP;
    if (index >= a.digits.count) return;
    u32 position = of_warp[a.digits.of(keys[k])] + ranks[k];
    store_at(a.out_keys, position, keys[k]);
    store_at(a.out_values, position, a.values == 0 ? u32(index) : load<u32>(a.values + 4 * index));
  }
}

struct RunStarts {
  u64 ids, out, count;
};

KERNEL(THREADS, 8) run_starts(ARGUMENT RunStarts a) {
  u64 index = thread_index();
  if (index >= a.count) return;
  u32 id = load<u32>(a.ids + 4 * index);
  if (index == 0 || load<u32>(a.ids + 4 * index - 4) != id) store_at<u32>(a.out, id, index);
  if (index == a.count - 1) store_at<u32>(a.out, id + 1ull, a.count);
}
