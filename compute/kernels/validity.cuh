// Combines validity bitmaps.
#pragma once

#include "flat.cuh"

struct IntersectBits {
  u64 left, right, out, count;
};

KERNEL(THREADS, 8) intersect_bits(ARGUMENT IntersectBits a) {
  u64 index = min(thread_index(), a.count - 1);
  store_bit(a.out, a.count, load_bit(a.left + index) && load_bit(a.right + index));
}
