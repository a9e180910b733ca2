//! A whole job from files to a directory: its options and its phases.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gpushuffle::comm::internal::all_gather_on;
use gpushuffle::comm::{self, Exchange};
use gpushuffle::memory::internal::NvtxRange;
use gpushuffle::partition::internal::device_bytes_of;
use gpushuffle::partition::{HashFunction, Scheme};
use gpushuffle::{Communicator, Context, Rank};
use gpushuffle_parquet::internal::{Batch, Engine};

use crate::barriers::JobBarriers;
use crate::dataset::{HiveRules, HiveType, check_hive_types};
use crate::formats::AnyEncoding;
use crate::operations::{Operation, Plan, Started};
use crate::pipeline::{Budgets, Demand, Readers, Writers};
use crate::storage::{self, Commit, NewResult, Storage};
use crate::{
    Compression, Error, Format, Manifest, PartFile, Phase, Progress, Report, Result, StoredScheme,
};

/// Fewer rows are left to the shuffler, which gathers them before it packs them.
const MIN_PREPACKED_BYTES: usize = 256 << 10;

/// The options and the run that [`FileShuffle`](crate::FileShuffle), [`FileJoin`](crate::FileJoin),
/// [`FileGroupBy`](crate::FileGroupBy) and [`FileDistinct`](crate::FileDistinct) have in common.
#[must_use]
pub struct FileJob<T> {
    pub(crate) operation: T,
    storage: Arc<dyn Storage>,
    out: PathBuf,
    format: Format,
    compression: Option<Compression>,
    overwrite: bool,
    hive: HiveRules,
    on_progress: Box<dyn Fn(Progress) + Send + Sync>,
}

struct Prepared {
    plan: Plan,
    started: Started,
    budgets: Budgets,
    engine: Engine,
    encoding: AnyEncoding,
}

impl<T: Operation> FileJob<T> {
    pub(crate) fn of(operation: T, out: &Path) -> Self {
        let infers_as_spark =
            operation.partitioning().scheme() == Scheme::Hash(HashFunction::Spark);
        FileJob {
            hive: HiveRules { infers_as_spark, ..HiveRules::default() },
            operation,
            storage: storage::local(),
            out: out.to_owned(),
            format: Format::default(),
            compression: None,
            overwrite: false,
            on_progress: Box::new(|_| {}),
        }
    }

    /// The output's format. The default is Parquet.
    pub fn format(self, format: Format) -> Self {
        FileJob { format, ..self }
    }

    /// How to compress the output. The default is Snappy for Parquet, and none for Arrow.
    pub fn compression(self, compression: Compression) -> Self {
        FileJob { compression: Some(compression), ..self }
    }

    /// Whether the output directory may have entries. Only the files that an earlier job's
    /// manifest lists are replaced, and only once the new ones are complete.
    pub fn overwrite(self, overwrite: bool) -> Self {
        FileJob { overwrite, ..self }
    }

    /// The types of columns that `name=value` directories give, in place of those that are inferred.
    pub fn hive_types(
        mut self,
        types: impl IntoIterator<Item = (impl Into<String>, HiveType)>,
    ) -> Self {
        self.hive.given.extend(types.into_iter().map(|(name, own)| (name.into(), own)));
        self
    }

    /// Reports progress, from any thread.
    pub fn on_progress(self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        FileJob { on_progress: Box::new(callback), ..self }
    }

    /// Whether the input files have at least this many bytes in all. It only lists them, so it can
    /// help to choose a device.
    pub fn inputs_reach(&self, bytes: u64) -> Result<bool> {
        Ok(crate::dataset::stored_bytes(&self.operation.inputs().concat(), bytes)? >= bytes)
    }

    /// Checks the inputs, the partitioning and the context's limits, and writes nothing.
    pub fn check(&self, context: &Context) -> Result<()> {
        self.prepare(&Communicator::in_process(std::slice::from_ref(context))?[0], None).map(drop)
    }

