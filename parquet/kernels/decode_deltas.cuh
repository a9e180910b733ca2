// Decodes DELTA_BINARY_PACKED, which also holds the lengths in the other two delta encodings.
#pragma once

#include "bytes.cuh"

// Stores the first `wanted` numbers of a stream that may have at most `max_count`, and consumes the
// whole stream.
template <class T> inline bool decode_deltas(Cursor &stream, u32 wanted, u32 max_count, T *out) {
  constexpr u32 MINIBLOCKS = 256;
  __shared__ u64 addresses[MINIBLOCKS], min_deltas[MINIBLOCKS];
  __shared__ u8 widths[MINIBLOCKS];
  __shared__ u32 consumed;
  u64 per_block = stream.varint(), miniblocks = stream.varint(), count = stream.varint();
  u64 last = stream.zigzag();
  if (!stream.is_ok || per_block == 0 || per_block % 128 || per_block > NONE) return false;
  if (miniblocks == 0 || per_block % miniblocks || per_block / miniblocks % 32) return false;
  if (count < wanted || count > max_count) return false;
  if (threadIdx.x == 0 && wanted > 0) out[0] = last;

  u32 per_miniblock = per_block / miniblocks;
  // Only the first thread reads the headers.
  Cursor input = stream, block_widths(Bytes{0, 0});
  u64 min_delta = 0;
  for (u32 done = 1; done < count;) {
    u32 end = lesser(count, done + u64(MINIBLOCKS) * per_miniblock);
    __syncthreads();
    if (threadIdx.x == 0) {
      for (u64 index = 0, first = done; first < end; index++, first += per_miniblock) {
        if (block_widths.left == 0)
          min_delta = input.zigzag(), block_widths = input.take(miniblocks);
        u64 width = block_widths.number(1);
        // The padding of the last miniblock may be missing.
        u64 needed = (lesser<u64>(per_miniblock, count - first) * width + 7) / 8;
        u64 padded = per_miniblock / 8 * width;
        addresses[index] = input.take(greater(needed, lesser<u64>(padded, input.left))).address;
        min_deltas[index] = min_delta, widths[index] = width;
        // DuckDB gives 33 bits to the deltas of 32-bit numbers.
        input.is_ok &= width <= 64;
      }
      consumed = stream.left - input.left;
    }
    if (__syncthreads_or(!input.is_ok)) return false;
    for (u32 tile = done; tile < lesser(end, wanted); tile += THREADS) {
      u32 index = tile + threadIdx.x;
      u64 delta = 0;
      if (index < end) {
        u32 miniblock = (index - done) / per_miniblock, width = widths[miniblock];
        u64 address = addresses[miniblock], bit = u64((index - done) % per_miniblock) * width;
        delta = load_bits(address, bit, lesser(width, 32u));
        if (width > 32) delta |= u64(load_bits(address, bit + 32, width - 32)) << 32;
        delta += min_deltas[miniblock];
      }
      Scan<u64> scan = block_scan(delta);
      if (index < lesser(end, wanted)) out[index] = last + scan.before + delta;
      last += scan.total;
    }
    done = end;
  }
  if (count > 1) stream.take(consumed);
  __syncthreads();
  return true;
}
