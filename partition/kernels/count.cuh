// Assigns each row its partition, and counts each tile's elements in each bin.
#pragma once

#include "hash.cuh"

constexpr u32 COUNT_THREADS = 256;
constexpr u32 ROUND_THREADS = 512;
constexpr u32 MAX_BINS = 1024;
constexpr u32 KEYS_PER_LAUNCH = 8;
constexpr u32 SECTIONS_PER_LAUNCH = 32;

// Counts the block's group of tiles, and stores where each tile starts in each bin. `add(first,
// last, counts)` counts this thread's rows from `first` on, ignoring those past `last`.
template <typename Add> DEVICE void count_group(const Pass &pass, u32 section, Add add) {
  __shared__ u32 counts[MAX_BINS];
  Group group = pass.group(blockIdx.x);
  u32 last = group.first_row + group.rows - 1, tile = blockIdx.x * pass.tiles_per_group;
  for (u32 bin = threadIdx.x; bin < pass.bins; bin += COUNT_THREADS) counts[bin] = 0;
  for (u32 first = group.first_row; first <= last; first += pass.tile_rows, tile++) {
    for (u32 bin = threadIdx.x; bin < pass.bins; bin += COUNT_THREADS)
      *pass.tile_start(section, tile, bin) = counts[bin];
    __syncthreads();
    u32 tile_last = min(first + pass.tile_rows - 1, last);
    for (u32 row = first; row <= tile_last; row += COUNT_THREADS * ROWS_PER_THREAD)
      add(row + threadIdx.x, tile_last, counts);
    __syncthreads();
  }
  for (u32 bin = threadIdx.x; bin < pass.bins; bin += COUNT_THREADS)
    *pass.group_start(section, blockIdx.x, bin) = counts[bin];
}

struct Assign {
  Pass pass;
  // A hash for each row, which carries over to the next launch if the keys need several.
  u64 hashes;
  u32 resumes, finishes;
  u32 key_count;
  FlatKey keys[KEYS_PER_LAUNCH];
};

template <typename Id>
DEVICE void store_ids(u64 ids, const PerThread &rows, const PerThread &values, u32 count) {
#pragma unroll
  for (u32 k = 0; k < ROWS_PER_THREAD; k++)
    if (k < count) at<Id>(ids)[rows[k]] = values[k];
}

// Hashes flat keys, stores the partition ids and counts the rows. A block per group.
KERNEL(COUNT_THREADS, 4) assign(ARGUMENT Assign a) {
  count_group(a.pass, 0, [&](u32 first, u32 last, u32 *counts) {
    if (first > last) return;
    u32 count = (last - first) / COUNT_THREADS + 1;
    PerThread rows, hashes, column;
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
      rows[k] = k < count ? first + k * COUNT_THREADS : first;
      hashes[k] = a.resumes ? at<u32>(a.hashes)[rows[k]] : 0;
    }
    for (u32 key = 0; key < a.key_count; key++) {
      hash_column(a.keys[key], rows, a.pass.seed, column);
#pragma unroll
      for (u32 k = 0; k < ROWS_PER_THREAD; k++)
        hashes[k] = key == 0 && !a.resumes ? column[k] : combine(hashes[k], column[k]);
    }
    if (!a.finishes) return store_ids<u32>(a.hashes, rows, hashes, count);
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
      hashes[k] = a.pass.modulus.remainder(hashes[k]);
      if (k < count) atomicAdd(&counts[a.pass.bin_of(hashes[k])], 1);
    }
    if (a.pass.key_width != 0) return;
    if (a.pass.id_width == 1) store_ids<u8>(a.pass.ids, rows, hashes, count);
    else if (a.pass.id_width == 2) store_ids<u16>(a.pass.ids, rows, hashes, count);
    else store_ids<u32>(a.pass.ids, rows, hashes, count);
  });
}

struct CountTiles {
  Pass pass;
  // For the rows' own section the address is zero, and each row counts as one element.
  RowBounds sections[SECTIONS_PER_LAUNCH];
};

