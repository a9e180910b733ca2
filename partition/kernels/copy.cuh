// Copies bytes, bits and offsets between addresses of any alignment.
#pragma once

#include "warp.cuh"

// Loads the 16 bytes at `address`, of which only those in [first, end) need be right. It reads only
// the aligned words that hold some of those.
DEVICE uint4 load_unaligned(u64 address, u32 first = 0, u32 end = 16) {
  u32 misalign = address % 16;
  uint4 low{}, high{};
  if (misalign + first < 16) low = load<uint4>(address - misalign);
  if (misalign + end > 16) high = load<uint4>(address - misalign + 16);
  u32 w[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (u32 k = 0; k < 6; k++) w[k] = misalign & 8 ? w[k + 2] : w[k];
#pragma unroll
  for (u32 k = 0; k < 5; k++) w[k] = misalign & 4 ? w[k + 1] : w[k];
  u32 shift = 8 * misalign;
  return {__funnelshift_r(w[0], w[1], shift), __funnelshift_r(w[1], w[2], shift),
          __funnelshift_r(w[2], w[3], shift), __funnelshift_r(w[3], w[4], shift)};
}

// Copies bytes with the whole warp, in 16-byte words that are aligned at the destination.
DEVICE void warp_copy_bytes(u64 to, u64 from, u32 bytes) {
  constexpr u32 BATCH = 4;
  u32 head = min(bytes, u32(-to % 16)), words = (bytes - head) / 16, lane = lane_index();
  u32 edge = lane < 16 ? lane : head + 16 * words + lane - 16;
  bool has_edge = edge < (lane < 16 ? head : bytes);
  u8 edge_byte = has_edge ? load<u8>(from + edge) : 0;
  for (u32 first = lane; first < words; first += BATCH * WARP) {
    uint4 batch[BATCH];
#pragma unroll
    for (u32 k = 0; k < BATCH; k++)
      batch[k] = load_unaligned(from + head + 16 * min(first + k * WARP, words - 1));
#pragma unroll
    for (u32 k = 0; k < BATCH; k++)
      if (first + k * WARP < words) store_at(to + head, first + k * WARP, batch[k]);
  }
  if (has_edge) store(to + edge, edge_byte);
}

// Copies bits between bit addresses. Of the threads that share the copy, this one takes the words
// `first`, `first + step` and so on. Partial words are written atomically, because their other bits
// may belong to another copy.
DEVICE void copy_bits(u64 to, u64 from, u32 count, u32 first, u32 step) {
  u32 misalign = to % 32, words = count == 0 ? 0 : divide_up(misalign + count, 32u);
  for (u32 word = first; word < words; word += step) {
    u32 begin = word == 0 ? misalign : 0, end = min(32u, misalign + count - 32 * word);
    u64 bit = from + (32 * word + begin - misalign);
    u32 low = load<u32>(bit / 32 * 4);
    u32 high = bit % 32 + end - begin > 32 ? load<u32>(bit / 32 * 4 + 4) : 0;
    u32 mask = low_bits(end - begin) << begin,
        bits = __funnelshift_r(low, high, bit) << begin & mask;
    u64 out = (to / 32 + word) * 4;
    if (mask == ~0u) {
      store(out, bits);
    } else {
      clear_bits(out, mask & ~bits);
      set_bits(out, bits);
    }
  }
}

// Copies offsets and adds `shift` to each. Reads the low 4 bytes of entries `from_width` apart.
template <typename Out>
DEVICE void copy_offsets(u64 to, u64 from, u32 from_width, u32 count, Out shift, u32 first,
                         u32 step) {
  constexpr u32 BATCH = 8;
  for (; first < count; first += BATCH * step) {
    u32 batch[BATCH];
#pragma unroll
    for (u32 k = 0; k < BATCH; k++)
      batch[k] = load<u32>(from + u64(min(first + k * step, count - 1)) * from_width);
#pragma unroll
    for (u32 k = 0; k < BATCH; k++)
      if (first + k * step < count) store_at<Out>(to, first + k * step, batch[k] + shift);
  }
}
