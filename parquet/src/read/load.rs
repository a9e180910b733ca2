//! Loads pages from files into device memory, verifies their checksums and decompresses them.
//!
//! A page is uploaded compressed if the GPU can decompress it. Otherwise a host thread decompresses
//! it, a few pages at a time so that they stay in the CPU's cache.

use std::ops::Range;

use gpushuffle_memory::Buffer;
use gpushuffle_memory::internal::upload_in_order;

use super::file::ParquetFile;
use super::headers::PageHeader;
use crate::codec::{Codec, CodecBuffers, Direction, Nvcomp, Runner};
use crate::engine::{Arena, Engine};
use crate::kernels::task_error::TaskError;
use crate::kernels::{
    CheckLz4, CheckPage, CopyRange, DecompressSnappy, DecompressZstd, Decompression, GpuTask,
};
use crate::{Error, Result};

/// Pages with no more than a header between them are read together.
const MAX_GAP: u64 = 4 << 10;
const HOST_RUN_BYTES: usize = 1 << 20;

/// A page in a file.
pub(super) struct StoredPage<'a> {
    pub(super) file: &'a ParquetFile,
    /// The index of its leaf in the file, for errors.
    pub(super) leaf: usize,
    pub(super) codec: Codec,
    pub(super) header: PageHeader,
}

/// Where a page is on the device.
#[derive(Clone, Copy)]
pub(super) struct LoadedPage {
    pub(super) header: PageHeader,
    /// The addresses of a version 2 page's levels, and of the rest of the page.
    pub(super) level_data: usize,
    pub(super) data: usize,
}

pub(super) struct LoadedPages {
    pub(super) pages: Vec<LoadedPage>,
    pub(super) buffers: [Buffer; 2],
}

impl StoredPage<'_> {
    fn end(&self) -> u64 {
        self.header.at + u64::from(self.header.compressed_len)
    }

    fn follows(&self, other: &Self) -> bool {
        std::ptr::eq(self.file, other.file)
            && (other.end()..other.end() + MAX_GAP).contains(&self.header.at)
    }

    /// The compressed and the uncompressed length of what follows a version 2 page's levels.
    fn body_lens(&self) -> [usize; 2] {
        [self.header.compressed_len, self.header.uncompressed_len]
            .map(|len| len as usize - self.header.level_bytes())
    }

    /// A writer may store no bytes at all for an empty body, which is not a valid compressed
    /// stream.
    fn is_compressed(&self) -> bool {
        self.header.is_compressed && self.body_lens()[1] > 0
    }

    /// `None` if there is nothing to decompress.
    fn runner(&self, engine: &Engine) -> Option<Runner> {
        self.is_compressed().then(|| engine.runner(self.codec, Direction::Decompress))
    }

    fn failed(&self, error: TaskError) -> Error {
        self.file.damaged(self.leaf, error.reason())
    }

    fn decompress(&self, stored: &[u8], out: &mut [u8]) -> Result<()> {
        if self.header.checksum.is_some_and(|expected| crc32fast::hash(stored) != expected) {
            return Err(self.failed(TaskError::BAD_CHECKSUM));
        }
        let copied = if self.is_compressed() { self.header.level_bytes() } else { out.len() };
        out[..copied].copy_from_slice(&stored[..copied]);
        let (body, out) = (&stored[copied..], &mut out[copied..]);
        let is_valid = !self.is_compressed() || self.codec.decompress(body, out);
        is_valid.then_some(()).ok_or_else(|| self.failed(TaskError::BAD_COMPRESSION))
    }
}

pub(super) fn read_on_host(page: &StoredPage<'_>) -> Result<Vec<u8>> {
    let [mut stored, mut page_bytes] =
        [page.header.compressed_len, page.header.uncompressed_len].map(|len| vec![0; len as usize]);
    page.file.file.read_into(page.header.at, &mut stored)?;
    page.decompress(&stored, &mut page_bytes).map(|()| page_bytes)
}

/// Loads the pages. Giving them in file order takes the fewest reads.
pub(super) fn load(engine: &Engine, pages: &[StoredPage<'_>]) -> Result<LoadedPages> {
    loop {
        // This repeats only if nvCOMP could not run, which disables it.
        if let Some(loaded) = PageLoader::new(engine, pages)?.run()? {
            return Ok(loaded);
        }
    }
}

struct PageLoader<'a> {
    engine: &'a Engine,
    pages: &'a [StoredPage<'a>],
    slots: Vec<PageSlot>,
    /// Ranges of adjacent pages, which are read into `stored` one after the other.
    uploads: Vec<Range<usize>>,
    stored: Buffer,
    decompressed: Buffer,
}

/// A page's offsets in the two buffers.
#[derive(Clone, Copy)]
struct PageSlot {
    runner: Option<Runner>,
    stored: usize,
    output: usize,
}

