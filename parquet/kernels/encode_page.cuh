// Encodes a page: its levels, and then its values as PLAIN or as dictionary codes.
#pragma once

#include "leaf.cuh"

struct EncodePage {
  Leaf leaf;
  Selection values;
  u64 definitions, repetitions, codes, to;
  u32 entries, definition_bits, repetition_bits, code_bits;
  u64 len;
};

// Runs are made of groups of this many values. Only the last group may be shorter.
constexpr u32 GROUP = 32;

inline u32 varint_len(u32 number) { return number < 0x80 ? 1 : number < 0x4000 ? 2 : 3; }

template <class T> inline void pack_group(u8 *out, const T *values, u32 count, u32 bits) {
  u64 word = 0;
  u32 filled = 0;
  for (u32 value = 0; value < (count + 7) / 8 * 8; value++) {
    word |= u64(value < count ? values[value] : 0) << filled;
    for (filled += bits; filled >= 8; filled -= 8, word >>= 8) *out++ = word;
  }
}

// Writes Parquet's RLE/bit-packing hybrid, and returns its length. Each thread takes one group.
// Adjacent groups that repeat the same value form an RLE run, and adjacent mixed groups a
// bit-packed run.
template <class T> inline u64 write_runs(u64 out, const T *values, u32 count, u32 bits) {
  __shared__ u32 repeated[THREADS], run_starts[THREADS + 1];
  u64 written = 0;
  for (u32 tile = 0; tile < count; tile += GROUP * THREADS) {
    u32 first = tile + GROUP * threadIdx.x, size = first < count ? lesser(GROUP, count - first) : 0;
    u32 value = size ? values[first] : 0, differences = 0;
    for (u32 index = 1; index < size; index++) differences |= values[first + index] ^ value;
    // `NONE` marks a mixed group, since no level or code is that large.
    if (differences) value = NONE;
    repeated[threadIdx.x] = value;
    __syncthreads();
    bool begins_run = size && (threadIdx.x == 0 || repeated[threadIdx.x - 1] != value);
    Scan<u32> run = block_rank(begins_run);
    if (begins_run) run_starts[run.before] = first;
    if (threadIdx.x == 0) run_starts[run.total] = lesser(count, tile + GROUP * THREADS);
    __syncthreads();

    u32 run_len = begins_run ? run_starts[run.before + 1] - first : 0;
    u32 header = differences ? (run_len + 7) / 8 << 1 | 1 : run_len << 1;
    u32 header_len = begins_run ? varint_len(header) : 0;
    u32 body_len = differences ? (size + 7) / 8 * bits : begins_run ? (bits + 7) / 8 : 0;
    Scan<u32> offset = block_scan(header_len + body_len);
    u8 *to = at<u8>(out + written + offset.before);
    for (u32 left = header_len; left > 0; left--, header >>= 7)
      *to++ = (header & 0x7F) | (left > 1) << 7;
    if (differences) pack_group(to, values + first, size, bits);
    else store_bytes(u64(to), value, body_len);
    written += offset.total;
  }
  return written;
}

inline u64 write_level_runs(u64 out, u64 levels, u32 count, u32 bits) {
  if (bits == 0) return 0;
  u64 len = write_runs(out + 4, at<u8>(levels), count, bits);
  if (threadIdx.x == 0) store_bytes(out, len, 4);
  return 4 + len;
}

inline u64 write_plain_strings(u64 out, const Leaf &leaf, Selection values) {
  u64 written = 0;
  for (u32 tile = 0; tile < values.count; tile += THREADS) {
    bool has_value = tile + threadIdx.x < values.count;
    Bytes bytes = has_value ? leaf.bytes(values[tile + threadIdx.x]) : Bytes{0, 0};
    Scan<u64> scan = block_scan<u64>(has_value ? 4ull + bytes.len : 0);
    if (has_value) store_bytes(out + written + scan.before, bytes.len, 4);
    copy_strings(out + written + scan.before + 4, bytes.address, bytes.len);
    written += scan.total;
  }
  return written;
}

inline u64 write_plain(u64 out, const Leaf &leaf, Selection values) {
  if (leaf.conversion == AS_STRINGS) return write_plain_strings(out, leaf, values);
  if (leaf.conversion == AS_BITS) {
    for (u32 first = 8 * threadIdx.x; first < values.count; first += 8 * THREADS) {
      u32 byte = 0;
      for (u32 bit = 0; bit < lesser(8u, values.count - first); bit++)
        byte |= leaf.stored_word(values[first + bit], 0) << bit;
      at<u8>(out)[first / 8] = byte;
    }
    return (values.count + 7) / 8;
  }
  u64 len = u64(values.count) * leaf.stored_width;
  if (leaf.conversion == AS_SAME && !values.indices)
    copy_bytes(out, leaf.bytes(values.first).address, len, threadIdx.x, THREADS);
  else
    for (u32 value = threadIdx.x; value < values.count; value += THREADS)
      leaf.store(values[value], out + u64(value) * leaf.stored_width, leaf.stored_width);
  return len;
}

inline void run(EncodePage &shared_task) {
  const EncodePage task = shared_task;
  u64 end = task.to;
  end += write_level_runs(end, task.repetitions, task.entries, task.repetition_bits);
  end += write_level_runs(end, task.definitions, task.entries, task.definition_bits);
  if (task.code_bits) {
    if (threadIdx.x == 0) *at<u8>(end) = task.code_bits;
    end += 1 + write_runs(end + 1, at<u32>(task.codes), task.values.count, task.code_bits);
  } else {
    end += write_plain(end, task.leaf, task.values);
  }
  if (threadIdx.x == 0) shared_task.len = end - task.to;
}
