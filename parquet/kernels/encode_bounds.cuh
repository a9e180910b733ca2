// Finds a page's least and greatest value.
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

// The first bytes of a stored value, and its whole length. That is `NONE` if there is no value.
struct Bound {
  u32 len;
  u8 bytes[BOUND_BYTES];
};

// `key` orders most values by itself.
struct Candidate {
  u64 key;
  u32 index;
};

constexpr u64 SIGN = 1ull << 63;

inline bool is_nan(const Leaf &leaf, u32 index) {
  u32 width = leaf.stored_width;
  u64 infinity = width == 2 ? 0x7C00 : width == 4 ? 0x7F800000 : 0x7FF0000000000000;
  return (leaf.stored_word(index, 0) & ~0ull >> (65 - 8 * width)) > infinity;
}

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

// `sign` is negative for the lesser of the two, and positive for the greater.
inline Candidate better(const Leaf &leaf, u32 order, i32 sign, Candidate a, Candidate b) {
  if (a.index == NONE || b.index == NONE) return a.index == NONE ? b : a;
  i32 comparison = a.key < b.key ? -1 : a.key > b.key;
  if (comparison == 0 && order >= BYTEWISE_ORDER) {
    Bytes ours = leaf.bytes(a.index), theirs = leaf.bytes(b.index);
    comparison = order == BYTEWISE_ORDER
                     ? compare_bytes(ours, theirs)
                     : compare_decimals(at<u32>(ours.address), at<u32>(theirs.address), leaf.width);
  }
  return comparison * sign >= 0 ? a : b;
}

// Returns how many values are NaN. Those are bounds only if all are.
inline u32 find_bounds(const Leaf &leaf, u32 order, Selection values, Bound *bounds) {
  Candidate best[2] = {{0, NONE}, {0, NONE}};
  u32 nans = 0;
  for (bool takes_nans = false; order != NO_ORDER; takes_nans = true) {
    u32 own_nans = 0;
    for (u32 value = threadIdx.x; value < values.count; value += THREADS) {
      u32 index = values[value];
      if (order == FLOAT_ORDER && !takes_nans && is_nan(leaf, index)) {
        own_nans++;
        continue;
      }
      Candidate own = {sort_key(leaf, order, index), index};
      best[0] = better(leaf, order, -1, best[0], own),
      best[1] = better(leaf, order, 1, best[1], own);
    }
    if (order != FLOAT_ORDER || takes_nans) break;
    nans = block_sum(own_nans);
    if (nans < values.count) break;
  }
#pragma unroll
  for (i32 side = 0; side < 2; side++) {
    auto combine = [&](Candidate a, Candidate b) {
      return better(leaf, order, 2 * side - 1, a, b);
    };
    u32 index = block_reduce(best[side], combine).index;
    if (threadIdx.x != 0) continue;
    Bound &bound = bounds[side];
    bound.len = index == NONE                ? NONE
                : leaf.storing == AS_STRINGS ? leaf.bytes(index).len
                                             : leaf.stored_width;
    if (index != NONE) leaf.store(index, u64(bound.bytes), lesser(bound.len, BOUND_BYTES));
  }
  return nans;
}
