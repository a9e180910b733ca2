//! Times partitioning, shuffling and spilling a workload's tables on one device.

use arrow_array::RecordBatch;
use clap::ValueEnum;
use gpushuffle::memory::{ContextBuilder, Size};
use gpushuffle::partition::Partitioner;
use gpushuffle::{Context, PartitionId, Partitioning, Rows, Shuffler, Table, TableForm};
use gpushuffle_cli_common::{Result, flag_value};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::check::{Digest, RowHashes, expected};
use crate::measure::{Bench, GIB, on_same_stream};
use crate::workloads::{KeyDistribution, Workload};
use crate::{Op, Suite};

const BATCHES: usize = 8;
const PACK_RUNS: usize = 7;
const SHUFFLE_RUNS: usize = 3;
/// The partition count of the cases that are bound by copies between the host and the device.
const TRANSFER_PARTITIONS: usize = 64;
const SPILL_LIMIT_GIB: usize = 2;
const PINNED_POOL_BYTES: usize = 10 * GIB;

/// A workload on the device, in a context of its own so that it counts against no case's memory.
struct Input<'a> {
    bench: &'a Bench,
    suite: &'a Suite,
    workload: Workload,
    context: Context,
    tables: Vec<Table>,
    /// One for each table, unless results are not checked.
    row_hashes: Option<Vec<RowHashes>>,
}

