// Compresses up to 64 KiB into Snappy's tags with one thread block. The outputs of consecutive
// blocks, after the total length, form one stream.
//
// Every byte of a window looks for a match. The matches that a serial compressor would keep are
// then written in parallel.
#pragma once

#include "bytes.cuh"
#include "chain.cuh"

struct CompressSnappy {
  u64 from, to;
  u32 from_len, to_len;
};

namespace snappy {

constexpr u32 HASH_BITS = 13;
constexpr u32 MIN_MATCH = 4;
constexpr u32 MAX_MATCH = 64;

struct Match {
  u32 len, distance;
};

struct Matches {
  // Indexed by a hash of four bytes. Each slot has their position in its high half, and more bits
  // of the hash in its low half.
  u32 table[1 << HASH_BITS];
  // For each byte of the window. A length of zero is no match.
  u16 distances[chain::WINDOW];
  u8 lens[chain::WINDOW];
  chain::Shared chain;
};

// An earlier position that may have the same four bytes, or `NONE`. The block calls this for
// consecutive positions, and the first of them with a hash takes its slot, whatever the timing.
inline u32 find_candidate(u32 *table, u32 position, u32 word, bool has_word) {
  constexpr u32 FIRST_IS_GREATEST = THREADS - 1;
  u32 hash = word * 0x9E3779B1u, *slot = table + (hash >> (32 - HASH_BITS));
  u32 older = *slot;
  __syncthreads();
  if (has_word) atomicMax(slot, (position ^ FIRST_IS_GREATEST) << 16 | u16(hash));
  __syncthreads();
  auto candidate = [&](u32 entry) {
    u32 earlier = entry >> 16 ^ FIRST_IS_GREATEST;
    return has_word && u16(entry) == u16(hash) && earlier < position ? earlier : NONE;
  };
  u32 nearer = candidate(*slot);
  return nearer != NONE ? nearer : candidate(older);
}

inline u32 match_len(u64 here, u64 earlier, u32 max_len) {
#pragma unroll 1
  for (u32 len = 0; len < max_len; len += 8) {
    u32 step = lesser(8u, max_len - len);
    u64 difference = load_bytes(here + len, step) ^ load_bytes(earlier + len, step);
    if (difference) return len + (__ffsll(difference) - 1) / 8;
  }
  return max_len;
}

// Fills `distances` and `lens`, and returns whether there is any match.
inline bool find_matches(Matches &shared, Bytes input, u32 window) {
  auto position_of = [&](u32 round) { return window + round * THREADS + threadIdx.x; };
  auto has_word = [&](u32 round) { return position_of(round) + MIN_MATCH <= input.len; };
  u32 words[chain::SEGMENTS];
#pragma unroll
  for (u32 round = 0; round < chain::SEGMENTS; round++)
    words[round] = has_word(round) ? load_u32(input.address + position_of(round)) : 0;
#pragma unroll
  for (u32 round = 0; round < chain::SEGMENTS; round++) {
    u32 position = position_of(round);
    u32 candidate = find_candidate(shared.table, position, words[round], has_word(round));
    shared.distances[position - window] = candidate == NONE ? 0 : position - candidate;
  }
  bool has_any = false;
#pragma unroll 1
  for (u32 round = 0; round < chain::SEGMENTS; round++) {
    u32 position = position_of(round), distance = shared.distances[position - window];
    u64 here = input.address + position;
    u32 len =
        distance ? match_len(here, here - distance, lesser(MAX_MATCH, input.len - position)) : 0;
    shared.lens[position - window] = len >= MIN_MATCH ? len : 0;
    has_any |= len >= MIN_MATCH;
  }
  return __syncthreads_or(has_any);
}

// Lists the matches that do not overlap, from `entry` on, and returns how many there are.
inline u32 choose_matches(Matches &shared, u32 entry) {
  return chain::follow(shared.chain, entry, [&](u32 position) {
    u32 len = shared.lens[position];
    // One more literal byte pays if the next match is longer by two.
    if (position + 1 < chain::WINDOW && shared.lens[position + 1] > len + 1) len = 0;
    u32 later = __ballot_sync(ALL_LANES, len) >> lane_id();
    return chain::Link{len ? len : later ? __ffs(later) - 1 : WARP - lane_id(), len > 0};
  });
}

// The bytes of a tag, from the lowest up.
struct Header {
  u32 bytes, len;
};

inline Header literal_header(u32 len) {
  if (len == 0) return {0, 0};
  if (len <= 60) return {(len - 1) << 2, 1};
  u32 extra = len <= 256 ? 1 : 2;
  return {(59 + extra) << 2 | (len - 1) << 8, 1 + extra};
}

inline Header copy_header(Match match) {
  if (match.len < 12 && match.distance < 2048)
    return {1 | (match.len - 4) << 2 | (match.distance >> 8) << 5 | (match.distance & 0xFF) << 8,
            2};
  return {2 | (match.len - 1) << 2 | match.distance << 8, 3};
}

// Writes each thread's literal and copy in turn, and returns their bytes.
inline u32 write_tags(u64 out, Bytes literal, Header copy) {
  Header header = literal_header(literal.len);
  Scan<u32> scan = block_scan(header.len + literal.len + copy.len);
  u64 to = out + scan.before;
  store_bytes(to, header.bytes, header.len);
  copy_strings(to + header.len, literal.address, literal.len);
  store_bytes(to + header.len + literal.len, copy.bytes, copy.len);
  return scan.total;
}

inline u32 compress(Bytes input, u64 out) {
  __shared__ Matches shared;
  for (u32 slot = threadIdx.x; slot < 1 << HASH_BITS; slot += THREADS) shared.table[slot] = 0;
  __syncthreads();
  // The tags written so far cover the input up to `emitted`.
  u32 emitted = 0, written = 0;
  for (u32 window = 0; window < input.len; window += chain::WINDOW) {
    if (!find_matches(shared, input, window)) continue;
    u32 count = choose_matches(shared, greater(emitted, window) - window);
    auto end_of_first = [&](u32 matches) {
      if (matches == 0) return emitted;
      u32 last = shared.chain.positions[matches - 1];
      return window + last + shared.lens[last];
    };
    for (u32 first = 0; first < count; first += THREADS) {
      Bytes literal = {input.address, 0};
      Header copy = {0, 0};
      if (u32 match = first + threadIdx.x; match < count) {
        u32 start = end_of_first(match), position = shared.chain.positions[match];
        literal = {input.address + start, window + position - start};
        copy = copy_header({shared.lens[position], shared.distances[position]});
      }
      written += write_tags(out + written, literal, copy);
    }
    emitted = end_of_first(count);
  }
  u32 left = input.len - emitted;
  Header header = literal_header(left);
  if (threadIdx.x == 0) store_bytes(out + written, header.bytes, header.len);
  copy_bytes(out + written + header.len, input.address + emitted, left, threadIdx.x, THREADS);
  return written + header.len + left;
}

} // namespace snappy

inline void run(CompressSnappy &task) {
  u32 len = snappy::compress({task.from, task.from_len}, task.to);
  if (threadIdx.x == 0) task.to_len = len;
}
