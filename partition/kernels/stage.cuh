// Copies from global to shared memory, asynchronously on Ampere and later.
#pragma once

#include "warp.cuh"

// The block copies the aligned 16-byte words that hold the bytes, so the first byte lands at `to +
// from % 16`.
DEVICE void start_staging(u8 *to, u64 from, u32 bytes) {
  u32 words = divide_up(u32(from % 16) + bytes, 16u);
  from -= from % 16;
  for (u32 word = threadIdx.x; word < words; word += blockDim.x) {
#if __CUDA_ARCH__ >= 800
    u32 shared = __cvta_generic_to_shared(to + 16 * word);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(from + 16 * word)
                 : "memory");
#else
    reinterpret_cast<uint4 *>(to)[word] = load<uint4>(from + 16 * word);
#endif
  }
}

// Closes a batch of copies, which may be empty.
DEVICE void commit_staging() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for every batch but the last, and for the whole block.
DEVICE void await_staging() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group 1;" ::: "memory");
#endif
  __syncthreads();
}
