// Works out which rows have equal keys, from what an insert into a hash table left.
#pragma once

#include "flat.cuh"

struct FindFirstRows {
  u64 first_flags, earlier_rows, ranks, out, rows;
};

KERNEL(THREADS, 8) find_first_rows(ARGUMENT FindFirstRows a) {
  auto flags_of = [&](u32 row) { return load<u32>(a.first_flags + row / WARP * 4); };
  auto earlier = [&](u32 row) { return load<u32>(a.earlier_rows + 4 * u64(row)); };
  u32 rows[ITEMS_PER_THREAD], flags[ITEMS_PER_THREAD];
  // The first step, which is nearly always the last, is taken for all the thread's rows at once.
#pragma unroll
  for (u32 k = 0; k < ITEMS_PER_THREAD; k++) {
    u32 row = min(tile_item(k), a.rows - 1), next = earlier(row);
    rows[k] = flags_of(row) >> row % WARP & 1 ? row : next;
  }
#pragma unroll
  for (u32 k = 0; k < ITEMS_PER_THREAD; k++) flags[k] = flags_of(rows[k]);
#pragma unroll
  for (u32 k = 0; k < ITEMS_PER_THREAD; k++)
    while (!(flags[k] >> rows[k] % WARP & 1))
      rows[k] = earlier(rows[k]), flags[k] = flags_of(rows[k]);
#pragma unroll
  for (u32 k = 0; k < ITEMS_PER_THREAD; k++)
    if (a.ranks != 0)
      rows[k] =
          load<u32>(a.ranks + rows[k] / WARP * 4) + __popc(flags[k] & low_bits(rows[k] % WARP));
#pragma unroll
  for (u32 k = 0; k < ITEMS_PER_THREAD; k++)
    if (tile_item(k) < a.rows) store_at(a.out, tile_item(k), rows[k]);
}

struct ListSetBits {
  u64 words, ranks, out, count;
};

// A warp loads 32 words, and then writes the bits of one at a time.
KERNEL(THREADS, 8) list_set_bits(ARGUMENT ListSetBits a) {
  u64 index = thread_index();
  u32 word = index < a.count ? load<u32>(a.words + 4 * index) : 0,
      rank = word != 0 ? load<u32>(a.ranks + 4 * index) : 0;
  for (u32 lanes = __ballot_sync(FULL_WARP, word != 0); lanes != 0; lanes &= lanes - 1) {
    u32 lane = __ffs(lanes) - 1, bits = __shfl_sync(FULL_WARP, word, lane),
        position = __shfl_sync(FULL_WARP, rank, lane) + __popc(bits & lanes_below());
    if (bits >> lane_index() & 1)
      store_at<u32>(a.out, position, (index - lane_index() + lane) * WARP + lane_index());
  }
}

struct ListRowsByKey {
  u64 representatives, counts, offsets, out, rows;
};

KERNEL(THREADS, 8) list_rows_by_key(ARGUMENT ListRowsByKey a) {
  u32 row = thread_index();
  if (row >= a.rows) return;
  u32 representative = load<u32>(a.representatives + 4 * u64(row)),
      *count = at<u32>(a.counts) + representative;
  if (a.out == 0) return void(atomicAdd(count, 1));
  // The others fill a list from its end, and leave the first place to the representative.
  u32 start = load<u32>(a.offsets + 4 * u64(representative));
  store_at(a.out, start + (row == representative ? 0 : atomicSub(count, 1) - 1), row);
}
