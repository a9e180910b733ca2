//! The shuffler of tables: its constructors, and the calls that insert and extract.

use std::fmt;
use std::sync::Once;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use arrow_schema::SchemaRef;
use gpushuffle_comm::internal::JobScope;
use gpushuffle_comm::{Communicator, Rank};
use gpushuffle_memory::internal::NvtxRange;
use gpushuffle_memory::{Context, Tier};
use gpushuffle_partition::internal::partitioner_with;
use gpushuffle_partition::{Backlog, Part, PartitionId, Partitioner, Partitioning};
use parking_lot::Mutex;

use crate::life_cycle::{LifeCycle, check_owner, scope_across};
use crate::only_insert::OnlyInsert;
use crate::peers::exchange_for_tables;
use crate::ranges::{finder_of, ranges_of};
use crate::route::JobDictionaries;
use crate::state::Locked;
use crate::store::{Status, Store};
use crate::{Error, Result, Rows, TableForm};

/// Small partitions are unpacked together up to this size, which hides the cost of a launch.
const MAX_AHEAD_BYTES: usize = 256 << 20;
/// What is unpacked ahead cannot be spilled, so it takes only a small share of the device.
const AHEAD_DEVICE_DIVISOR: usize = 16;

/// Takes rows in any number of inserts, and gives them back partition by partition. See the
/// [crate's example](crate).
///
/// Any number of threads may use it at once. A call that fails changes nothing, so one that ran
/// out of memory can be repeated once some has been freed. The exception is an insert across ranks.
pub struct Shuffler {
    pub(crate) partitioner: Partitioner,
    /// The most that is unpacked at once beyond what a caller asks for: ahead of extractions, or by a merge.
    pub(crate) ahead_bytes: usize,
    pub(crate) life_cycle: LifeCycle<Store>,
    /// Small inserts, gathered until they are worth packing.
    pub(crate) backlog: Mutex<Backlog>,
    pub(crate) tables_inserted: AtomicUsize,
    /// It is locked before the store.
    pub(crate) only_insert: Mutex<OnlyInsert>,
    /// Whether every rank gets every row.
    pub(crate) is_all_gather: bool,
    /// None on one rank, or if the schema has none.
    pub(crate) dictionaries: Option<JobDictionaries>,
    merging: Once,
}

/// What is left of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionSize {
    /// Its rows.
    pub rows: usize,
    /// The device memory that they take as one table.
    pub bytes: usize,
}

impl Shuffler {
    /// A shuffle on one device. Checks the schema, the partitioning and the context's limits.
    pub fn new(context: &Context, schema: SchemaRef, partitioning: &Partitioning) -> Result<Self> {
        shuffler_in(JobScope::local(), context, schema, Some(partitioning))
    }

