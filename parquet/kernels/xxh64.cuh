// XXH64 with seed zero, which is the checksum of a Zstandard frame.
#pragma once

#include "bytes.cuh"

namespace xxh64 {

constexpr u64 PRIME_1 = 0x9E3779B185EBCA87, PRIME_2 = 0xC2B2AE3D27D4EB4F;
constexpr u64 PRIME_3 = 0x165667B19E3779F9, PRIME_4 = 0x85EBCA77C2B2AE63;
constexpr u64 PRIME_5 = 0x27D4EB2F165667C5;

inline u64 rotated(u64 bits, u32 left) { return bits << left | bits >> (64 - left); }
inline u64 mixed(u64 sum, u64 word) { return rotated(sum + word * PRIME_2, 31) * PRIME_1; }

// The whole warp must call this. Each lane computes accumulator `lane_id() % 4`.
inline u64 hash(Bytes bytes) {
  Cursor input = bytes;
  Bytes stripes = input.take(bytes.len / 32 * 32);
  u32 stripe = lane_id() % 4;
  u64 sum = stripe == 0 ? PRIME_1 + PRIME_2 : stripe == 1 ? PRIME_2 : stripe == 2 ? 0 : -PRIME_1;
#pragma unroll 4
  for (u32 byte = 8 * stripe; byte < stripes.len; byte += 32)
    sum = mixed(sum, load_bytes(stripes.address + byte, 8));
  u64 hash = PRIME_5;
  if (stripes.len > 0) {
    auto sum_of = [&](u32 lane) { return __shfl_sync(ALL_LANES, sum, lane); };
    u64 sums[4] = {sum_of(0), sum_of(1), sum_of(2), sum_of(3)};
    hash = rotated(sums[0], 1) + rotated(sums[1], 7) + rotated(sums[2], 12) + rotated(sums[3], 18);
#pragma unroll
    for (u64 each : sums) hash = (hash ^ mixed(0, each)) * PRIME_1 + PRIME_4;
  }
  hash += bytes.len;
  while (input.left >= 8) hash = rotated(hash ^ mixed(0, input.number(8)), 27) * PRIME_1 + PRIME_4;
  if (input.left >= 4) hash = rotated(hash ^ input.number(4) * PRIME_1, 23) * PRIME_2 + PRIME_3;
  while (input.left > 0) hash = rotated(hash ^ input.number(1) * PRIME_5, 11) * PRIME_1;
  hash = (hash ^ hash >> 33) * PRIME_2;
  hash = (hash ^ hash >> 29) * PRIME_3;
  return hash ^ hash >> 32;
}

} // namespace xxh64
