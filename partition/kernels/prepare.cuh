// Writes what surrounds the rows of each part: header, leading offsets and padding. It also sets
// every bit, so that the scatter has only to clear some.
#pragma once

#include "layout.cuh"

constexpr u32 PREPARE_THREADS = 256;

// The landmarks of one section.
struct Outline {
  Position offsets;
  u64 offset_lanes;
  Position bitmaps;
  u64 bitmap_lanes;
  Position end;
  u64 granule;
};

struct Prepare {
  u64 places, outlines;
  // Only the first `parts` of each section's `targets` places are prepared.
  u32 targets, parts, sections, header_bytes;
};

// A warp per section of a part. Those along y share its bitmaps.
KERNEL(PREPARE_THREADS, 4) prepare(ARGUMENT Prepare a) {
  u64 warp = u64(blockIdx.x) * (PREPARE_THREADS / WARP) + warp_index();
  u32 part = warp % a.parts, section = warp / a.parts, lane = lane_index();
  if (section >= a.sections) return;
  const Place *places = at<const Place>(a.places) + part;
  Place rows = places[0], place = places[u64(section) * a.targets];
  if (rows.count == 0) return;
  const Outline &outline = at<const Outline>(a.outlines)[section];

  u32 *bitmaps = at<u32>(place.address + outline.bitmaps.in_part(place.count));
  u32 words = u32(outline.bitmap_lanes) * divide_up(place.count, 32u);
  for (u32 word = blockIdx.y * WARP + lane; word < words; word += gridDim.y * WARP)
    bitmaps[word] = ~0u;
  if (blockIdx.y > 0) return;

  u32 *offsets = at<u32>(place.address + outline.offsets.in_part(place.count));
  for (u32 index = lane; index < outline.offset_lanes; index += WARP)
    offsets[index * (place.count + 1)] = 0;
  u64 end = place.address + outline.end.in_part(place.count);
  if (lane < -end % 16) at<u8>(end)[lane] = 0;

  u32 *header = at<u32>(rows.address - a.header_bytes);
  if (lane == 0) header[1 + section] = place.count;
  if (lane == 1 && section == 0) header[0] = part;
  if (section == 0 && 1 + a.sections + lane < a.header_bytes / 4) header[1 + a.sections + lane] = 0;
}
