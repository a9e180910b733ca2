// Encodes each row of several columns as one string, so that a nested key can be hashed flat.
#pragma once

#include "flat.cuh"

struct EncodeRows {
  Keys columns;
  u64 lengths, offsets, out, rows;
};

KERNEL(THREADS, 6) encode_rows(ARGUMENT EncodeRows a) {
  u64 row = thread_index();
  if (row >= a.rows) return;
  u64 to = a.out == 0 ? 0 : a.out + load<u64>(a.offsets + 8 * row), length = 0;
  auto put = [&](u64 word, u32 bytes) {
    if (to != 0)
      for (u32 k = 0; k < bytes; k++) store_at<u8>(to + length, k, word >> 8 * k);
    length += bytes;
  };
  for (u32 index = 0; index < a.columns.count; index++) {
    FlatColumn column = a.columns[index];
    u32 entry = column.entry_of(row);
    put(column.is_valid(entry), 1);
    if (!column.is_valid(entry)) continue;
    if (column.is_word()) {
      put(column.word(entry), column.width);
      continue;
    }
    Bytes bytes = column.bytes_of(entry);
    if (column.kind == Kind::String) put(bytes.length, 4);
    if (to == 0) length += bytes.length;
    else
      for (u64 done = 0; done < bytes.length; done += 4)
        put(bytes.word(done), min(bytes.length - done, 4ull));
  }
  if (a.out == 0) store_at<u32>(a.lengths, row, min(length, u64(NONE)));
}
