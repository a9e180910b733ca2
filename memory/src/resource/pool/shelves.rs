//! A free list per stream, and the waits that make reuse across streams safe.

use rustc_hash::FxHashMap;

use super::free_list::{Block, FreeList, Slabs};
use crate::stream::StreamId;
use crate::{Event, Result, Stream};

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
    blocks: FreeList,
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
    pub(super) slabs: Slabs,
}

impl Shelves {
    /// Finds `len` bytes for `stream`, on its own shelf if possible.
    pub(super) fn take(&mut self, len: usize, stream: &Stream) -> Result<Option<usize>> {
        let own = self.by_stream.get_mut(&stream.id());
        if let Some(address) = own.and_then(|shelf| shelf.blocks.take(len)) {
            return Ok(Some(address));
        }
        // Blocks that the host freed need no wait, so they are all taken at once.
        self.gather(stream, |id| id == StreamId::Host)?;
        let fitting = |shelf: &&mut Shelf| shelf.blocks.has_room_for(len);
        if let Some(shelf) = self.by_stream.get_mut(&stream.id()).filter(fitting) {
            return Ok(shelf.blocks.take(len));
        }
        if let Some(shelf) = self.by_stream.values_mut().find(fitting) {
            shelf.hand_over_to(stream)?;
            return Ok(shelf.blocks.take(len));
        }
        // Neighbours on different shelves may be large enough together.
        self.gather(stream, |_| true)?;
        Ok(self.by_stream.get_mut(&stream.id()).and_then(|shelf| shelf.blocks.take(len)))
    }

    /// Shelves a block that work now on `stream` may still be using.
    pub(super) fn put(&mut self, block: Block, stream: &Stream) {
        shelf_of(&mut self.by_stream, stream).blocks.insert(block, &self.slabs);
    }

    /// Removes the slabs that are wholly free, once all work on them is done.
    pub(super) fn take_unused_slabs(&mut self) -> Result<Vec<Block>> {
        self.gather(&Stream::host(), |_| true)?;
        let free = &mut shelf_of(&mut self.by_stream, &Stream::host()).blocks;
        let unused =
            self.slabs.extract_if(|&start, &mut len| free.take_exact(Block { len, start }));
        Ok(unused.map(|(start, len)| Block { len, start }).collect())
    }

    /// Moves every block of the chosen shelves to that of `stream`.
    fn gather(&mut self, stream: &Stream, chosen: impl Fn(StreamId) -> bool) -> Result<()> {
        let others = self.by_stream.keys().copied().filter(|&id| id != stream.id() && chosen(id));
        for id in others.collect::<Vec<_>>() {
            self.by_stream[&id].hand_over_to(stream)?;
            if let Some(other) = self.by_stream.remove(&id) {
                shelf_of(&mut self.by_stream, stream).blocks.absorb(other.blocks, &self.slabs);
            }
        }
        Ok(())
    }

    #[cfg(test)]
    pub(super) fn blocks_by_shelf(&self) -> Vec<Vec<Block>> {
        self.by_stream.values().map(|shelf| shelf.blocks.blocks().collect()).collect()
    }
}

/// The shelf of `stream`, with a fence that covers the work on it now.
fn shelf_of<'a>(shelves: &'a mut FxHashMap<StreamId, Shelf>, stream: &Stream) -> &'a mut Shelf {
    let shelf = shelves.entry(stream.id()).or_insert_with(|| Shelf {
        blocks: FreeList::default(),
        fence: Fence::Stream(stream.clone()),
    });
    if stream.is_borrowed() {
        shelf.fence = Fence::Event(stream.record().unwrap_or_else(|_| {
            _ = stream.synchronize();
            Event::complete()
        }));
    } else if matches!(shelf.fence, Fence::Event(_)) {
        shelf.fence = Fence::Stream(stream.clone());
    }
    shelf
}
