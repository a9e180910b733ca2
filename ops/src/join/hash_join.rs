//! Brings one partition of a join down to tables that fit: whole, split again, or piece by piece.

use std::sync::Arc;

use gpushuffle::internal::packs_in_any_order;
use gpushuffle::{PartitionId, Rows, Shuffler, Table};
use parking_lot::Mutex;

use super::columns::Columns;
use super::matching::{Built, Wanted};
use super::{JoinKind, JoinRule, Side};
use crate::Result;
use crate::compute::Frame;
use crate::kernels::prefix::Term;
use crate::outputs::{Output, Stream, flat_map};
use crate::pieces::{Share, Stored, splitter};
use crate::results::{Algorithm, Deliver};
use crate::state::OperatorState;

/// A row's slots and its key. A GPU's hash tables are several times faster in its second-level cache.
const CACHE_BYTES_PER_ROW: usize = 16;

/// Only keys that are made to collide get this deep, and their pieces are then matched in pairs.
const MAX_LEVELS: u32 = 32;

pub(super) struct Joiner {
    pub(super) state: Arc<OperatorState>,
    pub(super) kind: JoinKind,
    pub(super) nulls_match: bool,
    pub(super) columns: Columns,
    /// By side.
    pub(super) shufflers: [Arc<Shuffler>; 2],
    pub(super) broadcast: Option<Side>,
    broadcast_build: Mutex<Option<Result<Build>>>,
    /// For each side, a null of each column.
    pub(super) nulls: [Mutex<Option<Arc<[Frame]>>>; 2],
}

/// The side that hash tables are made of.
#[derive(Clone)]
enum Build {
    Whole(Arc<Built>),
    InPieces(Side, Arc<Stored>),
}

impl Joiner {
    pub(super) fn new(
        state: &Arc<OperatorState>,
        rule: &JoinRule,
        columns: Columns,
        shufflers: [Arc<Shuffler>; 2],
        broadcast: Option<Side>,
    ) -> Self {
        let (kind, nulls_match, state) = (rule.kind, rule.nulls_match, state.clone());
        let (broadcast_build, nulls) = Default::default();
        Joiner { state, kind, nulls_match, columns, shufflers, broadcast, broadcast_build, nulls }
    }

    /// `limit` is the cost above which splitting has not helped, since a few keys have most rows.
    pub(super) fn join_shares(
        self: &Arc<Self>,
        [left, right]: [Share; 2],
        limit: usize,
        level: u32,
    ) -> Result<Stream<Output>> {
        let (side, build, probe) = match left.cost() < right.cost() {
            true => (Side::Left, left, right),
            false => (Side::Right, right, left),
        };
        let (cost, budget) = (build.cost(), self.state.piece_bytes());
        let cache =
            self.state.engine.context.device().gpu_info().map_or(usize::MAX, |gpu| gpu.cache_bytes);
        let excess = f64::max(
            cost as f64 / budget as f64,
            (build.rows * CACHE_BYTES_PER_ROW) as f64 / cache as f64,
        );
        if excess <= 1.0 || cost > limit {
            return match self.build(side, build)? {
                Build::InPieces(side, build) if level < MAX_LEVELS => {
                    self.join_around_hot_key((side, build), probe, level)
                }
                build => self.probe(build, probe),
            };
        }
        let split = |side: Side, share: Share| -> Result<Arc<Shuffler>> {
            let (keys, ways) = (&self.columns.keys[side as usize], (2.0 * excess) as usize);
            let splitter = splitter(&self.state, share.shuffler.schema(), keys, ways, level)?;
            splitter.insert(&share.shuffler.empty_table::<Table>()?)?;
            share.pieces(budget).try_for_each(|piece| {
                self.state.check().and_then(|()| Ok(splitter.insert(&piece?)?))
            })?;
            splitter.finish_inserting()?;
            Ok(splitter)
        };
        let (own, mut splitters) =
            (self.clone(), [split(side, build)?, split(side.other(), probe)?]);
        splitters.rotate_left(side as usize);
        Ok(flat_map(splitters[0].partitions().map(Ok), move |id| {
            own.join_shares(
                [Share::new(&splitters[0], id)?, Share::new(&splitters[1], id)?],
                cost / 2,
                level + 1,
            )
        }))
    }