    /// Runs, on as many threads as the context has and its host limit allows.
    pub fn run(&self, context: &Context) -> Result<Report> {
        self.run_across(&Communicator::in_process(std::slice::from_ref(context))?[0])
    }

    /// Runs as one of a communicator's ranks, which must all call this alike, and see the same
    /// inputs and output directory. They take consecutive rows, so those come out the same
    /// for any number of ranks. It uses the highest shuffle id.
    pub fn run_across(&self, ranks: &Communicator) -> Result<Report> {
        // These are dropped only after the other ranks have been told of a failure, so that they
        // hear its cause first.
        let (barriers, mut prepared, mut output) = (JobBarriers::open(ranks), None, None);
        let outcome = self.run_as(ranks, &barriers, &mut prepared, &mut output);
        let outcome = outcome.map_err(|error| barriers.fail(error));
        drop(prepared);
        // Removing the files earlier would fail the others' writes, and hide the first cause.
        barriers.leave(outcome.is_err() && output.is_some());
        outcome
    }

    fn run_as(
        &self,
        ranks: &Communicator,
        barriers: &JobBarriers,
        prepared: &mut Option<Prepared>,
        output: &mut Option<Box<dyn Commit>>,
    ) -> Result<Report> {
        let start = Instant::now();
        let prepared = &*prepared.insert(self.prepare(ranks, Some(&barriers.planned))?);
        let Prepared { plan, started, .. } = prepared;
        let scheme = if started.broadcasts { StoredScheme::None } else { plan.scheme.clone() };
        if ranks.rank() == Rank::ROOT {
            let files = plan.tables.iter().flat_map(|table| &table.files);
            let paths = Vec::from_iter(files.map(|file| &*file.path));
            *output = Some(self.storage.begin(&NewResult {
                directory: &self.out,
                inputs: &paths,
                format: self.format,
                scheme: &scheme,
                partitions: self.operation.partitioning().partitions(),
                overwrite: self.overwrite,
            })?);
        }
        let must_sync = output.as_ref().is_some_and(|output| output.must_sync());
        let must_sync = all_gather_on(&barriers.prepared, Some(&[must_sync.into()]))?[0] == [1];

        let read_start = Instant::now();
        let rows_read = self.read(ranks, prepared)?;
        started.operator.finish_inserting()?;
        started.operator.wait(Duration::MAX)?;

        let write_start = Instant::now();
        let own = self.write(ranks, prepared, &barriers.written, must_sync)?;
        let manifest = Manifest::gather(&barriers.written, &own, self.format, scheme, &self.out)?;
        if started.keeps_every_row && manifest.rows() != plan.tables[0].rows {
            let reason = "the inputs changed while they were read".to_owned();
            return Err(Error::Unwritable { path: self.out.join(Manifest::FILE_NAME), reason });
        }
        output.as_ref().map_or(Ok(()), |output| output.commit(&manifest))?;
        // The commit is the point of success, whatever happens to other ranks after it.
        let told = all_gather_on(&barriers.committed, None);
        if output.is_none() {
            told?;
        }
        let (prepare_time, read_time) = (read_start - start, write_start - read_start);
        Ok(Report {
            manifest,
            rows_read,
            prepare_time,
            read_time,
            write_time: write_start.elapsed(),
            parquet: prepared.engine.statistics(),
        })
    }

    /// The operator starts only once all ranks have planned, so that all use its id equally often.
    fn prepare(&self, ranks: &Communicator, planned: Option<&Exchange>) -> Result<Prepared> {
        let (_range, context) = (NvtxRange::new(c"gpushuffle::files::prepare"), ranks.context());
        storage::refuse_url(&self.out)?;
        let plan = self.operation.plan(context, &self.hive, self.format)?;
        check_hive_types(&self.hive, &plan.tables)?;
        let engine = Engine::new(context)?;
        let encoding = self.format.encoding(&engine, &plan.columns, self.compression)?;
        planned.map_or(Ok(()), |barrier| agree(barrier, &plan, self.format))?;
        // Before the operator, whose own share of the limit is in the estimate.
        let demand = Demand::of(
            context,
            &plan.tables,
            (&plan.columns, self.format),
            self.operation.partitioning().partitions(),
        );
        let started = self.operation.start(ranks, &plan)?;
        let budgets = demand.share_out(context, &plan.tables, !started.keeps_every_row)?;
        Ok(Prepared { plan, started, budgets, engine, encoding })
    }

