//! The entry point: packing and unpacking for one schema and one partitioning.

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use gpushuffle_memory::{Context, Tier};

use crate::backend::{Backend, Plan};
use crate::cpu::Cpu;
use crate::cuda::Cuda;
use crate::keys::Key;
use crate::layout::Layout;
use crate::pack::{HOST_BYTES_PER_CELL, pack_slice};
use crate::part::{TableSize, leading_parts};
use crate::slices::slices;
use crate::table::HostBatch;
use crate::unpack::Unpacker;
use crate::{Error, Packed, Part, Partitioning, Result, Table};

/// Packs tables of one schema by one [`Partitioning`], and unpacks the parts. See the
/// [crate's example](crate).
///
/// All of its device work is on the context's stream, and any number of threads may use it at once.
pub struct Partitioner {
    plan: Plan,
    backend: Box<dyn Backend>,
    unpacker: Unpacker,
}

impl Partitioner {
    /// Checks the schema, the partitioning and the context's limits, and loads the kernels.
    pub fn new(context: &Context, schema: SchemaRef, partitioning: &Partitioning) -> Result<Self> {
        let plan = Self::plan(context, schema, partitioning)?;
        let backend: Box<dyn Backend> = match context.device().is_cpu() {
            true => Box::new(Cpu),
            false => Box::new(Cuda::new(&plan)?),
        };
        let unpacker = Unpacker::new(&plan.layout, backend.task_bytes());
        let partitioner = Partitioner { plan, backend, unpacker };
        partitioner.check_limits()?;
        Ok(partitioner)
    }

    fn plan(context: &Context, schema: SchemaRef, partitioning: &Partitioning) -> Result<Plan> {
        partitioning.check()?;
        let layout = Arc::new(Layout::new(schema)?);
        let keys = partitioning.keys.iter().map(|column| Key::new(&layout, column));
        let keys = keys.collect::<Result<_>>()?;
        Ok(Plan { context: context.clone(), layout, keys, partitioning: partitioning.clone() })
    }

    /// Tables with an entry for each partition do not shrink with the slice, so they must fit.
    fn check_limits(&self) -> Result<()> {
        let plan = &self.plan;
        let device = self.backend.scratch_bytes(plan, &vec![0; plan.layout.sections.len()]);
        for (tier, fixed) in
            [(Tier::Device, device), (Tier::Host, plan.cells() * HOST_BYTES_PER_CELL)]
        {
            if let Some(limit) = plan.context.limit(tier).filter(|&limit| limit < 2 * fixed) {
                Err(gpushuffle_memory::Error::limit_too_small(tier, limit, 2 * fixed))?;
            }
        }
        Ok(())
    }

    /// The context that it works in.
    pub fn context(&self) -> &Context {
        &self.plan.context
    }

    /// The schema of what it packs and unpacks.
    pub fn schema(&self) -> &SchemaRef {
        &self.plan.layout.schema
    }

    /// The rule that it packs by.
    pub fn partitioning(&self) -> &Partitioning {
        &self.plan.partitioning
    }

    /// Partitions and packs a table that is on the device.
    ///
    /// A large table is taken in slices, so an owner may get several results. They are in row
    /// order. An owner that gets no rows gets none.
    pub fn pack(&self, table: &Table) -> Result<Vec<Packed>> {
        let (ours, theirs) = (&self.plan.context, &table.context);
        if theirs.device() != ours.device() {
            let (table, expected) = (theirs.device().to_string(), ours.device().to_string());
            return Err(Error::WrongDevice { table, expected });
        }
        self.plan.layout.check_same(&table.layout)?;
        ours.stream().wait_for(theirs.stream())?;
        let packed = self.pack_slices(table);
        // The table is freed in its own stream's order.
        theirs.stream().wait_for(ours.stream()).or_else(|_| ours.stream().synchronize())?;
        packed
    }

    fn pack_slices(&self, table: &Table) -> Result<Vec<Packed>> {
        let (plan, backend, whole) = (&self.plan, &*self.backend, table.view());
        // SAFETY: the table is borrowed and ready on this stream, and slices lie within it.
        let slice = |rows| unsafe { whole.slice(&plan.layout, plan.context.stream(), rows) };
        let mut packed = Vec::new();
        for rows in slices(plan, backend, whole.rows(), |rows| Ok(slice(rows)?.counts()))? {
            // SAFETY: as above, and a slice has a row and fits in a part.
            unsafe { pack_slice(plan, backend, &slice(rows)?, &mut packed)? };
        }
        Ok(packed)
    }

    /// As [`Partitioner::pack`], for a batch on the host, which may be larger than the device.
    ///
    /// Its columns must have the schema's names and types. Whether they are nullable matters only
    /// where they hold nulls.
    pub fn pack_batch(&self, batch: &RecordBatch) -> Result<Vec<Packed>> {
        let (plan, backend) = (&self.plan, &*self.backend);
        let batch = HostBatch::new(&plan.layout, batch)?;
        let mut packed = Vec::new();
        for rows in slices(plan, backend, batch.rows(), |rows| Ok(batch.counts(rows)))? {
            let host = batch.borrow(&plan.context, rows)?;
            let table = Table::from_host(&plan.context, &plan.layout, host)?;
            // SAFETY: the table is on this stream, and a slice has a row and fits in a part.
            unsafe { pack_slice(plan, backend, &table.view(), &mut packed)? };
        }
        Ok(packed)
    }

    /// Joins parts, in the order given, into one table in one allocation on the device.
    ///
    /// The parts must have been packed in this context. Those that are spilled stay so.
    pub fn unpack(&self, parts: &[Part<'_>]) -> Result<Table> {
        Ok(self.unpack_many(&[parts])?.remove(0))
    }

    /// As [`Partitioner::unpack`] for each group of parts, but in one launch.
    pub fn unpack_many(&self, groups: &[&[Part<'_>]]) -> Result<Vec<Table>> {
        self.unpacker.unpack(&self.plan, &*self.backend, groups)
    }

    /// The device memory that the table unpacked from these parts takes.
    pub fn unpacked_bytes(&self, parts: &[Part<'_>]) -> Result<usize> {
        let mut size = TableSize::new(&self.plan.layout);
        parts.iter().try_for_each(|part| size.add(part))?;
        Ok(size.bytes())
    }

    /// The leading rows of `parts` that unpack into one table of at most `max_bytes`, which no
    /// 32-bit offset overflows. They are never fewer than one.
    pub fn leading_parts<'a>(&self, parts: &[Part<'a>], max_bytes: usize) -> Result<Vec<Part<'a>>> {
        leading_parts(&self.plan.layout, parts, max_bytes)
    }
}

impl fmt::Debug for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partitioner")
            .field("context", self.context())
            .field("partitioning", self.partitioning())
            .finish_non_exhaustive()
    }
}
