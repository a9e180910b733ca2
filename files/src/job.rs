//! A job from input files to an output directory: its options, and the phases that each rank runs.
//!
//! A rank prepares (inspects the inputs, starts the operator and divides the memory limits), reads,
//! and writes. Rank 0 alone begins and commits the output.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gpushuffle::comm::internal::all_gather_on;
use gpushuffle::comm::{self, Exchange};
use gpushuffle::memory::internal::NvtxRange;
use gpushuffle::partition::internal::device_bytes_of;
use gpushuffle::partition::{HashFunction, Scheme};
use gpushuffle::{Communicator, Context, Partitioning, Rank};
use gpushuffle_parquet::internal::{Batch, Engine};

use crate::barriers::JobBarriers;
use crate::dataset::{HiveType, InputOptions, InputRules, check_options, explain_unchosen};
use crate::formats::AnyEncoder;
use crate::operations::{JobSpec, Operation, Plan, RunningOperator};
use crate::pipeline::{Budgets, MemoryNeeds, Readers, Writers};
use crate::storage::{self, OutputSpec, PendingOutput, Storage};
use crate::{
    Compression, Error, Format, Manifest, PartFile, Phase, Progress, Report, Result, StoredScheme,
};

/// Reader threads pack batches of at least this size. Smaller ones go to the operator as they are,
/// which combines them before it packs them.
const MIN_PREPACKED_BYTES: usize = 256 << 10;

/// The options and methods that [`FileShuffle`](crate::FileShuffle), [`FileJoin`](crate::FileJoin),
/// [`FileGroupBy`](crate::FileGroupBy) and [`FileDistinct`](crate::FileDistinct) have in common.
#[must_use]
pub struct FileJob<T> {
    pub(crate) operation: T,
    spec: JobSpec,
    storage: Arc<dyn Storage>,
    out: PathBuf,
    compression: Option<Compression>,
    overwrite: bool,
    on_progress: Box<dyn Fn(Progress) + Send + Sync>,
}

/// What the prepare phase makes for the read and write phases.
struct PreparedJob {
    plan: Plan,
    running: RunningOperator,
    budgets: Budgets,
    engine: Engine,
    encoder: AnyEncoder,
}

impl<T: Operation> FileJob<T> {
    pub(crate) fn with_operation(
        operation: T,
        inputs: Vec<Vec<PathBuf>>,
        partitioning: Partitioning,
        out: &Path,
    ) -> Self {
        let infers_as_spark = partitioning.scheme() == Scheme::Hash(HashFunction::Spark);
        let hive =
            InputRules { infers_as_spark, is_join_side: inputs.len() > 1, ..InputRules::default() };
        FileJob {
            operation,
            spec: JobSpec { inputs, partitioning, hive, format: Format::default() },
            storage: storage::local(),
            out: out.to_owned(),
            compression: None,
            overwrite: false,
            on_progress: Box::new(|_| {}),
        }
    }

    /// The output's format. The default is Parquet.
    pub fn format(self, format: Format) -> Self {
        FileJob { spec: JobSpec { format, ..self.spec }, ..self }
    }

    /// How to compress the output. The default is Snappy for Parquet, and none for Arrow. JSON
    /// Lines is never compressed.
    pub fn compression(self, compression: Compression) -> Self {
        FileJob { compression: Some(compression), ..self }
    }

    /// Whether the output directory may be non-empty. Only the files that an earlier job's manifest
    /// lists are replaced, and only once the new ones are complete.
    pub fn overwrite(self, overwrite: bool) -> Self {
        FileJob { overwrite, ..self }
    }

    /// Sets the types of Hive partition columns (`name=value` directories), which are otherwise
    /// inferred.
    pub fn hive_types(
        mut self,
        types: impl IntoIterator<Item = (impl Into<String>, HiveType)>,
    ) -> Self {
        self.spec.hive.options = self.spec.hive.options.hive_types(types);
        self
    }

