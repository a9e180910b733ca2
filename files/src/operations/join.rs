//! The job that joins two sets of files.

use std::path::{Path, PathBuf};

use arrow_schema::SchemaRef;
use gpushuffle::partition::Column;
use gpushuffle::{Communicator, Context, Partitioning};
use gpushuffle_ops::{self as ops, Broadcast, JoinKind, JoinRule};

use super::derived::{self, for_schema_only, places};
use super::{Plan, Started, Steps};
use crate::barriers::JOB_ID;
use crate::dataset::{HiveRules, Inputs, Selection, owned};
use crate::{FileJob, FileJoin, Format, Result, StoredScheme};

/// What a [`FileJoin`] does.
pub struct Join {
    left: Vec<PathBuf>,
    right: Vec<PathBuf>,
    kind: JoinKind,
    partitioning: Partitioning,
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
        let join = Join {
            left: owned(left),
            right: owned(right),
            kind: how,
            right_keys: partitioning.on().to_vec(),
            partitioning,
            nulls_match: false,
            broadcast: Broadcast::default(),
        };
        FileJob::of(join, out.as_ref())
    }

    /// Names the right side's keys. By default they are given as the left's are.
    pub fn right_on(mut self, keys: impl IntoIterator<Item = impl Into<Column>>) -> Self {
        self.operation.right_keys = keys.into_iter().map(Into::into).collect();
        self
    }

    /// Whether a null key matches a null. By default a row with any null key matches nothing.
    pub fn nulls_match(mut self, nulls_match: bool) -> Self {
        self.operation.nulls_match = nulls_match;
        self
    }

    /// When a side is broadcast, which makes the output's scheme [`StoredScheme::None`]. By default
    /// that goes by an estimate of each side's size as Arrow.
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

    /// With the places of their keys.
    fn find_sides(&self, context: &Context, hive: &HiveRules) -> Result<[(Inputs, Vec<usize>); 2]> {
        let right_columns = match self.kind {
            JoinKind::Semi | JoinKind::Anti => Selection::of(&self.right_keys),
            _ => Selection::All,
        };
        let find = |[ours, theirs]: &[HiveRules; 2]| -> Result<_> {
            let left = Inputs::find(context, &self.left, ours, &[], Selection::All)?;
            Ok((left, Inputs::find(context, &self.right, theirs, &[], right_columns.clone())?))
        };
        let mut rules = [hive.clone(), hive.clone()];
        let (mut left, mut right) = find(&rules)?;
        let left_keys = places(self.partitioning.on(), &left.columns.schema)?;
        let right_keys = places(&self.right_keys, &right.columns.schema)?;
        let changed = left_keys.iter().zip(&right_keys).filter(|&(&ours, &theirs)| {
            crate::dataset::as_one_hive_column([(&left, ours), (&right, theirs)], &mut rules)
        });
        if changed.count() > 0 {
            (left, right) = find(&rules)?;
        }
        for (&ours, &theirs) in left_keys.iter().zip(&right_keys) {
            match (left.has_distant_int96(ours), right.has_distant_int96(theirs)) {
                (true, false) => right = right.with_distant_int96(context, theirs)?,
                (false, true) => left = left.with_distant_int96(context, ours)?,
                _ => {}
            }
        }
        Ok([(left, left_keys), (right, right_keys)])
    }
}

impl Steps for Join {
    fn partitioning(&self) -> &Partitioning {
        &self.partitioning
    }

    fn inputs(&self) -> Vec<&[PathBuf]> {
        vec![&self.left, &self.right]
    }

    fn plan(&self, context: &Context, hive: &HiveRules, format: Format) -> Result<Plan> {
        let rule = self.rule(for_schema_only(&self.partitioning)?);
        let [(mut left, left_keys), (mut right, right_keys)] = self.find_sides(context, hive)?;
        if format.is_encoded_on_device() {
            left.carry_as_stored(self.partitioning.on());
            right.carry_as_stored(&self.right_keys);
        }
        let (ours, theirs) = (&left.columns, &right.columns);
        let result_of = |left: &SchemaRef, right: &SchemaRef| -> Result<SchemaRef> {
            Ok(ops::Join::new(context, left.clone(), right.clone(), &rule)?
                .results()
                .schema()
                .clone())
        };
        let results =
            [result_of(&ours.schema, &theirs.schema)?, result_of(&ours.carried, &theirs.carried)?];

        let own = (0..ours.declared.len()).map(|at| Some((ours, at)));
        let payload = (0..theirs.declared.len()).filter(|at| !right_keys.contains(at));
        let origins = Vec::from_iter(own.chain(payload.map(|at| Some((theirs, at)))));
        let mut columns = derived::columns(results, &origins);
        // A full join's keys come from both sides, so Parquet must have held both.
        for (&at, &partner) in left_keys.iter().zip(&right_keys) {
            let has_held = theirs.declared[partner].is_some()
                && theirs.schema.field(partner).data_type() == ours.schema.field(at).data_type();
            columns.declared[at].take_if(|_| self.kind == JoinKind::Full && !has_held);
        }
        let scheme = StoredScheme::of(&self.partitioning, &ours.schema)?;
        Ok(Plan { columns, scheme, tables: vec![left, right] })
    }

    fn start(&self, ranks: &Communicator, plan: &Plan) -> Result<Started> {
        let [left, right] = [0, 1].map(|side| &plan.tables[side]);
        let rule = self.rule(self.partitioning.clone()).with_sizes(left.bytes, right.bytes);
        let [left, right] = [left, right].map(|side| side.columns.carried.clone());
        let join = ops::Join::across(ranks, JOB_ID, left, right, &rule)?;
        Ok(Started { broadcasts: join.broadcast_side().is_some(), ..Started::new(join) })
    }
}
