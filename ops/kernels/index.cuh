// A hash table of the first row of each key.
#pragma once

#include "flat.cuh"

// The slots of one 32-byte sector.
constexpr u32 BUCKET = 8;

struct Slots {
  u64 address;
  u32 count, row_mask;
};

// Goes through the slots that a hash may be in, reading a bucket of them at once.
template <typename Threads> struct Path {
  const Slots &slots;
  u32 tag, bucket, candidates = 0;
  u32 held[BUCKET];

  DEVICE Path(const Slots &slots, u64 hash)
      : slots(slots), tag(u32(hash) & ~slots.row_mask),
        bucket(__umulhi(hash >> 32, slots.count / BUCKET) - 1) {}

  // The next slot that is free or has the tag. A slot never changes its key, so an old value from
  // the near cache serves, and a hot key stays there.
  DEVICE u32 *next(u32 &value) {
    while (candidates == 0) {
      if (++bucket == slots.count / BUCKET) bucket = 0;
#pragma unroll
      for (u32 k = 0; k < BUCKET; k += 4) {
        uint4 words = __ldca(at<uint4>(slots.address) + (u64(bucket) * BUCKET + k) / 4);
        held[k] = words.x, held[k + 1] = words.y, held[k + 2] = words.z, held[k + 3] = words.w;
      }
#pragma unroll
      for (u32 k = 0; k < BUCKET; k++) candidates |= u32(held[k] == NONE || has_tag(held[k])) << k;
      // Other warps write the slots, so two lanes may have read them differently.
      candidates = Threads::from_first(candidates);
    }
    u32 first = __ffs(candidates) - 1;
    candidates &= candidates - 1;
#pragma unroll
    for (u32 k = 0; k < BUCKET; k++)
      if (k == first) value = held[k];
    return at<u32>(slots.address) + u64(bucket) * BUCKET + first;
  }

  DEVICE bool has_tag(u32 value) const { return (value ^ tag) <= slots.row_mask; }
};

struct Insert {
  Keys keys;
  Slots slots;
  u64 has_repeats, rows;
};

template <typename Threads> DEVICE void insert_row(const Insert &a) {
  u32 row = Threads::row();
  u64 hash;
  if (row >= a.rows || !a.keys.hash<Threads>(row, hash)) return;
  for (Path<Threads> path(a.slots, hash);;) {
    u32 own = path.tag | row, held, *slot = path.next(held);
    if (held == NONE && Threads::is_first()) held = atomicCAS(slot, NONE, own);
    if ((held = Threads::from_first(held)) == NONE) return;
    if (!path.has_tag(held) || !a.keys.equal<Threads>(row, a.keys, held & a.slots.row_mask))
      continue;
    if (!Threads::is_first()) return;
    if (own < held) atomicMin(slot, own);
    if (__ldca(at<u32>(a.has_repeats)) == NONE) store(a.has_repeats, 0u);
    return;
  }
}

KERNEL(THREADS, 6) insert(ARGUMENT Insert a) { insert_row<OneThread>(a); }
KERNEL(THREADS, 3) insert_long(ARGUMENT Insert a) { insert_row<WholeWarp>(a); }

struct Find {
  Keys keys, inserted;
  Slots slots;
  u64 found, hits;
  u32 rows, finds_itself;
};

template <typename Threads> DEVICE void find_row(const Find &a) {
  u32 row = Threads::row(), found = a.finds_itself ? row : NONE;
  u64 hash;
  if (row >= a.rows) return;
  if (a.keys.hash<Threads>(row, hash)) {
    Path<Threads> path(a.slots, hash);
    for (u32 held; path.next(held), held != NONE;) {
      u32 other = held & a.slots.row_mask;
      if ((a.finds_itself && other == row) || a.keys.equal<Threads>(row, a.inserted, other)) {
        found = other;
        if (a.hits != 0) store_at(a.hits, other, 0u);
        break;
      }
    }
  }
  store_at(a.found, row, found);
}

KERNEL(THREADS, 6) find(ARGUMENT Find a) { find_row<OneThread>(a); }
KERNEL(THREADS, 3) find_long(ARGUMENT Find a) { find_row<WholeWarp>(a); }

struct Enlist {
  u64 leaders, counts, starts, members, rows;
};

KERNEL(THREADS, 8) enlist(ARGUMENT Enlist a) {
  u32 row = thread_index();
  if (row >= a.rows) return;
  u32 leader = load<u32>(a.leaders + 4 * u64(row)), *count = at<u32>(a.counts) + leader;
  if (a.members == 0) atomicAdd(count, 1);
  else store_at(a.members, load<u32>(a.starts + 4 * u64(leader)) + atomicSub(count, 1) - 1, row);
}
