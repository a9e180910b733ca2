//! The join of two sets of files.

use std::path::Path;

use arrow_schema::SchemaRef;
use gpushuffle::partition::Column;
use gpushuffle::{Communicator, Context, Partitioning};
use gpushuffle_ops::{self as ops, Broadcast, JoinKind, JoinRule};

use super::derived::{self, indices_of, single_partition};
use super::{JobSpec, OperatorFactory, Plan, RunningOperator};
use crate::barriers::JOB_ID;
use crate::dataset::{Dataset, HiveRules, Selection, to_paths};
use crate::{FileJob, FileJoin, Result, StoredScheme};

/// The operation of a [`FileJoin`].
pub struct Join {
    kind: JoinKind,
    right_keys: Vec<Column>,
    nulls_match: bool,
    broadcast: Broadcast,
}

impl FileJoin {
    /// Each side is files, directories or glob patterns. `partitioning` is a hash of the left keys.
    pub fn new(
        left: impl IntoIterator<Item = impl AsRef<Path>>,
        right: impl IntoIterator<Item = impl AsRef<Path>>,
        out: impl AsRef<Path>,
        how: JoinKind,
        partitioning: Partitioning,
    ) -> Self {
        let (right_keys, inputs) =
            (partitioning.on().to_vec(), vec![to_paths(left), to_paths(right)]);
        let join = Join { kind: how, right_keys, nulls_match: false, broadcast: Broadcast::Auto };
        FileJob::with_operation(join, inputs, partitioning, out.as_ref())
    }

    /// Sets the right side's keys. By default they have the same names or positions as the left's.
    pub fn right_on(mut self, keys: impl IntoIterator<Item = impl Into<Column>>) -> Self {
        self.operation.right_keys = keys.into_iter().map(Into::into).collect();
        self
    }

    /// Whether a null key matches a null. By default a row with any null key matches nothing.
    pub fn nulls_match(mut self, nulls_match: bool) -> Self {
        self.operation.nulls_match = nulls_match;
        self
    }

    /// Sets when a side is broadcast, which makes the output's scheme [`StoredScheme::None`]. By
    /// default that is decided from an estimate of each side's size as Arrow arrays.
    pub fn broadcast(mut self, broadcast: Broadcast) -> Self {
        self.operation.broadcast = broadcast;
        self
    }
}

impl Join {
    fn rule(&self, partitioning: Partitioning) -> JoinRule {
        JoinRule::new(self.kind, partitioning)
            .with_right_on(self.right_keys.clone())
            .with_nulls_match(self.nulls_match)
            .with_broadcast(self.broadcast)
    }

    /// Discovers both sides, so that each pair of keys agrees on its Hive type and its INT96 unit.
    /// Returns each dataset with the indices of its keys.
    fn discover_sides(
        &self,
        job: &JobSpec,
        context: &Context,
    ) -> Result<[(Dataset, Vec<usize>); 2]> {
        let of_right = match self.kind {
            JoinKind::Semi | JoinKind::Anti => Selection::of(&self.right_keys),
            _ => Selection::All,
        };
        let discover = |[left, right]: &[HiveRules; 2]| -> Result<_> {
            let left = Dataset::discover(context, &job.inputs[0], left, &[], Selection::All)?;
            Ok((left, Dataset::discover(context, &job.inputs[1], right, &[], of_right.clone())?))
        };
        let mut rules = [job.hive.clone(), job.hive.clone()];
        let (mut left, mut right) = discover(&rules)?;
        let left_keys = indices_of(job.partitioning.on(), &left.columns.schema)?;
        let right_keys = indices_of(&self.right_keys, &right.columns.schema)?;
        let changed = left_keys.iter().zip(&right_keys).filter(|&(&key, &partner)| {
            crate::dataset::unify_hive_keys([(&left, key), (&right, partner)], &mut rules)
        });
        if changed.count() > 0 {
            (left, right) = discover(&rules)?;
        }
        for (&key, &partner) in left_keys.iter().zip(&right_keys) {
            match (left.has_distant_int96(key), right.has_distant_int96(partner)) {
                (true, false) => right = right.with_distant_int96(context, partner)?,
                (false, true) => left = left.with_distant_int96(context, key)?,
                _ => {}
            }
        }
        Ok([(left, left_keys), (right, right_keys)])
    }
}

impl OperatorFactory for Join {
    fn plan(&self, job: &JobSpec, context: &Context) -> Result<Plan> {
        let rule = self.rule(single_partition(&job.partitioning)?);
        let [(mut left, left_keys), (mut right, right_keys)] = self.discover_sides(job, context)?;
        left.keep_stored_types(job.format, job.partitioning.on());
        right.keep_stored_types(job.format, &self.right_keys);
        let (lhs, rhs) = (&left.columns, &right.columns);
        let result_of = |left: &SchemaRef, right: &SchemaRef| -> Result<SchemaRef> {
            let join = ops::Join::new(context, left.clone(), right.clone(), &rule)?;
            Ok(join.results().schema().clone())
        };
        let results =
            [result_of(&lhs.schema, &rhs.schema)?, result_of(&lhs.carried, &rhs.carried)?];

        let from_left = (0..lhs.declared.len()).map(|at| Some((lhs, at)));
        let payload = (0..rhs.declared.len()).filter(|at| !right_keys.contains(at));
        let origins = Vec::from_iter(from_left.chain(payload.map(|at| Some((rhs, at)))));
        let mut columns = derived::columns(results, &origins);
        // A full join takes key values from both sides, so a key keeps its Parquet type only if the
        // right side's key also came from Parquet with the same Arrow type.
        for (&at, &partner) in left_keys.iter().zip(&right_keys) {
            let is_same_type = rhs.declared[partner].is_some()
                && rhs.schema.field(partner).data_type() == lhs.schema.field(at).data_type();
            columns.declared[at].take_if(|_| self.kind == JoinKind::Full && !is_same_type);
        }
        let scheme = StoredScheme::of(&job.partitioning, &lhs.schema)?;
        Ok(Plan { columns, scheme, datasets: vec![left, right] })
    }

    fn start(&self, job: &JobSpec, ranks: &Communicator, plan: &Plan) -> Result<RunningOperator> {
        let [left, right] = [0, 1].map(|side| &plan.datasets[side]);
        let rule = self.rule(job.partitioning.clone()).with_sizes(left.bytes, right.bytes);
        let [left, right] = [left, right].map(|side| side.columns.carried.clone());
        let join = ops::Join::across(ranks, JOB_ID, left, right, &rule)?;
        let broadcasts = join.broadcast_side().is_some();
        Ok(RunningOperator { broadcasts, ..RunningOperator::new(join) })
    }
}
