//! What an operator's threads share: its job scope, its shuffles and its budget of memory.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use arrow_schema::SchemaRef;
use gpushuffle::comm::internal::JobScope;
use gpushuffle::internal::{scope_across, shuffler_in};
use gpushuffle::partition::{Column, Scheme};
use gpushuffle::{Communicator, Context, Partitioning, Shuffler};
use gpushuffle_compute::Executor;
use gpushuffle_compute::types::scratch_factor;
use parking_lot::{Mutex, RwLock};

use crate::continuation::Continuation;
use crate::{Error, Result};

/// One partition's work holds about four pieces, and leaves as much again to the shuffles.
const PIECES_PER_DEVICE: usize = 8;
/// Keeps the rows and the 32-bit offsets of two pieces together in range.
const MAX_PIECE_BYTES: usize = 1000 << 20;
/// A batch's results wait in memory until they are extracted, so it takes less than a piece may.
const BATCHES_PER_DEVICE: usize = 16;
/// On the CPU only tiny partitions gain from a batch, and larger ones are better spread over the threads.
const MAX_CPU_BATCH_BYTES: usize = 4 << 20;
/// Copying a list's item takes its index, and comparing it a length, an offset and a string.
const ITEM_BYTES: usize = 4;
const KEY_ITEM_BYTES: usize = 16;
/// Every operator reserves this many, so that an id stays usable after ranks opened different ones.
const MAX_SHUFFLES_ACROSS_RANKS: u64 = 3;

