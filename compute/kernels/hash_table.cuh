// Builds and probes a hash table that holds each key's first row, its representative.
#pragma once

#include "flat.cuh"

// The slots that one instruction loads.
constexpr u32 BUCKET = 4;

struct Slots {
  u64 address;
  u32 count, row_mask;

  DEVICE u32 tag(u64 hash) const { return u32(hash) & ~row_mask; }
  DEVICE bool has_tag(u32 value, u32 tag) const { return (value ^ tag) <= row_mask; }

  // Calls `visit` with each slot that a hash may be in, if it is free or has the tag, until that
  // returns true. A slot never changes its key, so a stale value from the L1 cache is good enough,
  // and the slot of a hot key stays in that cache.
  template <typename Threads, typename Visit> DEVICE void search(u64 hash, Visit visit) const {
    u32 buckets = count / BUCKET, wanted = tag(hash);
    for (u32 bucket = __umulhi(hash >> 32, buckets);;
         bucket = bucket + 1 == buckets ? 0 : bucket + 1) {
      uint4 words = __ldca(at<uint4>(address) + bucket);
      auto bit = [&](u32 value) { return u32(value == NONE || has_tag(value, wanted)); };
      u32 candidates = bit(words.x) | bit(words.y) << 1 | bit(words.z) << 2 | bit(words.w) << 3;
      // Other warps write the slots, so two lanes may have read them differently.
      for (candidates = Threads::from_first(candidates); candidates != 0;
           candidates &= candidates - 1) {
        u32 k = __ffs(candidates) - 1;
        u32 value = k & 2 ? (k & 1 ? words.w : words.z) : (k & 1 ? words.y : words.x);
        if (visit(at<u32>(address) + u64(bucket) * BUCKET + k, value)) return;
      }
    }
  }
};

// One row's key, of any columns.
template <typename RowThreads> struct AnyKey {
  using Threads = RowThreads;
  const Keys &keys;
  u32 row;

  DEVICE bool hash(u64 &out) { return keys.hash<Threads>(row, out); }
  DEVICE bool equals(const Keys &other, u32 other_row) const {
    return keys.equal<Threads>(row, other, other_row);
  }
};

// The same for one column of 4-byte or 8-byte integers, whose value stays in a register.
struct IntegerKey {
  using Threads = OneThread;
  const Keys &keys;
  u32 row;
  u64 value = 0;
  bool is_valid = false;

  DEVICE static bool read(const Keys &keys, u32 row, u64 &value) {
    const FlatColumn &column = keys.inline_columns[0];
    value = load_offset(column.values, column.width, row);
    return column.validity == 0 || load_bit(column.validity + row);
  }

  DEVICE bool hash(u64 &out) {
    is_valid = read(keys, row, value);
    out = mix_hash(0, is_valid ? value : 0x5bd1e995);
    return is_valid || keys.nulls_match;
  }

  DEVICE bool equals(const Keys &other, u32 other_row) const {
    u64 theirs;
    return read(other, other_row, theirs) == is_valid && (theirs == value || !is_valid);
  }
};

struct Insert {
  Keys keys;
  Slots slots;
  u64 first_flags, earlier_rows, has_duplicates;
  u32 start, end;
};

// Returns whether the row is the first of its key so far.
template <typename Key> DEVICE bool insert_row(const Insert &a, u32 row) {
  using Threads = typename Key::Threads;
  Key key{a.keys, row};
  u64 hash;
  if (!key.hash(hash)) return true;
  u32 tag = a.slots.tag(hash), found, *slot;
  a.slots.search<Threads>(hash, [&](u32 *candidate, u32 occupant) {
    if (occupant == NONE && Threads::is_first()) occupant = atomicCAS(candidate, NONE, tag | row);
    found = Threads::from_first(occupant), slot = candidate;
    return found == NONE ||
           (a.slots.has_tag(found, tag) && key.equals(a.keys, found & a.slots.row_mask));
  });
  if (found == NONE || !Threads::is_first()) return true;
  if (a.has_duplicates != 0 && __ldca(at<u32>(a.has_duplicates)) == NONE)
    store(a.has_duplicates, 0u);
  if ((tag | row) < found) found = atomicMin(slot, tag | row);
  u32 other = found & a.slots.row_mask;
  if (a.earlier_rows != 0) store_at(a.earlier_rows, max(row, other), min(row, other));
  if (row < other) atomicXor(at<u32>(a.first_flags) + other / WARP, 1u << other % WARP);
  return row < other;
}

template <typename Key> DEVICE void insert_rows(const Insert &a) {
  u32 row = a.start / WARP * WARP + Key::Threads::row();
  bool is_first = row >= a.start && row < a.end && insert_row<Key>(a, row);
  Key::Threads::flip_bit(a.first_flags, row, is_first);
}

KERNEL(THREADS, 5) insert(ARGUMENT Insert a) { insert_rows<AnyKey<OneThread>>(a); }
KERNEL(THREADS, 3) insert_long(ARGUMENT Insert a) { insert_rows<AnyKey<WholeWarp>>(a); }
KERNEL(THREADS, 8) insert_integers(ARGUMENT Insert a) { insert_rows<IntegerKey>(a); }

struct Probe {
  Keys keys, build_keys;
  Slots slots;
  u64 matches, match_flags, has_misses;
  u32 start, end;
};

template <typename Key> DEVICE void probe_rows(const Probe &a) {
  u32 row = a.start / WARP * WARP + Key::Threads::row(), match = NONE;
  if (row < a.start || row >= a.end) return;
  Key key{a.keys, row};
  u64 hash;
  if (key.hash(hash))
    a.slots.search<typename Key::Threads>(hash, [&](u32 *, u32 occupant) {
      if (occupant == NONE) return true;
      if (key.equals(a.build_keys, occupant & a.slots.row_mask))
        match = occupant & a.slots.row_mask;
      return match != NONE;
    });
  if (match != NONE && a.match_flags != 0) store_at(a.match_flags, match, 0u);
  if (match == NONE && __ldca(at<u32>(a.has_misses)) == NONE) store(a.has_misses, 0u);
  store_at(a.matches, row, match);
}

KERNEL(THREADS, 5) probe(ARGUMENT Probe a) { probe_rows<AnyKey<OneThread>>(a); }
KERNEL(THREADS, 3) probe_long(ARGUMENT Probe a) { probe_rows<AnyKey<WholeWarp>>(a); }
KERNEL(THREADS, 8) probe_integers(ARGUMENT Probe a) { probe_rows<IntegerKey>(a); }