    /// Inserts this rank's rows, and returns how many they were.
    fn read(&self, ranks: &Communicator, prepared: &Prepared) -> Result<u64> {
        let _range = NvtxRange::new(c"gpushuffle::files::read");
        let Prepared { plan, started: Started { operator, .. }, budgets, engine, .. } = prepared;
        let (rank, size) = (ranks.rank().index(), ranks.size());
        let shares = Vec::from_iter(plan.tables.iter().map(|table| table.share_of(rank, size)));
        let total = shares.iter().map(|share| share.rows.end - share.rows.start).sum();
        let (count, mut rows_read) = (self.counter(Phase::Read, Some(total)), 0);
        for (index, (share, budget)) in shares.iter().zip(&budgets.read).enumerate() {
            let prepack = |batch: &Batch| {
                let bytes = match batch {
                    Batch::Host(own) => device_bytes_of(own)?,
                    Batch::Device(own) => own.num_bytes(),
                };
                if bytes < MIN_PREPACKED_BYTES {
                    return Ok(None);
                }
                Ok(operator.prepack(index, batch.rows())?.map(|own| (own, batch.rows().num_rows())))
            };
            Readers { inputs: &plan.tables[index], engine, budget }.for_each(
                share,
                prepack,
                |next| {
                    let rows = match next {
                        Ok((insert, rows)) => insert().map(|()| rows),
                        Err(batch) => operator
                            .insert_into(index, batch.rows())
                            .map(|()| batch.rows().num_rows()),
                    }?;
                    count(rows);
                    rows_read += rows as u64;
                    // A rank that is alone would not otherwise notice that it has left the job.
                    Ok(ranks.check()?)
                },
            )?;
        }
        Ok(rows_read)
    }

    /// Writes this rank's partitions, until another rank fails the job.
    fn write(
        &self,
        ranks: &Communicator,
        Prepared { plan, started, budgets, encoding, .. }: &Prepared,
        written: &Exchange,
        must_sync: bool,
    ) -> Result<Vec<(u32, PartFile)>> {
        let _range = NvtxRange::new(c"gpushuffle::files::write");
        let (context, budget) = (ranks.context(), &budgets.write);
        let _memory = context.reserve_host(budget.uncounted_bytes)?;
        let share = plan.tables[0].rows.div_ceil(ranks.size() as u64);
        let count = self.counter(Phase::Write, started.keeps_every_row.then_some(share));
        let on_rows = &|rows| {
            count(rows);
            Ok(written.check()?)
        };
        let operator = &*started.operator;
        operator.set_concurrency(budget.shares_of_device(context, operator.partitions().len()));
        let (storage, directory, format) = (&*self.storage, &*self.out, self.format);
        encoding.with(Writers {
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

    /// Reports the start of a phase, and returns what adds rows to it.
    fn counter(&self, phase: Phase, total_rows: Option<u64>) -> impl Fn(usize) + Sync {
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

/// Waits until every rank has planned the same job.
fn agree(barrier: &Exchange, plan: &Plan, format: Format) -> Result<()> {
    let files = plan.tables.iter().map(|table| &table.files);
    let files = files.map(|files| Vec::from_iter(files.iter().map(|file| (&file.path, file.rows))));
    let text = format!("{:?}", Vec::from_iter(files));
    let digest = xxhash_rust::xxh64::xxh64(text.as_bytes(), 0).to_le_bytes();
    let all = all_gather_on(barrier, Some(&[&digest[..], &[format as u8]].concat()))?;
    for (bytes, what) in
        [(0..8, "the input files, their order or their rows"), (8..9, "the formats")]
    {
        let differs = |theirs: &Vec<u8>| theirs.get(bytes.clone()) != all[0].get(bytes.clone());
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
