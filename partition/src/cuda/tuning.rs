//! Chooses how many radix passes a partition count takes, and the size of their tiles.

use gpushuffle_memory::Device;

use super::abi::{ROWS_PER_THREAD, WARP};

/// Makes any GPU run as the oldest supported one does, and pack even small tables in rounds, so
/// that tests cover those paths. It is read only with the `test-switches` feature.
const AS_TURING: &str = "GPUSHUFFLE_TEST_AS_TURING";
const TURING_SHARED_BYTES: usize = 64 << 10;

const MIN_THREADS: usize = 256;
const MAX_THREADS: usize = 1024;
/// Tiles grow until a bin gets this many of their rows, since short runs write slowly.
const WANTED_RUN: usize = 512;
/// The bytes after each buffer in a stage, for its misalignment and one more offset.
pub(super) const STAGE_PADDING: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Hardware {
    pub is_turing: bool,
    /// Whether even small tables are packed in several rounds, for tests.
    pub forces_rounds: bool,
    pub multiprocessors: usize,
    pub shared_bytes: usize,
}

/// The bits of the partition id that one pass sorts by. The highest go first.
#[derive(Clone, Copy, Debug)]
pub(super) struct Digit {
    pub shift: u32,
    /// How many values the digit takes.
    pub bins: usize,
    /// How many values this and the earlier digits take together.
    pub all_bins: usize,
    /// The threads of a scatter block.
    pub threads: usize,
    /// Whether each thread takes twice the rows. A write that ends within a 32-byte sector costs as
    /// much as several whole ones, so narrow values need more rows for each bin.
    pub is_tall: bool,
}

impl Hardware {
    pub(super) fn of(device: &Device) -> Self {
        let gpu = device.gpu_info().expect("the device is a GPU");
        let as_turing = cfg!(feature = "test-switches")
            && std::env::var_os(AS_TURING).is_some_and(|value| value == "1");
        Hardware {
            is_turing: as_turing || gpu.compute_capability.0 < 8,
            forces_rounds: as_turing,
            multiprocessors: gpu.multiprocessors,
            shared_bytes: if as_turing { TURING_SHARED_BYTES } else { gpu.shared_memory_per_block },
        }
    }

    /// The digit of each pass. `is_narrow` says that the layout has no child sections, and no
    /// values wider than 4 bytes.
    pub(super) fn digits(&self, partitions: usize, is_narrow: bool) -> Vec<Digit> {
        let fits = |digit: &Digit| {
            SharedMemory::new(digit, digit.max_stage_bytes()).total <= self.shared_bytes
        };
        let widest =
            |threads| Digit { shift: 0, bins: threads, all_bins: threads, threads, is_tall: false };
        let mut max_threads = MAX_THREADS;
        while max_threads > MIN_THREADS && !fits(&widest(max_threads)) {
            max_threads /= 2;
        }
        let mut shift = partitions.next_power_of_two().ilog2();
        let passes = shift.div_ceil(max_threads.ilog2()).max(1);
        let digit = |passes_left: u32| {
            let bits = shift / passes_left;
            shift -= bits;
            let all_bins = partitions.div_ceil(1 << shift);
            let bins = all_bins.min(1 << bits);
            let wanted = WANTED_RUN * bins.next_power_of_two() / ROWS_PER_THREAD;
            let tall = Digit {
                shift,
                bins,
                all_bins,
                threads: wanted.clamp(MIN_THREADS, max_threads),
                is_tall: true,
            };
            Digit { is_tall: is_narrow && fits(&tall), ..tall }
        };
        (1..=passes).rev().map(digit).collect()
    }
}

impl Digit {
    pub(super) fn tile_rows(&self) -> usize {
        (self.threads * ROWS_PER_THREAD) << usize::from(self.is_tall)
    }

    /// A stage has room for 8 bytes (4 in a tall tile) and one bit of each row, in up to four
    /// buffers.
    pub(super) fn max_stage_bytes(&self) -> usize {
        8 * self.threads * ROWS_PER_THREAD + self.tile_rows() / 8 + 4 * STAGE_PADDING
    }
}

/// The byte offsets in a scatter block's shared memory.
pub(super) struct SharedMemory {
    pub order: usize,
    pub bins: usize,
    pub total: usize,
}

impl SharedMemory {
    pub(super) fn new(digit: &Digit, stage_bytes: usize) -> Self {
        let Digit { threads, bins, .. } = *digit;
        let (slots, counters) = (4 * digit.tile_rows(), 2 * threads / WARP * bins);
        let order = 2 * stage_bytes;
        let bins_at = order + slots.max(counters).next_multiple_of(16);
        SharedMemory { order, bins: bins_at, total: bins_at + (16 + 8) * bins + 4 * WARP }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_cover_every_id_and_fit_every_gpu() {
        for kib in [64, 99, 163, 227] {
            let gpu = Hardware {
                is_turing: false,
                forces_rounds: false,
                multiprocessors: 1,
                shared_bytes: kib << 10,
            };
            for partitions in [1, 2, 7, 256, 257, 513, 1024, 1025, 12_289, 100_003, 1 << 20] {
                let mut segments = 1;
                for digit @ Digit { bins, all_bins, threads, .. } in
                    gpu.digits(partitions, partitions % 2 == 0)
                {
                    assert_eq!(all_bins.div_ceil(bins), segments);
                    assert!(bins <= threads);
                    assert!(SharedMemory::new(&digit, digit.max_stage_bytes()).total <= kib << 10);
                    segments = all_bins;
                }
                assert_eq!(segments, partitions);
            }
        }
    }
}
