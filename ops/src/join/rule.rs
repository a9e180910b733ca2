//! A join's options, and the choice of the side to broadcast.

use std::fmt;

use gpushuffle::Partitioning;
use gpushuffle::partition::Column;
use gpushuffle_compute::MatchFilter;

use crate::{Error, Result};

/// Which rows a join gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinKind {
    /// Every pair of rows that match.
    Inner,
    /// Those, and each left row that matches none, with nulls.
    Left,
    /// Those, and each right row that matches none too.
    Full,
    /// Each left row that matches any, once.
    Semi,
    /// Each left row that matches none.
    Anti,
    /// Every pair of rows that match, and each right row that matches none, with nulls.
    Right,
}

/// One of a join's two inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The one whose columns come first.
    Left,
    /// The other.
    Right,
}

/// Whether every rank gets all of one side, so that the other need not move. With fewer partitions
/// than ranks it has to move anyway, and neither is broadcast.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Broadcast {
    /// If the [sizes](JoinRule::with_sizes) say that a side is small.
    #[default]
    Auto,
    /// Both sides are shuffled.
    Never,
    /// The left side is. Only an inner and a right join allow that.
    Left,
    /// The right side is. Any but a right or a full join allows that.
    Right,
}

impl From<Side> for Broadcast {
    fn from(side: Side) -> Self {
        if side == Side::Left { Broadcast::Left } else { Broadcast::Right }
    }
}

/// A join's kind, keys and partitions. It is checked when a [`Join`](crate::Join) is made from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinRule {
    pub(super) kind: JoinKind,
    pub(super) partitioning: Partitioning,
    pub(super) right_keys: Option<Vec<Column>>,
    pub(super) nulls_match: bool,
    pub(super) suffix: String,
    broadcast: Broadcast,
    sizes: Option<[usize; 2]>,
}

impl JoinRule {
    /// The most bytes that are broadcast by size.
    pub const MAX_BROADCAST_BYTES: usize = 32 << 20;

    /// `partitioning` is a hash of the left keys, and gives the result its partitions.
    pub fn new(how: JoinKind, partitioning: Partitioning) -> Self {
        let (right_keys, nulls_match, broadcast, sizes) = Default::default();
        let suffix = "_right".to_owned();
        JoinRule { kind: how, partitioning, right_keys, nulls_match, suffix, broadcast, sizes }
    }

    /// Names the right side's keys. By default they are given as the left's are.
    pub fn with_right_on(self, keys: impl IntoIterator<Item = impl Into<Column>>) -> Self {
        JoinRule { right_keys: Some(keys.into_iter().map(Into::into).collect()), ..self }
    }

    /// Whether a null key matches a null. By default a row with any null key matches nothing.
    pub fn with_nulls_match(self, nulls_match: bool) -> Self {
        JoinRule { nulls_match, ..self }
    }

    /// Sets what is added to the name of a right column if the left side has that name. The default is
    /// `_right`. With an empty suffix, such a column is an error.
    pub fn with_suffix(self, suffix: impl Into<String>) -> Self {
        JoinRule { suffix: suffix.into(), ..self }
    }

    /// Says when a side is broadcast.
    pub fn with_broadcast(self, broadcast: Broadcast) -> Self {
        JoinRule { broadcast, ..self }
    }

    /// Estimates each side's bytes over all ranks, alike on every rank. A side is then broadcast if
    /// it is at most [`JoinRule::MAX_BROADCAST_BYTES`], and all its copies are a quarter of the other or less.
    pub fn with_sizes(self, left_bytes: usize, right_bytes: usize) -> Self {
        JoinRule { sizes: Some([left_bytes, right_bytes]), ..self }
    }

    pub(super) fn side_to_broadcast(&self, ranks: usize) -> Result<Option<Side>> {
        let can_broadcast = |side: Side| self.kind.emits_unpaired(side).is_none();
        let asked =
            [Side::Left, Side::Right].into_iter().find(|&side| self.broadcast == side.into());
        match (asked, self.sizes) {
            (Some(side), _) if !can_broadcast(side) => {
                Err(Error::CannotBroadcast { side, kind: self.kind })
            }
            _ if self.partitioning.partitions() < ranks => Ok(None),
            (Some(side), _) => Ok(Some(side)),
            (None, Some(sizes)) if self.broadcast == Broadcast::Auto => {
                Ok([Side::Right, Side::Left].into_iter().find(|&side| {
                    let (own, other) = (sizes[side as usize], sizes[side.other() as usize]);
                    can_broadcast(side)
                        && own <= Self::MAX_BROADCAST_BYTES
                        && 4 * own * ranks <= other
                }))
            }
            _ => Ok(None),
        }
    }
}

impl JoinKind {
    pub(super) fn has_pairs(self) -> bool {
        !matches!(self, JoinKind::Semi | JoinKind::Anti)
    }

    /// Which rows of a side the result has once, without a row of the other side.
    pub(super) fn emits_unpaired(self, side: Side) -> Option<MatchFilter> {
        match (self, side) {
            (JoinKind::Semi, Side::Left) => Some(MatchFilter::Matched),
            (JoinKind::Left | JoinKind::Anti, Side::Left)
            | (JoinKind::Right, Side::Right)
            | (JoinKind::Full, _) => Some(MatchFilter::Unmatched),
            _ => None,
        }
    }
}

impl Side {
    pub(super) fn other(self) -> Side {
        if self == Side::Left { Side::Right } else { Side::Left }
    }
}

impl fmt::Display for JoinKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Side::Left { "left" } else { "right" })
    }
}