// Calls `add(bin, elements)` for the rows `first + k * step` up to `last`.
template <typename Add>
DEVICE void measure_rows(const Pass &pass, const RowBounds &bounds, u32 first, u32 step, u32 last,
                         Add add) {
  PerThread bins, lengths;
  pass.load_bins(first, step, last, bins);
  if (bounds.address == 0) {
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_THREAD; k++)
      if (first + k * step <= last) add(bins[k], 1);
    return;
  }
#pragma unroll
  for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
    // The low 32 bits of 64-bit offsets are enough for a length.
    u64 entry = bounds.address + u64(min(first + k * step, last)) * bounds.width;
    lengths[k] = load<u32>(entry + bounds.width) - load<u32>(entry);
  }
#pragma unroll
  for (u32 k = 0; k < ROWS_PER_THREAD; k++)
    if (first + k * step <= last) add(bins[k], lengths[k]);
}

// Counts each tile's elements by the stored ids. A block per group, and along y per section.
KERNEL(COUNT_THREADS, 4) count_tiles(ARGUMENT CountTiles a) {
  const RowBounds &bounds = a.sections[blockIdx.y];
  count_group(a.pass, bounds.section, [&](u32 first, u32 last, u32 *counts) {
    measure_rows(a.pass, bounds, first, COUNT_THREADS, last,
                 [&](u32 bin, u32 elements) { atomicAdd(&counts[bin], elements); });
  });
}

struct CountRounds {
  // The pass's bins are whole partition ids, not digits.
  CountTiles count_tiles;
  // The counts to add to, as [round][section][partition].
  u64 out;
  u32 round_rows, blocks_per_round, sections;
  // How many counts fit in shared memory. More partitions than that take several sweeps.
  u32 window;
};

// Counts each round's elements of each partition. Blocks go along y by section.
KERNEL(ROUND_THREADS, 2) count_rounds(ARGUMENT CountRounds a) {
  extern __shared__ u32 window_counts[];
  constexpr u32 STRIDE = ROUND_THREADS * ROWS_PER_THREAD;
  const Pass &pass = a.count_tiles.pass;
  const RowBounds &bounds = a.count_tiles.sections[blockIdx.y];
  u32 round = blockIdx.x / a.blocks_per_round,
      last = min((round + 1) * a.round_rows, pass.rows) - 1;
  u32 first = round * a.round_rows + blockIdx.x % a.blocks_per_round * STRIDE + threadIdx.x;
  u32 *out = at<u32>(a.out) + (u64(round) * a.sections + bounds.section) * pass.all_bins;
  for (u32 lowest = 0; lowest < pass.all_bins; lowest += a.window) {
    u32 bins = min(a.window, pass.all_bins - lowest);
    for (u32 bin = threadIdx.x; bin < bins; bin += ROUND_THREADS) window_counts[bin] = 0;
    __syncthreads();
    for (u32 row = first; row <= last; row += a.blocks_per_round * STRIDE)
      measure_rows(pass, bounds, row, ROUND_THREADS, last, [&](u32 id, u32 elements) {
        if (id - lowest < bins) atomicAdd(&window_counts[id - lowest], elements);
      });
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < bins; bin += ROUND_THREADS)
      if (window_counts[bin] != 0) atomicAdd(out + lowest + bin, window_counts[bin]);
  }
}

struct NestedBounds {
  RowBounds parent;
  u64 offsets, out;
  u32 offset_width, entries;
};

// Finds where each row starts in a nested section, by looking up its start in the parent section in
// that section's offsets. A thread per entry.
KERNEL(COUNT_THREADS, 4) nested_bounds(ARGUMENT NestedBounds a) {
  u32 entry = blockIdx.x * COUNT_THREADS + threadIdx.x;
  if (entry < a.entries)
    at<u64>(a.out)[entry] = load_offset(a.offsets, a.offset_width, a.parent[entry]);
}
