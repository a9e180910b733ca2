// Validates an LZ4 block without decompressing it, since nvCOMP follows a damaged one out of
// bounds.
#pragma once

#include "bytes.cuh"

struct CheckLz4 {
  u64 from;
  u32 from_len, to_len, error, padding;
};

inline u64 lz4_length(Cursor &input, u64 nibble) {
  u64 len = nibble;
  for (u64 more = nibble == 15 ? 255 : 0; more == 255; len += more) more = input.number(1);
  return len;
}

inline bool is_valid_lz4(Cursor input, u64 len) {
  constexpr u32 MIN_MATCH = 4;
  for (u64 written = 0;;) {
    u64 token = input.number(1);
    written += input.take(lz4_length(input, token >> 4)).len;
    if (input.left == 0) return input.is_ok && written == len;
    u64 distance = input.number(2);
    if (distance == 0 || distance > written) return false;
    written += MIN_MATCH + lz4_length(input, token & 15);
  }
}

inline void run(CheckLz4 &task) {
  if (threadIdx.x == 0 && !is_valid_lz4(Bytes{task.from, task.from_len}, task.to_len))
    task.error = BAD_COMPRESSION;
}
