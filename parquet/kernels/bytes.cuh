// Unaligned loads, stores and copies. They touch only aligned words that hold a wanted byte.
#pragma once

#include "block.cuh"

template <class T> inline T *at(u64 address) { return reinterpret_cast<T *>(address); }

// Loads 1 to 8 bytes as a little-endian number.
inline u64 load_bytes(u64 address, u32 len) {
  u32 skip = address % 8;
  const u64 *words = at<u64>(address - skip);
  u64 value = words[0] >> 8 * skip;
  if (skip + len > 8) value |= words[1] << (64 - 8 * skip);
  return value & ~0ull >> (64 - 8 * len);
}

inline u32 load_u32(u64 address) {
  u32 skip = address % 4;
  const u32 *words = at<u32>(address - skip);
  return __funnelshift_r(words[0], skip ? words[1] : 0, 8 * skip);
}

// Loads 0 to 32 bits, packed from the lowest bit of each byte up.
inline u32 load_bits(u64 address, u64 first_bit, u32 bits) {
  if (bits == 0) return 0;
  u32 skip = first_bit % 8;
  return load_bytes(address + first_bit / 8, (skip + bits + 7) / 8) >> skip & ~0u >> (32 - bits);
}

// A bit address is eight times the address of the bit's byte, plus its index in that byte.
inline bool load_bit(u64 bit_address) { return *at<u8>(bit_address / 8) >> bit_address % 8 & 1; }

inline u64 sign_extended(u64 value, u32 bytes) {
  return i64(value << (64 - 8 * bytes)) >> (64 - 8 * bytes);
}

// Stores the low 1 to 8 bytes of `value`.
inline void store_bytes(u64 address, u64 value, u32 len) {
  if (len == 8 && address % 8 == 0) *at<u64>(address) = value;
  else if (len == 4 && address % 4 == 0) *at<u32>(address) = value;
  else
    for (u32 byte = 0; byte < len; byte++) at<u8>(address)[byte] = value >> 8 * byte;
}

// Does one thread's part of a copy that `threads` threads share.
inline void copy_bytes(u64 to, u64 from, u64 len, u32 thread, u32 threads) {
  u64 head = lesser(len, -to % 8), words = (len - head) / 8;
  for (u64 byte = thread; byte < head; byte += threads) at<u8>(to)[byte] = at<u8>(from)[byte];
  // Loading several words before the first store keeps more of them in flight.
  constexpr u32 AHEAD = 4;
  for (u64 word = thread; word < words; word += AHEAD * threads) {
    u64 loaded[AHEAD];
#pragma unroll
    for (u32 step = 0; step < AHEAD; step++)
      if (word + step * threads < words)
        loaded[step] = load_bytes(from + head + 8 * (word + step * threads), 8);
#pragma unroll
    for (u32 step = 0; step < AHEAD; step++)
      if (word + step * threads < words) at<u64>(to + head)[word + step * threads] = loaded[step];
  }
  for (u64 byte = head + 8 * words + thread; byte < len; byte += threads)
    at<u8>(to)[byte] = at<u8>(from)[byte];
}

// Copies a string for each lane. The whole warp must call this, and copies long strings together.
inline void copy_strings(u64 to, u64 from, u32 len) {
  constexpr u32 LONGEST_ALONE = 64;
  if (len <= LONGEST_ALONE) copy_bytes(to, from, len, 0, 1);
  for (u32 left = __ballot_sync(ALL_LANES, len > LONGEST_ALONE); left; left &= left - 1) {
    u32 owner = __ffs(left) - 1;
    u64 dst = __shfl_sync(ALL_LANES, to, owner), src = __shfl_sync(ALL_LANES, from, owner);
    copy_bytes(dst, src, __shfl_sync(ALL_LANES, len, owner), lane_id(), WARP);
  }
}

struct Bytes {
  u64 address;
  u32 len;
};

// The whole block calls this.
inline void fill_bytes(Bytes bytes, u8 value) {
  for (u32 byte = threadIdx.x; byte < bytes.len; byte += THREADS)
    at<u8>(bytes.address)[byte] = value;
}

// Reads from the front of a byte range. `is_ok` becomes false once a read passes its end.
struct Cursor {
  u64 address;
  u32 left;
  bool is_ok;

  Cursor(Bytes bytes) : address(bytes.address), left(bytes.len), is_ok(true) {}

  Bytes take(u64 len) {
    if (len > left) {
      is_ok = false;
      len = left = 0;
    }
    address += len;
    left -= len;
    return {address - len, u32(len)};
  }

  // Reads a little-endian number of 0 to 8 bytes.
  u64 number(u32 len) {
    Bytes bytes = take(len);
    return bytes.len ? load_bytes(bytes.address, len) : 0;
  }

  u64 varint() {
    u64 value = 0;
    for (u32 shift = 0; shift < 64; shift += 7) {
      u64 digit = number(1);
      value |= (digit & 0x7F) << shift;
      if (digit < 0x80) return value;
    }
    is_ok = false;
    return 0;
  }

  u64 zigzag() {
    u64 value = varint();
    return value >> 1 ^ -(value & 1);
  }

  Bytes rest() const { return {address, left}; }
};

struct CopyRange {
  u64 from, to, len;
};

inline void run(const CopyRange &task) {
  copy_bytes(task.to, task.from, task.len, threadIdx.x, THREADS);
}
