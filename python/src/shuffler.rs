//! The calls that a shuffler has beyond those of every operator. Ctrl-C in any call cancels it.

use std::sync::Arc;

use arrow_array::RecordBatch;
use gpushuffle::PartitionId;
use pyo3::prelude::*;

use crate::calls::{cancellable, detached};
use crate::communicator::Communicator;
use crate::communicator::ExecutionTarget::{self, Across, Local};
use crate::error::Result;
use crate::operation::Operation;
use crate::partitioning::Partitioning;
use crate::process_local::ProcessLocal;
use crate::schema::Schema;
use crate::table::Table;

#[pyclass(frozen, extends = Operation)]
pub struct Shuffler(ProcessLocal<Arc<gpushuffle::Shuffler>>);

type Initializer = PyClassInitializer<Shuffler>;

impl Shuffler {
    fn wrap(shuffler: gpushuffle::Shuffler) -> Initializer {
        let shuffler = Arc::new(shuffler);
        PyClassInitializer::from(Operation::new(shuffler.clone()))
            .add_subclass(Self(shuffler.into()))
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&gpushuffle::Shuffler) -> gpushuffle::Result<T> + Send,
    ) -> Result<T> {
        cancellable(py, || self.0.cancel(), || Ok(work(&self.0)?))
    }
}

#[pymethods]
impl Shuffler {
    #[new]
    fn new(
        py: Python<'_>,
        target: ExecutionTarget,
        schema: &Schema,
        rule: &Partitioning,
    ) -> Result<Initializer> {
        let (schema, rule) = (schema.0.clone(), &rule.0);
        detached(py, || {
            Ok(match &target {
                Local(context) => gpushuffle::Shuffler::new(&context.get().0, schema, rule),
                Across(ranks, id) => {
                    gpushuffle::Shuffler::across(&ranks.get().0, *id, schema, rule)
                }
            }?)
        })
        .map(Self::wrap)
    }

    #[staticmethod]
    fn all_gather(
        py: Python<'_>,
        ranks: &Communicator,
        id: u64,
        schema: &Schema,
    ) -> Result<Py<Self>> {
        let open = || Ok(gpushuffle::Shuffler::all_gather(&ranks.0, id, schema.0.clone())?);
        Ok(Py::new(py, Self::wrap(detached(py, open)?))?)
    }

    #[getter]
    fn is_drained(&self) -> bool {
        self.0.is_drained()
    }

    fn insert_split(&self, py: Python<'_>, table: &Table, offsets: Vec<usize>) -> Result<()> {
        self.call(py, |shuffler| shuffler.insert_split(table.rows(), &offsets))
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

    fn shut_down(&self, py: Python<'_>) {
        py.detach(|| self.0.shut_down());
    }
}
