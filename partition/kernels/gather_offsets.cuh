// Collects a few scattered offsets, so that one copy takes them to the host.
#pragma once

#include "warp.cuh"

constexpr u32 OFFSETS_PER_GATHER = 256;

struct GatherOffsets {
  u64 addresses[OFFSETS_PER_GATHER];
  u64 out, count, width;
};

KERNEL(OFFSETS_PER_GATHER, 1) gather_offsets(ARGUMENT GatherOffsets a) {
  if (threadIdx.x >= a.count) return;
  u64 from = a.addresses[threadIdx.x];
  store_at<u64>(a.out, threadIdx.x, a.width == 4 ? load<u32>(from) : load<u64>(from));
}