impl<'a> PageLoader<'a> {
    fn new(engine: &'a Engine, pages: &'a [StoredPage<'a>]) -> Result<Self> {
        let (mut slots, mut uploads) =
            (Vec::with_capacity(pages.len()), Vec::<Range<usize>>::new());
        let (mut stored_len, mut arena) = (0, Arena::default());
        for (index, page) in pages.iter().enumerate() {
            let runner = page.runner(engine);
            let len = match runner {
                None => 0,
                Some(Runner::Host) => page.header.uncompressed_len as usize,
                Some(_) => page.body_lens()[1],
            };
            if runner != Some(Runner::Host) {
                let is_next = |end: usize| end == index && page.follows(&pages[index - 1]);
                match uploads.last_mut().filter(|run| is_next(run.end)) {
                    Some(run) => {
                        stored_len += (page.header.at - pages[index - 1].end()) as usize;
                        run.end += 1;
                    }
                    None => uploads.push(index..index + 1),
                }
            }
            slots.push(PageSlot { runner, stored: stored_len, output: arena.reserve(len) });
            stored_len +=
                if runner == Some(Runner::Host) { 0 } else { page.header.compressed_len as usize };
        }
        let (stored, decompressed) =
            (engine.context.allocate(stored_len)?, arena.allocate(engine)?);
        Ok(PageLoader { engine, pages, slots, uploads, stored, decompressed })
    }

    fn run(self) -> Result<Option<LoadedPages>> {
        self.upload()?;
        self.decompress_on_host()?;
        self.verify_checksums()?;
        self.decompress_with::<DecompressSnappy>(Codec::Snappy)?;
        self.decompress_with::<DecompressZstd>(Codec::Zstd)?;
        for codec in [Codec::Lz4, Codec::Gzip] {
            if !self.decompress_with_nvcomp(codec)? {
                return Ok(None);
            }
        }
        let pages = self.pages.iter().zip(&self.slots);
        let uses = pages.clone().filter_map(|(page, slot)| Some((page.codec, slot.runner?)));
        self.engine.record_codecs(Direction::Decompress, uses);
        let pages = pages.map(|(page, slot)| {
            let stored = self.stored.address() + slot.stored;
            let decompressed = self.decompressed.address() + slot.output;
            let levels = if slot.runner == Some(Runner::Host) { decompressed } else { stored };
            let data = match slot.runner {
                None | Some(Runner::Host) => levels + page.header.level_bytes(),
                Some(_) => decompressed,
            };
            let level_data = page.header.level_lens.map_or(0, |_| levels);
            LoadedPage { header: page.header, level_data, data }
        });
        Ok(Some(LoadedPages { pages: pages.collect(), buffers: [self.stored, self.decompressed] }))
    }

    fn range_of(&self, run: &Range<usize>) -> Range<u64> {
        self.pages[run.start].header.at..self.pages[run.end - 1].end()
    }

    fn upload(&self) -> Result<()> {
        let runs = self.uploads.iter().map(|run| (self.pages[run.start].file, self.range_of(run)));
        let mut runs = runs.peekable();
        let fill = |mut window: &mut [u8]| {
            while let (Some((file, left)), false) = (runs.peek_mut(), window.is_empty()) {
                let len = window.len().min((left.end - left.start) as usize);
                file.file.read_into(left.start, window.split_off_mut(..len).expect("len fits"))?;
                left.start += len as u64;
                runs.next_if(|(_, left)| left.is_empty());
            }
            Ok(())
        };
        let all = self.stored.address()..self.stored.address() + self.stored.len();
        // SAFETY: the range must be ours to write until the copies end. It is all of `self.stored`,
        // which nothing else uses yet, and `on_copy_stream` waits for the copies.
        self.engine.on_copy_stream(|stream| unsafe {
            upload_in_order(&self.engine.context, stream, all, fill)
        })
    }

    fn decompress_on_host(&self) -> Result<()> {
        let mut runs = Vec::<Range<usize>>::new();
        let is_on_host = |(_, slot): &(usize, &PageSlot)| slot.runner == Some(Runner::Host);
        for (index, slot) in self.slots.iter().enumerate().filter(is_on_host) {
            let has_room =
                |run: &Range<usize>| slot.output - self.slots[run.start].output < HOST_RUN_BYTES;
            match runs.last_mut().filter(|run| run.end == index && has_room(run)) {
                Some(run) if self.pages[index].follows(&self.pages[index - 1]) => run.end += 1,
                _ => runs.push(index..index + 1),
            }
        }
        let context = &self.engine.context;
        self.engine.try_for_each(runs.into_iter(), |run| {
            let (bytes, origin) = (self.range_of(&run), self.slots[run.start].output);
            let mut stored = context.allocate_host((bytes.end - bytes.start) as usize)?;
            let stored = stored.as_mut_slice().expect("it is host memory");
            self.pages[run.start].file.file.read_into(bytes.start, stored)?;
            let len = self.slots[run.end - 1].output
                + self.pages[run.end - 1].header.uncompressed_len as usize
                - origin;
            let fill = |out: &mut [u8]| {
                run.clone().try_for_each(|index| {
                    let page @ StoredPage { header, .. } = &self.pages[index];
                    let stored = &stored[(header.at - bytes.start) as usize..]
                        [..header.compressed_len as usize];
                    let out = &mut out[self.slots[index].output - origin..];
                    page.decompress(stored, &mut out[..header.uncompressed_len as usize])
                })
            };
            // SAFETY: the range must be in the buffer and used by no other thread. It spans only
            // this run's pages, which were reserved consecutively in `decompressed`, and runs share
            // no page.
            unsafe { self.engine.write_with(self.decompressed.address() + origin, len, fill) }
        })
    }

    /// The indices of the pages that one runner decompresses with one codec, and the addresses of
    /// their bodies.
    fn bodies(&self, runner: Runner, codec: Codec) -> (Vec<usize>, Vec<CodecBuffers>) {
        let is_chosen = |&index: &usize| {
            self.slots[index].runner == Some(runner) && self.pages[index].codec == codec
        };
        let body = |index: usize| {
            let (page, slot) = (&self.pages[index], self.slots[index]);
            let from = self.stored.address() + slot.stored + page.header.level_bytes();
            let (to, [from_len, to_len]) =
                (self.decompressed.address() + slot.output, page.body_lens());
            (index, CodecBuffers { from, from_len, to, to_len })
        };
        (0..self.pages.len()).filter(is_chosen).map(body).unzip()
    }

    fn first_error(&self, pages: &[usize], errors: impl Iterator<Item = TaskError>) -> Result<()> {
        let first = pages.iter().zip(errors).find(|(_, error)| *error != TaskError::NONE);
        first.map_or(Ok(()), |(&page, error)| Err(self.pages[page].failed(error)))
    }

    fn verify_checksums(&self) -> Result<()> {
        let task = |(index, (page, slot)): (usize, (&StoredPage<'_>, &PageSlot))| {
            let expected = page.header.checksum.filter(|_| slot.runner != Some(Runner::Host))?;
            let (data, len) = (self.stored.address() + slot.stored, page.header.compressed_len);
            Some((index, CheckPage { data, len, expected, ..CheckPage::default() }))
        };
        let (pages, mut tasks): (Vec<_>, Vec<_>) =
            self.pages.iter().zip(&self.slots).enumerate().filter_map(task).unzip();
        // SAFETY: each task needs `len` bytes at `data`. Those are a page that `upload` has put in
        // `self.stored`.
        unsafe { self.engine.run(&mut tasks)? };
        self.first_error(&pages, tasks.iter().map(|task| task.error))
    }

    fn decompress_with<Kernel: GpuTask>(&self, codec: Codec) -> Result<()> {
        let (pages, bodies) = self.bodies(Runner::Kernels, codec);
        let mut tasks =
            Vec::from_iter(bodies.iter().map(|&CodecBuffers { from, from_len, to, to_len }| {
                Decompression {
                    from,
                    to,
                    from_len: from_len as u32,
                    to_len: to_len as u32,
                    ..Default::default()
                }
            }));
        // SAFETY: each task reads a page body that `upload` has put in `self.stored`, and writes
        // the `to_len` bytes that `new` reserved for it in `self.decompressed`.
        unsafe { self.engine.run_on_gpu::<Kernel>(bytemuck::cast_slice_mut(&mut tasks))? };
        self.first_error(&pages, tasks.iter().map(|task| task.error))
    }

    /// Returns false if nvCOMP could not run.
    fn decompress_with_nvcomp(&self, codec: Codec) -> Result<bool> {
        let (pages, mut bodies) = self.bodies(Runner::Nvcomp, codec);
        if bodies.is_empty() {
            return Ok(true);
        }
        if codec == Codec::Lz4 {
            let mut checks = Vec::from_iter(bodies.iter().map(|body| CheckLz4 {
                from: body.from,
                from_len: body.from_len as u32,
                to_len: body.to_len as u32,
                ..Default::default()
            }));
            // SAFETY: each task only reads a page body that `upload` has put in `self.stored`.
            unsafe { self.engine.run_on_gpu(&mut checks)? };
            self.first_error(&pages, checks.iter().map(|check| check.error))?;
        }
        // nvCOMP may need aligned input, and a page in a file is not aligned.
        let mut arena = Arena::default();
        let offsets = Vec::from_iter(bodies.iter().map(|body| arena.reserve(body.from_len)));
        let aligned = arena.allocate(self.engine)?;
        let mut copies = Vec::from_iter(bodies.iter_mut().zip(offsets).map(|(body, offset)| {
            let to = aligned.address() + offset;
            CopyRange { from: std::mem::replace(&mut body.from, to), to, len: body.from_len }
        }));
        // SAFETY: each copy goes from an uploaded body to its room in `aligned`, and `new` reserved
        // each output. Both are aligned by their arenas. nvCOMP also needs valid streams: LZ4 was
        // checked above, and gzip gets here only if the user has set `GPUSHUFFLE_TRUST_PAGES`.
        let is_valid = unsafe {
            self.engine.run_on_gpu(&mut copies)?;
            Nvcomp::decompress(self.engine, codec, &bodies)?
        };
        let Some(is_valid) = is_valid else { return Ok(false) };
        let errors = is_valid
            .into_iter()
            .map(|is_valid| if is_valid { TaskError::NONE } else { TaskError::BAD_COMPRESSION });
        self.first_error(&pages, errors).map(|()| true)
    }
}
