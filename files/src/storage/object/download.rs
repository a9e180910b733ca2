//! Reads an object at any offset, through blocks that are fetched in the background.
//!
//! Half of the memory is for blocks that a reader has announced, which live as long as its prefetch. The
//! other half is for the blocks of other reads, of which the latest are kept.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::TryStreamExt;
use gpushuffle_parquet::{Prefetch, ReadAt};
use object_store::GetOptions;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::CONCURRENT_REQUESTS;
use super::client::{Location, Outcome, Pending};
use super::failure::Failure;
use super::listing::Version;

/// Enough to tell a file's format.
const HEAD_BYTES: u64 = 4 << 10;
/// Enough for most footers. It is also the least that another read fetches.
const TAIL_BYTES: u64 = 64 << 10;
/// An object this small is fetched whole.
const SMALL_OBJECT_BYTES: u64 = 256 << 10;
/// A gap this small costs less than another request.
const MAX_GAP_BYTES: u64 = 16 << 10;
const MAX_BLOCK_BYTES: usize = 8 << 20;

/// The memory for the blocks of all objects.
pub(super) struct BlockPool {
    announced: Arc<Semaphore>,
    unannounced: Arc<Semaphore>,
    recent: Mutex<VecDeque<Arc<Block>>>,
    /// Bounds the requests that no reader waits for yet.
    requests: Arc<Semaphore>,
    block_bytes: u64,
}

struct Block {
    range: Range<u64>,
    bytes: Pending<Vec<u8>>,
    is_announced: bool,
    _memory: OwnedSemaphorePermit,
}

type BlocksByRange = BTreeMap<(u64, u64), Weak<Block>>;

/// One version of an object. Clones share its blocks.
#[derive(Clone)]
pub(super) struct Download {
    place: Location,
    version: Version,
    pool: Arc<BlockPool>,
    blocks: Arc<Mutex<BlocksByRange>>,
}

impl BlockPool {
    pub(super) fn new(bytes: usize) -> Arc<Self> {
        let [announced, unannounced, requests] = [bytes / 2, bytes / 2, CONCURRENT_REQUESTS]
            .map(|permits| Arc::new(Semaphore::new(permits)));
        let block_bytes = (bytes / 32).min(MAX_BLOCK_BYTES) as u64;
        Arc::new(BlockPool {
            announced,
            unannounced,
            recent: Mutex::default(),
            requests,
            block_bytes,
        })
    }

    /// Frees the blocks that no reader is using.
    pub(super) fn clear(&self) {
        self.recent.lock().clear();
    }

    fn try_take(&self, bytes: u64, is_announced: bool) -> Option<OwnedSemaphorePermit> {
        let half = if is_announced { &self.announced } else { &self.unannounced };
        loop {
            match half.clone().try_acquire_many_owned(bytes as u32) {
                Err(_) if !is_announced => drop(self.recent.lock().pop_front()?),
                taken => return taken.ok(),
            }
        }
    }
}

impl Download {
    pub(super) fn new(place: Location, version: Version, pool: &Arc<BlockPool>) -> Self {
        Download { place, version, pool: pool.clone(), blocks: Arc::default() }
    }

    /// The block that has the byte at `offset`, and reaches furthest.
    fn block_at(&self, offset: u64) -> Option<Arc<Block>> {
        let starts = (offset.saturating_sub(self.pool.block_bytes), 0)..(offset + 1, 0);
        let blocks = self.blocks.lock();
        let holding = blocks.range(starts).filter(|((_, end), _)| *end > offset);
        holding.filter_map(|(_, block)| block.upgrade()).max_by_key(|block| block.range.end)
    }

    /// The start and the end of the object, which opening a file reads.
    fn ends(&self) -> Vec<Range<u64>> {
        match self.version.bytes {
            len @ ..=SMALL_OBJECT_BYTES => Vec::from_iter(Some(0..len)),
            len => vec![0..HEAD_BYTES, len - TAIL_BYTES..len],
        }
    }

    /// Starts to fetch a block from the start of `wanted`, unless there is no memory for it.
    fn fetch(&self, wanted: Range<u64>, is_announced: bool) -> Option<Arc<Block>> {
        let range = wanted.start
            ..wanted.end.min(wanted.start + self.pool.block_bytes).min(self.version.bytes);
        let _memory = self.pool.try_take(range.end - range.start, is_announced)?;
        let (place, version, part) = (self.place.clone(), self.version.clone(), range.clone());
        let requests = is_announced.then(|| self.pool.requests.clone());
        let bytes = self.place.client.start(async move {
            let _turn = match &requests {
                Some(requests) => requests.acquire().await.ok(),
                None => None,
            };
            get(&place, &version, part).await
        });
        let block = Arc::new(Block { range, bytes, is_announced, _memory });
        let blocks = &mut *self.blocks.lock();
        if blocks.len().is_power_of_two() {
            blocks.retain(|_, block| block.strong_count() > 0);
        }
        blocks.insert((block.range.start, block.range.end), Arc::downgrade(&block));
        if !is_announced {
            self.pool.recent.lock().push_back(block.clone());
        }
        Some(block)
    }

