//! The sort of files.

use std::path::Path;

use arrow_schema::FieldRef;
use gpushuffle::{Communicator, Context, Partitioning, SortKey};
use gpushuffle_compute::SortOrder;
use gpushuffle_compute::types::has_ordered_dictionary;
use gpushuffle_ops::SortRule;
use gpushuffle_ops::internal::with_keys_first;

use super::{JobSpec, OperatorFactory, Plan, RunningOperator};
use crate::dataset::{Dataset, Input, Selection};
use crate::{FileJob, FileSort, Result, StoredScheme};

/// On the CPU, copying more rows than this in and out of a queue costs more than reading their keys twice.
const MAX_HELD_CPU_BYTES: usize = 64 << 20;

/// The operation of a [`FileSort`].
pub struct Sort {
    on: Vec<SortKey>,
}

impl FileSort {
    /// `inputs` are files, directories or glob patterns, whose order decides that of rows with equal keys.
    pub fn new(
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        out: impl AsRef<Path>,
        on: impl IntoIterator<Item = impl Into<SortKey>>,
        partitions: usize,
    ) -> Self {
        let sort = Sort { on: on.into_iter().map(Into::into).collect() };
        FileJob::with_operation(
            sort,
            vec![Input::of(inputs)],
            Partitioning::by_offsets(partitions),
            out.as_ref(),
        )
    }
}

impl Sort {
    /// The key columns alone, if it pays to read them first. The rows are then not held until all have come,
    /// so they are copied less, and spill once and not twice.
    fn early_keys(
        &self,
        job: &JobSpec,
        context: &Context,
        rows: &Dataset,
    ) -> Result<Option<Dataset>> {
        let ranks = job.input_rules.ranks.as_ref().map_or(1, Communicator::size);
        let most = if context.device().is_cpu() { MAX_HELD_CPU_BYTES } else { usize::MAX };
        let is_large = rows.bytes / ranks > context.device_capacity().unwrap_or(most).min(most);
        let selection = Selection::of(self.on.iter().map(SortKey::column));
        let samples_some_columns =
            job.partitioning.partitions() > 1 && matches!(selection, Selection::Named(_));
        if !(is_large && samples_some_columns && rows.is_parquet()) {
            return Ok(None);
        }
        let mut keys =
            Dataset::discover(context, &job.inputs[0], &job.input_rules, &[], selection)?;
        keys.keep_stored_types(job.output.format, &[]);
        // The order of an ordered dictionary is known only from the shuffle of all its rows.
        let is_alike = |key: &FieldRef| {
            rows.columns.carried.fields().iter().any(|own| own == key)
                && !has_ordered_dictionary(key)
        };
        let pays = keys.bytes <= rows.bytes / 2
            && keys.row_counts().eq(rows.row_counts())
            && keys.columns.carried.fields().iter().all(is_alike);
        Ok(pays.then_some(keys))
    }
}

impl OperatorFactory for Sort {
    fn plan(&self, job: &JobSpec, context: &Context) -> Result<Plan> {
        let mut dataset =
            Dataset::discover(context, &job.inputs[0], &job.input_rules, &[], Selection::All)?;
        SortOrder::new(&dataset.columns.schema, &self.on)?;
        dataset.keep_stored_types(job.output.format, &[]);
        let early_keys = self.early_keys(job, context, &dataset)?;
        Plan { early_keys, ..Plan::of_one(dataset, StoredScheme::Range) }.sorted_by(&self.on)
    }

    fn start(&self, job: &JobSpec, ranks: &Communicator, plan: &Plan) -> Result<RunningOperator> {
        let rule = SortRule::new(self.on.clone(), job.partitioning.partitions());
        let schemas = plan.early_keys.iter().map(|keys| keys.columns.carried.clone());
        RunningOperator::sort(ranks, plan, &schemas.fold(rule, with_keys_first))
    }
}
