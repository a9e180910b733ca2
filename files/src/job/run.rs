//! Runs a job on one of its ranks.
//!
//! A rank prepares (inspects the inputs, starts the operator and divides the memory limits), reads,
//! and writes. Rank 0 alone begins and commits the output.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use gpushuffle::comm::internal::all_gather_on;
use gpushuffle::comm::{self, Exchange};
use gpushuffle::memory::internal::NvtxRange;
use gpushuffle::partition::internal::device_bytes_of;
use gpushuffle::{Communicator, Context, Rank};
use gpushuffle_ops::Operator;
use gpushuffle_parquet::internal::{Batch, Engine};

use super::FileJob;
use crate::barriers::JobBarriers;
use crate::dataset::{RowSplit, check_options, explain_unchosen};
use crate::formats::AnyEncoder;
use crate::operations::{Operation, Plan, RunningOperator};
use crate::output::{OutputOptions, OutputPlan, invalid};
use crate::pipeline::{Budgets, MemoryNeeds, Readers, Writers};
use crate::storage::{OutputSpec, OutputWriter, PendingOutput, Storages};
use crate::{Error, Layout, Manifest, PartFile, Phase, Progress, Report, Result, StoredScheme};

/// Reader threads pack batches of at least this size. Smaller ones go to the operator as they are,
/// which combines them before it packs them.
const MIN_PREPACKED_BYTES: usize = 256 << 10;

/// What the prepare phase makes for the read and write phases.
struct PreparedJob {
    plan: Plan,
    output: OutputPlan,
    scheme: StoredScheme,
    running: RunningOperator,
    budgets: Budgets,
    engine: Engine,
    encoder: AnyEncoder,
    writer: Box<dyn OutputWriter>,
    storage: Arc<Storages>,
}

impl PreparedJob {
    /// The rows of the whole output, if they are known before it is written.
    fn known_rows(&self) -> Option<u64> {
        let input = &self.plan.datasets[0];
        (self.running.keeps_every_row && input.stream.is_none()).then_some(input.rows)
    }
}

impl<T: Operation> FileJob<T> {
    /// Checks the inputs, the partitioning and the context's limits, and writes nothing.
    pub fn check(&self, context: &Context) -> Result<()> {
        self.prepare(&Communicator::in_process(std::slice::from_ref(context))?[0], None).map(drop)
    }

    /// Runs the job on one rank, with as many threads as the context has and its host limit allows.
    pub fn run(&self, context: &Context) -> Result<Report> {
        self.run_across(&Communicator::in_process(std::slice::from_ref(context))?[0])
    }

    /// Runs the job as one rank of a communicator. Every rank must call this with the same options,
    /// and see the same inputs and output directory. Each reads a consecutive range of the rows, so
    /// the result is the same for any number of ranks. The job uses the shuffle id `u64::MAX`.
    pub fn run_across(&self, ranks: &Communicator) -> Result<Report> {
        // The operator and the output are dropped only after the other ranks have been told of a
        // failure, so that they hear of its cause first.
        let (barriers, mut prepared, mut output) = (JobBarriers::open(ranks), None, None);
        let result = self.run_phases(ranks, &barriers, &mut prepared, &mut output);
        let result = result.map_err(|error| barriers.fail(error));
        drop(prepared);
        // Dropping the output removes the staged files, so rank 0 first waits for the others to
        // stop writing. Otherwise their writes would fail, and hide the first cause.
        barriers.finish(result.is_err() && output.is_some());
        result
    }

    fn run_phases(
        &self,
        ranks: &Communicator,
        barriers: &JobBarriers,
        prepared: &mut Option<PreparedJob>,
        output: &mut Option<Box<dyn PendingOutput>>,
    ) -> Result<Report> {
        let start = Instant::now();
        let prepared = &*prepared.insert(self.prepare(ranks, Some(&barriers.planned))?);
        let (PreparedJob { plan, scheme, running, .. }, format) =
            (prepared, self.spec.output.format);
        if ranks.rank() == Rank::ROOT {
            let files = plan.datasets.iter().flat_map(|dataset| &dataset.files);
            let paths = Vec::from_iter(files.map(|file| &*file.path));
            *output = Some(prepared.storage.of(&self.out)?.begin(&OutputSpec {
                directory: &self.out,
                inputs: &paths,
                format,
                scheme,
                layout: &prepared.output.layout,
                overwrite: self.overwrite,
            })?);
        }
        let must_sync = output.as_ref().is_some_and(|output| output.must_sync());
        let must_sync = all_gather_on(&barriers.prepared, Some(&[must_sync.into()]))?[0] == [1];

        let read_start = Instant::now();
        let rows_read = self.read(ranks, prepared)?;
        running.operator.finish_inserting()?;
        running.operator.wait(Duration::MAX)?;

        let write_start = Instant::now();
        let parts = self.write(ranks, prepared, &barriers.written, must_sync)?;
        let (files, rows) = ((format, &prepared.output), (scheme.clone(), &*plan.columns.schema));
        let parts = (parts, prepared.writer.finish()?);
        let (manifest, receipts) =
            Manifest::gather(&barriers.written, &parts, files, rows, &self.out)?;
        if prepared.known_rows().is_some_and(|rows| manifest.rows() != rows) {
            let reason = "the inputs changed while they were read".to_owned();
            return Err(Error::Unwritable { path: self.out.join(Manifest::FILE_NAME), reason });
        }
        output.as_ref().map_or(Ok(()), |output| output.commit(&manifest, &receipts))?;
        // The job has succeeded once rank 0 has committed, so rank 0 ignores a failure here.
        let committed = all_gather_on(&barriers.committed, None);
        if output.is_none() {
            committed?;
        }
        prepared.writer.keep();
        let (prepare_time, read_time) = (read_start - start, write_start - read_start);
        Ok(Report {
            manifest,
            rows_read,
            skipped: plan.datasets.iter().flat_map(|input| input.skipped.clone()).collect(),
            prepare_time,
            read_time,
            write_time: write_start.elapsed(),
            parquet: prepared.engine.statistics(),
        })
    }

