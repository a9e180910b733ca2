//! Where an operation runs: its device, its ranks, its shuffles and its share of memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use arrow_schema::SchemaRef;
use gpushuffle::comm::Exchange;
use gpushuffle::partition::{Column, Partitioner, Scheme};
use gpushuffle::{Communicator, Context, Partitioning, Rank, Shuffler};
use parking_lot::{Mutex, RwLock};

use crate::compute::Engine;
use crate::compute::types::swelling;
use crate::{Error, Result};

/// One partition's work holds about four pieces, and leaves as much again to the shuffles.
const PIECES_PER_DEVICE: usize = 8;
/// Keeps the rows and the 32-bit offsets of two pieces together in range.
const MAX_PIECE_BYTES: usize = 1000 << 20;
/// Copying a list's item takes its index, and comparing it a length, an offset and a string.
const ITEM_BYTES: usize = 4;
const KEY_ITEM_BYTES: usize = 16;
/// Every rank opens this many, however early it fails, so that the id can be used again.
const EXCHANGES: usize = 3;

pub(crate) struct Site {
    pub(crate) engine: Engine,
    shufflers: Vec<Arc<Shuffler>>,
    /// Holds what the ranks must agree on beyond their shuffles, and carries the cause of a failure.
    control: Option<Exchange>,
    failure: Mutex<Option<Error>>,
    /// An insert holds it for all its steps, so that a finish never comes between them.
    gate: RwLock<()>,
    is_finished: AtomicBool,
    is_complete: AtomicBool,
    pub(crate) concurrency: AtomicUsize,
    /// How many times smaller the pieces are, for the scratch of list items.
    swelling: usize,
}

/// Makes an operation's shuffles.
pub(crate) struct Setup<'a> {
    context: &'a Context,
    ranks: Option<(&'a Communicator, u64)>,
    shufflers: Vec<Arc<Shuffler>>,
    opened: usize,
    swelling: usize,
}

impl<'a> Setup<'a> {
    pub(crate) fn alone(context: &'a Context) -> Self {
        Setup { context, ranks: None, shufflers: Vec::new(), opened: 0, swelling: 0 }
    }

    pub(crate) fn across(communicator: &'a Communicator, id: u64) -> Self {
        let ranks = (communicator.size() > 1).then_some((communicator, id));
        Setup { ranks, ..Self::alone(communicator.context()) }
    }

    /// Runs `make`, and tells the other ranks if it fails.
    pub(crate) fn finish<T>(
        mut self,
        operation: String,
        make: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Arc<Site>, T)> {
        let terms = [("the operation".to_owned(), operation)];
        let control = self.next_exchange().map(|(ranks, id)| ranks.exchange(id, terms));
        let made = Engine::new(self.context).and_then(|engine| Ok((engine, make(&mut self)?)));
        let (engine, made) = made.inspect_err(|error| {
            control.iter().for_each(|control| tell(control, error));
            for _ in self.opened..EXCHANGES {
                self.next_exchange().inspect(|(ranks, id)| tell(&ranks.exchange(*id, []), error));
            }
        })?;
        for _ in self.opened..EXCHANGES {
            self.next_exchange().inspect(|(ranks, id)| ranks.exchange(*id, []).detach());
        }
        let (failure, gate, is_finished, is_complete) = Default::default();
        let concurrency = AtomicUsize::new(1);
        Ok((
            Arc::new(Site {
                engine,
                shufflers: self.shufflers,
                control,
                failure,
                gate,
                is_finished,
                is_complete,
                swelling: 1 + self.swelling,
                concurrency,
            }),
            made,
        ))
    }

    fn next_exchange(&mut self) -> Option<(&'a Communicator, u64)> {
        self.opened += 1;
        self.ranks
    }

    /// This rank and the number of ranks.
    pub(crate) fn place(&self) -> (Rank, usize) {
        self.ranks.map_or((Rank::ROOT, 1), |(ranks, _)| (ranks.rank(), ranks.size()))
    }

    pub(crate) fn shuffle(
        &mut self,
        schema: &SchemaRef,
        rule: &Partitioning,
    ) -> Result<Arc<Shuffler>> {
        match self.next_exchange() {
            Some((ranks, id)) => self.add(Shuffler::across(ranks, id, schema.clone(), rule)),
            None => self.keep_here(schema, rule),
        }
    }

    pub(crate) fn all_gather(&mut self, schema: &SchemaRef) -> Result<Arc<Shuffler>> {
        match self.next_exchange() {
            Some((ranks, id)) => self.add(Shuffler::all_gather(ranks, id, schema.clone())),
            None => self.keep_here(schema, &Partitioning::single()),
        }
    }

    pub(crate) fn keep_here(
        &mut self,
        schema: &SchemaRef,
        rule: &Partitioning,
    ) -> Result<Arc<Shuffler>> {
        self.add(Shuffler::new(self.context, schema.clone(), rule))
    }

