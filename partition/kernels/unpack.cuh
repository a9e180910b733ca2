// Copies parts into tables. `src/unpack/job.rs` has the same structs, and says what they mean.
#pragma once

#include "copy.cuh"
#include "layout.cuh"

constexpr u32 UNPACK_THREADS = 128;
// What a warp moves at once, if the values are not wider.
constexpr u32 SPAN_BYTES = 4096;

struct JobSection {
  u32 first_lane, lane_count, granule, elements_per_task;
};

struct JobLane {
  Position in_part, in_table;
  u32 width, child;
};

struct Piece {
  u64 part_section, table_section, table_count, first;
  u32 part_count, skip, count, tag;

  DEVICE u32 section() const { return tag & 0x7FFFFFFF; }
  DEVICE bool leads() const { return tag >> 31; }
};

struct Task {
  u32 piece, first;
};

struct Job {
  u64 sections, lanes, pieces, tasks, section_count, task_count;
};

// The warp copies `count` of the piece's elements after the first `done`.
DEVICE void copy_span(const JobLane &lane, const Piece &piece, const Piece *part, u32 granule,
                      u32 done, u32 count) {
  u64 from = piece.part_section + lane.in_part.in_part(piece.part_count),
      first = piece.first + done;
  u32 skip = piece.skip + done;
  u64 elements = (piece.table_count + granule - 1) & ~u64(granule - 1);
  u64 to =
      piece.table_section + lane.in_table.at(elements, divide_up(piece.table_count, 128ull) * 16);
  if (lane.width == 0) return copy_bits(8 * to + first, 8 * from + skip, count, lane_index(), WARP);
  if (lane.child == 0)
    return warp_copy_bytes(to + first * lane.width, from + skip * lane.width, count * lane.width);

  // An element's span writes its end. The table's leading zero falls to its first part.
  u32 lead = !(piece.leads() && done == 0);
  u64 shift = part[lane.child].first - part[lane.child].skip;
  to += (first + lead) * lane.width, from += 4 * (skip + lead), count += 1 - lead;
  if (lane.width == 4) copy_offsets<u32>(to, from, 4, count, shift, lane_index(), WARP);
  else copy_offsets<u64>(to, from, 4, count, shift, lane_index(), WARP);
}

// A block per task. Its warps take the spans of all the lanes in turn.
KERNEL(UNPACK_THREADS, 8) unpack(ARGUMENT Job job) {
  constexpr u32 WARPS = UNPACK_THREADS / WARP;
  Task task = at<const Task>(job.tasks)[blockIdx.x];
  const Piece *own = at<const Piece>(job.pieces) + task.piece;
  Piece piece = *own;
  JobSection section = at<const JobSection>(job.sections)[piece.section()];
  u32 count = min(section.elements_per_task, piece.count - task.first), turn = warp_index();
  for (u32 index = 0; index < section.lane_count; index++) {
    const JobLane &lane = at<const JobLane>(job.lanes)[section.first_lane + index];
    u32 span = lane.width == 0 ? SPAN_BYTES : max(SPAN_BYTES / lane.width, 1u);
    u32 spans = max(divide_up(count, span), 1u);
    for (; turn < spans; turn += WARPS)
      copy_span(lane, piece, own - piece.section(), section.granule, task.first + turn * span,
                min(span, count - turn * span));
    turn -= spans;
  }
}
