// Casts between numbers where a value may have no equal in the new type.
#pragma once

#include "flat.cuh"

struct ExactCast {
  FlatColumn from;
  u64 out, marks, count, multiplier, divisor, max_positive, max_negative;
  u32 width, is_float;
};

// Returns false if the value has no equal.
DEVICE bool cast_exactly(const ExactCast &a, u64 row, u64 &bits) {
  u64 magnitude[1];
  bool is_negative;
  if (a.from.kind == Kind::Float) {
    double value = a.from.as_double(row);
    if (!(fabs(value) < 0x1p64) || value != trunc(value)) return false;
    magnitude[0] = u64(fabs(value)), is_negative = value < 0;
  } else {
    is_negative = a.from.magnitude(row, magnitude);
  }
  if (a.is_float) {
    double value = is_negative ? -double(magnitude[0]) : double(magnitude[0]);
    bits = a.width == 4 ? __float_as_uint(value) : __double_as_longlong(value);
    int significant_bits = 65 - __clzll(magnitude[0]) - __ffsll(magnitude[0]);
    return significant_bits <= (a.width == 4 ? 24 : 53);
  }
  u64 whole = magnitude[0] / a.divisor;
  bits = is_negative ? 0 - whole * a.multiplier : whole * a.multiplier;
  return whole * a.divisor == magnitude[0] &&
         whole <= (is_negative ? a.max_negative : a.max_positive);
}

KERNEL(THREADS, 8) exact_cast(ARGUMENT ExactCast a) {
  u64 row = thread_index(), bits = 0;
  if (row >= a.count) return;
  if (a.from.is_valid(row) && !cast_exactly(a, row, bits)) store_at(a.marks, row, NONE);
  if (a.width == 1) store_at<u8>(a.out, row, bits);
  else if (a.width == 2) store_at<u16>(a.out, row, bits);
  else if (a.width == 4) store_at<u32>(a.out, row, bits);
  else store_at(a.out, row, bits);
}
