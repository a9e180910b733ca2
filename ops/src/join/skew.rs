//! Takes a key that has too many rows out of a partition, since no hash can split it.
//!
//! Each side's rows of that key all match alike. So one row can stand for them, and only the
//! pairs need one side's pieces to meet every piece of the other.

use std::sync::Arc;

use gpushuffle::{PartitionId, Partitioning, Shuffler, Table};

use super::Side;
use super::matching::Wanted;
use super::partition::Joiner;
use crate::Result;
use crate::compute::{Frame, Index, Numbers};
use crate::kernels::NONE;
use crate::kernels::prefix::Term;
use crate::outputs::{Output, Stream, flat_map};
use crate::pieces::{Share, Stored};

/// One side's rows, by whether they have the key.
struct Divided {
    with_key: Arc<Stored>,
    /// One of those, or no rows if there are none.
    example: Table,
    others: Share,
}

impl Joiner {
    /// Takes out the key of the middle row, which is likely to be the one that has most of them.
    pub(super) fn join_around_hot_key(
        self: &Arc<Self>,
        (side, build): (Side, Arc<Stored>),
        probe: Share,
        level: u32,
    ) -> Result<Stream<Output>> {
        let (engine, keys) = (&self.state.engine, &self.columns.keys[side as usize]);
        let piece = build.middle_piece()?;
        let row = engine.copy_row(&piece, piece.num_rows() / 2)?;
        drop(piece);
        // SAFETY: the frame is of the row's own table.
        let key =
            unsafe { Index::new(engine, (&Frame::new(engine, &row)?, row.schema()), keys, true)? };
        let ours = self.divide(side, build.read(), &key)?;
        drop(build);
        let theirs = self.divide(side.other(), probe.pieces(self.state.piece_bytes()), &key)?;
        let mut sides = [ours, theirs];
        sides.rotate_left(side as usize);
        let [left, right] = sides;

        let mut outputs: Stream<Output> = Box::new(std::iter::empty());
        for (side, own, other) in [(Side::Left, &left, &right), (Side::Right, &right, &left)] {
            if let Some(term) = self.kind.keeps(side) {
                let wanted = Wanted { pairs: false, built: None, probing: Some(term) };
                let built = self.index(side.other(), &other.example)?;
                outputs = Box::new(outputs.chain(self.run(built, own.with_key.read(), wanted)?));
            }
        }
        if self.kind.has_pairs() && self.do_match(&left.example, &right.example)? {
            let pairs = self.every_pair(Side::Left, &left.with_key, &right.with_key, true, None);
            outputs = Box::new(outputs.chain(pairs));
        }
        let (own, others) = (self.clone(), [left.others, right.others]);
        let rest = flat_map(std::iter::once(Ok(others)), move |others| {
            own.join_shares(others, usize::MAX, level + 1)
        });
        Ok(Box::new(outputs.chain(rest)))
    }

    fn divide(&self, side: Side, pieces: Stream<Table>, key: &Index) -> Result<Divided> {
        let (engine, empty) =
            (&self.state.engine, self.shufflers[side as usize].empty_table::<Table>()?);
        let others = Arc::new(Shuffler::new(
            &engine.context,
            empty.schema().clone(),
            &Partitioning::single(),
        )?);
        others.insert(&empty)?;
        let mut example = empty.clone();
        let with_key = pieces.map(|piece| {
            self.state.check()?;
            let piece = piece?;
            let found = self.find(key, side, &piece)?;
            // SAFETY: there is a mark for each row of the piece.
            let rows_where =
                |term| unsafe { engine.take_rows(&piece, &found.select(engine, term)?) };
            others.insert(&rows_where(Term::IsMissing)?)?;
            let own = rows_where(Term::IsFound)?;
            if example.num_rows() == 0 && own.num_rows() > 0 {
                example = engine.copy_row(&own, 0)?;
            }
            Ok(own)
        });
        let with_key = with_key.filter(|own| own.as_ref().map_or(true, |own| own.num_rows() > 0));
        let with_key = Stored::new(&self.state, empty.schema(), with_key)?;
        others.finish_inserting()?;
        Ok(Divided { with_key, example, others: Share::new(&others, PartitionId(0))? })
    }

    fn find(&self, index: &Index, side: Side, table: &Table) -> Result<Numbers> {
        let (engine, keys) = (&self.state.engine, &self.columns.keys[side as usize]);
        // SAFETY: the frame is of the table, and both sides' keys have been given the same types.
        unsafe { index.find(engine, (&Frame::new(engine, table)?, table.schema()), keys, None) }
    }

    /// They do not if a side has no rows, or if the key has a null that matches nothing.
    fn do_match(&self, left: &Table, right: &Table) -> Result<bool> {
        let built = self.index(Side::Left, left)?;
        Ok(right.num_rows() > 0 && self.find(&built.index, Side::Right, right)?.read(0)? != NONE)
    }
}
