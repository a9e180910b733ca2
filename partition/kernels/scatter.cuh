// Moves the column buffers of the rows' section into their parts, a tile per block.
//
// The tile is ranked once. Each buffer then passes through shared memory, so that both the reads
// and the writes are coalesced, while the next buffers load.
#pragma once

#include "rank.cuh"
#include "stage.cuh"

constexpr u32 MAX_SCATTER_THREADS = 1024;
constexpr u32 STEPS_PER_LAUNCH = 32;

enum StepKind : u16 {
  // Values of 1, 2, 4 or 8 bytes.
  STEP_VALUES,
  // Other values, which are read from global memory in units of their alignment.
  STEP_WIDE_VALUES,
  STEP_BITS,
  // A child section's row bounds. The step finds where each row's elements go.
  STEP_BOUNDS,
  // Row bounds that are also an offsets buffer of the rows, so the step writes new offsets too.
  STEP_OFFSETS,
};

// The work on one column buffer, or on one section's row bounds.
struct Step {
  // The address of the first row's value, bit or bound.
  u64 source;
  BufferPosition position;
  u32 width;
  // For bounds and offsets, the child section. For wide values, the bytes of each load.
  u32 operand;
  u32 stage_offset;
  StepKind kind;
  u16 unused;
};

struct Scatter {
  Pass pass;
  // Where to store each slot's row and bin for `move_runs`. Zero if this launch need not.
  u64 slots_out;
  // Where to store each slot's first element in its part, as [section - 1][row].
  u64 starts_out;
  // The layout of shared memory: two stages of `stage_bytes` each, the order, and the bins.
  u32 stage_bytes, order_offset, bins_offset;
  u32 stage_count, stages_per_block;
  // The first step of each stage, which is a set of steps that are loaded together.
  u8 first_steps[STEPS_PER_LAUNCH + 4];
  Step steps[STEPS_PER_LAUNCH];
};

// Where a tile's rows of one bin go.
struct alignas(16) Bin {
  u64 section_address;
  u32 count;
  u32 slot_to_index;
};

