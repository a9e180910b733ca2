// Gives numbers another width.
#pragma once

#include "flat.cuh"

struct Widen {
  Flat from;
  u64 out, count, subtract;
  u32 width, for_null;
};

KERNEL(THREADS, 8) widen(ARGUMENT Widen a) {
  u64 row = thread_index();
  if (row >= a.count) return;
  if (a.from.kind == Kind::Float) {
    double value = a.from.real(row);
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
