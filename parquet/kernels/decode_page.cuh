// The first step in decoding a page: validates it, expands its levels and dictionary indices, and
// counts the elements and string bytes of the wanted rows.
#pragma once

#include "decode_deltas.cuh"
#include "decode_runs.cuh"
#include "measured_page.cuh"

// Depth 0 is the rows, and the others are the items of up to seven nested lists.
constexpr u32 DEPTHS = 8;

enum Encoding : u32 {
  PLAIN = 0,
  RLE = 3,
  DELTA_BINARY_PACKED = 5,
  DELTA_LENGTH_BYTE_ARRAY = 6,
  DELTA_BYTE_ARRAY = 7,
  RLE_DICTIONARY = 8,
  BYTE_STREAM_SPLIT = 9,
};

struct MeasurePage {
  u64 data, level_data, scratch;
  u32 len, repetition_len, definition_len, entries, encoding, max_repetition;
  i32 first_row, end_row;
  u8 element_levels[DEPTHS];
  PageLevels levels;
  PageValues values;
  u64 string_bytes, expanded_bytes;
  u32 elements[DEPTHS];
  u32 rows, first_repetition, last_definition, dictionary_entries, error, padding;
  u64 suffixes, suffix_starts, prefixes;
};

inline u32 bits_for(u32 max_level) { return 32 - __clz(max_level); }

inline bool expand_levels(Bytes runs, u32 max_level, u32 count, u64 out) {
  bool is_bad = false;
  bool is_complete = for_each_in_runs(runs, bits_for(max_level), count, [&](u32 entry, u32 level) {
    is_bad |= level > max_level;
    at<u8>(out)[entry] = lesser(level, max_level);
  });
  return !__syncthreads_or(is_bad || !is_complete);
}

template <class Test> inline u32 count_where(u32 begin, u32 end, Test test) {
  if (begin == end) return 0;
  u32 count = 0;
  for (u32 index = begin + threadIdx.x; index < end; index += THREADS) count += test(index);
  return block_sum(count);
}

// Finds the entries of the wanted rows. Those before the page's first row belong to row -1.
inline void find_rows(const MeasurePage &page, PageLevels &levels, u32 rows) {
  levels.first = 0, levels.end = page.entries;
  if (page.first_row < 0 && page.end_row >= i32(rows)) return;
  u32 before_first = 0, before_end = 0;
  i32 begun = 0;
  for (u32 tile = 0; tile < page.entries; tile += THREADS) {
    u32 entry = tile + threadIdx.x;
    bool is_entry = entry < page.entries, begins = is_entry && levels.repetition(entry) == 0;
    Scan<u32> scan = block_rank(begins);
    i32 row = begun + i32(scan.before + begins) - 1;
    before_first += is_entry && row < page.first_row;
    before_end += is_entry && row < page.end_row;
    begun += scan.total;
  }
  levels.first = block_sum(before_first), levels.end = block_sum(before_end);
}

// Consumes the levels from `body`, expands them, and finds the wanted entries and values.
inline bool measure_levels(MeasurePage &page, Cursor &body, PageValues &values) {
  PageLevels levels = page.levels;
  u32 max_repetition = page.max_repetition, max_definition = levels.max_definition;
  Bytes repetitions = {page.level_data, page.repetition_len};
  Bytes definitions = {page.level_data + page.repetition_len, page.definition_len};
  if (!page.level_data && max_repetition) repetitions = body.take(body.number(4));
  if (!page.level_data && max_definition) definitions = body.take(body.number(4));
  if (!body.is_ok) return false;

  u32 rows = page.entries, needed = page.entries;
  if (max_repetition) {
    if (!expand_levels(repetitions, max_repetition, needed, levels.repetitions)) return false;
    rows = count_where(0, needed, [&](u32 entry) { return levels.repetition(entry) == 0; });
    find_rows(page, levels, rows);
  } else {
    levels.first = greater(page.first_row, 0);
    needed = levels.end = lesser<u32>(page.end_row, page.entries);
  }

  Cursor ahead(definitions);
  Run first =
      max_definition ? next_run(ahead, bits_for(max_definition), needed) : Run{needed, false, 0};
  if (first.count == needed && !first.is_packed && first.content == max_definition) {
    levels.definitions = 0, levels.min_definition = max_definition;
    values.first = levels.first, values.count = levels.end - levels.first;
  } else {
    if (!expand_levels(definitions, max_definition, needed, levels.definitions)) return false;
    u32 min_level = max_definition, count = 0;
    bool is_bad = false;
    for (u32 entry = levels.first + threadIdx.x; entry < levels.end; entry += THREADS) {
      u32 definition = levels.definition(entry);
      min_level = lesser(min_level, definition), count += definition == max_definition;
      // An entry that continues a list needs that list to have an item in the previous entry too.
      u32 before = entry > levels.first ? levels.definition(entry - 1) : definition;
      is_bad |= lesser(before, definition) < page.element_levels[levels.repetition(entry)];
    }
    if (__syncthreads_or(is_bad)) return false;
    levels.min_definition = block_reduce(min_level, [](u32 a, u32 b) { return lesser(a, b); });
    values.count = block_sum(count);
    values.first = count_where(
        0, levels.first, [&](u32 entry) { return levels.definition(entry) == max_definition; });
  }

  for (u32 depth = 0; depth <= max_repetition; depth++) {
    u32 element_level = page.element_levels[depth], count = levels.end - levels.first;
    if (depth < max_repetition || levels.min_definition < element_level)
      count = count_where(levels.first, levels.end, [&](u32 entry) {
        return levels.repetition(entry) <= depth && levels.definition(entry) >= element_level;
      });
    if (threadIdx.x == 0) page.elements[depth] = count;
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    page.levels = levels, page.rows = rows;
    if (page.entries > 0) page.first_repetition = levels.repetition(0);
    if (levels.end > levels.first) page.last_definition = levels.definition(levels.end - 1);
  }
  return true;
}

