// Computes a page's repetition and definition levels from the Arrow arrays above its leaf. It also
// lists the page's non-null values, and finds their size and bounds.
#pragma once

#include "encode_bounds.cuh"

// The rows, and the items of as many nested lists as a type can have.
constexpr u32 MAX_DEPTHS = 66;

// One of the nested arrays on the path from a column to a leaf.
struct Node {
  u64 validity, offsets, first_offset;
  // For a list, scratch that gets the page's count of entries up to and including each element.
  u64 ends;
  u32 offset_width, is_optional;

  bool is_null(u32 index) const { return is_optional && validity && !load_bit(validity + index); }
  u32 offset(u32 index) const { return load_offset(offsets, offset_width, first_offset, index); }
};

struct EncodeLevels {
  Leaf leaf;
  u64 nodes, definitions, repetitions;
  Selection values;
  u64 keys, key_codes;
  u32 key_width, key_count, node_count, first_row, rows, order;
  u32 min_decimal[8], max_decimal[8];
  u64 string_bytes;
  u32 checks_decimals, entries, error, padding;
  Bound bounds[2];
};

// The page's elements at each depth of lists.
struct Depths {
  u32 count, firsts[MAX_DEPTHS], ends[MAX_DEPTHS];
  // Null for the last depth, whose elements are one entry each.
  const u32 *entry_ends[MAX_DEPTHS];

  u32 entries_before(u32 depth, u32 element) const {
    if (!entry_ends[depth] || element == firsts[depth]) return element - firsts[depth];
    return entry_ends[depth][element - 1];
  }

  // The element, among `low..high`, that an entry of this depth belongs to.
  u32 element_of(u32 depth, u32 entry, u32 low, u32 high) const {
    const u32 *counts = entry_ends[depth];
    if (!counts) return firsts[depth] + entry;
    return first_where(low, high - 1, [&](u32 element) { return counts[element] > entry; });
  }
};

inline void find_depths(const Node *nodes, u32 node_count, u32 first, u32 end, Depths &depths) {
  u32 depth = 0;
  for (const Node *node = nodes; node < nodes + node_count; node++) {
    if (!node->offsets) continue;
    depths.firsts[depth] = first, depths.ends[depth] = end;
    depths.entry_ends[depth++] = at<u32>(node->ends);
    first = node->offset(first), end = node->offset(end);
  }
  depths.firsts[depth] = first, depths.ends[depth] = end, depths.entry_ends[depth] = nullptr;
  depths.count = depth + 1;
}

// Fills each list's `ends`, from the innermost list out. A null or empty list is one entry,
// whatever lies under it.
inline void count_entries(const Node *nodes, u32 node_count, const Depths &depths) {
  u32 depth = depths.count - 1;
  for (i32 list = node_count - 1; list >= 0; list--) {
    const Node node = nodes[list];
    if (!node.offsets) continue;
    depth--;
    u32 total = 0;
    for (u32 tile = depths.firsts[depth]; tile < depths.ends[depth]; tile += THREADS) {
      u32 element = tile + threadIdx.x, entries = 0;
      if (element < depths.ends[depth]) {
        bool is_null = node.is_null(element);
        for (i32 above = list - 1; above >= 0 && !nodes[above].offsets; above--)
          is_null |= nodes[above].is_null(element);
        entries = depths.entries_before(depth + 1, node.offset(element + 1)) -
                  depths.entries_before(depth + 1, node.offset(element));
        if (is_null || entries == 0) entries = 1;
      }
      Scan<u32> scan = block_scan(entries);
      if (entries) at<u32>(node.ends)[element] = total + scan.before + entries;
      total += scan.total;
    }
    __syncthreads();
  }
}

struct Entry {
  // `element` is the leaf's, or `NONE` if the entry ends above it.
  u32 definition, repetition, element;
};

// Follows an entry down the nodes to find its levels. The last node, the leaf, is left to the
// caller.
inline Entry trace_entry(const Node *nodes, u32 node_count, const Depths &depths, u32 entry) {
  u32 definition = 0, repetition = 0, depth = 0;
  u32 element = depths.element_of(0, entry, depths.firsts[0], depths.ends[0]);
  for (const Node *node = nodes; node + 1 < nodes + node_count; node++) {
    if (node->is_null(element)) return {definition, repetition, NONE};
    definition += node->is_optional;
    if (!node->offsets) continue;
    u32 low = node->offset(element), high = node->offset(element + 1);
    if (low == high) return {definition, repetition, NONE};
    entry += depths.entries_before(depth + 1, low) - depths.entries_before(depth, element);
    definition++, depth++;
    element = depths.element_of(depth, entry, low, high);
    if (element != low) repetition = depth;
  }
  return {definition, repetition, element};
}

