//! A join, a group-by or a distinct. Ctrl-C in any call cancels it.

use gpushuffle::PartitionId;
use gpushuffle_ops::{Aggregate, Distinct, GroupBy, Join, JoinKind, JoinRule, Results};
use pyo3::prelude::*;

use crate::calls::{cancellable, detached, duration};
use crate::communicator::Site::{self, Across, Alone};
use crate::error::{Error, Result, choose};
use crate::partitioning::Partitioning;
use crate::schema::Schema;
use crate::table::Table;

#[pyclass(frozen)]
pub struct Operation(Kind);

enum Kind {
    Join(Join),
    GroupBy(GroupBy),
    Distinct(Distinct),
}

impl Operation {
    fn results(&self) -> &Results {
        match &self.0 {
            Kind::Join(join) => join.results(),
            Kind::GroupBy(group_by) => group_by.results(),
            Kind::Distinct(distinct) => distinct.results(),
        }
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce() -> gpushuffle_ops::Result<T> + Send,
    ) -> Result<T> {
        cancellable(py, || self.results().cancel(), || Ok(work()?))
    }
}

#[pymethods]
impl Operation {
    #[staticmethod]
    fn join(
        py: Python<'_>,
        site: Site,
        schemas: [Py<Schema>; 2],
        rule: &Partitioning,
        how: &str,
        right_on: Option<Vec<String>>,
        nulls_match: bool,
    ) -> Result<Self> {
        use JoinKind::*;
        let kinds =
            [("inner", Inner), ("left", Left), ("full", Full), ("semi", Semi), ("anti", Anti)];
        let rule = JoinRule::new(choose("how", how, &kinds)?, rule.0.clone());
        let rule = right_on.into_iter().fold(rule, JoinRule::with_right_keys);
        let rule = rule.with_nulls_matching(nulls_match);
        let [left, right] = schemas.map(|schema| schema.get().0.clone());
        detached(py, || {
            Ok(Operation(Kind::Join(match &site {
                Alone(context) => Join::new(&context.get().0, left, right, &rule)?,
                Across(ranks, id) => Join::across(&ranks.get().0, *id, left, right, &rule)?,
            })))
        })
    }

    #[staticmethod]
    fn group_by(
        py: Python<'_>,
        site: Site,
        schema: &Schema,
        rule: &Partitioning,
        aggregates: Vec<String>,
    ) -> Result<Self> {
        let all = aggregates.iter().map(|text| aggregate(text)).collect::<Result<Vec<_>>>()?;
        let (schema, rule) = (schema.0.clone(), &rule.0);
        detached(py, || {
            Ok(Operation(Kind::GroupBy(match &site {
                Alone(context) => GroupBy::new(&context.get().0, schema, rule, &all)?,
                Across(ranks, id) => GroupBy::across(&ranks.get().0, *id, schema, rule, &all)?,
            })))
        })
    }

    #[staticmethod]
    fn distinct(py: Python<'_>, site: Site, schema: &Schema, rule: &Partitioning) -> Result<Self> {
        let (schema, rule) = (schema.0.clone(), &rule.0);
        detached(py, || {
            Ok(Operation(Kind::Distinct(match &site {
                Alone(context) => Distinct::new(&context.get().0, schema, rule)?,
                Across(ranks, id) => Distinct::across(&ranks.get().0, *id, schema, rule)?,
            })))
        })
    }

    #[getter]
    fn schema(&self) -> Schema {
        Schema(self.results().schema().clone())
    }

    #[getter]
    fn partitions(&self) -> Vec<u32> {
        self.results().partitions().iter().map(|id| id.0).collect()
    }

    fn set_concurrency(&self, partitions: usize) {
        self.results().set_concurrency(partitions);
    }

    /// `side` is 1 for the right of a join, and else 0.
    fn insert(&self, py: Python<'_>, table: &Table, side: usize) -> Result<()> {
        self.call(py, || match &self.0 {
            Kind::Join(join) if side == 0 => join.insert_left(table.rows()),
            Kind::Join(join) => join.insert_right(table.rows()),
            Kind::GroupBy(group_by) => group_by.insert(table.rows()),
            Kind::Distinct(distinct) => distinct.insert(table.rows()),
        })
    }

    fn finish_inserting(&self, py: Python<'_>) -> Result<()> {
        self.call(py, || match &self.0 {
            Kind::Join(join) => join.finish_inserting(),
            Kind::GroupBy(group_by) => group_by.finish_inserting(),
            Kind::Distinct(distinct) => distinct.finish_inserting(),
        })
    }

    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> Result<()> {
        let timeout = duration(timeout)?;
        self.call(py, || self.results().wait(timeout))
    }

    /// A piece that finds no room on the host cannot be put back, so that cancels the operation.
    fn extract_piece(
        &self,
        py: Python<'_>,
        id: u32,
        max_bytes: usize,
        to_host: bool,
    ) -> Result<Option<Table>> {
        let piece = self.call(py, || self.results().extract_piece(PartitionId(id), max_bytes))?;
        detached(py, || {
            let piece = piece.map(|piece| Table::of(piece, to_host)).transpose();
            piece.inspect_err(|_| self.results().cancel())
        })
    }

    fn empty_table(&self, py: Python<'_>) -> Result<Table> {
        self.call(py, || Ok(self.results().empty_table()?.to_batch()?.into()))
    }

    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.results().cancel());
    }
}

/// Written as for the command.
fn aggregate(text: &str) -> Result<Aggregate> {
    Ok(match text.split_once(':') {
        None if text == "count" => Aggregate::CountRows,
        Some(("count", column)) => Aggregate::Count(column.into()),
        Some(("sum", column)) => Aggregate::Sum(column.into()),
        Some(("min", column)) => Aggregate::Min(column.into()),
        Some(("max", column)) => Aggregate::Max(column.into()),
        Some(("mean", column)) => Aggregate::Mean(column.into()),
        _ => {
            let forms = "count, or count, sum, min, max or mean with a column, as in max:delay";
            return Err(Error::invalid(format!("{text:?} is not an aggregate: write {forms}")));
        }
    })
}
