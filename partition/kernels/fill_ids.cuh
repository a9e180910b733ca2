// Stores the partition ids of the schemes that need no hash: round robin, by column and by offsets.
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

enum IdScheme : u32 { SCHEME_ROUND_ROBIN, SCHEME_COLUMN, SCHEME_RUNS };

struct FillIds {
  Ids ids;
  // The address of the first row's id, or of an end and a partition for each run of rows.
  u64 source;
  // The bit address of the first row's validity, or zero if there are no nulls.
  u64 validity;
  // The address of a u32 that gets the lowest row whose id is not valid.
  u64 first_invalid;
  IdScheme scheme;
  u32 width;
  // By scheme: the first row's partition, the limit that ids must be below, or the number of runs.
  u32 operand;
};

KERNEL(COUNT_THREADS, 8) fill_ids(ARGUMENT FillIds a) {
  a.ids.fill([&](u32 row) -> u32 {
    if (a.scheme == SCHEME_ROUND_ROBIN) return a.ids.modulus.remainder(a.operand + row);
    if (a.scheme == SCHEME_COLUMN) {
      u64 id = load_unsigned(a.source, a.width, row);
      if (id < a.operand && (a.validity == 0 || load_bit(a.validity + row))) return id;
      atomicMin(at<u32>(a.first_invalid), row);
      return 0;
    }
    u32 run = 0;
    for (u32 last = a.operand - 1; run < last;) {
      u32 middle = (run + last) / 2;
      if (load<u64>(a.source + 16 * u64(middle)) <= row) run = middle + 1;
      else last = middle;
    }
    return load<u64>(a.source + 16 * u64(run) + 8);
  });
}
