//! Finds rows by their keys.

use arrow_schema::Schema;

use super::keys::value_bytes;
use super::{Engine, Frame, Numbers, Prefix};
use crate::Result;
use crate::kernels::flat::Keys;
use crate::kernels::groups::NumberGroups;
use crate::kernels::index::{Enlist, Find, Insert, KeyKernel, LongKeys, Slots};
use crate::kernels::prefix::Term;
use gpushuffle::memory::internal::Workers;

const SLOTS_PER_ROW: usize = 2;
/// A GPU reads this many at once.
const SLOTS_PER_BUCKET: usize = 8;
/// Keys of this mean length keep a whole warp busy.
const LONG_KEY_BYTES: usize = 256;

/// The first row of each key of a frame, which is that key's leader.
pub(crate) struct Index {
    keys: Keys,
    rows: usize,
    slots: Slots,
    has_long_keys: bool,
    /// The slots, and then the flag for repeats.
    memory: Numbers,
    _keys: Frame,
}

/// The rows of each key, as a list at its leader.
pub(crate) struct Members {
    pub(crate) starts: Numbers,
    pub(crate) rows: Numbers,
}

/// The groups of a frame, in the order of their first rows. Null is a key like any other.
pub(crate) struct Groups {
    /// The first row of each.
    pub(crate) heads: Numbers,
    /// The group of each row, if that was asked for.
    pub(crate) of_row: Option<Numbers>,
}

impl Groups {
    /// # Safety
    /// The frame must have the schema's types.
    pub(crate) unsafe fn new(
        engine: &Engine,
        table: (&Frame, &Schema),
        columns: &[usize],
        numbers_rows: bool,
    ) -> Result<Self> {
        // One core does the work of about this many that share a hash table.
        const SHARING_COST: usize = 4;
        let (context, rows) = (&engine.context, table.0.rows);
        // SAFETY: the caller vouches for the types. The leaders are rows, and each array has its size.
        unsafe {
            if context.device().is_cpu() && Workers::of(context).available() <= SHARING_COST {
                let (keys, _memory) = keys_of(engine, table, columns, true)?;
                let (of_row, heads) = (Numbers::new(engine, rows)?, Numbers::new(engine, rows)?);
                let scratch = context.allocate(8 * NumberGroups::most_slots(rows))?;
                let mut pass = NumberGroups {
                    keys,
                    rows,
                    of_row: of_row.address(),
                    heads: heads.address(),
                    slots: scratch.address(),
                    count: 0,
                };
                NumberGroups::run(&mut pass);
                return Ok(Groups { heads: heads.slice(0..pass.count), of_row: Some(of_row) });
            }
            let leaders = Index::new(engine, table, columns, true)?.leaders(engine)?;
            let firsts = Prefix::new(engine, &leaders, Term::IsOwn)?;
            let of_row = numbers_rows.then(|| firsts.sums(engine)?.gather(engine, &leaders));
            Ok(Groups { of_row: of_row.transpose()?, heads: firsts.select(engine)? })
        }
    }
}

/// # Safety
/// The frame must have the schema's types.
unsafe fn keys_of(
    engine: &Engine,
    (frame, schema): (&Frame, &Schema),
    columns: &[usize],
    nulls_match: bool,
) -> Result<(Keys, Frame)> {
    let mut work = engine.work();
    work.keep(frame);
    let arrays =
        columns.iter().map(|&column| (&frame.columns[column], schema.field(column).data_type()));
    // SAFETY: the caller's promise.
    let keys = unsafe { work.keys(arrays, nulls_match)? };
    Ok((keys, work.finish(Vec::new(), 0)))
}

