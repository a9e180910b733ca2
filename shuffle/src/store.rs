//! The packed data of a shuffle, and how far each partition has been extracted.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpushuffle_partition::{Packed, PartitionId, Table};

/// A chunk's place in the order of rows.
pub(crate) type ChunkId = u32;

/// What a table costs beyond its rows: its handles, and the padding of its allocation.
const TABLE_OVERHEAD_BYTES: usize = 1024;

/// A group is a second copy of its rows, so it is a small share of them.
const GROUPS_PER_SHUFFLE: usize = 16;
const MIN_GROUP_BYTES: usize = 1 << 20;

pub(crate) struct Store {
    chunks: BTreeMap<ChunkId, Chunk>,
    next_chunk: ChunkId,
    bytes_added: usize,
    partitions: Vec<Partition>,
    /// No earlier partition is left.
    first_left: usize,
    /// Whole partitions that were unpacked along with another. Their chunks are still here, so
    /// these can be dropped for room.
    unpacked: BTreeMap<PartitionId, Unpacked>,
    /// Whether a thread is unpacking such a group now.
    pub(crate) is_grouping: bool,
}

struct Chunk {
    packed: Arc<Packed>,
    parts_left: usize,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Partition {
    /// The packed size of the parts that are not wholly extracted.
    pub(crate) bytes_left: usize,
    pub(crate) next: Cursor,
    pub(crate) status: Status,
}

/// The first row that has not been extracted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub(crate) chunk: ChunkId,
    pub(crate) row: u32,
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
    pub(crate) finished_chunks: Vec<ChunkId>,
    pub(crate) finished_bytes: usize,
    pub(crate) next: Cursor,
}

impl Store {
    pub(crate) const BYTES_PER_PARTITION: usize = size_of::<Partition>();

    pub(crate) fn new(partitions: usize) -> Self {
        Store {
            chunks: BTreeMap::new(),
            next_chunk: 0,
            bytes_added: 0,
            partitions: vec![Partition::default(); partitions],
            first_left: 0,
            unpacked: BTreeMap::new(),
            is_grouping: false,
        }
    }

    pub(crate) fn add(&mut self, packed: Packed) {
        for part in packed.parts(..) {
            self.partitions[part.partition().index()].bytes_left += part.byte_range().len();
        }
        self.bytes_added += packed.data().len();
        let parts_left = packed.parts(..).len();
        self.chunks.insert(self.next_chunk, Chunk { packed: Arc::new(packed), parts_left });
        self.next_chunk += 1;
    }

    pub(crate) fn partition(&self, id: PartitionId) -> &Partition {
        &self.partitions[id.index()]
    }

    pub(crate) fn set_status(&mut self, id: PartitionId, status: Status) {
        self.partitions[id.index()].status = status;
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.first_left == self.partitions.len()
    }

    /// The first partition that is left and that no thread is unpacking.
    pub(crate) fn first_stored(&self) -> Option<PartitionId> {
        let is_stored = |&index: &usize| self.partitions[index].status == Status::Stored;
        (self.first_left..self.partitions.len())
            .find(is_stored)
            .map(|index| PartitionId(index as u32))
    }

    /// The partitions after `first` that are worth unpacking with it: untouched ones, up to
    /// `max_bytes` in all. There is one group at a time, and only for callers who go in order.
    pub(crate) fn followers(&self, first: PartitionId, max_bytes: usize) -> Vec<PartitionId> {
        if self.is_grouping || !self.unpacked.is_empty() || self.first_stored() != Some(first) {
            return Vec::new();
        }
        let (mut bytes, max_bytes) =
            (0, max_bytes.min((self.bytes_added / GROUPS_PER_SHUFFLE).max(MIN_GROUP_BYTES)));
        let group = self.partitions[first.index()..].iter().take_while(|partition| {
            bytes += partition.bytes_left + TABLE_OVERHEAD_BYTES;
            partition.status == Status::Stored
                && partition.next == Cursor::default()
                && bytes <= max_bytes
        });
        (first.0..).zip(group).skip(1).map(|(id, _)| PartitionId(id)).collect()
    }

    /// The chunks from a partition's next row on, until its parts in them pass `max_bytes`.
    pub(crate) fn chunks_of(
        &self,
        id: PartitionId,
        max_bytes: usize,
    ) -> Vec<(ChunkId, Arc<Packed>)> {
        let Partition { bytes_left, next, .. } = *self.partition(id);
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        for (&chunk, Chunk { packed, .. }) in self.chunks.range(next.chunk..) {
            if bytes > max_bytes || bytes == bytes_left {
                break;
            }
            if let Some(part) = packed.part(id) {
                bytes += part.byte_range().len();
                chunks.push((chunk, packed.clone()));
            }
        }
        chunks
    }

    pub(crate) fn all_chunks(&self) -> Vec<(ChunkId, Arc<Packed>)> {
        self.chunks.iter().map(|(&id, chunk)| (id, chunk.packed.clone())).collect()
    }

    /// Records rows as handed out, and frees the chunks that are used up.
    pub(crate) fn advance(&mut self, id: PartitionId, progress: &Progress) {
        let partition = &mut self.partitions[id.index()];
        partition.bytes_left -= progress.finished_bytes;
        partition.next = progress.next;
        partition.status =
            if partition.bytes_left == 0 { Status::Extracted } else { Status::Stored };
        while self.partitions.get(self.first_left).is_some_and(|p| p.status == Status::Extracted) {
            self.first_left += 1;
        }
        for id in &progress.finished_chunks {
            let chunk = self.chunks.get_mut(id).expect("a chunk stays until its last part goes");
            chunk.parts_left -= 1;
            if chunk.parts_left == 0 {
                self.chunks.remove(id);
            }
        }
    }

    pub(crate) fn keep_unpacked(&mut self, id: PartitionId, unpacked: Unpacked) {
        self.unpacked.insert(id, unpacked);
    }

    pub(crate) fn take_unpacked(&mut self, id: PartitionId) -> Option<Unpacked> {
        self.unpacked.remove(&id)
    }

    /// Says whether there were any.
    pub(crate) fn drop_unpacked(&mut self) -> bool {
        !std::mem::take(&mut self.unpacked).is_empty()
    }
}
