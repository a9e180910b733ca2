//! The group-by and the distinct of files, which both give one row for each key.

use std::path::Path;

use arrow_schema::SchemaRef;
use gpushuffle::{Communicator, Context, Partitioning};
use gpushuffle_ops::{self as ops, Aggregate};

use super::derived::{self, indices_of, single_partition};
use super::{JobSpec, OperatorFactory, Plan, RunningOperator};
use crate::barriers::JOB_ID;
use crate::dataset::{Dataset, Selection, to_paths};
use crate::{FileDistinct, FileGroupBy, FileJob, Result, StoredScheme};

/// The operation of a [`FileGroupBy`].
pub struct GroupBy {
    aggregates: Vec<Aggregate>,
}

/// The operation of a [`FileDistinct`].
pub struct Distinct(());

impl FileGroupBy {
    /// `inputs` are files, directories or glob patterns, and `partitioning` is a hash of the keys.
    /// Only the columns that are used are read, unless one is given by its position.
    pub fn new(
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        out: impl AsRef<Path>,
        partitioning: Partitioning,
        aggregates: impl IntoIterator<Item = Aggregate>,
    ) -> Self {
        let group_by = GroupBy { aggregates: aggregates.into_iter().collect() };
        FileJob::with_operation(group_by, vec![to_paths(inputs)], partitioning, out.as_ref())
    }
}

impl FileDistinct {
    /// `inputs` are files, directories or glob patterns, whose order decides which row is the first.
    /// `partitioning` is a hash of the keys.
    pub fn new(
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        out: impl AsRef<Path>,
        partitioning: Partitioning,
    ) -> Self {
        FileJob::with_operation(Distinct(()), vec![to_paths(inputs)], partitioning, out.as_ref())
    }
}

impl OperatorFactory for GroupBy {
    fn plan(&self, job: &JobSpec, context: &Context) -> Result<Plan> {
        let (rule, keys) = (single_partition(&job.partitioning)?, job.partitioning.on());
        let used = keys.iter().chain(self.aggregates.iter().filter_map(Aggregate::column));
        let mut dataset =
            Dataset::discover(context, &job.inputs[0], &job.hive, &[], Selection::of(used))?;
        dataset.keep_stored_types(job.format, keys);
        let (from, schema) = (&dataset.columns, &dataset.columns.schema);
        let result_of = |rows: &SchemaRef| -> Result<SchemaRef> {
            let group_by = ops::GroupBy::new(context, rows.clone(), &rule, &self.aggregates)?;
            Ok(group_by.results().schema().clone())
        };
        let results = [result_of(schema)?, result_of(&from.carried)?];

        // A minimum or a maximum is one of its column's values, so it keeps that Parquet type.
        let picked = self.aggregates.iter().map(|aggregate| match aggregate {
            Aggregate::Min(column) | Aggregate::Max(column) => column.index_in(schema).ok(),
            _ => None,
        });
        let origins = indices_of(keys, schema)?.into_iter().map(Some).chain(picked);
        let origins = Vec::from_iter(origins.map(|at| Some((from, at?))));
        let columns = derived::columns(results, &origins);
        let scheme = StoredScheme::of(&job.partitioning, schema)?;
        Ok(Plan { columns, scheme, datasets: vec![dataset] })
    }

    fn start(&self, job: &JobSpec, ranks: &Communicator, plan: &Plan) -> Result<RunningOperator> {
        let (schema, rule) = (plan.datasets[0].columns.carried.clone(), &job.partitioning);
        let group_by = ops::GroupBy::across(ranks, JOB_ID, schema, rule, &self.aggregates)?;
        Ok(RunningOperator::new(group_by))
    }
}

impl OperatorFactory for Distinct {
    fn plan(&self, job: &JobSpec, context: &Context) -> Result<Plan> {
        job.plan_same_columns(context, &[])
    }

    fn start(&self, job: &JobSpec, ranks: &Communicator, plan: &Plan) -> Result<RunningOperator> {
        let schema = plan.columns.carried.clone();
        Ok(RunningOperator::new(ops::Distinct::across(ranks, JOB_ID, schema, &job.partitioning)?))
    }
}
