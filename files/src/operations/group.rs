//! The jobs that give one row for each key.

use std::path::{Path, PathBuf};

use arrow_schema::SchemaRef;
use gpushuffle::partition::Column;
use gpushuffle::{Communicator, Context, Partitioning};
use gpushuffle_ops::{self as ops, Aggregate};

use super::derived::{self, for_schema_only, places};
use super::{Plan, Started, Steps};
use crate::barriers::JOB_ID;
use crate::dataset::{HiveRules, Inputs, Selection, owned};
use crate::{FileDistinct, FileGroupBy, FileJob, Format, Result, StoredScheme};

/// What a [`FileGroupBy`] does.
pub struct GroupBy {
    inputs: Vec<PathBuf>,
    partitioning: Partitioning,
    aggregates: Vec<Aggregate>,
}

/// What a [`FileDistinct`] does.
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
        let aggregates = aggregates.into_iter().collect();
        FileJob::of(GroupBy { inputs: owned(inputs), partitioning, aggregates }, out.as_ref())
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
        FileJob::of(Distinct { inputs: owned(inputs), partitioning }, out.as_ref())
    }
}

impl Steps for GroupBy {
    fn partitioning(&self) -> &Partitioning {
        &self.partitioning
    }

    fn inputs(&self) -> Vec<&[PathBuf]> {
        vec![&self.inputs]
    }

    fn plan(&self, context: &Context, hive: &HiveRules, format: Format) -> Result<Plan> {
        let (rule, keys) = (for_schema_only(&self.partitioning)?, self.partitioning.on());
        let used = keys.iter().chain(self.aggregates.iter().filter_map(column_of));
        let mut inputs = Inputs::find(context, &self.inputs, hive, &[], Selection::of(used))?;
        if format.is_encoded_on_device() {
            inputs.carry_as_stored(keys);
        }
        let (from, schema) = (&inputs.columns, &inputs.columns.schema);
        let result_of = |rows: &SchemaRef| -> Result<SchemaRef> {
            Ok(ops::GroupBy::new(context, rows.clone(), &rule, &self.aggregates)?
                .results()
                .schema()
                .clone())
        };
        let results = [result_of(schema)?, result_of(&from.carried)?];

        let picked = self.aggregates.iter().map(|aggregate| match aggregate {
            Aggregate::Min(column) | Aggregate::Max(column) => column.index_in(schema).ok(),
            _ => None,
        });
        let origins = places(keys, schema)?.into_iter().map(Some).chain(picked);
        let origins = Vec::from_iter(origins.map(|at| Some((from, at?))));
        let columns = derived::columns(results, &origins);
        let scheme = StoredScheme::of(&self.partitioning, schema)?;
        Ok(Plan { columns, scheme, tables: vec![inputs] })
    }

    fn start(&self, ranks: &Communicator, plan: &Plan) -> Result<Started> {
        let (schema, rule) = (plan.tables[0].columns.carried.clone(), &self.partitioning);
        Ok(Started::new(ops::GroupBy::across(ranks, JOB_ID, schema, rule, &self.aggregates)?))
    }
}

impl Steps for Distinct {
    fn partitioning(&self) -> &Partitioning {
        &self.partitioning
    }

    fn inputs(&self) -> Vec<&[PathBuf]> {
        vec![&self.inputs]
    }

    fn plan(&self, context: &Context, hive: &HiveRules, format: Format) -> Result<Plan> {
        let mut inputs = Inputs::find(context, &self.inputs, hive, &[], Selection::All)?;
        if format.is_encoded_on_device() {
            inputs.carry_as_stored(self.partitioning.on());
        }
        let scheme = StoredScheme::of(&self.partitioning, &inputs.columns.schema)?;
        Ok(Plan { columns: inputs.columns.clone(), scheme, tables: vec![inputs] })
    }

    fn start(&self, ranks: &Communicator, plan: &Plan) -> Result<Started> {
        let schema = plan.columns.carried.clone();
        Ok(Started::new(ops::Distinct::across(ranks, JOB_ID, schema, &self.partitioning)?))
    }
}

fn column_of(aggregate: &Aggregate) -> Option<&Column> {
    use Aggregate::{Count, Max, Mean, Min, Sum};
    match aggregate {
        Count(column) | Sum(column) | Min(column) | Max(column) | Mean(column) => Some(column),
        _ => None,
    }
}
