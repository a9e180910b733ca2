//! Merges spilled chunks whose parts are tiny, as an external sort merges runs.
//!
//! With many partitions under a tight limit, a chunk holds a few rows of each, and extracting would
//! read every chunk once for each partition.

use std::collections::BTreeMap;

use gpushuffle_memory::Tier;
use gpushuffle_partition::internal::{part_run, repack};
use gpushuffle_partition::{Packed, Part, PartitionId};

use crate::store::ChunkId;
use crate::{Result, Shuffler};

/// Reading a smaller part from disk costs more than merging it does.
const MIN_PART_BYTES: usize = 2 << 10;
const MIN_SPILLED_CHUNKS: usize = 32;
/// What a merge reads of each chunk at once, which sets its fan-in.
const READ_BYTES: usize = 16 << 10;
const MIN_FAN_IN: usize = 4;
const MAX_FAN_IN: usize = 256;
/// A part's handle, while it is being merged.
const BYTES_PER_HANDLE: usize = 64;

/// Consecutive chunks whose partitions rise from each to the next.
type Run = Vec<(ChunkId, Packed)>;

impl Shuffler {
    /// Call it before any extraction. After an error, each run is merged or as it was.
    pub(crate) fn merge_tiny_parts(&self) -> Result<()> {
        let chunks = self.life_cycle.state.store()?.chunks(ChunkId::default(), usize::MAX);
        let is_spilled = |(_, packed): &&(_, Packed)| packed.data().tier() == Tier::Disk;
        if chunks.iter().filter(is_spilled).count() < MIN_SPILLED_CHUNKS.max(chunks.len() / 2) {
            return Ok(());
        }
        let fan_in = (self.ahead_bytes / READ_BYTES).clamp(MIN_FAN_IN, MAX_FAN_IN);
        let mut runs = Vec::from_iter(chunks.into_iter().map(|chunk| vec![chunk]));
        while runs.len() > 1 && self.life_cycle.state.store()?.mean_part_bytes() < MIN_PART_BYTES {
            // Each run's old chunks are freed as soon as it is merged.
            let mut left = runs.into_iter().peekable();
            runs = Vec::new();
            while left.peek().is_some() {
                runs.push(self.merge(left.by_ref().take(fan_in).flatten().collect())?);
            }
        }
        Ok(())
    }

    fn merge(&self, chunks: Run) -> Result<Run> {
        let mut sizes = BTreeMap::<PartitionId, usize>::new();
        for (_, packed) in &chunks {
            for (id, bytes) in part_run(packed, ..)?.sizes() {
                *sizes.entry(id).or_default() += bytes + BYTES_PER_HANDLE;
            }
        }
        let mut merged = Vec::new();
        for group in cut_by_bytes(&Vec::from_iter(sizes), self.ahead_bytes, |&(_, bytes)| bytes) {
            // A shuffle that has been cancelled stops here.
            drop(self.life_cycle.state.store()?);
            let mut parts = Vec::new();
            for (_, packed) in &chunks {
                parts.extend(packed.parts(group[0].0..=group[group.len() - 1].0)?);
            }
            parts.sort_by_key(Part::partition);
            // A single partition may be over the limit too.
            for parts in cut_by_bytes(&parts, self.ahead_bytes, |part| part.byte_range().len()) {
                merged.extend(repack(self.unpacker(), parts)?);
            }
        }
        let old = Vec::from_iter(chunks.iter().map(|&(id, _)| id));
        Ok(self.life_cycle.state.store()?.replace(&old, merged)?)
    }
}

/// Cuts items into slices of at most `max_bytes`, or else of one item.
fn cut_by_bytes<T>(
    mut items: &[T],
    max_bytes: usize,
    bytes_of: impl Fn(&T) -> usize,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = items.iter().take_while(|item| {
            bytes += bytes_of(item);
            bytes <= max_bytes
        });
        let count = fitting.count().max(1);
        items.split_off(..count)
    })
}
