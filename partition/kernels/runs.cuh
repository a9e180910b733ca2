// Moves the column buffers of child sections, such as string bytes and list items. Each row has one
// contiguous run of elements in such a section.
#pragma once

#include "layout.cuh"
#include "short_runs.cuh"

constexpr u32 RUN_BUFFERS_PER_LAUNCH = 32;
// A long run is cut into chunks of this size, which `move_long_runs` spreads over the whole grid.
constexpr u32 CHUNK_BYTES = 8192;
// If none of a warp's runs is longer, finding each word's runs costs more than it saves.
constexpr u32 TINY_RUN_BYTES = 6;

struct RunBuffer {
  // The address that element 0 has, or would have if the table is a slice.
  u64 base;
  BufferPosition position;
  RowBounds bounds;
  // Zero for bits.
  u32 width;
  // The section that offsets point into. Zero for other buffers.
  u32 child;
};

struct Chunk {
  u64 to, from, bytes;
};

// The chunks of long runs: their count in the first 16 bytes, and then the chunks.
struct ChunkList {
  u64 address;

  DEVICE u32 *count() const { return at<u32>(address); }
  DEVICE Chunk *chunks() const { return at<Chunk>(address + 16); }
};

struct MoveRuns {
  Pass pass;
  u64 slots, starts;
  ChunkList long_runs;
  RunBuffer buffers[RUN_BUFFERS_PER_LAUNCH];
};

DEVICE void move_values(const ChunkList &list, u64 to, u64 from, u32 bytes) {
  if (!__any_sync(FULL_WARP, bytes > TINY_RUN_BYTES)) {
    u8 run[TINY_RUN_BYTES];
#pragma unroll
    for (u32 k = 0; k < TINY_RUN_BYTES; k++) run[k] = k < bytes ? load<u8>(from + k) : 0;
#pragma unroll
    for (u32 k = 0; k < TINY_RUN_BYTES; k++)
      if (k < bytes) store(to + k, run[k]);
    return;
  }
  bool is_long = bytes > LONG_RUN_BYTES;
  if (is_long) {
    Chunk *chunk = list.chunks() + atomicAdd(list.count(), divide_up(bytes, CHUNK_BYTES));
    for (u32 done = 0; done < bytes; done += CHUNK_BYTES)
      *chunk++ = {to + done, from + done, min(bytes - done, CHUNK_BYTES)};
  }
  move_short_runs(to, from, is_long ? 0 : bytes);
}

// Calls `copy(to, from, count, shift, first, step)` in this thread alone for a short run, and with
// the whole warp for a long one.
template <typename Copy>
DEVICE void move_elements(u64 to, u64 from, u32 count, u32 shift, u32 short_count, Copy copy) {
  if (count <= short_count) copy(to, from, count, shift, 0, 1);
  for (u32 owners = __ballot_sync(FULL_WARP, count > short_count); owners != 0;
       owners &= owners - 1) {
    auto of_owner = [&](auto value) { return __shfl_sync(FULL_WARP, value, __ffs(owners) - 1); };
    copy(of_owner(to), of_owner(from), of_owner(count), of_owner(shift), lane_index(), WARP);
  }
}

// A thread per slot, and along y per column buffer.
KERNEL(RUN_THREADS, 6) move_runs(ARGUMENT MoveRuns a) {
  const RunBuffer &buffer = a.buffers[blockIdx.y];
  u32 blocks_per_tile = a.pass.tile_rows / RUN_THREADS, section = buffer.bounds.section;
  Tile tile = a.pass.tile(blockIdx.x / blocks_per_tile);
  u32 item = blockIdx.x % blocks_per_tile * RUN_THREADS + threadIdx.x;
  if (item - lane_index() >= tile.rows) return;

  u32 position = tile.first_row + min(item, tile.rows - 1);
  auto start_in = [&](u32 section) {
    return load<u32>(a.starts + 4 * (u64(section - 1) * a.pass.rows + position));
  };
  Slot slot{load<u32>(a.slots + 4 * u64(position))};
  u32 start = start_in(section), row = tile.first_row + slot.row();
  Destination destination = a.pass.destination(section, tile.segment, slot.bin());
  u64 first = buffer.bounds[row],
      address = destination.address + buffer.position.in_part(destination.count);
  u32 count = item < tile.rows ? buffer.bounds[row + 1] - first : 0, width = buffer.width;

  if (width == 0) {
    auto copy = [](u64 to, u64 from, u32 count, u32, u32 first, u32 step) {
      copy_bits(to, from, count, first, step);
    };
    move_elements(8 * address + start, buffer.base + first, count, 0, 256, copy);
  } else if (buffer.child != 0) {
    u64 from = buffer.base + first * width;
    auto copy = [=](u64 to, u64 from, u32 count, u32 shift, u32 first, u32 step) {
      copy_offsets<u32>(to, from, width, count, shift, first, step);
    };
    move_elements(address + 4 * (start + 1), from + width, count,
                  start_in(buffer.child) - load<u32>(from), 8, copy);
  } else {
    move_values(a.long_runs, address + start * width, buffer.base + first * width, count * width);
  }
}

// Copies the chunks that `move_runs` listed, a warp per chunk, with any number of blocks.
KERNEL(RUN_THREADS, 4) move_long_runs(ARGUMENT ChunkList list) {
  constexpr u32 WARPS = RUN_THREADS / WARP;
  for (u32 index = blockIdx.x * WARPS + warp_index(); index < *list.count();
       index += gridDim.x * WARPS) {
    Chunk chunk = list.chunks()[index];
    warp_copy_bytes(chunk.to, chunk.from, chunk.bytes);
  }
}