    /// One rank's side of a shuffle across all the ranks of a communicator, in its context.
    ///
    /// Every rank makes one with the same `id`, schema and partitioning, at any time. This does
    /// not wait for the others. Shuffles of different ids can run at once, and an id can be reused.
    ///
    /// ```
    /// use arrow_array::{RecordBatch, record_batch};
    /// use gpushuffle::{Communicator, Context, Device, Partitioning, Shuffler};
    ///
    /// let contexts = [Context::new(Device::cpu())?, Context::new(Device::cpu())?];
    /// let batch = record_batch!(("key", Int32, [1, 2, 3, 4, 5]))?;
    /// let mut shufflers = Vec::new();
    /// for rank in Communicator::in_process(&contexts)? {
    ///     let shuffler = Shuffler::across(&rank, 0, batch.schema(), &Partitioning::hash(["key"], 4))?;
    ///     shuffler.insert(&batch)?;
    ///     shuffler.finish_inserting()?;
    ///     shufflers.push(shuffler);
    /// }
    /// let mut rows = 0;
    /// for shuffler in &shufflers {
    ///     while let Some((_, partition)) = shuffler.extract_any::<RecordBatch>()? {
    ///         rows += partition.num_rows();
    ///     }
    /// }
    /// assert_eq!(rows, 10);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn across(
        communicator: &Communicator,
        id: u64,
        schema: SchemaRef,
        partitioning: &Partitioning,
    ) -> Result<Self> {
        let scope = scope_across(communicator, id, 1, Vec::new());
        shuffler_in(scope, communicator.context(), schema, Some(partitioning))
    }

    /// As [`Shuffler::across`], but every rank gets the rows of all, as its partition 0.
    pub fn all_gather(communicator: &Communicator, id: u64, schema: SchemaRef) -> Result<Self> {
        let scope = scope_across(communicator, id, 1, Vec::new());
        shuffler_in(scope, communicator.context(), schema, None)
    }

    /// The schema of what goes in and comes out.
    pub fn schema(&self) -> &SchemaRef {
        self.partitioner.schema()
    }

    /// The partitions that can be extracted here, in order.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = PartitionId> + use<> {
        self.partitioner.partitioning().owned_by(self.owner().index())
    }

    /// Packs the rows at once, or copies a few to be packed with the next. Either way the caller may
    /// drop them on return.
    ///
    /// They may be more than the device can hold. Inserts that overlap in time have no set order.
    /// Across ranks, a rank that can make no room for them fails the shuffle on every rank.
    pub fn insert<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<()> {
        let _range = NvtxRange::new(c"gpushuffle::insert");
        self.life_cycle.inserting(|| self.insert_packing(self.partitioner.packing(rows.into())?))
    }

    /// As [`Shuffler::insert`], for [`Partitioning::by_offsets`]. `offsets` has the row at which
    /// each partition but the first begins.
    ///
    /// ```
    /// # use arrow_array::{RecordBatch, record_batch};
    /// # use gpushuffle::{Context, Device, PartitionId, Partitioning, Shuffler};
    /// # let context = Context::new(Device::cpu())?;
    /// let batch = record_batch!(("n", Int32, [1, 2, 3, 4, 5]))?;
    /// let shuffler = Shuffler::new(&context, batch.schema(), &Partitioning::by_offsets(3))?;
    /// shuffler.insert_split(&batch, &[1, 4])?;
    /// shuffler.finish_inserting()?;
    /// assert_eq!(shuffler.extract::<RecordBatch>(PartitionId(1))?, batch.slice(1, 3));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn insert_split<'a>(&self, rows: impl Into<Rows<'a>>, offsets: &[usize]) -> Result<()> {
        let _range = NvtxRange::new(c"gpushuffle::insert");
        self.life_cycle.inserting(|| {
            self.insert_packing(self.partitioner.packing(rows.into())?.split_at(offsets)?)
        })
    }

    /// Says that no more inserts will begin, waits for those under way, and packs the last rows.
    /// Saying it again does nothing.
    pub fn finish_inserting(&self) -> Result<()> {
        let _range = NvtxRange::new(c"gpushuffle::finish_inserting");
        self.life_cycle.finish_inserting(|| self.flush_and_send_dictionaries())
    }

    /// Waits until the partitions are complete: every rank has finished inserting, and has all its rows.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let _range = NvtxRange::new(c"gpushuffle::wait");
        self.life_cycle.wait(timeout, |peers, arrived| self.receive(peers, arrived))
    }

    /// The size of what is left of a partition, without unpacking it.
    pub fn size(&self, id: PartitionId) -> Result<PartitionSize> {
        let store = self.store_when_idle(id)?;
        if store.partition(id).status == Status::Extracted {
            return Ok(PartitionSize { rows: 0, bytes: 0 });
        }
        drop(store);
        if let Some(size) = self.only_insert.lock().size(id) {
            return Ok(size);
        }
        let (_, parts) = self.parts_left(id, usize::MAX)?;
        let rows = parts.iter().map(Part::num_rows).sum();
        Ok(PartitionSize { rows, bytes: self.unpacker().unpacked_bytes(&parts)? })
    }

    /// Takes out what is left of a partition, to the host or the device.
    ///
    /// Inserting must have been finished. The call waits until the partitions are complete.
    pub fn extract<T: TableForm>(&self, id: PartitionId) -> Result<T> {
        if let Some(rows) = self.extract_in_place(id, None)? {
            return Ok(rows);
        }
        let store = self.store_when_idle(id)?;
        if store.partition(id).status == Status::Extracted {
            return Err(Error::AlreadyExtracted { partition: id });
        }
        self.extract_stored(store, id, None)
    }

    /// As [`Shuffler::extract`], for whichever partition is ready. `None` once all have been taken.
    pub fn extract_any<T: TableForm>(&self) -> Result<Option<(PartitionId, T)>> {
        let store = self.store_when_any_is_ready()?;
        let Some(id) = store.first_stored() else { return Ok(None) };
        Ok(Some((id, self.extract_stored(store, id, None)?)))
    }

    /// Takes out a partition's next rows, as a table of at most `max_bytes` or else of one row.
    /// A piece also keeps to half of the limit, so a partition may be larger than the device.
    /// `None` once it has no rows left.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use arrow_array::{Int64Array, RecordBatch};
    /// # use gpushuffle::{Context, Device, PartitionId, Partitioning, Shuffler};
    /// # let context = Context::new(Device::cpu())?;
    /// let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![7; 1000])) as _)])?;
    /// let shuffler = Shuffler::new(&context, batch.schema(), &Partitioning::hash(["n"], 1))?;
    /// shuffler.insert(&batch)?;
    /// shuffler.finish_inserting()?;
    ///
    /// let mut rows = 0;
    /// while let Some(piece) = shuffler.extract_piece::<RecordBatch>(PartitionId(0), 800)? {
    ///     assert!(piece.num_rows() <= 100);
    ///     rows += piece.num_rows();
    /// }
    /// assert_eq!(rows, 1000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn extract_piece<T: TableForm>(
        &self,
        id: PartitionId,
        max_bytes: usize,
    ) -> Result<Option<T>> {
        let context = self.partitioner.context();
        let host = context.limit(Tier::Host).filter(|_| T::IS_ON_HOST);
        let halves = context.device_capacity().into_iter().chain(host).map(|limit| limit / 2);
        let max_bytes = halves.fold(max_bytes, usize::min);
        if let Some(rows) = self.extract_in_place(id, Some(max_bytes))? {
            return Ok(Some(rows));
        }
        let mut store = self.store_when_idle(id)?;
        if store.partition(id).bytes_left == 0 {
            store.take_unpacked(id);
            store.advance(id, &Default::default());
            return Ok(None);
        }
        self.extract_stored(store, id, Some(max_bytes)).map(Some)
    }

    /// As [`Shuffler::extract_piece`], for whichever partition has rows left. `None` once none has.
    pub fn extract_any_piece<T: TableForm>(
        &self,
        max_bytes: usize,
    ) -> Result<Option<(PartitionId, T)>> {
        loop {
            let Some(id) = self.store_when_any_is_ready()?.first_stored() else { return Ok(None) };
            if let Some(piece) = self.extract_piece(id, max_bytes)? {
                return Ok(Some((id, piece)));
            }
        }
    }

    /// A table without rows that has the shuffle's dictionaries. It waits as an extraction does.
    pub fn empty_table<T: TableForm>(&self) -> Result<T> {
        drop(self.store_when(|_| true)?);
        Ok(T::from_table(self.unpacker().unpack(&[])?)?)
    }

    /// Whether every partition has been extracted.
    pub fn is_drained(&self) -> bool {
        self.life_cycle.state.store().is_ok_and(|store| store.is_drained())
    }

    /// Frees the rows that are left, as a drop does, and makes every waiting and later call fail.
    /// Tables that have been extracted stay valid.
    pub fn shut_down(&self) {
        self.life_cycle.shut_down();
        self.drop_rows_outside_store();
    }

    /// As [`Shuffler::shut_down`], but every rank that is not complete gets [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.life_cycle.cancel();
        self.drop_rows_outside_store();
    }

    /// Skips rows that another thread is working on, so that a cancel never waits.
    fn drop_rows_outside_store(&self) {
        self.backlog.try_lock().iter_mut().for_each(|backlog| backlog.clear());
        self.only_insert.try_lock().iter_mut().for_each(|only| **only = OnlyInsert::Packed);
    }

    /// This rank's number among the partitioning's owners.
    pub(crate) fn owner(&self) -> Rank {
        if self.is_all_gather { Rank::ROOT } else { self.life_cycle.rank() }
    }

    /// Across ranks with dictionaries, rows are unpacked against the merged dictionaries of all ranks.
    pub(crate) fn unpacker(&self) -> &Partitioner {
        self.dictionaries.as_ref().map_or(&self.partitioner, |all| &all.unpacker)
    }

    /// The store, once the partitions are complete and `is_ready` holds.
    fn store_when(&self, is_ready: impl Fn(&Store) -> bool) -> Result<Locked<'_, Store>> {
        self.life_cycle.check_finished()?;
        self.life_cycle.wait(Duration::MAX, |peers, arrived| self.receive(peers, arrived))?;
        // Merging only saves time. An extraction meets any error again if it matters.
        self.merging.call_once_force(|_| _ = self.merge_tiny_parts());
        self.life_cycle.state.store_when(is_ready)
    }

    /// The store, once it has a partition that no thread is unpacking, or has none left.
    fn store_when_any_is_ready(&self) -> Result<Locked<'_, Store>> {
        self.pack_only_insert()?;
        self.store_when(|store| store.is_drained() || store.first_stored().is_some())
    }

    /// The store, once no other thread is unpacking the partition.
    pub(crate) fn store_when_idle(&self, partition: PartitionId) -> Result<Locked<'_, Store>> {
        check_owner(self.partitioner.partitioning(), partition, self.owner())?;
        self.store_when(|store| store.partition(partition).status != Status::Busy)
    }
}

