//! Extracts the partitions and writes them, one open file to a thread.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use arrow_array::RecordBatch;
use gpushuffle::{Context, PartitionId, Shuffler};
use parking_lot::Mutex;
use parquet::errors::ParquetError;

use crate::budget::{EXTRACTIONS_AT_ONCE, WriteBudget};
use crate::job::spawn;
use crate::manifest::part_name;
use crate::parquet_out::{Format, ParquetWriter};
use crate::{Error, PartFile, Result};

pub(crate) struct Writers<'a> {
    pub(crate) context: &'a Context,
    pub(crate) shuffler: &'a Shuffler,
    pub(crate) directory: &'a Path,
    pub(crate) must_sync: bool,
    pub(crate) budget: &'a WriteBudget,
    pub(crate) format: &'a Format,
    pub(crate) on_rows: &'a (dyn Fn(usize) -> Result<()> + Sync),
}

/// What the threads share.
#[derive(Default)]
struct Team {
    working: AtomicUsize,
    has_failed: AtomicBool,
    extraction_turns: [Mutex<()>; EXTRACTIONS_AT_ONCE],
}

impl Writers<'_> {
    pub(crate) fn write_all(&self) -> Result<Vec<(u32, PartFile)>> {
        let (team, ids) = (Team::default(), Mutex::new(self.shuffler.partitions()));
        let work = |member: usize| {
            team.working.fetch_add(1, Relaxed);
            let next = || ids.lock().next().filter(|_| !team.has_failed.load(Relaxed));
            let write = |id: PartitionId| Ok((id.0, self.write_partition(&team, member, id)?));
            let files: Result<Vec<_>> = std::iter::from_fn(next).map(write).collect();
            team.has_failed.fetch_or(files.is_err(), Relaxed);
            team.working.fetch_sub(1, Relaxed);
            files
        };
        thread::scope(|scope| {
            // A thread that cannot be started leaves its share to the others.
            let others = (1..self.budget.threads)
                .map_while(|member| spawn(scope, "gpushuffle-write", move || work(member)).ok());
            let others: Vec<_> = others.collect();
            let mut files = work(0)?;
            for thread in others {
                files.extend(
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
                );
            }
            Ok(files)
        })
    }

    /// Leaves the file short once another thread has failed, since nothing is kept then.
    fn write_partition(&self, team: &Team, member: usize, id: PartitionId) -> Result<PartFile> {
        let name = part_name(id.index());
        let path = self.directory.join(&name);
        let unwritable = |error| {
            let reason = match error {
                ParquetError::External(cause) => cause.to_string(),
                error => error.to_string(),
            };
            Error::Unwritable { path: path.clone(), reason }
        };
        let workers = self.context.workers();
        let mut file = ParquetWriter::create(&path, self.format, self.budget.row_group_bytes)
            .map_err(unwritable)?;
        while !team.has_failed.load(Relaxed) {
            let turn = team.extraction_turns[member % EXTRACTIONS_AT_ONCE].lock();
            let piece = self.shuffler.extract_piece::<RecordBatch>(id, self.budget.piece_bytes)?;
            drop(turn);
            let Some(piece) = piece else { break };
            let has_idle_cores = team.working.load(Relaxed) < workers.threads();
            file.write(&piece, has_idle_cores.then_some(workers)).map_err(unwritable)?;
            (self.on_rows)(piece.num_rows())?;
        }
        file.finish(name, self.must_sync).map_err(unwritable)
    }
}