    /// Sets how the inputs are read. Hive types that were set before are kept.
    pub fn input_options(mut self, options: InputOptions) -> Self {
        let earlier = std::mem::replace(&mut self.spec.hive.options, options);
        for (name, hive_type) in earlier.hive_types {
            self.spec.hive.options.hive_types.entry(name).or_insert(hive_type);
        }
        self
    }

    /// Sets a callback for progress. It may be called from any thread.
    pub fn on_progress(self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        FileJob { on_progress: Box::new(callback), ..self }
    }

    /// Whether the input files total at least this many bytes. It reads none of their data, so it
    /// is cheap enough to help choose a device.
    pub fn inputs_reach(&self, bytes: u64) -> Result<bool> {
        Ok(crate::dataset::total_file_bytes(&self.spec.inputs.concat(), bytes)? >= bytes)
    }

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
        let PreparedJob { plan, running, .. } = prepared;
        let scheme = if running.broadcasts { StoredScheme::None } else { plan.scheme.clone() };
        if ranks.rank() == Rank::ROOT {
            let files = plan.datasets.iter().flat_map(|dataset| &dataset.files);
            let paths = Vec::from_iter(files.map(|file| &*file.path));
            *output = Some(self.storage.begin(&OutputSpec {
                directory: &self.out,
                inputs: &paths,
                format: self.spec.format,
                scheme: &scheme,
                partitions: self.spec.partitioning.partitions(),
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
        let (format, schema) = (self.spec.format, &plan.columns.schema);
        let manifest =
            Manifest::gather(&barriers.written, &parts, format, scheme, schema, &self.out)?;
        if running.keeps_every_row && manifest.rows() != plan.datasets[0].rows {
            let reason = "the inputs changed while they were read".to_owned();
            return Err(Error::Unwritable { path: self.out.join(Manifest::FILE_NAME), reason });
        }
        output.as_ref().map_or(Ok(()), |output| output.commit(&manifest))?;
        // The job has succeeded once rank 0 has committed, so rank 0 ignores a failure here.
        let committed = all_gather_on(&barriers.committed, None);
        if output.is_none() {
            committed?;
        }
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
        storage::refuse_url(&self.out)?;
        let plan = self.plan(ranks)?;
        let engine = Engine::new(context)?;
        let encoder = self.spec.format.encoder(&engine, &plan.columns, self.compression)?;
        planned.map_or(Ok(()), |barrier| check_ranks_agree(barrier, &plan, self.spec.format))?;
        // This comes before the operator starts, because the estimate already allows for the
        // operator's part of the host limit.
        let partitions = self.spec.partitioning.partitions();
        let needs = MemoryNeeds::new(context, &plan, self.spec.format, partitions);
        let running = self.operation.start(&self.spec, ranks, &plan)?;
        let budgets = needs.divide_limits(context, &plan.datasets, !running.keeps_every_row)?;
        Ok(PreparedJob { plan, running, budgets, engine, encoder })
    }

    fn plan(&self, ranks: &Communicator) -> Result<Plan> {
        let (mut spec, options) = (self.spec.clone(), &self.spec.hive.options);
        let chosen = options.columns.as_deref().unwrap_or_default();
        if let Some(twice) = (0..chosen.len()).find(|&at| chosen[..at].contains(&chosen[at])) {
            let reason = format!("--columns names {:?} twice", chosen[twice]);
            return Err(Error::InvalidInputOption { reason });
        }
        spec.hive.ranks = Some(ranks.clone());
        let plan = self.operation.plan(&spec, ranks.context());
        let plan = plan.map_err(|error| explain_unchosen(options, error))?;
        check_options(&spec.hive, &plan.datasets)?;
        Ok(plan)
    }

    /// Reads this rank's rows into the operator, and returns their count.
    fn read(&self, ranks: &Communicator, prepared: &PreparedJob) -> Result<u64> {
        let _range = NvtxRange::new(c"gpushuffle::files::read");
        let PreparedJob { plan, running, budgets, engine, .. } = prepared;
        let (operator, rank, size) = (&running.operator, ranks.rank().index(), ranks.size());
        let splits =
            Vec::from_iter(plan.datasets.iter().map(|input| input.split_for_rank(rank, size)));
        let total = splits.iter().map(|split| split.rows.end - split.rows.start).sum();
        let (count, mut rows_read) = (self.progress_counter(Phase::Read, Some(total)), 0);
        for (index, (split, budget)) in splits.iter().zip(&budgets.read).enumerate() {
            let prepack = |batch: &Batch| {
                let bytes = match batch {
                    Batch::Host(batch) => device_bytes_of(batch)?,
                    Batch::Device(table) => table.num_bytes(),
                };
                if bytes < MIN_PREPACKED_BYTES {
                    return Ok(None);
                }
                let rows = batch.rows().num_rows();
                Ok(operator.prepack(index, batch.rows())?.map(|insert| (insert, rows)))
            };
            let readers = Readers { dataset: &plan.datasets[index], engine, budget };
            readers.for_each(split, prepack, |next| {
                let rows = match next {
                    Ok((insert, rows)) => insert().map(|()| rows)?,
                    Err(batch) => {
                        operator.insert_into(index, batch.rows())?;
                        batch.rows().num_rows()
                    }
                };
                count(rows);
                rows_read += rows as u64;
                // With one rank no exchange would fail, so check whether it has left the job.
                Ok(ranks.check()?)
            })?;
        }
        Ok(rows_read)
    }

    /// Writes this rank's partitions. Stops early if another rank fails the job.
    fn write(
        &self,
        ranks: &Communicator,
        PreparedJob { plan, running, budgets, encoder, .. }: &PreparedJob,
        written: &Exchange,
        must_sync: bool,
    ) -> Result<Vec<(u32, PartFile)>> {
        let _range = NvtxRange::new(c"gpushuffle::files::write");
        let (context, budget) = (ranks.context(), &budgets.write);
        let _memory = context.reserve_host(budget.uncounted_bytes)?;
        let rows = plan.datasets[0].rows.div_ceil(ranks.size() as u64);
        let count = self.progress_counter(Phase::Write, running.keeps_every_row.then_some(rows));
        let on_rows = &|rows| {
            count(rows);
            Ok(written.check()?)
        };
        let operator = &*running.operator;
        operator.set_concurrency(budget.concurrency(context, operator.partitions().len()));
        let (storage, directory, format) = (&*self.storage, &*self.out, self.spec.format);
        encoder.visit(Writers {
            context,
            operator,
            storage,
            directory,
            format,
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

/// Waits until every rank has planned, and fails unless all have the same input files, row counts
/// and output format.
fn check_ranks_agree(barrier: &Exchange, plan: &Plan, format: Format) -> Result<()> {
    let files = plan.datasets.iter().map(|dataset| &dataset.files);
    let files = files.map(|files| Vec::from_iter(files.iter().map(|file| (&file.path, file.rows))));
    let text = format!("{:?}", Vec::from_iter(files));
    let digest = xxhash_rust::xxh64::xxh64(text.as_bytes(), 0).to_le_bytes();
    let all = all_gather_on(barrier, Some(&[&digest[..], &[format as u8]].concat()))?;
    for (bytes, what) in
        [(0..8, "the input files, their order or their rows"), (8..9, "the output formats")]
    {
        let differs = |other: &Vec<u8>| other.get(bytes.clone()) != all[0].get(bytes.clone());
        if let Some(rank) = all.iter().position(differs) {
            let difference = format!("{what} differ on ranks 0 and {rank}");
            return Err(comm::Error::Mismatch { difference }.into());
        }
    }
    Ok(())
}

impl<T> std::fmt::Debug for FileJob<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FileJob").finish_non_exhaustive()
    }
}