// Each string follows its length, so one thread walks the lengths, in a window that the whole block
// loads into shared memory.
inline bool find_plain_strings(Bytes bytes, u32 count, u32 *starts) {
  constexpr u32 WINDOW_WORDS = 2048;
  __shared__ u32 window[WINDOW_WORDS + 1], shared_done, shared_position;
  u32 done = 0, position = 0;
  while (done < count) {
    u32 left = bytes.len - position, len = lesser(left, 4 * WINDOW_WORDS);
    if (left < 4) return false;
    for (u32 word = threadIdx.x; 4 * word < len; word += THREADS)
      window[word] = load_bytes(bytes.address + position + 4 * word, lesser(4u, len - 4 * word));
    __syncthreads();
    if (threadIdx.x == 0) {
      u64 offset = 0;
      for (; done < count && offset + 4 <= len; done++) {
        starts[done] = position + offset + 4;
        offset +=
            4ull + __funnelshift_r(window[offset / 4], window[offset / 4 + 1], 8 * (offset % 4));
      }
      shared_done = done, shared_position = offset <= left ? position + offset : NONE;
    }
    __syncthreads();
    done = shared_done, position = shared_position;
    if (position == NONE) return false;
  }
  if (threadIdx.x == 0) starts[count] = position + 4;
  __syncthreads();
  return true;
}

// Writes the `count + 1` exclusive prefix sums of the lengths, and returns the last. `starts` may
// be the array that holds the lengths.
template <class Length> inline u64 sum_lengths(u32 count, u32 *starts, Length length) {
  u64 total = 0;
  for (u32 tile = 0; tile <= count; tile += THREADS) {
    u32 index = tile + threadIdx.x;
    Scan<u64> scan = block_scan<u64>(index < count ? length(index) : 0);
    if (index <= count) starts[index] = total + scan.before;
    total += scan.total;
  }
  __syncthreads();
  return total;
}

inline bool find_delta_strings(Cursor &body, u32 count, u32 entries, u32 *starts) {
  return decode_deltas(body, count, entries, starts) &&
         sum_lengths(count, starts, [&](u32 index) { return starts[index]; }) <= body.left;
}

// Decodes the lengths of DELTA_BYTE_ARRAY. `ExpandPrefixes` builds the strings later, once their
// memory is allocated.
inline bool find_prefixed_strings(MeasurePage &page, Cursor body, PageValues &values, u32 count) {
  u32 *starts = at<u32>(page.scratch), *prefixes = starts + count + 1, *suffixes = prefixes + count;
  if (!decode_deltas(body, count, page.entries, prefixes)) return false;
  if (!find_delta_strings(body, count, page.entries, suffixes)) return false;
  auto length = [&](u32 index) {
    return u64(prefixes[index]) + suffixes[index + 1] - suffixes[index];
  };
  u32 wrong = count_where(0, count, [&](u32 index) {
    return prefixes[index] > (index ? length(index - 1) : 0) ||
           (values.layout == FIXED && length(index) != values.width);
  });
  if (wrong) return false;
  u64 total = sum_lengths(count, starts,
                          [&](u32 index) { return index < values.first ? 0 : length(index); });
  if (threadIdx.x == 0) {
    page.expanded_bytes = total, page.suffixes = body.address;
    page.prefixes = u64(prefixes), page.suffix_starts = u64(suffixes);
  }
  values.starts = page.scratch, values.stride = 0;
  __syncthreads();
  return true;
}

inline TaskError read_indices(Bytes runs, u32 bits, u32 entries, PageValues &values, u64 scratch) {
  bool is_outside = false;
  auto store = [&](u32 value, u32 index) {
    is_outside |= index >= entries;
    at<u32>(scratch)[value] = index;
  };
  if (bits > 32 || !for_each_in_runs(runs, bits, values.first + values.count, store))
    return BAD_VALUES;
  values.indices = scratch;
  return __syncthreads_or(is_outside) ? BAD_INDEX : NO_ERROR;
}

