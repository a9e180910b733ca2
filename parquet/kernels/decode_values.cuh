// Decodes a page's values into its part of an Arrow array, with zeros for nulls.
#pragma once

#include "measured_page.cuh"

enum Conversion : u32 {
  TO_SAME,
  // Sign-extends the low `source_width` bytes.
  TO_SIGNED,
  TO_UNSIGNED,
  FROM_BIG_ENDIAN,
  INT96_TO_NANOSECONDS,
  INT96_TO_MICROSECONDS,
  DAYS_TO_MILLISECONDS,
  FLOAT_TO_DOUBLE,
  TO_MONTH_DAY_NANO,
  TO_BITS,
  TO_BINARY,
  TO_TEXT,
};

struct DecodeValues {
  PageLevels levels;
  PageValues values;
  u64 to, bytes, first, first_byte, byte_count;
  u32 conversion, width, source_width, element_level, is_last, error;
};

inline u64 from_int96(const PageValues &values, Bytes value, i64 nanoseconds_per_unit) {
  constexpr i64 JULIAN_EPOCH = 2440588, NANOSECONDS_PER_DAY = 86400'000'000'000;
  u64 days = i32(values.load(value, 8, 4)) - JULIAN_EPOCH;
  return days * (NANOSECONDS_PER_DAY / nanoseconds_per_unit) +
         i64(values.load(value, 0, 8)) / nanoseconds_per_unit;
}

// Up to 8 bytes of the converted value, from `offset` on.
inline u64 converted_word(const DecodeValues &task, Bytes value, u32 offset) {
  const PageValues &values = task.values;
  switch (task.conversion) {
  case TO_SIGNED: {
    i64 number = sign_extended(values.load(value, 0, task.source_width), task.source_width);
    return offset ? number >> 63 : number;
  }
  case TO_UNSIGNED:
    return values.load(value, 0, task.source_width);
  case FROM_BIG_ENDIAN: {
    u64 word = value.len ? i64(sign_extended(values.load(value, 0, 1), 1)) >> 63 : 0;
    for (u32 byte = lesser(value.len, offset + 8); byte > offset; byte--)
      word = word << 8 | values.load(value, value.len - byte, 1);
    return word;
  }
  case INT96_TO_NANOSECONDS:
    return from_int96(values, value, 1);
  case INT96_TO_MICROSECONDS:
    return from_int96(values, value, 1000);
  case DAYS_TO_MILLISECONDS:
    return i32(values.load(value, 0, 4)) * 86400'000ll;
  case FLOAT_TO_DOUBLE:
    return __double_as_longlong(__uint_as_float(values.load(value, 0, 4)));
  case TO_MONTH_DAY_NANO:
    return offset ? values.load(value, 8, 4) * 1000'000 : values.load(value, 0, 8);
  default:
    return values.load(value, offset, lesser(8u, task.width - offset));
  }
}

// Calls `visit(has_slot, slot, value)` on every thread for each tile of entries. A slot is an
// element of the output array, and a null's value is `NONE`. Returns the slot after the last.
template <class Visit> inline u64 for_each_slot(const DecodeValues &task, Visit visit) {
  const PageLevels &levels = task.levels;
  u64 slot = task.first;
  u32 value = task.values.first;
  bool is_dense = levels.min_definition == levels.max_definition;
  for (u32 tile = levels.first; tile < levels.end; tile += THREADS) {
    u32 entry = tile + threadIdx.x;
    bool has_slot = entry < levels.end, has_value = has_slot;
    Scan<u32> scan = {threadIdx.x * 0x10001, lesser(THREADS, levels.end - tile) * 0x10001};
    if (!is_dense) {
      u32 level = has_slot ? levels.definition(entry) : 0;
      has_slot &= level >= task.element_level, has_value &= level == levels.max_definition;
      scan = block_scan<u32>(has_slot | has_value << 16);
    }
    visit(has_slot, slot + (scan.before & 0xFFFF), has_value ? value + (scan.before >> 16) : NONE);
    slot += scan.total & 0xFFFF, value += scan.total >> 16;
  }
  return slot;
}

