// Reads, hashes and compares the values of flat columns, which are those without children.
#pragma once

#include "copy.cuh"
#include "hash.cuh"

constexpr u32 THREADS = 256;
constexpr u32 NONE = 0xFFFFFFFF;
constexpr u32 INLINE_KEYS = 4;

DEVICE u64 thread_index() { return u64(blockIdx.x) * THREADS + threadIdx.x; }

// A kernel that waits mostly for memory gives each thread this many items, to have more in flight.
constexpr u32 ITEMS_PER_THREAD = 4;
constexpr u32 ITEMS_PER_TILE = ITEMS_PER_THREAD * THREADS;

// This thread's item `k` in its block's tile.
DEVICE u64 tile_item(u32 k) { return u64(blockIdx.x) * ITEMS_PER_TILE + k * THREADS + threadIdx.x; }

// Stores a bit for each thread of the grid. Whole warps must call it.
DEVICE void store_bit(u64 bitmap, u64 count, bool bit) {
  u32 word = __ballot_sync(FULL_WARP, bit);
  if (lane_index() == 0 && thread_index() < count) store_at(bitmap, thread_index() / WARP, word);
}

enum class Kind : u32 { Null, Bits, Signed, Unsigned, Float, Fixed, String, Encoded };

struct Bytes {
  u64 address, length;

  // Up to 4 bytes from `done` on, with zeros after the last.
  DEVICE u32 word(u64 done) const {
    u64 from = address + done;
    u32 misalignment = from % 4, bytes = min(length - done, 4ull);
    u32 high = misalignment + bytes > 4 ? load<u32>(from - misalignment + 4) : 0;
    return __funnelshift_r(load<u32>(from - misalignment), high, 8 * misalignment) &
           low_bits(8 * bytes);
  }

  // The same for up to 16 bytes.
  DEVICE void words(u64 done, u64 &low, u64 &high) const {
    u32 bytes = min(length - done, 16ull);
    uint4 loaded = load_unaligned(address + done, 0, bytes);
    low = u64(loaded.y) << 32 | loaded.x, high = u64(loaded.w) << 32 | loaded.z;
    if (bytes < 16) high = bytes > 8 ? high & ~(~0ull << 8 * (bytes - 8)) : 0;
    if (bytes < 8) low &= ~(~0ull << 8 * bytes);
  }

  DEVICE int compare(Bytes other) const {
    u64 common = min(length, other.length);
    for (u64 done = 0; done < common; done += 4) {
      u32 ours = Bytes{address, common}.word(done),
          theirs = Bytes{other.address, common}.word(done);
      if (ours != theirs)
        return __byte_perm(ours, 0, 0x0123) < __byte_perm(theirs, 0, 0x0123) ? -1 : 1;
    }
    return length < other.length ? -1 : length > other.length;
  }
};

