//! A rank: the number of one of a job's processes or threads.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One of the processes or threads of a job, numbered from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rank(pub u32);

impl Rank {
    /// The rank that the others join.
    pub const ROOT: Rank = Rank(0);

    /// The number, for indexing.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub(crate) fn all(size: usize) -> impl Iterator<Item = Rank> + Clone {
        (0..size as u32).map(Rank)
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
