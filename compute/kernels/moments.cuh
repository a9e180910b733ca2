// Computes variances from sums of deviations and of their squares.
#pragma once

#include "flat.cuh"

struct Moments {
  u64 counts, centers, sums, squares;
};

DEVICE double load_double(u64 array, u64 index) { return load<double>(array + 8 * index); }
DEVICE void store_double(u64 array, u64 index, double value) {
  store_at<u64>(array, index, __double_as_longlong(value));
}

struct Recenter {
  FlatColumn values;
  Moments from, out;
  u64 group_ids, group_counts, group_sums, rows;
};

// A number less `center`. An integer is split in two, so that none of its bits are rounded away.
DEVICE double deviation(const FlatColumn &values, u32 entry, double center) {
  if (values.kind == Kind::Float) return values.as_double(entry) - center;
  u64 magnitude[2];
  double sign = values.magnitude(entry, magnitude) ? -1 : 1;
  double high = double(magnitude[1]) * 0x1p64 + double(magnitude[0] >> 32 << 32);
  return (sign * high - center) + sign * double(u32(magnitude[0]));
}

KERNEL(THREADS, 6) recenter(ARGUMENT Recenter a) {
  u64 row = thread_index();
  if (row >= a.rows) return;
  double center = 0, count = 0, sum = 0, squares = 0;
  if (a.group_counts != 0) {
    u32 group = load<u32>(a.group_ids + 4 * row);
    double group_count = load_double(a.group_counts, group);
    if (group_count > 0) center = load_double(a.group_sums, group) / group_count;
  }
  if (a.from.counts == 0) {
    u32 entry = a.values.entry_of(row);
    if (a.values.is_valid(entry))
      count = 1, sum = deviation(a.values, entry, center), squares = sum * sum;
  } else if ((count = load_double(a.from.counts, row)) > 0) {
    double shift = load_double(a.from.centers, row) - center, old = load_double(a.from.sums, row);
    sum = old + count * shift;
    squares = load_double(a.from.squares, row) + shift * (old + sum);
  }
  store_double(a.out.counts, row, count), store_double(a.out.centers, row, center);
  store_double(a.out.sums, row, sum), store_double(a.out.squares, row, squares);
}

struct FinalizeVariance {
  Moments moments;
  u64 out, validity;
  double scale;
  u32 rows, is_stddev;
};

KERNEL(THREADS, 6) finalize_variance(ARGUMENT FinalizeVariance a) {
  u64 row = min(thread_index(), a.rows - 1ull);
  double count = load_double(a.moments.counts, row), sum = load_double(a.moments.sums, row);
  store_bit(a.validity, a.rows, count > 1);
  if (row != thread_index()) return;
  double squares = load_double(a.moments.squares, row) - sum * (sum / count);
  double variance = count <= 1 || squares < 0 ? 0 : squares / (count - 1);
  store_double(a.out, row, a.is_stddev ? sqrt(variance) / a.scale : variance / a.scale / a.scale);
}
