// Moves the lanes of child sections, in which each row has one run of elements.
//
// A warp takes 32 slots. Their runs mostly follow each other in the part, so the warp goes by whole
// words of output, wherever the runs begin and end.
#pragma once

#include "copy.cuh"
#include "layout.cuh"

constexpr u32 RUN_THREADS = 256;
constexpr u32 RUN_LANES_PER_LAUNCH = 32;
// A longer run is left to the whole grid, in chunks.
constexpr u32 LONG_RUN_BYTES = 4096;
constexpr u32 CHUNK_BYTES = 8192;
// If none of a warp's runs is longer, finding each word's runs costs more than it saves.
constexpr u32 TINY_RUN_BYTES = 6;

struct RunLane {
  // Where element 0 is or would be.
  u64 origin;
  Position position;
  Bounds bounds;
  // Zero for bits.
  u32 width;
  // The section that offsets point into. Zero for other lanes.
  u32 child;
};

struct Chunk {
  u64 to, from, bytes;
};

// A count in the first 16 bytes, and then the chunks.
struct ChunkList {
  u64 address;

  DEVICE u32 *count() const { return at<u32>(address); }
  DEVICE Chunk *chunks() const { return at<Chunk>(address + 16); }
};

struct MoveRuns {
  Pass pass;
  u64 slots, starts;
  ChunkList long_runs;
  RunLane lanes[RUN_LANES_PER_LAUNCH];
};

// A run on a line of the warp's output, where each byte lies as far into a word as in its part.
struct alignas(16) Span {
  u64 source_of_zero;
  u32 begin, end;
};

// Replaces the bytes of `word` from `first` on.
DEVICE void overlay(uint4 &word, uint4 bytes, u32 first) {
  auto blend = [&](u32 &into, u32 from, int skip) {
    u32 keep = low_bits(max(8 * (int(first) - skip), 0));
    into = (into & keep) | (from & ~keep);
  };
  blend(word.x, bytes.x, 0), blend(word.y, bytes.y, 4), blend(word.z, bytes.z, 8),
      blend(word.w, bytes.w, 12);
}

// Stores the bytes of an aligned word from `first` to before `end`.
DEVICE void store_part_of(u64 address, uint4 word, u32 first, u32 end) {
  u32 quarters[4] = {word.x, word.y, word.z, word.w}, head = 0, tail = 0;
#pragma unroll
  for (u32 k = 0; k < 4; k++) {
    if (first <= 4 * k && 4 * k + 4 <= end) store_at(address, k, quarters[k]);
    if (k == first / 4) head = quarters[k];
    if (k == end / 4) tail = quarters[k];
  }
  u32 head_end = min(end, divide_up(first, 4u) * 4), tail_begin = max(head_end, end / 4 * 4);
#pragma unroll
  for (u32 k = 0; k < 3; k++) {
    if (first + k < head_end) store_at<u8>(address, first + k, head >> 8 * ((first + k) % 4));
    if (tail_begin + k < end) store_at<u8>(address, tail_begin + k, tail >> 8 * k);
  }
}

// Each lane brings one short run, and the warp moves them all.
DEVICE void move_short_runs(u64 to, u64 from, u32 bytes) {
  __shared__ Span all_spans[RUN_THREADS];
  __shared__ u64 all_targets[RUN_THREADS];
  Span *spans = all_spans + warp_index() * WARP;
  u64 *target_of_zero = all_targets + warp_index() * WARP;

  u64 end_below = __shfl_up_sync(FULL_WARP, to + bytes, 1);
  if (lane_index() == 0) end_below = 0;
  u32 gap = end_below == to ? 0 : -end_below % 16 + to % 16;
  u32 end = warp_inclusive_sum(gap + bytes), begin = end - bytes;
  spans[lane_index()] = {from - begin, begin, end};
  target_of_zero[lane_index()] = to - begin;
  u32 total = __shfl_sync(FULL_WARP, end, WARP - 1);
  __syncwarp();

  for (u32 position = 16 * lane_index(); position < total; position += 16 * WARP) {
    u32 run = 0;
#pragma unroll
    for (u32 half = WARP / 2; half > 0; half /= 2)
      if (spans[run + half - 1].end <= position) run += half;
    Span span = spans[run];
    u64 target = target_of_zero[run] + position;
    u32 first = max(span.begin, position) - position, filled = first;
    uint4 word{};
    while (true) {
      u32 next = min(span.end - position, 16u);
      if (next > filled)
        overlay(word, load_unaligned(span.source_of_zero + position, filled, next), filled);
      filled = next;
      if (filled == 16 || ++run == WARP) break;
      span = spans[run];
      if (span.begin >= position + 16) break;
    }
    if (filled - first == 16) store(target, word);
    else store_part_of(target, word, first, filled);
  }
}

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