inline TaskError decode_fixed(const DecodeValues &task) {
  const PageValues &values = task.values;
  if (task.conversion == TO_SAME && values.layout == FIXED && !values.indices &&
      task.levels.min_definition == task.levels.max_definition) {
    copy_bytes(task.to + task.first * task.width, values.data + u64(values.first) * task.width,
               u64(values.count) * task.width, threadIdx.x, THREADS);
    return NO_ERROR;
  }
  bool is_too_wide = false;
  for_each_slot(task, [&](bool has_slot, u64 slot, u32 value) {
    if (!has_slot) return;
    Bytes bytes = value == NONE ? Bytes{0, 0} : values.bytes(values.position(value));
    is_too_wide |= task.conversion == FROM_BIG_ENDIAN && bytes.len > task.width;
    for (u32 offset = 0; offset < task.width; offset += 8)
      store_bytes(task.to + slot * task.width + offset,
                  value == NONE ? 0 : converted_word(task, bytes, offset),
                  lesser(8u, task.width - offset));
  });
  return __syncthreads_or(is_too_wide) ? BAD_DECIMAL : NO_ERROR;
}

inline void decode_bits(const DecodeValues &task) {
  for_each_slot(task, [&](bool, u64 slot, u32 value) {
    if (value == NONE) return;
    u32 position = task.values.position(value);
    if (task.values.data ? load_bit(8 * task.values.data + position) : position)
      atomicOr(at<u32>(task.to) + slot / 32, 1u << slot % 32);
  });
}

inline bool is_continuation(u8 byte) { return (byte & 0xC0) == 0x80; }

// The length of the UTF-8 character that begins with this byte, or zero if none can.
inline u32 character_len(u8 first) {
  return first < 0x80   ? 1
         : first < 0xC2 ? 0
         : first < 0xE0 ? 2
         : first < 0xF0 ? 3
         : first < 0xF5 ? 4
                        : 0;
}

// Whether the byte begins a whole character, or lies within one that begins before it.
inline bool fits_utf8(const u8 *text, u64 len, u64 index) {
  u8 first = text[index];
  if (is_continuation(first)) {
    for (u32 back = 1; back < 4 && back <= index; back++)
      if (!is_continuation(text[index - back])) return character_len(text[index - back]) > back;
    return false;
  }
  u32 count = character_len(first);
  if (count < 2 || count > len - index) return count == 1;
  for (u32 byte = 1; byte < count; byte++)
    if (!is_continuation(text[index + byte])) return false;
  // Overlong forms, surrogates, and what lies past U+10FFFF.
  u8 second = text[index + 1];
  return !((first == 0xE0 && second < 0xA0) || (first == 0xED && second > 0x9F) ||
           (first == 0xF0 && second < 0x90) || (first == 0xF4 && second > 0x8F));
}

// Checks this thread's part of the text, which is 8 bytes out of every `8 * THREADS`.
inline bool is_thread_part_utf8(u64 text, u64 len) {
  bool is_ok = true;
  for (u64 first = 8 * threadIdx.x; first < len; first += 8 * THREADS) {
    u32 count = lesser(8ull, len - first);
    if (load_bytes(text + first, count) & 0x8080808080808080)
      for (u32 byte = 0; byte < count; byte++) is_ok &= fits_utf8(at<u8>(text), len, first + byte);
  }
  return is_ok;
}

inline TaskError decode_strings(const DecodeValues &task) {
  u64 end = task.first_byte;
  bool is_ok = true;
  u64 end_slot = for_each_slot(task, [&](bool has_slot, u64 slot, u32 value) {
    Bytes bytes = value == NONE ? Bytes{0, 0} : task.values.bytes(task.values.position(value));
    Scan<u64> scan = block_scan<u64>(bytes.len);
    if (has_slot) store_bytes(task.to + slot * task.width, end + scan.before, task.width);
    is_ok &= bytes.len == 0 || !is_continuation(*at<u8>(bytes.address));
    copy_strings(task.bytes + end + scan.before, bytes.address, bytes.len);
    end += scan.total;
  });
  if (task.is_last && threadIdx.x == 0)
    store_bytes(task.to + end_slot * task.width, end, task.width);
  if (task.conversion == TO_BINARY) return NO_ERROR;
  __syncthreads();
  is_ok &= is_thread_part_utf8(task.bytes + task.first_byte, end - task.first_byte);
  return __syncthreads_or(!is_ok) ? BAD_TEXT : NO_ERROR;
}

inline void run(DecodeValues &shared_task) {
  const DecodeValues task = shared_task;
  TaskError error = NO_ERROR;
  if (task.conversion == TO_BITS) decode_bits(task);
  else error = task.conversion >= TO_BINARY ? decode_strings(task) : decode_fixed(task);
  if (error && threadIdx.x == 0) shared_task.error = error;
}
