//! Files as a stream of tables on a device.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::JoinHandle;

use arrow_schema::SchemaRef;
use gpushuffle::partition::Column;
use gpushuffle::{Context, Table};
use gpushuffle_parquet::Statistics;
use gpushuffle_parquet::internal::Engine;

use crate::dataset::{HiveRules, HiveType, Inputs, Selection, check_hive_types, owned};
use crate::pipeline::{ReadBudget, Readers};
use crate::{Result, threads};

/// The rows of files in order, as tables on a context's device. Once the first is asked for, threads
/// read a little ahead, within a quarter of the context's limits. It ends after an error.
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
    engine: Engine,
    /// Lets the thread begin.
    start: Option<Sender<()>>,
    /// None once it has ended.
    reading: Option<(Receiver<Table>, JoinHandle<Result<()>>)>,
}

impl FileTables {
    /// Checks the footers. `inputs` are as for a [`FileShuffle`](crate::FileShuffle).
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

    /// Either of the above, with [types](crate::FileJob::hive_types) for columns of Hive directories.
    pub fn with_hive_types(
        context: &Context,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        names: Option<Vec<String>>,
        hive_types: BTreeMap<String, HiveType>,
    ) -> Result<Self> {
        let hive = HiveRules { given: hive_types, infers_as_spark: false };
        let selection = names.clone().map_or(Selection::All, Selection::Named);
        let mut inputs = Inputs::find(context, &owned(inputs), &hive, &[], selection)?;
        check_hive_types(&hive, std::slice::from_ref(&inputs))?;
        let mut schema = inputs.columns.schema.clone();
        if let Some(names) = names {
            let places = names.into_iter().map(|name| Column::Name(name).index_in(&schema));
            schema = schema
                .project(&places.collect::<Result<Vec<_>, _>>()?)
                .expect("they are its places")
                .into();
        }
        inputs.columns.carried = schema.clone();
        let (engine, budget) = (Engine::new(context)?, ReadBudget::alone(context, &inputs)?);
        let ((sender, receiver), own) = (sync_channel(0), engine.clone());
        let (start, started) = channel();
        let thread = threads::spawn_detached("gpushuffle-tables", move || {
            if started.recv().is_err() {
                return Ok(());
            }
            let readers = Readers { inputs: &inputs, engine: &own, budget: &budget };
            readers.for_each_batch(&inputs.share_of(0, 1), |batch| {
                sender
                    .send(batch.into_table(own.context())?)
                    .map_err(|_| gpushuffle::Error::ShutDown.into())
            })
        })?;
        Ok(FileTables { schema, engine, start: Some(start), reading: Some((receiver, thread)) })
    }

    /// The schema of every table.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// What has decoded the Parquet files so far.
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
        let outcome =
            self.reading.take()?.1.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        outcome.err().map(Err)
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
