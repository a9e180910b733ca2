//! Which partition a row goes to, and who owns each partition.

use std::fmt;

use arrow_schema::Schema;

use crate::{Error, Result};

/// The number of a partition, from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId(pub u32);

impl PartitionId {
    /// The number, for indexing.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A top-level column of a schema.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Column {
    /// The one column of this name.
    Name(String),
    /// The column at this position, from zero.
    Index(usize),
}

impl Column {
    /// The column's position in a schema.
    pub fn index_in(&self, schema: &Schema) -> Result<usize> {
        let fields = schema.fields();
        let mut matches = (0..fields.len()).filter(|&index| match self {
            Column::Name(name) => fields[index].name() == name,
            Column::Index(wanted) => index == *wanted,
        });
        match (matches.next(), matches.next()) {
            (Some(index), None) => Ok(index),
            (Some(index), Some(_)) => {
                Err(Error::AmbiguousColumn { name: fields[index].name().clone() })
            }
            (None, _) => Err(Error::UnknownColumn {
                column: self.clone(),
                columns: fields.iter().map(|field| field.name().clone()).collect(),
            }),
        }
    }
}

impl From<&str> for Column {
    fn from(name: &str) -> Self {
        Column::Name(name.to_owned())
    }
}

impl From<String> for Column {
    fn from(name: String) -> Self {
        Column::Name(name)
    }
}

impl From<usize> for Column {
    fn from(index: usize) -> Self {
        Column::Index(index)
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Column::Name(name) => write!(f, "{name:?}"),
            Column::Index(index) => index.fmt(f),
        }
    }
}

/// How partitions are shared out among their owners.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ownership {
    /// Partition `p` belongs to owner `p % owners`.
    #[default]
    RoundRobin,
    /// Partition `p` belongs to owner `p * owners / partitions`.
    Contiguous,
}

/// The rule that gives each row a partition. It is checked when a partitioner is made from it.
///
/// ```
/// use gpushuffle_partition::{Ownership, PartitionId, Partitioning};
///
/// let rule = Partitioning::hash(["user", "day"], 8).with_seed(7).with_owners(2);
/// let rule = rule.with_ownership(Ownership::Contiguous);
/// assert_eq!(rule.owner_of(PartitionId(5)), 1);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partitioning {
    pub(crate) keys: Vec<Column>,
    pub(crate) seed: u32,
    pub(crate) partitions: usize,
    pub(crate) owners: usize,
    ownership: Ownership,
    needs_keys: bool,
}

impl Partitioning {
    /// The most partitions there can be.
    pub const MAX_PARTITIONS: usize = 1 << 20;

    /// Sends each row where cuDF's `hash_partition` would.
    pub fn hash(keys: impl IntoIterator<Item = impl Into<Column>>, partitions: usize) -> Self {
        Partitioning {
            keys: keys.into_iter().map(Into::into).collect(),
            seed: 0,
            partitions,
            owners: 1,
            ownership: Ownership::default(),
            needs_keys: true,
        }
    }

    /// Keeps all rows in one partition, to pack a table as it is.
    pub fn single() -> Self {
        Partitioning { needs_keys: false, ..Self::hash([0; 0], 1) }
    }

    /// Sets the hash's seed. The default is 0.
    pub fn with_seed(self, seed: u32) -> Self {
        Partitioning { seed, ..self }
    }

    /// Packs each owner's partitions apart, so that they can be sent and freed alone. The default
    /// is one owner. A shuffler sets this to its number of ranks.
    pub fn with_owners(self, owners: usize) -> Self {
        Partitioning { owners, ..self }
    }

    /// Sets how partitions are shared out among owners or ranks. The default is round-robin.
    pub fn with_ownership(self, ownership: Ownership) -> Self {
        Partitioning { ownership, ..self }
    }

    /// How partitions are shared out.
    pub fn ownership(&self) -> Ownership {
        self.ownership
    }

    /// The columns that are hashed.
    pub fn keys(&self) -> &[Column] {
        &self.keys
    }

    /// The hash's seed.
    pub fn seed(&self) -> u32 {
        self.seed
    }

    /// How many partitions there are.
    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// The owner of a partition, from zero.
    pub fn owner_of(&self, partition: PartitionId) -> usize {
        match self.ownership {
            Ownership::RoundRobin => partition.index() % self.owners.max(1),
            Ownership::Contiguous => partition.index() * self.owners / self.partitions.max(1),
        }
    }

    /// The partitions of one owner, in order.
    pub fn owned_by(&self, owner: usize) -> impl ExactSizeIterator<Item = PartitionId> + use<> {
        let Partitioning { partitions, owners, .. } = *self;
        let first_of = |owner: usize| (owner * partitions).div_ceil(owners);
        let ids = match self.ownership {
            _ if owner >= owners => (0..0).step_by(1),
            Ownership::RoundRobin => (owner..partitions).step_by(owners),
            Ownership::Contiguous => (first_of(owner)..first_of(owner + 1)).step_by(1),
        };
        ids.map(|id| PartitionId(id as u32))
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self {
            _ if !(1..=Self::MAX_PARTITIONS).contains(&self.partitions) => {
                Err(Error::PartitionCount { count: self.partitions })
            }
            _ if self.needs_keys && self.keys.is_empty() => Err(Error::NoKeys),
            _ if self.owners == 0 => Err(Error::NoOwners),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_partition_has_exactly_one_owner() {
        for ownership in [Ownership::RoundRobin, Ownership::Contiguous] {
            for (partitions, owners) in [(1, 1), (1, 4), (3, 7), (7, 3), (64, 8), (100, 7)] {
                let rule = Partitioning::hash([0], partitions)
                    .with_owners(owners)
                    .with_ownership(ownership);
                let mut seen = Vec::new();
                for owner in 0..=owners {
                    assert!(rule.owned_by(owner).all(|id| rule.owner_of(id) == owner));
                    seen.extend(rule.owned_by(owner).map(PartitionId::index));
                }
                seen.sort();
                assert_eq!(seen, Vec::from_iter(0..partitions));
            }
        }
    }
}
