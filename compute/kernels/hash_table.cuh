// Builds and probes a hash table that holds each key's first row, its representative.
#pragma once

#include "flat.cuh"

// The slots of one 32-byte sector.
constexpr u32 BUCKET = 8;

struct Slots {
  u64 address;
  u32 count, row_mask;
};

// Goes through the slots that a hash may be in, reading a bucket of them at once.
template <typename Threads> struct ProbeSequence {
  const Slots &slots;
  u32 tag, bucket, candidates = 0;
  u32 occupants[BUCKET];

  DEVICE ProbeSequence(const Slots &slots, u64 hash)
      : slots(slots), tag(u32(hash) & ~slots.row_mask),
        bucket(__umulhi(hash >> 32, slots.count / BUCKET) - 1) {}

  // The next slot that is free or has the tag. A slot never changes its key, so a stale value from
  // the L1 cache is good enough, and the slot of a hot key stays in that cache.
  DEVICE u32 *next(u32 &value) {
    while (candidates == 0) {
      if (++bucket == slots.count / BUCKET) bucket = 0;
#pragma unroll
      for (u32 k = 0; k < BUCKET; k += 4) {
        uint4 words = __ldca(at<uint4>(slots.address) + (u64(bucket) * BUCKET + k) / 4);
        occupants[k] = words.x, occupants[k + 1] = words.y, occupants[k + 2] = words.z,
        occupants[k + 3] = words.w;
      }
#pragma unroll
      for (u32 k = 0; k < BUCKET; k++)
        candidates |= u32(occupants[k] == NONE || has_tag(occupants[k])) << k;
      // Other warps write the slots, so two lanes may have read them differently.
      candidates = Threads::from_first(candidates);
    }
    u32 first = __ffs(candidates) - 1;
    candidates &= candidates - 1;
#pragma unroll
    for (u32 k = 0; k < BUCKET; k++)
      if (k == first) value = occupants[k];
    return at<u32>(slots.address) + u64(bucket) * BUCKET + first;
  }

  DEVICE bool has_tag(u32 value) const { return (value ^ tag) <= slots.row_mask; }
};

struct Insert {
  Keys keys;
  Slots slots;
  u64 has_duplicates, rows;
};

template <typename Threads> DEVICE void insert_row(const Insert &a) {
  u32 row = Threads::row();
  u64 hash;
  if (row >= a.rows || !a.keys.hash<Threads>(row, hash)) return;
  for (ProbeSequence<Threads> sequence(a.slots, hash);;) {
    u32 new_value = sequence.tag | row, occupant, *slot = sequence.next(occupant);
    if (occupant == NONE && Threads::is_first()) occupant = atomicCAS(slot, NONE, new_value);
    if ((occupant = Threads::from_first(occupant)) == NONE) return;
    if (!sequence.has_tag(occupant) ||
        !a.keys.equal<Threads>(row, a.keys, occupant & a.slots.row_mask))
      continue;
    if (!Threads::is_first()) return;
    if (new_value < occupant) atomicMin(slot, new_value);
    if (__ldca(at<u32>(a.has_duplicates)) == NONE) store(a.has_duplicates, 0u);
    return;
  }
}

KERNEL(THREADS, 6) insert(ARGUMENT Insert a) { insert_row<OneThread>(a); }
KERNEL(THREADS, 3) insert_long(ARGUMENT Insert a) { insert_row<WholeWarp>(a); }

struct Probe {
  Keys keys, build_keys;
  Slots slots;
  u64 matches, match_flags;
  u32 rows, is_self_probe;
};

template <typename Threads> DEVICE void probe_row(const Probe &a) {
  u32 row = Threads::row(), match = a.is_self_probe ? row : NONE;
  u64 hash;
  if (row >= a.rows) return;
  if (a.keys.hash<Threads>(row, hash)) {
    ProbeSequence<Threads> sequence(a.slots, hash);
    for (u32 occupant; sequence.next(occupant), occupant != NONE;) {
      u32 build_row = occupant & a.slots.row_mask;
      if ((a.is_self_probe && build_row == row) ||
          a.keys.equal<Threads>(row, a.build_keys, build_row)) {
        match = build_row;
        if (a.match_flags != 0) store_at(a.match_flags, build_row, 0u);
        break;
      }
    }
  }
  store_at(a.matches, row, match);
}

KERNEL(THREADS, 6) probe(ARGUMENT Probe a) { probe_row<OneThread>(a); }
KERNEL(THREADS, 3) probe_long(ARGUMENT Probe a) { probe_row<WholeWarp>(a); }

struct ListRowsByKey {
  u64 representatives, counts, offsets, out, rows;
};

KERNEL(THREADS, 8) list_rows_by_key(ARGUMENT ListRowsByKey a) {
  u32 row = thread_index();
  if (row >= a.rows) return;
  u32 representative = load<u32>(a.representatives + 4 * u64(row)),
      *count = at<u32>(a.counts) + representative;
  if (a.out == 0) atomicAdd(count, 1);
  else
    store_at(a.out, load<u32>(a.offsets + 4 * u64(representative)) + atomicSub(count, 1) - 1, row);
}