inline TaskError measure_values(MeasurePage &page, Cursor body, PageValues &values) {
  u32 count = values.first + values.count, *scratch = at<u32>(page.scratch);
  if (values.count == 0) return NO_ERROR;
  if (page.encoding == RLE_DICTIONARY) {
    u32 bits = body.number(1);
    return read_indices(body.rest(), bits, page.dictionary_entries, values, page.scratch);
  }
  if (page.encoding == RLE)
    return read_indices(body.take(body.number(4)), 1, 2, values, page.scratch);

  bool is_ok = false;
  values.data = body.address;
  if (page.encoding == PLAIN && values.layout == VARIABLE) {
    is_ok = find_plain_strings(body.rest(), count, scratch);
    values.starts = page.scratch, values.stride = 4;
  } else if (page.encoding == PLAIN) {
    is_ok = (values.layout == FIXED ? u64(count) * values.width : (count + 7) / 8) <= body.left;
  } else if (page.encoding == BYTE_STREAM_SPLIT) {
    values.layout = SPLIT, values.stride = body.left / values.width;
    is_ok = body.left % values.width == 0 && count <= values.stride;
  } else if (page.encoding == DELTA_BINARY_PACKED) {
    is_ok = values.width == 4 ? decode_deltas(body, count, page.entries, scratch)
                              : decode_deltas(body, count, page.entries, at<u64>(page.scratch));
    values.data = page.scratch;
  } else if (page.encoding == DELTA_LENGTH_BYTE_ARRAY) {
    is_ok = find_delta_strings(body, count, page.entries, scratch);
    values.data = body.address, values.starts = page.scratch, values.stride = 0;
  } else if (page.encoding == DELTA_BYTE_ARRAY) {
    is_ok = find_prefixed_strings(page, body, values, count);
  }
  return is_ok ? NO_ERROR : BAD_VALUES;
}

inline void run(MeasurePage &page) {
  Cursor body(Bytes{page.data, page.len});
  PageValues values = page.values;
  TaskError error = measure_levels(page, body, values) ? NO_ERROR : BAD_LEVELS;
  if (!error && page.encoding != NONE) error = measure_values(page, body, values);
  u64 bytes = 0;
  bool has_strings = !error && page.encoding != NONE && values.layout == VARIABLE;
  if (has_strings && page.encoding != DELTA_BYTE_ARRAY)
    for (u32 value = threadIdx.x; value < values.count; value += THREADS)
      bytes += values.bytes(values.position(values.first + value)).len;
  bytes = block_sum(bytes) + (has_strings ? page.expanded_bytes : 0);
  if (threadIdx.x == 0) page.values = values, page.string_bytes = bytes, page.error = error;
}

// Builds the wanted strings of a measured DELTA_BYTE_ARRAY page from their prefixes and suffixes.
struct ExpandPrefixes {
  u64 prefixes, suffix_starts, suffixes, starts, to, first, end;
};

// Each thread handles the same byte positions of every string, so it reads only what it wrote
// itself and needs no barrier.
inline void run(const ExpandPrefixes &shared_task) {
  const ExpandPrefixes task = shared_task;
  const u32 *starts = at<u32>(task.starts), *suffix_starts = at<u32>(task.suffix_starts);
  const u32 *prefixes = at<u32>(task.prefixes);
  u8 *out = at<u8>(task.to);
  // The first wanted string's prefix is pieced together from the suffixes of the skipped strings.
  for (u32 index = task.first, missing = prefixes[index]; missing > 0;) {
    u32 prefix = prefixes[--index];
    const u8 *suffix = at<u8>(task.suffixes + suffix_starts[index]);
    for (u64 byte = prefix + u64(threadIdx.x); byte < missing; byte += THREADS)
      out[byte] = suffix[byte - prefix];
    missing = lesser(missing, prefix);
  }
  __syncthreads();
  u8 first_byte = threadIdx.x < prefixes[task.first] ? out[threadIdx.x] : 0;
  for (u32 index = task.first, previous = 0; index < task.end; previous = starts[index++]) {
    u32 prefix = prefixes[index], start = starts[index], len = starts[index + 1] - start;
    const u8 *suffix = at<u8>(task.suffixes + suffix_starts[index]);
    if (threadIdx.x >= len) continue;
    if (threadIdx.x >= prefix) first_byte = suffix[threadIdx.x - prefix];
    out[start + threadIdx.x] = first_byte;
    for (u64 byte = threadIdx.x + THREADS; byte < len; byte += THREADS)
      out[start + byte] = byte < prefix ? out[previous + byte] : suffix[byte - prefix];
  }
}
