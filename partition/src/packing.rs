//! Packs a table or a batch slice by slice.

use std::collections::VecDeque;
use std::ops::Range;

use arrow_array::RecordBatch;

use crate::pack::pack_slice;
use crate::slices::slices;
use crate::table::{HostBatch, View};
use crate::{Error, Packed, Partitioner, Result, Table};

/// Rows that have been checked and cut into slices, from [`Partitioner::packing`].
pub struct Packing<'a> {
    partitioner: &'a Partitioner,
    rows: Rows<'a>,
    slices: VecDeque<Range<usize>>,
}

enum Rows<'a> {
    OnDevice(&'a Table),
    OnHost(HostBatch<'a>),
}

impl<'a> Packing<'a> {
    pub(crate) fn of_table(partitioner: &'a Partitioner, table: &'a Table) -> Result<Self> {
        let Partitioner { plan, backend, .. } = partitioner;
        let (ours, theirs) = (plan.context.device(), table.context.device());
        if theirs != ours {
            return Err(Error::WrongDevice {
                table: theirs.to_string(),
                expected: ours.to_string(),
            });
        }
        plan.layout.check_same(&table.layout)?;
        plan.context.stream().wait_for(table.context.stream())?;
        let counts = |rows| Ok(slice_of(partitioner, table, rows)?.counts());
        let slices = slices(plan, &**backend, table.num_rows(), counts)?.into();
        Ok(Packing { partitioner, rows: Rows::OnDevice(table), slices })
    }

    pub(crate) fn of_batch(partitioner: &'a Partitioner, batch: &RecordBatch) -> Result<Self> {
        let Partitioner { plan, backend, .. } = partitioner;
        let batch = HostBatch::new(&plan.layout, batch)?;
        let slices = slices(plan, &**backend, batch.rows(), |rows| Ok(batch.counts(rows)))?.into();
        Ok(Packing { partitioner, rows: Rows::OnHost(batch), slices })
    }

    /// Packs the next slice, if there is one. After an error, the next call tries the same again.
    pub fn next_slice(&mut self) -> Result<Option<Vec<Packed>>> {
        let Some(rows) = self.slices.front() else { return Ok(None) };
        let context = &self.partitioner.plan.context;
        let packed = context.retrying_alone(|| self.pack(rows.clone()), Error::is_out_of_memory)?;
        self.slices.pop_front();
        Ok(Some(packed))
    }

    /// Packs all the slices that are left.
    pub fn finish(mut self) -> Result<Vec<Packed>> {
        let mut packed = Vec::new();
        while let Some(slice) = self.next_slice()? {
            packed.extend(slice);
        }
        Ok(packed)
    }

    fn pack(&self, rows: Range<usize>) -> Result<Vec<Packed>> {
        let Partitioner { plan, backend, .. } = self.partitioner;
        // SAFETY: the table is live and ready on this stream. A slice has a row and fits in a part.
        let pack = |view: &View| unsafe { pack_slice(plan, &**backend, view) };
        match &self.rows {
            Rows::OnHost(batch) => {
                let host = batch.borrow(&plan.context, rows)?;
                pack(&Table::from_host(&plan.context, &plan.layout, host)?.view())
            }
            Rows::OnDevice(table) => {
                let packed = pack(&slice_of(self.partitioner, table, rows)?);
                // The table is freed in its own stream's order.
                let ours = plan.context.stream();
                table.context.stream().wait_for(ours).or_else(|_| ours.synchronize())?;
                packed
            }
        }
    }
}

fn slice_of(partitioner: &Partitioner, table: &Table, rows: Range<usize>) -> Result<View> {
    // SAFETY: the table is borrowed, the stream has waited for it, and slices lie within it.
    unsafe { table.view().slice(&table.layout, partitioner.context().stream(), rows) }
}
