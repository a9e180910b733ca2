//! A whole file shuffle: its options, its phases and its report.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use gpushuffle::partition::Scheme;
use gpushuffle::{Communicator, Context, PartitionId, Partitioning, Rank, Shuffler, comm};

use crate::budget::{ReadBudget, WriteBudget, share_out};
use crate::columns::has_dictionary;
use crate::input::{Inputs, Share};
use crate::meetings::{Meeting, Meetings, SHUFFLE_ID};
use crate::output::{Directory, Encoding, Writers, staging_of};
use crate::{Compression, Error, Format, Manifest, Placement, Result};

/// A shuffle from files to a directory. See the [crate's example](crate).
#[must_use]
pub struct FileShuffle {
    inputs: Vec<PathBuf>,
    out: PathBuf,
    partitioning: Partitioning,
    format: Format,
    compression: Option<Compression>,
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
    /// This rank's share of the input's rows.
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
    share: Share,
    shuffler: Shuffler,
    read: ReadBudget,
    write: WriteBudget,
    encoding: Encoding,
    placement: Placement,
}

impl FileShuffle {
    /// `inputs` are files, directories or glob patterns, taken in the order given and in sorted
    /// order within each. `out` is made if it is missing. Round-robin counts the rows of all the inputs.
    pub fn new(
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        out: impl AsRef<Path>,
        partitioning: Partitioning,
    ) -> Self {
        FileShuffle {
            inputs: inputs.into_iter().map(|path| path.as_ref().to_owned()).collect(),
            out: out.as_ref().to_owned(),
            partitioning,
            format: Format::default(),
            compression: None,
            overwrite: false,
            on_progress: Box::new(|_| {}),
        }
    }

    /// The output's format. The default is Parquet.
    pub fn format(self, format: Format) -> Self {
        FileShuffle { format, ..self }
    }

    /// How to compress the output. The default is Snappy for Parquet, and none for Arrow.
    pub fn compression(self, compression: Compression) -> Self {
        FileShuffle { compression: Some(compression), ..self }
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
    /// inputs and output directory. They take consecutive rows, so those come out the same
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
        output: &mut Option<Directory>,
    ) -> Result<Report> {
        let (start, context) = (Instant::now(), ranks.context());
        let Prepared { inputs, share, shuffler, read, write, encoding, placement } =
            &*prepared.insert(self.prepare(ranks)?);
        if ranks.rank() == Rank::ROOT {
            let paths = Vec::from_iter(inputs.files.iter().map(|file| &*file.path));
            let count = self.partitioning.partitions();
            *output = Some(Directory::open(&self.out, &paths, self.format, count, self.overwrite)?);
        }
        let must_sync = output.as_ref().is_some_and(Directory::must_sync);
        let must_sync = agree(&meetings.prepared, inputs, self.format, must_sync)?;

        let read_start = Instant::now();
        let on_rows = self.counter(Phase::Read, share.rows.end - share.rows.start);
        let (memory, mut rows_read) = (context.reserve_host(read.bytes)?, 0);
        inputs.for_each_batch(share, read, |batch| {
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
            self.counter(Phase::Write, inputs.rows.div_ceil(ranks.size() as u64)),
        );
        let on_rows = |rows| {
            count(rows);
            meetings.written.check()
        };
        let directory = &staging_of(&self.out);
        let writers = Writers {
            workers: context.workers(),
            directory,
            must_sync,
            budget: write,
            encoding,
            on_rows: &on_rows,
        };
        let has_dictionaries = shuffler.schema().fields().iter().any(has_dictionary);
        let own = writers.write_all(shuffler.partitions(), |id| {
            pieces(
                shuffler,
                id,
                write.piece_bytes,
                has_dictionaries && self.format == Format::Arrow,
            )
        })?;
        let manifest =
            Manifest::gather(&meetings.written, &own, self.format, placement.clone(), &self.out)?;
        if manifest.rows() != inputs.rows {
            let reason = "the inputs changed while they were read".to_owned();
            return Err(Error::Unwritable { path: self.out.join(Manifest::FILE_NAME), reason });
        }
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
        let mut rule = self.partitioning.clone();
        let survey = || {
            let is_hashed = matches!(rule.scheme(), Scheme::Hash(_));
            let inputs = Inputs::find(&self.inputs, if is_hashed { rule.keys() } else { &[] })?;
            let placement = Placement::of(&rule, &inputs.columns.schema)?;
            Ok((Encoding::new(&inputs.columns, self.format, self.compression)?, placement, inputs))
        };
        // Every rank must use the id as often as the others.
        let (encoding, placement, inputs) =
            survey().inspect_err(|error: &Error| ranks.exchange(SHUFFLE_ID, []).fail(error))?;
        let share = inputs.share_of(ranks.rank().index(), ranks.size());
        if let Placement::RoundRobin { start } = placement {
            rule = rule.starting_at(u64::from(start) + share.rows.start);
        }
        // Before the shuffler, whose own share of the limit is in the estimate.
        let budgets = share_out(ranks.context(), &inputs, rule.partitions());
        let shuffler = Shuffler::across(ranks, SHUFFLE_ID, inputs.columns.carried.clone(), &rule)?;
        let (read, write) = budgets?;
        Ok(Prepared { inputs, share, shuffler, read, write, encoding, placement })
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

/// A partition's rows. With `at_least_one`, an empty one gives a piece that has the dictionaries.
fn pieces(
    shuffler: &Shuffler,
    id: PartitionId,
    max_bytes: usize,
    mut at_least_one: bool,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut next = move || {
        if std::mem::take(&mut at_least_one) && shuffler.size(id)?.rows == 0 {
            return Ok(Some(shuffler.extract(id)?));
        }
        Ok(shuffler.extract_piece(id, max_bytes)?)
    };
    std::iter::from_fn(move || next().transpose())
}

/// Waits until every rank is prepared for the same job. Returns the root's `must_sync`.
fn agree(meeting: &Meeting, inputs: &Inputs, format: Format, must_sync: bool) -> Result<bool> {
    let files = Vec::from_iter(inputs.files.iter().map(|file| (&file.path, file.rows)));
    let digest = xxhash_rust::xxh64::xxh64(format!("{files:?}").as_bytes(), 0).to_le_bytes();
    let all = meeting.attend(&[&digest[..], &[format as u8, must_sync.into()]].concat())?;
    for (bytes, what) in
        [(0..8, "the input files, their order or their rows"), (8..9, "the formats")]
    {
        let differs = |theirs: &Vec<u8>| theirs.get(bytes.clone()) != all[0].get(bytes.clone());
        if let Some(rank) = all.iter().position(differs) {
            let difference = format!("{what} differ on ranks 0 and {rank}");
            return Err(comm::Error::Mismatch { difference }.into());
        }
    }
    Ok(all[0].ends_with(&[1]))
}
