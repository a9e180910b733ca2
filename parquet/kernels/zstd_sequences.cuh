// Decodes and executes the sequences of a Zstandard block (RFC 8878, section 3.1.1.3.2), a batch at
// a time.
//
// Only the FSE states are serial. One thread follows them, and records where each sequence's bits
// are. Then every thread reads one sequence, and a scan resolves the repeated offsets.
#pragma once

#include "lz77.cuh"
#include "zstd_fse.cuh"

namespace zstd {

// In the order of their tables and first states.
enum Field : u32 { LITERAL_LENGTH, OFFSET, MATCH_LENGTH, FIELDS };

const u8 MAX_SYMBOLS[FIELDS] = {36, 32, 53};
const u8 MAX_LOGS[FIELDS] = {9, 8, 9};
const Distribution PREDEFINED[FIELDS] = {
    {{4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1,  1,  2,  2,
      2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1},
     36,
     6},
    {{1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1},
     29,
     5},
    {{1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,  1,  1,  1,  1,  1,  1, 1,
      1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1},
     53,
     6}};

// The minimum length of each symbol that has extra bits, and one past the maximum length.
const u32 LITERAL_BASELINES[] = {16,  18,  20,   22,   24,   28,   32,    40,    48,    64,    128,
                                 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072};
const u32 MATCH_BASELINES[] = {35,  37,  39,  41,   43,   47,   51,   59,    67,    83,    99,
                               131, 259, 515, 1027, 2051, 4099, 8195, 16387, 32771, 65539, 131075};

inline u32 baseline(u32 field, u32 symbol) {
  if (field == LITERAL_LENGTH) return symbol < 16 ? symbol : LITERAL_BASELINES[symbol - 16];
  if (field == MATCH_LENGTH) return symbol < 32 ? symbol + 3 : MATCH_BASELINES[symbol - 32];
  return 1u << symbol;
}

inline u32 extra_bits(u32 field, u32 symbol) {
  if (field == OFFSET) return symbol;
  return highest_bit(baseline(field, symbol + 1) - baseline(field, symbol));
}

// The three repeated offsets, latest first. While the earlier history is unknown, a negative value
// stands for that history's offset number `~offset % 4`, minus `~offset / 4`. Zero is invalid, and
// stays zero.
struct History {
  i32 first, second, third;

  static History at_frame_start() { return {1, 4, 8}; }
  static History unchanged() { return {~0, ~1, ~2}; }

  static History of_sequence(u32 offset_value, bool has_literals) {
    if (offset_value > 3) return {i32(lesser(offset_value - 3, ~0u >> 1)), ~0, ~1};
    u32 slot = offset_value - has_literals;
    if (slot == 3) return {~4, ~0, ~1};
    return {i32(~slot), slot == 0 ? ~1 : ~0, slot == 2 ? ~1 : ~2};
  }

  i32 resolve(i32 later) const {
    if (later >= 0) return later;
    i32 slot = ~later % 4, less = ~later / 4;
    i32 offset = slot == 0 ? first : slot == 1 ? second : third;
    return offset < 0 ? offset - 4 * less : greater(offset - less, 0);
  }

  History then(History later) const {
    return {resolve(later.first), resolve(later.second), resolve(later.third)};
  }
};

constexpr u32 MAX_SEQUENCE_BITS = (9 + 8 + 9) + (16 + 31 + 16);
// The words that a batch can read, with one to spare at either end.
constexpr u32 WINDOW_WORDS = THREADS * MAX_SEQUENCE_BITS / 32 + 2;

struct Sequences {
  FseState tables[FIELDS][1 << MAX_FSE_LOG];
  // `NONE` until a frame has had a table.
  u32 logs[FIELDS];
  Distribution distribution;

  u32 window[WINDOW_WORDS];
  // For each sequence of a batch: its three states, and where its bits end in the window.
  u32 states[THREADS], positions[THREADS];
  History warp_histories[THREADS / WARP];
  lz77::Tags<2 * THREADS> tags;

