// Sums and extremes by group.
#pragma once

#include "flat.cuh"

struct Sum {
  Flat column;
  u64 groups, out;
  u32 rows, group_count, copies, limbs, counts;
};

KERNEL(THREADS, 8) sum(ARGUMENT Sum a) {
  u32 row = thread_index();
  if (row >= a.rows) return;
  u32 entry = a.column.entry_of(row);
  if (!a.column.is_valid(entry)) return;
  u32 group = a.groups == 0 ? row % a.group_count : load<u32>(a.groups + 4 * u64(row));
  u64 *sum = at<u64>(a.out) + (u64(row % a.copies) * a.group_count + group) * a.limbs;
  if (a.counts) {
    atomicAdd(sum, 1);
  } else if (a.column.kind == Kind::Float) {
    atomicAdd(reinterpret_cast<double *>(sum), a.column.real(entry));
  } else {
    // Each carry is added by the thread that caused it, so the total is right in any order.
    u64 carry = 0;
    for (u32 limb = 0; limb < a.limbs; limb++) {
      u64 term = a.column.limb(entry, limb) + carry;
      carry = term == 0 ? carry : atomicAdd(sum + limb, term) + term < term;
    }
  }
}

struct Best {
  Flat column;
  u64 groups, best;
  u32 rows, is_max;
};

KERNEL(THREADS, 6) best(ARGUMENT Best a) {
  u32 row = thread_index();
  if (row >= a.rows) return;
  u32 entry = a.column.entry_of(row);
  if (!a.column.is_valid(entry)) return;
  u32 *best = at<u32>(a.best) + load<u32>(a.groups + 4 * u64(row));
  // The best only improves, so a row that loses to an old one loses to the newest.
  for (u32 held = __ldca(best);;) {
    u32 rival = a.column.entry_of(held);
    if (a.column.is_valid(rival) && a.column.compare(entry, rival) != (a.is_max ? 1 : -1)) return;
    u32 found = atomicCAS(best, held, row);
    if (found == held) return;
    held = found;
  }
}

struct Finish {
  Flat sums;
  u64 counts, out, validity, overflows;
  u64 most[2], most_negative[2];
  double scale;
  u32 rows, width;
};

DEVICE void finish_row(const Finish &a, u64 row, u64 count) {
  if (a.sums.kind == Kind::Float) {
    double sum = a.sums.real(row);
    return store_at<u64>(a.out, row,
                         __double_as_longlong(a.scale == 0 ? sum : sum / max(count, 1ull)));
  }
  constexpr u32 LIMBS = 4;
  bool is_negative = a.sums.limb(row, LIMBS) != 0, carry = true;
  u64 size[LIMBS];
#pragma unroll
  for (u32 limb = 0; limb < LIMBS; limb++) {
    size[limb] = a.sums.limb(row, limb);
    if (is_negative) size[limb] = ~size[limb] + carry, carry &= size[limb] == 0;
  }
  if (a.scale != 0) {
    double sum = 0;
#pragma unroll
    for (u32 limb = LIMBS; limb-- > 0;) sum = sum * 0x1p64 + double(size[limb]);
    double mean = (is_negative ? -sum : sum) / max(count, 1ull) / a.scale;
    return store_at<u64>(a.out, row, __double_as_longlong(mean));
  }
  const u64 *most = is_negative ? a.most_negative : a.most;
  if ((size[3] | size[2]) != 0 || size[1] > most[1] || (size[1] == most[1] && size[0] > most[0]))
    store(a.overflows, 1u);
  for (u32 limb = 0; limb < a.width / 8; limb++)
    store_at(a.out + row * a.width, limb, a.sums.limb(row, limb));
}

KERNEL(THREADS, 6) finish(ARGUMENT Finish a) {
  u64 row = min(thread_index(), a.rows - 1ull),
      count = a.counts == 0 ? 1 : load<u64>(a.counts + 8 * row);
  store_bit(a.validity, a.rows, count > 0);
  if (row == thread_index()) finish_row(a, row, count);
}
