//! Reads a dataset on several threads, and delivers its batches to the calling thread in input
//! order.

use std::iter::from_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

use gpushuffle::memory::Reservation;
use gpushuffle::memory::internal::Workers;
use gpushuffle_parquet::internal::{Batch, Decoder, Engine};

use super::budget::ReadBudget;
use super::queues::TaskQueues;
use super::tasks::{SegmentRange, Task, tasks};
use crate::Result;
use crate::dataset::{Dataset, RowSplit};
use crate::formats::{ReadRequest, SourceRows};
use crate::threads::spawn;

pub(crate) struct Readers<'a> {
    pub(crate) dataset: &'a Dataset,
    pub(crate) engine: &'a Engine,
    pub(crate) budget: &'a ReadBudget,
}

/// What a reader thread sends to the consumer.
enum Item<T> {
    /// A batch, with its reservation against the host limit if it is on the host.
    Rows(Batch, Option<Reservation>),
    /// What `prepare` made of a batch.
    Prepared(T),
    Failed(crate::Error),
    Panicked(Box<dyn std::any::Any + Send>),
}

impl Readers<'_> {
    /// Calls `consume` on this thread with every batch of the dataset, until the first error. The
    /// batches have the working schema, `Columns::carried`.
    pub(crate) fn for_each_batch(
        &self,
        mut consume: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        self.for_each(
            &self.dataset.split_for_rank(0, 1),
            |_| Ok(None::<()>),
            |batch| consume(batch.expect_err("nothing is prepared")),
        )
    }

    /// Calls `consume` on this thread for every batch of `split`, until the first error.
    ///
    /// The reader threads first pass each batch to `prepare`, in any order. If that returns a
    /// value, `consume` gets it as `Ok`, and otherwise it gets the batch as `Err`. Such a value
    /// does not count against the queue's limit, so all its memory must be spillable.
    pub(crate) fn for_each<T: Send>(
        &self,
        split: &RowSplit,
        prepare: impl Fn(&Batch) -> Result<Option<T>> + Sync,
        mut consume: impl FnMut(Result<T, Batch>) -> Result<()>,
    ) -> Result<()> {
        let (Readers { dataset, budget, .. }, context) = (self, self.engine.context());
        let _footers = context.reserve_host(budget.footer_bytes)?;
        let tasks = tasks(dataset, split, budget);
        let queues = TaskQueues::new(tasks, 2 * budget.threads, budget.queue_bytes / 2);
        let work = || {
            while let Some((mut task, sender)) = queues.next_task() {
                // A decoder reads its pages after it has taken their ranges, so these must outlive it.
                let _fetched =
                    Vec::from_iter(task.iter_mut().filter_map(|range| range.prefetch.take()));
                let mut batches = self.batches(task);
                let mut next =
                    || Some(batches.next()?.and_then(|batch| self.item(batch, &prepare)));
                loop {
                    let (item, bytes) = match catch_unwind(AssertUnwindSafe(|| {
                        Workers::of(context).occupying(&mut next)
                    })) {
                        Ok(None) => break,
                        Ok(Some(Ok(sized))) => sized,
                        Ok(Some(Err(error))) => (Item::Failed(error), usize::MAX / 2),
                        Err(panic) => (Item::Panicked(panic), usize::MAX / 2),
                    };
                    // A failure's size is over any queue's limit, so its thread blocks here until
                    // the consumer closes the queues.
                    if !sender.push(item, bytes) {
                        break;
                    }
                }
            }
        };
        thread::scope(|scope| {
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                (0..budget.threads)
                    .try_for_each(|_| spawn(scope, "gpushuffle-read", work).map(drop))?;
                queues.consume(|item| match item {
                    Item::Rows(batch, _memory) => consume(Err(batch)),
                    Item::Prepared(prepared) => consume(Ok(prepared)),
                    Item::Failed(error) => Err(error),
                    Item::Panicked(panic) => resume_unwind(panic),
                })
            }));
            queues.close();
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    /// Makes a batch into a queue item. Also returns the bytes of unspillable memory that it holds.
    fn item<T>(
        &self,
        batch: Batch,
        prepare: impl Fn(&Batch) -> Result<Option<T>>,
    ) -> Result<(Item<T>, usize)> {
        if let Some(prepared) = prepare(&batch)? {
            return Ok((Item::Prepared(prepared), 0));
        }
        // The size is capped because batches may share buffers, such as a dictionary's, for which
        // their source has already reserved memory.
        let (bytes, memory) = match &batch {
            Batch::Device(table) => (table.num_bytes(), None),
            Batch::Host(batch) => {
                let bytes = batch.get_array_memory_size().min(self.budget.limits.host_batch_bytes);
                (bytes, Some(self.engine.context().reserve_host(bytes)?))
            }
        };
        Ok((Item::Rows(batch, memory), bytes.max(size_of::<Item<T>>())))
    }

    /// The batches of a task. Consecutive Parquet ranges share one decoder, so that a launch can
    /// take the pages of many files.
    fn batches<'a>(&'a self, task: Task<'a>) -> impl Iterator<Item = Result<Batch>> + 'a {
        let sources = task.into_iter().map(|range| self.read_range(range)).peekable();
        let sources = std::rc::Rc::new(std::cell::RefCell::new(sources));
        let next_run = move || -> Option<Box<dyn Iterator<Item = Result<Batch>>>> {
            let first = match sources.borrow_mut().next()? {
                Ok(SourceRows::Pages(range)) => range,
                Ok(SourceRows::Batches(batches)) => return Some(batches),
                Err(error) => return Some(Box::new([Err(error)].into_iter())),
            };
            let sources = sources.clone();
            let is_pages = |next: &Result<SourceRows>| matches!(next, Ok(SourceRows::Pages(_)));
            let later = from_fn(move || match sources.borrow_mut().next_if(is_pages)? {
                Ok(SourceRows::Pages(range)) => Some(range),
                _ => None,
            });
            let (schema, ranges) =
                (self.dataset.columns.carried.clone(), [first].into_iter().chain(later));
            let decoder = Decoder::new(self.engine, schema, self.budget.limits, ranges);
            Some(Box::new(decoder.map(|batch| Ok(batch?))))
        };
        from_fn(next_run).flatten()
    }

    /// Starts to read a range, and opens its file if no other thread has.
    fn read_range(&self, range: SegmentRange<'_>) -> Result<SourceRows> {
        let SegmentRange { file, segment, rows, .. } = range;
        let opened = &mut *file.opened.lock();
        let (source, columns) = match opened {
            Some(opened) => opened,
            None => opened.insert(self.dataset.reopen(file.input)?),
        };
        source.read(ReadRequest {
            context: self.engine.context().clone(),
            segment,
            rows,
            schema: self.dataset.columns.carried.clone(),
            columns: columns.clone(),
            batch_bytes: self.budget.limits.host_batch_bytes,
            max_row_bytes: self.budget.max_row_bytes,
            caches_view_data: self.budget.caches_view_data,
        })
    }
}
