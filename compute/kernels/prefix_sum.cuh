// Computes prefix sums in two launches. In each, a block takes one segment of the addends.
#pragma once

#include "flat.cuh"

constexpr u32 ADDENDS_PER_THREAD = 4;

enum class Addend : u32 { Value, ListLength, IsRow, IsNone, IsOtherIndex, SetBits };

struct Addends {
  u64 values, offsets;
  u32 count, per_segment, width;
  Addend kind;

  DEVICE u64 operator[](u64 index) const {
    if (index >= count) return 0;
    u32 value = load<u32>(values + 4 * index);
    if (kind == Addend::Value) return value;
    if (kind == Addend::ListLength)
      return value == NONE
                 ? 0
                 : load_offset(offsets, width, value + 1ull) - load_offset(offsets, width, value);
    if (kind == Addend::SetBits) return __popc(value);
    return kind == Addend::IsOtherIndex ? value != index
                                        : (value == NONE) == (kind == Addend::IsNone);
  }

  DEVICE u64 first() const { return u64(blockIdx.x) * per_segment; }
  DEVICE u64 end() const { return min(first() + per_segment, u64(count)); }
};

// Returns the sum over the block's earlier threads, and sets `total` to the sum over all of them.
DEVICE u64 block_prefix(u64 value, u64 &total) {
  __shared__ u64 warp_totals[THREADS / WARP];
  u64 inclusive = value;
#pragma unroll
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    u64 below = __shfl_up_sync(FULL_WARP, inclusive, distance);
    if (lane_index() >= distance) inclusive += below;
  }
  __syncthreads();
  if (lane_index() == WARP - 1) warp_totals[warp_index()] = inclusive;
  __syncthreads();
  total = 0;
#pragma unroll
  for (u32 warp = 0; warp < THREADS / WARP; warp++) {
    total += warp_totals[warp];
    if (warp < warp_index()) inclusive += warp_totals[warp];
  }
  return inclusive - value;
}

struct SumSegments {
  Addends addends;
  u64 sums;
};

KERNEL(THREADS, 8) sum_segments(ARGUMENT SumSegments a) {
  u64 thread_sum = 0, block_sum;
#pragma unroll 4
  for (u64 index = a.addends.first() + threadIdx.x; index < a.addends.end(); index += THREADS)
    thread_sum += a.addends[index];
  block_prefix(thread_sum, block_sum);
  if (threadIdx.x == 0) store_at(a.sums, blockIdx.x, block_sum);
}

struct ScanSegments {
  Addends addends;
  u64 sums, out, width, values_out;
};

// Stores of 16 bytes fill the sectors that they touch, and a thread's separate ones would not.
DEVICE void store_four(u64 to, u32 width, const u64 (&sums)[4]) {
  auto pair = [](u64 a, u64 b) { return uint4{u32(a), u32(a >> 32), u32(b), u32(b >> 32)}; };
  if (width == 4) return store(to, uint4{u32(sums[0]), u32(sums[1]), u32(sums[2]), u32(sums[3])});
  store(to, pair(sums[0], sums[1]));
  store(to + 16, pair(sums[2], sums[3]));
}

KERNEL(THREADS, 6) scan_segments(ARGUMENT ScanSegments a) {
  auto store_sum = [&](u64 index, u64 sum) {
    if (a.width == 4) store_at<u32>(a.out, index, sum);
    else if (a.width == 8) store_at<u64>(a.out, index, sum);
  };
  u64 thread_sum = 0, before, block_sum;
  for (u32 block = threadIdx.x; block < blockIdx.x; block += THREADS)
    thread_sum += load<u64>(a.sums + 8 * block);
  block_prefix(thread_sum, before);
  for (u64 round = a.addends.first(); round < a.addends.end();
       round += THREADS * ADDENDS_PER_THREAD) {
    u64 first = round + threadIdx.x * ADDENDS_PER_THREAD, addends[ADDENDS_PER_THREAD];
    thread_sum = 0;
#pragma unroll
    for (u32 k = 0; k < ADDENDS_PER_THREAD; k++) thread_sum += addends[k] = a.addends[first + k];
    u64 sum = before + block_prefix(thread_sum, block_sum);
    u64 sums[ADDENDS_PER_THREAD];
#pragma unroll
    for (u32 k = 0; k < ADDENDS_PER_THREAD; k++) {
      if (a.width == 0 && addends[k] != 0) {
        store_at<u32>(a.out, sum, first + k);
        if (a.values_out != 0)
          store_at(a.values_out, sum, load<u32>(a.addends.values + 4 * (first + k)));
      }
      sums[k] = sum, sum += addends[k];
    }
    if (a.width != 0 && a.out % 16 == 0 && first + ADDENDS_PER_THREAD <= a.addends.count) {
      store_four(a.out + first * a.width, a.width, sums);
    } else {
#pragma unroll
      for (u32 k = 0; k < ADDENDS_PER_THREAD; k++)
        if (first + k < a.addends.count) store_sum(first + k, sums[k]);
    }
    before += block_sum;
  }
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) store_sum(a.addends.count, before);
}
