// Basic types, and scans and reductions over a warp or a block. Every thread of the warp or block
// must call those together.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

constexpr u32 WARP = 32;
constexpr u32 THREADS = 256;
constexpr u32 ALL_LANES = ~0u;
constexpr u32 NONE = ~0u;

// Why a task failed. `src/kernels/task_error.rs` has the same list, with the messages.
enum TaskError : u32 {
  NO_ERROR,
  BAD_CHECKSUM,
  BAD_COMPRESSION,
  BAD_LEVELS,
  BAD_VALUES,
  BAD_INDEX,
  BAD_TEXT,
  BAD_LIST_SIZE,
  BAD_DECIMAL,
  UNEXPECTED_NULL,
};

inline u32 lane_id() { return threadIdx.x % WARP; }
inline u32 warp_id() { return threadIdx.x / WARP; }
inline u32 lanes_below() { return (1u << lane_id()) - 1; }

template <class T> inline T lesser(T a, T b) { return a < b ? a : b; }
template <class T> inline T greater(T a, T b) { return a < b ? b : a; }

// An exclusive prefix sum: the sum over the threads before this one, and over all threads.
template <class T> struct Scan {
  T before, total;
};

template <class T> inline T warp_inclusive_sum(T value) {
#pragma unroll
  for (u32 step = 1; step < WARP; step *= 2) {
    T other = __shfl_up_sync(ALL_LANES, value, step);
    if (lane_id() >= step) value += other;
  }
  return value;
}

// Scans the warps' totals. Only the last lane's `warp_total` is used.
template <class T> inline Scan<T> scan_warps(T warp_total) {
  __shared__ T totals[WARP];
  __syncthreads();
  if (lane_id() == WARP - 1) totals[warp_id()] = warp_total;
  __syncthreads();
  Scan<T> scan = {0, 0};
  for (u32 warp = 0; warp < blockDim.x / WARP; warp++) {
    if (warp == warp_id()) scan.before = scan.total;
    scan.total += totals[warp];
  }
  return scan;
}

template <class T> inline Scan<T> block_scan(T value) {
  T inclusive = warp_inclusive_sum(value);
  Scan<T> scan = scan_warps(inclusive);
  return {scan.before + inclusive - value, scan.total};
}

template <class T> inline T block_sum(T value) { return block_scan(value).total; }

// Counts the threads before this one, and in all, whose flag is set.
inline Scan<u32> block_rank(bool flag) {
  u32 flags = __ballot_sync(ALL_LANES, flag);
  Scan<u32> scan = scan_warps<u32>(__popc(flags));
  return {scan.before + __popc(flags & lanes_below()), scan.total};
}

// `combine` must be commutative. Every thread gets the result.
template <class T, class Combine> inline T block_reduce(T value, Combine combine) {
  __shared__ T values[THREADS];
  __syncthreads();
  values[threadIdx.x] = value;
  for (u32 half = THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half)
      values[threadIdx.x] = combine(values[threadIdx.x], values[threadIdx.x + half]);
  }
  __syncthreads();
  return values[0];
}

// Runs `work` on the block's first thread, and gives every thread its result.
template <class Work> inline u32 on_one_thread(Work work) {
  __shared__ u32 result;
  __syncthreads();
  if (threadIdx.x == 0) result = work();
  __syncthreads();
  return result;
}

// A binary search for the first index in `low..high` for which `is_past` holds, or `high`.
template <class IsPast> inline u32 first_where(u32 low, u32 high, IsPast is_past) {
  while (low < high) {
    u32 middle = low + (high - low) / 2;
    if (is_past(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
