// Executes LZ77 literals and copies with a whole thread block, for Snappy and Zstandard.
//
// Each byte of output gets a cell in shared memory. Copies of bytes that are not written yet are
// resolved among the cells, by pointer jumping.
#pragma once

#include "bytes.cuh"

struct Decompression {
  u64 from, to;
  u32 from_len, to_len;
  u32 error, padding;
};

namespace lz77 {

constexpr u32 CELLS_PER_THREAD = 16;
constexpr u32 CELLS = CELLS_PER_THREAD * THREADS;
// A cell with this bit holds the index of the cell that it copies. Any other holds a byte of
// output.
constexpr u32 PENDING = 0x8000;
constexpr u32 IS_LITERAL = 1u << 31;

// A batch of tags in shared memory. A tag is a literal or a copy, and none is empty.
template <u32 CAPACITY> struct Tags {
  // Where each tag's output begins, and a copy's distance or a literal's position.
  u32 starts[CAPACITY + 1], sources[CAPACITY];
  u16 cells[CELLS];
};

// A thread's cells are strided, so that the threads of a warp use different banks.
inline u32 cell_of(u32 byte) { return byte % CELLS_PER_THREAD * THREADS + byte / CELLS_PER_THREAD; }

// Writes up to `CELLS` bytes of the tags' output, from `origin` on. `out + origin` is aligned, and
// so `origin` may be negative.
template <u32 CAPACITY>
inline void write_cells(Tags<CAPACITY> &tags, u32 count, u64 literals, u64 out, i32 origin) {
  i32 total = tags.starts[count], first = origin + i32(threadIdx.x * CELLS_PER_THREAD);
  i32 unwritten = greater(origin, 0);
  u32 tag = first_where(1, count, [&](u32 tag) { return i32(tags.starts[tag]) > first; }) - 1;
  u32 cells[CELLS_PER_THREAD];
  bool is_pending = false;
  // Nothing here uses a loaded byte, so all the loads are in flight at once.
#pragma unroll
  for (u32 cell = 0; cell < CELLS_PER_THREAD; cell++) {
    i32 byte = first + cell;
    bool is_output = byte >= 0 && byte < total;
    tag += is_output && i32(tags.starts[tag + 1]) <= byte;
    bool is_literal = tags.sources[tag] & IS_LITERAL;
    u32 source = tags.sources[tag] & ~IS_LITERAL;
    i32 original = byte - i32(source);
    bool waits = is_output && !is_literal && original >= unwritten;
    u64 from = is_literal ? literals + source + (byte - tags.starts[tag]) : out + original;
    cells[cell] = waits ? PENDING | cell_of(original - origin) : 0;
    if (is_output && !waits) cells[cell] = *at<u8>(from);
    is_pending |= waits;
  }
  for (;;) {
#pragma unroll
    for (u32 cell = 0; cell < CELLS_PER_THREAD; cell++)
      tags.cells[cell * THREADS + threadIdx.x] = cells[cell];
    __syncthreads();
    if (is_pending) {
      u32 any = 0;
#pragma unroll
      for (u32 cell = 0; cell < CELLS_PER_THREAD; cell++) {
        if (cells[cell] >= PENDING) cells[cell] = tags.cells[cells[cell] - PENDING];
        any |= cells[cell];
      }
      is_pending = any >= PENDING;
    }
    if (!__syncthreads_or(is_pending)) break;
  }
  if (first >= 0 && first + i32(CELLS_PER_THREAD) <= total) {
    u64 words[2] = {0, 0};
#pragma unroll
    for (u32 cell = 0; cell < CELLS_PER_THREAD; cell++)
      words[cell / 8] |= u64(cells[cell]) << 8 * (cell % 8);
    at<u64>(out + first)[0] = words[0];
    at<u64>(out + first)[1] = words[1];
  } else {
#pragma unroll
    for (i32 cell = 0; cell < i32(CELLS_PER_THREAD); cell++)
      if (first + cell >= 0 && first + cell < total) at<u8>(out)[first + cell] = cells[cell];
  }
  __syncthreads();
}

// Returns the bytes written. A literal may lie in the output buffer, at or after the position that
// it is copied to.
template <u32 CAPACITY> inline u32 execute(Tags<CAPACITY> &tags, u32 count, u64 literals, u64 out) {
  i32 total = tags.starts[count];
  for (i32 origin = -i32(out % CELLS_PER_THREAD); origin < total; origin += CELLS)
    write_cells(tags, count, literals, out, origin);
  return total;
}

} // namespace lz77
