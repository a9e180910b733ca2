//! Reads files as an iterator of tables on a device, with the reader threads that jobs use.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::JoinHandle;

use arrow_schema::SchemaRef;
use gpushuffle::partition::Column;
use gpushuffle::{Context, Table};
use gpushuffle_parquet::Statistics;
use gpushuffle_parquet::internal::Engine;

use crate::dataset::{
    Dataset, HiveType, Input, InputOptions, InputRules, Selection, check_options,
};
use crate::pipeline::{ReadBudget, Readers};
use crate::storage::Storages;
use crate::{Result, threads};

/// The rows of files in order, as tables on a context's device. From the first call to `next`,
/// threads read a little ahead, within a quarter of the context's limits. It ends after an error.
///
/// ```
/// use gpushuffle::{Context, Device};
/// use gpushuffle_files::FileTables;
///
/// let context = Context::new(Device::cuda(0).unwrap_or(Device::cpu()))?;
/// let tables = FileTables::with_columns(&context, ["../examples/flights.parquet"], ["dest", "day"])?;
/// assert_eq!(tables.schema().field(1).name(), "day");
/// let mut rows = 0;
/// for table in tables {
///     rows += table?.num_rows();
/// }
/// assert_eq!(rows, 27_004);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct FileTables {
    schema: SchemaRef,
    skipped: Vec<PathBuf>,
    engine: Engine,
    /// The first call to `next` sends on this to start the reading thread.
    start: Option<Sender<()>>,
    /// The reading thread and its tables, or `None` once it has been joined.
    reading: Option<(Receiver<Table>, JoinHandle<Result<()>>)>,
}

impl FileTables {
    /// Lists the files and checks their schemas. `inputs` are as for a
    /// [`FileShuffle`](crate::FileShuffle).
    pub fn new(
        context: &Context,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self> {
        Self::with_hive_types(context, inputs, None, BTreeMap::new())
    }

    /// Reads only these columns, in this order. The others need not agree between the files.
    pub fn with_columns(
        context: &Context,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        columns: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self> {
        let names = Vec::from_iter(columns.into_iter().map(Into::into));
        Self::with_hive_types(context, inputs, Some(names), BTreeMap::new())
    }

    /// Reads the columns in `names`, or all if it is `None`, with
    /// [types](crate::FileJob::hive_types) for Hive partition columns.
    pub fn with_hive_types(
        context: &Context,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        names: Option<Vec<String>>,
        hive_types: BTreeMap<String, HiveType>,
    ) -> Result<Self> {
        let options = InputOptions { columns: names, hive_types, ..InputOptions::new() };
        Self::with_options(context, inputs, &options)
    }

    /// Reads with any of the options that a job has for its inputs.
    pub fn with_options(
        context: &Context,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &InputOptions,
    ) -> Result<Self> {
        let storage = Storages::new(&options.storage_options, Some(context), None);
        let rules = InputRules { options: options.clone(), storage, ..InputRules::default() };
        let mut dataset =
            Dataset::discover(context, &Input::of(inputs), &rules, &[], Selection::All)?;
        check_options(&rules, std::slice::from_ref(&dataset))?;
        let skipped = std::mem::take(&mut dataset.skipped);
        let mut schema = dataset.columns.schema.clone();
        // Unlike a job, this may read a column twice.
        if let Some(names) = rules.options.columns {
            let indices = names.into_iter().map(|name| Column::Name(name).index_in(&schema));
            let indices = indices.collect::<Result<Vec<_>, _>>()?;
            schema = schema.project(&indices).expect("the indices are of this schema").into();
        }
        dataset.columns.carried = schema.clone();
        let (engine, budget) =
            (Engine::new(context)?, ReadBudget::for_reading_only(context, &dataset)?);
        let ((sender, receiver), reader_engine) = (sync_channel(0), engine.clone());
        let (start, start_signal) = channel();
        let thread = threads::spawn_detached("gpushuffle-tables", move || {
            if start_signal.recv().is_err() {
                return Ok(());
            }
            let readers = Readers { dataset: &dataset, engine: &reader_engine, budget: &budget };
            readers.for_each_batch(|batch| {
                let table = batch.into_table(reader_engine.context())?;
                sender.send(table).map_err(|_| gpushuffle::Error::ShutDown.into())
            })
        })?;
        Ok(FileTables {
            schema,
            skipped,
            engine,
            start: Some(start),
            reading: Some((receiver, thread)),
        })
    }

    /// The schema of every table.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The files that were skipped because they are not data, such as a README.
    pub fn skipped(&self) -> &[PathBuf] {
        &self.skipped
    }

    /// Which decoders and codecs have handled the Parquet pages so far.
    pub fn statistics(&self) -> Statistics {
        self.engine.statistics()
    }
}

impl Iterator for FileTables {
    type Item = Result<Table>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(start) = self.start.take() {
            _ = start.send(());
        }
        if let Ok(table) = self.reading.as_ref()?.0.recv() {
            return Some(Ok(table));
        }
        let result =
            self.reading.take()?.1.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        result.err().map(Err)
    }
}

impl Drop for FileTables {
    fn drop(&mut self) {
        if let Some((receiver, thread)) = self.reading.take() {
            drop((receiver, self.start.take()));
            _ = thread.join();
        }
    }
}

impl fmt::Debug for FileTables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileTables").finish_non_exhaustive()
    }
}
