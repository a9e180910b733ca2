//! A whole file shuffle: its options, its phases and its report.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use gpushuffle::partition::Column;
use gpushuffle::{Communicator, Context, Partitioning, Rank, Shuffler, comm, memory};
use parquet::errors::ParquetError;

use crate::budget::{ReadBudget, WriteBudget, share_out};
use crate::inputs::Inputs;
use crate::manifest::FORMAT_VERSION;
use crate::meetings::{Meeting, Meetings, SHUFFLE_ID};
use crate::output::{Output, staging_of};
use crate::parquet_out::Format;
use crate::read::for_each_batch;
use crate::write::Writers;
use crate::{Compression, Error, Manifest, PartFile, Result};

/// A shuffle from files to a directory. See the [crate's example](crate).
#[must_use]
pub struct FileShuffle {
    inputs: Vec<PathBuf>,
    out: PathBuf,
    partitioning: Partitioning,
    compression: Compression,
    overwrite: bool,
    on_progress: Box<dyn Fn(Progress) + Send + Sync>,
}

/// One of the two long phases of a shuffle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Reading and partitioning.
    Read,
    /// Extracting and writing.
    Write,
}

/// How far a phase has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The phase under way.
    pub phase: Phase,
    /// The rows that it has dealt with.
    pub rows: u64,
    /// This rank's even share of the input's rows.
    pub total_rows: u64,
}

/// What a shuffle wrote, and how long it took.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The manifest that is in the output directory.
    pub manifest: Manifest,
    /// The rows that this rank read.
    pub rows_read: u64,
    /// Checking the inputs and the output directory, and loading the kernels.
    pub prepare_time: Duration,
    /// [`Phase::Read`].
    pub read_time: Duration,
    /// [`Phase::Write`], and moving the files into place.
    pub write_time: Duration,
}

struct Prepared {
    inputs: Inputs,
    shuffler: Shuffler,
    read: ReadBudget,
    write: WriteBudget,
    format: Format,
}

impl FileShuffle {
    /// `inputs` are files or directories, taken in the order given and in sorted order within a
    /// directory. `out` is made if it is missing.
    pub fn new(
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        out: impl AsRef<Path>,
        partitioning: Partitioning,
    ) -> Self {
        FileShuffle {
            inputs: inputs.into_iter().map(|path| path.as_ref().to_owned()).collect(),
            out: out.as_ref().to_owned(),
            partitioning,
            compression: Compression::default(),
            overwrite: false,
            on_progress: Box::new(|_| {}),
        }
    }

    /// How to compress the output. The default is Snappy.
    pub fn compression(self, compression: Compression) -> Self {
        FileShuffle { compression, ..self }
    }

    /// Whether the output directory may have entries. Only the files that an earlier shuffle's
    /// manifest lists are replaced, and only once the new ones are complete.
    pub fn overwrite(self, overwrite: bool) -> Self {
        FileShuffle { overwrite, ..self }
    }

    /// Reports progress, from any thread.
    pub fn on_progress(self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        FileShuffle { on_progress: Box::new(callback), ..self }
    }

    /// Checks the inputs, the partitioning and the context's limits, and writes nothing.
    pub fn check(&self, context: &Context) -> Result<()> {
        self.prepare(&Communicator::in_process(std::slice::from_ref(context))?[0]).map(drop)
    }

    /// Shuffles, on as many threads as the context has and its host limit allows.
    pub fn run(&self, context: &Context) -> Result<Report> {
        self.run_across(&Communicator::in_process(std::slice::from_ref(context))?[0])
    }

    /// Shuffles as one of a communicator's ranks, which must all call this alike, and see the same
    /// inputs and output directory. They take consecutive row groups, so the rows come out the same
    /// for any number of ranks. It uses the four highest shuffle ids.
    pub fn run_across(&self, ranks: &Communicator) -> Result<Report> {
        // These outlive the word to the other ranks, which would otherwise see only their going.
        let (meetings, mut prepared, mut output) = (Meetings::open(ranks), None, None);
        self.run_as(ranks, &meetings, &mut prepared, &mut output)
            .map_err(|error| meetings.fail(error))
    }

