//! What a [`FileJob`](crate::FileJob) can do with its rows. Each is made through the job's alias,
//! such as [`FileJoin`](crate::FileJoin).

mod derived;
mod group;
mod join;
mod shuffle;
mod stage;

use std::path::PathBuf;

use gpushuffle::{Communicator, Context, Partitioning};

pub use self::group::{Distinct, GroupBy};
pub use self::join::Join;
pub use self::shuffle::Shuffle;
pub(crate) use self::stage::{Outlet, Stage};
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
    fn start(&self, ranks: &Communicator, plan: &Plan) -> Result<Stage>;
}

pub(crate) struct Plan {
    /// One, or a join's left and right.
    pub(crate) tables: Vec<Inputs>,
    /// Those of the output.
    pub(crate) columns: Columns,
    /// Unless a side is broadcast.
    pub(crate) scheme: StoredScheme,
}
