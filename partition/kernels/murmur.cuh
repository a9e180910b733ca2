// Computes MurmurHash3 of integers, and the remainder that turns a hash into a partition.
#pragma once

#include "warp.cuh"

struct Modulus {
  u32 divisor, reciprocal;

  DEVICE u32 remainder(u32 value) const {
    u32 rest = value - __umulhi(value, reciprocal) * divisor;
    return min(rest, rest - divisor);
  }
};

// MurmurHash3_x86_32, a word at a time.
struct Murmur {
  u32 state;

  DEVICE Murmur tail(u32 word) const {
    word *= 0xcc9e2d51;
    return {state ^ __funnelshift_l(word, word, 15) * 0x1b873593};
  }

  DEVICE Murmur word(u32 word) const {
    u32 mixed = tail(word).state;
    return {__funnelshift_l(mixed, mixed, 13) * 5 + 0xe6546b64};
  }

  DEVICE u32 finish(u32 bytes) const {
    u32 hash = state ^ bytes;
    hash = (hash ^ hash >> 16) * 0x85ebca6b;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35;
    return hash ^ hash >> 16;
  }
};

DEVICE u32 hash_value(u8 value, u32 seed) { return Murmur{seed}.tail(value).finish(1); }
DEVICE u32 hash_value(u16 value, u32 seed) { return Murmur{seed}.tail(value).finish(2); }
DEVICE u32 hash_value(u32 value, u32 seed) { return Murmur{seed}.word(value).finish(4); }
DEVICE u32 hash_value(u64 value, u32 seed) {
  return Murmur{seed}.word(value).word(value >> 32).finish(8);
}
