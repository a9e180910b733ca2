// Zstandard's backward bit streams and FSE tables (RFC 8878, section 4.1), for one thread.
#pragma once

#include "bytes.cuh"

namespace zstd {

inline u32 highest_bit(u32 bits) { return 31 - __clz(bits); }
inline u32 low_bits(u32 bits, u32 count) { return bits & ((1u << count) - 1); }

// A bit stream that is read from its last set bit down. Positions count from the aligned word of
// its first byte. Bits before `start` are arbitrary, and reading them fails the stream.
struct BackwardBits {
  const u32 *words;
  i32 start, position;

  // A stream that is empty or lacks its end marker starts out overrun.
  BackwardBits(Bytes bytes) : words(at<u32>(bytes.address / 4 * 4)), start(bytes.address % 4 * 8) {
    u32 last = bytes.len ? at<u8>(bytes.address)[bytes.len - 1] : 0;
    position = last ? start + i32(8 * (bytes.len - 1) + highest_bit(last)) : -1;
  }

  bool is_overrun() const { return position < start; }
  bool is_finished() const { return position == start; }
  u32 word(i32 index) const { return index >= 0 ? words[index] : 0; }

  u32 read(u32 count) {
    position -= count;
    return is_overrun() ? 0 : load_bits(u64(words), position, count);
  }
};

// An FSE table entry, packed in one word so that a step of decoding is one load for each table.
struct FseState {
  u32 packed;

  static FseState of(u32 symbol, u32 extra_bits, u32 state_bits, u32 baseline) {
    return {(extra_bits + state_bits) | state_bits << 8 | symbol << 16 | baseline << 23};
  }

  // The extra bits of the symbol's value, plus the bits of the next state.
  u32 all_bits() const { return packed & 0xFF; }
  u32 state_bits() const { return packed >> 8 & 0xFF; }
  u32 extra_bits() const { return all_bits() - state_bits(); }
  u32 symbol() const { return packed >> 16 & 0x7F; }
  u32 next(u32 bits) const { return (packed >> 23) + low_bits(bits, state_bits()); }
};

constexpr u32 MAX_FSE_LOG = 9;
constexpr u32 MAX_FSE_SYMBOLS = 53;

// How many states each symbol has. A count of -1 is one state, at the table's end.
struct Distribution {
  short counts[MAX_FSE_SYMBOLS];
  u32 symbols, log;
};

inline bool read_distribution(Cursor &input, u32 max_symbols, u32 max_log, Distribution &found) {
  u32 position = 0;
  auto peek = [&](u32 count) {
    u32 left = 8 * input.left;
    return position < left ? load_bits(input.address, position, lesser(count, left - position)) : 0;
  };
  found.log = 5 + peek(4), found.symbols = 0, position = 4;
  if (found.log > max_log) return false;
  for (u32 left = 1 << found.log; left > 0;) {
    if (found.symbols == max_symbols) return false;
    // The encoding has `spare` unused values, so that many of the smallest take one bit less.
    u32 bits = highest_bit(left + 1), spare = (2u << bits) - 2 - left, value = peek(bits);
    if (value >= spare) {
      value = peek(++bits);
      if (value >> (bits - 1)) value -= spare;
    }
    position += bits;
    found.counts[found.symbols++] = value - 1;
    left -= value ? value - 1 : 1;
    for (u32 zeros = value == 1 ? 3 : 0; zeros == 3; position += 2) {
      zeros = peek(2);
      if (found.symbols + zeros > max_symbols) return false;
      for (u32 zero = 0; zero < zeros; zero++) found.counts[found.symbols++] = 0;
    }
  }
  input.take((position + 7) / 8);
  return input.is_ok;
}

// Overwrites the counts, which must add up to the table's size.
template <class ExtraBits>
inline void build_fse_table(Distribution &from, ExtraBits extra_bits, FseState *states) {
  u32 size = 1 << from.log, end = size, step = size / 2 + size / 8 + 3, position = 0;
  for (u32 symbol = 0; symbol < from.symbols; symbol++)
    if (from.counts[symbol] < 0) states[--end].packed = symbol;
  for (u32 symbol = 0; symbol < from.symbols; symbol++) {
    for (i32 left = from.counts[symbol]; left > 0; left--) {
      states[position].packed = symbol;
      do position = (position + step) & (size - 1);
      while (position >= end);
    }
    if (from.counts[symbol] < 0) from.counts[symbol] = 1;
  }
  for (u32 state = 0; state < size; state++) {
    u32 symbol = states[state].packed, rank = from.counts[symbol]++;
    u32 bits = from.log - highest_bit(rank);
    states[state] = FseState::of(symbol, extra_bits(symbol), bits, (rank << bits) - size);
  }
}

} // namespace zstd
