//! Keeps a table that may be a shuffle's only insert in one piece, so that reading its partitions copies nothing.
//!
//! The store then has no rows. The partitions that are left are packed into it once another insert comes, a
//! partition is read in pieces, or the table has been spilled.

use std::ops::Range;

use gpushuffle_comm::Rank;
use gpushuffle_memory::internal::NvtxRange;
use gpushuffle_partition::internal::PartitionedTable;
use gpushuffle_partition::{PartitionId, Table};

use crate::store::Progress;
use crate::{PartitionSize, Result, Rows, Shuffler, TableForm};

pub(crate) enum OnlyInsert {
    NotYet,
    Partitioned {
        table: PartitionedTable,
        is_left: Vec<bool>,
        rows_left: usize,
    },
    /// All rows are in the store.
    Packed,
}

/// As [`Shuffler::insert`]. It saves a copy if no other insert follows, and otherwise costs one. Extracted tables
/// may then share their memory, and be aligned only as Arrow asks.
pub fn insert_as_only(shuffler: &Shuffler, rows: Rows<'_>) -> Result<()> {
    let (Rows::Table(table), None) = (rows, &shuffler.life_cycle.peers) else {
        return shuffler.insert(rows);
    };
    let _range = NvtxRange::new(c"gpushuffle::insert");
    shuffler.life_cycle.inserting(|| {
        if let only @ OnlyInsert::NotYet = &mut *shuffler.only_insert.lock()
            && let Some(table) = PartitionedTable::new(&shuffler.partitioner, table)?
        {
            let is_left = vec![true; shuffler.partitions().len()];
            *only = OnlyInsert::Partitioned { table, is_left, rows_left: rows.num_rows() };
            return Ok(());
        }
        shuffler.insert_packing(shuffler.partitioner.packing(rows)?)
    })
}

impl OnlyInsert {
    fn table_with(&self, partitions: Range<usize>) -> Option<&PartitionedTable> {
        let OnlyInsert::Partitioned { table, is_left, .. } = self else { return None };
        is_left.get(partitions)?.iter().all(|&is_left| is_left).then_some(table)
    }

    /// The rows of consecutive partitions, if all are here and on the device.
    pub(crate) fn in_place(&self, first: PartitionId, last: PartitionId) -> Option<Table> {
        let partitions = first.index()..last.index() + 1;
        self.table_with(partitions.clone())?.in_place(partitions)
    }

    pub(crate) fn size(&self, id: PartitionId) -> Option<PartitionSize> {
        let (rows, bytes) = self.table_with(id.index()..id.index() + 1)?.size(id.index());
        Some(PartitionSize { rows, bytes })
    }

    /// The table is freed with its last rows.
    pub(crate) fn discard(&mut self, ids: &[PartitionId]) {
        let OnlyInsert::Partitioned { table, is_left, rows_left } = self else { return };
        let taken = ids.iter().filter(|id| std::mem::take(&mut is_left[id.index()]));
        *rows_left -= taken.map(|id| table.size(id.index()).0).sum::<usize>();
        if *rows_left == 0 {
            *self = OnlyInsert::Packed;
        }
    }
}

impl Shuffler {
    /// After it has succeeded, all rows are in the store. A failure changes nothing.
    pub(crate) fn pack_only_insert(&self) -> Result<()> {
        let mut only = self.only_insert.lock();
        if let OnlyInsert::Partitioned { table, is_left, .. } = &*only {
            let packed = table.pack(&self.partitioner, is_left)?;
            self.life_cycle.state.store()?.add(Rank::ROOT, packed)?;
        }
        *only = OnlyInsert::Packed;
        Ok(())
    }

    /// Takes out a whole partition of the only insert. With `max_bytes` it must be a piece, which has rows and
    /// fits. After `None`, all that is left of the partition is in the store.
    pub(crate) fn extract_in_place<T: TableForm>(
        &self,
        id: PartitionId,
        max_bytes: Option<usize>,
    ) -> Result<Option<T>> {
        if let OnlyInsert::Packed = *self.only_insert.lock() {
            return Ok(None);
        }
        drop(self.store_when_idle(id)?);
        let mut only = self.only_insert.lock();
        let Some(size) = only.size(id) else { return Ok(None) };
        if size.rows == 0 && max_bytes.is_some() {
            only.discard(&[id]);
            return Ok(None);
        }
        // A host form is a copy anyway, and can be larger.
        let fits = max_bytes.is_none_or(|max| size.bytes <= max) && !T::IS_ON_HOST;
        let Some(table) = fits.then(|| only.in_place(id, id)).flatten() else {
            drop(only);
            return self.pack_only_insert().map(|()| None);
        };
        let _range = NvtxRange::new(c"gpushuffle::extract");
        let rows = T::from_table(table)?;
        let state = &self.life_cycle.state;
        state.change(|state| state.store().map(|store| store.advance(id, &Progress::default())))?;
        only.discard(&[id]);
        Ok(Some(rows))
    }
}
