//! Brings pages from files into device memory, checked and decompressed.
//!
//! A page crosses the bus compressed if the GPU can decompress it. Otherwise a host thread does that,
//! a few pages at a time so that they stay in its cache.

use std::ops::Range;

use gpushuffle_memory::Buffer;
use gpushuffle_memory::internal::upload_in_order;

use super::file::ParquetFile;
use super::headers::PageHeader;
use crate::codec::{Codec, Direction, Nvcomp, Runner, Transcoding};
use crate::engine::{Arena, Engine};
use crate::kernels::fault::Fault;
use crate::kernels::{
    CheckLz4, CheckPage, CopyRange, DecompressSnappy, DecompressZstd, Decompression, GpuTask,
};
use crate::{Error, Result};

/// Pages with no more than a header between them are read together.
const MAX_GAP: u64 = 4 << 10;
const HOST_RUN_BYTES: usize = 1 << 20;

pub(super) struct StoredPage<'a> {
    pub(super) file: &'a ParquetFile,
    /// Among the file's, for errors.
    pub(super) leaf: usize,
    pub(super) codec: Codec,
    pub(super) header: PageHeader,
}

/// Where a page is on the device.
#[derive(Clone, Copy)]
pub(super) struct LoadedPage {
    pub(super) header: PageHeader,
    /// Its levels if they are stored apart, and the rest.
    pub(super) level_data: usize,
    pub(super) data: usize,
}

pub(super) struct LoadedPages {
    pub(super) pages: Vec<LoadedPage>,
    pub(super) buffers: [Buffer; 2],
}

impl StoredPage<'_> {
    fn end(&self) -> u64 {
        self.header.at + u64::from(self.header.stored_len)
    }

    fn follows(&self, other: &Self) -> bool {
        std::ptr::eq(self.file, other.file)
            && (other.end()..other.end() + MAX_GAP).contains(&self.header.at)
    }

    /// The bytes after its levels, as they are stored and once decompressed.
    fn body_lens(&self) -> [usize; 2] {
        [self.header.stored_len, self.header.len]
            .map(|len| len as usize - self.header.level_bytes())
    }

    /// A writer may store no bytes at all for values that take none.
    fn is_compressed(&self) -> bool {
        self.header.is_compressed && self.body_lens()[1] > 0
    }

    /// `None` if there is nothing to decompress.
    fn runner(&self, engine: &Engine) -> Option<Runner> {
        self.is_compressed().then(|| engine.runner(self.codec, Direction::Decompress))
    }

    fn failed(&self, fault: Fault) -> Error {
        self.file.damaged(self.leaf, fault.reason())
    }

    fn decompress(&self, stored: &[u8], out: &mut [u8]) -> Result<()> {
        if self.header.checksum.is_some_and(|expected| crc32fast::hash(stored) != expected) {
            return Err(self.failed(Fault::BAD_CHECKSUM));
        }
        let plain_len = if self.is_compressed() { self.header.level_bytes() } else { out.len() };
        out[..plain_len].copy_from_slice(&stored[..plain_len]);
        match !self.is_compressed()
            || self.codec.decompress(&stored[plain_len..], &mut out[plain_len..])
        {
            true => Ok(()),
            false => Err(self.failed(Fault::BAD_COMPRESSION)),
        }
    }
}

pub(super) fn read_on_host(page: &StoredPage<'_>) -> Result<Vec<u8>> {
    let [mut stored, mut plain] =
        [page.header.stored_len, page.header.len].map(|len| vec![0; len as usize]);
    page.file.file.read_into(page.header.at, &mut stored)?;
    page.decompress(&stored, &mut plain).map(|()| plain)
}

/// Pages that are in the order of their files take the fewest reads.
pub(super) fn load(engine: &Engine, pages: &[StoredPage<'_>]) -> Result<LoadedPages> {
    loop {
        // This goes round again only once nvCOMP has been given up.
        if let Some(loaded) = Load::new(engine, pages)?.run()? {
            return Ok(loaded);
        }
    }
}

struct Load<'a> {
    engine: &'a Engine,
    pages: &'a [StoredPage<'a>],
    places: Vec<Place>,
    /// Runs of pages that are read into `stored`, one after the other.
    uploads: Vec<Range<usize>>,
    stored: Buffer,
    plain: Buffer,
}

/// A page's offsets in the two buffers.
#[derive(Clone, Copy)]
struct Place {
    runner: Option<Runner>,
    stored: usize,
    plain: usize,
}