/// A shuffler on the scope's next exchange. Without a rule it is an all-gather. Across ranks,
/// `context` must be the communicator's.
pub fn shuffler_in(
    scope: JobScope<Error>,
    context: &Context,
    schema: SchemaRef,
    rule: Option<&Partitioning>,
) -> Result<Shuffler> {
    let ranges = rule
        .map_or(Ok(None), |rule| ranges_of(context, &schema, rule))
        .map_err(|error| scope.fail(error.into()))?;
    let (exchange, is_all_gather) =
        (exchange_for_tables(&scope, &schema, rule, ranges.as_deref()), rule.is_none());
    let rule = rule.map_or(Partitioning::single(), |rule| rule.clone().with_owners(scope.size()));
    let owner = if is_all_gather { 0 } else { scope.rank().index() };
    let least_capacity = scope.communicator().and_then(Communicator::least_capacity);
    let new_partitioner = || -> Result<Partitioner> {
        let partitioner =
            partitioner_with(context, schema.clone(), &rule, ranges.clone().map(finder_of))?;
        Ok(least_capacity.into_iter().fold(partitioner, Partitioner::for_capacity))
    };
    let has_peers = exchange.is_some();
    let (life_cycle, (partitioner, dictionaries)) = LifeCycle::begin(scope, exchange, || {
        let partitioner = new_partitioner()?;
        let ids = rule.owned_by(owner);
        let memory = context.reserve_host(ids.len() * Store::BYTES_PER_PARTITION)?;
        let mut dictionaries = None;
        if has_peers && !partitioner.dictionary_bytes()?.is_empty() {
            let (unpacker, translations) = (new_partitioner()?, Mutex::default());
            dictionaries = Some(JobDictionaries { unpacker, translations });
        }
        Ok((Store::new(ids), memory, (partitioner, dictionaries)))
    })?;
    let capacity = context.device_capacity().unwrap_or(usize::MAX);
    let ahead_bytes = MAX_AHEAD_BYTES.min(capacity / AHEAD_DEVICE_DIVISOR);
    let (backlog, merging) = (Mutex::new(Backlog::new(&partitioner)), Once::new());
    Ok(Shuffler {
        partitioner,
        ahead_bytes,
        life_cycle,
        backlog,
        tables_inserted: AtomicUsize::new(0),
        only_insert: Mutex::new(OnlyInsert::NotYet),
        is_all_gather,
        dictionaries,
        merging,
    })
}

impl Drop for Shuffler {
    fn drop(&mut self) {
        self.life_cycle.close(Store::is_drained);
    }
}

impl fmt::Debug for Shuffler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shuffler").field("partitioner", &self.partitioner).finish_non_exhaustive()
    }
}
