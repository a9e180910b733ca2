//! Unpacks stored chunks into tables. This runs outside the shuffler's lock.

use std::ops::RangeInclusive;
use std::sync::Arc;

use gpushuffle_partition::{Packed, Part, PartitionId, Partitioner, Result};

use crate::store::{ChunkId, Cursor, Progress, Unpacked};

pub(crate) type Chunks = [(ChunkId, Arc<Packed>)];

/// A partition's parts from the cursor on. Every chunk must have one.
pub(crate) fn parts_from(chunks: &Chunks, id: PartitionId, next: Cursor) -> Vec<Part<'_>> {
    let mut parts = Vec::from_iter(chunks.iter().filter_map(|(_, packed)| packed.part(id)));
    if let Some(first) = parts.first_mut() {
        *first = first.split_at(next.row as usize).1;
    }
    parts
}

/// The next rows of one partition: all of them, or those that fit in `max_bytes`.
pub(crate) fn unpack_one(
    partitioner: &Partitioner,
    chunks: &Chunks,
    id: PartitionId,
    next: Cursor,
    max_bytes: Option<usize>,
) -> Result<Unpacked> {
    let offered = parts_from(chunks, id, next);
    let taken = match max_bytes {
        Some(max_bytes) => partitioner.leading_parts(&offered, max_bytes)?,
        None => offered.clone(),
    };
    let mut progress = Progress { next, ..Progress::default() };
    for ((taken, offered), (chunk, _)) in taken.iter().zip(&offered).zip(chunks) {
        if taken.num_rows() < offered.num_rows() {
            progress.next =
                Cursor { chunk: *chunk, row: progress.next.row + taken.num_rows() as u32 };
        } else {
            progress.finish(*chunk, taken);
        }
    }
    Ok(Unpacked { table: partitioner.unpack(&taken)?, progress })
}

/// Untouched partitions, whole, in one launch.
pub(crate) fn unpack_group(
    partitioner: &Partitioner,
    chunks: &Chunks,
    ids: RangeInclusive<PartitionId>,
) -> Result<Vec<Unpacked>> {
    let (first, count) = (ids.start().index(), ids.end().index() - ids.start().index() + 1);
    let mut groups = Vec::from_iter((0..count).map(|_| (Vec::new(), Progress::default())));
    for (chunk, packed) in chunks {
        for part in packed.parts(ids.clone()) {
            let (parts, progress) = &mut groups[part.partition().index() - first];
            parts.push(part);
            progress.finish(*chunk, &part);
        }
    }
    let tables =
        partitioner.unpack_many(&Vec::from_iter(groups.iter().map(|(parts, _)| &parts[..])))?;
    Ok(tables
        .into_iter()
        .zip(groups)
        .map(|(table, (_, progress))| Unpacked { table, progress })
        .collect())
}

impl Progress {
    fn finish(&mut self, chunk: ChunkId, part: &Part<'_>) {
        self.finished_chunks.push(chunk);
        self.finished_bytes += part.byte_range().len();
        self.next = Cursor { chunk: chunk + 1, row: 0 };
    }
}
