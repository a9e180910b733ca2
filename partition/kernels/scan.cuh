// Turns each group's count of a bin into its start by a prefix sum, and writes each bin's total.
#pragma once

#include "layout.cuh"

constexpr u32 SCAN_THREADS = 1024;

struct Scan {
  Pass pass;
  // Each segment's first group, and one past the last. Zero if there is one segment.
  u64 first_groups;
  // Each bin's total, as [section][segment][bin].
  u64 totals;
  u32 segments;
  // A power of two. The threads that have the same bin divide the groups among them.
  u32 bins_per_block;
  // Whether `totals` already holds the elements of earlier rounds, which these come after.
  u32 continues;
};

// Along x, blocks go through the bins, then the segments, then the sections.
KERNEL(SCAN_THREADS, 1) scan(ARGUMENT Scan a) {
  __shared__ u32 sums[2][SCAN_THREADS];
  const Pass &pass = a.pass;
  u32 blocks_per_segment = divide_up(pass.bins, a.bins_per_block);
  u32 bin = blockIdx.x % blocks_per_segment * a.bins_per_block + threadIdx.x % a.bins_per_block;
  u32 segment = blockIdx.x / blocks_per_segment % a.segments;
  u32 section = blockIdx.x / blocks_per_segment / a.segments;

  u32 first = a.first_groups ? at<u32>(a.first_groups)[segment] : 0;
  u32 end = a.first_groups ? at<u32>(a.first_groups)[segment + 1] : pass.group_count;
  u32 share = divide_up(end - first, SCAN_THREADS / a.bins_per_block);
  first = min(end, first + threadIdx.x / a.bins_per_block * share);
  u32 groups = bin < pass.bins ? min(end - first, share) : 0;
  u32 *counts = pass.group_start(section, first, bin);

  u32 global_bin = segment * pass.bins + bin;
  bool has_bin = bin < pass.bins && global_bin < pass.all_bins;
  u32 *total = at<u32>(a.totals) + u64(section) * pass.all_bins + global_bin;
  // Only a bin's first thread reads the earlier total. The prefix sum carries it to the others.
  u32 earlier = a.continues && has_bin && threadIdx.x < a.bins_per_block ? *total : 0, own = 0;
#pragma unroll 8
  for (u32 group = 0; group < groups; group++) own += counts[group * pass.bins];
  u32 inclusive = earlier + own;
  for (u32 distance = a.bins_per_block, side = 0; distance < SCAN_THREADS;
       distance *= 2, side ^= 1) {
    sums[side][threadIdx.x] = inclusive;
    __syncthreads();
    if (threadIdx.x >= distance) inclusive += sums[side][threadIdx.x - distance];
  }

  if (threadIdx.x + a.bins_per_block >= SCAN_THREADS && has_bin) *total = inclusive;
  constexpr u32 BATCH = 8;
  for (u32 done = 0, start = inclusive - own; done < groups; done += BATCH) {
    u32 batch[BATCH];
#pragma unroll
    for (u32 k = 0; k < BATCH; k++)
      batch[k] = done + k < groups ? counts[(done + k) * pass.bins] : 0;
#pragma unroll
    for (u32 k = 0; k < BATCH; k++) {
      if (done + k < groups) counts[(done + k) * pass.bins] = start;
      start += batch[k];
    }
  }
}
