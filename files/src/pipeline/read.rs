//! Reads the inputs on several threads, and hands their rows over in input order.

use std::iter::from_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

use gpushuffle::memory::Reservation;
use gpushuffle::memory::internal::Workers;
use gpushuffle_parquet::internal::{Batch, Decoder, Engine};

use super::budget::ReadBudget;
use super::queues::Queues;
use super::tasks::{Part, Task, tasks};
use crate::Result;
use crate::dataset::{Inputs, Share};
use crate::formats::{Piece, ReadRequest};
use crate::threads::spawn;

pub(crate) struct Readers<'a> {
    pub(crate) inputs: &'a Inputs,
    pub(crate) engine: &'a Engine,
    pub(crate) budget: &'a ReadBudget,
}

/// What a reader's thread hands over.
enum Item<T> {
    /// A batch on the host comes with its share of the limit.
    Rows(Batch, Option<Reservation>),
    Prepared(T),
    Failed(crate::Error),
    Panicked(Box<dyn std::any::Any + Send>),
}

impl Readers<'_> {
    /// Calls `consume` on this thread with every batch of a share, until the first error. The
    /// batches have the carried schema.
    pub(crate) fn for_each_batch(
        &self,
        share: &Share,
        mut consume: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        self.for_each(
            share,
            |_| Ok(None::<()>),
            |batch| consume(batch.expect_err("nothing is prepared")),
        )
    }

    /// The same, but the readers' threads first offer each batch to `prepare`, in any order. What that
    /// makes of one takes its place, and must hold no memory that cannot be spilled.
    pub(crate) fn for_each<T: Send>(
        &self,
        share: &Share,
        prepare: impl Fn(&Batch) -> Result<Option<T>> + Sync,
        mut consume: impl FnMut(Result<T, Batch>) -> Result<()>,
    ) -> Result<()> {
        let (Readers { inputs, budget, .. }, context) = (self, self.engine.context());
        let _footers = context.reserve_host(budget.footer_bytes)?;
        let queues =
            Queues::new(tasks(inputs, share, budget), 2 * budget.threads, budget.queue_bytes / 2);
        let work = || {
            while let Some((task, outbox)) = queues.next_task() {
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
                    // A failure is too large for any queue, so its thread goes no further.
                    if !outbox.push(item, bytes) {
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

    /// With the bytes that it keeps from being spilled.
    fn item<T>(
        &self,
        batch: Batch,
        prepare: impl Fn(&Batch) -> Result<Option<T>>,
    ) -> Result<(Item<T>, usize)> {
        if let Some(prepared) = prepare(&batch)? {
            return Ok((Item::Prepared(prepared), 0));
        }
        // Batches may share buffers, such as a dictionary's, which their reader has counted.
        let (bytes, memory) = match &batch {
            Batch::Device(table) => (table.num_bytes(), None),
            Batch::Host(own) => {
                let bytes = own.get_array_memory_size().min(self.budget.limits.host_batch_bytes);
                (bytes, Some(self.engine.context().reserve_host(bytes)?))
            }
        };
        Ok((Item::Rows(batch, memory), bytes.max(size_of::<Item<T>>())))
    }

    /// The pages of consecutive parts are decoded together.
    fn batches<'a>(&'a self, task: Task<'a>) -> impl Iterator<Item = Result<Batch>> + 'a {
        let pieces = std::rc::Rc::new(std::cell::RefCell::new(
            task.into_iter().map(|part| self.piece(part)).peekable(),
        ));
        let next_run = move || -> Option<Box<dyn Iterator<Item = Result<Batch>>>> {
            let first = match pieces.borrow_mut().next()? {
                Ok(Piece::Pages(range)) => range,
                Ok(Piece::Batches(batches)) => return Some(batches),
                Err(error) => return Some(Box::new([Err(error)].into_iter())),
            };
            let pieces = pieces.clone();
            let later = from_fn(move || {
                match pieces.borrow_mut().next_if(|own| matches!(own, Ok(Piece::Pages(_))))? {
                    Ok(Piece::Pages(range)) => Some(range),
                    _ => None,
                }
            });
            let (schema, ranges) =
                (self.inputs.columns.carried.clone(), [first].into_iter().chain(later));
            Some(Box::new(
                Decoder::new(self.engine, schema, self.budget.limits, ranges)
                    .map(|batch| Ok(batch?)),
            ))
        };
        from_fn(next_run).flatten()
    }

    fn piece(&self, Part { file, segment, rows, .. }: Part<'_>) -> Result<Piece> {
        let opened = &mut *file.opened.lock();
        let (source, columns) = match opened {
            Some(opened) => opened,
            None => opened.insert(self.inputs.open_again(file.input)?),
        };
        source.read(ReadRequest {
            context: self.engine.context().clone(),
            segment,
            rows,
            schema: self.inputs.columns.carried.clone(),
            columns: columns.clone(),
            batch_bytes: self.budget.limits.host_batch_bytes,
            max_row_bytes: self.budget.max_row_bytes,
            keeps_scattered: self.budget.keeps_scattered,
        })
    }
}
