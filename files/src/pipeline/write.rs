//! Writes the partitions, one open file to a thread.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use gpushuffle::memory::Tier;
use gpushuffle::memory::internal::Workers;
use gpushuffle::{Context, PartitionId, Table};
use gpushuffle_ops::Operator;
use parking_lot::Mutex;

use super::budget::{EXTRACTIONS_AT_ONCE, WriteBudget};
use crate::formats::{Encoding, Outcome, WithEncoding, WriteError};
use crate::storage::{Sink, Storage};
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
    pub(crate) on_rows: &'a (dyn Fn(usize) -> Result<()> + Sync),
}

/// What the threads share.
struct Team<'a, E> {
    writers: &'a Writers<'a>,
    encoding: &'a E,
    ids: Mutex<Box<dyn ExactSizeIterator<Item = PartitionId> + Send>>,
    has_failed: AtomicBool,
    extraction_turns: [Mutex<()>; EXTRACTIONS_AT_ONCE],
}

/// One thread's work.
struct Writer<'a, E: Encoding> {
    team: &'a Team<'a, E>,
    member: usize,
    /// The partition that it is extracting, and whether that has given a table.
    current: Option<(PartitionId, bool)>,
    open: Option<OpenPart<E::File>>,
    written: Vec<(u32, PartFile)>,
}

struct OpenPart<F> {
    id: PartitionId,
    file: F,
    rows: u64,
}

/// Rows of one partition that are encoded together with others.
struct Step {
    id: PartitionId,
    /// Where its tables end among all.
    tables_end: usize,
    rows: usize,
    is_last: bool,
}

impl WithEncoding for Writers<'_> {
    /// Each partition's number and file.
    type Output = Result<Vec<(u32, PartFile)>>;

    fn run(self, encoding: &impl Encoding) -> Self::Output {
        let (ids, (has_failed, extraction_turns)) =
            (Mutex::new(self.operator.partitions()), Default::default());
        let team = &Team { writers: &self, encoding, ids, has_failed, extraction_turns };
        let work = |member: usize| {
            let writer = Writer { team, member, current: None, open: None, written: Vec::new() };
            Workers::of(&self.context)
                .occupying(|| writer.run())
                .inspect_err(|_| team.has_failed.store(true, Relaxed))
        };
        thread::scope(|scope| {
            // A thread that cannot be started leaves its share to the others.
            let others = (1..self.budget.threads)
                .map_while(|member| spawn(scope, "gpushuffle-write", move || work(member)).ok());
            let (others, mut files) = (Vec::from_iter(others), work(0)?);
            for thread in others {
                files.extend(
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
                );
            }
            Ok(files)
        })
    }
}

impl<E: Encoding> Writer<'_, E> {
    /// Leaves its file short once another thread has failed, since nothing is kept then.
    fn run(mut self) -> Result<Vec<(u32, PartFile)>> {
        let Team { writers, encoding, has_failed, .. } = self.team;
        while !has_failed.load(Relaxed) {
            let (steps, tables) = self.gather()?;
            if steps.is_empty() {
                break;
            }
            let mut left = &steps[..];
            let encoded =
                encoding.encode(tables, writers.budget.encoder_bytes, &mut |table, rows| {
                    while left[0].tables_end <= table {
                        self.end_step(&left[0])?;
                        left = &left[1..];
                    }
                    encoding.append(&mut self.part(left[0].id)?.file, rows)
                });
            encoded.map_err(|error| self.failure(left[0].id, error))?;
            left.iter().try_for_each(|step| {
                self.end_step(step).map_err(|error| self.failure(step.id, error))
            })?;
        }
        Ok(self.written)
    }

    /// Extracts about a piece's worth, from several partitions if they are small.
    fn gather(&mut self) -> Result<(Vec<Step>, Vec<Table>)> {
        let Team { writers: Writers { budget, operator, .. }, encoding, ids, .. } = self.team;
        let (mut steps, mut tables, mut bytes) = (Vec::new(), Vec::new(), 0);
        let is_full = |bytes: usize| bytes > budget.piece_bytes / 2;
        while !is_full(bytes) && steps.len() < budget.partitions_at_once {
            let next = || ids.lock().next().map(|id| (id, false));
            let Some((id, mut has_table)) = self.current.take().or_else(next) else { break };
            let (mut own, mut is_last) = (Vec::new(), false);
            while !is_last && !is_full(bytes) {
                let piece = self.extract(id)?;
                is_last = piece.is_none();
                // Rows may take no bytes, and each table takes some of the host's.
                bytes += piece
                    .as_ref()
                    .map_or(0, |piece| piece.num_bytes().max(piece.num_rows() / 8).max(1 << 10));
                own.extend(piece);
            }
            has_table |= !own.is_empty();
            if !has_table && encoding.needs_a_table() {
                own.push(operator.empty_table()?);
            }
            let rows = own.iter().map(Table::num_rows).sum();
            tables.extend(encoding.join(own)?);
            steps.push(Step { id, tables_end: tables.len(), rows, is_last });
            self.current = (!is_last).then_some((id, has_table));
        }
        Ok((steps, tables))
    }

    fn extract(&self, id: PartitionId) -> Result<Option<Table>> {
        let Team { writers: Writers { context, operator, budget, .. }, extraction_turns, .. } =
            self.team;
        let has_spilled =
            [Tier::Host, Tier::Disk].iter().any(|&tier| context.usage(tier).spilled_bytes > 0);
        let _turn = has_spilled.then(|| extraction_turns[self.member % EXTRACTIONS_AT_ONCE].lock());
        Ok(operator.extract_piece(id, budget.piece_bytes)?)
    }

    fn part(&mut self, id: PartitionId) -> Outcome<&mut OpenPart<E::File>> {
        let Team { writers: Writers { storage, directory, format, .. }, encoding, .. } = self.team;
        if self.open.is_none() {
            let sink = Sink::new(storage.create(directory, &format.part_name(id.index()))?);
            self.open = Some(OpenPart { id, file: encoding.create(sink)?, rows: 0 });
        }
        Ok(self.open.as_mut().expect("it has been opened"))
    }

    fn end_step(&mut self, step: &Step) -> Outcome<()> {
        let Team { writers, encoding, .. } = self.team;
        self.part(step.id)?.rows += step.rows as u64;
        if let Some(OpenPart { id, file, rows }) = self.open.take_if(|_| step.is_last) {
            let file = encoding.finish(file)?.close(
                writers.format.part_name(id.index()),
                rows,
                writers.must_sync,
            )?;
            self.written.push((id.0, file));
        }
        if step.rows > 0 {
            (writers.on_rows)(step.rows)?;
        }
        Ok(())
    }

    fn failure(&self, id: PartitionId, error: WriteError) -> Error {
        let Writers { storage, directory, format, .. } = self.team.writers;
        match error {
            WriteError::Unwritable(reason) => Error::Unwritable {
                path: storage.path_of_new(directory, &format.part_name(id.index())),
                reason,
            },
            WriteError::Other(error) => error,
        }
    }
}
