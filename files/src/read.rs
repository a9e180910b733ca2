//! Reads the inputs on several threads, and hands their batches over in input order.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use parking_lot::Mutex;

use crate::Result;
use crate::budget::ReadBudget;
use crate::inputs::Inputs;
use crate::job::spawn;
use crate::parquet_in::ParquetFile;

/// Rows that one thread reads in one go.
struct Task {
    file: Arc<ParquetFile>,
    group: usize,
    rows: Range<usize>,
    batch_rows: usize,
}

type Batches = SyncSender<Result<RecordBatch>>;

/// Calls `consume` on this thread with every batch of a share, until the first error.
pub(crate) fn for_each_batch(
    inputs: &Inputs,
    share: &Range<u64>,
    budget: &ReadBudget,
    mut consume: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let mut rows_before = 0;
    let mut tasks = inputs.files.iter().zip(&inputs.file_rows).flat_map(|(path, &rows)| {
        let first = rows_before;
        rows_before += rows;
        let has_some = first < share.end && share.start < rows_before;
        match has_some.then(|| tasks_of(path, &inputs.schema, budget, first, share)).transpose() {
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
                    run(&task, &batches);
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

fn tasks_of(
    path: &Path,
    schema: &Schema,
    budget: &ReadBudget,
    mut rows_before: u64,
    share: &Range<u64>,
) -> Result<Vec<Task>> {
    let file = Arc::new(ParquetFile::open(path)?.with_types_of(schema)?);
    let mut tasks = Vec::new();
    for group in 0..file.row_groups() {
        let rows = file.rows(group);
        let middle = rows_before + rows as u64 / 2;
        rows_before += rows as u64;
        if !share.contains(&middle) {
            continue;
        }
        let weight = file.weight(group)?;
        let task_rows = even_share(rows, weight.bytes.div_ceil(budget.task_bytes));
        let batch_rows =
            even_share(task_rows, (task_rows * weight.row_bytes).div_ceil(budget.batch_bytes));
        tasks.extend((0..rows).step_by(task_rows).map(|first| Task {
            file: file.clone(),
            group,
            rows: first..rows.min(first + task_rows),
            batch_rows,
        }));
    }
    Ok(tasks)
}

fn even_share(rows: usize, shares: usize) -> usize {
    rows.div_ceil(shares.max(1)).max(1)
}

/// Ends early after an error, or when nobody is listening.
fn run(task: &Task, out: &Batches) {
    let batches = match task.file.read(task.group, task.rows.clone(), task.batch_rows) {
        Ok(batches) => batches,
        Err(error) => {
            _ = out.send(Err(error));
            return;
        }
    };
    for batch in batches {
        if batch.is_err() | out.send(batch).is_err() {
            return;
        }
    }
}