  u32 bits_from(u32 position) const {
    return __funnelshift_r(window[position / 32], window[position / 32 + 1], position);
  }
};

inline bool read_table(Sequences &shared, Cursor &input, u32 field, u32 mode) {
  enum { PREDEFINED_TABLE, RLE, COMPRESSED, SAME_TABLE };
  if (mode == SAME_TABLE) return shared.logs[field] != NONE;
  if (mode == RLE) {
    u32 symbol = input.number(1);
    if (symbol >= MAX_SYMBOLS[field]) return false;
    shared.tables[field][0] = FseState::of(symbol, extra_bits(field, symbol), 0, 0);
    shared.logs[field] = 0;
    return input.is_ok;
  }
  Distribution &distribution = shared.distribution;
  if (mode == PREDEFINED_TABLE) distribution = PREDEFINED[field];
  else if (!read_distribution(input, MAX_SYMBOLS[field], MAX_LOGS[field], distribution))
    return false;
  auto extra_bits_of = [&](u32 symbol) { return extra_bits(field, symbol); };
  build_fse_table(distribution, extra_bits_of, shared.tables[field]);
  shared.logs[field] = distribution.log;
  return true;
}

inline bool read_tables(Sequences &shared, Cursor &input) {
  u32 modes = input.number(1);
  input.take(on_one_thread([&] {
    Cursor rest = input;
#pragma unroll 1
    for (u32 field = 0; field < FIELDS; field++)
      if (!read_table(shared, rest, field, modes >> (6 - 2 * field) & 3)) return NONE;
    return input.left - rest.left;
  }));
  return input.is_ok && modes % 4 == 0;
}

struct States {
  u32 literal, offset, match;
};

// Fills `states` and `positions`, and returns the position after the batch.
inline u32 follow_states(Sequences &shared, States &states, u32 position, u32 count, bool is_last) {
  u32 state_bits = 0;
  for (u32 sequence = 0; sequence < count; sequence++) {
    FseState literal = shared.tables[LITERAL_LENGTH][states.literal];
    FseState offset = shared.tables[OFFSET][states.offset];
    FseState match = shared.tables[MATCH_LENGTH][states.match];
    shared.states[sequence] = states.literal | states.offset << 10 | states.match << 20;
    shared.positions[sequence] = position;
    // One addition sums the three counts of bits, since none carries into the next field.
    FseState sum = {literal.packed + offset.packed + match.packed};
    position -= sum.all_bits(), state_bits = sum.state_bits();
    u32 bits = shared.bits_from(position);
    states.offset = offset.next(bits);
    states.match = match.next(bits >> offset.state_bits());
    states.literal = literal.next(bits >> (offset.state_bits() + match.state_bits()));
  }
  // No states follow a block's last sequence.
  return position + (is_last ? state_bits : 0);
}

struct Sequence {
  u32 literal_len, match_len;
  History history;
};

inline Sequence read_sequence(const Sequences &shared) {
  u32 states = shared.states[threadIdx.x], position = shared.positions[threadIdx.x];
  auto read = [&](u32 field) {
    FseState state = shared.tables[field][low_bits(states >> 10 * field, 10)];
    position -= state.extra_bits();
    return baseline(field, state.symbol()) +
           low_bits(shared.bits_from(position), state.extra_bits());
  };
  u32 offset_value = read(OFFSET), match_len = read(MATCH_LENGTH);
  u32 literal_len = read(LITERAL_LENGTH);
  return {literal_len, match_len, History::of_sequence(offset_value, literal_len > 0)};
}

// Returns this thread's offset, and moves `history` past the batch.
inline u32 resolve_offset(Sequences &shared, History &history, History latest) {
#pragma unroll
  for (u32 step = 1; step < WARP; step *= 2) {
    History earlier = {__shfl_up_sync(ALL_LANES, latest.first, step),
                       __shfl_up_sync(ALL_LANES, latest.second, step),
                       __shfl_up_sync(ALL_LANES, latest.third, step)};
    if (lane_id() >= step) latest = earlier.then(latest);
  }
  if (lane_id() == WARP - 1) shared.warp_histories[warp_id()] = latest;
  __syncthreads();
  u32 offset = 0;
#pragma unroll 1
  for (u32 warp = 0; warp < THREADS / WARP; warp++) {
    if (warp == warp_id()) offset = history.resolve(latest.first);
    history = history.then(shared.warp_histories[warp]);
  }
  return offset;
}

// What the blocks of one frame share.
struct Frame {
  u64 start;
  // The part of the page that is not written yet.
  Cursor output;
  History history;
};

// Fills `tags` and returns how many there are, or zero if one reaches outside the frame. It leaves
// room in the output for the literals that remain.
inline u32 fill_tags(Sequences &shared, Frame &frame, Cursor &literals, u32 count) {
  bool is_active = threadIdx.x < count;
  Sequence seq = is_active ? read_sequence(shared) : Sequence{0, 0, History::unchanged()};
  u32 offset = resolve_offset(shared, frame.history, seq.history);

  // One scan sums the literal bytes, the match bytes and the tags.
  constexpr u32 BITS = 26;
  u64 new_tags = is_active + (seq.literal_len > 0);
  Scan<u64> scan = block_scan(seq.literal_len | u64(seq.match_len) << BITS | new_tags << 2 * BITS);
  u32 literal = low_bits(scan.before, BITS), tag = scan.before >> 2 * BITS;
  u32 start = literal + low_bits(scan.before >> BITS, BITS), match = start + seq.literal_len;
  u32 literal_bytes = low_bits(scan.total, BITS), match_bytes = low_bits(scan.total >> BITS, BITS);
  u32 tags = scan.total >> 2 * BITS;

  if (seq.literal_len > 0)
    shared.tags.starts[tag] = start, shared.tags.sources[tag++] = lz77::IS_LITERAL | literal;
  if (is_active) shared.tags.starts[tag] = match, shared.tags.sources[tag] = offset;
  if (threadIdx.x == 0) shared.tags.starts[tags] = literal_bytes + match_bytes;
  bool is_bad = is_active && (offset == 0 || offset > frame.output.address - frame.start + match);
  is_bad |= literal_bytes > literals.left || match_bytes > frame.output.left - literals.left;
  literals.take(literal_bytes);
  return __syncthreads_or(is_bad) ? 0 : tags;
}

inline bool execute_sequences(Sequences &shared, Frame &frame, Cursor input, Cursor &literals) {
  u32 left = input.number(1);
  if (left == 255) left = 0x7F00 + input.number(2);
  else if (left >= 128) left = (left - 128) << 8 | input.number(1);
  if (left == 0) return input.is_ok && input.left == 0;
  if (!read_tables(shared, input)) return false;

  BackwardBits bits(input.rest());
  States states = {bits.read(shared.logs[LITERAL_LENGTH]), bits.read(shared.logs[OFFSET]),
                   bits.read(shared.logs[MATCH_LENGTH])};
  while (left > 0 && !bits.is_overrun()) {
    u32 count = lesser(left, THREADS);
    left -= count;
    i32 last_word = bits.position / 32, first_word = last_word + 2 - i32(WINDOW_WORDS);
    for (i32 word = threadIdx.x; word < i32(WINDOW_WORDS); word += THREADS)
      shared.window[word] = bits.word(lesser(first_word + word, last_word));
    u32 position = on_one_thread([&] {
      return follow_states(shared, states, bits.position - 32 * first_word, count, left == 0);
    });
    bits.position = i32(position) + 32 * first_word;
    u64 first_literal = literals.address;
    u32 tags = fill_tags(shared, frame, literals, count);
    if (tags == 0) return false;
    frame.output.take(lz77::execute(shared.tags, tags, first_literal, frame.output.address));
  }
  return bits.is_finished();
}

} // namespace zstd