impl Index {
    /// # Safety
    /// The frame must have the schema's types.
    pub(crate) unsafe fn new(
        engine: &Engine,
        table: (&Frame, &Schema),
        columns: &[usize],
        nulls_match: bool,
    ) -> Result<Self> {
        let rows = table.0.rows;
        let count = u32::try_from((SLOTS_PER_ROW * rows + 1).next_multiple_of(SLOTS_PER_BUCKET))
            .expect("pieces are smaller");
        let memory = Numbers::filled(engine, count as usize + 1, u8::MAX)?;
        let row_mask = (rows as u32 + 1).next_power_of_two() - 1;
        let slots = Slots { address: memory.address(), count, row_mask };
        let key_bytes: usize = columns.iter().map(|&own| value_bytes(&table.0.columns[own])).sum();
        let has_long_keys = key_bytes > rows * LONG_KEY_BYTES;
        // SAFETY: the caller's promise, and there are more slots than rows.
        unsafe {
            let (keys, _keys) = keys_of(engine, table, columns, nulls_match)?;
            let index = Index { keys, rows, slots, has_long_keys, memory, _keys };
            let has_repeats = index.repeats().address();
            index.run(engine, Insert { keys, slots, has_repeats, rows }).map(|()| index)
        }
    }

    /// # Safety
    /// The arrays must be as the kernel describes them.
    unsafe fn run(&self, engine: &Engine, kernel: impl KeyKernel) -> Result<()> {
        // SAFETY: both ways have the conditions that the caller vouches for.
        unsafe {
            match self.has_long_keys {
                true => engine.kernels.run(&LongKeys(kernel)),
                false => engine.kernels.run(&kernel),
            }
        }
    }

    /// The leader that each row of another frame matches, or [`NONE`](crate::kernels::NONE). Those leaders' `hits` become zero.
    ///
    /// # Safety
    /// The frame must have the schema's types, and its keys those of the index. There must be a hit
    /// for each row of the index.
    pub(crate) unsafe fn find(
        &self,
        engine: &Engine,
        table: (&Frame, &Schema),
        columns: &[usize],
        hits: Option<&Numbers>,
    ) -> Result<Numbers> {
        // SAFETY: the caller's promise.
        unsafe {
            let (keys, _memory) = keys_of(engine, table, columns, self.keys.nulls_match != 0)?;
            self.run_find(
                engine,
                Find { keys, hits: hits.map_or(0, Numbers::address), ..self.find_of(table.0.rows) },
            )
        }
    }

    /// The leader of each of its own rows. One that can match nothing leads itself.
    pub(crate) fn leaders(&self, engine: &Engine) -> Result<Numbers> {
        // SAFETY: the index keeps its keys.
        unsafe { self.run_find(engine, Find { finds_itself: 1, ..self.find_of(self.rows) }) }
    }

    fn find_of(&self, rows: usize) -> Find {
        let Index { keys, slots, .. } = *self;
        Find { keys, inserted: keys, slots, found: 0, hits: 0, rows: rows as u32, finds_itself: 0 }
    }

    unsafe fn run_find(&self, engine: &Engine, find: Find) -> Result<Numbers> {
        let found = Numbers::new(engine, find.rows as usize)?;
        // SAFETY: the caller's promise.
        unsafe { self.run(engine, Find { found: found.address(), ..find }) }.map(|()| found)
    }

    /// One number, which is not [`NONE`](crate::kernels::NONE) if two rows have one key.
    pub(crate) fn repeats(&self) -> Numbers {
        self.memory.slice(self.slots.count as usize..self.memory.len())
    }

    pub(crate) fn members(&self, engine: &Engine) -> Result<Members> {
        let (leaders, counts) = (self.leaders(engine)?, Numbers::filled(engine, self.rows, 0)?);
        let count = Enlist {
            leaders: leaders.address(),
            counts: counts.address(),
            starts: 0,
            members: 0,
            rows: self.rows,
        };
        // SAFETY: leaders are rows, and the starts leave each the room for its count.
        unsafe {
            engine.kernels.run(&count)?;
            let starts = Prefix::new(engine, &counts, Term::Value)?.sums(engine)?;
            let rows = Numbers::new(engine, self.rows)?;
            engine.kernels.run(&Enlist {
                starts: starts.address(),
                members: rows.address(),
                ..count
            })?;
            Ok(Members { starts, rows })
        }
    }
}
