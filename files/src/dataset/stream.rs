//! An input that is an Arrow stream, and not files.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::SchemaRef;
use gpushuffle_ops::internal::metadata;
use gpushuffle_parquet::internal::{Columns, Surveys};
use parking_lot::Mutex;

use super::selection::ColumnNames;
use super::{Dataset, Opener, Projection};
use crate::formats::SizeEstimate;
use crate::{Error, Result};

/// A stream's size is unknown, so it is taken for more than any limit or broadcast allows.
const UNKNOWN_BYTES: usize = 1 << 50;

/// A stream, which only one run can read. Clones share it.
#[derive(Clone)]
pub(crate) struct InputStream {
    schema: SchemaRef,
    reader: Arc<Mutex<Option<Box<dyn RecordBatchReader + Send>>>>,
    /// The columns that are used.
    columns: Vec<usize>,
}

impl InputStream {
    pub(crate) fn new(reader: Box<dyn RecordBatchReader + Send>) -> Self {
        InputStream {
            schema: reader.schema(),
            reader: Arc::new(Mutex::new(Some(reader))),
            columns: Vec::new(),
        }
    }

    /// A dataset without files, of the columns that `projection` has.
    pub(super) fn dataset(&self, projection: Projection) -> Dataset {
        let (name_of, mut names) =
            (|column: usize| self.schema.field(column).name(), ColumnNames::default());
        self.schema.fields().iter().for_each(|field| names.add(field.name()));
        let mut used = Vec::from_iter(
            (0..self.schema.fields().len()).filter(|&column| projection.has(name_of(column))),
        );
        used.sort_by_key(|&column| projection.place_of(name_of(column)));
        let schema =
            metadata::for_other_rows(&self.schema.project(&used).expect("they are its own"));
        let columns = Columns {
            carried: schema.clone(),
            schema,
            declared: vec![None; used.len()],
            key_values: None,
        };
        Dataset {
            files: Vec::new(),
            stream: Some(InputStream { columns: used, ..self.clone() }),
            columns,
            rows: 0,
            bytes: UNKNOWN_BYTES,
            max_estimate: SizeEstimate::default(),
            skipped: Vec::new(),
            names,
            opener: Opener {
                storage: Arc::default(),
                surveys: Surveys::new(),
                projection,
                is_union: false,
            },
        }
    }

    pub(crate) fn for_each_batch(
        &self,
        mut visit: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let failed = |reason: String| Error::InputStream { reason };
        let reader = self
            .reader
            .lock()
            .take()
            .ok_or_else(|| failed("an earlier run has read it".to_owned()))?;
        for batch in reader {
            let batch = batch.map_err(|error| failed(error.to_string()))?;
            let [found, expected] = [batch.schema_ref(), &self.schema]
                .map(|schema| Vec::from_iter(schema.fields().iter().map(|field| field.name())));
            if found != expected {
                return Err(failed(format!(
                    "a batch has the columns {found:?}, and not {expected:?}"
                )));
            }
            visit(&batch.project(&self.columns).expect("it has the stream's columns"))?;
        }
        Ok(())
    }
}
