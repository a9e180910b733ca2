//! The shuffler. Ctrl-C in any call cancels it.

use arrow_array::RecordBatch;
use gpushuffle::PartitionId;
use pyo3::prelude::*;

use crate::calls::{cancellable, detached, duration};
use crate::communicator::{Communicator, Site};
use crate::error::Result;
use crate::partitioning::Partitioning;
use crate::process_local::ProcessLocal;
use crate::schema::Schema;
use crate::table::Table;

#[pyclass(frozen)]
pub struct Shuffler(ProcessLocal<gpushuffle::Shuffler>);

impl Shuffler {
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&gpushuffle::Shuffler) -> gpushuffle::Result<T> + Send,
    ) -> Result<T> {
        cancellable(py, || self.0.cancel(), || Ok(work(&self.0)?))
    }
}

/// `to_host` must be set on the CPU. The copy is then part of the extraction, so that a host
/// without room loses no rows.
#[pymethods]
impl Shuffler {
    #[new]
    fn new(py: Python<'_>, site: Site, schema: &Schema, rule: &Partitioning) -> Result<Self> {
        let (schema, rule) = (schema.0.clone(), &rule.0);
        detached(py, || {
            Ok(Shuffler(
                match &site {
                    Site::Alone(context) => {
                        gpushuffle::Shuffler::new(&context.get().0, schema, rule)?
                    }
                    Site::Across(ranks, id) => {
                        gpushuffle::Shuffler::across(&ranks.get().0, *id, schema, rule)?
                    }
                }
                .into(),
            ))
        })
    }

    #[staticmethod]
    fn all_gather(py: Python<'_>, ranks: &Communicator, id: u64, schema: &Schema) -> Result<Self> {
        detached(py, || {
            Ok(Shuffler(gpushuffle::Shuffler::all_gather(&ranks.0, id, schema.0.clone())?.into()))
        })
    }

    #[getter]
    fn partitions(&self) -> Vec<u32> {
        self.0.partitions().map(|id| id.0).collect()
    }

    #[getter]
    fn is_drained(&self) -> bool {
        self.0.is_drained()
    }

    fn insert(&self, py: Python<'_>, table: &Table) -> Result<()> {
        self.call(py, |shuffler| shuffler.insert(table.rows()))
    }

    fn insert_split(&self, py: Python<'_>, table: &Table, offsets: Vec<usize>) -> Result<()> {
        self.call(py, |shuffler| shuffler.insert_split(table.rows(), &offsets))
    }

    fn finish_inserting(&self, py: Python<'_>) -> Result<()> {
        self.call(py, |shuffler| shuffler.finish_inserting())
    }

    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> Result<()> {
        let timeout = duration(timeout)?;
        self.call(py, |shuffler| shuffler.wait(timeout))
    }

    fn size(&self, py: Python<'_>, id: u32) -> Result<(usize, usize)> {
        self.call(py, |shuffler| shuffler.size(PartitionId(id))).map(|size| (size.rows, size.bytes))
    }

    fn extract(&self, py: Python<'_>, id: u32, to_host: bool) -> Result<Table> {
        self.call(py, |shuffler| match to_host {
            true => shuffler.extract::<RecordBatch>(PartitionId(id)).map(Table::from),
            false => shuffler.extract(PartitionId(id)).map(Table::on_gpu),
        })
    }

    fn extract_any(&self, py: Python<'_>, to_host: bool) -> Result<Option<(u32, Table)>> {
        self.call(py, |shuffler| {
            Ok(match to_host {
                true => {
                    shuffler.extract_any::<RecordBatch>()?.map(|(id, rows)| (id.0, rows.into()))
                }
                false => shuffler.extract_any()?.map(|(id, rows)| (id.0, Table::on_gpu(rows))),
            })
        })
    }

    fn extract_piece(
        &self,
        py: Python<'_>,
        id: u32,
        max_bytes: usize,
        to_host: bool,
    ) -> Result<Option<Table>> {
        let id = PartitionId(id);
        self.call(py, |shuffler| {
            Ok(match to_host {
                true => shuffler.extract_piece::<RecordBatch>(id, max_bytes)?.map(Table::from),
                false => shuffler.extract_piece(id, max_bytes)?.map(Table::on_gpu),
            })
        })
    }

    fn empty_table(&self, py: Python<'_>) -> Result<Table> {
        self.call(py, |shuffler| shuffler.empty_table::<RecordBatch>().map(Table::from))
    }

    fn shut_down(&self, py: Python<'_>) {
        py.detach(|| self.0.shut_down());
    }

    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.0.cancel());
    }
}
