//! The public shuffler.

use std::fmt;
use std::time::Duration;

use arrow_schema::SchemaRef;
use gpushuffle_memory::Context;
use gpushuffle_partition::{Ownership, Part, PartitionId, Partitioner, Partitioning};

use crate::state::{Locked, Shared};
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
/// out of memory can be repeated once some has been freed.
pub struct Shuffler {
    pub(crate) partitioner: Partitioner,
    pub(crate) group_bytes: usize,
    pub(crate) state: Shared,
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
    /// Checks the schema, the partitioning and the context's limits.
    pub fn new(context: &Context, schema: SchemaRef, partitioning: &Partitioning) -> Result<Self> {
        let partitioning = partitioning.clone().with_owners(1, Ownership::default());
        let partitioner = Partitioner::new(context, schema, &partitioning)?;
        let memory =
            context.reserve_host(partitioning.partitions() * Store::BYTES_PER_PARTITION)?;
        let state = Shared::new(Store::new(partitioning.owned_by(0)), memory);
        let share = context.device_capacity().map_or(usize::MAX, |bytes| bytes / GROUPS_PER_DEVICE);
        Ok(Shuffler { partitioner, group_bytes: share.min(MAX_GROUP_BYTES), state })
    }

    /// The schema of what goes in and comes out.
    pub fn schema(&self) -> &SchemaRef {
        self.partitioner.schema()
    }

    /// The partitions that can be extracted here, in order.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = PartitionId> + use<> {
        self.partitioner.partitioning().owned_by(0)
    }

    /// Partitions and packs the rows at once, so the caller may drop them on return.
    ///
    /// They may be more than the device can hold. Inserts that overlap in time take effect in the
    /// order in which they end.
    pub fn insert(&self, rows: &impl TableForm) -> Result<()> {
        self.state.change(|state| {
            state.store()?;
            state.inserts_under_way += usize::from(state.is_inserting);
            state.is_inserting.then_some(()).ok_or(Error::InsertAfterFinish)
        })?;
        let _end = self.state.on_exit(|state| state.inserts_under_way -= 1);
        let packed = rows.packing(&self.partitioner)?.finish()?;
        Ok(self.state.store()?.add(0, packed)?)
    }

    /// Says that no more inserts will begin. Saying it again does nothing.
    pub fn finish_inserting(&self) -> Result<()> {
        self.state.change(|state| {
            state.is_inserting = false;
            state.store().map(drop)
        })
    }

    /// Waits until the partitions are complete: inserting is finished, and no insert is under way.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        self.state.wait_for_inserts(timeout)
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
    /// Inserting must have been finished. The call waits for inserts that are under way.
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
        self.state.end(Error::ShutDown);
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
        self.when(|store| store.partition(partition).status != Status::Busy)
    }
}

impl fmt::Debug for Shuffler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shuffler").field("partitioner", &self.partitioner).finish_non_exhaustive()
    }
}
