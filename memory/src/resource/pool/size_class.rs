//! The slabs of one size class: a free list per stream, and the waits for reuse across streams.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::blocks::{BlockId, Blocks};
use super::free_list::FreeList;
use crate::stream::StreamId;
use crate::{Event, Result, Stream};

/// Above this many, the free lists are merged. Each keeps its stream alive, and some callers make a
/// stream for every task.
const MAX_FREE_LISTS: usize = 32;

/// What another stream must wait for before it uses a free list's blocks.
#[derive(Debug)]
enum Fence {
    /// The stream that freed them. It is kept alive, so no event is recorded until one is needed.
    Stream(Stream),
    /// The event recorded at the last free on a borrowed stream, which may since have been
    /// destroyed.
    Event(Event),
}

#[derive(Debug)]
struct StreamFreeList {
    free: FreeList,
    fence: Fence,
}

impl StreamFreeList {
    /// Makes later work on `stream` wait for the work that may still use these blocks.
    fn order_before(&self, stream: &Stream) -> Result<()> {
        match &self.fence {
            Fence::Stream(owner) => stream.wait_for(owner),
            Fence::Event(event) => stream.wait(event),
        }
    }
}

/// The slabs for one range of request sizes. Free blocks are listed by the stream that freed them,
/// which can reuse them without a wait, since its work runs in order.
#[derive(Debug, Default)]
pub(super) struct SizeClass {
    by_stream: FxHashMap<StreamId, StreamFreeList>,
    blocks: Blocks,
    /// Each slab's first block.
    slabs: Vec<BlockId>,
    allocated: FxHashMap<usize, BlockId>,
    lists_made: u64,
}

impl SizeClass {
    /// Adds a slab that work now on `stream` may still be using.
    pub(super) fn add_slab(&mut self, start: usize, len: usize, stream: &Stream) {
        let id = self.blocks.add_slab(start, len);
        self.slabs.push(id);
        let (free, blocks) = self.free_list_of(stream);
        free.insert(id, blocks);
    }

    /// Allocates `len` bytes for `stream`, from its own free list if possible.
    pub(super) fn allocate(&mut self, len: usize, stream: &Stream) -> Result<Option<usize>> {
        let found = match self.take_own(len, stream) {
            None => self.take_from_others(len, stream)?,
            own => own,
        };
        let Some(id) = found else { return Ok(None) };
        self.allocated.insert(self.blocks[id].start, id);
        Ok(Some(self.blocks[id].start))
    }

    fn take_own(&mut self, len: usize, stream: &Stream) -> Option<BlockId> {
        self.by_stream.get_mut(&stream.id())?.free.take(len, &mut self.blocks)
    }

    fn take_from_others(&mut self, len: usize, stream: &Stream) -> Result<Option<BlockId>> {
        // Blocks that the host freed need no wait, so they are all taken at once.
        let has_too_many_lists = self.by_stream.len() > MAX_FREE_LISTS;
        self.merge_lists(stream, |id| has_too_many_lists || id == StreamId::Host)?;
        if let Some(id) = self.take_own(len, stream) {
            return Ok(Some(id));
        }
        if let Some(list) = self.by_stream.values_mut().find(|s| s.free.has_room_for(len)) {
            list.order_before(stream)?;
            return Ok(list.free.take(len, &mut self.blocks));
        }
        // Neighbouring blocks on different lists may be large enough once they are merged.
        self.merge_lists(stream, |_| true)?;
        Ok(self.take_own(len, stream))
    }

    /// Frees a block that work now on `stream` may still be using. Returns `false` if the address
    /// belongs to another size class.
    pub(super) fn free(&mut self, address: usize, stream: &Stream) -> bool {
        let Some(id) = self.allocated.remove(&address) else { return false };
        let (free, blocks) = self.free_list_of(stream);
        free.insert(id, blocks);
        true
    }

    /// Removes the slabs that are wholly free, once all work on them is done.
    pub(super) fn take_unused_slabs(&mut self) -> Result<Vec<Range<usize>>> {
        self.merge_lists(&Stream::host(), |_| true)?;
        let Some(StreamFreeList { free, .. }) = self.by_stream.get_mut(&StreamId::Host) else {
            return Ok(Vec::new());
        };
        let blocks = &mut self.blocks;
        let unused =
            Vec::from_iter(self.slabs.extract_if(.., |&mut id| free.take_slab(id, blocks)));
        unused.iter().for_each(|&id| blocks.remove_slab(id));
        Ok(unused.into_iter().map(|id| self.range_of(id)).collect())
    }

    /// Merges the free lists of the chosen streams into that of `stream`, which waits for them.
    fn merge_lists(&mut self, stream: &Stream, chosen: impl Fn(StreamId) -> bool) -> Result<()> {
        let others = self.by_stream.keys().copied().filter(|&id| id != stream.id() && chosen(id));
        for id in others.collect::<Vec<_>>() {
            self.by_stream[&id].order_before(stream)?;
            if let Some(other) = self.by_stream.remove(&id) {
                let (free, blocks) = self.free_list_of(stream);
                free.merge_from(other.free, blocks);
            }
        }
        Ok(())
    }

    /// The free list of `stream`, with its fence updated to cover all the work enqueued so far.
    fn free_list_of(&mut self, stream: &Stream) -> (&mut FreeList, &mut Blocks) {
        let list = self.by_stream.entry(stream.id()).or_insert_with(|| {
            self.lists_made += 1;
            let fence = Fence::Stream(stream.clone());
            StreamFreeList { free: FreeList::new(self.lists_made), fence }
        });
        if stream.is_borrowed() {
            list.fence = Fence::Event(stream.record().unwrap_or_else(|_| {
                _ = stream.synchronize();
                Event::complete()
            }));
        } else if matches!(list.fence, Fence::Event(_)) {
            list.fence = Fence::Stream(stream.clone());
        }
        (&mut list.free, &mut self.blocks)
    }

    fn range_of(&self, id: BlockId) -> Range<usize> {
        self.blocks[id].start..self.blocks[id].start + self.blocks[id].len
    }

    #[cfg(test)]
    pub(super) fn free_ranges_by_stream(&self) -> Vec<Vec<Range<usize>>> {
        let ranges = |list: &StreamFreeList| list.free.ids().map(|id| self.range_of(id)).collect();
        self.by_stream.values().map(ranges).collect()
    }
}
