//! Matches pieces of one side against a hash table of the other, and makes the result's rows.

use std::sync::Arc;

use gpushuffle::Table;
use gpushuffle::memory::internal::NvtxRange;
use gpushuffle::partition::internal::raw_columns;
use parking_lot::Mutex;

use super::Side;
use super::partition::Joiner;
use crate::Result;
use crate::compute::{Frame, Index, Members, Numbers, Prefix};
use crate::kernels::NONE;
use crate::kernels::gather::{Expand, Lists};
use crate::kernels::prefix::Term;
use crate::outputs::{Output, Stream, flat_map, later, row_bytes};

/// Rows of one side.
struct Piece {
    side: Side,
    frame: Frame,
    row_bytes: f64,
}

/// A piece with a hash table of its keys.
pub(super) struct Built {
    pub(super) side: Side,
    piece: Arc<Piece>,
    pub(super) index: Index,
    /// Made only if a key repeats.
    members: Mutex<Option<Arc<Members>>>,
}

/// What comes out of a run: pairs, and rows of either side on their own.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) pairs: bool,
    pub(super) built: Option<Term>,
    pub(super) probing: Option<Term>,
}

impl Joiner {
    fn piece(&self, side: Side, table: &Table) -> Result<Arc<Piece>> {
        assert_eq!(table.schema().fields(), self.columns.inputs[side as usize].schema.fields());
        Ok(Arc::new(Piece {
            side,
            frame: Frame::new(&self.state.engine, table)?,
            row_bytes: row_bytes(table),
        }))
    }

    pub(super) fn index(&self, side: Side, table: &Table) -> Result<Arc<Built>> {
        let _range = NvtxRange::new(c"gpushuffle::join::build");
        let (piece, keys) = (self.piece(side, table)?, &self.columns.keys[side as usize]);
        // SAFETY: the frame is of the table.
        let index = unsafe {
            Index::new(&self.state.engine, (&piece.frame, table.schema()), keys, self.nulls_match)?
        };
        Ok(Arc::new(Built { side, piece, index, members: Mutex::new(None) }))
    }

    pub(super) fn run(
        self: &Arc<Self>,
        built: Arc<Built>,
        pieces: Stream<Table>,
        wanted: Wanted,
    ) -> Result<Stream<Output>> {
        let new_hits = |_| Numbers::filled(&self.state.engine, built.piece.frame.rows, u8::MAX);
        let hits = wanted.built.map(new_hits).transpose()?;
        let (own, with, marks) = (self.clone(), built.clone(), hits.clone());
        let outputs =
            flat_map(pieces, move |table| own.match_piece(&with, &table, marks.as_ref(), wanted));
        let Some((term, hits)) = wanted.built.zip(hits) else { return Ok(outputs) };
        let own = self.clone();
        Ok(Box::new(outputs.chain(later(move || {
            let engine = &own.state.engine;
            // SAFETY: leaders are rows of the piece, and there is a hit for each of those.
            let by_row = unsafe { hits.gather(engine, &built.index.leaders(engine)?)? };
            own.alone(built.piece.clone(), &by_row, term)
        }))))
    }

    fn match_piece(
        self: &Arc<Self>,
        built: &Arc<Built>,
        table: &Table,
        hits: Option<&Numbers>,
        wanted: Wanted,
    ) -> Result<Stream<Output>> {
        let _range = NvtxRange::new(c"gpushuffle::join::probe");
        self.state.check()?;
        let piece = self.piece(built.side.other(), table)?;
        let keys = &self.columns.keys[piece.side as usize];
        // SAFETY: both sides' keys have been given the same types, and the hits are for this index.
        let found = unsafe {
            built.index.find(&self.state.engine, (&piece.frame, table.schema()), keys, hits)?
        };
        let pairs = wanted.pairs.then(|| self.pairs(built, &piece, &found));
        let own = self.clone();
        let alone = wanted.probing.map(|term| later(move || own.alone(piece, &found, term)));
        Ok(Box::new(pairs.into_iter().chain(alone.into_iter().flatten())))
    }

