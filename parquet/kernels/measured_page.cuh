// The levels and values of a measured page. `MeasurePage` has validated all of this against the
// page's bytes, so later kernels check nothing again.
#pragma once

#include "bytes.cuh"

// A page's expanded levels, a byte of each kind for every entry. The entries `first..end` are those
// of the wanted rows.
struct PageLevels {
  // `definitions` is zero if every level is the maximum, and `repetitions` if the column has no
  // list.
  u64 definitions, repetitions;
  u32 first, end, max_definition, min_definition;

  u32 definition(u32 entry) const {
    return definitions ? at<u8>(definitions)[entry] : max_definition;
  }
  u32 repetition(u32 entry) const { return repetitions ? at<u8>(repetitions)[entry] : 0; }
};

enum Layout : u32 {
  // `width` bytes each.
  FIXED,
  // Byte `n` of every value is in stream `n`, and the streams are `stride` apart.
  SPLIT,
  // A bit each. Without `data`, the indices are the values.
  PACKED_BITS,
  // Value `n` is from `starts[n]` to `stride` bytes before `starts[n + 1]`.
  VARIABLE,
};

// A page's non-null values. Those of the wanted rows are `first..first + count`.
struct PageValues {
  // With `indices`, `data` and `starts` are the dictionary's.
  u64 data, starts, indices;
  u32 layout, width, stride, first, count, data_len;

  u32 position(u32 value) const { return indices ? at<u32>(indices)[value] : value; }

  Bytes bytes(u32 position) const {
    if (layout == VARIABLE) {
      u32 start = at<u32>(starts)[position];
      return {data + start, at<u32>(starts)[position + 1] - stride - start};
    }
    return {data + u64(position) * (layout == SPLIT ? 1 : width), width};
  }

  // 1 to 8 bytes of a value, from `offset` on.
  u64 load(Bytes value, u32 offset, u32 len) const {
    if (layout != SPLIT) return load_bytes(value.address + offset, len);
    u64 number = 0;
    for (u32 byte = 0; byte < len; byte++)
      number |= u64(at<u8>(value.address)[u64(offset + byte) * stride]) << 8 * byte;
    return number;
  }
};