pub fn run(bench: &Bench, suite: &Suite, workload: Workload) -> Result<()> {
    let spills = suite.runs(Op::Spill) && workload == Workload::Kv;
    let batches = match suite.runs(Op::Shuffle) || suite.runs(Op::HostToHost) || spills {
        true => BATCHES,
        false if suite.runs(Op::PartitionAndPack) => 1,
        false => return Ok(()),
    };
    let input = Input::new(bench, suite, workload, batches)?;
    let context = on_same_stream(&input.context).build()?;
    if suite.runs(Op::PartitionAndPack) {
        suite.parts.iter().try_for_each(|&parts| input.partition_and_pack(&context, parts))?;
    }
    if suite.runs(Op::Shuffle) {
        suite.parts.iter().try_for_each(|&parts| {
            input.shuffle(&context, &input.tables, parts, input.labels("shuffle", parts))
        })?;
    }
    drop(context);
    for &host in &[HostMemory::Pageable, HostMemory::Pinned]
        [..if bench.chosen.device.is_cpu() { 1 } else { 2 }]
    {
        if suite.runs(Op::HostToHost) {
            input.host_to_host(host)?;
        }
        if spills {
            input.spill(host)?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum HostMemory {
    Pageable,
    Pinned,
}

impl HostMemory {
    /// Builds a context whose host memory is of this kind. A pinned pool has `bytes` bytes.
    fn context(self, options: ContextBuilder, bytes: usize) -> Result<Context> {
        let pool = if self == HostMemory::Pinned { Size::Bytes(bytes) } else { Size::None };
        let context = options.pinned_pool_size(pool).build()?;
        if context.has_pinned_pool() != (self == HostMemory::Pinned) {
            return Err("cannot pin the memory for the pinned pool".into());
        }
        Ok(context)
    }
}

impl<'a> Input<'a> {
    fn new(bench: &'a Bench, suite: &'a Suite, workload: Workload, batches: usize) -> Result<Self> {
        let context = Context::new(bench.chosen.device.clone())?;
        let upload = |batch: RecordBatch| {
            let row_hashes = (!suite.no_check).then(|| RowHashes::of(&batch));
            Ok((Table::from_batch(&context, &batch)?, row_hashes))
        };
        let (first, cut) = (workload.batch(0, bench.shrink), usize::from(suite.cut));
        let made = (0..batches).into_par_iter().flat_map(|seed| {
            let batch = if seed == 0 { first.clone() } else { workload.batch(seed, bench.shrink) };
            let batch = suite.keys.apply(batch, first.column(0), seed);
            let start = |index: usize| batch.num_rows() * index / cut;
            let piece = |index| batch.slice(start(index), start(index + 1) - start(index));
            Vec::from_iter((0..cut).map(piece))
        });
        let made = made.map(upload).collect::<Result<Vec<_>>>()?;
        let (tables, row_hashes): (_, Vec<_>) = made.into_iter().unzip();
        let row_hashes = row_hashes.into_iter().collect();
        Ok(Input { bench, suite, workload, context, tables, row_hashes })
    }

    fn bytes(&self) -> usize {
        self.tables.iter().map(Table::num_bytes).sum()
    }

    fn labels(&self, op: &str, parts: usize) -> Value {
        let mut labels = json!({"op": op, "workload": flag_value(self.workload), "parts": parts});
        if self.suite.keys != KeyDistribution::Uniform {
            labels["keys"] = flag_value(self.suite.keys);
        }
        if self.suite.cut > 1 {
            labels["cut"] = json!(self.suite.cut);
        }
        labels
    }

    fn partition_and_pack(&self, context: &Context, parts: usize) -> Result<()> {
        let tables = &self.tables[..self.suite.cut.into()];
        let labels = self.labels("partition_and_pack", parts);
        let partitioner =
            Partitioner::new(context, tables[0].schema().clone(), &Partitioning::hash([0], parts))?;
        let pack =
            || tables.iter().map(|table| partitioner.pack(table)).collect::<Result<Vec<_>, _>>();
        if let Some(row_hashes) = &self.row_hashes {
            let packed = pack()?.concat();
            let digest = |id: usize| {
                let parts = packed
                    .iter()
                    .filter_map(|packed| packed.part(PartitionId(id as u32)).transpose());
                Ok(Digest::of(
                    &partitioner.unpack(&parts.collect::<Result<Vec<_>, _>>()?)?.to_batch()?,
                ))
            };
            compare(
                &labels,
                (0..parts).into_par_iter().map(digest).collect::<Result<_>>()?,
                &row_hashes[..tables.len()],
            )?;
        }
        let bytes = tables.iter().map(Table::num_bytes).sum();
        self.bench.time(context, labels, bytes, PACK_RUNS, || Ok(pack().map(drop)?))
    }

    /// Times a shuffle. Partitions are extracted as `T`, the type of the input.
    fn shuffle<T: TableForm>(
        &self,
        context: &Context,
        rows: &[T],
        parts: usize,
        labels: Value,
    ) -> Result<()>
    where
        for<'b> &'b T: Into<Rows<'b>>,
    {
        let insert_all = || -> Result<Shuffler> {
            let shuffler = Shuffler::new(
                context,
                self.tables[0].schema().clone(),
                &Partitioning::hash([0], parts),
            )?;
            rows.iter().try_for_each(|rows| shuffler.insert(rows))?;
            shuffler.finish_inserting()?;
            Ok(shuffler)
        };
        if let Some(row_hashes) = &self.row_hashes {
            let (shuffler, mut found) = (insert_all()?, vec![Digest::default(); parts]);
            let extracted =
                std::iter::from_fn(|| shuffler.extract_any::<RecordBatch>().transpose());
            let digests =
                extracted.par_bridge().map(|next| next.map(|(id, batch)| (id, Digest::of(&batch))));
            digests
                .collect::<Result<Vec<_>, _>>()?
                .into_iter()
                .for_each(|(id, digest)| found[id.index()] = digest);
            compare(&labels, found, row_hashes)?;
        }
        self.bench.time(context, labels, self.bytes(), SHUFFLE_RUNS, || {
            let shuffler = insert_all()?;
            while shuffler.extract_any::<T>()?.is_some() {}
            Ok(())
        })
    }

    fn host_to_host(&self, host: HostMemory) -> Result<()> {
        let largest_result = self.bytes() / TRANSFER_PARTITIONS * 2;
        let owner = host.context(on_same_stream(&self.context), self.bytes() + largest_result)?;
        let to_host = |table: &Table| Table::from_batch(&owner, &table.to_batch()?)?.to_batch();
        let batches = self.tables.iter().map(to_host).collect::<Result<Vec<_>, _>>()?;
        let mut labels = self.labels("host_to_host", TRANSFER_PARTITIONS);
        labels["host"] = flag_value(host);
        self.shuffle(&owner, &batches, TRANSFER_PARTITIONS, labels)
    }

    fn spill(&self, host: HostMemory) -> Result<()> {
        let options =
            on_same_stream(&self.context).device_limit(SPILL_LIMIT_GIB * GIB / self.bench.shrink);
        let context = host.context(options, PINNED_POOL_BYTES / self.bench.shrink)?;
        let mut labels = self.labels("shuffle", TRANSFER_PARTITIONS);
        (labels["limit_gib"], labels["host"]) = (json!(SPILL_LIMIT_GIB), flag_value(host));
        self.shuffle(&context, &self.tables, TRANSFER_PARTITIONS, labels)
    }
}

fn compare(labels: &Value, found: Vec<Digest>, input: &[RowHashes]) -> Result<()> {
    match expected(input, found.len())
        .iter()
        .zip(&found)
        .position(|(expected, found)| expected != found)
    {
        Some(partition) => Err(format!("{labels} gave wrong rows in partition {partition}").into()),
        None => Ok(()),
    }
}
