// Verifies a page's CRC-32. Each thread computes the CRC of a slice, and shifts it past the bytes
// that follow, so that XOR combines them.
#pragma once

#include "bytes.cuh"

struct CheckPage {
  u64 data;
  u32 len, expected;
  u32 error, padding;
};

// Polynomials have their lowest power in the highest bit.
inline u32 times_x(u32 a) { return a >> 1 ^ (a & 1 ? 0xEDB88320 : 0); }

inline u32 polynomial_product(u32 a, u32 b) {
  u32 product = 0;
  for (; b; b <<= 1, a = times_x(a))
    if (b >> 31) product ^= a;
  return product;
}

inline void run(CheckPage &task) {
  __shared__ u32 table[256];
  static_assert(THREADS == 256);
  u32 entry = threadIdx.x;
  for (u32 bit = 0; bit < 8; bit++) entry = times_x(entry);
  table[threadIdx.x] = entry;
  __syncthreads();

  u32 len = task.len, share = len / THREADS + 1, sum = ~0u;
  u32 begin = lesser(len, threadIdx.x * share), end = lesser(len, begin + share);
  for (u32 done = begin; done < end; done += 8) {
    u32 count = lesser(8u, end - done);
    u64 word = load_bytes(task.data + done, count);
    for (; count; count--, word >>= 8) sum = table[(sum ^ word) & 0xFF] ^ sum >> 8;
  }
  sum = ~sum;
  constexpr u32 X_TO_THE_8 = 1u << 23;
  for (u32 after = len - end, power = X_TO_THE_8; after; after >>= 1) {
    if (after & 1) sum = polynomial_product(sum, power);
    power = polynomial_product(power, power);
  }
  sum = block_reduce(sum, [](u32 a, u32 b) { return a ^ b; });
  if (threadIdx.x == 0 && sum != task.expected) task.error = BAD_CHECKSUM;
}