// An element's index among the leaf's values or dictionary entries, or `NONE` for a null.
inline u32 value_of(const EncodeLevels &task, const Node &leaf, u32 element) {
  if (leaf.is_null(element) || task.leaf.conversion == AS_NOTHING) return NONE;
  if (!task.keys) return element;
  u64 key = load_bytes(task.keys + u64(element) * task.key_width, task.key_width);
  return key < task.key_count ? at<u32>(task.key_codes)[key] : NONE;
}

// Writes the levels and the values' indices, and returns the selection of the page's non-null
// values.
inline Selection write_levels(EncodeLevels &task, const Depths &depths) {
  const Node *nodes = at<Node>(task.nodes), leaf = nodes[task.node_count - 1];
  u32 last = depths.count - 1, entries = depths.entries_before(0, depths.ends[0]);
  Selection all = {0, depths.firsts[last], depths.ends[last] - depths.firsts[last]};
  // A page has no more entries than it has elements at all depths, so parts that start at the sum
  // of the first elements do not overlap.
  u64 start = 0;
  for (u32 depth = 0; depth <= last; depth++) start += depths.firsts[depth];
  u8 *definitions = task.definitions ? at<u8>(task.definitions + start) : nullptr;
  u8 *repetitions = task.repetitions ? at<u8>(task.repetitions + start) : nullptr;
  u32 *indices = task.values.indices ? at<u32>(task.values.indices) + all.first : nullptr;
  u32 count = 0, node_count = task.node_count;
  bool has_unexpected_null = false;
  for (u32 tile = 0; indices && tile < entries; tile += THREADS) {
    u32 index = tile + threadIdx.x, value = NONE;
    if (index < entries) {
      Entry entry = trace_entry(nodes, node_count, depths, index);
      if (entry.element != NONE) value = value_of(task, leaf, entry.element);
      has_unexpected_null |= entry.element != NONE && value == NONE && !leaf.is_optional;
      if (definitions) definitions[index] = entry.definition + (value != NONE && leaf.is_optional);
      if (repetitions) repetitions[index] = entry.repetition;
    }
    Scan<u32> scan = block_rank(value != NONE);
    if (value != NONE) indices[count + scan.before] = value;
    count += scan.total;
  }
  has_unexpected_null = __syncthreads_or(has_unexpected_null);
  Selection values =
      !indices || (count == all.count && !task.keys) ? all : Selection{u64(indices), 0, count};
  if (threadIdx.x == 0) {
    task.definitions = u64(definitions), task.repetitions = u64(repetitions);
    task.entries = entries, task.values = values;
    if (has_unexpected_null) task.error = UNEXPECTED_NULL;
  }
  return values;
}

inline void run(EncodeLevels &task) {
  __shared__ Depths depths;
  const Node *nodes = at<Node>(task.nodes);
  if (threadIdx.x == 0)
    find_depths(nodes, task.node_count, task.first_row, task.first_row + task.rows, depths);
  __syncthreads();
  count_entries(nodes, task.node_count, depths);
  const Selection values = write_levels(task, depths);

  const Leaf leaf = task.leaf;
  u64 string_bytes = 0;
  bool is_too_large = false;
  if (leaf.conversion == AS_STRINGS || task.checks_decimals)
    for (u32 value = threadIdx.x; value < values.count; value += THREADS) {
      Bytes bytes = leaf.bytes(values[value]);
      if (leaf.conversion == AS_STRINGS) string_bytes += bytes.len;
      else
        is_too_large |=
            compare_decimals(at<u32>(bytes.address), task.min_decimal, leaf.width) < 0 ||
            compare_decimals(at<u32>(bytes.address), task.max_decimal, leaf.width) > 0;
    }
  string_bytes = block_sum(string_bytes);
  is_too_large = __syncthreads_or(is_too_large);
  find_bounds(leaf, task.order, values, task.bounds);
  if (threadIdx.x == 0) {
    task.string_bytes = string_bytes;
    if (is_too_large) task.error = BAD_DECIMAL;
  }
}
