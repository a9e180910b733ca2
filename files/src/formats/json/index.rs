//! Scans all the JSON Lines files of a dataset on several threads, for their rows and types.
//!
//! A thread takes a file of its own while there is one, and then helps with those that are left.
//! A file is read and decompressed under its lock, and its chunks are scanned outside it.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_schema::FieldRef;
use gpushuffle::memory::Tier;
use gpushuffle::memory::internal::Workers;
use gpushuffle::{Communicator, Context, ErrorKind};
use parking_lot::Mutex;

use super::chunks::{Chunk, Chunks};
use super::compression::Codec;
use super::recognize::check_start;
use super::scan::{BadLine, Scanned, scan};
use super::shape::{Shapes, too_many_fields};
use crate::dataset::Projection;
use crate::storage::Storages;
use crate::{Error, Result, threads};

/// The text of a segment of an uncompressed file. A compressed file is one segment, since it can be
/// read only from its start.
const SEGMENT_BYTES: u64 = 8 << 20;
const MAX_THREADS: usize = 64;
const HOST_BYTES_PER_THREAD: usize = 8 << 20;
/// What `arrow-json` holds for a key and its value, and what a list's item takes in Arrow.
const DECODER_BYTES_PER_VALUE: usize = 48;
const BYTES_PER_ITEM: usize = 8;

/// A file to scan.
pub(crate) struct ScanRequest<'a> {
    pub(crate) path: &'a Path,
    /// Whether its types are to be inferred.
    pub(crate) is_inferred: bool,
    /// Columns to look for. See [`FileIndex::watched`].
    pub(crate) watched: Vec<&'a str>,
}

/// Where a file's rows are.
pub(crate) struct FileIndex {
    pub(super) len: u64,
    pub(super) codec: Codec,
    pub(super) segments: Vec<TextSegment>,
    /// The most memory that decompressing takes, and that parsing one chunk does.
    pub(super) reader_bytes: usize,
    pub(super) parser_bytes: usize,
    pub(super) longest_chunk: usize,
    /// For each of the request's watched columns, whether any line has it.
    pub(crate) watched: Vec<bool>,
}

pub(super) struct TextSegment {
    /// Offsets in the file as it is stored.
    pub(super) bytes: Range<u64>,
    pub(super) first_line: u64,
    pub(super) rows: usize,
    /// The size in Arrow of its strings and its lists' items.
    pub(super) variable_bytes: usize,
    /// Its values at any depth.
    pub(super) values: usize,
}

/// What the files hold.
pub(crate) struct ScanResult {
    pub(crate) files: Vec<FileIndex>,
    /// The columns of the files whose types are inferred. One that is not read has the null type.
    pub(crate) inferred: Vec<FieldRef>,
    /// The columns of the other files, all with the null type.
    pub(crate) others: Vec<FieldRef>,
}

pub(crate) struct Indexer<'a> {
    pub(crate) context: &'a Context,
    pub(crate) storage: &'a Storages,
    pub(crate) projection: &'a Projection,
    pub(crate) ranks: Option<&'a Communicator>,
}

enum Reading {
    NotStarted,
    Open(Box<Chunks>),
    Ended,
}

/// The state that the threads share.
struct Scan<'a> {
    indexer: &'a Indexer<'a>,
    requests: &'a [ScanRequest<'a>],
    files: Vec<(Mutex<Reading>, Mutex<FileIndex>)>,
    /// Of the files that are not inferred, and of those that are.
    shapes: [Mutex<Shapes>; 2],
    /// The first failure in the order of the input, with its file and line.
    failure: Mutex<Option<((usize, u64), Error)>>,
}

