// Computes each group's sum, count, minimum, maximum or last row.
#pragma once

#include "flat.cuh"

struct Sum {
  FlatColumn column;
  u64 group_ids, out;
  u32 rows, group_count, copies, limbs, is_count, window, rows_per_block;
};

constexpr u32 SHARED_SUM_WORDS = 6144;

// Adds a number of several words to a sum. Each carry is added by the thread that caused it, so the
// total is right in any order.
template <typename Word, typename Term>
DEVICE void add_with_carry(Word *sum, u32 stride, u32 words, Term term_of) {
  Word carry = 0;
  for (u32 word = 0; word < words; word++) {
    Word term = term_of(word) + carry;
    carry = term == 0 ? carry : Word(atomicAdd(sum + word * stride, term) + term) < term;
  }
}

// The same for a term of one word, as most are.
template <typename Word> DEVICE void add_one_word(Word *sum, u32 stride, u32 words, Word term) {
  for (u32 word = 0; term != 0 && word < words; word++)
    term = Word(atomicAdd(sum + word * stride, term) + term) < term;
}

// The lowest group of the block's first rows. Groups are numbered as they first appear, so the hot
// groups, or with sorted keys the block's own groups, are those that follow it.
DEVICE u32 lowest_group(u64 group_ids, u32 first_row, u32 rows) {
  __shared__ u32 lowest;
  if (threadIdx.x == 0) lowest = NONE;
  __syncthreads();
  u32 group = load<u32>(group_ids + 4 * u64(min(first_row + threadIdx.x, rows - 1)));
#pragma unroll
  for (u32 step = 1; step < WARP; step *= 2)
    group = min(group, __shfl_xor_sync(FULL_WARP, group, step));
  if (lane_index() == 0) atomicMin(&lowest, group);
  __syncthreads();
  return lowest;
}

// A block adds a window of the groups up in shared memory, and the others in place. Only 32-bit
// atomics are native there, so floats are spread over several copies.
KERNEL(THREADS, 6) sum(ARGUMENT Sum a) {
  __shared__ double floats[SHARED_SUM_WORDS / 2];
  u32 *words = reinterpret_cast<u32 *>(floats), word_count = a.is_count ? 1 : 2 * a.limbs,
      copies = 1;
  bool is_float = !a.is_count && a.column.kind == Kind::Float;
  while (is_float && copies < WARP && 4 * copies * a.window <= SHARED_SUM_WORDS) copies *= 2;
  u32 start = blockIdx.x * a.rows_per_block, end = start + min(a.rows_per_block, a.rows - start);
  u32 base = a.window < a.group_count ? lowest_group(a.group_ids, start, a.rows) : 0;
  for (u32 word = threadIdx.x; word < a.window * word_count * copies; word += THREADS)
    words[word] = 0;
  __syncthreads();

  for (u32 first = start + threadIdx.x; first < end; first += ITEMS_PER_TILE) {
    u32 groups[ITEMS_PER_THREAD], entries[ITEMS_PER_THREAD];
    u64 values[ITEMS_PER_THREAD];
#pragma unroll
    for (u32 k = 0; k < ITEMS_PER_THREAD; k++) {
      u32 row = min(first + k * THREADS, end - 1);
      groups[k] = load<u32>(a.group_ids + 4 * u64(row)), entries[k] = a.column.entry_of(row);
      values[k] = a.is_count ? 1
                  : is_float ? __double_as_longlong(a.column.as_double(entries[k]))
                             : a.column.limb(entries[k], 0);
    }
#pragma unroll
    for (u32 k = 0; k < ITEMS_PER_THREAD; k++) {
      if (first + k * THREADS >= end || !a.column.is_valid(entries[k])) continue;
      u32 cell = groups[k] - base;
      u64 *sum = at<u64>(a.out) + u64(groups[k]) * a.limbs;
      if (a.is_count) {
        if (cell < a.window) atomicAdd(words + cell, 1);
        else atomicAdd(sum, 1);
      } else if (is_float) {
        double value = __longlong_as_double(values[k]);
        if (cell < a.window)
          atomicAdd(floats + cell * copies + (lane_index() & (copies - 1)), value);
        else atomicAdd(reinterpret_cast<double *>(sum), value);
      } else if (cell < a.window && a.column.width <= 8 && values[k] >> 32 == 0) {
        add_one_word(words + cell, a.window, word_count, u32(values[k]));
      } else {
        u64 sign = a.column.kind == Kind::Signed ? static_cast<long long>(values[k]) >> 63 : 0;
        auto limb = [&](u32 index) {
          return index == 0            ? values[k]
                 : a.column.width <= 8 ? sign
                                       : a.column.limb(entries[k], index);
        };
        auto word = [&](u32 index) { return u32(limb(index / 2) >> index % 2 * 32); };
        if (cell < a.window) add_with_carry(words + cell, a.window, word_count, word);
        else add_with_carry(sum, 1, a.limbs, limb);
      }
    }
  }
  __syncthreads();

  for (u32 cell = threadIdx.x; cell < min(a.window, a.group_count - base); cell += THREADS) {
    u64 *sum = at<u64>(a.out) + u64(base + cell) * a.limbs;
    if (is_float) {
      double total = 0;
      for (u32 copy = 0; copy < copies; copy++) total += floats[cell * copies + copy];
      if (total != 0) atomicAdd(reinterpret_cast<double *>(sum), total);
    } else if (a.is_count) {
      if (words[cell] != 0) atomicAdd(sum, words[cell]);
    } else {
      add_with_carry(sum, 1, a.limbs, [&](u32 limb) {
        return u64(words[(2 * limb + 1) * a.window + cell]) << 32 |
               words[2 * limb * a.window + cell];
      });
    }
  }
}