DEVICE u64 mix_hash(u64 hash, u64 word) {
  hash = (hash ^ word ^ word >> 32) * 0x9e3779b97f4a7c15;
  return (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9;
}

// How many threads work on one row's keys. `OneThread` and `WholeWarp` give different hashes.
struct OneThread {
  DEVICE static u64 row() { return thread_index(); }
  DEVICE static bool is_first() { return true; }
  DEVICE static u32 from_first(u32 value) { return value; }

  // Flips the bit of each row for which `flips` holds. Whole warps must call it.
  DEVICE static void flip_bit(u64 bitmap, u32 row, bool flips) {
    u32 word = __ballot_sync(FULL_WARP, flips);
    if (lane_index() == 0 && word != 0) atomicXor(at<u32>(bitmap) + row / WARP, word);
  }

  DEVICE static u64 hash(Bytes bytes) {
    u64 hash = bytes.length << 40, low, high;
#pragma unroll 1
    for (u64 done = 0; done < bytes.length; done += 16) {
      prefetch_ahead(bytes.address + done, bytes.length - done);
      bytes.words(done, low, high);
      hash = mix_hash(mix_hash(hash, low), high);
    }
    return hash;
  }

  DEVICE static bool are_equal(u64 ours, u64 theirs, u64 length) {
    u64 low, high, their_low, their_high;
#pragma unroll 1
    for (u64 done = 0; done < length; done += 16) {
      prefetch_ahead(theirs + done, length - done);
      Bytes{ours, length}.words(done, low, high);
      Bytes{theirs, length}.words(done, their_low, their_high);
      if (low != their_low || high != their_high) return false;
    }
    return true;
  }
};

// For long keys. With a thread for each row, a kernel would last as long as its longest key takes.
struct WholeWarp {
  DEVICE static u64 row() { return thread_index() / WARP; }
  DEVICE static bool is_first() { return lane_index() == 0; }
  DEVICE static u32 from_first(u32 value) { return __shfl_sync(FULL_WARP, value, 0); }

  DEVICE static void flip_bit(u64 bitmap, u32 row, bool flips) {
    if (is_first() && flips) atomicXor(at<u32>(bitmap) + row / WARP, 1u << row % WARP);
  }

  DEVICE static u64 hash(Bytes bytes) {
    u64 hash = mix_hash(lane_index(), bytes.length << 32);
#pragma unroll 4
    for (u64 done = 4 * lane_index(); done < bytes.length; done += 4 * WARP)
      hash = mix_hash(hash, bytes.word(done));
#pragma unroll
    for (u32 step = 1; step < WARP; step *= 2) hash += __shfl_xor_sync(FULL_WARP, hash, step);
    return hash;
  }

  // Keys get here only if their hashes agree in part, so stopping early would seldom pay.
  DEVICE static bool are_equal(u64 ours, u64 theirs, u64 length) {
    u32 differences = 0;
#pragma unroll 4
    for (u64 done = 4 * lane_index(); done < length; done += 4 * WARP)
      differences |= Bytes{ours, length}.word(done) ^ Bytes { theirs, length }.word(done);
    return __all_sync(FULL_WARP, differences == 0);
  }
};

struct FlatColumn {
  u64 values, validity, bytes, entry_ids;
  Kind kind;
  u32 width;

  DEVICE u32 entry_of(u32 row) const {
    return entry_ids == 0 ? row : load<u32>(entry_ids + 4 * u64(row));
  }

  DEVICE bool is_valid(u64 row) const {
    return kind != Kind::Null && (validity == 0 || load_bit(validity + row));
  }

  DEVICE bool is_word() const { return kind < Kind::Fixed && width <= 8; }

  // The 64-bit limb `index` of a number, lowest first. A signed number is sign-extended.
  DEVICE u64 limb(u64 row, u32 index) const {
    if (kind == Kind::Bits) return index == 0 && load_bit(values + row);
    if (width == 8 && index == 0) return load<u64>(values + 8 * row);
    u32 limbs = divide_up(width, 8u), limb_width = min(width, 8u), spare = 64 - 8 * limb_width;
    u64 stored = load_unsigned(values + row * width, limb_width, min(index, limbs - 1));
    if (kind != Kind::Signed) return index < limbs ? stored : 0;
    long long extended = static_cast<long long>(stored << spare) >> spare;
    return index < limbs ? extended : extended >> 63;
  }

  // Sets `out` to an integer's absolute value, and returns whether the integer is negative.
  template <u32 LIMBS> DEVICE bool magnitude(u64 row, u64 (&out)[LIMBS]) const {
    bool is_negative = limb(row, LIMBS) != 0, carry = true;
#pragma unroll
    for (u32 index = 0; index < LIMBS; index++) {
      out[index] = limb(row, index);
      if (is_negative) out[index] = ~out[index] + carry, carry &= out[index] == 0;
    }
    return is_negative;
  }

  // The value as one word, which is equal for equal keys: both zeros are one key, as are all NaNs.
  DEVICE u64 word(u64 row) const {
    if (kind == Kind::Bits) return load_bit(values + row);
    u64 stored = load_unsigned(values, width, row);
    if (kind != Kind::Float) return stored;
    return width == 8   ? normalise(stored)
           : width == 4 ? normalise(u32(stored))
                        : normalise(u16(stored));
  }

  DEVICE double as_double(u64 row) const {
    if (width == 8) return load<double>(values + 8 * row);
    if (width == 4) return load<float>(values + 4 * row);
    return half_to_float(load<u16>(values + 2 * row));
  }

  DEVICE Bytes bytes_of(u64 row) const {
    if (kind < Kind::String) return {values + row * width, width};
    u64 start = load_offset(values, width, row);
    return {bytes + start, load_offset(values, width, row + 1) - start};
  }

  // An integer that sorts as the float does: -0 is below +0, and every NaN is highest.
  DEVICE u64 float_rank(u64 row) const {
    double value = as_double(row);
    u64 bits = __double_as_longlong(value);
    return value != value ? ~0ull : bits >> 63 ? ~bits : bits | 1ull << 63;
  }

  // An integer that sorts as the value does, which must be a word.
  DEVICE u64 rank(u64 row) const {
    if (kind == Kind::Float) return float_rank(row);
    return limb(row, 0) ^ u64(kind == Kind::Signed) << 63;
  }

  // Limb `index` of a number, highest first, as an integer that sorts as the number does. Both
  // zeros of a float are equal.
  DEVICE u64 ordered_limb(u64 row, u32 index) const {
    if (kind == Kind::Float) return as_double(row) == 0 ? 1ull << 63 : float_rank(row);
    u64 sign = u64(kind == Kind::Signed && index == 0) << 63;
    if (width == 8) return load<u64>(values + 8 * row) ^ sign;
    return limb(row, divide_up(width, 8u) - 1 - index) ^ sign;
  }

  DEVICE int compare(u64 row, u64 other) const {
    auto order = [](u64 ours, u64 theirs) { return ours < theirs ? -1 : ours > theirs; };
    if (kind >= Kind::Fixed) return bytes_of(row).compare(bytes_of(other));
    if (kind == Kind::Float) return order(float_rank(row), float_rank(other));
    u64 sign = kind == Kind::Signed ? 1ull << 63 : 0;
    for (u32 index = divide_up(width, 8u); index-- > 0; sign = 0)
      if (int found = order(limb(row, index) ^ sign, limb(other, index) ^ sign)) return found;
    return 0;
  }
};

struct Keys {
  FlatColumn inline_columns[INLINE_KEYS];
  u64 other_columns;
  u32 count, nulls_match;

  DEVICE FlatColumn operator[](u32 index) const {
    return index < INLINE_KEYS ? inline_columns[index]
                               : at<const FlatColumn>(other_columns)[index - INLINE_KEYS];
  }

  // Returns false if the row has a null that matches nothing. The hash is independent of the one
  // that partitioned the rows, or a partition's rows would crowd into some of the slots.
  template <typename Threads> DEVICE bool hash(u32 row, u64 &out) const {
    out = 0;
    for (u32 index = 0; index < count; index++) {
      FlatColumn key = (*this)[index];
      u64 word = 0x5bd1e995;
      u32 entry = key.entry_of(row);
      if (!key.is_valid(entry)) {
        if (!nulls_match) return false;
      } else if (key.is_word()) {
        word = key.word(entry);
      } else {
        word = Threads::hash(key.bytes_of(entry));
      }
      out = mix_hash(out, word);
    }
    return true;
  }

  template <typename Threads> DEVICE bool equal(u32 row, const Keys &other, u32 other_row) const {
    for (u32 index = 0; index < count; index++) {
      FlatColumn ours = (*this)[index], theirs = other[index];
      u32 entry = ours.entry_of(row), other_entry = theirs.entry_of(other_row);
      bool is_valid = ours.is_valid(entry);
      if (is_valid != theirs.is_valid(other_entry)) return false;
      if (!is_valid) continue;
      if (ours.is_word()) {
        if (ours.word(entry) != theirs.word(other_entry)) return false;
      } else {
        Bytes our_bytes = ours.bytes_of(entry), their_bytes = theirs.bytes_of(other_entry);
        if (our_bytes.length != their_bytes.length ||
            !Threads::are_equal(our_bytes.address, their_bytes.address, our_bytes.length))
          return false;
      }
    }
    return true;
  }
};
