// Converts integers or floats to another width.
#pragma once

#include "flat.cuh"

struct ChangeWidth {
  FlatColumn from;
  u64 out, count, subtract;
  u32 width, for_null;
};

KERNEL(THREADS, 8) change_width(ARGUMENT ChangeWidth a) {
  u64 row = thread_index();
  if (row >= a.count) return;
  if (a.from.kind == Kind::Float) {
    double value = a.from.as_double(row);
    if (a.width == 4) store_at(a.out, row, __float_as_uint(value));
    else store_at<u64>(a.out, row, __double_as_longlong(value));
    return;
  }
  u64 low = a.from.is_valid(row) ? a.from.limb(row, 0) - a.subtract : a.for_null;
  if (a.width == 2) return store_at<u16>(a.out, row, low);
  if (a.width == 4) return store_at<u32>(a.out, row, low);
  for (u32 limb = 0; limb < a.width / 8; limb++)
    store_at(a.out + row * a.width, limb, limb == 0 ? low : a.from.limb(row, limb));
}
