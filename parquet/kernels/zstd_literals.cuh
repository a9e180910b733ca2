// Decodes the literals of a Zstandard block (RFC 8878, sections 3.1.1.3.1 and 4.2).
#pragma once

#include "zstd_fse.cuh"

namespace zstd {

constexpr u32 MAX_CODE_BITS = 11;
constexpr u32 MAX_WEIGHTS_LOG = 6;

struct Huffman {
  // Indexed by the next `bits` of a stream. The low byte is the code's length, and the high byte
  // its symbol.
  u16 codes[1 << MAX_CODE_BITS];
  // Zero until a frame has had a table.
  u32 bits;

  u8 weights[256];
  u32 next_codes[MAX_CODE_BITS + 1];
  Distribution distribution;
  FseState states[1 << MAX_WEIGHTS_LOG];
};

// Reads the Huffman weights, and returns how many there are, or zero if they are damaged.
inline u32 read_weights(Huffman &table, Cursor &input) {
  u32 header = input.number(1);
  if (header >= 128) {
    u32 count = header - 127;
    Bytes pairs = input.take((count + 1) / 2);
    if (!input.is_ok) return 0;
    for (u32 symbol = 0; symbol < count; symbol++)
      table.weights[symbol] = load_bits(pairs.address, 4 * (symbol ^ 1), 4);
    return count;
  }
  Cursor coded = input.take(header);
  if (!read_distribution(coded, MAX_CODE_BITS + 1, MAX_WEIGHTS_LOG, table.distribution)) return 0;
  build_fse_table(table.distribution, [](u32) { return 0u; }, table.states);
  BackwardBits bits(coded.rest());
  FseState state = table.states[bits.read(table.distribution.log)];
  FseState other = table.states[bits.read(table.distribution.log)];
  if (bits.is_overrun()) return 0;
  // Two states take turns, until one of them runs out of bits.
  for (u32 count = 0; count < 254;) {
    table.weights[count++] = state.symbol();
    FseState next = table.states[state.next(bits.read(state.state_bits()))];
    state = other, other = next;
    if (bits.is_overrun()) return table.weights[count] = state.symbol(), count + 1;
  }
  return 0;
}

inline bool read_huffman(Huffman &table, Cursor &input) {
  u32 count = read_weights(table, input), total = 0;
  for (u32 weight = 0; weight <= MAX_CODE_BITS; weight++) table.next_codes[weight] = 0;
  auto codes_of = [](u32 weight) { return 1u << weight >> 1; };
  for (u32 symbol = 0; symbol < count; symbol++) {
    u32 weight = table.weights[symbol];
    if (weight > MAX_CODE_BITS) return false;
    table.next_codes[weight] += codes_of(weight), total += codes_of(weight);
  }
  if (total == 0 || total >= 1 << MAX_CODE_BITS) return false;
  // The last symbol's weight is the one that fills the table.
  u32 bits = table.bits = highest_bit(total) + 1, rest = (1 << bits) - total;
  if (rest & (rest - 1)) return false;
  table.next_codes[table.weights[count++] = highest_bit(rest) + 1] += rest;
  if (table.next_codes[1] == 0) return false;
  for (u32 weight = 1, first = 0; weight <= bits; weight++) {
    u32 codes = table.next_codes[weight];
    table.next_codes[weight] = first, first += codes;
  }
  for (u32 symbol = 0; symbol < count; symbol++) {
    u32 weight = table.weights[symbol], first = table.next_codes[weight];
    for (u32 code = 0; code < codes_of(weight); code++)
      table.codes[first + code] = (bits + 1 - weight) | symbol << 8;
    table.next_codes[weight] += codes_of(weight);
  }
  return true;
}

inline bool decode_huffman(const Huffman &table, BackwardBits bits, u8 *out, u32 count) {
  if (bits.is_overrun()) return false;
  // `unread` bits are left in `high`. The word after `low` is loaded early, to hide the wait.
  i32 index = bits.position / 32, unread = bits.position % 32;
  u32 high = bits.word(index), low = bits.word(index - 1), ahead = bits.word(index - 2);
  u32 shift = 32 - table.bits;
  for (u32 done = 0; done < count; done++) {
    u32 code = table.codes[__funnelshift_r(low, high, unread) >> shift];
    out[done] = code >> 8;
    unread -= code & 0xFF;
    if (unread < 0) unread += 32, high = low, low = ahead, ahead = bits.word(--index - 2);
  }
  return 32 * index + unread == bits.start;
}

// Each stream has a warp to itself, so that one's wait for memory does not hold up the others.
inline bool decode_streams(const Huffman &table, Cursor input, u32 streams, Bytes out) {
  u32 share = (out.len + streams - 1) / streams, warp = warp_id();
  u64 lens = input.number(2 * (streams - 1));
  if (streams > 1 && out.len < 6) return false;
  bool is_ok = true;
  if (lane_id() == 0 && warp < streams) {
    for (u32 stream = 0; stream < warp; stream++) input.take(u16(lens >> 16 * stream));
    Bytes bytes = warp + 1 < streams ? input.take(u16(lens >> 16 * warp)) : input.rest();
    u32 first = warp * share;
    is_ok =
        decode_huffman(table, bytes, at<u8>(out.address + first), lesser(share, out.len - first));
  }
  return !__syncthreads_or(!is_ok);
}

// Literals that are not stored raw are decoded to the end of `output`. The block's output reaches
// them only as it uses them up, so no scratch memory is needed.
inline bool read_literals(Huffman &table, Cursor &input, Bytes output, Bytes &literals) {
  enum { RAW, RLE, COMPRESSED, SAME_TABLE };
  u64 header = input.number(1);
  u32 kind = header & 3, format = header >> 2 & 3, len, compressed_len = 0;
  if (kind < COMPRESSED) {
    len = format & 1 ? (header | input.number(1 + format / 2) << 8) >> 4 : header >> 3;
  } else {
    u32 bytes = greater(format, 1u) + 2, bits = 4 * bytes - 2;
    header = (header | input.number(bytes - 1) << 8) >> 4;
    len = low_bits(header, bits), compressed_len = header >> bits;
  }
  if (len > output.len) return false;
  literals = kind == RAW ? input.take(len) : Bytes{output.address + output.len - len, len};
  if (kind == RLE) fill_bytes(literals, input.number(1));
  if (kind < COMPRESSED) return input.is_ok;

  Cursor stored = input.take(compressed_len);
  stored.take(on_one_thread([&] {
    Cursor rest = stored;
    bool has_table = kind == COMPRESSED ? read_huffman(table, rest) : table.bits > 0;
    return has_table ? stored.left - rest.left : NONE;
  }));
  return stored.is_ok && decode_streams(table, stored, format == 0 ? 1 : 4, literals);
}

} // namespace zstd
