//! Reads the inputs on several threads, and hands their batches over in input order.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use arrow_array::RecordBatch;
use parking_lot::Mutex;

use super::source::{self, BatchSize, Source};
use super::survey::least_row_bytes;
use super::unify::unify;
use super::{InputFile, Inputs, Share};
use crate::budget::ReadBudget;
use crate::columns::positions;
use crate::threads::spawn;
use crate::{Error, Result, convert};

/// Rows that one thread reads in one go.
struct Task<'a> {
    file: &'a InputFile,
    source: Arc<dyn Source>,
    /// Where each of the table's columns is, among the file's and then its directories'.
    order: Arc<[usize]>,
    stretch: usize,
    rows: Range<usize>,
    batch: BatchSize,
}

type Batches = SyncSender<Result<RecordBatch>>;

impl Inputs {
    /// Calls `consume` on this thread with every batch of a share, until the first error. The
    /// batches have the carried schema.
    pub(crate) fn for_each_batch(
        &self,
        share: &Share,
        budget: &ReadBudget,
        mut consume: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let mut rows_before = 0;
        let mut tasks = self.files.iter().flat_map(|file| {
            let first = rows_before;
            rows_before += file.rows;
            let own = share.part_of(first, file.rows);
            match own.map(|own| self.tasks_of(file, own, budget)).transpose() {
                Ok(tasks) => tasks.into_iter().flatten().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        });
        let queue_batches = (budget.queue_bytes / budget.batch_bytes).saturating_sub(1);
        let (give, take) = sync_channel::<(Task, Batches)>(budget.threads);
        let take = Mutex::new(take);
        thread::scope(|scope| {
            // Both end with this closure, which stops the threads however it returns.
            let (give, mut under_way) = (give, VecDeque::<Receiver<_>>::new());
            for _ in 0..budget.threads {
                spawn(scope, "gpushuffle-read", || {
                    for (task, batches) in std::iter::from_fn(|| take.lock().recv().ok()) {
                        _ = self.run(&task, &batches).map_err(|error| batches.send(Err(error)));
                    }
                })?;
            }
            loop {
                for task in tasks.by_ref().take(budget.threads - under_way.len()) {
                    let (batches, results) = sync_channel(queue_batches);
                    give.send((task?, batches)).expect("the receiver outlives the scope");
                    under_way.push_back(results);
                }
                let Some(results) = under_way.pop_front() else { return Ok(()) };
                results.into_iter().try_for_each(|batch| consume(batch?))?;
            }
        })
    }

    fn tasks_of<'a>(
        &self,
        file: &'a InputFile,
        own: Range<usize>,
        budget: &ReadBudget,
    ) -> Result<Vec<Task<'a>>> {
        let source = source::open(&file.path, &self.surveys, &self.selection)?;
        let (table, fields) = (self.columns.schema.fields(), file.fields(&*source));
        let stretches = source.stretches()?;
        let rows = stretches.iter().fold(0u64, |sum, s| sum.saturating_add(s.rows as u64));
        if rows != file.rows || !unify(table, &fields, &[]).is_ok_and(|both| both[..] == table[..])
        {
            return Err(file.unreadable("it has changed since the start".to_owned()));
        }
        let order: Arc<[usize]> = positions(table, &fields).into_iter().flatten().collect();
        let growth = least_row_bytes(self.columns.carried.fields())
            .saturating_sub(least_row_bytes(source.schema().fields()));
        let own = Share::of(own, rows as usize);

        let (mut tasks, mut rows_before) = (Vec::new(), 0);
        for (index, stretch) in stretches.iter().enumerate() {
            let rows = own.part_of(rows_before, stretch.rows as u64);
            rows_before += stretch.rows as u64;
            let Some(rows) = rows else { continue };
            // An IPC stretch is long only if it is one batch, which may have to be read in order.
            let is_parquet = source.as_parquet().is_some();
            let count =
                if is_parquet { stretch.weight.bytes.div_ceil(budget.task_bytes) } else { 1 };
            let task_rows = even_share(rows.len(), count);
            let bytes = task_rows.saturating_mul(stretch.weight.row_bytes.saturating_add(growth));
            let batch = BatchSize {
                rows: even_share(task_rows, bytes.max(task_rows).div_ceil(budget.batch_bytes)),
                bytes: budget.batch_bytes,
                max_row_bytes: budget.max_row_bytes,
                keeps_scattered: budget.keeps_scattered,
            };
            let starts = (rows.start..rows.end.max(rows.start + 1)).step_by(task_rows);
            tasks.extend(starts.map(|start| Task {
                file,
                source: source.clone(),
                order: order.clone(),
                stretch: index,
                rows: start..rows.end.min(start + task_rows),
                batch,
            }));
        }
        Ok(tasks)
    }

    /// Ends early when nobody is listening.
    fn run(&self, task: &Task, out: &Batches) -> Result<()> {
        for batch in task.source.read(task.stretch, task.rows.clone(), task.batch)? {
            let (_, mut columns, rows) = batch?.into_parts();
            columns.extend(task.file.constants.iter().map(|constant| constant.repeat(rows)));
            let columns = task.order.iter().map(|&index| &columns[index]);
            // A panic here would look like the end of the task. Some types cannot be all null.
            let convert = AssertUnwindSafe(|| convert::batch(columns, rows, &self.columns.carried));
            let batch = catch_unwind(convert)
                .unwrap_or_else(|_| Err("its rows do not fit the other files' types".to_owned()));
            if out.send(Ok(batch.map_err(|reason| task.file.unreadable(reason))?)).is_err() {
                break;
            }
        }
        Ok(())
    }
}

impl InputFile {
    fn unreadable(&self, reason: String) -> Error {
        Error::Unreadable { path: self.path.clone(), reason }
    }
}

fn even_share(rows: usize, shares: usize) -> usize {
    rows.div_ceil(shares.max(1)).max(1)
}
