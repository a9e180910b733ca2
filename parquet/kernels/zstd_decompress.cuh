// Decompresses the Zstandard frames of one page (RFC 8878) with a whole block of threads.
//
// Every thread reads the headers for itself, so all of them take the same branches.
#pragma once

#include "xxh64.cuh"
#include "zstd_literals.cuh"
#include "zstd_sequences.cuh"

struct DecompressZstd : Decompression {};

namespace zstd {

constexpr u32 MAGIC = 0xFD2FB528, SKIPPABLE_MAGIC = 0x184D2A50;
constexpr u32 MAX_BLOCK_BYTES = 128 << 10, MAX_WINDOW_LOG = 31;

struct Shared {
  Huffman huffman;
  Sequences sequences;
};

struct FrameHeader {
  bool is_ok, has_checksum, has_len;
  u64 len, window;
};

inline FrameHeader read_frame_header(Cursor &input) {
  u32 flags = input.number(1);
  bool is_one_segment = flags & 0x20, is_reserved = flags & 8, has_checksum = flags & 4;
  u32 window = is_one_segment ? 0 : input.number(1), window_log = 10 + window / 8;
  bool has_dictionary = input.number(1 << flags % 4 >> 1) != 0;
  u32 len_bytes = flags >> 6 ? 1 << (flags >> 6) : is_one_segment;
  u64 len = input.number(len_bytes) + (len_bytes == 2 ? 256 : 0);
  return {!is_reserved && !has_dictionary && window_log <= MAX_WINDOW_LOG, has_checksum,
          len_bytes > 0, len, is_one_segment ? len : (8ull + window % 8) << (window_log - 3)};
}

inline bool decompress_block(Shared &shared, Frame &frame, Cursor input, u32 max_bytes) {
  u64 start = frame.output.address;
  Bytes all_literals;
  if (input.left > max_bytes) return false;
  if (!read_literals(shared.huffman, input, frame.output.rest(), all_literals)) return false;
  Cursor literals = all_literals;
  if (!execute_sequences(shared.sequences, frame, input, literals)) return false;
  if (frame.output.address - start + literals.left > max_bytes) return false;

  // The last literals may overlap their destination, which `copy_bytes` does not allow.
  auto &tags = shared.sequences.tags;
  if (threadIdx.x == 0)
    tags.starts[0] = 0, tags.starts[1] = literals.left, tags.sources[0] = lz77::IS_LITERAL;
  __syncthreads();
  frame.output.take(lz77::execute(tags, 1, literals.address, frame.output.address));
  return true;
}

inline bool decompress_frame(Shared &shared, Cursor &input, Cursor &output) {
  enum { RAW, RLE, COMPRESSED };
  FrameHeader header = read_frame_header(input);
  if (!header.is_ok) return false;
  Frame frame = {output.address, output, History::at_frame_start()};
  if (threadIdx.x < FIELDS) shared.sequences.logs[threadIdx.x] = NONE;
  if (threadIdx.x == 0) shared.huffman.bits = 0;
  for (bool is_last = false; !is_last;) {
    u32 block = input.number(3), kind = block >> 1 & 3, len = block >> 3;
    is_last = block & 1;
    Cursor stored = input.take(kind == RLE ? 1 : len);
    if (!input.is_ok || kind > COMPRESSED) return false;
    if (kind == COMPRESSED) {
      u32 max_bytes = lesser<u64>(header.window, MAX_BLOCK_BYTES);
      if (!decompress_block(shared, frame, stored, max_bytes)) return false;
    } else {
      Bytes out = frame.output.take(len);
      if (!frame.output.is_ok) return false;
      if (kind == RLE) fill_bytes(out, stored.number(1));
      else copy_bytes(out.address, stored.address, len, threadIdx.x, THREADS);
    }
    __syncthreads();
  }
  Bytes content = output.take(frame.output.address - frame.start);
  if (header.has_len && header.len != content.len) return false;
  if (!header.has_checksum) return true;
  u32 expected = input.number(4);
  return !__syncthreads_or(warp_id() == 0 && u32(xxh64::hash(content)) != expected);
}

inline bool decompress(Cursor input, Cursor output) {
  __shared__ Shared shared;
  while (input.left > 0) {
    u32 magic = input.number(4);
    if (magic >> 4 == SKIPPABLE_MAGIC >> 4) input.take(input.number(4));
    else if (magic != MAGIC || !decompress_frame(shared, input, output)) return false;
  }
  return input.is_ok && output.left == 0;
}

} // namespace zstd

inline void run(DecompressZstd &task) {
  bool is_ok = zstd::decompress(Bytes{task.from, task.from_len}, Bytes{task.to, task.to_len});
  if (!is_ok && threadIdx.x == 0) task.error = BAD_COMPRESSION;
}
