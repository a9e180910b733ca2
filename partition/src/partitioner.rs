//! The entry point: packing and unpacking for one schema and one partitioning.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow_schema::SchemaRef;
use gpushuffle_memory::internal::{limit_too_small, retry_exclusively};
use gpushuffle_memory::{Context, Spillable, Tier};

use crate::assignment::{IdColumn, PartitionRun};
use crate::backend::{Backend, Plan};
use crate::cpu::Cpu;
use crate::cuda::Cuda;
use crate::dictionary::{Dictionaries, wire};
use crate::field_path::FieldPath;
use crate::internal::PartRun;
use crate::keys::check_key;
use crate::layout::Layout;
use crate::part::{TableSize, leading_parts};
use crate::ranges::RangeFinder;
use crate::unpack::{SpacedPartitions, Unpacker};
use crate::{
    Error, Packed, Packing, Part, Partitioning, Result, Rows, Scheme, Table, Translation, decode,
};

/// Packs tables of one schema by one [`Partitioning`], and unpacks the parts. See the
/// [crate's example](crate).
///
/// All of its device work is on the context's stream, and any number of threads may use it at once.
///
/// It keeps one dictionary for each dictionary column: the first that it sees, and then the entries
/// that are new in each later one. Every table that it unpacks has that dictionary as it is then.
pub struct Partitioner {
    pub(crate) plan: Plan,
    pub(crate) backend: Box<dyn Backend>,
    unpacker: Unpacker,
    /// How many rows have been packed, which tells a round robin where to go on.
    pub(crate) rows_packed: AtomicU64,
    pub(crate) range_finder: Option<RangeFinder>,
}

impl Partitioner {
    /// Checks the schema, the partitioning and the context's limits, and loads the kernels.
    pub fn new(context: &Context, schema: SchemaRef, partitioning: &Partitioning) -> Result<Self> {
        partitioner_with(context, schema, partitioning, None)
    }

    fn plan(context: &Context, schema: SchemaRef, partitioning: &Partitioning) -> Result<Plan> {
        partitioning.check()?;
        let layout = Arc::new(Layout::new(schema)?);
        let check = |column: &crate::Column| match partitioning.scheme() {
            Scheme::Hash(function) => {
                let path = FieldPath::find(column, &layout.schema)?;
                check_key(&layout, &path, function).map(|()| path)
            }
            _ => {
                let index = column.index_in(&layout.schema)?;
                IdColumn::buffer(&layout, index).map(|_| index.into())
            }
        };
        let own_keys = if partitioning.scheme() == Scheme::Range { &[] } else { partitioning.on() };
        let keys = own_keys.iter().map(check).collect::<Result<_>>()?;
        Ok(Plan {
            context: context.clone(),
            dictionaries: Arc::new(Dictionaries::new(context, &layout)),
            layout,
            keys,
            partitioning: partitioning.clone(),
            capacity: context.device_capacity(),
        })
    }

    /// Checks that the limits leave room for the arrays with an entry per partition, which no
    /// smaller slice can shrink.
    fn check_limits(&self) -> Result<()> {
        let plan = &self.plan;
        let device = self.backend.scratch_bytes(plan, &vec![0; plan.layout.sections.len()]);
        for (tier, fixed) in [(Tier::Device, device), (Tier::Host, crate::pack::host_bytes(plan))] {
            if let Some(limit) = plan.context.limit(tier).filter(|&limit| limit < 3 * fixed) {
                Err(limit_too_small(tier, limit, 3 * fixed))?;
            }
        }
        Ok(())
    }

    /// Keeps parts small enough to be unpacked with this much device memory, as on another rank.
    pub fn for_capacity(mut self, bytes: usize) -> Self {
        self.plan.capacity = Some(self.plan.capacity.map_or(bytes, |old| old.min(bytes)));
        self
    }

    /// The context that it works in.
    pub fn context(&self) -> &Context {
        &self.plan.context
    }

    /// The schema of what it packs and unpacks.
    pub fn schema(&self) -> &SchemaRef {
        &self.plan.layout.schema
    }

    /// The partitioning that it packs by.
    pub fn partitioning(&self) -> &Partitioning {
        &self.plan.partitioning
    }