/// Where an operator runs.
#[derive(Clone, Copy)]
pub(crate) enum Ranks<'a> {
    One(&'a Context),
    /// With the id that all of them gave.
    All(&'a Communicator, u64),
}

pub(crate) struct OperatorState {
    pub(crate) executor: Executor,
    pub(crate) scope: JobScope<Error>,
    /// Those across ranks come first, so that a wait hears of another rank's failure.
    shufflers: Mutex<Vec<Arc<Shuffler>>>,
    /// Only an operator that opens shuffles after its inserts has one.
    continuation: Option<Continuation>,
    /// An insert holds it for all its steps, so that a finish never comes between them.
    inserts: RwLock<()>,
    is_finished: AtomicBool,
    is_complete: AtomicBool,
    pub(crate) concurrency: AtomicUsize,
    /// How many times its own size a piece can need as scratch, for the items of its lists.
    scratch_factor: usize,
}

impl OperatorState {
    /// Lets `add_shuffles` fill a new state, and tells the other ranks if that fails. They must all
    /// give the same `description`.
    pub(crate) fn open<T>(
        ranks: Ranks<'_>,
        description: String,
        add_shuffles: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Arc<Self>, T)> {
        let terms = vec![("the operation".to_owned(), description)];
        let (context, scope) = match ranks {
            Ranks::One(context) => (context, JobScope::local()),
            Ranks::All(all, id) => {
                (all.context(), scope_across(all, id, MAX_SHUFFLES_ACROSS_RANKS, terms))
            }
        };
        let executor = Executor::new(context).map_err(|error| scope.fail(error.into()))?;
        let (shufflers, inserts, is_finished, is_complete) = Default::default();
        let (concurrency, scratch_factor) = (AtomicUsize::new(1), 0);
        let mut state = OperatorState {
            executor,
            scope,
            shufflers,
            continuation: None,
            inserts,
            is_finished,
            is_complete,
            concurrency,
            scratch_factor,
        };
        let added = add_shuffles(&mut state).map_err(|error| state.scope.fail(error))?;
        if state.continuation.is_none() {
            state.scope.release_unopened();
        }
        Ok((Arc::new(state), added))
    }

    pub(crate) fn context(&self) -> &Context {
        self.executor.context()
    }

    /// Adds a shuffle across the ranks. Without a rule, every rank gets every row.
    pub(crate) fn add_shuffle(
        &self,
        schema: &SchemaRef,
        rule: Option<&Partitioning>,
    ) -> Result<Arc<Shuffler>> {
        let new = shuffler_in(self.scope.nested(), self.context(), schema.clone(), rule)?;
        let new = Arc::new(new);
        self.shufflers.lock().insert(0, new.clone());
        // An operator that has ended meanwhile has not shut this one down.
        self.check().map(|()| new)
    }

    /// Adds a shuffle whose rows stay on this rank.
    pub(crate) fn add_local_shuffle(
        &self,
        schema: &SchemaRef,
        rule: &Partitioning,
    ) -> Result<Arc<Shuffler>> {
        let new = Arc::new(Shuffler::new(self.context(), schema.clone(), rule)?);
        self.shufflers.lock().push(new.clone());
        Ok(new)
    }

    /// Says that the operator will finish its inserts with [`OperatorState::finish_inserting_and`].
    pub(crate) fn expect_continuation(&mut self) {
        self.continuation = Some(Continuation::default());
    }

    fn shufflers(&self) -> Vec<Arc<Shuffler>> {
        self.shufflers.lock().clone()
    }

    /// Leaves room for work on the lists of rows with this schema, which a shuffle has accepted.
    pub(crate) fn allow_scratch_for(&mut self, schema: &SchemaRef, keys: &[usize]) {
        for (column, field) in schema.fields().iter().enumerate() {
            let item_bytes = if keys.contains(&column) { KEY_ITEM_BYTES } else { ITEM_BYTES };
            let own = scratch_factor(field.data_type(), item_bytes);
            self.scratch_factor = self.scratch_factor.max(own);
        }
    }

    /// The most device memory that one table should take, leaving room for its scratch.
    pub(crate) fn piece_bytes(&self) -> usize {
        self.share_up_to(MAX_PIECE_BYTES)
    }

    /// The most device memory that a piece of an insert and its scratch should take. A GPU waits for the host
    /// several times in each, so they are as large as the limit allows.
    pub(crate) fn insert_bytes(&self) -> usize {
        let is_cpu = self.context().device().is_cpu();
        self.share_up_to(if is_cpu { MAX_PIECE_BYTES } else { 4 * MAX_PIECE_BYTES })
    }

    fn share_up_to(&self, most: usize) -> usize {
        let capacity = self.context().device_capacity().unwrap_or(usize::MAX);
        let share = capacity / PIECES_PER_DEVICE / self.concurrency.load(SeqCst);
        (share.min(most) / (1 + self.scratch_factor)).max(1)
    }

    /// The most device memory that work on a batch of partitions should take.
    pub(crate) fn batch_bytes(&self) -> usize {
        let capacity = self.context().device_capacity().unwrap_or(usize::MAX);
        let share = capacity / BATCHES_PER_DEVICE / self.concurrency.load(SeqCst);
        let most = if self.context().device().is_cpu() {
            MAX_CPU_BATCH_BYTES
        } else {
            2 * MAX_PIECE_BYTES
        };
        share.min(most) / (1 + self.scratch_factor)
    }

    /// Fails if the operator has ended.
    pub(crate) fn check(&self) -> Result<()> {
        self.scope.check()
    }

    /// Ends the operator if a step fails, since some of its rows may be in the shuffles already.
    pub(crate) fn or_end(&self, step: impl FnOnce() -> Result<()>) -> Result<()> {
        self.check()?;
        step().map_err(|error| self.end(error))
    }

    pub(crate) fn inserting(&self, insert: impl FnOnce() -> Result<()>) -> Result<()> {
        let _open = self.inserts.read();
        match self.is_finished.load(SeqCst) {
            true => self.check().and(Err(gpushuffle::Error::InsertAfterFinish.into())),
            false => self.or_end(insert),
        }
    }

    pub(crate) fn finish_inserting(&self) -> Result<()> {
        let _exclusive = self.inserts.write();
        self.finish_shuffles()
    }

    fn finish_shuffles(&self) -> Result<()> {
        self.or_end(|| Ok(self.shufflers().iter().try_for_each(|own| own.finish_inserting())?))?;
        self.is_finished.store(true, SeqCst);
        Ok(())
    }

    /// The first call runs `last_insert`, finishes the shuffles, and begins `continuation`, which may open more.
    /// That waits for the other ranks, so it has a thread of its own if there are any.
    pub(crate) fn finish_inserting_and(
        self: &Arc<Self>,
        last_insert: impl FnOnce() -> Result<()>,
        continuation: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let _exclusive = self.inserts.write();
        if self.is_finished.load(SeqCst) {
            return self.check();
        }
        self.or_end(last_insert).and_then(|()| self.finish_shuffles())?;
        let this = self.clone();
        let work = move || {
            let outcome =
                catch_unwind(AssertUnwindSafe(continuation)).unwrap_or(Err(Error::Panicked));
            _ = this.or_end(|| outcome.map(|()| this.scope.release_unopened()));
        };
        let own = self.continuation.as_ref().expect("the operator has said that it has one");
        self.or_end(|| own.begin(work, self.scope.size() > 1)).and_then(|()| self.check())
    }

    /// Ends the operator unless its continuation is over, and waits for that to stop.
    pub(crate) fn stop_continuation(&self) {
        if let Some(continuation) = &self.continuation {
            continuation.stop(|| _ = self.end(gpushuffle::Error::ShutDown.into()));
        }
    }

    pub(crate) fn wait_until_complete(&self) -> Result<()> {
        self.check()?;
        if !self.is_finished.load(SeqCst) {
            return Err(gpushuffle::Error::StillInserting.into());
        } else if !self.is_complete.load(SeqCst) {
            self.wait(Duration::MAX)?;
            self.is_complete.store(true, SeqCst);
        }
        Ok(())
    }

    pub(crate) fn wait(&self, timeout: Duration) -> Result<()> {
        self.check()?;
        let start = Instant::now();
        let left = || timeout.saturating_sub(start.elapsed());
        let for_shuffles = || self.shufflers().iter().try_for_each(|own| own.wait(left()));
        let waited = for_shuffles().and_then(|()| match &self.continuation {
            Some(own) if !own.wait(left()) => Err(gpushuffle::Error::Timeout { waited: timeout }),
            Some(_) => for_shuffles(),
            None => Ok(()),
        });
        match waited {
            Err(gpushuffle::Error::Timeout { .. }) => {
                Err(gpushuffle::Error::Timeout { waited: timeout }.into())
            }
            outcome => self.or_end(|| Ok(outcome?)),
        }
    }

    /// Tells the other ranks, frees the rows, and returns the first cause.
    pub(crate) fn end(&self, error: Error) -> Error {
        let cause = self.scope.fail(error);
        self.shufflers().iter().for_each(|own| own.shut_down());
        cause
    }
}

/// The same hash and partitions, with these columns as the keys.
pub(crate) fn with_keys(
    rule: &Partitioning,
    keys: impl IntoIterator<Item = impl Into<Column>>,
) -> Result<Partitioning> {
    let Scheme::Hash(function) = rule.scheme() else { return Err(Error::NotHashed) };
    let new = Partitioning::hash(keys, rule.partitions()).with_ownership(rule.ownership());
    Ok(new.with_hash(function).with_seed(rule.seed()))
}
