// Computes MurmurHash3 of bytes, and the `cudf` hash of flat key columns.
#pragma once

#include "layout.cuh"

constexpr u32 NULL_HASH = 0xFFFFFFFF;

enum FlatKeyKind : u32 { KEY_NULL, KEY_BOOL, KEY_INTEGER, KEY_FLOAT, KEY_FIXED_BYTES, KEY_STRING };

struct FlatKey {
  // The address of the first row's value, bit or offset.
  u64 values;
  // The bit address of the first row's validity, or zero if there are no nulls.
  u64 validity;
  u64 string_bytes;
  FlatKeyKind kind;
  u32 width;
};

// Spark mixes each of the last bytes in as a sign-extended word of its own.
DEVICE Murmur spark_tail(Murmur hash, u32 word, u32 bytes) {
  for (u32 k = 0; k < bytes; k++) hash = hash.word(static_cast<signed char>(word >> 8 * k));
  return hash;
}

// Without a prefetch, a thread that walks a long string would wait for memory at every step.
DEVICE void prefetch_ahead(u64 address, u64 bytes_left) {
  constexpr u32 DISTANCE = 384;
  if (bytes_left > DISTANCE) prefetch(address + DISTANCE);
}

// Reads only the aligned words that hold some of the bytes, 32 bytes at a time.
template <bool IS_SPARK = false>
__device__ __noinline__ u32 hash_bytes(u64 address, u32 length, u32 seed) {
  constexpr u32 BATCH = 8;
  Murmur hash{seed};
  if (length == 0) return hash.finish(0);
  u32 misalign = address % 4, stored_words = divide_up(misalign + length, 4u);
  const u32 *words = at<const u32>(address - misalign);
  u32 window[BATCH + 1] = {__ldg(words)};
  for (u32 done = 0; 4 * done < length; done += BATCH) {
#pragma unroll
    for (u32 k = 1; k <= BATCH; k++)
      window[k] = done + k < stored_words ? __ldg(words + done + k) : 0;
    u32 left = length - 4 * done, last = 0;
    prefetch_ahead(address + 4 * done, left);
#pragma unroll
    for (u32 k = 0; k < BATCH; k++) {
      u32 word = __funnelshift_r(window[k], window[k + 1], 8 * misalign);
      if (k < left / 4) hash = hash.word(word);
      if (k == left / 4) last = word;
    }
    if constexpr (IS_SPARK) hash = spark_tail(hash, last, left < 4 * BATCH ? left % 4 : 0);
    else hash = hash.tail(last & low_bits(8 * (left % 4)));
    window[0] = window[BATCH];
  }
  return hash.finish(length);
}

// Makes a float's -0 into +0, and every NaN into the positive quiet one.
template <typename Bits> DEVICE Bits normalise(Bits bits) {
  constexpr u32 FRACTION = sizeof(Bits) == 2 ? 10 : sizeof(Bits) == 4 ? 23 : 52;
  constexpr Bits ALL_BUT_SIGN = Bits(~Bits(0)) >> 1;
  constexpr Bits INFINITE = ALL_BUT_SIGN >> FRACTION << FRACTION;
  Bits magnitude = bits & ALL_BUT_SIGN;
  return magnitude == 0 ? 0 : magnitude > INFINITE ? INFINITE | Bits(1) << (FRACTION - 1) : bits;
}

using PerThread = u32[ROWS_PER_THREAD];

template <typename Bits, bool IS_FLOAT>
DEVICE void hash_numbers(const FlatKey &key, const PerThread &rows, u32 seed, PerThread &out) {
  Bits values[ROWS_PER_THREAD];
#pragma unroll
  for (u32 k = 0; k < ROWS_PER_THREAD; k++)
    values[k] = load<Bits>(key.values + u64(rows[k]) * sizeof(Bits));
#pragma unroll
  for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
    if constexpr (IS_FLOAT) values[k] = normalise(values[k]);
    out[k] = hash_value(values[k], seed);
  }
}

DEVICE void hash_column(const FlatKey &key, const PerThread &rows, u32 seed, PerThread &out) {
  if (key.kind == KEY_INTEGER) {
    if (key.width == 8) hash_numbers<u64, false>(key, rows, seed, out);
    else if (key.width == 4) hash_numbers<u32, false>(key, rows, seed, out);
    else if (key.width == 2) hash_numbers<u16, false>(key, rows, seed, out);
    else hash_numbers<u8, false>(key, rows, seed, out);
  } else if (key.kind == KEY_FLOAT) {
    if (key.width == 8) hash_numbers<u64, true>(key, rows, seed, out);
    else if (key.width == 4) hash_numbers<u32, true>(key, rows, seed, out);
    else hash_numbers<u16, true>(key, rows, seed, out);
  } else if (key.kind == KEY_STRING) {
    u64 starts[ROWS_PER_THREAD];
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
      starts[k] = load_offset(key.values, key.width, rows[k]);
      out[k] = load_offset(key.values, key.width, rows[k] + 1) - starts[k];
    }
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_THREAD; k++)
      out[k] = hash_bytes(key.string_bytes + starts[k], out[k], seed);
  } else {
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
      if (key.kind == KEY_NULL) out[k] = NULL_HASH;
      else if (key.kind == KEY_BOOL) out[k] = hash_value(u8(load_bit(key.values + rows[k])), seed);
      else out[k] = hash_bytes(key.values + u64(rows[k]) * key.width, key.width, seed);
    }
  }
  if (key.validity == 0) return;
#pragma unroll
  for (u32 k = 0; k < ROWS_PER_THREAD; k++)
    if (!load_bit(key.validity + rows[k])) out[k] = NULL_HASH;
}

DEVICE u32 combine(u32 left, u32 right) {
  return left ^ (right + 0x9e3779b9 + (left << 6) + (left >> 2));
}
