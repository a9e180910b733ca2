// Sorts a tile's rows stably by bin. A row's position in that order is its slot.
#pragma once

#include "layout.cuh"

// The first of this thread's rows, and later of its slots. The others follow a warp apart.
DEVICE u32 first_item() { return warp_index() * WARP * ROWS_PER_THREAD + lane_index(); }

// For each row, the lanes whose row has the same bin.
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

// Fills `order` with the row and bin of each slot, and returns the first slot of the bin that has
// this thread's number. `counters` holds a u16 per warp and bin, and may share memory with `order`.
// The caller passes a barrier before it reads `order`.
DEVICE u32 rank_tile(const Pass &pass, u32 rows, const u32 (&bins)[ROWS_PER_THREAD], u16 *counters,
                     u32 *warp_totals, Slot *order) {
  u16 *own = counters + warp_index() * pass.bins;
  for (u32 bin = lane_index(); bin < pass.bins; bin += WARP) own[bin] = 0;

  // Rows past the end come last in their warp, so they would disturb only the counts.
  u32 peers[ROWS_PER_THREAD], slots[ROWS_PER_THREAD];
#pragma unroll
  for (u32 k = 0; k < ROWS_PER_THREAD; k++)
    peers[k] = __ballot_sync(FULL_WARP, first_item() + k * WARP < rows);
  find_peers(bins, pass.digit_bits, peers);
#pragma unroll
  for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
    __syncwarp();
    slots[k] = own[bins[k]] + __popc(peers[k] & lanes_below());
    __syncwarp();
    if (peers[k] >> lane_index() == 1) own[bins[k]] = slots[k] + 1;
  }
  __syncthreads();

  u32 bin = threadIdx.x, warps = bin < pass.bins ? blockDim.x / WARP : 0, total = 0;
#pragma unroll 8
  for (u32 warp = 0; warp < warps; warp++) total += counters[warp * pass.bins + bin];
  u32 through = warp_inclusive_sum(total);
  u32 earlier = sum_of_earlier_warps(__shfl_sync(FULL_WARP, through, WARP - 1), warp_totals);
  u32 first_slot = earlier + through - total, next = first_slot;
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
  for (u32 k = 0; k < ROWS_PER_THREAD; k++) slots[k] += own[bins[k]];
  __syncthreads();
#pragma unroll
  for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
    u32 row = first_item() + k * WARP;
    if (row < rows) order[slots[k]] = Slot::of(row, bins[k]);
    else order[row] = Slot::of(0, 0);
  }
  return first_slot;
}
