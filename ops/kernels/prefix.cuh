// Prefix sums. Each block takes one stretch of the terms.
#pragma once

#include "flat.cuh"

constexpr u32 TERMS_PER_THREAD = 4;

enum class Term : u32 { Value, Length, IsFound, IsMissing, IsOwn };

struct Terms {
  u64 values, offsets;
  u32 count, per_block, width;
  Term kind;

  DEVICE u64 operator[](u64 index) const {
    if (index >= count) return 0;
    u32 value = load<u32>(values + 4 * index);
    if (kind == Term::Value) return value;
    if (kind == Term::Length)
      return load_offset(offsets, width, value + 1ull) - load_offset(offsets, width, value);
    return kind == Term::IsOwn ? value == index : (value == NONE) == (kind == Term::IsMissing);
  }

  DEVICE u64 first() const { return u64(blockIdx.x) * per_block; }
  DEVICE u64 end() const { return min(first() + per_block, u64(count)); }
};

// The sum over the block's earlier threads. `total` becomes that over all.
DEVICE u64 block_prefix(u64 value, u64 &total) {
  __shared__ u64 warp_totals[THREADS / WARP];
  u64 through = value;
#pragma unroll
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    u64 below = __shfl_up_sync(FULL_WARP, through, distance);
    if (lane_index() >= distance) through += below;
  }
  __syncthreads();
  if (lane_index() == WARP - 1) warp_totals[warp_index()] = through;
  __syncthreads();
  total = 0;
#pragma unroll
  for (u32 warp = 0; warp < THREADS / WARP; warp++) {
    total += warp_totals[warp];
    if (warp < warp_index()) through += warp_totals[warp];
  }
  return through - value;
}

struct Total {
  Terms terms;
  u64 sums, rider;
};

KERNEL(THREADS, 8) total(ARGUMENT Total a) {
  u64 own = 0, all;
#pragma unroll 4
  for (u64 index = a.terms.first() + threadIdx.x; index < a.terms.end(); index += THREADS)
    own += a.terms[index];
  block_prefix(own, all);
  if (threadIdx.x == 0) store_at(a.sums, blockIdx.x, all);
  if (thread_index() == 0 && a.rider != 0) store_at<u64>(a.sums, gridDim.x, load<u32>(a.rider));
}

struct Spread {
  Terms terms;
  u64 sums, out, width, values_out;
};

KERNEL(THREADS, 6) spread(ARGUMENT Spread a) {
  auto store_sum = [&](u64 index, u64 sum) {
    if (a.width == 4) store_at<u32>(a.out, index, sum);
    else if (a.width == 8) store_at<u64>(a.out, index, sum);
  };
  u64 own = 0, before, all;
  for (u32 block = threadIdx.x; block < blockIdx.x; block += THREADS)
    own += load<u64>(a.sums + 8 * block);
  block_prefix(own, before);
  if (thread_index() == 0) store_sum(0, 0);
  for (u64 round = a.terms.first(); round < a.terms.end(); round += THREADS * TERMS_PER_THREAD) {
    u64 first = round + threadIdx.x * TERMS_PER_THREAD, terms[TERMS_PER_THREAD];
    own = 0;
#pragma unroll
    for (u32 k = 0; k < TERMS_PER_THREAD; k++) own += terms[k] = a.terms[first + k];
    u64 sum = before + block_prefix(own, all);
#pragma unroll
    for (u32 k = 0; k < TERMS_PER_THREAD; k++) {
      if (a.width == 0 && terms[k] != 0) {
        store_at<u32>(a.out, sum, first + k);
        if (a.values_out != 0)
          store_at(a.values_out, sum, load<u32>(a.terms.values + 4 * (first + k)));
      }
      sum += terms[k];
      if (first + k < a.terms.count) store_sum(first + k + 1, sum);
    }
    before += all;
  }
}
