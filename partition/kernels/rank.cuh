// Sorts a tile's rows stably by bin. A row's position in that order is its slot.
#pragma once

#include "layout.cuh"

// The first of this thread's rows, or of its slots once they are sorted. The others follow at a
// stride of one warp.
template <u32 ROWS> DEVICE u32 first_item_of() { return warp_index() * WARP * ROWS + lane_index(); }

// Narrows each row's `peers` to the lanes whose row has the same bin.
DEVICE void find_peers(const u32 (&bins)[ROWS_PER_THREAD], u32 bits,
                       u32 (&peers)[ROWS_PER_THREAD]) {
  for (u32 bit = 1; bit < 1u << bits; bit *= 2) {
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
      bool is_set = bins[k] & bit;
      u32 votes = __ballot_sync(FULL_WARP, is_set);
      peers[k] &= is_set ? votes : ~votes;
    }
  }
}

// Fills `order` with the row and bin of each slot, and returns the first slot of bin `threadIdx.x`.
// `counters` holds a u16 per warp and bin, and may share memory with `order`. The caller must call
// `__syncthreads` before it reads `order`.
template <u32 ROWS>
DEVICE u32 rank_tile(const Pass &pass, const Tile &tile, const u32 (&row_bins)[ROWS], u16 *counters,
                     u32 *warp_totals, Slot *order) {
  u16 *own = counters + warp_index() * pass.bins;
  for (u32 bin = lane_index(); bin < pass.bins; bin += WARP) own[bin] = 0;

  // Holds each row's bin, and in the `row` field its rank among the warp's rows of that bin.
  Slot ranks[ROWS];
#pragma unroll
  for (u32 done = 0; done < ROWS; done += ROWS_PER_THREAD) {
    // Rows past the end come last in their warp, so they shift no rank, but must not be counted.
    u32 bins[ROWS_PER_THREAD], peers[ROWS_PER_THREAD];
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
      bins[k] = row_bins[done + k];
      peers[k] = __ballot_sync(FULL_WARP, first_item_of<ROWS>() + (done + k) * WARP < tile.rows);
    }
    find_peers(bins, pass.digit_bits, peers);
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
      __syncwarp();
      u32 rank = own[bins[k]] + __popc(peers[k] & lanes_below());
      __syncwarp();
      if (peers[k] >> lane_index() == 1) own[bins[k]] = rank + 1;
      ranks[done + k] = Slot::of(rank, bins[k]);
    }
  }
  __syncthreads();

  u32 bin = threadIdx.x, warps = bin < pass.bins ? blockDim.x / WARP : 0, total = 0;
#pragma unroll 8
  for (u32 warp = 0; warp < warps; warp++) total += counters[warp * pass.bins + bin];
  u32 inclusive = warp_inclusive_sum(total);
  u32 earlier = sum_of_earlier_warps(__shfl_sync(FULL_WARP, inclusive, WARP - 1), warp_totals);
  u32 first_slot = earlier + inclusive - total, next = first_slot;
  for (u32 done = 0; done < warps; done += 8) {
    u32 batch[8];
#pragma unroll
    for (u32 k = 0; k < 8; k++) batch[k] = counters[(done + k) * pass.bins + bin];
#pragma unroll
    for (u32 k = 0; k < 8; k++) {
      counters[(done + k) * pass.bins + bin] = next;
      next += batch[k];
    }
  }
  __syncthreads();

#pragma unroll
  for (u32 k = 0; k < ROWS; k++) ranks[k].word += own[ranks[k].bin()];
  __syncthreads();
#pragma unroll
  for (u32 k = 0; k < ROWS; k++) {
    u32 row = first_item_of<ROWS>() + k * WARP;
    if (row < tile.rows) order[ranks[k].row()] = Slot::of(row, ranks[k].bin());
    else order[row] = Slot::of(0, 0);
  }
  return first_slot;
}