// Calls `copy(to, from, count, shift, first, step)` alone for a short run, and with the whole warp
// for a long one.
template <typename Copy>
DEVICE void move_elements(u64 to, u64 from, u32 count, u32 shift, u32 short_count, Copy copy) {
  if (count <= short_count) copy(to, from, count, shift, 0, 1);
  for (u32 owners = __ballot_sync(FULL_WARP, count > short_count); owners != 0;
       owners &= owners - 1) {
    auto of_owner = [&](auto value) { return __shfl_sync(FULL_WARP, value, __ffs(owners) - 1); };
    copy(of_owner(to), of_owner(from), of_owner(count), of_owner(shift), lane_index(), WARP);
  }
}

// A thread per slot, and along y per lane.
KERNEL(RUN_THREADS, 6) move_runs(ARGUMENT MoveRuns a) {
  const RunLane &lane = a.lanes[blockIdx.y];
  u32 blocks_per_tile = a.pass.tile_rows / RUN_THREADS, section = lane.bounds.section;
  Tile tile = a.pass.tile(blockIdx.x / blocks_per_tile);
  u32 item = blockIdx.x % blocks_per_tile * RUN_THREADS + threadIdx.x;
  if (item - lane_index() >= tile.rows) return;

  u32 position = tile.first_row + min(item, tile.rows - 1);
  auto start_in = [&](u32 section) {
    return load<u32>(a.starts + 4 * (u64(section - 1) * a.pass.rows + position));
  };
  Slot slot{load<u32>(a.slots + 4 * u64(position))};
  u32 start = start_in(section), row = tile.first_row + slot.row();
  Place place = a.pass.place(section, tile.segment, slot.bin());
  u64 first = lane.bounds[row], address = place.address + lane.position.in_part(place.count);
  u32 count = item < tile.rows ? lane.bounds[row + 1] - first : 0, width = lane.width;

  if (width == 0) {
    auto copy = [](u64 to, u64 from, u32 count, u32, u32 first, u32 step) {
      copy_bits(to, from, count, first, step);
    };
    move_elements(8 * address + start, lane.origin + first, count, 0, 256, copy);
  } else if (lane.child != 0) {
    u64 from = lane.origin + first * width;
    auto copy = [=](u64 to, u64 from, u32 count, u32 shift, u32 first, u32 step) {
      copy_offsets<u32>(to, from, width, count, shift, first, step);
    };
    move_elements(address + 4 * (start + 1), from + width, count,
                  start_in(lane.child) - load<u32>(from), 8, copy);
  } else {
    move_values(a.long_runs, address + start * width, lane.origin + first * width, count * width);
  }
}

// Any number of blocks.
KERNEL(RUN_THREADS, 4) move_long_runs(ARGUMENT ChunkList list) {
  constexpr u32 WARPS = RUN_THREADS / WARP;
  for (u32 index = blockIdx.x * WARPS + warp_index(); index < *list.count();
       index += gridDim.x * WARPS) {
    Chunk chunk = list.chunks()[index];
    warp_copy_bytes(chunk.to, chunk.from, chunk.bytes);
  }
}
