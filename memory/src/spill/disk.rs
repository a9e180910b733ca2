//! The disk tier: allocates space in the spill file, and reads and writes it with checksums.
//!
//! One file serves a whole context, so that no limit on open files is ever met. Freed blocks are
//! used again before the file grows, so its length stays within the disk limit.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::checksums::Checksums;
use super::storage::{SpillStorage, anonymous_file, default_directory, free_space};
use crate::context::resources::TierAccounting;
use crate::{Error, Reservation, Result, Size, Tier};

/// The unit of allocation and of checksums. A read is widened to whole blocks, to verify them.
pub(crate) const BLOCK: usize = 8 << 10;

pub(crate) struct Disk {
    pub(crate) accounting: TierAccounting,
    directory: PathBuf,
    /// Opened by the first spill, or at once if the caller gave a directory or a storage.
    storage: Mutex<Option<Arc<dyn SpillStorage>>>,
    is_callers_storage: bool,
    /// The length of each free extent, by its offset. The last one is unbounded.
    free: Mutex<BTreeMap<usize, usize>>,
}

impl Disk {
    pub(crate) fn new(
        directory: Option<PathBuf>,
        storage: Option<Arc<dyn SpillStorage>>,
        limit: Size,
        contexts_on_host: usize,
    ) -> Result<Arc<Self>> {
        let is_directory_given = directory.is_some();
        let directory = directory.unwrap_or_else(default_directory);
        crate::internal::refuse_url(&directory)
            .map_err(|cause| Error::io("spill to", &directory, cause))?;
        let free = match limit {
            Size::Auto | Size::Percent(_) => free_space(&directory)
                .map_err(|cause| Error::io("find the free space in", &directory, cause))?,
            _ => 0,
        };
        let limit = limit.resolve(free / contexts_on_host, 0.9);
        let disk = Disk {
            accounting: TierAccounting::new(Tier::Disk, limit),
            directory,
            is_callers_storage: storage.is_some(),
            storage: Mutex::new(storage),
            free: Mutex::new(BTreeMap::from([(0, isize::MAX as usize)])),
        };
        if is_directory_given {
            disk.storage()?;
        }
        Ok(Arc::new(disk))
    }

    fn storage(&self) -> Result<Arc<dyn SpillStorage>> {
        let mut storage = self.storage.lock();
        if let Some(storage) = &*storage {
            return Ok(storage.clone());
        }
        let file = anonymous_file(&self.directory)
            .map_err(|cause| Error::io("make a spill file in", &self.directory, cause))?;
        Ok(storage.insert(Arc::new(file)).clone())
    }

    pub(super) fn allocate(self: &Arc<Self>, len: usize) -> Result<DiskAllocation> {
        let padded = len.next_multiple_of(BLOCK);
        let _reservation = self.accounting.budget.reserve(padded)?;
        let storage = self.storage()?;
        let (mut free, mut extents, mut start) = (self.free.lock(), Vec::new(), 0);
        while start < padded
            && let Some((offset, available)) = free.pop_first()
        {
            let len = available.min(padded - start);
            if len < available {
                free.insert(offset + len, available - len);
            }
            extents.push(Extent { start, offset, len });
            start += len;
        }
        self.accounting.counters.add(len);
        let checksums = Checksums::new(padded / BLOCK, self.is_callers_storage);
        Ok(DiskAllocation { disk: self.clone(), storage, len, extents, checksums, _reservation })
    }

    fn release(&self, mut offset: usize, mut len: usize) {
        let mut free = self.free.lock();
        len += free.remove(&(offset + len)).unwrap_or(0);
        if let Some((&before, &before_len)) = free.range(..offset).next_back()
            && before + before_len == offset
        {
            (offset, len) = (before, before_len + len);
        }
        free.insert(offset, len);
    }
}

/// A contiguous range of the file: `len` bytes at `offset`, which hold a buffer's bytes from
/// `start`.
struct Extent {
    start: usize,
    offset: usize,
    len: usize,
}

/// The extents that hold one spilled buffer. They are freed on drop.
pub(super) struct DiskAllocation {
    disk: Arc<Disk>,
    storage: Arc<dyn SpillStorage>,
    len: usize,
    extents: Vec<Extent>,
    checksums: Checksums,
    _reservation: Reservation,
}

impl DiskAllocation {
    /// Writes whole blocks. Only the buffer's last block may be short.
    pub(super) fn write(&self, mut start: usize, mut bytes: &[u8]) -> Result<()> {
        debug_assert!(start.is_multiple_of(BLOCK));
        for (index, block) in (start / BLOCK..).zip(bytes.chunks(BLOCK)) {
            self.checksums.record(index, block);
        }
        while !bytes.is_empty() {
            let (offset, len) = self.locate(start, bytes.len());
            let written = self.storage.write_at(offset, &bytes[..len]);
            written.map_err(|cause| {
                Error::io("write the spill file in", &self.disk.directory, cause)
            })?;
            (start, bytes) = (start + len, &bytes[len..]);
        }
        Ok(())
    }

    /// Reads any range, and checks every block that it touches.
    pub(super) fn read(&self, mut start: usize, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let skip = start % BLOCK;
            let len = if skip == 0 && out.len() >= BLOCK {
                let (_, len) = self.locate(start, out.len() - out.len() % BLOCK);
                self.read_blocks(start, &mut out[..len])?;
                len
            } else {
                let block = &mut [0; BLOCK][..BLOCK.min(self.len - (start - skip))];
                self.read_blocks(start - skip, block)?;
                let len = out.len().min(block.len() - skip);
                out[..len].copy_from_slice(&block[skip..skip + len]);
                len
            };
            (start, out) = (start + len, &mut out[len..]);
        }
        Ok(())
    }

    /// Reads and verifies whole blocks that lie in one extent.
    fn read_blocks(&self, start: usize, out: &mut [u8]) -> Result<()> {
        let (offset, _) = self.locate(start, out.len());
        let read = self.storage.read_at(offset, out);
        read.map_err(|cause| Error::io("read the spill file in", &self.disk.directory, cause))?;
        let mut blocks = (start / BLOCK..).zip(out.chunks(BLOCK));
        match blocks.position(|(index, block)| !self.checksums.matches(index, block)) {
            Some(index) => Err(Error::CorruptSpill { offset: offset + (index * BLOCK) as u64 }),
            None => Ok(()),
        }
    }

    /// The file offset of the buffer's byte `start`, and how many of `len` bytes are contiguous
    /// there.
    fn locate(&self, start: usize, len: usize) -> (u64, usize) {
        let index = self.extents.partition_point(|extent| extent.start + extent.len <= start);
        let extent = &self.extents[index];
        let skip = start - extent.start;
        ((extent.offset + skip) as u64, len.min(extent.len - skip))
    }
}

impl Drop for DiskAllocation {
    fn drop(&mut self) {
        for extent in &self.extents {
            self.storage.discard(extent.offset as u64, extent.len as u64);
            self.disk.release(extent.offset, extent.len);
        }
        self.disk.accounting.counters.remove(self.len);
    }
}