    /// Plans the job and starts its operator. That happens only once all ranks have passed
    /// `planned`, so that either every rank uses the operator's id or none does.
    fn prepare(&self, ranks: &Communicator, planned: Option<&Exchange>) -> Result<PreparedJob> {
        let (_range, context) = (NvtxRange::new(c"gpushuffle::files::prepare"), ranks.context());
        let storage = Storages::new(
            &self.spec.input_rules.options.storage_options,
            Some(context),
            Some(ranks),
        );
        let writer = storage.of(&self.out)?.writer(&self.out)?;
        let (options, partitions) = (&self.spec.output, self.spec.partitioning.partitions());
        options.check(&self.spec.partitioning)?;
        let mut plan = self.plan(ranks, &storage)?;
        let (output, engine) = (options.plan(context, &plan, partitions)?, Engine::new(context)?);
        let encoder = options.format.encoder(&engine, &output, options)?;
        planned.map_or(Ok(()), |barrier| agree_on_plan(barrier, &mut plan, options))?;
        // This comes before the operator starts, because the estimate already allows for the
        // operator's part of the host limit.
        let needs = MemoryNeeds::new(context, &plan, options.format, partitions);
        let running = self.operation.start(&self.spec, ranks, &plan)?;
        let mut budgets = needs.divide_limits(context, &plan.datasets, running.computes)?;
        budgets.write.threads = budgets.write.threads.min(writer.max_open_files());
        let scheme = if running.broadcasts { StoredScheme::None } else { plan.scheme.clone() };
        if options.layout == Layout::Spark && scheme == StoredScheme::None {
            return Err(invalid(
                "--layout spark needs a result that is partitioned by its keys, and this one is not",
            ));
        }
        Ok(PreparedJob { plan, output, scheme, running, budgets, engine, encoder, writer, storage })
    }

    fn plan(&self, ranks: &Communicator, storage: &Arc<Storages>) -> Result<Plan> {
        let (mut spec, options) = (self.spec.clone(), &self.spec.input_rules.options);
        let chosen = options.columns.as_deref().unwrap_or_default();
        if let Some(twice) = (0..chosen.len()).find(|&at| chosen[..at].contains(&chosen[at])) {
            let reason = format!("--columns names {:?} twice", chosen[twice]);
            return Err(Error::InvalidInputOption { reason });
        }
        (spec.input_rules.ranks, spec.input_rules.storage) = (Some(ranks.clone()), storage.clone());
        let plan = self.operation.plan(&spec, ranks.context());
        storage.check()?;
        let plan = plan.map_err(|error| explain_unchosen(options, error))?;
        check_options(&spec.input_rules, &plan.datasets)?;
        Ok(plan)
    }

    /// Reads this rank's rows into the operator, and returns their count.
    fn read(&self, ranks: &Communicator, prepared: &PreparedJob) -> Result<u64> {
        let _range = NvtxRange::new(c"gpushuffle::files::read");
        let PreparedJob { plan, running, budgets, engine, .. } = prepared;
        let (operator, rank, size) = (&*running.operator, ranks.rank().index(), ranks.size());
        let splits =
            Vec::from_iter(plan.datasets.iter().map(|input| input.split_for_rank(rank, size)));
        let total = splits.iter().map(|split| split.rows.end - split.rows.start).sum();
        let total =
            Some(total).filter(|_| plan.datasets.iter().all(|input| input.stream.is_none()));
        let (count, mut rows_read) = (self.progress_counter(Phase::Read, total), 0);
        let mut on_rows = |rows: usize| {
            count(rows);
            rows_read += rows as u64;
            // With one rank no exchange would fail, so check whether it has left the job.
            Ok(ranks.check()?)
        };
        if let Some(dataset) = &plan.early_keys {
            let readers = Readers { dataset, engine, budget: &budgets.read[0] };
            insert_split(&readers, &splits[0], (operator, 1), |_| Ok(ranks.check()?))?;
            // The sort finds its ranges now, before the readers take their memory again.
            operator
                .insert_into(0, (&RecordBatch::new_empty(plan.columns.carried.clone())).into())?;
        }
        for (index, (split, budget)) in splits.iter().zip(&budgets.read).enumerate() {
            let dataset = &plan.datasets[index];
            let Some(stream) = &dataset.stream else {
                let readers = Readers { dataset, engine, budget };
                insert_split(&readers, split, (operator, index), &mut on_rows)?;
                continue;
            };
            stream.for_each_batch(|batch| {
                operator.insert_into(index, batch.into())?;
                on_rows(batch.num_rows())
            })?;
        }
        Ok(rows_read)
    }

