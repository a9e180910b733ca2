//! A join, a group-by or a distinct. Ctrl-C in any call cancels it.

use arrow_array::RecordBatch;
use gpushuffle::PartitionId;
use gpushuffle_ops::{Aggregate, Distinct, GroupBy, Join, JoinRule, Results};
use pyo3::prelude::*;

use crate::calls::{cancellable, detached, duration};
use crate::communicator::Site::{self, Across, Alone};
use crate::error::Result;
use crate::partitioning::Partitioning;
use crate::process_local::ProcessLocal;
use crate::schema::Schema;
use crate::table::Table;

#[pyclass(frozen)]
pub struct Operation(ProcessLocal<Kind>);

enum Kind {
    Join(Join),
    GroupBy(GroupBy),
    Distinct(Distinct),
}

impl Operation {
    fn results(&self) -> &Results {
        match &*self.0 {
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
        options: &crate::join_rule::JoinRule,
        sizes: Option<(usize, usize)>,
    ) -> Result<Self> {
        let rule = JoinRule::new(options.how, rule.0.clone())
            .with_nulls_match(options.nulls_match)
            .with_broadcast(options.broadcast);
        let rule = options.right_on.clone().into_iter().fold(rule, JoinRule::with_right_on);
        let rule = sizes.into_iter().fold(rule, |rule, (left, right)| rule.with_sizes(left, right));
        let [left, right] = schemas.map(|schema| schema.get().0.clone());
        detached(py, || {
            Ok(Operation(
                Kind::Join(match &site {
                    Alone(context) => Join::new(&context.get().0, left, right, &rule)?,
                    Across(ranks, id) => Join::across(&ranks.get().0, *id, left, right, &rule)?,
                })
                .into(),
            ))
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
        let all = parse_aggregates(&aggregates)?;
        let (schema, rule) = (schema.0.clone(), &rule.0);
        detached(py, || {
            Ok(Operation(
                Kind::GroupBy(match &site {
                    Alone(context) => GroupBy::new(&context.get().0, schema, rule, &all)?,
                    Across(ranks, id) => GroupBy::across(&ranks.get().0, *id, schema, rule, &all)?,
                })
                .into(),
            ))
        })
    }

    #[staticmethod]
    fn distinct(py: Python<'_>, site: Site, schema: &Schema, rule: &Partitioning) -> Result<Self> {
        let (schema, rule) = (schema.0.clone(), &rule.0);
        detached(py, || {
            Ok(Operation(
                Kind::Distinct(match &site {
                    Alone(context) => Distinct::new(&context.get().0, schema, rule)?,
                    Across(ranks, id) => Distinct::across(&ranks.get().0, *id, schema, rule)?,
                })
                .into(),
            ))
        })
    }

    #[getter]
    fn schema(&self) -> Schema {
        Schema(self.results().schema().clone())
    }

    #[getter]
    fn partitions(&self) -> Vec<u32> {
        self.results().partitions().map(|id| id.0).collect()
    }

    fn set_concurrency(&self, partitions: usize) {
        self.results().set_concurrency(partitions);
    }

    /// `side` is 1 for the right of a join, and else 0.
    fn insert(&self, py: Python<'_>, table: &Table, side: usize) -> Result<()> {
        self.call(py, || match &*self.0 {
            Kind::Join(join) if side == 0 => join.insert_left(table.rows()),
            Kind::Join(join) => join.insert_right(table.rows()),
            Kind::GroupBy(group_by) => group_by.insert(table.rows()),
            Kind::Distinct(distinct) => distinct.insert(table.rows()),
        })
    }

    fn finish_inserting(&self, py: Python<'_>) -> Result<()> {
        self.call(py, || match &*self.0 {
            Kind::Join(join) => join.finish_inserting(),
            Kind::GroupBy(group_by) => group_by.finish_inserting(),
            Kind::Distinct(distinct) => distinct.finish_inserting(),
        })
    }

    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> Result<()> {
        let timeout = duration(timeout)?;
        self.call(py, || self.results().wait(timeout))
    }

    /// `to_host` must be set on the CPU.
    fn extract_piece(
        &self,
        py: Python<'_>,
        id: u32,
        max_bytes: usize,
        to_host: bool,
    ) -> Result<Option<Table>> {
        let (results, id) = (self.results(), PartitionId(id));
        self.call(py, || {
            Ok(match to_host {
                true => results.extract_piece::<RecordBatch>(id, max_bytes)?.map(Table::from),
                false => results.extract_piece(id, max_bytes)?.map(Table::on_gpu),
            })
        })
    }

    fn extract_any_piece(
        &self,
        py: Python<'_>,
        max_bytes: usize,
        to_host: bool,
    ) -> Result<Option<(u32, Table)>> {
        let results = self.results();
        self.call(py, || {
            Ok(match to_host {
                true => results
                    .extract_any_piece::<RecordBatch>(max_bytes)?
                    .map(|(id, rows)| (id.0, rows.into())),
                false => results
                    .extract_any_piece(max_bytes)?
                    .map(|(id, rows)| (id.0, Table::on_gpu(rows))),
            })
        })
    }

    fn empty_table(&self, py: Python<'_>) -> Result<Table> {
        self.call(py, || self.results().empty_table::<RecordBatch>().map(Table::from))
    }

    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.results().cancel());
    }
}

pub fn parse_aggregates(texts: &[String]) -> Result<Vec<Aggregate>> {
    texts.iter().map(|text| Ok(text.parse()?)).collect()
}