    fn pairs(
        self: &Arc<Self>,
        built: &Built,
        probing: &Arc<Piece>,
        found: &Numbers,
    ) -> Result<Output> {
        let engine = &self.state.engine;
        let ([rows, leaders], repeats) = found.select_found(engine, &built.index.repeats())?;
        let (own, pieces) = (self.clone(), [built.piece.clone(), probing.clone()]);
        let row_bytes = built.piece.row_bytes + probing.row_bytes;
        if repeats == NONE {
            return Ok(Output::new(rows.len(), row_bytes, move |range, max_bytes| {
                let chosen = [
                    (&*pieces[0], &leaders.slice(range.clone())),
                    (&*pieces[1], &rows.slice(range)),
                ];
                // SAFETY: these are rows of their pieces.
                unsafe { own.assemble(&chosen, max_bytes) }
            }));
        }
        let members = self.members(built)?;
        let sums = engine.context.allocate(8 * (rows.len() + 1))?;
        // SAFETY: there is a list of members at each leader, and room for the sums.
        let total = unsafe {
            let lengths = Prefix::of_lengths(engine, &leaders, members.starts.address(), 4)?;
            lengths.write(engine, sums.address(), 8)?;
            lengths.total()?
        };
        Ok(Output::new(total, row_bytes, move |range, max_bytes| {
            let (engine, offsets, count) =
                (&own.state.engine, members.starts.address(), range.len());
            let (items, owners) = (Numbers::new(engine, count)?, Numbers::new(engine, count)?);
            let (indices, sums) = (leaders.address(), sums.address());
            let lists = Lists {
                offsets,
                first: 0,
                indices,
                sums,
                count: rows.len(),
                width: 4,
                sum_width: 8,
            };
            let expand = Expand {
                lists,
                skip: range.start,
                count,
                out: items.address(),
                owners: owners.address(),
            };
            // SAFETY: the range is within the total, so each item is a member and each owner a match.
            unsafe {
                engine.kernels.run(&expand)?;
                let chosen = [members.rows.gather(engine, &items)?, rows.gather(engine, &owners)?];
                own.assemble(&[(&pieces[0], &chosen[0]), (&pieces[1], &chosen[1])], max_bytes)
            }
        }))
    }

    fn members(&self, built: &Built) -> Result<Arc<Members>> {
        let mut members = built.members.lock();
        if let Some(members) = &*members {
            return Ok(members.clone());
        }
        Ok(members.insert(Arc::new(built.index.members(&self.state.engine)?)).clone())
    }

    /// The rows of a piece for whose `marks` the term is one.
    fn alone(self: &Arc<Self>, piece: Arc<Piece>, marks: &Numbers, term: Term) -> Result<Output> {
        let (own, rows) = (self.clone(), marks.select(&self.state.engine, term)?);
        let others = self.columns.inputs[piece.side.other() as usize].schema.fields().iter();
        let null_bytes: usize =
            others.map(|field| field.data_type().primitive_width().unwrap_or(8)).sum();
        let row_bytes =
            piece.row_bytes + if self.kind.has_pairs() { null_bytes as f64 } else { 0.0 };
        // SAFETY: there is a mark for each row of the piece.
        Ok(Output::new(rows.len(), row_bytes, move |range, max_bytes| unsafe {
            own.assemble(&[(&piece, &rows.slice(range))], max_bytes)
        }))
    }

    pub(super) fn no_pairs(&self) -> Result<Table> {
        let piece = |side: Side| self.piece(side, &self.shufflers[side as usize].empty_table()?);
        let (left, right, none) =
            (piece(Side::Left)?, piece(Side::Right)?, Numbers::new(&self.state.engine, 0)?);
        // SAFETY: no row is chosen.
        unsafe { self.assemble(&[(&left, &none), (&right, &none)], usize::MAX) }
    }

    /// The result's columns for rows of both sides, or of one with nulls for the other.
    ///
    /// # Safety
    /// The rows must be within their pieces, and equally many.
    unsafe fn assemble(&self, chosen: &[(&Piece, &Numbers)], max_bytes: usize) -> Result<Table> {
        let _range = NvtxRange::new(c"gpushuffle::join::gather");
        let (engine, columns, count) = (&self.state.engine, &self.columns, chosen[0].1.len());
        let of = |side: Side| chosen.iter().find(|(piece, _)| piece.side == side);
        let mut nulls = None;
        if let ([(piece, _)], true) = (chosen, self.kind.has_pairs()) {
            nulls = Some((self.nulls_of(piece.side.other())?, Numbers::filled(engine, count, 0)?));
        }
        let left = (0..columns.inputs[0].schema.fields().len()).map(|column| {
            match columns.keys[0].iter().position(|&key| key == column) {
                Some(key) if of(Side::Left).is_none() => (Side::Right, columns.keys[1][key]),
                _ => (Side::Left, column),
            }
        });
        let sources = left.chain(columns.right_payload.iter().map(|&column| (Side::Right, column)));
        let mut work = engine.work().within(max_bytes);
        // SAFETY: the caller's promise, a null has one row, and each column has its field's type.
        unsafe {
            let arrays = sources.map(|(side, column)| match (of(side), &nulls) {
                (Some((piece, rows)), _) => work.take(&piece.frame.columns[column], rows),
                (None, Some((nulls, zeros))) => work.take(&nulls[column].columns[0], zeros),
                (None, None) => unreachable!("a join without pairs has only left columns"),
            });
            let arrays = arrays.collect::<Result<_>>()?;
            work.finish(arrays, count).into_table(engine, &columns.schema)
        }
    }

    fn nulls_of(&self, side: Side) -> Result<Arc<[Frame]>> {
        let mut nulls = self.nulls[side as usize].lock();
        if let Some(nulls) = &*nulls {
            return Ok(nulls.clone());
        }
        let like = self.shufflers[side as usize].empty_table::<Table>()?;
        let columns = like.schema().fields().iter().zip(raw_columns(&like));
        let made =
            columns.map(|(field, like)| self.state.engine.null_row(field.data_type(), Some(&like)));
        Ok(nulls.insert(made.collect::<Result<_>>()?).clone())
    }
}
