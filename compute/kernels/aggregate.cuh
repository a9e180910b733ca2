// Computes each group's sum, count, minimum, maximum or last row.
#pragma once

#include "flat.cuh"

struct Sum {
  FlatColumn column;
  u64 group_ids, out;
  u32 rows, group_count, copies, limbs, is_count;
};

KERNEL(THREADS, 8) sum(ARGUMENT Sum a) {
  u32 row = thread_index();
  if (row >= a.rows) return;
  u32 entry = a.column.entry_of(row);
  if (!a.column.is_valid(entry)) return;
  u32 group = a.group_ids == 0 ? row % a.group_count : load<u32>(a.group_ids + 4 * u64(row));
  u64 *sum = at<u64>(a.out) + (u64(row % a.copies) * a.group_count + group) * a.limbs;
  if (a.is_count) {
    atomicAdd(sum, 1);
  } else if (a.column.kind == Kind::Float) {
    atomicAdd(reinterpret_cast<double *>(sum), a.column.as_double(entry));
  } else {
    // Each carry is added by the thread that caused it, so the total is right in any order.
    u64 carry = 0;
    for (u32 limb = 0; limb < a.limbs; limb++) {
      u64 term = a.column.limb(entry, limb) + carry;
      carry = term == 0 ? carry : atomicAdd(sum + limb, term) + term < term;
    }
  }
}

struct ArgMinMax {
  FlatColumn column;
  u64 group_ids, best_rows;
  u32 rows, is_max;
};

KERNEL(THREADS, 6) arg_min_max(ARGUMENT ArgMinMax a) {
  u32 row = thread_index();
  if (row >= a.rows) return;
  u32 entry = a.column.entry_of(row);
  if (!a.column.is_valid(entry)) return;
  u32 *best = at<u32>(a.best_rows) + load<u32>(a.group_ids + 4 * u64(row));
  // A cached value is safe to compare with: the group's best row only improves, so a row that loses
  // to a stale one loses to the current one too.
  for (u32 best_row = __ldca(best);;) {
    u32 best_entry = a.column.entry_of(best_row);
    if (a.column.is_valid(best_entry)) {
      int order = a.column.compare(entry, best_entry);
      if (order == 0 ? row >= best_row : (order > 0) != a.is_max) return;
    }
    u32 seen = atomicCAS(best, best_row, row);
    if (seen == best_row) return;
    best_row = seen;
  }
}

struct LastRows {
  u64 validity, group_ids, last_rows, rows;
};

// The first threads take the last rows, so that most later ones need no atomic.
KERNEL(THREADS, 8) last_rows(ARGUMENT LastRows a) {
  if (thread_index() >= a.rows) return;
  u32 row = a.rows - 1 - thread_index();
  if (a.validity != 0 && !load_bit(a.validity + row)) return;
  u32 *last = at<u32>(a.last_rows) + load<u32>(a.group_ids + 4 * u64(row));
  if (__ldca(last) < row) atomicMax(last, row);
}

enum class SumResult : u32 { Sum, FloatMean, IntegerMean };

struct FinalizeSums {
  FlatColumn sums;
  u64 counts, out, validity, overflows;
  u64 max_positive[2], max_negative[2];
  double scale;
  u32 rows, width;
  SumResult result;
};

DEVICE void finalize_row(const FinalizeSums &a, u64 row, u64 count) {
  if (a.sums.kind == Kind::Float) {
    double sum = a.sums.as_double(row);
    return store_at<u64>(a.out, row,
                         __double_as_longlong(a.result == SumResult::Sum ? sum : sum / count));
  }
  constexpr u32 LIMBS = 4;
  u64 magnitude[LIMBS];
  bool is_negative = a.sums.magnitude(row, magnitude);
  if (a.result == SumResult::IntegerMean) {
    // Long division. The mean fits one limb, so the higher limb is already a remainder.
    u64 remainder = magnitude[1], mean = magnitude[0];
    for (u32 bit = 0; bit < 64; bit++) {
      remainder = remainder << 1 | mean >> 63, mean <<= 1;
      if (remainder >= count) remainder -= count, mean |= 1;
    }
    return store_at(a.out, row, is_negative ? 0 - mean : mean);
  }
  if (a.result == SumResult::FloatMean) {
    double sum = 0;
#pragma unroll
    for (u32 limb = LIMBS; limb-- > 0;) sum = sum * 0x1p64 + double(magnitude[limb]);
    double mean = (is_negative ? -sum : sum) / count / a.scale;
    return store_at<u64>(a.out, row, __double_as_longlong(mean));
  }
  const u64 *limit = is_negative ? a.max_negative : a.max_positive;
  if ((magnitude[3] | magnitude[2]) != 0 || magnitude[1] > limit[1] ||
      (magnitude[1] == limit[1] && magnitude[0] > limit[0]))
    store(a.overflows, 1u);
  for (u32 limb = 0; limb < a.width / 8; limb++)
    store_at(a.out + row * a.width, limb, a.sums.limb(row, limb));
}

KERNEL(THREADS, 6) finalize_sums(ARGUMENT FinalizeSums a) {
  u64 row = min(thread_index(), a.rows - 1ull),
      count = a.counts == 0 ? 1 : load<u64>(a.counts + 8 * row);
  store_bit(a.validity, a.rows, count > 0);
  if (row == thread_index()) finalize_row(a, row, max(count, 1ull));
}
