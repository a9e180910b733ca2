// Builds one column chunk's dictionary, with its entries in order of first appearance. A value's
// code is the index of its entry.
#pragma once

#include "leaf.cuh"

constexpr u32 DICTIONARY_THREADS = 1024;

struct EncodeDictionary {
  Leaf leaf;
  u64 pages, codes, slots, entries;
  u32 page_count, slot_count, max_entries, max_bytes, entry_count, entry_bytes;
};

// A hash table slot holds an entry's code, or this flag with the index of a thread that has a new
// value in the current tile.
constexpr u32 PENDING = 1u << 31;
// Only values that were crafted to collide reach this limit, and they are written as PLAIN.
constexpr u32 MAX_PROBES = 256;

// Of a long value, only the two ends are hashed.
inline u32 hash_bytes(Bytes bytes) {
  constexpr u32 END_BYTES = 128;
  u64 hash = bytes.len;
  for (u32 offset = 0; offset < bytes.len; offset += 8) {
    if (offset == END_BYTES) offset = greater(offset, bytes.len - END_BYTES);
    hash = (hash ^ load_bytes(bytes.address + offset, lesser(8u, bytes.len - offset))) *
           0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  }
  return hash * 0x9E3779B97F4A7C15 >> 32;
}

struct Probe {
  // `slot` is `NONE` if the search reached `MAX_PROBES`.
  u32 slot, content;
};

inline Probe find_or_claim(const EncodeDictionary &task, const u32 *tile, Bytes value) {
  u32 *slots = at<u32>(task.slots), claim = PENDING | threadIdx.x, slot = hash_bytes(value);
  for (u32 probes = 0; probes < MAX_PROBES; probes++, slot++) {
    slot &= task.slot_count - 1;
    u32 content = slots[slot];
    if (content == NONE) content = atomicCAS(slots + slot, NONE, claim);
    if (content == NONE) return {slot, claim};
    Bytes other = task.leaf.bytes(content & PENDING ? tile[content - PENDING]
                                                    : at<u32>(task.entries)[content]);
    if (other.len != value.len || compare_bytes(other, value) != 0) continue;
    if (content > claim) atomicMin(slots + slot, claim);
    return {slot, content};
  }
  return {NONE, NONE};
}

inline void run(EncodeDictionary &shared_task) {
  __shared__ u32 tile[DICTIONARY_THREADS];
  const EncodeDictionary task = shared_task;
  u32 *slots = at<u32>(task.slots), *codes = at<u32>(task.codes), entries = 0;
  u64 bytes = 0;
  for (u32 slot = threadIdx.x; slot < task.slot_count; slot += DICTIONARY_THREADS)
    slots[slot] = NONE;
  for (u32 page = 0; page < task.page_count; page++) {
    const Selection values = at<Selection>(task.pages)[page];
    for (u32 first = 0; first < values.count; first += DICTIONARY_THREADS) {
      bool has_value = first + threadIdx.x < values.count;
      u32 index = tile[threadIdx.x] = has_value ? values[first + threadIdx.x] : NONE;
      Bytes value = has_value ? task.leaf.bytes(index) : Bytes{0, 0};
      __syncthreads();
      Probe probe = has_value ? find_or_claim(task, tile, value) : Probe{0, 0};
      if (__syncthreads_or(probe.content & PENDING)) {
        if (__syncthreads_or(probe.slot == NONE)) return;
        bool is_new = has_value && slots[probe.slot] == (PENDING | threadIdx.x);
        Scan<u32> scan = block_rank(is_new);
        u32 len = task.leaf.conversion == AS_STRINGS ? 4 + value.len : task.leaf.stored_width;
        bytes += block_sum<u64>(is_new ? len : 0);
        if (entries + scan.total > task.max_entries || bytes > task.max_bytes) return;
        if (is_new) at<u32>(task.entries)[slots[probe.slot] = entries + scan.before] = index;
        entries += scan.total;
        __syncthreads();
        probe.content = slots[probe.slot];
      }
      if (has_value) codes[first + threadIdx.x] = probe.content;
    }
    codes += values.count;
  }
  if (threadIdx.x == 0) shared_task.entry_count = entries, shared_task.entry_bytes = bytes;
}
