// Compresses up to 64 KiB into Snappy's tags with one warp. Blocks that are compressed apart join
// into one stream, after its length.
//
// Each lane looks for a match at one of 32 positions. The warp keeps those that a greedy serial
// compressor would, and writes them side by side.
#pragma once

#include "bytes.cuh"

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

// Also enters the position in the table. Of equal hashes the last one wins, whatever the timing.
inline Match find_match(u16 *table, u64 input, u32 len, u32 position) {
  bool has_word = position + MIN_MATCH <= len;
  u32 word = has_word ? load_u32(input + position) : 0;
  u32 hash = has_word ? word * 0x9E3779B1u >> (32 - HASH_BITS) : NONE;
  u32 equals = __match_any_sync(ALL_LANES, hash), earlier = equals & lanes_below();
  u32 candidate = position;
  if (has_word) candidate = earlier ? position - lane_id() + (31 - __clz(earlier)) : table[hash];
  __syncwarp();
  if (has_word && equals >> lane_id() == 1) table[hash] = position;
  __syncwarp();
  if (candidate >= position || load_u32(input + candidate) != word) return {0, 0};

  u32 matched = MIN_MATCH, most = lesser(MAX_MATCH, len - position);
  while (matched < most) {
    u32 step = lesser(8u, most - matched);
    u64 difference = load_bytes(input + position + matched, step) ^
                     load_bytes(input + candidate + matched, step);
    if (difference) return {matched + (__ffsll(difference) - 1) / 8, position - candidate};
    matched += step;
  }
  return {matched, position - candidate};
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

// Writes each lane's literal and copy in turn, and returns their bytes.
inline u32 write_tags(u64 out, Bytes literal, Header copy) {
  Header header = literal_header(literal.len);
  u32 size = header.len + literal.len + copy.len, end = warp_inclusive_sum(size);
  u64 own = out + end - size;
  store_bytes(own, header.bytes, header.len);
  copy_strings(own + header.len, literal.address, literal.len);
  store_bytes(own + header.len + literal.len, copy.bytes, copy.len);
  return __shfl_sync(ALL_LANES, end, WARP - 1);
}

} // namespace snappy

inline void run(CompressSnappy &task) {
  using namespace snappy;
  __shared__ u16 table[1 << HASH_BITS];
  for (u32 slot = lane_id(); slot < 1 << HASH_BITS; slot += WARP) table[slot] = 0;
  __syncwarp();
  u64 input = task.from, out = task.to;
  u32 len = task.from_len, emitted = 0, written = 0, misses = 0;
  for (u32 first = 0; first + MIN_MATCH <= len;) {
    u32 position = first + lane_id();
    Match match = find_match(table, input, len, position);
    u32 left = __ballot_sync(ALL_LANES, match.len);
    if (!left) {
      // Data that does not shrink is passed over in ever longer steps.
      first += WARP * (1 + misses++ / 4);
      continue;
    }
    misses = 0;
    Bytes literal = {input, 0};
    Header copy = {0, 0};
    while (left) {
      u32 chosen = __ffs(left) - 1, end = chosen + __shfl_sync(ALL_LANES, match.len, chosen);
      if (lane_id() == chosen)
        literal = {input + emitted, position - emitted}, copy = copy_header(match);
      emitted = first + end;
      left = end < WARP ? left >> end << end : 0;
    }
    written += write_tags(out + written, literal, copy);
    first = greater(first + WARP, emitted);
  }
  written +=
      write_tags(out + written, {input + emitted, lane_id() == 0 ? len - emitted : 0}, {0, 0});
  if (lane_id() == 0) task.to_len = written;
}