impl Indexer<'_> {
    pub(crate) fn scan(&self, requests: &[ScanRequest<'_>]) -> Result<ScanResult> {
        let by_memory =
            self.context.limit(Tier::Host).unwrap_or(usize::MAX) / HOST_BYTES_PER_THREAD;
        let threads = Workers::of(self.context).threads().min(by_memory).clamp(1, MAX_THREADS);
        match self.scan_on(threads, requests) {
            // Long lines and large Zstandard windows may fit one at a time.
            Err(error) if error.kind() == ErrorKind::OutOfMemory && threads > 1 => {
                self.scan_on(1, requests)
            }
            result => result,
        }
    }

    fn scan_on(&self, threads: usize, requests: &[ScanRequest<'_>]) -> Result<ScanResult> {
        let new = |request| (Mutex::new(Reading::NotStarted), Mutex::new(FileIndex::new(request)));
        let (files, shapes) =
            (requests.iter().map(new).collect(), [(); 2].map(|()| Shapes::new().into()));
        let scan = Scan { indexer: self, requests, files, shapes, failure: Mutex::default() };
        let next = AtomicUsize::new(0);
        threads::map(&mut vec![(); threads], threads, |()| {
            let own = std::iter::from_fn(|| Some(next.fetch_add(1, Relaxed)));
            let own = own.take_while(|&file| file < requests.len());
            own.chain(0..requests.len()).for_each(|file| scan.drain(file));
        });
        if let Some((_, error)) = scan.failure.into_inner() {
            return Err(error);
        }
        let paths = Vec::from_iter(requests.iter().map(|request| request.path));
        let [others, inferred] = scan.shapes.map(|shapes| shapes.into_inner().columns(&paths));
        let files = scan.files.into_iter().map(|(_, index)| index.into_inner()).collect();
        Ok(ScanResult { files, inferred: inferred?, others: others? })
    }
}

impl Scan<'_> {
    /// Scans chunks of a file until none is left. After a failure only the files before it go on,
    /// so that the same failure is reported for any number of threads.
    fn drain(&self, file: usize) {
        while self.failure.lock().as_ref().is_none_or(|((failed, _), _)| file < *failed) {
            let (line, error) = match self.next_chunk(file) {
                Ok(Some((chunk, segment))) => {
                    let Err((line, reason)) = self.scan_chunk(file, &chunk, segment) else {
                        continue;
                    };
                    (line, Error::Unreadable { path: self.requests[file].path.into(), reason })
                }
                Ok(None) => return,
                Err(error) => (u64::MAX, error),
            };
            let mut failure = self.failure.lock();
            failure.take_if(|(earlier, _)| (file, line) < *earlier);
            failure.get_or_insert(((file, line), error));
        }
    }

    /// A file's next chunk, and the index of its segment.
    fn next_chunk(&self, file: usize) -> Result<Option<(Chunk, usize)>> {
        let (mut reading, index) = (self.files[file].0.lock(), &self.files[file].1);
        let mut chunks = match std::mem::replace(&mut *reading, Reading::Ended) {
            Reading::NotStarted => Box::new(self.open(file)?),
            Reading::Open(chunks) => chunks,
            Reading::Ended => return Ok(None),
        };
        self.indexer.ranks.map_or(Ok(()), Communicator::check)?;
        let (chunk, mut index) = (chunks.next()?, index.lock());
        index.reader_bytes = chunks.reserved_bytes();
        let Some(chunk) = chunk else { return Ok(None) };
        *reading = Reading::Open(chunks);
        let segment = index.segment_of(&chunk);
        Ok(Some((chunk, segment)))
    }

    fn open(&self, at: usize) -> Result<Chunks> {
        let path = self.requests[at].path;
        let file = self.indexer.storage.open(path)?;
        let codec = Codec::of(&file);
        let mut chunks = Chunks::new(self.indexer.context, &file, codec, 0..file.len, 1)?;
        check_start(path, chunks.peek()?)?;
        let mut index = self.files[at].1.lock();
        (index.len, index.codec) = (file.len, codec);
        Ok(chunks)
    }

    fn scan_chunk(&self, file: usize, chunk: &Chunk, segment: usize) -> Result<(), BadLine> {
        let ScanRequest { is_inferred, watched, .. } = &self.requests[file];
        let is_wanted = |name: &str| *is_inferred && self.indexer.projection.has(name);
        let scanned = scan(chunk, file, &is_wanted)?;
        self.files[file].1.lock().add(segment, chunk, &scanned, watched);
        let mut shapes = self.shapes[usize::from(*is_inferred)].lock();
        shapes.merge(&scanned.shapes);
        match shapes.has_too_many_fields() {
            true => Err((chunk.first_line, too_many_fields())),
            false => Ok(()),
        }
    }
}

impl FileIndex {
    fn new(request: &ScanRequest<'_>) -> Self {
        FileIndex {
            len: 0,
            codec: Codec::None,
            segments: Vec::new(),
            reader_bytes: 0,
            parser_bytes: 0,
            longest_chunk: 0,
            watched: vec![false; request.watched.len()],
        }
    }

    /// Whether the file has no bytes at all.
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Starts a segment at the chunk if the last is full. Chunks must come in order.
    fn segment_of(&mut self, &Chunk { offset, first_line, .. }: &Chunk) -> usize {
        match self.segments.last_mut() {
            Some(last)
                if self.codec != Codec::None || offset - last.bytes.start < SEGMENT_BYTES => {}
            last => {
                last.into_iter().for_each(|last| last.bytes.end = offset);
                let bytes = offset..self.len;
                self.segments.push(TextSegment {
                    bytes,
                    first_line,
                    rows: 0,
                    variable_bytes: 0,
                    values: 0,
                });
            }
        }
        self.segments.len() - 1
    }

    fn add(&mut self, segment: usize, chunk: &Chunk, scanned: &Scanned, watched: &[&str]) {
        let segment = &mut self.segments[segment];
        segment.rows += scanned.rows;
        segment.values += scanned.values;
        segment.variable_bytes += scanned.string_bytes + BYTES_PER_ITEM * scanned.items;
        // The parser copies the text once, and the arrays do again.
        let parser_bytes = 2 * chunk.text.len() + DECODER_BYTES_PER_VALUE * scanned.values;
        self.parser_bytes = self.parser_bytes.max(parser_bytes);
        self.longest_chunk = self.longest_chunk.max(chunk.text.len());
        for (is_found, name) in self.watched.iter_mut().zip(watched) {
            *is_found |= scanned.shapes.has_column(name);
        }
    }
}
