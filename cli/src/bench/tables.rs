//! The cases that partition and shuffle a workload's tables.

use arrow_array::RecordBatch;
use gpushuffle::memory::{ContextBuilder, Size};
use gpushuffle::partition::Partitioner;
use gpushuffle::{Context, PartitionId, Partitioning, Shuffler, Table};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::check::{Digest, Fingerprints, expected};
use super::measure::{Bench, GIB};
use super::workloads::Workload;
use super::{Op, Suite};
use crate::Result;

const BATCHES: usize = 8;
const PACK_RUNS: usize = 7;
const SHUFFLE_RUNS: usize = 3;
const SPILL_PARTITIONS: usize = 64;
const SPILL_LIMIT_GIB: usize = 2;
const PINNED_POOL_BYTES: usize = 10 * GIB;

/// A workload on the device, in a context of its own so that it counts against no case's memory.
struct Input<'a> {
    bench: &'a Bench,
    workload: Workload,
    context: Context,
    tables: Vec<Table>,
    /// None if results are not checked.
    fingerprints: Option<Vec<Fingerprints>>,
}

pub fn run(bench: &Bench, suite: &Suite, workload: Workload) -> Result<()> {
    let spills = suite.runs(Op::Spill) && workload == Workload::Kv;
    let batches = match suite.runs(Op::Shuffle) || spills {
        true => BATCHES,
        false if suite.runs(Op::PartitionAndPack) => 1,
        false => return Ok(()),
    };
    let input = Input::new(bench, workload, batches, !suite.no_check)?;
    let context = input.options().build()?;
    if suite.runs(Op::PartitionAndPack) {
        suite.parts.iter().try_for_each(|&parts| input.partition_and_pack(&context, parts))?;
    }
    if suite.runs(Op::Shuffle) {
        suite.parts.iter().try_for_each(|&parts| {
            input.shuffle(&context, parts, input.labels("shuffle", parts))
        })?;
    }
    drop(context);
    if spills {
        input.spill("pageable", Size::Unbounded)?;
        if !bench.chosen.device.is_cpu() {
            input.spill("pinned", Size::Bytes(PINNED_POOL_BYTES / bench.shrink))?;
        }
    }
    Ok(())
}

impl<'a> Input<'a> {
    fn new(bench: &'a Bench, workload: Workload, batches: usize, checks: bool) -> Result<Self> {
        let context = Context::new(bench.chosen.device.clone())?;
        let make = |seed| {
            let batch = workload.batch(seed, bench.shrink);
            Ok((Table::from_batch(&context, &batch)?, checks.then(|| Fingerprints::of(&batch))))
        };
        let made = (0..batches).into_par_iter().map(make).collect::<Result<Vec<_>>>()?;
        let (tables, fingerprints): (_, Vec<_>) = made.into_iter().unzip();
        Ok(Input {
            bench,
            workload,
            context,
            tables,
            fingerprints: fingerprints.into_iter().collect(),
        })
    }

    fn options(&self) -> ContextBuilder {
        Context::builder(self.context.device().clone()).stream(self.context.stream().clone())
    }

    fn labels(&self, op: &str, parts: usize) -> Value {
        json!({"op": op, "workload": self.workload.name(), "parts": parts})
    }

    fn partition_and_pack(&self, context: &Context, parts: usize) -> Result<()> {
        let (table, labels) = (&self.tables[0], self.labels("partition_and_pack", parts));
        let partitioner =
            Partitioner::new(context, table.schema().clone(), &Partitioning::hash([0], parts))?;
        if let Some(fingerprints) = &self.fingerprints {
            let packed = partitioner.pack(table)?;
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
                &fingerprints[..1],
            )?;
        }
        self.bench.time(context, labels, table.num_bytes(), PACK_RUNS, || {
            Ok(partitioner.pack(table).map(drop)?)
        })
    }

    fn shuffle(&self, context: &Context, parts: usize, labels: Value) -> Result<()> {
        let insert_all = || -> Result<Shuffler> {
            let shuffler = Shuffler::new(
                context,
                self.tables[0].schema().clone(),
                &Partitioning::hash([0], parts),
            )?;
            self.tables.iter().try_for_each(|table| shuffler.insert(table))?;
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
        let bytes = self.tables.iter().map(Table::num_bytes).sum();
        self.bench.time(context, labels, bytes, SHUFFLE_RUNS, || {
            let shuffler = insert_all()?;
            while shuffler.extract_any::<Table>()?.is_some() {}
            Ok(())
        })
    }

    fn spill(&self, host: &str, pinned_pool: Size) -> Result<()> {
        let limit = SPILL_LIMIT_GIB * GIB / self.bench.shrink;
        let context = self.options().device_limit(limit).pinned_pool_size(pinned_pool).build()?;
        if context.has_pinned_pool() != (pinned_pool != Size::Unbounded) {
            return Err("cannot pin the memory for the pinned pool".into());
        }
        let mut labels = self.labels("shuffle", SPILL_PARTITIONS);
        (labels["limit_gib"], labels["host"]) = (json!(SPILL_LIMIT_GIB), json!(host));
        self.shuffle(&context, SPILL_PARTITIONS, labels)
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