    /// Fetches a block for a read of `wanted` that found none. Blocks grow while reads follow each other.
    fn fetch_missing(&self, wanted: Range<u64>) -> Option<Arc<Block>> {
        let ends = self.ends();
        if ends.iter().any(|end| end.contains(&wanted.start)) {
            let missing = ends.into_iter().filter(|end| self.block_at(end.start).is_none());
            let blocks = Vec::from_iter(missing.filter_map(|end| self.fetch(end, false)));
            if let Some(block) =
                blocks.into_iter().find(|block| block.range.contains(&wanted.start))
            {
                return Some(block);
            }
        }
        let before = wanted.start.checked_sub(1).and_then(|offset| self.block_at(offset));
        let least =
            before.map_or(0, |block| 4 * (block.range.end - block.range.start)).max(TAIL_BYTES);
        self.fetch(wanted.start..wanted.end.max(wanted.start + least), false)
    }

    /// Starts the block after a full one, which only a long run of reads fetches.
    fn read_ahead(&self, block: &Block) {
        let Range { start, end } = block.range;
        let is_long_run = !block.is_announced && end - start == self.pool.block_bytes;
        if is_long_run && end < self.version.bytes && self.block_at(end).is_none() {
            self.fetch(end..u64::MAX, false);
        }
    }
}

impl ReadAt for Download {
    fn size(&self) -> io::Result<u64> {
        Ok(self.version.bytes)
    }

    fn read_exact_at(&self, mut out: &mut [u8], mut offset: u64) -> io::Result<()> {
        let (client, end) = (&self.place.client, offset.saturating_add(out.len() as u64));
        if end > self.version.bytes {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        while offset < end {
            client.check()?;
            let Some(block) = self.block_at(offset).or_else(|| self.fetch_missing(offset..end))
            else {
                // Other threads hold all the memory, each for the one block that it is copying.
                std::thread::sleep(Duration::from_millis(1));
                continue;
            };
            self.read_ahead(&block);
            let bytes = client.wait(&block.bytes)?;
            let bytes = &bytes[(offset - block.range.start) as usize
                ..(end.min(block.range.end) - block.range.start) as usize];
            out.split_off_mut(..bytes.len()).expect("they end before `end`").copy_from_slice(bytes);
            offset += bytes.len() as u64;
        }
        Ok(())
    }

    fn prefetch(&self, ranges: &[Range<u64>]) -> Option<Box<dyn Prefetch>> {
        let within = ranges.iter().map(|range| range.start..range.end.min(self.version.bytes));
        let mut ranges = Vec::from_iter(within.filter(|range| !range.is_empty()));
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, merged| {
            let is_close = next.start <= merged.end + MAX_GAP_BYTES;
            merged.end = if is_close { merged.end.max(next.end) } else { merged.end };
            is_close
        });
        let wanted = self.ends().into_iter().chain(ranges).collect();
        Some(Box::new(Announcement { download: self.clone(), wanted, held: Vec::new() }))
    }
}

struct Announcement {
    download: Download,
    /// What is not being fetched yet.
    wanted: VecDeque<Range<u64>>,
    held: Vec<Arc<Block>>,
}

impl Prefetch for Announcement {
    fn start(&mut self) -> bool {
        while let Some(range) = self.wanted.front_mut() {
            if range.start >= range.end {
                self.wanted.pop_front();
                continue;
            }
            // A block of other reads is used if it has all of the range. It is not held, since they need its memory.
            let is_enough = |block: &Arc<Block>| block.is_announced || block.range.end >= range.end;
            let found = self.download.block_at(range.start).filter(is_enough);
            let Some(block) = found.or_else(|| self.download.fetch(range.clone(), true)) else {
                return false;
            };
            range.start = block.range.end;
            self.held.extend(block.is_announced.then_some(block));
        }
        true
    }
}

/// Fetches a range of one version of an object.
async fn get(place: &Location, version: &Version, range: Range<u64>) -> Outcome<Vec<u8>> {
    let len = (range.end - range.start) as usize;
    let options = &GetOptions {
        if_match: version.tag.clone(),
        range: Some(range.into()),
        ..GetOptions::default()
    };
    let fetch = place.request(|store, key| async move {
        let response = store.get_opts(&key, options.clone()).await?;
        let (size, append) = (response.meta.size, |mut all: Vec<u8>, more| async move {
            all.extend_from_slice(AsRef::<[u8]>::as_ref(&more));
            Ok(all)
        });
        Ok((size, response.into_stream().try_fold(Vec::with_capacity(len), append).await?))
    });
    let failure = match fetch.await {
        Ok((size, bytes)) if (size, bytes.len()) == (version.bytes, len) => return Ok(bytes),
        Err(failure @ Failure { kind: ErrorKind::Other | ErrorKind::PermissionDenied, .. }) => {
            failure
        }
        _ => Failure::other("it has changed since the job began"),
    };
    Err(place.client.fail(&place.url, failure))
}