impl<'a> Load<'a> {
    fn new(engine: &'a Engine, pages: &'a [StoredPage<'a>]) -> Result<Self> {
        let (mut places, mut uploads) =
            (Vec::with_capacity(pages.len()), Vec::<Range<usize>>::new());
        let (mut stored_len, mut plain) = (0, Arena::default());
        for (index, page) in pages.iter().enumerate() {
            let runner = page.runner(engine);
            let plain_len = match runner {
                None => 0,
                Some(Runner::Host) => page.header.len as usize,
                Some(_) => page.body_lens()[1],
            };
            if runner != Some(Runner::Host) {
                match uploads
                    .last_mut()
                    .filter(|run| run.end == index && page.follows(&pages[index - 1]))
                {
                    Some(run) => {
                        stored_len += (page.header.at - pages[index - 1].end()) as usize;
                        run.end += 1;
                    }
                    None => uploads.push(index..index + 1),
                }
            }
            places.push(Place { runner, stored: stored_len, plain: plain.reserve(plain_len) });
            stored_len +=
                if runner == Some(Runner::Host) { 0 } else { page.header.stored_len as usize };
        }
        let (stored, plain) = (engine.context.allocate(stored_len)?, plain.allocate(engine)?);
        Ok(Load { engine, pages, places, uploads, stored, plain })
    }

    fn run(self) -> Result<Option<LoadedPages>> {
        self.upload()?;
        self.decompress_on_host()?;
        self.check_sums()?;
        self.decompress_with::<DecompressSnappy>(Codec::Snappy)?;
        self.decompress_with::<DecompressZstd>(Codec::Zstd)?;
        for codec in [Codec::Lz4, Codec::Gzip] {
            if !self.decompress_with_nvcomp(codec)? {
                return Ok(None);
            }
        }
        let uses = self
            .pages
            .iter()
            .zip(&self.places)
            .filter_map(|(page, place)| Some((page.codec, place.runner?)));
        self.engine.note_codecs(Direction::Decompress, uses);
        let pages = self.pages.iter().zip(&self.places).map(|(page, place)| {
            let (stored, plain) =
                (self.stored.address() + place.stored, self.plain.address() + place.plain);
            let levels = if place.runner == Some(Runner::Host) { plain } else { stored };
            let data = match place.runner {
                None | Some(Runner::Host) => levels + page.header.level_bytes(),
                Some(_) => plain,
            };
            LoadedPage {
                header: page.header,
                level_data: page.header.level_lens.map_or(0, |_| levels),
                data,
            }
        });
        Ok(Some(LoadedPages { pages: pages.collect(), buffers: [self.stored, self.plain] }))
    }

    fn range_of(&self, run: &Range<usize>) -> Range<u64> {
        self.pages[run.start].header.at..self.pages[run.end - 1].end()
    }

    fn upload(&self) -> Result<()> {
        let mut runs = self
            .uploads
            .iter()
            .map(|run| (self.pages[run.start].file, self.range_of(run)))
            .peekable();
        let fill = |mut window: &mut [u8]| {
            while let (Some((file, left)), false) = (runs.peek_mut(), window.is_empty()) {
                let len = window.len().min((left.end - left.start) as usize);
                file.file
                    .read_into(left.start, window.split_off_mut(..len).expect("it is that long"))?;
                left.start += len as u64;
                runs.next_if(|(_, left)| left.is_empty());
            }
            Ok(())
        };
        let all = self.stored.address()..self.stored.address() + self.stored.len();
        // SAFETY: the buffer is this load's own, and the copies end before the call does.
        self.engine
            .copying(|stream| unsafe { upload_in_order(&self.engine.context, stream, all, fill) })
    }

    fn decompress_on_host(&self) -> Result<()> {
        let mut runs = Vec::<Range<usize>>::new();
        for (index, place) in
            self.places.iter().enumerate().filter(|(_, own)| own.runner == Some(Runner::Host))
        {
            let has_room =
                |run: &Range<usize>| place.plain - self.places[run.start].plain < HOST_RUN_BYTES;
            match runs.last_mut().filter(|run| run.end == index && has_room(run)) {
                Some(run) if self.pages[index].follows(&self.pages[index - 1]) => run.end += 1,
                _ => runs.push(index..index + 1),
            }
        }
        let context = &self.engine.context;
        self.engine.try_for_each(runs.into_iter(), |run| {
            let (bytes, origin) = (self.range_of(&run), self.places[run.start].plain);
            let mut stored = context.allocate_host((bytes.end - bytes.start) as usize)?;
            let stored = stored.as_mut_slice().expect("it is host memory");
            self.pages[run.start].file.file.read_into(bytes.start, stored)?;
            let len = self.places[run.end - 1].plain + self.pages[run.end - 1].header.len as usize
                - origin;
            let fill = |out: &mut [u8]| {
                run.clone().try_for_each(|index| {
                    let page @ StoredPage { header, .. } = &self.pages[index];
                    let stored =
                        &stored[(header.at - bytes.start) as usize..][..header.stored_len as usize];
                    page.decompress(
                        stored,
                        &mut out[self.places[index].plain - origin..][..header.len as usize],
                    )
                })
            };
            // SAFETY: the run's pages are next to each other in the buffer, and no other run's are there.
            unsafe { self.engine.write_with(self.plain.address() + origin, len, fill) }
        })
    }

    /// The places of the pages that one runner decompresses, with their bytes after the levels.
    fn bodies(&self, runner: Runner, codec: Codec) -> (Vec<usize>, Vec<Transcoding>) {
        let own = |&index: &usize| {
            self.places[index].runner == Some(runner) && self.pages[index].codec == codec
        };
        let body = |index: usize| {
            let (page, place) = (&self.pages[index], self.places[index]);
            let (from, [from_len, to_len]) = (
                self.stored.address() + place.stored + page.header.level_bytes(),
                page.body_lens(),
            );
            (index, Transcoding { from, from_len, to: self.plain.address() + place.plain, to_len })
        };
        (0..self.pages.len()).filter(own).map(body).unzip()
    }

    fn first_fault(&self, pages: &[usize], faults: impl Iterator<Item = Fault>) -> Result<()> {
        let first = pages.iter().zip(faults).find(|(_, fault)| *fault != Fault::NONE);
        first.map_or(Ok(()), |(&page, fault)| Err(self.pages[page].failed(fault)))
    }

    fn check_sums(&self) -> Result<()> {
        let task = |(index, (page, place)): (usize, (&StoredPage<'_>, &Place))| {
            let expected = page.header.checksum.filter(|_| place.runner != Some(Runner::Host))?;
            let (data, len) = (self.stored.address() + place.stored, page.header.stored_len);
            Some((index, CheckPage { data, len, expected, ..CheckPage::default() }))
        };
        let (pages, mut tasks): (Vec<_>, Vec<_>) =
            self.pages.iter().zip(&self.places).enumerate().filter_map(task).unzip();
        // SAFETY: each task has a page that has been uploaded.
        unsafe { self.engine.run(&mut tasks)? };
        self.first_fault(&pages, tasks.iter().map(|task| task.fault))
    }

    fn decompress_with<Kernel: GpuTask>(&self, codec: Codec) -> Result<()> {
        let (pages, bodies) = self.bodies(Runner::Kernels, codec);
        let mut tasks =
            Vec::from_iter(bodies.iter().map(|&Transcoding { from, from_len, to, to_len }| {
                Decompression {
                    from,
                    to,
                    from_len: from_len as u32,
                    to_len: to_len as u32,
                    ..Default::default()
                }
            }));
        // SAFETY: each task has a page that has been uploaded, and the room that was reserved for it.
        unsafe { self.engine.run_on_gpu::<Kernel>(bytemuck::cast_slice_mut(&mut tasks))? };
        self.first_fault(&pages, tasks.iter().map(|task| task.fault))
    }

    /// Returns false if nvCOMP would not run.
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
            // SAFETY: each body has been uploaded.
            unsafe { self.engine.run_on_gpu(&mut checks)? };
            self.first_fault(&pages, checks.iter().map(|check| check.fault))?;
        }
        // It may ask for input that is aligned, which a page in a file is not.
        let mut arena = Arena::default();
        let offsets = Vec::from_iter(bodies.iter().map(|body| arena.reserve(body.from_len)));
        let aligned = arena.allocate(self.engine)?;
        let mut copies = Vec::from_iter(bodies.iter_mut().zip(offsets).map(|(body, offset)| {
            let to = aligned.address() + offset;
            CopyRange { from: std::mem::replace(&mut body.from, to), to, len: body.from_len }
        }));
        // SAFETY: each body has been uploaded, and has room in both buffers. The runner is nvCOMP
        // only for LZ4, which has been checked, or if the caller has vouched for the input.
        let is_whole = unsafe {
            self.engine.run_on_gpu(&mut copies)?;
            Nvcomp::decompress(self.engine, codec, &bodies)?
        };
        let Some(is_whole) = is_whole else { return Ok(false) };
        let faults = is_whole
            .into_iter()
            .map(|is_whole| if is_whole { Fault::NONE } else { Fault::BAD_COMPRESSION });
        self.first_fault(&pages, faults).map(|()| true)
    }
}