template <u32 ROWS> struct TileScatter {
  // A tall tile has twice the rows, which leaves too little shared memory for 8-byte values, and
  // too few registers for bounds.
  static constexpr bool IS_TALL = ROWS > ROWS_PER_THREAD;

  const Scatter &a;
  Tile tile;
  u8 *shared;
  Slot *order;
  Bin *bins;
  u32 *warp_totals;

  DEVICE static u32 first_item() { return first_item_of<ROWS>(); }

  DEVICE u8 *staged(u32 stage, const Step &step) const {
    return shared + stage % 2 * a.stage_bytes + step.stage_offset;
  }

  DEVICE u64 source(const Step &step) const {
    return step.source + u64(tile.first_row) * step.width;
  }

  DEVICE void load_stage(u32 stage) const {
    for (u32 index = a.first_steps[stage]; index < a.first_steps[stage + 1]; index++) {
      const Step &step = a.steps[index];
      if (step.kind == STEP_BITS) {
        u64 bit = step.source + tile.first_row;
        start_staging(staged(stage, step), bit / 8, divide_up(u32(bit % 8) + tile.rows, 8u));
      } else if (step.kind != STEP_WIDE_VALUES) {
        start_staging(staged(stage, step), source(step),
                      (tile.rows + (step.kind != STEP_VALUES)) * step.width);
      }
    }
  }

  // Returns the address of the step's buffer in the slot's part, and sets the slot's `index` in it.
  DEVICE u64 buffer_of(const Step &step, Slot slot, u32 item, u32 &index) const {
    Bin bin = bins[slot.bin()];
    index = item + bin.slot_to_index;
    return bin.section_address + step.position.in_part(bin.count);
  }

  template <typename T>
  DEVICE void write_values(const Step &step, const u8 *stage, const Slot (&slots)[ROWS]) const {
    const T *values = reinterpret_cast<const T *>(stage + source(step) % 16);
#pragma unroll
    for (u32 k = 0; k < ROWS; k++) {
      u32 item = first_item() + k * WARP, index;
      u64 buffer = buffer_of(step, slots[k], item, index);
      T value = values[slots[k].row()];
      if (item < tile.rows) store_at(buffer, index, value);
    }
  }

  template <typename Unit> DEVICE void write_wide_values(const Step &step) const {
    u32 units_per_row = step.width / sizeof(Unit);
    const Unit *values = at<const Unit>(source(step));
#pragma unroll 4
    for (u32 unit = threadIdx.x; unit < tile.rows * units_per_row; unit += blockDim.x) {
      u32 item = unit / units_per_row, within = unit % units_per_row, index;
      u64 buffer = buffer_of(step, order[item], item, index);
      store_at(buffer, index * units_per_row + within,
               __ldg(values + order[item].row() * units_per_row + within));
    }
  }

  // Adjacent lanes write to the same word, so the first of them clears the zero bits of all.
  DEVICE void write_bits(const Step &step, const u8 *stage, const Slot (&slots)[ROWS]) const {
    const u32 *words = reinterpret_cast<const u32 *>(stage);
    u32 misalign = (step.source + tile.first_row) % 128;
#pragma unroll
    for (u32 k = 0; k < ROWS; k++) {
      u32 item = first_item() + k * WARP, bit = misalign + slots[k].row(), index;
      u32 zeros = __ballot_sync(FULL_WARP, item < tile.rows && !(words[bit / 32] >> bit % 32 & 1));
      if (zeros == 0) continue;
      u64 buffer = buffer_of(step, slots[k], item, index);
      u32 bin_below = __shfl_up_sync(FULL_WARP, slots[k].bin(), 1);
      bool leads = lane_index() == 0 || index % 32 == 0 || bin_below != slots[k].bin();
      u32 later_leaders = __ballot_sync(FULL_WARP, leads) >> lane_index() & ~1u;
      u32 clear = zeros >> lane_index() & ((later_leaders & -later_leaders) - 1);
      if (leads && clear != 0) clear_bits(buffer + index / 32 * 4, clear << index % 32);
    }
  }

  DEVICE void write_bounds(const Step &step, const u8 *stage, const Slot (&slots)[ROWS]) const {
    // For each bin: its first element in the part, and the tile's elements in earlier bins.
    u32 *bin_starts = warp_totals + WARP, *before_bin = bin_starts + a.pass.bins;
    u32 section = step.operand, bin = threadIdx.x, start = 0;
    if (bin < a.pass.bins)
      start =
          a.pass.destination(section, tile.segment, bin).first + a.pass.start(section, tile, bin);

    // The low 32 bits of 64-bit bounds are enough for a length.
    const u32 *bounds = reinterpret_cast<const u32 *>(stage + source(step) % 16);
    u32 stride = step.width / 4, lengths[ROWS], before[ROWS], warp_total = 0;
#pragma unroll
    for (u32 k = 0; k < ROWS; k++) {
      const u32 *entry = bounds + slots[k].row() * stride;
      lengths[k] = first_item() + k * WARP < tile.rows ? entry[stride] - entry[0] : 0;
      u32 inclusive = warp_inclusive_sum(lengths[k]);
      before[k] = warp_total + inclusive - lengths[k];
      warp_total += __shfl_sync(FULL_WARP, inclusive, WARP - 1);
    }
    u32 earlier = sum_of_earlier_warps(warp_total, warp_totals);
    if (bin < a.pass.bins) bin_starts[bin] = start;
#pragma unroll
    for (u32 k = 0; k < ROWS; k++) {
      u32 item = first_item() + k * WARP;
      before[k] += earlier;
      if (item < tile.rows && (item == 0 || order[item - 1].bin() != slots[k].bin()))
        before_bin[slots[k].bin()] = before[k];
    }
    __syncthreads();

    u64 starts = a.starts_out + 4 * (u64(section - 1) * a.pass.rows + tile.first_row);
#pragma unroll
    for (u32 k = 0; k < ROWS; k++) {
      u32 item = first_item() + k * WARP, index;
      if (item >= tile.rows) break;
      u32 first = bin_starts[slots[k].bin()] + before[k] - before_bin[slots[k].bin()];
      store_at(starts, item, first);
      u64 buffer = buffer_of(step, slots[k], item, index);
      if (step.kind == STEP_OFFSETS) store_at(buffer, index + 1, first + lengths[k]);
    }
  }

  DEVICE void write_step(const Step &step, const u8 *stage, const Slot (&slots)[ROWS]) const {
    if (step.kind == STEP_VALUES) {
      if (!IS_TALL && step.width == 8) write_values<u64>(step, stage, slots);
      else if (step.width == 4) write_values<u32>(step, stage, slots);
      else if (step.width == 2) write_values<u16>(step, stage, slots);
      else write_values<u8>(step, stage, slots);
    } else if (step.kind == STEP_BITS) {
      write_bits(step, stage, slots);
    } else if (step.kind == STEP_WIDE_VALUES) {
      if (step.operand == 16) write_wide_values<uint4>(step);
      else if (step.operand >= 4) write_wide_values<u32>(step);
      else write_wide_values<u8>(step);
    } else if constexpr (!IS_TALL) {
      write_bounds(step, stage, slots);
    }
  }

  DEVICE void rank(const u32 (&row_bins)[ROWS]) const {
    u32 bin = threadIdx.x, start = 0;
    Destination destination{};
    if (bin < a.pass.bins) {
      destination = a.pass.destination(0, tile.segment, bin);
      start = a.pass.start(0, tile, bin);
    }
    u32 first_slot =
        rank_tile(a.pass, tile, row_bins, reinterpret_cast<u16 *>(order), warp_totals, order);
    if (bin < a.pass.bins)
      bins[bin] = {destination.address, destination.count, destination.first + start - first_slot};
    __syncthreads();
  }

  DEVICE void run() const {
    u32 row_bins[ROWS];
    a.pass.find_bins(tile.first_row + first_item(), WARP, tile.first_row + tile.rows - 1, row_bins);
    u32 first = blockIdx.y * a.stages_per_block,
        end = min(first + a.stages_per_block, a.stage_count);
    for (u32 stage = first; stage < first + 2; stage++) {
      if (stage < end) load_stage(stage);
      commit_staging();
    }
    rank(row_bins);

    Slot slots[ROWS];
#pragma unroll
    for (u32 k = 0; k < ROWS; k++) {
      u32 item = first_item() + k * WARP;
      slots[k] = order[item];
      if (!IS_TALL && a.slots_out != 0 && blockIdx.y == 0 && item < tile.rows)
        store_at(a.slots_out, tile.first_row + item, slots[k].word);
    }
    for (u32 stage = first; stage < end; stage++) {
      await_staging();
      for (u32 index = a.first_steps[stage]; index < a.first_steps[stage + 1]; index++)
        write_step(a.steps[index], staged(stage, a.steps[index]), slots);
      if (stage + 2 < end) {
        __syncthreads();
        load_stage(stage + 2);
      }
      commit_staging();
    }
  }
};

template <u32 ROWS> DEVICE void scatter_tile(const Scatter &a) {
  extern __shared__ __align__(16) u8 shared[];
  // The last tiles were counted last, so their keys and ids may still be in the cache.
  Tile tile = a.pass.tile(gridDim.x - 1 - blockIdx.x);
  if (tile.rows == 0) return;
  Bin *bins = reinterpret_cast<Bin *>(shared + a.bins_offset);
  Slot *order = reinterpret_cast<Slot *>(shared + a.order_offset);
  TileScatter<ROWS>{a, tile, shared, order, bins, reinterpret_cast<u32 *>(bins + a.pass.bins)}
      .run();
}

// A block per tile, with a thread for each 8 rows and at least one for each bin. The blocks along y
// divide the tile's stages among them.
KERNEL(MAX_SCATTER_THREADS, 1) scatter(ARGUMENT Scatter a) { scatter_tile<ROWS_PER_THREAD>(a); }

// Like `scatter` with 16 rows per thread, for values of at most 4 bytes and no child sections.
KERNEL(MAX_SCATTER_THREADS, 1) scatter_tall(ARGUMENT Scatter a) {
  scatter_tile<2 * ROWS_PER_THREAD>(a);
}
