//! The cases that partition and shuffle a workload's tables.

use arrow_array::RecordBatch;
use clap::ValueEnum;
use gpushuffle::memory::{ContextBuilder, Size};
use gpushuffle::partition::Partitioner;
use gpushuffle::{Context, PartitionId, Partitioning, Rows, Shuffler, Table, TableForm};
use gpushuffle_cli_common::Result;
use gpushuffle_cli_common::report::name_of;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::check::{Digest, Fingerprints, expected};
use crate::measure::{Bench, GIB};
use crate::workloads::{Keys, Workload};
use crate::{Op, Suite};

const BATCHES: usize = 8;
const PACK_RUNS: usize = 7;
const SHUFFLE_RUNS: usize = 3;
/// Of the cases that the bus bounds.
const BUS_PARTITIONS: usize = 64;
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
    fingerprints: Option<Vec<Fingerprints>>,
}

pub fn run(bench: &Bench, suite: &Suite, workload: Workload) -> Result<()> {
    let spills = suite.runs(Op::Spill) && workload == Workload::Kv;
    let batches = match suite.runs(Op::Shuffle) || suite.runs(Op::HostToHost) || spills {
        true => BATCHES,
        false if suite.runs(Op::PartitionAndPack) => 1,
        false => return Ok(()),
    };
    let input = Input::new(bench, suite, workload, batches)?;
    let context = input.options().build()?;
    if suite.runs(Op::PartitionAndPack) {
        suite.parts.iter().try_for_each(|&parts| input.partition_and_pack(&context, parts))?;
    }
    if suite.runs(Op::Shuffle) {
        suite.parts.iter().try_for_each(|&parts| {
            input.shuffle(&context, &input.tables, parts, input.labels("shuffle", parts))
        })?;
    }
    drop(context);
    for &host in &[Host::Pageable, Host::Pinned][..if bench.chosen.device.is_cpu() { 1 } else { 2 }]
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
enum Host {
    Pageable,
    Pinned,
}

impl Host {
    /// A context whose rows go to this kind of memory, for as many as `bytes`.
    fn context(self, options: ContextBuilder, bytes: usize) -> Result<Context> {
        let pool = if self == Host::Pinned { Size::Bytes(bytes) } else { Size::None };
        let context = options.pinned_pool_size(pool).build()?;
        if context.has_pinned_pool() != (self == Host::Pinned) {
            return Err("cannot pin the memory for the pinned pool".into());
        }
        Ok(context)
    }
}

impl<'a> Input<'a> {
    fn new(bench: &'a Bench, suite: &'a Suite, workload: Workload, batches: usize) -> Result<Self> {
        let context = Context::new(bench.chosen.device.clone())?;
        let upload = |batch: RecordBatch| {
            let fingerprints = (!suite.no_check).then(|| Fingerprints::of(&batch));
            Ok((Table::from_batch(&context, &batch)?, fingerprints))
        };
        let (first, cut) = (workload.batch(0, bench.shrink), usize::from(suite.cut));
        let made = (0..batches).into_par_iter().flat_map(|seed| {
            let batch = if seed == 0 { first.clone() } else { workload.batch(seed, bench.shrink) };
            let batch = suite.keys.spread(batch, first.column(0), seed);
            let start = |index: usize| batch.num_rows() * index / cut;
            let piece = |index| batch.slice(start(index), start(index + 1) - start(index));
            Vec::from_iter((0..cut).map(piece))
        });
        let made = made.map(upload).collect::<Result<Vec<_>>>()?;
        let (tables, fingerprints): (_, Vec<_>) = made.into_iter().unzip();
        let fingerprints = fingerprints.into_iter().collect();
        Ok(Input { bench, suite, workload, context, tables, fingerprints })
    }

    fn options(&self) -> ContextBuilder {
        Context::builder(self.context.device().clone()).stream(self.context.stream().clone())
    }

    fn bytes(&self) -> usize {
        self.tables.iter().map(Table::num_bytes).sum()
    }

    fn labels(&self, op: &str, parts: usize) -> Value {
        let mut labels = json!({"op": op, "workload": name_of(self.workload), "parts": parts});
        if self.suite.keys != Keys::Uniform {
            labels["keys"] = name_of(self.suite.keys);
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
        if let Some(fingerprints) = &self.fingerprints {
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
                &fingerprints[..tables.len()],
            )?;
        }
        let bytes = tables.iter().map(Table::num_bytes).sum();
        self.bench.time(context, labels, bytes, PACK_RUNS, || Ok(pack().map(drop)?))
    }

    /// Extracts partitions in the form that the rows are given in.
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
        if let Some(fingerprints) = &self.fingerprints {
            let (shuffler, mut found) = (insert_all()?, vec![Digest::default(); parts]);
            let extracted =
                std::iter::from_fn(|| shuffler.extract_any::<RecordBatch>().transpose());
            let digests =
                extracted.par_bridge().map(|next| next.map(|(id, batch)| (id, Digest::of(&batch))));
            digests
                .collect::<Result<Vec<_>, _>>()?
                .into_iter()
                .for_each(|(id, digest)| found[id.index()] = digest);
            compare(&labels, found, fingerprints)?;
        }
        self.bench.time(context, labels, self.bytes(), SHUFFLE_RUNS, || {
            let shuffler = insert_all()?;
            while shuffler.extract_any::<T>()?.is_some() {}
            Ok(())
        })
    }

    fn host_to_host(&self, host: Host) -> Result<()> {
        let largest_result = self.bytes() / BUS_PARTITIONS * 2;
        let owner = host.context(self.options(), self.bytes() + largest_result)?;
        let to_host = |table: &Table| Table::from_batch(&owner, &table.to_batch()?)?.to_batch();
        let batches = self.tables.iter().map(to_host).collect::<Result<Vec<_>, _>>()?;
        let mut labels = self.labels("host_to_host", BUS_PARTITIONS);
        labels["host"] = name_of(host);
        self.shuffle(&owner, &batches, BUS_PARTITIONS, labels)
    }

    fn spill(&self, host: Host) -> Result<()> {
        let options = self.options().device_limit(SPILL_LIMIT_GIB * GIB / self.bench.shrink);
        let context = host.context(options, PINNED_POOL_BYTES / self.bench.shrink)?;
        let mut labels = self.labels("shuffle", BUS_PARTITIONS);
        (labels["limit_gib"], labels["host"]) = (json!(SPILL_LIMIT_GIB), name_of(host));
        self.shuffle(&context, &self.tables, BUS_PARTITIONS, labels)
    }
}

fn compare(labels: &Value, found: Vec<Digest>, input: &[Fingerprints]) -> Result<()> {
    match expected(input, found.len())
        .iter()
        .zip(&found)
        .position(|(expected, found)| expected != found)
    {
        Some(partition) => Err(format!("{labels} gave wrong rows in partition {partition}").into()),
        None => Ok(()),
    }
}
