//! Reads a range of a segment's rows as batches.
//!
//! Chunks are decoded one by one, and then concatenated. Idle cores decode some of them, which is
//! what spreads a single compressed file over several threads.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use gpushuffle::memory::Reservation;
use gpushuffle::memory::internal::Workers;
use gpushuffle_parquet::internal::{Batch, least_row_bytes};
use memchr::memchr_iter;
use parking_lot::Mutex;

use super::chunks::{BYTE_ORDER_MARK, Chunk, Chunks};
use super::decode::{Failure, LineDecoder};
use super::{CHANGED, JsonFile, short_values};
use crate::formats::ReadRequest;
use crate::{Error, Result};

/// With several chunks for each thread, few wait for the last to finish.
const CHUNKS_PER_THREAD: usize = 4;
/// `arrow-json` is the faster one if the average value is longer than this.
const SHORT_VALUE_BYTES: usize = 64;

/// Consecutive lines of a chunk.
struct Lines {
    chunk: Arc<Chunk>,
    bytes: Range<usize>,
    /// How many of them are not blank.
    rows: usize,
}

/// What comes next in the order of the rows.
enum Piece {
    Text(Lines),
    Rows(RecordBatch),
    Failed(Error),
}

/// The part of the range that has not been read from the file.
struct Unread {
    chunks: Option<Chunks>,
    /// Counted from the next chunk.
    rows: Range<usize>,
}

pub(super) struct RowReader {
    source: JsonFile,
    request: ReadRequest,
    unread: Mutex<Unread>,
    pieces: VecDeque<Piece>,
    /// Decoders that no thread is using. They keep their buffers.
    idle: Mutex<Vec<LineDecoder>>,
    /// The least size of a row in a batch, and the most rows to decode at once.
    row_bytes: usize,
    max_rows: usize,
    memory: Option<Reservation>,
}

impl RowReader {
    pub(super) fn new(source: JsonFile, request: ReadRequest) -> Self {
        let row_bytes = least_row_bytes(request.schema.fields());
        let max_rows = LineDecoder::max_rows(&source.schema)
            .min(request.batch_bytes / row_bytes.max(1))
            .min(request.rows.len())
            .max(1);
        let unread = Mutex::new(Unread { chunks: None, rows: request.rows.clone() });
        let (pieces, idle, memory) = Default::default();
        RowReader { source, request, unread, pieces, idle, row_bytes, max_rows, memory }
    }

    pub(super) fn next_batch(&mut self) -> Result<Option<Batch>> {
        let ReadRequest { context, batch_bytes, segment, .. } = &self.request;
        if self.memory.is_none() {
            let segment = &self.source.layout.index.segments[*segment];
            let all = self.row_bytes.saturating_mul(segment.rows) + segment.variable_bytes;
            let batch = all.saturating_mul(2).min(*batch_bytes);
            self.memory = Some(context.reserve_host(self.source.parser_bytes() + batch)?);
        }
        // Concatenating holds the rows twice.
        let (mut batches, mut bytes, enough) = (Vec::new(), 0, (batch_bytes / 2).max(1));
        while bytes < enough {
            match self.pieces.pop_front() {
                Some(Piece::Rows(batch)) => {
                    bytes += batch.get_array_memory_size().max(batch.num_rows() * self.row_bytes);
                    batches.push(batch);
                }
                Some(Piece::Text(lines)) => {
                    self.decode(lines)
                        .into_iter()
                        .rev()
                        .for_each(|new| self.pieces.push_front(new));
                }
                Some(Piece::Failed(error)) => return Err(error),
                None if self.unread.get_mut().rows.is_empty() => break,
                None => self.pieces = self.decode_chunks()?,
            }
        }
        if batches.is_empty() {
            return Ok(None);
        }
        let JsonFile { file, schema, .. } = &self.source;
        let batch = file.guarded(|| concat_batches(schema, &batches))?;
        drop(batches);
        Ok(Some(Batch::Host(self.request.arrange(&batch).map_err(|why| file.unreadable(why))?)))
    }

    /// Reads and decodes the next chunk, or the next few if there are idle cores and memory.
    fn decode_chunks(&self) -> Result<VecDeque<Piece>> {
        let ReadRequest { context, batch_bytes, .. } = &self.request;
        let (workers, each) = (Workers::of(context), self.source.parser_bytes());
        let count = match workers.available() {
            1 => 1,
            threads => (batch_bytes / each).clamp(1, CHUNKS_PER_THREAD * threads),
        };
        let _memory = context.reserve_host((count - 1) * each)?;
        let mut decoded = Vec::from_iter((0..count).map(|_| Vec::new()));
        // The iterator runs under the loop's lock, so chunks meet their slots in order.
        let chunks = decoded.iter_mut().map(|slot| (slot, self.next_lines()));
        workers.for_each(chunks, |(slot, lines)| match lines {
            Ok(lines) => slot.extend(lines.into_iter().flat_map(|lines| self.decode(lines))),
            Err(error) => slot.push(Piece::Failed(error)),
        });
        self.idle.lock().truncate(1);
        Ok(decoded.into_iter().flatten().collect())
    }