    /// Leaves room for work on the lists of rows with this schema, which a shuffle has accepted.
    pub(crate) fn allow_for(&mut self, schema: &SchemaRef, keys: &[usize]) {
        for (column, field) in schema.fields().iter().enumerate() {
            let item_bytes = if keys.contains(&column) { KEY_ITEM_BYTES } else { ITEM_BYTES };
            self.swelling = self.swelling.max(swelling(field.data_type(), item_bytes));
        }
    }

    /// Refuses what a shuffle by this rule would.
    pub(crate) fn check_keys(&self, schema: &SchemaRef, rule: &Partitioning) -> Result<()> {
        Ok(Partitioner::new(self.context, schema.clone(), rule).map(drop)?)
    }

    fn add(&mut self, shuffler: gpushuffle::Result<Shuffler>) -> Result<Arc<Shuffler>> {
        let shuffler = Arc::new(shuffler?);
        self.shufflers.push(shuffler.clone());
        Ok(shuffler)
    }
}

fn tell(exchange: &Exchange, error: &Error) {
    match error {
        Error::Shuffle(gpushuffle::Error::Memory(error)) => exchange.fail_for_memory(error.clone()),
        Error::Shuffle(gpushuffle::Error::Cancelled { .. }) => exchange.cancel(),
        error => exchange.fail(error),
    }
}

impl Site {
    /// The most device memory that one table and its scratch should take.
    pub(crate) fn piece_bytes(&self) -> usize {
        let capacity = self.engine.context.device_capacity().unwrap_or(usize::MAX);
        let share = capacity / PIECES_PER_DEVICE / self.concurrency.load(SeqCst);
        (share.min(MAX_PIECE_BYTES) / self.swelling).max(1)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Ends the operation if a step fails, since some of its rows may be in the shuffles already.
    fn or_end(&self, step: impl FnOnce() -> Result<()>) -> Result<()> {
        self.check()?;
        step().or_else(|error| {
            // Another rank's shuffles end after its word, and do not give the cause.
            let told = self.control.as_ref().and_then(|control| control.check().err());
            self.end(told.map_or(error, Error::from));
            self.check()
        })
    }

    pub(crate) fn inserting(&self, insert: impl FnOnce() -> Result<()>) -> Result<()> {
        let _open = self.gate.read();
        match self.is_finished.load(SeqCst) {
            true => self.check().and(Err(gpushuffle::Error::InsertAfterFinish.into())),
            false => self.or_end(insert),
        }
    }

    pub(crate) fn finish_inserting(&self) -> Result<()> {
        let _alone = self.gate.write();
        self.or_end(|| Ok(self.shufflers.iter().try_for_each(|own| own.finish_inserting())?))?;
        self.control.iter().for_each(Exchange::finish);
        self.is_finished.store(true, SeqCst);
        Ok(())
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
        let told = self.control.iter().try_for_each(|control| Ok(control.wait(timeout)?));
        let left = || timeout.saturating_sub(start.elapsed());
        match told.and_then(|()| self.shufflers.iter().try_for_each(|own| own.wait(left()))) {
            Err(gpushuffle::Error::Timeout { .. }) => {
                Err(gpushuffle::Error::Timeout { waited: timeout }.into())
            }
            outcome => self.or_end(|| Ok(outcome?)),
        }
    }

    pub(crate) fn cancel(&self) {
        let rank =
            self.control.as_ref().map_or(Rank::ROOT, |control| control.communicator().rank());
        self.end(gpushuffle::Error::Cancelled { rank }.into());
    }

    fn end(&self, error: Error) {
        let error = self.failure.lock().get_or_insert(error).clone();
        self.control.iter().for_each(|control| tell(control, &error));
        match error {
            Error::Shuffle(gpushuffle::Error::Cancelled { .. }) => {
                self.shufflers.iter().for_each(|own| own.cancel())
            }
            _ => self.shufflers.iter().for_each(|own| own.shut_down()),
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // The shuffles tell the other ranks if this one goes too early.
        self.control.take().into_iter().for_each(Exchange::detach);
    }
}

/// The same hash and partitions, for keys at other places.
pub(crate) fn with_keys(
    rule: &Partitioning,
    keys: impl IntoIterator<Item = usize>,
) -> Result<Partitioning> {
    let Scheme::Hash(function) = rule.scheme() else { return Err(Error::NotHashed) };
    let new = Partitioning::hash(keys, rule.partitions()).with_ownership(rule.ownership());
    Ok(new.with_hash(function).with_seed(rule.seed()))
}

pub(crate) fn positions(columns: &[Column], schema: &SchemaRef) -> Result<Vec<usize>> {
    columns.iter().map(|column| Ok(column.index_in(schema)?)).collect()
}
