// Finds where variable-length items begin in a window of bytes, when each item, or link, begins
// where the previous one ends.
//
// That looks serial. Here every byte is parsed as if a link began at it, and pointer jumping finds
// the links that the chain from the first one reaches.
#pragma once

#include "block.cuh"

namespace chain {

// A warp works on this many segments, each with a byte for each lane.
constexpr u32 SEGMENTS = 8;
constexpr u32 WARP_BYTES = SEGMENTS * WARP;
constexpr u32 WINDOW = SEGMENTS * THREADS;

struct Link {
  // From 1 to `WINDOW`.
  u32 len;
  // Whether it goes into `positions` if the chain reaches it.
  bool is_listed;
};

struct Shared {
  // For each byte, the first position past its warp's bytes that a chain from it reaches.
  u16 exits[WINDOW];
  // The positions of the listed links that the chain reaches, in order.
  u16 positions[WINDOW / 2];
};

// Follows the chain from `entry`, fills `positions`, and returns how many there are. Whole warps
// call `link_at` for a segment's bytes. No chain may have more than 16 links in one segment.
template <class LinkAt> inline u32 follow(Shared &shared, u32 entry, LinkAt link_at) {
  u32 base = warp_id() * WARP_BYTES, visited[SEGMENTS], exits[SEGMENTS];
#pragma unroll
  for (u32 left = SEGMENTS; left > 0; left--) {
    u32 segment = left - 1, begin = base + segment * WARP, position = begin + lane_id();
    Link link = link_at(position);
    u32 next = lane_id() + link.len, links = u32(link.is_listed) << lane_id();
#pragma unroll
    for (u32 hops = 1; hops < WARP / 2; hops *= 2) {
      u32 their_links = __shfl_sync(ALL_LANES, links, next % WARP);
      u32 their_next = __shfl_sync(ALL_LANES, next, next % WARP);
      if (next < WARP) links |= their_links, next = their_next;
    }
    visited[segment] = links;
    u32 exit = exits[segment] = begin + next;
    shared.exits[position] = exit < base + WARP_BYTES ? shared.exits[exit] : exit;
    __syncwarp();
  }
  __syncthreads();

  u32 count = 0;
  while (entry < base) entry = shared.exits[entry];
#pragma unroll
  for (u32 segment = 0; segment < SEGMENTS; segment++) {
    u32 links = __shfl_sync(ALL_LANES, visited[segment], entry % WARP);
    u32 exit = __shfl_sync(ALL_LANES, exits[segment], entry % WARP);
    bool is_entered = entry < base + (segment + 1) * WARP;
    visited[segment] = is_entered ? links : 0;
    if (is_entered) entry = exit;
    count += __popc(visited[segment]);
  }
  Scan<u32> scan = scan_warps(count);
#pragma unroll
  for (u32 segment = 0; segment < SEGMENTS; segment++) {
    if (visited[segment] >> lane_id() & 1)
      shared.positions[scan.before + __popc(visited[segment] & lanes_below())] =
          base + segment * WARP + lane_id();
    scan.before += __popc(visited[segment]);
  }
  __syncthreads();
  return scan.total;
}

} // namespace chain
