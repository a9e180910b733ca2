// Describes the packed form, and how a pass cuts a table into tiles. `src/cuda/abi.rs` has the same
// structs.
#pragma once

#include "murmur.cuh"

constexpr u32 ROWS_PER_THREAD = 8;

// A column buffer's byte offset in its section, as a formula of the section's element count.
struct BufferPosition {
  u64 per_element, bitmaps, fixed;

  DEVICE u64 at(u64 elements, u64 bitmap_bytes) const {
    return per_element * elements + bitmaps * bitmap_bytes + fixed;
  }

  // A part is under 4 GiB, so the products fit in 32 bits.
  DEVICE u64 in_part(u32 count) const {
    return fixed + (u32(per_element) * count + u32(bitmaps) * (divide_up(count, 32u) * 4));
  }
};

// Where one section of one partition's rows goes. See `Destination` in `src/backend.rs`.
struct alignas(16) Destination {
  u64 address;
  u32 count, first;
};

// The tiles that one block counts. They lie in one segment, which is a range of rows whose
// partition ids agree in the digits that earlier passes sorted by.
struct alignas(16) Group {
  u32 first_row, rows, segment, unused;
};

struct Tile {
  u32 index, group, segment, first_row, rows;
};

// One pass of the radix sort: it sorts each segment's rows into bins by a digit of their id.
struct Pass {
  u64 ids;
  // The address of the `Group`s. Zero if there is one segment, whose groups all have the same size.
  u64 groups;
  // A tile's first element of each bin within its group, as [section][tile][bin].
  u64 tile_starts;
  // A group's count of each bin, and after the scan its first element, as [section][group][bin].
  u64 group_starts;
  // Each bin's `Destination`, as [section][segment][bin]. The last segment may lack some bins.
  u64 destinations;
  u32 rows, tile_rows, tiles_per_group, group_count;
  u32 bins, all_bins;
  u32 id_width, digit_shift, digit_mask, digit_bits;
  // If `key_width` is not zero, no ids are stored: `ids` points to keys of this width, to hash.
  u32 key_width, seed;
  Modulus modulus;

  DEVICE u32 tile_count() const { return group_count * tiles_per_group; }

  DEVICE Group group(u32 index) const {
    if (groups != 0) {
      uint4 words = load<uint4>(groups + index * sizeof(Group));
      return {words.x, words.y, words.z, 0};
    }
    u32 group_rows = tile_rows * tiles_per_group, first = index * group_rows;
    return {first, min(group_rows, rows - first), 0, 0};
  }

  // The last tiles of a group may have no rows.
  DEVICE Tile tile(u32 index) const {
    u32 group_index = index / tiles_per_group, skip = index % tiles_per_group * tile_rows;
    Group in = group(group_index);
    u32 rows = skip < in.rows ? min(tile_rows, in.rows - skip) : 0;
    return {index, group_index, in.segment, in.first_row + skip, rows};
  }

  DEVICE u32 bin_of(u32 id) const { return id >> digit_shift & digit_mask; }

  // Loads the bins of the rows `first + k * step`. Rows past `last` get the bin of `last`.
  template <u32 ROWS> DEVICE void load_bins(u32 first, u32 step, u32 last, u32 (&out)[ROWS]) const {
    if (id_width == 1) load_ids<u8>(first, step, last, out);
    else if (id_width == 2) load_ids<u16>(first, step, last, out);
    else load_ids<u32>(first, step, last, out);
  }

  DEVICE u32 *tile_start(u32 section, u32 tile, u32 bin) const {
    return at<u32>(tile_starts) + (u64(section) * tile_count() + tile) * bins + bin;
  }

  DEVICE u32 *group_start(u32 section, u32 group, u32 bin) const {
    return at<u32>(group_starts) + (u64(section) * group_count + group) * bins + bin;
  }

  DEVICE Destination destination(u32 section, u32 segment, u32 bin) const {
    u32 global_bin = min(segment * bins + bin, all_bins - 1);
    uint4 words =
        load<uint4>(destinations + (u64(section) * all_bins + global_bin) * sizeof(Destination));
    return {words.x | u64(words.y) << 32, words.z, words.w};
  }

  // The index, among all the bin's elements, of the first that this tile has in the bin.
  DEVICE u32 start(u32 section, const Tile &tile, u32 bin) const {
    return __ldg(group_start(section, tile.group, bin)) +
           __ldg(tile_start(section, tile.index, bin));
  }

  // Like `load_bins`, but hashes the keys if no ids are stored.
  template <u32 ROWS> DEVICE void find_bins(u32 first, u32 step, u32 last, u32 (&out)[ROWS]) const {
    if (key_width == 0) load_bins(first, step, last, out);
    else if (key_width == 8) hash_keys<u64>(first, step, last, out);
    else hash_keys<u32>(first, step, last, out);
  }

private:
  template <typename Key, u32 ROWS>
  DEVICE void hash_keys(u32 first, u32 step, u32 last, u32 (&out)[ROWS]) const {
    Key keys[ROWS];
#pragma unroll
    for (u32 k = 0; k < ROWS; k++)
      keys[k] = load<Key>(ids + u64(min(first + k * step, last)) * sizeof(Key));
#pragma unroll
    for (u32 k = 0; k < ROWS; k++) out[k] = modulus.remainder(hash_value(keys[k], seed));
  }
  template <typename Id, u32 ROWS>
  DEVICE void load_ids(u32 first, u32 step, u32 last, u32 (&out)[ROWS]) const {
#pragma unroll
    for (u32 k = 0; k < ROWS; k++)
      out[k] = bin_of(load<Id>(ids + u64(min(first + k * step, last)) * sizeof(Id)));
  }
};

// Where each row starts in a child section: an array of one more entry than rows.
struct RowBounds {
  u64 address;
  u32 width, section;

  DEVICE u64 operator[](u32 row) const { return load_offset(address, width, row); }
};

// One position in a tile's sorted order: the row's index in the tile, and its bin.
struct Slot {
  u32 word;

  DEVICE static Slot of(u32 row, u32 bin) { return {row | bin << 16}; }
  DEVICE u32 row() const { return word & 0xFFFF; }
  DEVICE u32 bin() const { return word >> 16; }
};
