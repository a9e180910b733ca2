//! Joins one partition within the memory limit. The build side is hashed whole if it fits. If not, both
//! sides are partitioned again, and if that does not help, they are joined piece by piece.

use std::sync::Arc;

use gpushuffle::internal::{insert_as_only, packs_in_any_order};
use gpushuffle::{PartitionId, Rows, Shuffler, Table};
use gpushuffle_compute::{GatherMap, HashTable, MatchFilter};
use parking_lot::Mutex;

use super::columns::Columns;
use super::matching::{BuildTable, Emit};
use super::{JoinKind, JoinRule, Side};
use crate::Result;
use crate::batch::Batched;
use crate::lazy::{LazyIter, LazyRows, flat_map};
use crate::pieces::{PartitionRows, SpillablePieces, repartitioner, working_bytes};
use crate::results::{Algorithm, Deliver};
use crate::state::OperatorState;

/// Only keys that are made to collide are split this often. They are then joined piece by piece.
const MAX_LEVELS: u32 = 32;

pub(super) struct HashJoin {
    pub(super) state: Arc<OperatorState>,
    pub(super) kind: JoinKind,
    pub(super) nulls_match: bool,
    pub(super) columns: Columns,
    /// By side.
    pub(super) shufflers: [Arc<Shuffler>; 2],
    broadcast: Option<Side>,
    /// The broadcast side, which every partition probes.
    broadcast_build: Mutex<Option<Result<BuildSide>>>,
    /// For each side, one row of nulls.
    pub(super) null_rows: [Mutex<Option<Table>>; 2],
}

/// The side that hash tables are made of.
#[derive(Clone)]
enum BuildSide {
    Whole(BuildTable),
    InPieces(Side, Arc<SpillablePieces>),
}

impl HashJoin {
    pub(super) fn new(
        state: &Arc<OperatorState>,
        rule: &JoinRule,
        columns: Columns,
        shufflers: [Arc<Shuffler>; 2],
        broadcast: Option<Side>,
    ) -> Self {
        let (kind, nulls_match, state) = (rule.kind, rule.nulls_match, state.clone());
        let (broadcast_build, null_rows) = Default::default();
        HashJoin {
            state,
            kind,
            nulls_match,
            columns,
            shufflers,
            broadcast,
            broadcast_build,
            null_rows,
        }
    }

    /// If the build side needs more than `skewed_above` bytes, the last split has not helped, since a few
    /// keys have most rows.
    pub(super) fn join_partition(
        self: &Arc<Self>,
        [left, right]: [PartitionRows; 2],
        skewed_above: usize,
        level: u32,
    ) -> Result<LazyIter<LazyRows>> {
        let side = build_side(&left, &right);
        let (build, probe) = if side == Side::Left { (left, right) } else { (right, left) };
        let (bytes, budget) = (build.working_bytes(), self.state.piece_bytes());
        let in_cache = HashTable::rows_in_cache(&self.state.executor).unwrap_or(usize::MAX);
        let excess = f64::max(bytes as f64 / budget as f64, build.rows as f64 / in_cache as f64);
        if excess <= 1.0 || bytes > skewed_above {
            return match self.load_build_side(side, build)? {
                BuildSide::InPieces(side, build) if level < MAX_LEVELS => {
                    self.join_around_hot_key((side, build), probe, level)
                }
                build => self.join_to(build, probe),
            };
        }
        let repartition = |side: Side, rows: PartitionRows| -> Result<Arc<Shuffler>> {
            let (keys, ways) = (&self.columns.keys[side as usize], (2.0 * excess) as usize);
            let split =
                repartitioner(self.state.context(), rows.shuffler.schema(), keys, ways, level)?;
            split.insert(&rows.shuffler.empty_table::<Table>()?)?;
            for piece in rows.pieces(budget) {
                self.state.check()?;
                split.insert(&piece?)?;
            }
            split.finish_inserting()?;
            Ok(split)
        };
        let mut splits = [repartition(side, build)?, repartition(side.other(), probe)?];
        splits.rotate_left(side as usize);
        let (this, [left, right]) = (self.clone(), splits);
        Ok(flat_map(left.partitions().map(Ok), move |id| {
            let sides = [PartitionRows::new(&left, id)?, PartitionRows::new(&right, id)?];
            this.join_partition(sides, bytes / 2, level + 1)
        }))
    }

    fn load_build_side(&self, side: Side, partition: PartitionRows) -> Result<BuildSide> {
        let (rows, shuffler) = (partition.rows, partition.shuffler.clone());
        let mut pieces = partition.pieces(self.state.piece_bytes());
        let first = pieces.next().unwrap_or_else(|| Ok(shuffler.empty_table()?))?;
        if first.num_rows() == rows {
            return Ok(BuildSide::Whole(self.build(side, &first)?));
        }
        let pieces = [Ok(first)].into_iter().chain(pieces);
        Ok(BuildSide::InPieces(side, SpillablePieces::new(&self.state, shuffler.schema(), pieces)?))
    }

