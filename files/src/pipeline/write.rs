//! Extracts this rank's partitions from the operator, and writes a file for each, on several
//! threads. A thread has one file open at a time.

use std::panic::resume_unwind;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use gpushuffle::memory::Tier;
use gpushuffle::memory::internal::Workers;
use gpushuffle::{Context, PartitionId, Table};
use gpushuffle_ops::Operator;
use parking_lot::Mutex;

use super::budget::{CONCURRENT_EXTRACTIONS, WriteBudget};
use crate::formats::{EncoderVisitor, FormatEncoder, WriteError, WriteResult};
use crate::storage::{ChecksummedFile, Storage};
use crate::threads::spawn;
use crate::{Error, Format, PartFile, Result};

pub(crate) struct Writers<'a> {
    pub(crate) context: &'a Context,
    pub(crate) operator: &'a dyn Operator,
    pub(crate) storage: &'a dyn Storage,
    pub(crate) directory: &'a Path,
    pub(crate) format: Format,
    pub(crate) must_sync: bool,
    pub(crate) budget: &'a WriteBudget,
    /// Called with the count of the rows just written. An error stops the writers.
    pub(crate) on_rows: &'a (dyn Fn(usize) -> Result<()> + Sync),
}

/// The state that the writer threads share.
struct SharedState<'a, E> {
    writers: &'a Writers<'a>,
    encoder: &'a E,
    /// The partitions that no thread has taken yet.
    ids: Mutex<Box<dyn ExactSizeIterator<Item = PartitionId> + Send>>,
    has_failed: AtomicBool,
    extraction_locks: [Mutex<()>; CONCURRENT_EXTRACTIONS],
}

/// The state of one writer thread.
struct Writer<'a, E: FormatEncoder> {
    shared: &'a SharedState<'a, E>,
    thread_index: usize,
    /// The partition that is partly extracted, and whether any table has come from it.
    current: Option<(PartitionId, bool)>,
    open: Option<PartitionFile<E::File>>,
    written: Vec<(u32, PartFile)>,
}

struct PartitionFile<F> {
    id: PartitionId,
    file: F,
    rows: u64,
}

/// One partition's entry in a list of tables that are encoded together.
struct Extracted {
    id: PartitionId,
    /// The index after its last table in that list.
    tables_end: usize,
    rows: usize,
    /// Whether the partition has no more rows, so that its file can be closed.
    is_last: bool,
}

impl EncoderVisitor for Writers<'_> {
    /// The id and the manifest entry of each partition that was written.
    type Output = Result<Vec<(u32, PartFile)>>;

    fn visit(self, encoder: &impl FormatEncoder) -> Self::Output {
        let (ids, (has_failed, extraction_locks)) =
            (Mutex::new(self.operator.partitions()), Default::default());
        let shared = &SharedState { writers: &self, encoder, ids, has_failed, extraction_locks };
        let work = |thread_index: usize| {
            let writer =
                Writer { shared, thread_index, current: None, open: None, written: Vec::new() };
            Workers::of(self.context)
                .occupying(|| writer.run())
                .inspect_err(|_| shared.has_failed.store(true, Relaxed))
        };
        thread::scope(|scope| {
            // If a thread cannot be started, the others take its partitions.
            let others = (1..self.budget.threads)
                .map_while(|index| spawn(scope, "gpushuffle-write", move || work(index)).ok());
            let (others, mut files) = (Vec::from_iter(others), work(0)?);
            for thread in others {
                files.extend(thread.join().unwrap_or_else(|panic| resume_unwind(panic))?);
            }
            Ok(files)
        })
    }
}

