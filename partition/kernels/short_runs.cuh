// Moves 32 runs of bytes with one warp. The runs mostly follow each other in the output, so the
// warp writes whole 16-byte words of the output, wherever the runs begin and end.
#pragma once

#include "copy.cuh"

constexpr u32 RUN_THREADS = 256;
// A run of more bytes than this is long, and is moved in chunks.
constexpr u32 LONG_RUN_BYTES = 4096;

// One run's range when the warp's runs are laid end to end, with gaps so that each byte has the
// same offset in a 16-byte word as at its destination. Position `p` is read from `source_base + p`.
struct alignas(16) Span {
  u64 source_base;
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

// Each lane passes one short run, and the warp moves them all.
DEVICE void move_short_runs(u64 to, u64 from, u32 bytes) {
  __shared__ Span all_spans[RUN_THREADS];
  __shared__ u64 all_targets[RUN_THREADS];
  Span *spans = all_spans + warp_index() * WARP;
  u64 *target_base = all_targets + warp_index() * WARP;

  u64 end_below = __shfl_up_sync(FULL_WARP, to + bytes, 1);
  if (lane_index() == 0) end_below = 0;
  u32 gap = end_below == to ? 0 : -end_below % 16 + to % 16;
  u32 end = warp_inclusive_sum(gap + bytes), begin = end - bytes;
  spans[lane_index()] = {from - begin, begin, end};
  target_base[lane_index()] = to - begin;
  u32 total = __shfl_sync(FULL_WARP, end, WARP - 1);
  __syncwarp();

  for (u32 position = 16 * lane_index(); position < total; position += 16 * WARP) {
    u32 run = 0;
#pragma unroll
    for (u32 half = WARP / 2; half > 0; half /= 2)
      if (spans[run + half - 1].end <= position) run += half;
    Span span = spans[run];
    u64 target = target_base[run] + position;
    u32 first = max(span.begin, position) - position, filled = first;
    uint4 word{};
    while (true) {
      u32 next = min(span.end - position, 16u);
      if (next > filled)
        overlay(word, load_unaligned(span.source_base + position, filled, next), filled);
      filled = next;
      if (filled == 16 || ++run == WARP) break;
      span = spans[run];
      if (span.begin >= position + 16) break;
    }
    if (filled - first == 16) store(target, word);
    else store_part_of(target, word, first, filled);
  }
}
