// Decodes a page's levels into its part of one Arrow array's validity bitmap and list offsets.
#pragma once

#include "measured_page.cuh"

struct DecodeStructure {
  PageLevels levels;
  u64 validity, offsets, first, first_item;
  u32 list_size;
  u8 depth, element_level, valid_level, item_level;
  u32 offset_width, is_last, error, padding;
};

inline void run(DecodeStructure &shared_task) {
  const DecodeStructure task = shared_task;
  u64 element = task.first, item = task.first_item;
  bool is_uneven = false;
  auto store_offset = [&](u64 element, u64 item) {
    store_bytes(task.offsets + element * task.offset_width, item, task.offset_width);
    is_uneven |= task.list_size && item != element * task.list_size;
  };
  // A thread takes several entries, since in long lists most entries begin no element.
  constexpr u32 PER_THREAD = 8;
  for (u32 tile = task.levels.first; tile < task.levels.end; tile += PER_THREAD * THREADS) {
    u32 elements = 0, items = 0, nulls = 0;
#pragma unroll
    for (u32 step = 0; step < PER_THREAD; step++) {
      u32 entry = tile + threadIdx.x * PER_THREAD + step;
      if (entry >= task.levels.end) break;
      u32 repetition = task.levels.repetition(entry), definition = task.levels.definition(entry);
      elements |= (repetition <= task.depth && definition >= task.element_level) << step;
      items |= (repetition <= task.depth + 1u && definition >= task.item_level) << step;
      nulls |= (definition < task.valid_level) << step;
    }
    Scan<u32> scan = block_scan<u32>(__popc(elements) | __popc(items) << 16);
    u64 index = element + (scan.before & 0xFFFF);
    for (u32 left = elements; left; left &= left - 1, index++) {
      u32 bit = left & -left;
      if (task.validity && nulls & bit)
        atomicAnd(at<u32>(task.validity) + index / 32, ~(1u << index % 32));
      if (task.offsets) store_offset(index, item + (scan.before >> 16) + __popc(items & (bit - 1)));
    }
    element += scan.total & 0xFFFF, item += scan.total >> 16;
  }
  if (task.offsets && task.is_last && threadIdx.x == 0) store_offset(element, item);
  if (__syncthreads_or(is_uneven) && threadIdx.x == 0) shared_task.error = BAD_LIST_SIZE;
}
