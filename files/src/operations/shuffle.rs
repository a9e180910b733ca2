//! The job that only moves rows.

use std::path::{Path, PathBuf};

use gpushuffle::partition::Scheme;
use gpushuffle::{Communicator, Context, Partitioning, Shuffler};

use super::{Plan, Started, Steps};
use crate::barriers::JOB_ID;
use crate::dataset::{HiveRules, Inputs, Selection, owned};
use crate::{FileJob, FileShuffle, Format, Result, StoredScheme};

/// What a [`FileShuffle`] does.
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
        FileJob::of(Shuffle { inputs: owned(inputs), partitioning }, out.as_ref())
    }
}

impl Steps for Shuffle {
    fn partitioning(&self) -> &Partitioning {
        &self.partitioning
    }

    fn inputs(&self) -> Vec<&[PathBuf]> {
        vec![&self.inputs]
    }

    fn plan(&self, context: &Context, hive: &HiveRules, format: Format) -> Result<Plan> {
        let rule = &self.partitioning;
        let hashed = if matches!(rule.scheme(), Scheme::Hash(_)) { rule.on() } else { &[] };
        let mut inputs = Inputs::find(context, &self.inputs, hive, hashed, Selection::All)?;
        if format.is_encoded_on_device() {
            inputs.carry_as_stored(rule.on());
        }
        let scheme = StoredScheme::of(rule, &inputs.columns.schema)?;
        Ok(Plan { columns: inputs.columns.clone(), scheme, tables: vec![inputs] })
    }

    fn start(&self, ranks: &Communicator, plan: &Plan) -> Result<Started> {
        let mut rule = self.partitioning.clone();
        if let StoredScheme::RoundRobin { start } = plan.scheme {
            let share = plan.tables[0].share_of(ranks.rank().index(), ranks.size());
            rule = rule.starting_at(u64::from(start) + share.rows.start);
        }
        let shuffler = Shuffler::across(ranks, JOB_ID, plan.columns.carried.clone(), &rule)?;
        Ok(Started { keeps_every_row: true, ..Started::new(shuffler) })
    }
}
