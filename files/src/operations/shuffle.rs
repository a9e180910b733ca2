//! The shuffle of files, which repartitions rows without changing them.

use std::path::{Path, PathBuf};

use gpushuffle::partition::Scheme;
use gpushuffle::{Communicator, Context, Partitioning, Shuffler};

use super::{OperatorFactory, Plan, RunningOperator};
use crate::barriers::JOB_ID;
use crate::dataset::{Dataset, HiveRules, Selection, to_paths};
use crate::{FileJob, FileShuffle, Format, Result, StoredScheme};

/// The operation of a [`FileShuffle`].
pub struct Shuffle {
    inputs: Vec<PathBuf>,
    partitioning: Partitioning,
}

impl FileShuffle {
    /// `inputs` are files, directories or glob patterns, taken in the order given and in sorted
    /// order within each. `out` is made if it is missing. Round-robin counts the rows of all the inputs.
    pub fn new(
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        out: impl AsRef<Path>,
        partitioning: Partitioning,
    ) -> Self {
        FileJob::with_operation(Shuffle { inputs: to_paths(inputs), partitioning }, out.as_ref())
    }
}

impl OperatorFactory for Shuffle {
    fn partitioning(&self) -> &Partitioning {
        &self.partitioning
    }

    fn inputs(&self) -> Vec<&[PathBuf]> {
        vec![&self.inputs]
    }

    fn plan(&self, context: &Context, hive: &HiveRules, format: Format) -> Result<Plan> {
        let rule = &self.partitioning;
        let hashed = if matches!(rule.scheme(), Scheme::Hash(_)) { rule.on() } else { &[] };
        let mut dataset = Dataset::discover(context, &self.inputs, hive, hashed, Selection::All)?;
        dataset.keep_stored_types(format, rule.on());
        let scheme = StoredScheme::of(rule, &dataset.columns.schema)?;
        Ok(Plan { columns: dataset.columns.clone(), scheme, datasets: vec![dataset] })
    }

    fn start(&self, ranks: &Communicator, plan: &Plan) -> Result<RunningOperator> {
        let mut rule = self.partitioning.clone();
        if let StoredScheme::RoundRobin { start } = plan.scheme {
            let split = plan.datasets[0].split_for_rank(ranks.rank().index(), ranks.size());
            rule = rule.starting_at(u64::from(start) + split.rows.start);
        }
        let shuffler = Shuffler::across(ranks, JOB_ID, plan.columns.carried.clone(), &rule)?;
        Ok(RunningOperator { keeps_every_row: true, ..RunningOperator::new(shuffler) })
    }
}
