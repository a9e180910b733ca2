// Decodes Parquet's RLE/bit-packing hybrid, which holds levels and dictionary indices.
#pragma once

#include "bytes.cuh"

struct Run {
  // Zero if the stream has ended or is damaged.
  u32 count;
  bool is_packed;
  // The repeated value, or the address of the bit-packed values.
  u64 content;
};

// Reads the next run, with at most `wanted` values. The last bit-packed run may be truncated after
// those.
inline Run next_run(Cursor &stream, u32 bits, u32 wanted) {
  u64 header = stream.varint(), size = lesser<u64>(header >> 1, NONE);
  Run run = {u32(lesser<u64>(header & 1 ? 8 * size : size, wanted)), bool(header & 1), 0};
  run.content = run.is_packed ? stream.take((u64(run.count) * bits + 7) / 8).address
                              : stream.number((bits + 7) / 8);
  if (!stream.is_ok) run.count = 0;
  return run;
}

// Calls `visit(index, value)` for the first `count` values, each on one thread of the block.
// Returns false if there are fewer. One thread reads the headers, and then all expand the runs.
template <class Visit> inline bool for_each_in_runs(Bytes bytes, u32 bits, u32 count, Visit visit) {
  constexpr u32 RUNS = 256;
  __shared__ u32 firsts[RUNS + 1], found;
  __shared__ u64 contents[RUNS];
  __shared__ bool is_packed[RUNS];
  Cursor stream(bytes);
  for (u32 done = 0; done < count;) {
    __syncthreads();
    if (threadIdx.x == 0) {
      u32 runs = 0, next = done;
      for (; runs < RUNS && next < count; runs++) {
        Run run = next_run(stream, bits, count - next);
        if (run.count == 0) {
          runs = 0;
          break;
        }
        firsts[runs] = next, contents[runs] = run.content, is_packed[runs] = run.is_packed;
        next += run.count;
      }
      firsts[runs] = next, found = runs;
    }
    __syncthreads();
    u32 runs = found, end = firsts[runs], run = 0;
    if (runs == 0) return false;
    for (u32 index = done + threadIdx.x; index < end; index += THREADS) {
      if (firsts[run + 1] <= index)
        run = first_where(run + 1, runs, [&](u32 run) { return firsts[run + 1] > index; });
      u64 content = contents[run];
      visit(index, is_packed[run] ? load_bits(content, u64(index - firsts[run]) * bits, bits)
                                  : u32(content));
    }
    done = end;
  }
  __syncthreads();
  return true;
}
