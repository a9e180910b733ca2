//! The packed data of a shuffle, and how far each partition has been extracted.

use std::collections::BTreeMap;

use gpushuffle_comm::Rank;
use gpushuffle_partition::internal::part_run;
use gpushuffle_partition::{Packed, Part, PartitionId, Result, Table};

/// What a table costs beyond its rows: its handles, and the padding of its allocation.
const TABLE_OVERHEAD_BYTES: usize = 1024;
/// A group is a second copy of its rows, so it is a small share of them.
const GROUPS_PER_SHUFFLE: usize = 16;
const MIN_GROUP_BYTES: usize = 1 << 20;

/// A chunk's place in the order of rows.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChunkId {
    source: u32,
    sequence: u32,
    /// Its own number. It is its sequence number too, unless it has taken the place of others.
    serial: u32,
}

impl ChunkId {
    pub(crate) fn next(self) -> Self {
        ChunkId { serial: self.serial + 1, ..self }
    }
}

pub(crate) struct Store {
    chunks: BTreeMap<ChunkId, Packed>,
    /// For every chunk that was added, by its serial number.
    parts_left: Vec<u32>,
    bytes_added: usize,
    /// The partitions that are stored here are `first`, `first + step` and so on.
    first: u32,
    step: u32,
    partitions: Vec<Partition>,
    /// How many partitions at the start have been extracted.
    leading_extracted: usize,
    /// The rows that are left of parts that were split between pieces.
    rests: BTreeMap<PartitionId, Part>,
    /// Whole partitions that were unpacked along with another. Their chunks are still here, so
    /// these can be dropped for room.
    unpacked: BTreeMap<PartitionId, Unpacked>,
    /// Whether a thread is unpacking such a group now.
    pub(crate) is_grouping: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Partition {
    /// The packed size of the parts that are not wholly extracted.
    pub(crate) bytes_left: usize,
    /// No earlier chunk has rows of it left.
    pub(crate) next_chunk: ChunkId,
    pub(crate) status: Status,
    is_touched: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Status {
    #[default]
    Stored,
    /// A thread is unpacking it.
    Busy,
    Extracted,
}

/// Rows that are ready to hand out, and what handing them out uses up.
pub(crate) struct Unpacked {
    pub(crate) table: Table,
    pub(crate) progress: Progress,
}

#[derive(Default)]
pub(crate) struct Progress {
    /// In order.
    finished_chunks: Vec<ChunkId>,
    finished_bytes: usize,
    /// The part that was split, and its chunk.
    pub(crate) rest: Option<(ChunkId, Part)>,
}

impl Progress {
    pub(crate) fn with_capacity(chunks: usize) -> Self {
        Progress { finished_chunks: Vec::with_capacity(chunks), ..Progress::default() }
    }

    /// Adds a chunk's part of this packed size.
    pub(crate) fn finish(&mut self, chunk: ChunkId, bytes: usize) {
        self.finished_chunks.push(chunk);
        self.finished_bytes += bytes;
    }
}

impl Store {
    pub(crate) const BYTES_PER_PARTITION: usize = size_of::<Partition>();

    /// `ids` must be evenly spaced.
    pub(crate) fn new(mut ids: impl ExactSizeIterator<Item = PartitionId>) -> Self {
        let partitions = vec![Partition::default(); ids.len()];
        let first = ids.next().map_or(0, |id| id.0);
        Store {
            chunks: BTreeMap::new(),
            parts_left: Vec::new(),
            bytes_added: 0,
            first,
            step: ids.next().map_or(1, |id| id.0 - first),
            partitions,
            leading_extracted: 0,
            rests: BTreeMap::new(),
            unpacked: BTreeMap::new(),
            is_grouping: false,
        }
    }

    fn slot(&self, id: PartitionId) -> usize {
        ((id.0 - self.first) / self.step) as usize
    }

    fn id(&self, slot: usize) -> PartitionId {
        PartitionId(self.first + slot as u32 * self.step)
    }

    /// Adds all of a rank's next chunks, or none.
    pub(crate) fn add(&mut self, Rank(source): Rank, chunks: Vec<Packed>) -> Result<()> {
        let (mut added, mut part_counts) = (vec![0; self.partitions.len()], Vec::new());
        for packed in &chunks {
            let run = part_run(packed, ..)?;
            run.sizes().for_each(|(id, bytes)| added[self.slot(id)] += bytes);
            part_counts.push(run.sizes().len() as u32);
        }
        self.partitions.iter_mut().zip(added).for_each(|(own, bytes)| own.bytes_left += bytes);
        for (packed, parts) in chunks.into_iter().zip(part_counts) {
            self.bytes_added += packed.data().len();
            let serial = self.parts_left.len() as u32;
            self.chunks.insert(ChunkId { source, sequence: serial, serial }, packed);
            self.parts_left.push(parts);
        }
        Ok(())
    }

    /// Puts chunks in the place of consecutive ones with the same rows, none of them extracted yet.
    /// It replaces all or none.
    pub(crate) fn replace(
        &mut self,
        old: &[ChunkId],
        new: Vec<Packed>,
    ) -> Result<Vec<(ChunkId, Packed)>> {
        let mut sizes = Vec::from_iter(self.partitions.iter().map(|own| own.bytes_left));
        for id in old {
            part_run(&self.chunks[id], ..)?
                .sizes()
                .for_each(|(id, bytes)| sizes[self.slot(id)] -= bytes);
        }
        let mut part_counts = Vec::new();
        for packed in &new {
            let run = part_run(packed, ..)?;
            run.sizes().for_each(|(id, bytes)| sizes[self.slot(id)] += bytes);
            part_counts.push(run.sizes().len() as u32);
        }
        self.partitions.iter_mut().zip(sizes).for_each(|(own, bytes)| own.bytes_left = bytes);
        for id in old {
            self.chunks.remove(id);
            self.parts_left[id.serial as usize] = 0;
        }
        let ids = (self.parts_left.len() as u32..).map(|serial| ChunkId { serial, ..old[0] });
        let new = Vec::from_iter(ids.zip(new));
        self.chunks.extend(new.iter().cloned());
        self.parts_left.extend(part_counts);
        Ok(new)
    }

    pub(crate) fn mean_part_bytes(&self) -> usize {
        let parts = self.parts_left.iter().map(|&parts| parts as usize).sum::<usize>();
        self.partitions.iter().map(|own| own.bytes_left).sum::<usize>() / parts.max(1)
    }

    pub(crate) fn partition(&self, id: PartitionId) -> &Partition {
        &self.partitions[self.slot(id)]
    }

    pub(crate) fn rest_of(&self, id: PartitionId) -> Option<Part> {
        self.rests.get(&id).cloned()
    }

    pub(crate) fn set_status(&mut self, id: PartitionId, status: Status) {
        let slot = self.slot(id);
        self.partitions[slot].status = status;
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.leading_extracted == self.partitions.len()
    }

    /// The first partition that is left and that no thread is unpacking.
    pub(crate) fn first_stored(&self) -> Option<PartitionId> {
        let is_stored = |&slot: &usize| self.partitions[slot].status == Status::Stored;
        (self.leading_extracted..self.partitions.len()).find(is_stored).map(|slot| self.id(slot))
    }

    /// The partitions after `first` that are worth unpacking with it: untouched ones, up to
    /// `max_bytes` in all. There is one group at a time, and only for callers who go in order.
    pub(crate) fn followers(&self, first: PartitionId, max_bytes: usize) -> Vec<PartitionId> {
        if self.is_grouping || !self.unpacked.is_empty() || self.first_stored() != Some(first) {
            return Vec::new();
        }
        let max_bytes = max_bytes.min((self.bytes_added / GROUPS_PER_SHUFFLE).max(MIN_GROUP_BYTES));
        let mut bytes = 0;
        let group = (self.slot(first)..self.partitions.len()).take_while(|&slot| {
            let partition = &self.partitions[slot];
            bytes += partition.bytes_left + TABLE_OVERHEAD_BYTES;
            partition.status == Status::Stored && !partition.is_touched && bytes <= max_bytes
        });
        group.skip(1).map(|slot| self.id(slot)).collect()
    }

    /// Up to `count` chunks from `first` on.
    pub(crate) fn chunks(&self, first: ChunkId, count: usize) -> Vec<(ChunkId, Packed)> {
        self.chunks.range(first..).take(count).map(|(&id, packed)| (id, packed.clone())).collect()
    }

    /// Records rows as handed out, and frees the chunks that are used up.
    pub(crate) fn advance(&mut self, id: PartitionId, progress: &Progress) {
        let slot = self.slot(id);
        let partition = &mut self.partitions[slot];
        partition.bytes_left -= progress.finished_bytes;
        partition.is_touched = true;
        partition.status =
            if partition.bytes_left == 0 { Status::Extracted } else { Status::Stored };
        self.rests.remove(&id);
        if let Some((chunk, rest)) = &progress.rest {
            partition.next_chunk = *chunk;
            self.rests.insert(id, rest.clone());
        } else if let Some(last) = progress.finished_chunks.last() {
            partition.next_chunk = last.next();
        }
        while self
            .partitions
            .get(self.leading_extracted)
            .is_some_and(|p| p.status == Status::Extracted)
        {
            self.leading_extracted += 1;
        }
        for chunk in &progress.finished_chunks {
            let parts_left = &mut self.parts_left[chunk.serial as usize];
            *parts_left -= 1;
            if *parts_left == 0 {
                self.chunks.remove(chunk);
            }
        }
    }

    pub(crate) fn keep_unpacked(&mut self, id: PartitionId, unpacked: Unpacked) {
        self.unpacked.insert(id, unpacked);
    }

    pub(crate) fn take_unpacked(&mut self, id: PartitionId) -> Option<Unpacked> {
        self.unpacked.remove(&id)
    }

    pub(crate) fn drop_unpacked(&mut self) {
        self.unpacked.clear();
    }
}
