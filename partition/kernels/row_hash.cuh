// Computes the `cudf` or Spark hash of keys of any type, with a thread per row. `src/keys.rs` says
// what the steps mean.
#pragma once

#include "fill_ids.cuh"

constexpr u32 MAX_KEY_DEPTH = 32;

enum class KeyKind : u32 {
  Null,
  Bool,
  Fixed,
  Float,
  String,
  AsInt32,
  AsInt64,
  WideDecimal,
  Struct,
  List,
  Dictionary,
  Parent
};

struct KeyStep {
  u64 values, validity, operand, end;
  KeyKind kind;
  u32 width;
};

struct HashRows {
  Ids ids;
  u64 steps, first_row;
  u32 step_count, seed, is_spark;
};

template <bool IS_SPARK> DEVICE u32 hash_leaf(const KeyStep &step, u64 index, u32 seed) {
  u64 address = step.values + index * step.width, length = step.width;
  if (step.kind == KeyKind::Bool) {
    u8 value = load_bit(step.values + index);
    return IS_SPARK ? hash_value(u32(value), seed) : hash_value(value, seed);
  }
  if (step.kind == KeyKind::Float) {
    if (step.width == 8) return hash_value(normalise(load<u64>(address)), seed);
    if (step.width == 4) return hash_value(normalise(load<u32>(address)), seed);
    return hash_value(normalise(load<u16>(address)), seed);
  }
  if (step.kind == KeyKind::AsInt32 || step.kind == KeyKind::AsInt64) {
    u32 width = min(step.width, 8u), spare = 64 - 8 * width;
    u64 number = static_cast<long long>(load_unsigned(address, width, 0) << spare) >> spare;
    if (step.kind == KeyKind::AsInt32) return hash_value(u32(number), seed);
    return hash_value(number * step.operand, seed);
  }
  if (step.kind == KeyKind::WideDecimal) {
    u64 low = load<u64>(address), high = load<u64>(address + 8);
    u64 sign = static_cast<long long>(high) >> 63;
    u32 spare_bits = (high != sign ? __clzll(high ^ sign) : 64 + __clzll(low ^ sign)) - 1;
    u32 bytes = 16 - spare_bits / 8, word = 0;
    Murmur hash{seed};
    for (u32 k = 0; k < bytes; k++) {
      u32 from = bytes - 1 - k;
      word |= u32(u8((from < 8 ? low : high) >> 8 * (from % 8))) << 8 * (k % 4);
      if (k % 4 == 3) hash = hash.word(word), word = 0;
    }
    return spark_tail(hash, word, bytes % 4).finish(bytes);
  }
  if (step.kind == KeyKind::String) {
    u64 start = load_offset(step.values, step.width, index);
    address = step.operand + start,
    length = load_offset(step.values, step.width, index + 1) - start;
  }
  if (length == 8 && address % 8 == 0) return hash_value(load<u64>(address), seed);
  if (length == 4 && address % 4 == 0) return hash_value(load<u32>(address), seed);
  return hash_bytes<IS_SPARK>(address, length, seed);
}

DEVICE u32 validity_hash(bool is_valid) { return combine(0, is_valid ? 0 : NULL_HASH); }

// Combines the `cudf` hashes of a row's columns into one.
struct Combiner {
  u32 hash;
  // How many enclosing structs start with the next column, whose hash takes in their validity. The
  // null ones are the innermost.
  u8 valid_structs, null_structs;
  bool has_any;

  DEVICE void push(u32 column) {
    for (; null_structs > 0; null_structs--) column = combine(validity_hash(false), column);
    for (; valid_structs > 0; valid_structs--) column = combine(validity_hash(true), column);
    hash = has_any ? combine(hash, column) : column;
    has_any = true;
  }
};

// A stack frame for a list or a dictionary whose items are being hashed.
struct Frame {
  u64 outer_index;
  u32 step, items_left;
  Combiner outer;
};

template <bool IS_SPARK> DEVICE u32 hash_row(const HashRows &a, u64 index) {
  const KeyStep *steps = at<const KeyStep>(a.steps);
  Frame frames[MAX_KEY_DEPTH];
  Combiner columns{a.seed, 0, 0, false};
  // The steps before `null_end` are under a null, and read nothing.
  u32 next = 0, end = a.step_count, depth = 0, null_end = 0;
  while (next < end || depth > 0) {
    if (next == end) {
      Frame &frame = frames[depth - 1];
      null_end = 0;
      if (--frame.items_left > 0) {
        next = frame.step + 1, index++;
        continue;
      }
      if (!IS_SPARK && steps[frame.step].kind == KeyKind::List) {
        u32 list = columns.hash;
        columns = frame.outer;
        columns.push(list);
      }
      index = frame.outer_index;
      end = --depth > 0 ? steps[frames[depth - 1].step].end : a.step_count;
      continue;
    }
    KeyStep step = steps[next];
    bool is_valid = next >= null_end && step.kind != KeyKind::Null &&
                    (step.validity == 0 || load_bit(step.validity + index));
    if (IS_SPARK && !is_valid) {
      next = step.end;
      continue;
    }
    if (step.kind == KeyKind::List) {
      u64 first = is_valid ? load_offset(step.values, step.width, index) : 0;
      u32 items = is_valid ? load_offset(step.values, step.width, index + 1) - first : 0;
      u32 head = combine(validity_hash(is_valid), hash_value(items, 0));
      if (items == 0) {
        if (!IS_SPARK) columns.push(head);
        next = step.end;
        continue;
      }
      frames[depth++] = {index, next, items, columns};
      if (!IS_SPARK) columns = {head, 0, 0, true};
      index = first, end = step.end;
    } else if (step.kind == KeyKind::Dictionary && is_valid) {
      frames[depth++] = {index, next, 1, columns};
      index = load_unsigned(step.values, step.width, index), end = step.end;
    } else if (step.kind == KeyKind::Struct || step.kind == KeyKind::Dictionary ||
               step.kind == KeyKind::Parent) {
      if (!is_valid) null_end = max(null_end, u32(step.end));
      if (!IS_SPARK && step.kind == KeyKind::Struct) {
        if (step.end == next + 1) columns.push(validity_hash(is_valid));
        else if (is_valid) columns.valid_structs++;
        else columns.null_structs++;
      }
    } else if (IS_SPARK) {
      columns.hash = hash_leaf<true>(step, index, columns.hash);
    } else {
      columns.push(is_valid ? hash_leaf<false>(step, index, a.seed) : NULL_HASH);
    }
    next++;
  }
  return columns.hash;
}

KERNEL(COUNT_THREADS, 4) hash_rows(ARGUMENT HashRows a) {
  const Modulus &modulus = a.ids.modulus;
  a.ids.fill([&](u32 row) {
    if (!a.is_spark) return modulus.remainder(hash_row<false>(a, a.first_row + row));
    // Spark's hash is signed, and its remainder never negative.
    u32 hash = hash_row<true>(a, a.first_row + row);
    return int(hash) >= 0 ? modulus.remainder(hash)
                          : modulus.divisor - 1 - modulus.remainder(~hash);
  });
}
