// Reads the values of an Arrow leaf array, and converts them to their Parquet physical type.
#pragma once

#include "bytes.cuh"

enum ToPhysical : u32 {
  AS_SAME,
  // Sign-extended, or truncated to the low bytes.
  AS_SIGNED,
  AS_UNSIGNED,
  AS_BIG_ENDIAN,
  AS_DAYS,
  MONTHS_AS_INTERVAL,
  DAY_TIME_AS_INTERVAL,
  MONTH_DAY_NANO_AS_INTERVAL,
  AS_BITS,
  AS_STRINGS,
  // The null type.
  AS_NOTHING,
};

// Reads a list's or a string's offset, relative to the array's `first` offset.
inline u64 load_offset(u64 offsets, u32 width, u64 first, u32 index) {
  return (width == 4 ? at<u32>(offsets)[index] : at<u64>(offsets)[index]) - first;
}

struct Leaf {
  u64 data, offsets, first_offset;
  // The bytes of a value or an offset in Arrow, and of a value in Parquet.
  u32 width, stored_width;
  u32 conversion, data_len;

  Bytes bytes(u32 index) const {
    if (conversion != AS_STRINGS) return {data + u64(index) * width, width};
    u64 start = load_offset(offsets, width, first_offset, index);
    return {data + start, u32(load_offset(offsets, width, first_offset, index + 1) - start)};
  }

  // Up to 8 bytes of the stored value, from `offset` on.
  u64 stored_word(u32 index, u32 offset) const {
    if (conversion == AS_BITS) return load_bit(data + index);
    Bytes value = bytes(index);
    u32 low = lesser(width, 8u);
    switch (conversion) {
    case AS_SIGNED:
      return sign_extended(load_bytes(value.address, low), low);
    case AS_UNSIGNED:
      return load_bytes(value.address, low);
    case AS_BIG_ENDIAN: {
      u64 word = 0;
      for (u32 byte = offset; byte < lesser(stored_width, offset + 8); byte++)
        word |= u64(at<u8>(value.address)[stored_width - 1 - byte]) << 8 * (byte - offset);
      return word;
    }
    case AS_DAYS:
      return *at<i64>(value.address) / 86400'000;
    case MONTHS_AS_INTERVAL:
      return offset ? 0 : *at<u32>(value.address);
    case DAY_TIME_AS_INTERVAL:
      return offset ? at<u32>(value.address)[1] : u64(*at<u32>(value.address)) << 32;
    case MONTH_DAY_NANO_AS_INTERVAL:
      return offset ? at<i64>(value.address)[1] / 1000'000 : *at<u64>(value.address);
    default:
      return load_bytes(value.address + offset, lesser(8u, value.len - offset));
    }
  }

  // Writes the first `len` bytes of the stored value.
  void store(u32 index, u64 to, u32 len) const {
    for (u32 offset = 0; offset < len; offset += 8)
      store_bytes(to + offset, stored_word(index, offset), lesser(8u, len - offset));
  }
};

// Which of a leaf's values a page holds: those that `indices` lists, or else `count` from `first`
// on.
struct Selection {
  u64 indices;
  u32 first, count;

  u32 operator[](u32 value) const { return indices ? at<u32>(indices)[value] : first + value; }
};

// Up to 8 bytes from `offset` on, as a number that sorts as they do.
inline u64 big_endian_word(Bytes bytes, u32 offset) {
  if (offset >= bytes.len) return 0;
  u64 word = load_bytes(bytes.address + offset, lesser(8u, bytes.len - offset));
  return u64(__byte_perm(word, 0, 0x0123)) << 32 | __byte_perm(word >> 32, 0, 0x0123);
}

// Compares lexicographically. The result is negative, zero or positive.
inline i32 compare_bytes(Bytes a, Bytes b) {
  if (a.address != b.address)
    for (u32 offset = 0; offset < lesser(a.len, b.len); offset += 8) {
      u64 left = big_endian_word(a, offset), right = big_endian_word(b, offset);
      if (left != right) return left < right ? -1 : 1;
    }
  return a.len < b.len ? -1 : a.len > b.len;
}