    fn join_to(
        self: &Arc<Self>,
        build: BuildSide,
        probe: PartitionRows,
    ) -> Result<LazyIter<LazyRows>> {
        let (schema, pairs) = (probe.shuffler.schema().clone(), self.kind.has_pairs());
        let pieces = probe.pieces(self.state.piece_bytes());
        let (BuildSide::Whole(BuildTable { side, .. }) | BuildSide::InPieces(side, _)) = build;
        let [build_rows, probe_rows] =
            [side, side.other()].map(|side| self.kind.emits_unpaired(side));
        match build {
            BuildSide::Whole(build) => {
                self.probe(build, pieces, Emit { pairs, build_rows, probe_rows })
            }
            BuildSide::InPieces(_, build) => {
                // Only a build piece sees all of the other side, so each side is the build side in turn.
                let probe = SpillablePieces::new(&self.state, &schema, pieces)?;
                let first = self.nested_loop(side, &build, &probe, pairs, build_rows);
                let second = self.nested_loop(side.other(), &probe, &build, false, probe_rows);
                Ok(Box::new(first.chain(second)))
            }
        }
    }

    /// Hashes each piece of `outer`, which is of this `side`, and probes it with all of `inner`.
    pub(super) fn nested_loop(
        self: &Arc<Self>,
        side: Side,
        outer: &Arc<SpillablePieces>,
        inner: &Arc<SpillablePieces>,
        pairs: bool,
        build_rows: Option<MatchFilter>,
    ) -> LazyIter<LazyRows> {
        if !pairs && build_rows.is_none() {
            return Box::new(std::iter::empty());
        }
        let (this, inner, emit) =
            (self.clone(), inner.clone(), Emit { pairs, build_rows, probe_rows: None });
        flat_map(outer.read(), move |piece| {
            this.probe(this.build(side, &piece)?, inner.read(), emit)
        })
    }
}

/// The smaller side. The right one wins a near tie, so that sides of one size give the same in every partition.
pub(super) fn build_side(left: &PartitionRows, right: &PartitionRows) -> Side {
    if left.working_bytes() < right.working_bytes() / 6 * 5 { Side::Left } else { Side::Right }
}

impl Algorithm for HashJoin {
    fn inputs(&self) -> usize {
        2
    }

    fn insert<'a>(&'a self, side: usize, rows: Rows<'_>, deliver: Deliver<'a, '_>) -> Result<()> {
        let (state, input) = (&self.state, &self.columns.inputs[side]);
        input.with_checked(state, rows, |rows| {
            input.insert(state, rows, |rows| deliver(&self.shufflers[side], rows))
        })
    }

    fn insert_in_order(&self, side: usize, rows: Rows<'_>) -> Result<()> {
        self.insert(side, rows, &|shuffler, own| {
            // Larger partitions are read in pieces, which needs their parts.
            let max_bytes = self.state.piece_bytes() / 2 * shuffler.partitions().len();
            let fits =
                |table: &Table| working_bytes(table.num_rows(), table.num_bytes()) <= max_bytes;
            match own {
                Rows::Table(table) if table.num_rows() == rows.num_rows() && fits(table) => {
                    Ok(insert_as_only(shuffler, own)?)
                }
                _ => Ok(shuffler.insert(own)?),
            }
        })
    }

    fn packs_in_any_order(&self, side: usize) -> bool {
        packs_in_any_order(&self.shufflers[side])
    }

    fn partition_result(
        self: Arc<Self>,
        id: PartitionId,
        position: usize,
    ) -> Result<LazyIter<LazyRows>> {
        let rows = |side: Side, id| PartitionRows::new(&self.shufflers[side as usize], id);
        let Some(small) = self.broadcast else {
            return self.join_partition(
                [rows(Side::Left, id)?, rows(Side::Right, id)?],
                usize::MAX,
                0,
            );
        };
        let load = || self.load_build_side(small, rows(small, PartitionId(0))?);
        let build = self.broadcast_build.lock().get_or_insert_with(load).clone()?;
        self.join_to(build, rows(small.other(), PartitionId(position as u32))?)
    }

    fn batched(self: Arc<Self>) -> Option<Arc<dyn Batched>> {
        self.broadcast.is_none().then_some(self)
    }

    fn empty_result(&self) -> Result<Table> {
        let [left, right] =
            self.shufflers.each_ref().map(|shuffler| shuffler.empty_table::<Table>());
        let none = GatherMap::empty(&self.state.executor)?;
        self.gather(Side::Left, (&left?, Some(&none)), Some((&right?, &none)), usize::MAX)
    }
}
