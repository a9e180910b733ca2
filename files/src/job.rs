//! A whole file shuffle: its options, its phases and its report.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use gpushuffle::{Context, Partitioning, Shuffler, memory};

use crate::budget::{ReadBudget, WriteBudget, share_out};
use crate::inputs::Inputs;
use crate::manifest::FORMAT_VERSION;
use crate::output::Output;
use crate::parquet_out::Format;
use crate::read::for_each_batch;
use crate::write::Writers;
use crate::{Compression, Error, Manifest, Result};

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
    /// The rows of the input.
    pub total_rows: u64,
}

/// What a shuffle wrote, and how long it took.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The manifest that is in the output directory.
    pub manifest: Manifest,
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
        self.prepare(context).map(drop)
    }

    /// Shuffles, on as many threads as the context has and its host limit allows.
    pub fn run(&self, context: &Context) -> Result<Report> {
        let start = Instant::now();
        let Prepared { inputs, shuffler, read, write } = self.prepare(context)?;
        let format = Format::new(&inputs, self.compression).map_err(|error| Error::Unwritable {
            path: self.out.clone(),
            reason: error.to_string(),
        })?;
        let partitions = self.partitioning.partitions();
        let output = Output::open(&self.out, &inputs.files, partitions, self.overwrite)?;

        let read_start = Instant::now();
        let (memory, on_rows) =
            (context.reserve_host(read.bytes)?, self.counter(Phase::Read, inputs.rows));
        for_each_batch(&inputs, &read, |batch| {
            shuffler.insert(&batch)?;
            on_rows(batch.num_rows());
            Ok(())
        })?;
        shuffler.finish_inserting()?;
        drop(memory);

        let write_start = Instant::now();
        let (_memory, on_rows) =
            (context.reserve_host(write.bytes)?, self.counter(Phase::Write, inputs.rows));
        let (shuffler, format) = (&shuffler, &format);
        let writers = Writers {
            context,
            shuffler,
            output: &output,
            budget: &write,
            format,
            on_rows: &on_rows,
        };
        let key_name = |key: &gpushuffle::partition::Column| {
            Ok(inputs.schema.field(key.index_in(&inputs.schema)?).name().clone())
        };
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            scheme: "cudf".to_owned(),
            seed: self.partitioning.seed(),
            keys: self.partitioning.keys().iter().map(key_name).collect::<Result<_>>()?,
            files: writers.write_all()?,
        };
        output.commit(&manifest)?;
        let (prepare_time, read_time) = (read_start - start, write_start - read_start);
        Ok(Report { manifest, prepare_time, read_time, write_time: write_start.elapsed() })
    }

    fn prepare(&self, context: &Context) -> Result<Prepared> {
        let inputs = Inputs::find(&self.inputs)?;
        let shuffler = Shuffler::new(context, inputs.schema.clone(), &self.partitioning)?;
        let (read, write) = share_out(context, &inputs, self.partitioning.partitions())?;
        Ok(Prepared { inputs, shuffler, read, write })
    }

    /// Reports the start of a phase, and returns what adds rows to it.
    fn counter(&self, phase: Phase, total_rows: u64) -> impl Fn(usize) + Sync {
        let done = AtomicU64::new(0);
        let add = move |rows: usize| {
            let rows = done.fetch_add(rows as u64, Relaxed) + rows as u64;
            (self.on_progress)(Progress { phase, rows, total_rows });
        };
        add(0);
        add
    }
}

pub(crate) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    let thread = thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, work);
    Ok(thread.map_err(|error| memory::Error::Thread { message: error.to_string() })?)
}
