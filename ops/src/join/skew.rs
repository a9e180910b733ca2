//! Takes a key that has too many rows out of a partition, since no hash can split it.
//!
//! Each side's rows of that key all match alike. So one row can stand for them, and only the
//! pairs need one side's pieces to meet every piece of the other.

use std::sync::Arc;

use gpushuffle::Table;
use gpushuffle_compute::{HashTable, MatchFilter};

use super::Side;
use super::hash_join::HashJoin;
use super::matching::Emit;
use crate::Result;
use crate::lazy::{LazyIter, LazyRows, flat_map};
use crate::pieces::{PartitionRows, RowQueue, SpillablePieces};

/// One side's rows, split by whether they have the hot key.
struct SplitByKey {
    with_key: Arc<SpillablePieces>,
    /// One of those, or no rows if there are none.
    example: Table,
    others: PartitionRows,
}

impl HashJoin {
    /// Takes out the key of the middle row, which is likely to be the one that has most of them.
    pub(super) fn join_around_hot_key(
        self: &Arc<Self>,
        (side, build): (Side, Arc<SpillablePieces>),
        probe: PartitionRows,
        level: u32,
    ) -> Result<LazyIter<LazyRows>> {
        let (executor, keys) = (&self.state.executor, &self.columns.keys[side as usize]);
        let piece = build.middle_piece()?;
        let row = executor.copy_row(&piece, piece.num_rows() / 2)?;
        drop(piece);
        let key = HashTable::build(executor, &row, keys, true)?;
        let ours = self.split_by_key(side, build.read(), &key)?;
        drop(build);
        let theirs =
            self.split_by_key(side.other(), probe.pieces(self.state.piece_bytes()), &key)?;
        let mut sides = [ours, theirs];
        sides.rotate_left(side as usize);
        let [left, right] = sides;

        let mut result: LazyIter<LazyRows> = Box::new(std::iter::empty());
        for (side, own, other) in [(Side::Left, &left, &right), (Side::Right, &right, &left)] {
            if let Some(filter) = self.kind.emits_unpaired(side) {
                let emit = Emit { pairs: false, build_rows: None, probe_rows: Some(filter) };
                let build = self.build(side.other(), &other.example)?;
                result = Box::new(result.chain(self.probe(build, own.with_key.read(), emit)?));
            }
        }
        if self.kind.has_pairs() && self.examples_match(&left.example, &right.example)? {
            let pairs = self.nested_loop(Side::Left, &left.with_key, &right.with_key, true, None);
            result = Box::new(result.chain(pairs));
        }
        let (this, others) = (self.clone(), [left.others, right.others]);
        let rest = flat_map(std::iter::once(Ok(others)), move |others| {
            this.join_partition(others, usize::MAX, level + 1)
        });
        Ok(Box::new(result.chain(rest)))
    }

    fn split_by_key(
        &self,
        side: Side,
        pieces: LazyIter<Table>,
        key: &Arc<HashTable>,
    ) -> Result<SplitByKey> {
        let (executor, empty) =
            (&self.state.executor, self.shufflers[side as usize].empty_table::<Table>()?);
        let others = RowQueue::new(&self.state, &empty)?;
        let mut example = empty.clone();
        let with_key = pieces.map(|piece| {
            self.state.check()?;
            let piece = piece?;
            let matches = key.probe(&piece, &self.columns.keys[side as usize], None)?;
            let take = |filter| executor.take_rows(&piece, &matches.select(filter)?);
            others.push(&take(MatchFilter::Unmatched)?)?;
            let hot = take(MatchFilter::Matched)?;
            if example.num_rows() == 0 && hot.num_rows() > 0 {
                example = executor.copy_row(&hot, 0)?;
            }
            Ok(hot)
        });
        let with_key = with_key.filter(|hot| hot.as_ref().map_or(true, |hot| hot.num_rows() > 0));
        let with_key = SpillablePieces::new(&self.state, empty.schema(), with_key)?;
        Ok(SplitByKey { with_key, example, others: others.finish()? })
    }

    /// They do not if a side has no rows, or if the key has a null that matches nothing.
    fn examples_match(&self, left: &Table, right: &Table) -> Result<bool> {
        let (hash_table, keys) = (self.build(Side::Left, left)?.hash_table, &self.columns.keys[1]);
        Ok(right.num_rows() > 0 && hash_table.probe(right, keys, None)?.is_matched(0)?)
    }
}
