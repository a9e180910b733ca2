//! A free list per stream, and the waits that make reuse across streams safe.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::blocks::{BlockId, Blocks};
use super::free_list::FreeList;
use crate::stream::StreamId;
use crate::{Event, Result, Stream};

/// A shelf keeps its stream alive, and some callers make a stream for every task.
const MAX_SHELVES: usize = 32;

/// What another stream must wait for before it uses a shelf's blocks.
#[derive(Debug)]
enum Fence {
    /// A stream that we keep alive, so its event can be recorded when someone needs it.
    Stream(Stream),
    /// The latest event of a borrowed stream, which may be gone by now.
    Event(Event),
}

#[derive(Debug)]
struct Shelf {
    free: FreeList,
    fence: Fence,
}

impl Shelf {
    fn hand_over_to(&self, stream: &Stream) -> Result<()> {
        match &self.fence {
            Fence::Stream(owner) => stream.wait_for(owner),
            Fence::Event(event) => stream.wait(event),
        }
    }
}

/// Blocks freed on a stream can be reused on it at once, since its work runs in order.
#[derive(Debug, Default)]
pub(super) struct Shelves {
    by_stream: FxHashMap<StreamId, Shelf>,
    blocks: Blocks,
    /// Each slab's first block.
    slabs: Vec<BlockId>,
    allocated: FxHashMap<usize, BlockId>,
    shelves_made: u64,
}

impl Shelves {
    /// Adds a slab that work now on `stream` may still be using.
    pub(super) fn add_slab(&mut self, start: usize, len: usize, stream: &Stream) {
        let id = self.blocks.add_slab(start, len);
        self.slabs.push(id);
        let (free, blocks) = self.shelf_of(stream);
        free.insert(id, blocks);
    }

    /// The address of `len` bytes for `stream`, from its own shelf if possible.
    pub(super) fn take(&mut self, len: usize, stream: &Stream) -> Result<Option<usize>> {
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
        let is_crowded = self.by_stream.len() > MAX_SHELVES;
        self.gather(stream, |id| is_crowded || id == StreamId::Host)?;
        if let Some(id) = self.take_own(len, stream) {
            return Ok(Some(id));
        }
        if let Some(shelf) = self.by_stream.values_mut().find(|s| s.free.has_room_for(len)) {
            shelf.hand_over_to(stream)?;
            return Ok(shelf.free.take(len, &mut self.blocks));
        }
        // Neighbours on different shelves may be large enough together.
        self.gather(stream, |_| true)?;
        Ok(self.take_own(len, stream))
    }

    /// Shelves an allocation that work now on `stream` may still be using, if it is from here.
    pub(super) fn put(&mut self, address: usize, stream: &Stream) -> bool {
        let Some(id) = self.allocated.remove(&address) else { return false };
        let (free, blocks) = self.shelf_of(stream);
        free.insert(id, blocks);
        true
    }

    /// Removes the slabs that are wholly free, once all work on them is done.
    pub(super) fn take_unused_slabs(&mut self) -> Result<Vec<Range<usize>>> {
        self.gather(&Stream::host(), |_| true)?;
        let Some(Shelf { free, .. }) = self.by_stream.get_mut(&StreamId::Host) else {
            return Ok(Vec::new());
        };
        let blocks = &mut self.blocks;
        let unused =
            Vec::from_iter(self.slabs.extract_if(.., |&mut id| free.take_slab(id, blocks)));
        unused.iter().for_each(|&id| blocks.remove_slab(id));
        Ok(unused.into_iter().map(|id| self.range_of(id)).collect())
    }

    /// Moves every block of the chosen shelves to that of `stream`.
    fn gather(&mut self, stream: &Stream, chosen: impl Fn(StreamId) -> bool) -> Result<()> {
        let others = self.by_stream.keys().copied().filter(|&id| id != stream.id() && chosen(id));
        for id in others.collect::<Vec<_>>() {
            self.by_stream[&id].hand_over_to(stream)?;
            if let Some(other) = self.by_stream.remove(&id) {
                let (free, blocks) = self.shelf_of(stream);
                free.absorb(other.free, blocks);
            }
        }
        Ok(())
    }

    /// The shelf of `stream`, with a fence that covers the work on it now.
    fn shelf_of(&mut self, stream: &Stream) -> (&mut FreeList, &mut Blocks) {
        let shelf = self.by_stream.entry(stream.id()).or_insert_with(|| {
            self.shelves_made += 1;
            Shelf { free: FreeList::new(self.shelves_made), fence: Fence::Stream(stream.clone()) }
        });
        if stream.is_borrowed() {
            shelf.fence = Fence::Event(stream.record().unwrap_or_else(|_| {
                _ = stream.synchronize();
                Event::complete()
            }));
        } else if matches!(shelf.fence, Fence::Event(_)) {
            shelf.fence = Fence::Stream(stream.clone());
        }
        (&mut shelf.free, &mut self.blocks)
    }

    fn range_of(&self, id: BlockId) -> Range<usize> {
        self.blocks[id].start..self.blocks[id].start + self.blocks[id].len
    }

    #[cfg(test)]
    pub(super) fn free_by_shelf(&self) -> Vec<Vec<Range<usize>>> {
        let ranges = |shelf: &Shelf| shelf.free.ids().map(|id| self.range_of(id)).collect();
        self.by_stream.values().map(ranges).collect()
    }
}