    fn run_as(
        &self,
        ranks: &Communicator,
        meetings: &Meetings,
        prepared: &mut Option<Prepared>,
        output: &mut Option<Output>,
    ) -> Result<Report> {
        let (start, context) = (Instant::now(), ranks.context());
        let Prepared { inputs, shuffler, read, write, format } =
            &*prepared.insert(self.prepare(ranks)?);
        if ranks.rank() == Rank::ROOT {
            *output = Some(Output::open(
                &self.out,
                &inputs.files,
                self.partitioning.partitions(),
                self.overwrite,
            )?);
        }
        let must_sync =
            agree(&meetings.prepared, inputs, output.as_ref().is_some_and(Output::must_sync))?;

        let read_start = Instant::now();
        let share = inputs.share_of(ranks.rank().index(), ranks.size());
        let on_rows = self.counter(Phase::Read, share.end - share.start);
        let (memory, mut rows_read) = (context.reserve_host(read.bytes)?, 0);
        for_each_batch(inputs, &share, read, |batch| {
            shuffler.insert(&batch)?;
            on_rows(batch.num_rows());
            rows_read += batch.num_rows() as u64;
            Ok(())
        })?;
        shuffler.finish_inserting()?;
        drop(memory);
        shuffler.wait(Duration::MAX)?;

        let write_start = Instant::now();
        let (_memory, count) = (
            context.reserve_host(write.bytes)?,
            self.counter(Phase::Write, share.end - share.start),
        );
        let on_rows = |rows| {
            count(rows);
            meetings.written.check()
        };
        let directory = &staging_of(&self.out);
        let writers = Writers {
            context,
            shuffler,
            directory,
            must_sync,
            budget: write,
            format,
            on_rows: &on_rows,
        };
        let manifest = self.manifest(&meetings.written, inputs, writers.write_all()?)?;
        output.as_ref().map_or(Ok(()), |output| output.commit(&manifest))?;
        // The commit is the point of success, whatever happens to other ranks after it.
        let told = meetings.committed.attend(&[]);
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
        })
    }

    fn prepare(&self, ranks: &Communicator) -> Result<Prepared> {
        let survey = || {
            let inputs = Inputs::find(&self.inputs)?;
            let unwritable = |error: ParquetError| Error::Unwritable {
                path: self.out.clone(),
                reason: error.to_string(),
            };
            Ok((Format::new(&inputs, self.compression).map_err(unwritable)?, inputs))
        };
        // Every rank must use the id as often as the others.
        let (format, inputs) =
            survey().inspect_err(|error: &Error| ranks.exchange(SHUFFLE_ID, []).fail(error))?;
        // Before the shuffler, whose own share of the limit is in the estimate.
        let budgets = share_out(ranks.context(), &inputs, self.partitioning.partitions());
        let shuffler =
            Shuffler::across(ranks, SHUFFLE_ID, inputs.schema.clone(), &self.partitioning)?;
        let (read, write) = budgets?;
        Ok(Prepared { inputs, shuffler, read, write, format })
    }

    fn manifest(
        &self,
        meeting: &Meeting,
        inputs: &Inputs,
        own: Vec<(u32, PartFile)>,
    ) -> Result<Manifest> {
        let path = self.out.join(Manifest::FILE_NAME);
        let unwritable = |error: serde_json::Error| Error::Unwritable {
            path: path.clone(),
            reason: error.to_string(),
        };
        let mut files = Vec::<(u32, PartFile)>::new();
        for list in meeting.attend(&serde_json::to_vec(&own).map_err(unwritable)?)? {
            files.append(&mut serde_json::from_slice(&list).map_err(unwritable)?);
        }
        files.sort_by_key(|(id, _)| *id);
        if files.iter().map(|(_, file)| file.rows).sum::<u64>() != inputs.rows {
            return Err(Error::Unwritable {
                path,
                reason: "the inputs changed while they were read".into(),
            });
        }
        let key_name =
            |key: &Column| Ok(inputs.schema.field(key.index_in(&inputs.schema)?).name().clone());
        Ok(Manifest {
            format_version: FORMAT_VERSION,
            scheme: "cudf".to_owned(),
            seed: self.partitioning.seed(),
            keys: self.partitioning.keys().iter().map(key_name).collect::<Result<_>>()?,
            files: files.into_iter().map(|(_, file)| file).collect(),
        })
    }

    /// Reports the start of a phase, and returns what adds rows to it.
    fn counter(&self, phase: Phase, total_rows: u64) -> impl Fn(usize) + Sync {
        let done = AtomicU64::new(0);
        let add = move |rows: usize| {
            let rows = done.fetch_add(rows as u64, Relaxed) + rows as u64;
            (self.on_progress)(Progress { phase, rows: rows.min(total_rows), total_rows });
        };
        add(0);
        add
    }
}

/// Waits until every rank is prepared for the same inputs. Returns the root's `must_sync`.
fn agree(meeting: &Meeting, inputs: &Inputs, must_sync: bool) -> Result<bool> {
    let digest = xxhash_rust::xxh64::xxh64(
        format!("{:?}", (&inputs.files, &inputs.file_rows)).as_bytes(),
        0,
    );
    let all = meeting.attend(&[&digest.to_le_bytes()[..], &[must_sync.into()]].concat())?;
    if let Some(rank) = all.iter().position(|theirs| theirs.get(..8) != all[0].get(..8)) {
        let difference =
            format!("the input files, their order or their rows differ on ranks 0 and {rank}");
        return Err(comm::Error::Mismatch { difference }.into());
    }
    Ok(all[0].ends_with(&[1]))
}

pub(crate) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    let thread = thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, work);
    Ok(thread.map_err(|error| memory::Error::Thread { message: error.to_string() })?)
}
