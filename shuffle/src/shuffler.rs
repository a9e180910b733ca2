//! The public shuffler: its life cycle, and which thread may work on what.

use std::cell::OnceCell;
use std::fmt;
use std::time::{Duration, Instant};

use arrow_schema::SchemaRef;
use gpushuffle_memory::{Context, Reservation};
use gpushuffle_partition::{Ownership, Part, PartitionId, Partitioner, Partitioning};
use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};

use crate::extract::{parts_from, unpack_group, unpack_one};
use crate::store::{Status, Store, Unpacked};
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
    partitioner: Partitioner,
    group_bytes: usize,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// None after a shutdown.
    store: Option<(Store, Reservation)>,
    is_inserting: bool,
    inserts_under_way: usize,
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
        let store = Some((Store::new(partitioning.partitions()), memory));
        let share = context.device_capacity().map_or(usize::MAX, |bytes| bytes / GROUPS_PER_DEVICE);
        Ok(Shuffler {
            partitioner,
            group_bytes: share.min(MAX_GROUP_BYTES),
            state: Mutex::new(State { store, is_inserting: true, inserts_under_way: 0 }),
            changed: Condvar::new(),
        })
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
        let mut state = self.state.lock();
        state.store()?;
        if !state.is_inserting {
            return Err(Error::InsertAfterFinish);
        }
        state.inserts_under_way += 1;
        drop(state);
        let _end = self.on_exit(|state| state.inserts_under_way -= 1);
        let packed = rows.pack(&self.partitioner)?;
        let mut store = self.store()?;
        packed.into_iter().for_each(|packed| store.add(packed));
        Ok(())
    }

    /// Says that no more inserts will begin. Saying it again does nothing.
    pub fn finish_inserting(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.store()?;
        state.is_inserting = false;
        self.changed.notify_all();
        Ok(())
    }

    /// Waits until the partitions are complete: inserting is finished, and no insert is under way.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let (mut state, deadline) = (self.state.lock(), Instant::now().checked_add(timeout));
        while !state.is_complete()? {
            match deadline {
                Some(deadline) if Instant::now() >= deadline => {
                    return Err(Error::Timeout { waited: timeout });
                }
                Some(deadline) => _ = self.changed.wait_until(&mut state, deadline),
                None => self.changed.wait(&mut state),
            }
        }
        Ok(())
    }

    /// The size of what is left of a partition, without unpacking it.
    pub fn size(&self, id: PartitionId) -> Result<PartitionSize> {
        let store = self.when_idle(id)?;
        if store.partition(id).status == Status::Extracted {
            return Ok(PartitionSize { rows: 0, bytes: 0 });
        }
        let (chunks, next) = (store.chunks_of(id, usize::MAX), store.partition(id).next);
        drop(store);
        let parts = parts_from(&chunks, id, next);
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
        self.store().is_ok_and(|store| store.is_finished())
    }

    /// Frees the rows that are left, as a drop does, and makes every waiting and later call fail.
    /// Tables that have been extracted stay valid.
    pub fn shut_down(&self) {
        let store = self.state.lock().store.take();
        self.changed.notify_all();
        drop(store);
    }

    /// Unpacks a stored partition outside the lock, and uses its rows up only if all goes well.
    fn take<T: TableForm>(
        &self,
        mut store: Locked<'_>,
        id: PartitionId,
        max_bytes: Option<usize>,
    ) -> Result<T> {
        let (ready, partition) = (store.take_unpacked(id), *store.partition(id));
        // A table's offsets can take twice what a part's do.
        let fits_whole = max_bytes.is_none_or(|max_bytes| partition.bytes_left < max_bytes / 2);
        let followers = match ready.is_none() && fits_whole {
            true => store.followers(id, self.group_bytes),
            false => Vec::new(),
        };
        [id].iter().chain(&followers).for_each(|&id| store.set_status(id, Status::Busy));
        store.is_grouping |= !followers.is_empty();
        drop(store);
        let progress = OnceCell::new();
        let _release = self.on_exit(|state| match (state.store(), progress.get()) {
            (Ok(store), Some(progress)) => store.advance(id, progress),
            (Ok(store), None) => store.set_status(id, Status::Stored),
            (Err(_), _) => {}
        });

        let ready = if followers.is_empty() { ready } else { self.unpack_with(id, &followers)? };
        let attempt = |ready: Option<Unpacked>| -> Result<T> {
            let unpack = || -> Result<_> {
                let chunks = self.store()?.chunks_of(id, max_bytes.unwrap_or(usize::MAX));
                Ok(unpack_one(&self.partitioner, &chunks, id, partition.next, max_bytes)?)
            };
            let unpacked = ready.map_or_else(unpack, Ok)?;
            let rows = T::from_table(unpacked.table)?;
            progress.get_or_init(|| unpacked.progress);
            Ok(rows)
        };
        let fits = |ready: &Unpacked| max_bytes.is_none_or(|max| ready.table.num_bytes() <= max);
        match attempt(ready.filter(fits)) {
            Err(error) if error.is_out_of_memory() && self.store()?.drop_unpacked() => {
                attempt(None)
            }
            outcome => outcome,
        }
    }

    /// Unpacks a partition, and leaves its followers unpacked in the store. Without room for them
    /// all, it unpacks none.
    fn unpack_with(&self, id: PartitionId, followers: &[PartitionId]) -> Result<Option<Unpacked>> {
        let _release = self.on_exit(|state| {
            if let Ok(store) = state.store() {
                followers.iter().for_each(|&id| store.set_status(id, Status::Stored));
                store.is_grouping = false;
            }
        });
        let (chunks, last) = (self.store()?.all_chunks(), followers[followers.len() - 1]);
        let mut unpacked = match unpack_group(&self.partitioner, &chunks, id..=last) {
            Err(error) if !error.is_out_of_memory() => return Err(error.into()),
            outcome => outcome.unwrap_or_default().into_iter(),
        };
        let (first, mut store) = (unpacked.next(), self.store()?);
        followers.iter().zip(unpacked).for_each(|(&id, table)| store.keep_unpacked(id, table));
        Ok(first)
    }

    fn on_exit<F: FnMut(&mut State)>(&self, change: F) -> OnExit<'_, F> {
        OnExit(self, change)
    }

    fn store(&self) -> Result<Locked<'_>> {
        lock_store(self.state.lock())
    }

    /// The store, once the partitions are complete and `is_ready` holds.
    fn when(&self, is_ready: impl Fn(&Store) -> bool) -> Result<Locked<'_>> {
        let mut state = self.state.lock();
        while !(state.is_complete()? && is_ready(state.store()?)) {
            if state.is_inserting {
                return Err(Error::StillInserting);
            }
            self.changed.wait(&mut state);
        }
        lock_store(state)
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

type Locked<'a> = MappedMutexGuard<'a, Store>;

fn lock_store(state: MutexGuard<'_, State>) -> Result<Locked<'_>> {
    MutexGuard::try_map(state, |state| state.store().ok()).map_err(|_| Error::ShutDown)
}

impl State {
    fn store(&mut self) -> Result<&mut Store> {
        self.store.as_mut().map(|(store, _)| store).ok_or(Error::ShutDown)
    }

    fn is_complete(&mut self) -> Result<bool> {
        self.store()?;
        Ok(!self.is_inserting && self.inserts_under_way == 0)
    }
}

/// Changes the state and wakes those who wait, however the call ends.
struct OnExit<'a, F: FnMut(&mut State)>(&'a Shuffler, F);

impl<F: FnMut(&mut State)> Drop for OnExit<'_, F> {
    fn drop(&mut self) {
        (self.1)(&mut self.0.state.lock());
        self.0.changed.notify_all();
    }
}

impl fmt::Debug for Shuffler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shuffler").field("partitioner", &self.partitioner).finish_non_exhaustive()
    }
}
