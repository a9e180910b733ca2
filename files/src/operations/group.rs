//! The group-by and the distinct of files, which both give one row for each key.

use std::path::{Path, PathBuf};

use arrow_schema::SchemaRef;
use gpushuffle::partition::Column;
use gpushuffle::{Communicator, Context, Partitioning};
use gpushuffle_ops::{self as ops, Aggregate};

use super::derived::{self, indices_of, single_partition};
use super::{OperatorFactory, Plan, RunningOperator};
use crate::barriers::JOB_ID;
use crate::dataset::{Dataset, HiveRules, Selection, to_paths};
use crate::{FileDistinct, FileGroupBy, FileJob, Format, Result, StoredScheme};

/// The operation of a [`FileGroupBy`].
pub struct GroupBy {
    inputs: Vec<PathBuf>,
    partitioning: Partitioning,
    aggregates: Vec<Aggregate>,
}

/// The operation of a [`FileDistinct`].
pub struct Distinct {
    inputs: Vec<PathBuf>,
    partitioning: Partitioning,
}

impl FileGroupBy {
    /// `inputs` are files, directories or glob patterns, and `partitioning` is a hash of the keys.
    /// Only the columns that are used are read, unless one is given by its position.
    pub fn new(
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        out: impl AsRef<Path>,
        partitioning: Partitioning,
        aggregates: impl IntoIterator<Item = Aggregate>,
    ) -> Self {
        let (inputs, aggregates) = (to_paths(inputs), aggregates.into_iter().collect());
        FileJob::with_operation(GroupBy { inputs, partitioning, aggregates }, out.as_ref())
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
        FileJob::with_operation(Distinct { inputs: to_paths(inputs), partitioning }, out.as_ref())
    }
}

impl OperatorFactory for GroupBy {
    fn partitioning(&self) -> &Partitioning {
        &self.partitioning
    }

    fn inputs(&self) -> Vec<&[PathBuf]> {
        vec![&self.inputs]
    }

    fn plan(&self, context: &Context, hive: &HiveRules, format: Format) -> Result<Plan> {
        let (rule, keys) = (single_partition(&self.partitioning)?, self.partitioning.on());
        let used = keys.iter().chain(self.aggregates.iter().filter_map(column_of));
        let mut dataset = Dataset::discover(context, &self.inputs, hive, &[], Selection::of(used))?;
        dataset.keep_stored_types(format, keys);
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
        let scheme = StoredScheme::of(&self.partitioning, schema)?;
        Ok(Plan { columns, scheme, datasets: vec![dataset] })
    }

    fn start(&self, ranks: &Communicator, plan: &Plan) -> Result<RunningOperator> {
        let (schema, rule) = (plan.datasets[0].columns.carried.clone(), &self.partitioning);
        Ok(RunningOperator::new(ops::GroupBy::across(
            ranks,
            JOB_ID,
            schema,
            rule,
            &self.aggregates,
        )?))
    }
}

impl OperatorFactory for Distinct {
    fn partitioning(&self) -> &Partitioning {
        &self.partitioning
    }

    fn inputs(&self) -> Vec<&[PathBuf]> {
        vec![&self.inputs]
    }

    fn plan(&self, context: &Context, hive: &HiveRules, format: Format) -> Result<Plan> {
        let mut dataset = Dataset::discover(context, &self.inputs, hive, &[], Selection::All)?;
        dataset.keep_stored_types(format, self.partitioning.on());
        let scheme = StoredScheme::of(&self.partitioning, &dataset.columns.schema)?;
        Ok(Plan { columns: dataset.columns.clone(), scheme, datasets: vec![dataset] })
    }

    fn start(&self, ranks: &Communicator, plan: &Plan) -> Result<RunningOperator> {
        let schema = plan.columns.carried.clone();
        Ok(RunningOperator::new(ops::Distinct::across(ranks, JOB_ID, schema, &self.partitioning)?))
    }
}

fn column_of(aggregate: &Aggregate) -> Option<&Column> {
    use Aggregate::{Count, Max, Mean, Min, Sum};
    match aggregate {
        Count(column) | Sum(column) | Min(column) | Max(column) | Mean(column) => Some(column),
        _ => None,
    }
}
