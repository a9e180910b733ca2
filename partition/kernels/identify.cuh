// Stores the partition ids of the schemes that need no hash.
#pragma once

#include "count.cuh"

constexpr u32 IDS_PER_THREAD = 4;

struct Ids {
  u64 address;
  u32 rows, width;
  Modulus modulus;

  // Stores `id_of(row)` for this thread's rows.
  template <typename IdOf> DEVICE void fill(IdOf id_of) const {
    u32 first = blockIdx.x * COUNT_THREADS * IDS_PER_THREAD + threadIdx.x;
    u32 end = min(rows, first + COUNT_THREADS * IDS_PER_THREAD);
#pragma unroll 1
    for (u32 row = first; row < end; row += COUNT_THREADS) {
      u32 id = id_of(row);
      if (width == 1) store_at<u8>(address, row, id);
      else if (width == 2) store_at<u16>(address, row, id);
      else store_at<u32>(address, row, id);
    }
  }
};

enum Rule : u32 { RULE_ROUND_ROBIN, RULE_COLUMN, RULE_RUNS };

struct Identify {
  Ids ids;
  // The first row's id, or an end and a partition for each run.
  u64 source;
  // The first row's bit, or zero if there are no nulls.
  u64 validity;
  // Lowered to each row whose id is not valid.
  u64 first_invalid;
  Rule rule;
  u32 width;
  // The first row's partition, what the ids must be below, or the number of runs.
  u32 number;
};

KERNEL(COUNT_THREADS, 8) identify(ARGUMENT Identify a) {
  a.ids.fill([&](u32 row) -> u32 {
    if (a.rule == RULE_ROUND_ROBIN) return a.ids.modulus.remainder(a.number + row);
    if (a.rule == RULE_COLUMN) {
      u64 id = load_unsigned(a.source, a.width, row);
      if (id < a.number && (a.validity == 0 || load_bit(a.validity + row))) return id;
      atomicMin(at<u32>(a.first_invalid), row);
      return 0;
    }
    u32 run = 0;
    for (u32 last = a.number - 1; run < last;) {
      u32 middle = (run + last) / 2;
      if (load<u64>(a.source + 16 * u64(middle)) <= row) run = middle + 1;
      else last = middle;
    }
    return load<u64>(a.source + 16 * u64(run) + 8);
  });
}
