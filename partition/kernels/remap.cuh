// Rewrites the indices of one dictionary as those of another.
#pragma once

#include "warp.cuh"

constexpr u32 REMAP_THREADS = 256;

// `from` and `to` may be the same.
struct RemapTask {
  u64 from, to, mapping, mapping_len;
  u32 count, width;
};

struct RemapTasks {
  u64 address;
};

template <typename Index> DEVICE void remap_indices(const RemapTask &task) {
  constexpr u32 BATCH = 8;
  for (u32 first = threadIdx.x; first < task.count; first += BATCH * REMAP_THREADS) {
    Index batch[BATCH];
#pragma unroll
    for (u32 k = 0; k < BATCH; k++) {
      u32 item = first + k * REMAP_THREADS;
      batch[k] = item < task.count ? at<Index>(task.from)[item] : 0;
    }
#pragma unroll
    for (u32 k = 0; k < BATCH; k++) {
      // The index under a null may be anything.
      u32 new_index = batch[k] < task.mapping_len ? load<u32>(task.mapping + 4 * u64(batch[k])) : 0;
      if (first + k * REMAP_THREADS < task.count)
        at<Index>(task.to)[first + k * REMAP_THREADS] = new_index;
    }
  }
}

// A block per task.
KERNEL(REMAP_THREADS, 4) remap(ARGUMENT RemapTasks tasks) {
  RemapTask task = at<const RemapTask>(tasks.address)[blockIdx.x];
  if (task.width == 1) remap_indices<u8>(task);
  else if (task.width == 2) remap_indices<u16>(task);
  else if (task.width == 4) remap_indices<u32>(task);
  else remap_indices<u64>(task);
}