struct ArgMinMax {
  FlatColumn column;
  u64 group_ids, best_rows, best_ranks;
  u32 rows, is_max;
};

DEVICE void offer_row(const ArgMinMax &a, u32 row, u32 group) {
  u32 entry = a.column.entry_of(row);
  u32 *best = at<u32>(a.best_rows) + group;
  // A cached value is safe to compare with: the group's best row only improves, so a row that loses
  // to a stale one loses to the current one too.
  for (u32 best_row = __ldca(best); best_row != row;) {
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

// The loads of all a thread's rows come first, since most rows go no further.
KERNEL(THREADS, 6) arg_min_max(ARGUMENT ArgMinMax a) {
  u32 groups[ITEMS_PER_THREAD], candidates = 0;
  u64 ranks[ITEMS_PER_THREAD], seen[ITEMS_PER_THREAD];
#pragma unroll
  for (u32 k = 0; k < ITEMS_PER_THREAD; k++) {
    u32 row = min(tile_item(k), a.rows - 1ull), entry = a.column.entry_of(row);
    groups[k] = load<u32>(a.group_ids + 4 * u64(row));
    candidates |= u32(tile_item(k) < a.rows && a.column.is_valid(entry)) << k;
    if (a.best_ranks != 0) ranks[k] = a.is_max ? a.column.rank(entry) : ~a.column.rank(entry);
  }
  if (a.best_ranks != 0) {
    u64 *best = at<u64>(a.best_ranks);
#pragma unroll
    for (u32 k = 0; k < ITEMS_PER_THREAD; k++) seen[k] = __ldca(best + groups[k]);
#pragma unroll
    for (u32 k = 0; k < ITEMS_PER_THREAD; k++) {
      if (candidates >> k & 1 && ranks[k] > seen[k])
        seen[k] = atomicMax(best + groups[k], ranks[k]);
      if (ranks[k] < seen[k]) candidates &= ~(1u << k);
    }
  }
#pragma unroll 1
  for (; candidates != 0; candidates &= candidates - 1) {
    u32 row = tile_item(__ffs(candidates) - 1);
    offer_row(a, row, load<u32>(a.group_ids + 4 * u64(row)));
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
