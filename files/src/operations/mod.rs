//! The operations that a [`FileJob`](crate::FileJob) can run. Each is made through an alias of the
//! job, such as [`FileJoin`](crate::FileJoin).

mod derived;
mod group;
mod join;
pub(crate) mod shuffle;
mod sort;

use gpushuffle::{Communicator, Context, Partitioning, SortKey};
use gpushuffle_ops::{Operator, SortRule};
use gpushuffle_parquet::internal::Columns;

pub use self::group::{Distinct, GroupBy};
pub use self::join::Join;
pub use self::shuffle::Shuffle;
pub use self::sort::Sort;
use crate::barriers::JOB_ID;
use crate::dataset::{Dataset, Input, InputRules};
use crate::output::OutputOptions;
use crate::{Result, StoredKey, StoredScheme};

/// One of this module's types, for code that takes any job.
#[expect(private_bounds, reason = "the private supertrait seals this trait")]
pub trait Operation: OperatorFactory + Send + Sync {}

impl Operation for Shuffle {}
impl Operation for Sort {}
impl Operation for Join {}
impl Operation for GroupBy {}
impl Operation for Distinct {}

/// How an operation plans its inputs and output, and starts its operator.
pub(crate) trait OperatorFactory {
    /// Inspects the input files and works out the output's columns. It does not talk to other
    /// ranks.
    fn plan(&self, job: &JobSpec, context: &Context) -> Result<Plan>;

    /// Starts the operator. This is collective: every rank must call it, or none.
    fn start(&self, job: &JobSpec, ranks: &Communicator, plan: &Plan) -> Result<RunningOperator>;
}

/// The options that every operation plans from.
#[derive(Clone)]
pub(crate) struct JobSpec {
    /// One input, or a join's left and right.
    pub(crate) inputs: Vec<Input>,
    pub(crate) partitioning: Partitioning,
    pub(crate) input_rules: InputRules,
    pub(crate) output: OutputOptions,
}

/// What a job reads, and what it will write.
pub(crate) struct Plan {
    /// One dataset, or a join's left and right.
    pub(crate) datasets: Vec<Dataset>,
    /// The output's columns.
    pub(crate) columns: Columns,
    /// The output's partitioning, unless the operator turns out to broadcast a side of a join.
    pub(crate) scheme: StoredScheme,
    /// Whether this rank has drawn the scheme's seed. All then take that of rank 0.
    pub(crate) has_drawn_seed: bool,
    /// The keys that each partition is sorted by.
    pub(crate) order: Vec<StoredKey>,
    /// The key columns of the one dataset, if a sort reads them before the rows. All ranks do, or none.
    pub(crate) early_keys: Option<Dataset>,
}

impl Plan {
    fn new(datasets: Vec<Dataset>, columns: Columns, scheme: StoredScheme) -> Self {
        Plan {
            datasets,
            columns,
            scheme,
            has_drawn_seed: false,
            order: Vec::new(),
            early_keys: None,
        }
    }

    fn sorted_by(self, keys: &[SortKey]) -> Result<Self> {
        let order = keys.iter().map(|key| StoredKey::of(key, &self.columns.schema));
        Ok(Plan { order: order.collect::<Result<_>>()?, ..self })
    }

    /// Plans an output that has the one input's columns.
    fn with_same_columns(dataset: Dataset, partitioning: &Partitioning) -> Result<Self> {
        let scheme = StoredScheme::of(partitioning, &dataset.columns.schema)?;
        Ok(Plan::of_one(dataset, scheme))
    }

    fn of_one(dataset: Dataset, scheme: StoredScheme) -> Self {
        let columns = dataset.columns.clone();
        Plan::new(vec![dataset], columns, scheme)
    }
}

/// The operator that the readers insert into and the writers extract from.
pub(crate) struct RunningOperator {
    pub(crate) operator: Box<dyn Operator>,
    /// Whether the output has exactly the input's rows, as in a shuffle.
    pub(crate) keeps_every_row: bool,
    /// Whether extracting a partition computes on the device, which takes memory there.
    pub(crate) computes: bool,
    /// Whether a side of a join goes to every rank, so that the result is not partitioned by its keys.
    pub(crate) broadcasts: bool,
}

impl RunningOperator {
    fn new(operator: impl Operator + 'static) -> Self {
        RunningOperator {
            operator: Box::new(operator),
            keeps_every_row: false,
            computes: true,
            broadcasts: false,
        }
    }

    fn sort(ranks: &Communicator, plan: &Plan, rule: &SortRule) -> Result<Self> {
        let sort = gpushuffle_ops::Sort::across(ranks, JOB_ID, plan.columns.carried.clone(), rule)?;
        Ok(RunningOperator { keeps_every_row: true, ..RunningOperator::new(sort) })
    }
}
