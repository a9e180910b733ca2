//! Takes partitions out of a shuffler, and loses none whose export fails.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle::{PartitionId, Shuffler, Table};
use parking_lot::Mutex;

use crate::error::{Result, gsh_error};
use crate::table::Place;

/// Tables that have left the shuffler but not reached the caller. An export from the device needs
/// memory of its own, so it can fail when the shuffler has already counted the rows as taken.
#[derive(Default)]
pub(super) struct Outlet(Mutex<BTreeMap<PartitionId, Vec<Taken>>>);

struct Taken {
    table: Table,
    /// Whether the shuffler may have more of the partition.
    is_piece: bool,
}

impl Outlet {
    pub(super) fn extract(
        &self,
        shuffler: &Shuffler,
        id: PartitionId,
        place: Place,
    ) -> Result<ArrowDeviceArray> {
        let taken = match (self.pop(id, false)?, place) {
            (Some(taken), _) => taken,
            (None, Place::Device) => Taken { table: shuffler.extract(id)?, is_piece: false },
            (None, Place::Host) => return Ok(ArrowDeviceArray::from_batch(&shuffler.extract(id)?)),
        };
        self.deliver(id, taken, |table| place.export(table))
    }

    pub(super) fn extract_any(
        &self,
        shuffler: &Shuffler,
        place: Place,
    ) -> Result<Option<(PartitionId, ArrowDeviceArray)>> {
        let first = self.0.lock().keys().next().copied();
        let held = first.map(|id| self.pop(id, false)).transpose()?.flatten();
        let taken = match (first.zip(held), place) {
            (Some(held), _) => Some(held),
            (None, Place::Device) => {
                shuffler.extract_any()?.map(|(id, table)| (id, Taken { table, is_piece: false }))
            }
            (None, Place::Host) => {
                let found = shuffler.extract_any::<RecordBatch>()?;
                return Ok(found.map(|(id, batch)| (id, ArrowDeviceArray::from_batch(&batch))));
            }
        };
        let Some((id, taken)) = taken else { return Ok(None) };
        Ok(Some((id, self.deliver(id, taken, |table| place.export(table))?)))
    }

    pub(super) fn piece_on_host(
        &self,
        shuffler: &Shuffler,
        id: PartitionId,
        max_bytes: usize,
    ) -> Result<Option<RecordBatch>> {
        match self.pop(id, true)? {
            Some(taken) => self.deliver(id, taken, |table| Ok(Some(table.to_batch()?))),
            None => Ok(shuffler.extract_piece(id, max_bytes)?),
        }
    }

    pub(super) fn piece_on_device(
        &self,
        shuffler: &Shuffler,
        id: PartitionId,
        max_bytes: usize,
    ) -> Result<Option<ArrowDeviceArray>> {
        let taken = match self.pop(id, true)? {
            Some(taken) => Some(taken),
            None => {
                shuffler.extract_piece(id, max_bytes)?.map(|table| Taken { table, is_piece: true })
            }
        };
        taken.map(|taken| self.deliver(id, taken, |table| Place::Device.export(table))).transpose()
    }

    /// The rows and bytes that it holds of a partition.
    pub(super) fn size(&self, id: PartitionId) -> (usize, usize) {
        let held = self.0.lock();
        let tables = held.get(&id).into_iter().flatten().map(|taken| &taken.table);
        (tables.clone().map(Table::num_rows).sum(), tables.map(Table::num_bytes).sum())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    fn pop(&self, id: PartitionId, accepts_piece: bool) -> Result<Option<Taken>> {
        let mut all = self.0.lock();
        let Some(held) = all.get_mut(&id) else { return Ok(None) };
        if !accepts_piece && held.iter().any(|taken| taken.is_piece) {
            return Err(gsh_error::invalid(format!(
                "a piece of partition {id} has failed: take it with gsh_shuffler_extract_piece"
            )));
        }
        let last = held.pop();
        if held.is_empty() {
            all.remove(&id);
        }
        Ok(last)
    }

    fn deliver<T>(
        &self,
        id: PartitionId,
        taken: Taken,
        export: impl FnOnce(&Table) -> Result<T>,
    ) -> Result<T> {
        export(&taken.table).inspect_err(|_| self.0.lock().entry(id).or_default().push(taken))
    }
}

#[cfg(test)]
mod tests {
    use gpushuffle::{Context, Device, Partitioning};
    use gpushuffle_testing::random::{self, Rng};

    use super::*;

    #[test]
    fn rows_whose_export_fails_come_out_next_time() {
        let (id, batch) = (PartitionId(0), random::pairs(&mut Rng::with_seed(0), 0, 1000));
        let context = Context::new(Device::cpu()).unwrap();
        let shuffler = Shuffler::new(&context, batch.schema(), &Partitioning::single()).unwrap();
        shuffler.insert(&batch).and_then(|()| shuffler.finish_inserting()).unwrap();
        let outlet = Outlet::default();
        let fail_on = |table, is_piece| {
            let refuse = |_: &Table| Err::<(), _>(gsh_error::invalid("no room"));
            outlet.deliver(id, Taken { table, is_piece }, refuse).unwrap_err();
        };

        fail_on(shuffler.extract_piece(id, 2000).unwrap().unwrap(), true);
        let rows = outlet.size(id).0;
        assert!(outlet.extract(&shuffler, id, Place::Host).is_err(), "the rest would come first");
        assert_eq!(outlet.piece_on_host(&shuffler, id, 2000).unwrap(), Some(batch.slice(0, rows)));

        fail_on(shuffler.extract(id).unwrap(), false);
        assert!(shuffler.is_finished() && !outlet.is_empty());
        let (_, rest) = outlet.extract_any(&shuffler, Place::Device).unwrap().unwrap();
        assert_eq!(rest.array.len(), 1000 - rows);
        assert!(outlet.extract_any(&shuffler, Place::Device).unwrap().is_none());
    }
}
