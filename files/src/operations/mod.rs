//! What a [`FileJob`](crate::FileJob) can do with its rows. Each is made through the job's alias,
//! such as [`FileJoin`](crate::FileJoin).

mod derived;
mod group;
mod join;
mod shuffle;

use std::path::PathBuf;

use gpushuffle::{Communicator, Context, Partitioning};
use gpushuffle_ops::Operator;

pub use self::group::{Distinct, GroupBy};
pub use self::join::Join;
pub use self::shuffle::Shuffle;
use crate::dataset::{HiveRules, Inputs};
use crate::{Format, Result, StoredScheme};
use gpushuffle_parquet::internal::Columns;

/// One of this module's types, for code that takes any job.
#[expect(private_bounds, reason = "that seals it")]
pub trait Operation: Steps + Send + Sync {}

impl Operation for Shuffle {}
impl Operation for Join {}
impl Operation for GroupBy {}
impl Operation for Distinct {}

pub(crate) trait Steps {
    fn partitioning(&self) -> &Partitioning;

    /// The paths of each of its tables.
    fn inputs(&self) -> Vec<&[PathBuf]>;

    /// Looks at the files, without the other ranks.
    fn plan(&self, context: &Context, hive: &HiveRules, format: Format) -> Result<Plan>;

    /// Every rank calls this, or none does.
    fn start(&self, ranks: &Communicator, plan: &Plan) -> Result<Started>;
}

pub(crate) struct Plan {
    /// One, or a join's left and right.
    pub(crate) tables: Vec<Inputs>,
    /// Those of the output.
    pub(crate) columns: Columns,
    /// Unless a side is broadcast.
    pub(crate) scheme: StoredScheme,
}

/// The operator that stands between a job's readers and its writers.
pub(crate) struct Started {
    pub(crate) operator: Box<dyn Operator>,
    /// Whether the rows that come out are those that went in.
    pub(crate) keeps_every_row: bool,
    /// Whether a side of a join goes to every rank, so that the result is not partitioned by its keys.
    pub(crate) broadcasts: bool,
}

impl Started {
    fn new(operator: impl Operator + 'static) -> Self {
        Started { operator: Box::new(operator), keeps_every_row: false, broadcasts: false }
    }
}
