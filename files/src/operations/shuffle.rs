//! The shuffle of files, which repartitions rows without changing them.

use std::path::Path;

use gpushuffle::partition::Scheme;
use gpushuffle::{Communicator, Context, Partitioning, Shuffler};

use super::{JobSpec, OperatorFactory, Plan, RunningOperator};
use crate::barriers::JOB_ID;
use crate::dataset::{Dataset, Input, Selection};
use crate::{Error, FileJob, FileShuffle, Result, StoredScheme};

/// The operation of a [`FileShuffle`].
pub struct Shuffle(());

/// A count of partitions that suits [this much input](FileJob::input_bytes): one for each 128 MiB.
pub fn partitions_for(input_bytes: u64) -> usize {
    input_bytes.div_ceil(128 << 20).clamp(1, Partitioning::MAX_PARTITIONS as u64) as usize
}

impl FileShuffle {
    /// `inputs` are files, directories or glob patterns, taken in the order given and in sorted
    /// order within each. `out` is made if it is missing. Round-robin counts the rows of all the inputs.
    pub fn new(
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        out: impl AsRef<Path>,
        partitioning: Partitioning,
    ) -> Self {
        FileJob::with_operation(Shuffle(()), vec![Input::of(inputs)], partitioning, out.as_ref())
    }
}

impl OperatorFactory for Shuffle {
    fn plan(&self, job: &JobSpec, context: &Context) -> Result<Plan> {
        let rule = &job.partitioning;
        let hashed = if matches!(rule.scheme(), Scheme::Hash(_)) { rule.on() } else { &[] };
        let mut dataset =
            Dataset::discover(context, &job.inputs[0], &job.input_rules, hashed, Selection::All)?;
        dataset.keep_stored_types(job.output.format, rule.on());
        Plan::with_same_columns(dataset, rule)
    }

    fn start(&self, job: &JobSpec, ranks: &Communicator, plan: &Plan) -> Result<RunningOperator> {
        let mut rule = job.partitioning.clone();
        if let StoredScheme::RoundRobin { start } = plan.scheme {
            if plan.datasets[0].stream.is_some() && ranks.size() > 1 {
                let reason = "round-robin over several ranks needs their row counts, which streams do not give";
                return Err(Error::InvalidInputOption { reason: reason.to_owned() });
            }
            let split = plan.datasets[0].split_for_rank(ranks.rank().index(), ranks.size());
            rule = rule.starting_at(u64::from(start) + split.rows.start);
        }
        let shuffler = Shuffler::across(ranks, JOB_ID, plan.columns.carried.clone(), &rule)?;
        Ok(RunningOperator { keeps_every_row: true, ..RunningOperator::new(shuffler) })
    }
}