    /// Partitions and packs a table on the device, or a batch on the host.
    ///
    /// Many rows are taken in slices, so an owner may get several results. They are in row order.
    /// An owner that gets no rows gets none.
    pub fn pack<'a>(&'a self, rows: impl Into<Rows<'a>>) -> Result<Vec<Packed>> {
        self.packing(rows)?.finish()
    }

    /// Like [`Partitioner::pack`], but a slice at a time, so that one can be sent while the next is
    /// packed.
    pub fn packing<'a>(&'a self, rows: impl Into<Rows<'a>>) -> Result<Packing<'a>> {
        Packing::of(self, rows.into())
    }

    /// Checks the bytes of a [`Packed::data`], or of consecutive parts of it, and copies them to
    /// the device.
    ///
    /// They must be from the same version of this crate, schema and partitioning, and if the schema
    /// has dictionaries, from this very partitioner. The bytes record none of these, so the check
    /// can only find that they are not valid rows of this schema.
    pub fn decode(&self, bytes: &[u8]) -> Result<Packed> {
        self.decode_with(bytes, &Translation::identity(&self.plan.dictionaries))
    }

    /// Like [`Partitioner::decode`], for bytes from another partitioner, whose dictionaries have
    /// been merged into this one's.
    pub fn decode_with(&self, bytes: &[u8], translation: &Translation) -> Result<Packed> {
        decode::decode(&self.plan, bytes, translation)
    }

    /// Like [`Partitioner::decode_with`], for data that is in this context already. It checks only
    /// the index, and does not read the data.
    ///
    /// # Safety
    /// Unless nothing is unpacked from the result, `index` and `data` must hold what
    /// [`Packed::index_bytes`] and [`Packed::data`] held for the same schema, and `translation`
    /// must come from the dictionaries of the partitioner that packed them. Without a translation,
    /// this partitioner must have packed them, or the schema must have no dictionaries.
    pub unsafe fn assemble(
        &self,
        index: &[u8],
        data: Arc<Spillable>,
        translation: Option<&Translation>,
    ) -> Result<Packed> {
        let identity = Translation::identity(&self.plan.dictionaries);
        let index = Vec::from_iter(decode::words(index));
        decode::assemble(&self.plan, &index, data, translation.unwrap_or(&identity))
    }

    /// Serializes the dictionaries of all that has been packed so far, which packed bytes do not
    /// hold. The result is empty if the schema has none.
    pub fn dictionary_bytes(&self) -> Result<Vec<u8>> {
        wire::encode(&self.plan)
    }

    /// Checks another partitioner's [`Partitioner::dictionary_bytes`] in full, and adds their new
    /// entries to this one's dictionaries.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use arrow_array::{DictionaryArray, RecordBatch, types::Int8Type};
    /// # use gpushuffle_memory::{Context, Device};
    /// # use gpushuffle_partition::{Partitioner, Partitioning};
    /// # let context = Context::new(Device::cpu())?;
    /// let cities = DictionaryArray::<Int8Type>::from_iter(["Oslo", "Lima", "Oslo"]);
    /// let batch = RecordBatch::try_from_iter([("city", Arc::new(cities) as _)])?;
    /// let new = || Partitioner::new(&context, batch.schema(), &Partitioning::single());
    /// let (sender, receiver) = (new()?, new()?);
    ///
    /// let packed = sender.pack(&batch)?.remove(0);
    /// let mut bytes = vec![0; packed.data().len()];
    /// packed.data().read(0, &mut bytes)?;
    ///
    /// let translation = receiver.merge_dictionaries(&sender.dictionary_bytes()?)?;
    /// let parts = receiver.decode_with(&bytes, &translation)?.parts(..)?;
    /// assert_eq!(receiver.unpack(&parts)?.to_batch()?, batch);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn merge_dictionaries(&self, bytes: &[u8]) -> Result<Translation> {
        wire::merge(&self.plan, bytes)
    }

    /// Joins parts, in the order given, into one table in one allocation on the device.
    ///
    /// The parts must have been packed in this context. Those that are spilled stay so.
    pub fn unpack(&self, parts: &[Part]) -> Result<Table> {
        Ok(self.unpack_many(&[parts])?.remove(0))
    }

    /// As [`Partitioner::unpack`] for each group of parts, but in one launch.
    pub fn unpack_many(&self, groups: &[&[Part]]) -> Result<Vec<Table>> {
        let unpack = || self.unpacker.unpack(&self.plan, &*self.backend, groups);
        retry_exclusively(&self.plan.context, unpack, Error::is_out_of_memory)
    }

    /// The same rows on the device: in place, or else in a spillable copy of that part alone.
    ///
    /// A split part is fetched whole, so do this before unpacking a spilled one range by range.
    pub fn restore(&self, part: &Part) -> Result<Part> {
        part.restore(&self.plan.context)
    }

    /// The device memory that the table unpacked from these parts takes.
    pub fn unpacked_bytes(&self, parts: &[Part]) -> Result<usize> {
        let mut size = TableSize::new(&self.plan.layout);
        parts.iter().try_for_each(|part| size.add(part))?;
        Ok(size.bytes())
    }

    /// The leading rows of `parts` that unpack into one table of at most `max_bytes`, without
    /// overflowing an offset or a run end. At least one row is taken. String views count at their
    /// size on the host.
    pub fn leading_parts(&self, parts: &[Part], max_bytes: usize) -> Result<Vec<Part>> {
        leading_parts(&self.plan.layout, parts, max_bytes)
    }
}

