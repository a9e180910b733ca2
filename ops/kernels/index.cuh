// A hash table of the first row of each key.
#pragma once

#include "flat.cuh"

struct Slots {
  u64 address;
  u32 count, row_mask;

  DEVICE u32 home(u64 hash) const { return __umulhi(hash >> 32, count); }
  DEVICE u32 next(u32 slot) const { return slot + 1 == count ? 0 : slot + 1; }
  DEVICE u32 tag(u64 hash) const { return u32(hash) & ~row_mask; }
};

struct Insert {
  Keys keys;
  Slots slots;
  u64 has_repeats, rows;
};

KERNEL(THREADS, 8) insert(ARGUMENT Insert a) {
  u32 row = thread_index();
  u64 hash;
  if (row >= a.rows || !a.keys.hash(row, hash)) return;
  u32 *slots = at<u32>(a.slots.address), own = a.slots.tag(hash) | row;
  for (u32 slot = a.slots.home(hash);; slot = a.slots.next(slot)) {
    // A slot never changes its key, so an old value serves, and a hot key stays in the near cache.
    u32 held = __ldca(slots + slot);
    if (held == NONE && (held = atomicCAS(slots + slot, NONE, own)) == NONE) return;
    if ((held ^ own) > a.slots.row_mask || !a.keys.equal(row, a.keys, held & a.slots.row_mask))
      continue;
    if (own < held) atomicMin(slots + slot, own);
    if (__ldca(at<u32>(a.has_repeats)) == NONE) store(a.has_repeats, 0u);
    return;
  }
}

struct Find {
  Keys keys, inserted;
  Slots slots;
  u64 found, hits;
  u32 rows, finds_itself;
};

KERNEL(THREADS, 8) find(ARGUMENT Find a) {
  u32 row = thread_index(), found = a.finds_itself ? row : NONE;
  u64 hash;
  if (row >= a.rows) return;
  if (a.keys.hash(row, hash)) {
    for (u32 slot = a.slots.home(hash);; slot = a.slots.next(slot)) {
      u32 held = load<u32>(a.slots.address + 4 * u64(slot)), other = held & a.slots.row_mask;
      if (held == NONE) break;
      if ((held ^ other) != a.slots.tag(hash)) continue;
      if ((a.finds_itself && other == row) || a.keys.equal(row, a.inserted, other)) {
        found = other;
        if (a.hits != 0) store_at(a.hits, other, 0u);
        break;
      }
    }
  }
  store_at(a.found, row, found);
}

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
