// Reads DELTA_BINARY_PACKED, which also holds the lengths of the other two delta encodings.
#pragma once

#include "bytes.cuh"

// Stores the first `wanted` numbers of a stream of at most `most`, and takes all of it off
// `stream`.
template <class T> inline bool decode_deltas(Cursor &stream, u32 wanted, u32 most, T *out) {
  constexpr u32 MINIBLOCKS = 256;
  __shared__ u64 addresses[MINIBLOCKS], least_deltas[MINIBLOCKS];
  __shared__ u8 widths[MINIBLOCKS];
  __shared__ u32 consumed;
  u64 per_block = stream.varint(), miniblocks = stream.varint(), count = stream.varint();
  u64 last = stream.zigzag();
  if (!stream.is_ok || per_block == 0 || per_block % 128 || per_block > NONE) return false;
  if (miniblocks == 0 || per_block % miniblocks || per_block / miniblocks % 32) return false;
  if (count < wanted || count > most) return false;
  if (threadIdx.x == 0 && wanted > 0) out[0] = last;

  u32 per_miniblock = per_block / miniblocks;
  // Only the first thread reads the headers.
  Cursor own = stream, block_widths(Bytes{0, 0});
  u64 least_delta = 0;
  for (u32 done = 1; done < count;) {
    u32 end = lesser(count, done + u64(MINIBLOCKS) * per_miniblock);
    __syncthreads();
    if (threadIdx.x == 0) {
      for (u64 index = 0, first = done; first < end; index++, first += per_miniblock) {
        if (block_widths.left == 0) least_delta = own.zigzag(), block_widths = own.take(miniblocks);
        u64 width = block_widths.number(1);
        // The padding of the very last one may be cut off.
        u64 needed = (lesser<u64>(per_miniblock, count - first) * width + 7) / 8;
        u64 whole = per_miniblock / 8 * width;
        addresses[index] = own.take(greater(needed, lesser<u64>(whole, own.left))).address;
        least_deltas[index] = least_delta, widths[index] = width;
        // DuckDB gives 33 bits to the deltas of 32-bit numbers.
        own.is_ok &= width <= 64;
      }
      consumed = stream.left - own.left;
    }
    if (__syncthreads_or(!own.is_ok)) return false;
    for (u32 tile = done; tile < lesser(end, wanted); tile += THREADS) {
      u32 index = tile + threadIdx.x;
      u64 delta = 0;
      if (index < end) {
        u32 miniblock = (index - done) / per_miniblock, width = widths[miniblock];
        u64 address = addresses[miniblock], bit = u64((index - done) % per_miniblock) * width;
        delta = load_bits(address, bit, lesser(width, 32u));
        if (width > 32) delta |= u64(load_bits(address, bit + 32, width - 32)) << 32;
        delta += least_deltas[miniblock];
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
