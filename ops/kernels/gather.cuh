// Copies chosen elements, and finds the items of chosen lists.
#pragma once

#include "flat.cuh"
#include "short_runs.cuh"

static_assert(RUN_THREADS == THREADS);

struct Gather {
  u64 from, indices, out, count;
  u32 width, unit;
};

template <typename Unit> DEVICE void gather_units(const Gather &a) {
  u32 units = a.width / sizeof(Unit);
  u64 item = units == 1 ? thread_index() : thread_index() / units;
  if (item >= a.count) return;
  u64 from = u64(load<u32>(a.indices + 4 * item)) * units + (thread_index() - item * units);
  store_at(a.out, thread_index(), load<Unit>(a.from + from * sizeof(Unit)));
}

KERNEL(THREADS, 8) gather(ARGUMENT Gather a) {
  if (a.width == 0) {
    u64 item = min(thread_index(), a.count - 1);
    store_bit(a.out, a.count, load_bit(a.from + load<u32>(a.indices + 4 * item)));
  } else if (a.unit == 16) gather_units<uint4>(a);
  else if (a.unit == 8) gather_units<u64>(a);
  else if (a.unit == 4) gather_units<u32>(a);
  else if (a.unit == 2) gather_units<u16>(a);
  else gather_units<u8>(a);
}

struct Lists {
  u64 offsets, first, indices, sums, count;
  u32 width, sum_width;

  DEVICE u64 sum(u64 list) const { return load_offset(sums, sum_width, list); }
  DEVICE u64 start(u64 list) const {
    return load_offset(offsets, width, load<u32>(indices + 4 * list)) - first;
  }
};

struct GatherRuns {
  Lists lists;
  u64 from, out, width;
};

KERNEL(THREADS, 6) gather_runs(ARGUMENT GatherRuns a) {
  if (thread_index() - lane_index() >= a.lists.count) return;
  u64 list = min(thread_index(), a.lists.count - 1), sum = a.lists.sum(list);
  u64 to = a.out + sum * a.width, from = a.from + a.lists.start(list) * a.width;
  u32 bytes = list == thread_index() ? (a.lists.sum(list + 1) - sum) * a.width : 0;
  bool is_long = bytes > LONG_RUN_BYTES;
  move_short_runs(to, from, is_long ? 0 : bytes);
  for (u32 owners = __ballot_sync(FULL_WARP, is_long); owners != 0; owners &= owners - 1) {
    auto of_owner = [&](auto value) { return __shfl_sync(FULL_WARP, value, __ffs(owners) - 1); };
    warp_copy_bytes(of_owner(to), of_owner(from), of_owner(bytes));
  }
}

struct Expand {
  Lists lists;
  u64 skip, count, out, owners;
};

KERNEL(THREADS, 8) expand(ARGUMENT Expand a) {
  if (thread_index() >= a.count) return;
  u64 position = a.skip + thread_index();
  u32 list = 0;
  for (u32 last = a.lists.count - 1; list < last;) {
    u32 middle = list + (last - list) / 2;
    if (a.lists.sum(middle + 1) <= position) list = middle + 1;
    else last = middle;
  }
  store_at<u32>(a.out, thread_index(), a.lists.start(list) + position - a.lists.sum(list));
  if (a.owners != 0) store_at(a.owners, thread_index(), list);
}
