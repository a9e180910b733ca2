// Decompresses one Snappy stream with a whole block.
//
// Each tag begins where the previous one ends. So every byte of a window is parsed as if it were a
// tag, and those that the chain from the first tag reaches are kept.
#pragma once

#include "chain.cuh"
#include "lz77.cuh"

struct DecompressSnappy : Decompression {};

namespace snappy {

using chain::WINDOW;
using lz77::IS_LITERAL;

// A tag with its literal takes two bytes or more.
constexpr u32 MAX_TAGS = WINDOW / 2;
constexpr u32 MAX_HEADER = 5;
// A literal of this length or more ends a window, and is copied by itself.
constexpr u32 LONG_LITERAL = 512;

struct Tag {
  u32 header, len, distance;
  bool is_literal;

  u32 size() const { return header + (is_literal ? len : 0); }
  bool is_long() const { return is_literal && len >= LONG_LITERAL; }
};

// `next` is the four bytes after `first`.
inline Tag read_tag(u32 first, u32 next) {
  u32 kind = first & 3, high = first >> 2;
  if (kind == 1) return {2, 4 + (high & 7), (high >> 3) << 8 | (next & 0xFF), false};
  if (kind == 2) return {3, high + 1, next & 0xFFFF, false};
  if (kind == 3) return {5, high + 1, next, false};
  u32 extra = high < 60 ? 0 : high - 59;
  u32 less_one = extra ? next & ~0u >> (32 - 8 * extra) : high;
  return {1 + extra, lesser(less_one, IS_LITERAL) + 1, 0, true};
}

struct Shared {
  u32 input[WINDOW / 4 + 2];
  chain::Shared chain;
  lz77::Tags<MAX_TAGS> tags;
  u32 consumed;

  Tag tag_at(u32 position) const {
    u64 bytes = (input[position / 4] | u64(input[position / 4 + 1]) << 32) >> 8 * (position % 4);
    return read_tag(bytes & 0xFF, bytes >> 8);
  }
};

inline void load_window(Shared &shared, Bytes rest) {
  for (u32 word = threadIdx.x; word < WINDOW / 4 + 2; word += THREADS)
    shared.input[word] = 4 * word < rest.len
                             ? load_bytes(rest.address + 4 * word, lesser(4u, rest.len - 4 * word))
                             : 0;
  __syncthreads();
}

inline u32 find_tags(Shared &shared, u32 len) {
  return chain::follow(shared.chain, 0, [&](u32 position) {
    Tag tag = shared.tag_at(position);
    bool is_end = position >= len || tag.is_long();
    return chain::Link{is_end ? WINDOW : tag.size(), !is_end};
  });
}

// Fills `tags` and `consumed`. Returns false if a tag reaches outside either buffer.
inline bool fill_tags(Shared &shared, u32 count, u32 input_left, u32 written, u32 output_left) {
  u32 share = (count + THREADS - 1) / THREADS, first = threadIdx.x * share;
  u32 end = lesser(count, first + share), bytes = 0;
  for (u32 index = first; index < end; index++)
    bytes += shared.tag_at(shared.chain.positions[index]).len;
  Scan<u32> scan = block_scan(bytes);
  bool is_bad = scan.total > output_left;
  for (u32 index = first; index < end; index++) {
    u32 position = shared.chain.positions[index];
    Tag tag = shared.tag_at(position);
    is_bad |= position + tag.size() > input_left;
    is_bad |= !tag.is_literal && (tag.distance == 0 || tag.distance > written + scan.before);
    shared.tags.starts[index] = scan.before;
    shared.tags.sources[index] =
        tag.is_literal ? IS_LITERAL | (position + tag.header) : tag.distance;
    scan.before += tag.len;
    if (index + 1 == count)
      shared.tags.starts[count] = scan.total, shared.consumed = position + tag.size();
  }
  return !__syncthreads_or(is_bad);
}

inline bool decompress(Cursor input, u64 out, u32 len) {
  __shared__ Shared shared;
  if (input.varint() != len) return false;
  u32 written = 0;
  while (input.is_ok && input.left > 0) {
    u64 header = load_bytes(input.address, lesser(input.left, MAX_HEADER));
    Tag tag = read_tag(header & 0xFF, header >> 8);
    if (tag.is_long()) {
      input.take(tag.header);
      Bytes literal = input.take(tag.len);
      if (literal.len > len - written) return false;
      copy_bytes(out + written, literal.address, literal.len, threadIdx.x, THREADS);
      written += literal.len;
      __syncthreads();
      continue;
    }
    load_window(shared, input.rest());
    u32 count = find_tags(shared, lesser(input.left, WINDOW));
    if (!fill_tags(shared, count, input.left, written, len - written)) return false;
    written +=
        lz77::execute(shared.tags, count, input.take(shared.consumed).address, out + written);
  }
  return input.is_ok && written == len;
}

} // namespace snappy

inline void run(DecompressSnappy &task) {
  bool is_ok = snappy::decompress(Bytes{task.from, task.from_len}, task.to, task.to_len);
  if (!is_ok && threadIdx.x == 0) task.error = BAD_COMPRESSION;
}