    /// The wanted lines of the next chunk that has any.
    fn next_lines(&self) -> Result<Option<Lines>> {
        let (JsonFile { file, layout, .. }, unread) = (&self.source, &mut *self.unread.lock());
        // After an error, the range stays empty.
        let mut rows = std::mem::take(&mut unread.rows);
        while !rows.is_empty() {
            let chunks = match &mut unread.chunks {
                Some(chunks) => chunks,
                None => {
                    let (context, codec) = (&self.request.context, layout.index.codec);
                    let segment = &layout.index.segments[self.request.segment];
                    let (bytes, line) = (segment.bytes.clone(), segment.first_line);
                    unread.chunks.insert(Chunks::new(context, file, codec, bytes, line)?)
                }
            };
            let all = Lines::of(chunks.next()?.ok_or_else(|| file.unreadable(CHANGED))?);
            let wanted = rows.start.min(all.rows)..rows.end.min(all.rows);
            rows = rows.start - wanted.start..rows.end - wanted.end;
            if !wanted.is_empty() {
                unread.rows = rows;
                return Ok(Some(all.split(wanted.end).0.split(wanted.start).1));
            }
        }
        Ok(None)
    }

    /// Decodes the first of the lines, and leaves the rest as text. If they fail together, it tries
    /// half as many. That finds the line at fault, and bounds the memory for sparse objects.
    fn decode(&self, lines: Lines) -> Vec<Piece> {
        let (mut lines, rest) = lines.split(self.max_rows);
        let (mut pieces, mut padding) =
            (Vec::from_iter(rest.into_piece()), self.source.padding_bytes);
        let ReadRequest { context, max_row_bytes, .. } = &self.request;
        let first = loop {
            let failure = match context.reserve_host(padding - self.source.padding_bytes) {
                Ok(_memory) => match self.try_decode(&lines, padding) {
                    Ok(batch) => break Piece::Rows(batch),
                    Err(failure) => failure,
                },
                Err(error) => break Piece::Failed(error.into()),
            };
            let reason = match failure {
                _ if lines.rows > 1 => {
                    let (first, second) = lines.split(lines.rows / 2);
                    pieces.extend(second.into_piece());
                    lines = first;
                    continue;
                }
                Failure::TooSparse if padding < *max_row_bytes / 2 => {
                    padding *= 2;
                    continue;
                }
                Failure::TooSparse => "its row is too large for the host limit".to_owned(),
                Failure::Invalid(reason) => reason,
            };
            let reason = format!("line {}: {reason}", lines.first_row_line());
            break Piece::Failed(self.source.file.unreadable(reason).into());
        };
        pieces.push(first);
        pieces.reverse();
        pieces
    }

    fn try_decode(&self, lines: &Lines, padding: usize) -> Result<RecordBatch, Failure> {
        let (JsonFile { schema, layout, .. }, text) = (&self.source, &lines.chunk.text);
        let segment = &layout.index.segments[self.request.segment];
        if segment.variable_bytes < SHORT_VALUE_BYTES * segment.values {
            let (starts, columns) =
                (lines.iter().map(|row| row.start), (schema, &*layout.projection));
            if let Some(batch) = short_values::decode(text, starts, lines.rows, columns, padding) {
                return Ok(batch);
            }
        }
        let idle = self.idle.lock().pop();
        let new = || LineDecoder::new(schema, &layout.projection, self.max_rows);
        let mut decoder = idle.map_or_else(new, Ok)?;
        let batch = decoder.decode(lines.iter().map(|row| &text[row]), padding)?;
        self.idle.lock().push(decoder);
        match batch.num_rows() == lines.rows {
            true => Ok(batch),
            false => Err(Failure::Invalid(CHANGED.to_owned())),
        }
    }
}

impl Lines {
    fn of(chunk: Chunk) -> Self {
        let all = Lines { bytes: 0..chunk.text.len(), chunk: Arc::new(chunk), rows: 0 };
        Lines { rows: all.iter().count(), ..all }
    }

    /// The bytes of each row, from its first brace to after its newline.
    fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        let (text, first) = (&self.chunk.text, self.bytes.start);
        let mut start = first;
        memchr_iter(b'\n', &text[self.bytes.clone()]).filter_map(move |newline| {
            let end = first + newline + 1;
            let line = &text[std::mem::replace(&mut start, end)..end];
            let len = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii_start().len();
            (len > 0).then_some(end - len..end)
        })
    }

    /// The first `rows` rows, or all if there are fewer, and the others.
    fn split(&self, rows: usize) -> (Lines, Lines) {
        let (Range { start, end }, rows) = (self.bytes.clone(), rows.min(self.rows));
        let middle = (rows < self.rows).then(|| self.iter().nth(rows)).flatten();
        let middle = middle.map_or(end, |row| row.start);
        let part = |bytes, rows| Lines { chunk: self.chunk.clone(), bytes, rows };
        (part(start..middle, rows), part(middle..end, self.rows - rows))
    }

    fn into_piece(self) -> Option<Piece> {
        (self.rows > 0).then_some(Piece::Text(self))
    }

    fn first_row_line(&self) -> u64 {
        let start = self.iter().next().map_or(self.bytes.start, |row| row.start);
        self.chunk.first_line + memchr_iter(b'\n', &self.chunk.text[..start]).count() as u64
    }
}