    /// Writes this rank's partitions. Stops early if another rank fails the job.
    fn write(
        &self,
        ranks: &Communicator,
        prepared: &PreparedJob,
        written: &Exchange,
        must_sync: bool,
    ) -> Result<Vec<(u32, PartFile)>> {
        let _range = NvtxRange::new(c"gpushuffle::files::write");
        let PreparedJob { output, running, budgets, encoder, writer, .. } = prepared;
        let (context, budget) = (ranks.context(), &budgets.write);
        let _memory = context.reserve_host(budget.uncounted_bytes)?;
        let rows = prepared.known_rows().map(|rows| rows.div_ceil(ranks.size() as u64));
        let count = self.progress_counter(Phase::Write, rows);
        let on_rows = &|rows| {
            count(rows);
            Ok(written.check()?)
        };
        let operator = &*running.operator;
        operator.set_concurrency(budget.concurrency(context, operator.partitions().len()));
        let (storage, options) = (&**writer, &self.spec.output);
        encoder.visit(Writers {
            context,
            operator,
            storage,
            options,
            output,
            must_sync,
            budget,
            on_rows,
        })
    }

    /// Reports the start of a phase, and returns a function that reports further rows of it.
    fn progress_counter(&self, phase: Phase, total_rows: Option<u64>) -> impl Fn(usize) + Sync {
        let done = AtomicU64::new(0);
        let add = move |rows: usize| {
            let rows = done.fetch_add(rows as u64, Relaxed) + rows as u64;
            let rows = rows.min(total_rows.unwrap_or(rows));
            (self.on_progress)(Progress { phase, rows, total_rows });
        };
        add(0);
        add
    }
}

/// Reads a split into one of an operator's inputs, and reports the rows of each batch.
fn insert_split(
    readers: &Readers<'_>,
    split: &RowSplit,
    (operator, input): (&dyn Operator, usize),
    mut on_rows: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    let prepack = |batch: &Batch| {
        let bytes = match batch {
            Batch::Host(batch) => device_bytes_of(batch)?,
            Batch::Device(table) => table.num_bytes(),
        };
        if bytes < MIN_PREPACKED_BYTES {
            return Ok(None);
        }
        let rows = batch.rows().num_rows();
        Ok(operator.prepack(input, batch.rows())?.map(|insert| (insert, rows)))
    };
    readers.for_each(split, prepack, |next| {
        let rows = match next {
            Ok((insert, rows)) => insert().map(|()| rows)?,
            Err(batch) => {
                operator.insert_into(input, batch.rows())?;
                batch.rows().num_rows()
            }
        };
        on_rows(rows)
    })
}

/// Waits until every rank has planned, and fails unless all have the same input files, row counts
/// and output options. A seed that was drawn is replaced with that of rank 0, and keys are read first only if
/// all ranks want that.
fn agree_on_plan(barrier: &Exchange, plan: &mut Plan, options: &OutputOptions) -> Result<()> {
    let files = plan.datasets.iter().map(|dataset| Vec::from_iter(dataset.row_counts()));
    let texts = [
        format!("{:?}", Vec::from_iter(files)),
        format!("{:?}", options.format),
        format!("{options:?}"),
    ];
    let digests = texts.map(|text| xxhash_rust::xxh64::xxh64(text.as_bytes(), 0).to_le_bytes());
    let mut no_seed = 0;
    let seed = match &mut plan.scheme {
        StoredScheme::Random { seed } if plan.has_drawn_seed => seed,
        _ => &mut no_seed,
    };
    let (digests, wants_keys) = (digests.as_flattened(), u8::from(plan.early_keys.is_some()));
    let all =
        all_gather_on(barrier, Some(&[digests, &[wants_keys], &seed.to_le_bytes()].concat()))?;
    plan.early_keys.take_if(|_| all.iter().any(|other| other.get(digests.len()) != Some(&1)));
    *seed = all[0].last_chunk().map_or(*seed, |bytes| u64::from_le_bytes(*bytes));
    let terms =
        ["the input files, their order or their rows", "the output formats", "the output options"];
    for (bytes, what) in [0..8, 8..16, 16..24].into_iter().zip(terms) {
        let differs = |other: &Vec<u8>| other.get(bytes.clone()) != all[0].get(bytes.clone());
        if let Some(rank) = all.iter().position(differs) {
            let difference = format!("{what} differ on ranks 0 and {rank}");
            return Err(comm::Error::Mismatch { difference }.into());
        }
    }
    Ok(())
}
