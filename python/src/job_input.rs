//! A file job's input: paths, or tables that Python produces.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::ArrowError;
use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::calls::Caller;
use crate::schema::Schema;
use crate::table::Table;

#[derive(FromPyObject)]
pub enum JobInput {
    Stream(Py<Schema>, Py<PyIterator>),
    Paths(Vec<PathBuf>),
}

impl JobInput {
    pub fn paths(&self) -> &[PathBuf] {
        match self {
            JobInput::Paths(paths) => paths,
            JobInput::Stream(..) => &[],
        }
    }

    /// The tables are made on the calling thread, which a producer such as SQLite needs. One is
    /// made ahead, while the job takes the one before it.
    pub fn into_stream(self, caller: &Caller) -> Option<impl RecordBatchReader + use<>> {
        let JobInput::Stream(schema, tables) = self else { return None };
        let (tables, caller, mut ahead) = (Arc::new(tables), caller.clone(), None);
        let batches = std::iter::from_fn(move || {
            let next = ahead.take().unwrap_or_else(|| request_next(&caller, &tables)).recv();
            ahead = matches!(next, Ok(Some(_))).then(|| request_next(&caller, &tables));
            next.map_err(|_| ArrowError::ExternalError("Python raised an exception".into()))
                .transpose()
        });
        Some(RecordBatchIterator::new(batches, schema.get().0.clone()))
    }
}

/// Nothing arrives if Python raises an exception.
fn request_next(caller: &Caller, tables: &Arc<Py<PyIterator>>) -> Receiver<Option<RecordBatch>> {
    let ((sender, receiver), tables) = (channel(), tables.clone());
    caller.request(move |py| {
        let table = tables.bind(py).clone().next().transpose()?;
        let table = table.map(Bound::cast_into::<Table>).transpose()?;
        _ = sender.send(table.map(|table| table.get().batch(py)).transpose()?);
        Ok(())
    });
    receiver
}
