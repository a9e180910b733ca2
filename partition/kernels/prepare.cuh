// Writes each part's header, leading zero offsets and padding. It also sets every bit of its
// bitmaps, so that the scatter has only to clear some.
#pragma once

#include "layout.cuh"

constexpr u32 PREPARE_THREADS = 256;

// Where one section's offsets buffers and bitmaps start, and where the section ends.
struct SectionGeometry {
  BufferPosition offsets;
  u64 offset_buffers;
  BufferPosition bitmaps;
  u64 bitmap_buffers;
  BufferPosition end;
  u64 count_multiple;
};

struct Prepare {
  u64 destinations, geometries;
  // Each section has `all_bins` destinations, and only the first `parts` are prepared.
  u32 all_bins, parts, sections, header_bytes;
};

// A warp per section of a part. The blocks along y divide its bitmaps among them.
KERNEL(PREPARE_THREADS, 4) prepare(ARGUMENT Prepare a) {
  u64 warp = u64(blockIdx.x) * (PREPARE_THREADS / WARP) + warp_index();
  u32 part = warp % a.parts, section = warp / a.parts, lane = lane_index();
  if (section >= a.sections) return;
  const Destination *destinations = at<const Destination>(a.destinations) + part;
  Destination rows = destinations[0], destination = destinations[u64(section) * a.all_bins];
  if (rows.count == 0) return;
  const SectionGeometry &geometry = at<const SectionGeometry>(a.geometries)[section];

  u32 *bitmaps = at<u32>(destination.address + geometry.bitmaps.in_part(destination.count));
  u32 words = u32(geometry.bitmap_buffers) * divide_up(destination.count, 32u);
  for (u32 word = blockIdx.y * WARP + lane; word < words; word += gridDim.y * WARP)
    bitmaps[word] = ~0u;
  if (blockIdx.y > 0) return;

  u32 *offsets = at<u32>(destination.address + geometry.offsets.in_part(destination.count));
  for (u32 index = lane; index < geometry.offset_buffers; index += WARP)
    offsets[index * (destination.count + 1)] = 0;
  u64 end = destination.address + geometry.end.in_part(destination.count);
  if (lane < -end % 16) at<u8>(end)[lane] = 0;

  u32 *header = at<u32>(rows.address - a.header_bytes);
  if (lane == 0) header[1 + section] = destination.count;
  if (lane == 1 && section == 0) header[0] = part;
  if (section == 0 && 1 + a.sections + lane < a.header_bytes / 4) header[1 + a.sections + lane] = 0;
}
