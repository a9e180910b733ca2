//! Declares the kernels' arguments. The headers in `kernels/` have the same structs, field for
//! field, and say what they mean.

use bytemuck::{Pod, Zeroable};

use crate::layout::BufferPosition;
use crate::modulus::Modulus;

pub(super) const WARP: usize = 32;
pub(super) const ROWS_PER_THREAD: usize = 8;
pub(super) const IDS_PER_THREAD: usize = 4;
pub(super) const COUNT_THREADS: usize = 256;
pub(super) const ROUND_THREADS: usize = 512;
pub(super) const SCAN_THREADS: usize = 1024;
pub(super) const PREPARE_THREADS: usize = 256;
pub(super) const RUN_THREADS: usize = 256;
pub(super) const PLAN_THREADS: usize = 128;
pub(super) const UNPACK_THREADS: usize = 128;
pub(super) const REMAP_THREADS: usize = 256;
pub(super) const KEYS_PER_LAUNCH: usize = 8;
pub(super) const SECTIONS_PER_LAUNCH: usize = 32;
pub(super) const STEPS_PER_LAUNCH: usize = 32;
pub(super) const RUN_BUFFERS_PER_LAUNCH: usize = 32;
pub(super) const LONG_RUN_BYTES: usize = 4096;
pub(super) const CHUNK_LIST_HEADER_BYTES: usize = 16;
pub(super) const CHUNK_RECORD_BYTES: usize = 24;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Group {
    pub first_row: u32,
    pub rows: u32,
    pub segment: u32,
    pub unused: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Pass {
    pub ids: usize,
    pub groups: usize,
    pub tile_starts: usize,
    pub group_starts: usize,
    pub destinations: usize,
    pub rows: u32,
    pub tile_rows: u32,
    pub tiles_per_group: u32,
    pub group_count: u32,
    pub bins: u32,
    pub all_bins: u32,
    pub id_width: u32,
    pub digit_shift: u32,
    pub digit_mask: u32,
    pub digit_bits: u32,
    pub key_width: u32,
    pub seed: u32,
    pub modulus: Modulus,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct RowBounds {
    pub address: usize,
    pub width: u32,
    pub section: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(u32)]
pub(super) enum FlatKeyKind {
    #[default]
    Null,
    Bool,
    Integer,
    Float,
    FixedBytes,
    String,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct FlatKey {
    pub values: usize,
    pub validity: usize,
    pub string_bytes: usize,
    pub kind: FlatKeyKind,
    pub width: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Assign {
    pub pass: Pass,
    pub hashes: usize,
    pub resumes: u32,
    pub finishes: u32,
    pub key_count: u32,
    pub keys: [FlatKey; KEYS_PER_LAUNCH],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Ids {
    pub address: usize,
    pub rows: u32,
    pub width: u32,
    pub modulus: Modulus,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct HashRows {
    pub ids: Ids,
    pub steps: usize,
    pub first_row: usize,
    pub step_count: u32,
    pub seed: u32,
    pub is_spark: u32,
}

#[derive(Clone, Copy)]
#[repr(u32)]
pub(super) enum IdScheme {
    RoundRobin,
    Column,
    Runs,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct FillIds {
    pub ids: Ids,
    pub source: usize,
    pub validity: usize,
    pub first_invalid: usize,
    pub scheme: IdScheme,
    pub width: u32,
    pub operand: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct CountTiles {
    pub pass: Pass,
    pub sections: [RowBounds; SECTIONS_PER_LAUNCH],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct CountRounds {
    pub count_tiles: CountTiles,
    pub out: usize,
    pub round_rows: u32,
    pub blocks_per_round: u32,
    pub sections: u32,
    pub window: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct NestedBounds {
    pub parent: RowBounds,
    pub offsets: usize,
    pub out: usize,
    pub offset_width: u32,
    pub entries: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Scan {
    pub pass: Pass,
    pub first_groups: usize,
    pub totals: usize,
    pub segments: u32,
    pub bins_per_block: u32,
    pub continues: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Prepare {
    pub destinations: usize,
    pub geometries: usize,
    pub all_bins: u32,
    pub parts: u32,
    pub sections: u32,
    pub header_bytes: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u16)]
pub(super) enum StepKind {
    #[default]
    Values,
    WideValues,
    Bits,
    Bounds,
    Offsets,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Step {
    pub source: usize,
    pub position: BufferPosition,
    pub width: u32,
    pub operand: u32,
    pub stage_offset: u32,
    pub kind: StepKind,
    pub unused: u16,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Scatter {
    pub pass: Pass,
    pub slots_out: usize,
    pub starts_out: usize,
    pub stage_bytes: u32,
    pub order_offset: u32,
    pub bins_offset: u32,
    pub stage_count: u32,
    pub stages_per_block: u32,
    pub first_steps: [u8; STEPS_PER_LAUNCH + 4],
    pub steps: [Step; STEPS_PER_LAUNCH],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct RunBuffer {
    pub base: usize,
    pub position: BufferPosition,
    pub bounds: RowBounds,
    pub width: u32,
    pub child: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct MoveRuns {
    pub pass: Pass,
    pub slots: usize,
    pub starts: usize,
    pub long_runs: usize,
    pub buffers: [RunBuffer; RUN_BUFFERS_PER_LAUNCH],
}

/// Copies `items` into a fixed-size array for an argument, and fills the rest with defaults.
pub(super) fn padded<T: Copy + Default, const N: usize>(items: &[T]) -> [T; N] {
    let mut array = [T::default(); N];
    array[..items.len()].copy_from_slice(items);
    array
}

pub(super) const COUNT_VALID_THREADS: usize = 256;
pub(super) const BITMAPS_PER_COUNT: usize = 32;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct CountValid {
    /// The bit addresses at which each starts and ends.
    pub bitmaps: [[usize; 2]; BITMAPS_PER_COUNT],
    /// A u64 for each bitmap, which starts at zero.
    pub out: usize,
    pub blocks_per_bitmap: usize,
}

pub(super) const OFFSETS_PER_GATHER: usize = 256;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct GatherOffsets {
    pub addresses: [usize; OFFSETS_PER_GATHER],
    /// A u64 for each of the first `count` addresses.
    pub out: usize,
    pub count: usize,
    pub width: usize,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unpack::{PlanJob, UnpackJob};

    #[test]
    fn arguments_have_the_sizes_that_the_ptx_declares() {
        for ptx in [super::super::kernels::TURING, super::super::kernels::AMPERE] {
            let ptx = ptx.to_str().unwrap();
            for (kernel, bytes) in [
                ("assign", size_of::<Assign>()),
                ("hash_rows", size_of::<HashRows>()),
                ("fill_ids", size_of::<FillIds>()),
                ("remap", size_of::<usize>()),
                ("count_tiles", size_of::<CountTiles>()),
                ("count_rounds", size_of::<CountRounds>()),
                ("count_valid", size_of::<CountValid>()),
                ("gather_offsets", size_of::<GatherOffsets>()),
                ("nested_bounds", size_of::<NestedBounds>()),
                ("scan", size_of::<Scan>()),
                ("prepare", size_of::<Prepare>()),
                ("scatter", size_of::<Scatter>()),
                ("scatter_tall", size_of::<Scatter>()),
                ("move_runs", size_of::<MoveRuns>()),
                ("move_long_runs", size_of::<usize>()),
                ("plan_copies", size_of::<PlanJob>()),
                ("unpack", size_of::<UnpackJob>()),
            ] {
                assert!(ptx.contains(&format!(" {kernel}_param_0[{bytes}]")), "{kernel}");
            }
        }
    }
}