/// As [`Partitioner::new`]. With a finder, the partitioning can be by range.
pub fn partitioner_with(
    context: &Context,
    schema: SchemaRef,
    partitioning: &Partitioning,
    range_finder: Option<RangeFinder>,
) -> Result<Partitioner> {
    if partitioning.scheme() == Scheme::Range && range_finder.is_none() {
        return Err(Error::RangeNeedsShuffler);
    }
    let plan = Partitioner::plan(context, schema, partitioning)?;
    let backend: Box<dyn Backend> = match context.device().is_cpu() {
        true => Box::new(Cpu),
        false => Box::new(Cuda::new(&plan)?),
    };
    let unpacker = Unpacker::new(&plan.layout, backend.task_bytes());
    let partitioner =
        Partitioner { plan, backend, unpacker, rows_packed: AtomicU64::new(0), range_finder };
    partitioner.check_limits()?;
    Ok(partitioner)
}

/// Packs a table, and gives all its parts in order.
pub fn pack_parts(partitioner: &Partitioner, table: &Table) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    for packed in partitioner.pack(table)? {
        parts.extend(packed.parts(..)?);
    }
    Ok(parts)
}

/// Whether the partitioner packs rows the same way whatever it packed before them. It does not
/// under a round robin, or with dictionaries, whose entries keep the order in which they came.
pub fn packs_in_any_order(partitioner: &Partitioner) -> bool {
    let counts_rows =
        partitioner.plan.partitioning.counts_rows() && partitioner.plan.partitions() > 1;
    !counts_rows && partitioner.plan.layout.dictionaries.is_empty()
}

/// Unpacks `runs` into a table for each partition, like [`Partitioner::unpack_many`], with its parts in the
/// order of the runs. It panics if a run has a part of another partition.
pub fn unpack_runs(
    partitioner: &Partitioner,
    runs: &[PartRun],
    partitions: SpacedPartitions,
) -> Result<Vec<Table>> {
    let (plan, backend) = (&partitioner.plan, &*partitioner.backend);
    let unpack = || partitioner.unpacker.unpack_runs(plan, backend, runs, partitions);
    retry_exclusively(&plan.context, unpack, Error::is_out_of_memory)
}

/// Unpacks `parts` and packs them again, so that adjacent parts of one partition become one. Rows
/// keep their partitions and their order.
pub fn repack(partitioner: &Partitioner, parts: &[Part]) -> Result<Vec<Packed>> {
    let (table, mut end) = (partitioner.unpack(parts)?, 0);
    let runs = parts.chunk_by(|one, next| one.partition() == next.partition()).map(|adjacent| {
        end += adjacent.iter().map(Part::num_rows).sum::<usize>();
        PartitionRun { end, partition: adjacent[0].partition().index() }
    });
    partitioner.packing(&table)?.with_runs(runs.collect()).finish()
}

impl fmt::Debug for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partitioner")
            .field("context", self.context())
            .field("partitioning", self.partitioning())
            .finish_non_exhaustive()
    }
}
