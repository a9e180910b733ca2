//! The public shuffler.

use std::fmt;
use std::time::Duration;

use arrow_schema::SchemaRef;
use gpushuffle_comm::{Communicator, Rank};
use gpushuffle_memory::Context;
use gpushuffle_partition::{Part, PartitionId, Partitioner, Partitioning};

use crate::peers::Peers;
use crate::state::{Locked, Shared, State};
use crate::store::{Status, Store};
use crate::{Error, Result, TableForm};

/// Small partitions are unpacked together up to this size, which hides the cost of a launch.
const MAX_GROUP_BYTES: usize = 256 << 20;
/// A group cannot be spilled, so it takes only a small share of the device.
const GROUPS_PER_DEVICE: usize = 16;

/// Takes rows in any number of inserts, and gives them back partition by partition. See the
/// [crate's example](crate).
///
/// Any number of threads may use it at once. A call that fails changes nothing, so one that ran
/// out of memory can be repeated once some has been freed. The exception is an insert across ranks.
pub struct Shuffler {
    pub(crate) partitioner: Partitioner,
    pub(crate) group_bytes: usize,
    pub(crate) state: Shared,
    /// None on one rank.
    peers: Option<Peers>,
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
        Self::of_owner(Partitioner::new(context, schema, &partitioning.clone().with_owners(1))?, 0)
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
        Self::with_peers(communicator, id, schema, Some(partitioning))
    }

    /// As [`Shuffler::across`], but every rank gets the rows of all, as its partition 0.
    pub fn all_gather(communicator: &Communicator, id: u64, schema: SchemaRef) -> Result<Self> {
        Self::with_peers(communicator, id, schema, None)
    }

    fn with_peers(
        communicator: &Communicator,
        id: u64,
        schema: SchemaRef,
        rule: Option<&Partitioning>,
    ) -> Result<Self> {
        let peers = (communicator.size() > 1).then(|| Peers::open(communicator, id, &schema, rule));
        let (rule, owner) = match rule {
            Some(rule) => {
                (rule.clone().with_owners(communicator.size()), communicator.rank().index())
            }
            None => (Partitioning::single(), 0),
        };
        let capacity = communicator.least_capacity().unwrap_or(usize::MAX);
        let make = || {
            Self::of_owner(
                Partitioner::new(communicator.context(), schema, &rule)?.for_capacity(capacity),
                owner,
            )
        };
        // The others would wait for ever for a rank that never opens its side.
        let mut shuffler =
            make().inspect_err(|error| peers.iter().for_each(|peers| peers.tell_of(error)))?;
        shuffler.peers = peers;
        Ok(shuffler)
    }

    fn of_owner(partitioner: Partitioner, owner: usize) -> Result<Self> {
        let (context, ids) = (partitioner.context(), partitioner.partitioning().owned_by(owner));
        let memory = context.reserve_host(ids.len() * Store::BYTES_PER_PARTITION)?;
        let share = context.device_capacity().map_or(usize::MAX, |bytes| bytes / GROUPS_PER_DEVICE);
        let state = Shared::new(Store::new(ids), memory);
        Ok(Shuffler { partitioner, group_bytes: share.min(MAX_GROUP_BYTES), state, peers: None })
    }

    /// The schema of what goes in and comes out.
    pub fn schema(&self) -> &SchemaRef {
        self.partitioner.schema()
    }

    /// The partitions that can be extracted here, in order.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = PartitionId> + use<> {
        self.partitioner.partitioning().owned_by(self.owner())
    }

    /// Partitions and packs the rows at once, so the caller may drop them on return.
    ///
    /// They may be more than the device can hold. Inserts that overlap in time have no set order.
    /// Across ranks, a rank that can make no room for them fails the shuffle on every rank.
    pub fn insert(&self, rows: &impl TableForm) -> Result<()> {
        self.state.change(|state| {
            state.store()?;
            state.inserts_under_way += usize::from(state.is_inserting);
            state.is_inserting.then_some(()).ok_or(Error::InsertAfterFinish)
        })?;
        let _end = self.state.on_exit(|state| {
            state.inserts_under_way -= 1;
            self.tell_if_finished(state);
        });
        let packing = rows.packing(&self.partitioner)?;
        if let Some(peers) = &self.peers {
            return peers.distribute(packing, &self.state);
        }
        let packed = packing.finish()?;
        Ok(self.state.store()?.add(Rank::ROOT, packed)?)
    }

    /// Says that no more inserts will begin. Saying it again does nothing.
    pub fn finish_inserting(&self) -> Result<()> {
        self.state.change(|state| {
            state.is_inserting = false;
            self.tell_if_finished(state);
            state.store().map(drop)
        })
    }

    /// Waits until the partitions are complete: every rank has finished inserting, and has all its rows.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        match &self.peers {
            Some(peers) => peers.collect(&self.partitioner, &self.state, timeout),
            None => self.state.wait_for_inserts(timeout),
        }
    }

    /// The size of what is left of a partition, without unpacking it.
    pub fn size(&self, id: PartitionId) -> Result<PartitionSize> {
        let store = self.when_idle(id)?;
        if store.partition(id).status == Status::Extracted {
            return Ok(PartitionSize { rows: 0, bytes: 0 });
        }
        drop(store);
        let (_, parts) = self.parts_left(id, usize::MAX)?;
        let rows = parts.iter().map(Part::num_rows).sum();
        Ok(PartitionSize { rows, bytes: self.partitioner.unpacked_bytes(&parts)? })
    }

    /// Takes out what is left of a partition, to the host or the device.
    ///
    /// Inserting must have been finished. The call waits until the partitions are complete.
    pub fn extract<T: TableForm>(&self, id: PartitionId) -> Result<T> {
        let store = self.when_idle(id)?;
        if store.partition(id).status == Status::Extracted {
            return Err(Error::AlreadyExtracted { partition: id });
        }
        self.take(store, id, None)
    }

    /// As [`Shuffler::extract`], for whichever partition is ready. `None` once all have been taken.
    pub fn extract_any<T: TableForm>(&self) -> Result<Option<(PartitionId, T)>> {
        let store = self.when(|store| store.is_finished() || store.first_stored().is_some())?;
        let Some(id) = store.first_stored() else { return Ok(None) };
        Ok(Some((id, self.take(store, id, None)?)))
    }

    /// Takes out a partition's next rows, as a table of at most `max_bytes` or else of one row.
    /// So a partition may be larger than the device. `None` once it has no rows left.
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
        let mut store = self.when_idle(id)?;
        if store.partition(id).bytes_left == 0 {
            store.take_unpacked(id);
            store.advance(id, &Default::default());
            return Ok(None);
        }
        self.take(store, id, Some(max_bytes)).map(Some)
    }

    /// Whether every partition has been extracted.
    pub fn is_finished(&self) -> bool {
        self.state.store().is_ok_and(|store| store.is_finished())
    }

    /// Frees the rows that are left, as a drop does, and makes every waiting and later call fail.
    /// Tables that have been extracted stay valid.
    pub fn shut_down(&self) {
        self.end(Error::ShutDown, |exchange| exchange.fail("it shut its shuffler down"));
    }

    /// As [`Shuffler::shut_down`], but every rank that is not complete gets [`Error::Cancelled`].
    pub fn cancel(&self) {
        let rank = self.peers.as_ref().map_or(Rank::ROOT, Peers::rank);
        self.end(Error::Cancelled { rank }, gpushuffle_comm::Exchange::cancel);
    }

    fn end(&self, error: Error, tell: impl FnOnce(&gpushuffle_comm::Exchange)) {
        self.state.end(error);
        if let Some(peers) = &self.peers {
            tell(&peers.exchange);
            peers.drop_arrived();
        }
    }

    fn tell_if_finished(&self, state: &mut State) {
        if let Some(peers) =
            self.peers.as_ref().filter(|_| state.has_all_inserts() && state.store().is_ok())
        {
            peers.exchange.finish();
        }
    }

    /// This rank's number among the partitioning's owners.
    fn owner(&self) -> usize {
        self.peers.as_ref().filter(|peers| !peers.gathers).map_or(0, |peers| peers.rank().index())
    }

    /// The store, once the partitions are complete and `is_ready` holds.
    fn when(&self, is_ready: impl Fn(&Store) -> bool) -> Result<Locked<'_>> {
        if self.state.change(|state| state.store().is_ok() && state.is_inserting) {
            return Err(Error::StillInserting);
        }
        self.wait(Duration::MAX)?;
        self.state.store_when(is_ready)
    }

    /// The store, once no other thread is unpacking the partition.
    fn when_idle(&self, partition: PartitionId) -> Result<Locked<'_>> {
        let count = self.partitioner.partitioning().partitions();
        if partition.index() >= count {
            return Err(Error::NoSuchPartition { partition, count });
        }
        let owner = self.partitioner.partitioning().owner_of(partition);
        if owner != self.owner() {
            return Err(Error::NotOwned { partition, owner: Rank(owner as u32) });
        }
        self.when(|store| store.partition(partition).status != Status::Busy)
    }
}

impl Drop for Shuffler {
    fn drop(&mut self) {
        // A rank that owns no partition has nothing to wait for, though its rows may not have left.
        let has_done_its_share = self.state.change(|state| {
            state.has_all_inserts() && state.store().is_ok_and(|store| store.is_finished())
        });
        if let Some(peers) = self.peers.take_if(|_| has_done_its_share) {
            peers.exchange.detach();
        }
        self.end(Error::ShutDown, |exchange| exchange.fail("it dropped its shuffler"));
    }
}

impl fmt::Debug for Shuffler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shuffler").field("partitioner", &self.partitioner).finish_non_exhaustive()
    }
}