impl<E: FormatEncoder> Writer<'_, E> {
    /// Writes partitions until none is left. If another thread fails, it leaves its file
    /// unfinished, since the output is then discarded.
    fn run(mut self) -> Result<Vec<(u32, PartFile)>> {
        let SharedState { writers, encoder, has_failed, .. } = self.shared;
        while !has_failed.load(Relaxed) {
            let (extracted, tables) = self.extract_next()?;
            if extracted.is_empty() {
                break;
            }
            let mut pending = &extracted[..];
            let encoded =
                encoder.encode(tables, writers.budget.encoder_bytes, &mut |table, rows| {
                    while pending[0].tables_end <= table {
                        self.finish_entry(&pending[0])?;
                        pending = &pending[1..];
                    }
                    encoder.append(&mut self.open_file(pending[0].id)?.file, rows)
                });
            encoded.map_err(|error| self.to_error(pending[0].id, error))?;
            pending.iter().try_for_each(|entry| {
                self.finish_entry(entry).map_err(|error| self.to_error(entry.id, error))
            })?;
        }
        Ok(self.written)
    }

    /// Extracts about one piece of rows, from several partitions if they are small.
    fn extract_next(&mut self) -> Result<(Vec<Extracted>, Vec<Table>)> {
        let SharedState { writers: Writers { budget, operator, .. }, encoder, ids, .. } =
            self.shared;
        let (mut extracted, mut tables, mut bytes) = (Vec::new(), Vec::new(), 0);
        let is_full = |bytes: usize| bytes > budget.piece_bytes / 2;
        while !is_full(bytes) && extracted.len() < budget.partitions_at_once {
            let next = || ids.lock().next().map(|id| (id, false));
            let Some((id, mut has_table)) = self.current.take().or_else(next) else { break };
            let (mut pieces, mut is_last) = (Vec::new(), false);
            while !is_last && !is_full(bytes) {
                let piece = self.extract(id)?;
                is_last = piece.is_none();
                // Count a minimum, since rows may have no bytes (nulls, or no columns), and each
                // table costs host memory.
                bytes += piece
                    .as_ref()
                    .map_or(0, |piece| piece.num_bytes().max(piece.num_rows() / 8).max(1 << 10));
                pieces.extend(piece);
            }
            has_table |= !pieces.is_empty();
            if !has_table && encoder.needs_empty_table() {
                pieces.push(operator.empty_table()?);
            }
            let rows = pieces.iter().map(Table::num_rows).sum();
            tables.extend(encoder.coalesce(pieces)?);
            extracted.push(Extracted { id, tables_end: tables.len(), rows, is_last });
            self.current = (!is_last).then_some((id, has_table));
        }
        Ok((extracted, tables))
    }

    fn extract(&self, id: PartitionId) -> Result<Option<Table>> {
        let Writers { context, operator, budget, .. } = self.shared.writers;
        let has_spilled =
            [Tier::Host, Tier::Disk].iter().any(|&tier| context.usage(tier).spilled_bytes > 0);
        let lock = &self.shared.extraction_locks[self.thread_index % CONCURRENT_EXTRACTIONS];
        let _guard = has_spilled.then(|| lock.lock());
        Ok(operator.extract_piece(id, budget.piece_bytes)?)
    }

    /// The partition's file, which is created on first use.
    fn open_file(&mut self, id: PartitionId) -> WriteResult<&mut PartitionFile<E::File>> {
        let SharedState { writers: Writers { storage, directory, format, .. }, encoder, .. } =
            self.shared;
        if self.open.is_none() {
            let output =
                ChecksummedFile::new(storage.create(directory, &format.part_name(id.index()))?);
            self.open = Some(PartitionFile { id, file: encoder.create(output)?, rows: 0 });
        }
        Ok(self.open.as_mut().expect("the file was opened above"))
    }

    /// Counts an entry's rows once they are appended, and closes the file if they were its last.
    fn finish_entry(&mut self, entry: &Extracted) -> WriteResult<()> {
        let SharedState { writers, encoder, .. } = self.shared;
        self.open_file(entry.id)?.rows += entry.rows as u64;
        if let Some(PartitionFile { id, file, rows }) = self.open.take_if(|_| entry.is_last) {
            let name = writers.format.part_name(id.index());
            self.written.push((id.0, encoder.finish(file)?.close(name, rows, writers.must_sync)?));
        }
        if entry.rows > 0 {
            (writers.on_rows)(entry.rows)?;
        }
        Ok(())
    }

    /// Adds the path of the partition's file to an error.
    fn to_error(&self, id: PartitionId, error: WriteError) -> Error {
        let Writers { storage, directory, format, .. } = self.shared.writers;
        match error {
            WriteError::Unwritable(reason) => Error::Unwritable {
                path: storage.staged_path(directory, &format.part_name(id.index())),
                reason,
            },
            WriteError::Other(error) => error,
        }
    }
}
