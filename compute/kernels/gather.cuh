// Gathers values by their indices, and the items of selected lists.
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

struct SelectedLists {
  u64 offsets, first, indices, out_offsets, count;
  u32 width, out_width;

  DEVICE u64 out_offset(u64 list) const { return load_offset(out_offsets, out_width, list); }
  DEVICE u64 start(u64 list) const {
    return load_offset(offsets, width, load<u32>(indices + 4 * list)) - first;
  }
};

struct GatherItems {
  SelectedLists lists;
  u64 from, out, width;
};

KERNEL(THREADS, 6) gather_items(ARGUMENT GatherItems a) {
  if (thread_index() - lane_index() >= a.lists.count) return;
  u64 list = min(thread_index(), a.lists.count - 1), out_offset = a.lists.out_offset(list);
  u64 to = a.out + out_offset * a.width, from = a.from + a.lists.start(list) * a.width;
  u32 bytes = list == thread_index() ? (a.lists.out_offset(list + 1) - out_offset) * a.width : 0;
  bool is_long = bytes > LONG_RUN_BYTES;
  move_short_runs(to, from, is_long ? 0 : bytes);
  for (u32 long_lanes = __ballot_sync(FULL_WARP, is_long); long_lanes != 0;
       long_lanes &= long_lanes - 1) {
    auto from_long_lane = [&](auto value) {
      return __shfl_sync(FULL_WARP, value, __ffs(long_lanes) - 1);
    };
    warp_copy_bytes(from_long_lane(to), from_long_lane(from), from_long_lane(bytes));
  }
}

struct ExpandLists {
  SelectedLists lists;
  u64 skip, count, out, list_ids;
};

KERNEL(THREADS, 8) expand_lists(ARGUMENT ExpandLists a) {
  if (thread_index() >= a.count) return;
  u64 position = a.skip + thread_index();
  u32 list = 0;
  for (u32 last = a.lists.count - 1; list < last;) {
    u32 middle = list + (last - list) / 2;
    if (a.lists.out_offset(middle + 1) <= position) list = middle + 1;
    else last = middle;
  }
  store_at<u32>(a.out, thread_index(), a.lists.start(list) + position - a.lists.out_offset(list));
  if (a.list_ids != 0) store_at(a.list_ids, thread_index(), list);
}
