// Finds a page's minimum and maximum value, for its statistics.
#pragma once

#include "leaf.cuh"

enum Order : u32 {
  NO_ORDER,
  SIGNED_ORDER,
  UNSIGNED_ORDER,
  FLOAT_ORDER,
  BYTEWISE_ORDER,
  DECIMAL_ORDER
};

constexpr u32 BOUND_BYTES = 68;

// The first bytes of a value in Parquet, and its whole length, which is `NONE` if the page has no
// value.
struct Bound {
  u32 len;
  u8 bytes[BOUND_BYTES];
};

// A value that may be a bound. Comparing `key` alone orders most values.
struct Candidate {
  u64 key;
  u32 index;
};

constexpr u64 SIGN = 1ull << 63;

// Compares little-endian signed integers of one width, which is a multiple of 4.
inline i32 compare_decimals(const u32 *a, const u32 *b, u32 width) {
  for (u32 word = width / 4, flip = 1u << 31; word > 0; word--, flip = 0)
    if (a[word - 1] != b[word - 1]) return (a[word - 1] ^ flip) < (b[word - 1] ^ flip) ? -1 : 1;
  return 0;
}

inline u64 sort_key(const Leaf &leaf, u32 order, u32 index) {
  if (order == BYTEWISE_ORDER) return big_endian_word(leaf.bytes(index), 0);
  if (order == DECIMAL_ORDER) return 0;
  u64 key = leaf.stored_word(index, 0) << (64 - 8 * leaf.stored_width);
  if (order == UNSIGNED_ORDER) return key;
  return order == FLOAT_ORDER && key & SIGN ? ~key : key ^ SIGN;
}

// Returns the lesser of the two if `sign` is negative, and the greater if it is positive.
inline Candidate better(const Leaf &leaf, u32 order, i32 sign, Candidate a, Candidate b) {
  if (a.index == NONE || b.index == NONE) return a.index == NONE ? b : a;
  i32 comparison = a.key < b.key ? -1 : a.key > b.key;
  if (comparison == 0 && order >= BYTEWISE_ORDER) {
    Bytes left = leaf.bytes(a.index), right = leaf.bytes(b.index);
    comparison = order == BYTEWISE_ORDER
                     ? compare_bytes(left, right)
                     : compare_decimals(at<u32>(left.address), at<u32>(right.address), leaf.width);
  }
  return comparison * sign >= 0 ? a : b;
}

// Floats are compared in their total order, so if a page has a NaN, one of its bounds is a NaN.
inline void find_bounds(const Leaf &leaf, u32 order, Selection values, Bound *bounds) {
  Candidate best[2] = {{0, NONE}, {0, NONE}};
  for (u32 value = threadIdx.x; order != NO_ORDER && value < values.count; value += THREADS) {
    u32 index = values[value];
    Candidate one = {sort_key(leaf, order, index), index};
    best[0] = better(leaf, order, -1, best[0], one), best[1] = better(leaf, order, 1, best[1], one);
  }
#pragma unroll
  for (i32 side = 0; side < 2; side++) {
    auto combine = [&](Candidate a, Candidate b) {
      return better(leaf, order, 2 * side - 1, a, b);
    };
    u32 index = block_reduce(best[side], combine).index;
    if (threadIdx.x != 0) continue;
    Bound &bound = bounds[side];
    bound.len = index == NONE                   ? NONE
                : leaf.conversion == AS_STRINGS ? leaf.bytes(index).len
                                                : leaf.stored_width;
    if (index != NONE) leaf.store(index, u64(bound.bytes), lesser(bound.len, BOUND_BYTES));
  }
}
