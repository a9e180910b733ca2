//! The public reader of one file.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use gpushuffle_memory::{Context, Tier};
use gpushuffle_partition::{Column, Table};

use super::decoder::{Decoder, ReadLimits};
use super::file::{ParquetFile, Surveys, has_distant_int96};
use super::plan::{ColumnSource, RowRange};
use crate::engine::Engine;
use crate::source::{OpenFile, ReadAt};
use crate::{Result, Statistics};

const DEFAULT_TABLE_BYTES: usize = 256 << 20;
const MAX_HOST_BATCH_BYTES: usize = 32 << 20;

/// Which columns a [`Reader`] reads, and how large its tables are.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ReadOptions {
    columns: Option<Vec<String>>,
    table_bytes: Option<usize>,
}

impl ReadOptions {
    /// All the columns, in tables of up to 256 MiB or an eighth of the device.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads only these top-level columns, in this order.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        ReadOptions { columns: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// The maximum size of a table, unless it has only one row. No table is over 1 GiB.
    pub fn table_bytes(self, bytes: usize) -> Self {
        ReadOptions { table_bytes: Some(bytes), ..self }
    }
}

impl ReadLimits {
    /// The limits for a decoder that is the only user of its context.
    pub fn alone(context: &Context, table_bytes: Option<usize>) -> Self {
        let eighth = |limit: Option<usize>| limit.map_or(usize::MAX, |limit| limit / 8);
        let share = eighth(context.device_capacity());
        let table_bytes = table_bytes.unwrap_or(DEFAULT_TABLE_BYTES.min(share));
        ReadLimits {
            page_bytes: table_bytes.max(DEFAULT_TABLE_BYTES).min(share).saturating_mul(2),
            table_bytes,
            host_batch_bytes: table_bytes
                .min(MAX_HOST_BATCH_BYTES)
                .min(eighth(context.limit(Tier::Host)))
                .max(1),
        }
    }
}

/// A Parquet file's rows in order, as tables on a context's device. See the [crate's example](crate).
///
/// It ends after an error.
pub struct Reader {
    engine: Engine,
    schema: SchemaRef,
    decoder: Decoder<std::vec::IntoIter<RowRange>>,
}

impl Reader {
    /// Reads the footer. `name` is only for errors.
    pub fn new(
        context: &Context,
        name: impl AsRef<Path>,
        bytes: impl ReadAt + 'static,
        options: &ReadOptions,
    ) -> Result<Self> {
        Self::with_engine(Engine::new(context)?, name.as_ref(), Arc::new(bytes), options, None)
    }

    pub(crate) fn with_engine(
        engine: Engine,
        name: &Path,
        bytes: Arc<dyn ReadAt>,
        options: &ReadOptions,
        limits: Option<ReadLimits>,
    ) -> Result<Self> {
        let unreadable = |error: std::io::Error| crate::Error::Unreadable {
            name: name.into(),
            reason: error.to_string(),
        };
        let (bytes, mut surveys) =
            (OpenFile::new(name, bytes).map_err(unreadable)?, Surveys::new());
        let mut file = ParquetFile::open(bytes.clone(), &surveys, &|_| true)?;
        let indices_in = |file: &ParquetFile| match &options.columns {
            Some(names) => {
                names.iter().map(|name| Column::from(&**name).index_in(file.schema())).collect()
            }
            None => Ok(Vec::from_iter(0..file.schema().fields().len())),
        };
        // Checks the names while the schema has every column, so that the error can list them all.
        indices_in(&file)?;
        let is_read = |name: &str| {
            options.columns.as_ref().is_none_or(|all| all.iter().any(|listed| listed == name))
        };
        if options.columns.is_some() {
            file = ParquetFile::open(bytes.clone(), &surveys, &is_read)?;
        }
        file.survey(&mut surveys)?;
        if has_distant_int96(&surveys)? {
            file = ParquetFile::open(bytes, &surveys, &is_read)?;
        }

        let (indices, file) = (indices_in(&file)?, Arc::new(file));
        let schema = Arc::new(file.schema().project(&indices).expect("the indices are in range"));
        let columns: Arc<[_]> = indices.into_iter().map(ColumnSource::Stored).collect();
        let range = |(row_group, rows)| RowRange {
            file: file.clone(),
            row_group,
            rows: 0..rows,
            columns: columns.clone(),
        };
        let ranges = Vec::from_iter(file.row_counts().enumerate().map(range)).into_iter();
        let limits =
            limits.unwrap_or_else(|| ReadLimits::alone(&engine.context, options.table_bytes));
        let decoder = Decoder::new(&engine, schema.clone(), limits, ranges);
        Ok(Reader { engine, schema, decoder })
    }

    /// The schema of every table.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The fallbacks and codecs that have been used so far.
    pub fn statistics(&self) -> Statistics {
        self.engine.statistics()
    }
}

impl Iterator for Reader {
    type Item = Result<Table>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.decoder.next()?.and_then(|batch| batch.into_table(&self.engine.context)))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}