    fn build(&self, side: Side, share: Share) -> Result<Build> {
        let (rows, shuffler) = (share.rows, share.shuffler.clone());
        let mut pieces = share.pieces(self.state.piece_bytes());
        let first = pieces.next().unwrap_or_else(|| Ok(shuffler.empty_table()?))?;
        Ok(match first.num_rows() == rows {
            true => Build::Whole(self.index(side, &first)?),
            false => Build::InPieces(
                side,
                Stored::new(&self.state, shuffler.schema(), [Ok(first)].into_iter().chain(pieces))?,
            ),
        })
    }

    fn probe(self: &Arc<Self>, build: Build, probe: Share) -> Result<Stream<Output>> {
        let (kind, schema) = (self.kind, probe.shuffler.schema().clone());
        let (pieces, pairs) = (probe.pieces(self.state.piece_bytes()), kind.has_pairs());
        let (side, build) = match build {
            Build::Whole(built) => {
                let wanted = Wanted {
                    pairs,
                    built: kind.keeps(built.side),
                    probing: kind.keeps(built.side.other()),
                };
                return self.run(built, pieces, wanted);
            }
            Build::InPieces(side, build) => (side, build),
        };
        // Only the side that a table is made of learns which of its rows match in any piece of the other.
        let probe = Stored::new(&self.state, &schema, pieces)?;
        let from_build = self.every_pair(side, &build, &probe, pairs, kind.keeps(side));
        let other = side.other();
        Ok(Box::new(from_build.chain(self.every_pair(
            other,
            &probe,
            &build,
            false,
            kind.keeps(other),
        ))))
    }

    /// Matches each piece of `outer` with all of `inner`, and gives those of its rows that `keeps` picks.
    pub(super) fn every_pair(
        self: &Arc<Self>,
        side: Side,
        outer: &Arc<Stored>,
        inner: &Arc<Stored>,
        pairs: bool,
        keeps: Option<Term>,
    ) -> Stream<Output> {
        if !pairs && keeps.is_none() {
            return Box::new(std::iter::empty());
        }
        let (own, inner, wanted) =
            (self.clone(), inner.clone(), Wanted { pairs, built: keeps, probing: None });
        flat_map(outer.read(), move |piece| own.run(own.index(side, &piece)?, inner.read(), wanted))
    }
}

impl Algorithm for Joiner {
    fn inputs(&self) -> usize {
        2
    }

    fn insert<'a>(&'a self, side: usize, rows: Rows<'_>, deliver: Deliver<'a, '_>) -> Result<()> {
        let (state, input) = (&self.state, &self.columns.inputs[side]);
        // SAFETY: it is given admitted rows.
        input.admit(state, rows, |rows| unsafe {
            input.insert(state, rows, |rows| deliver(&self.shufflers[side], rows))
        })
    }

    fn packs_in_any_order(&self, side: usize) -> bool {
        packs_in_any_order(&self.shufflers[side])
    }

    fn outputs(self: Arc<Self>, id: PartitionId, place: usize) -> Result<Stream<Output>> {
        let share = |side: Side, id| Share::new(&self.shufflers[side as usize], id);
        let Some(small) = self.broadcast else {
            return self.join_shares(
                [share(Side::Left, id)?, share(Side::Right, id)?],
                usize::MAX,
                0,
            );
        };
        let new = || self.build(small, share(small, PartitionId(0))?);
        let build = self.broadcast_build.lock().get_or_insert_with(new).clone()?;
        self.probe(build, share(small.other(), PartitionId(place as u32))?)
    }

    fn no_rows(&self) -> Result<Table> {
        self.no_pairs()
    }
}
