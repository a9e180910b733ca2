//! Reduces one table to a row for each key.

use arrow_schema::{DataType, Field, SchemaRef};
use gpushuffle::Table;
use gpushuffle::memory::Buffer;
use gpushuffle::memory::internal::{NvtxRange, Workers};
use gpushuffle::partition::internal::{RawArray, RawData};

use super::aggregates::{Finish, State};
use crate::compute::types::{decoded, is_category};
use crate::compute::{Engine, Frame, Groups, Numbers, Work, flat};
use crate::kernels::aggregate::{self, Best, Sum};
use crate::kernels::flat::{Flat, Kind};
use crate::{Error, Result};

/// With fewer sums than this, a GPU's threads would mostly wait for each other.
const MIN_SUMS_ON_GPU: usize = 8192;
/// A copy of the sums is worth its merging only if it gets several rows for each.
const MIN_ROWS_PER_SUM: usize = 4;

pub(super) struct Reducer {
    /// The keys' places in both kinds of row.
    pub(super) keys: Vec<usize>,
    /// Rows as they come in.
    pub(super) raw: SchemaRef,
    /// Columns that each group takes from its first row, and then the states.
    pub(super) reduced: SchemaRef,
    pub(super) states: Vec<State>,
    /// The result's columns after the keys. None if it is the reduced rows themselves.
    pub(super) finishes: Option<Vec<Finish>>,
    pub(super) schema: SchemaRef,
}

impl Reducer {
    /// `is_raw` says which kind of rows the table has.
    pub(super) fn reduce(&self, engine: &Engine, table: &Table, is_raw: bool) -> Result<Table> {
        let _range = NvtxRange::new(c"gpushuffle::group_by::reduce");
        let schema = if is_raw { &self.raw } else { &self.reduced };
        assert_eq!(table.schema().fields(), schema.fields());
        let (frame, mut work) = (Frame::new(engine, table)?, engine.work());
        // SAFETY: the frame has the schema, leaders are rows of it, and each state gets its field's type.
        unsafe {
            let Groups { heads, of_row } =
                Groups::new(engine, (&frame, schema), &self.keys, !self.states.is_empty())?;
            let carried = self.carried();
            let columns = frame.columns[..carried].iter().map(|column| work.take(column, &heads));
            let mut columns = columns.collect::<Result<Vec<_>>>()?;
            if let Some(of_row) = &of_row {
                for (at, &state) in (carried..).zip(&self.states) {
                    let source = match state {
                        _ if !is_raw => Some(at),
                        State::Count(column) => column,
                        State::Sum(column) | State::Best { column, .. } => Some(column),
                    };
                    let source =
                        source.map(|at| (&frame.columns[at], schema.field(at).data_type()));
                    columns.push(state.add_up(
                        &mut work,
                        source,
                        is_raw,
                        (&heads, of_row),
                        self.reduced.field(at),
                    )?);
                }
            }
            work.finish(columns, heads.len()).into_table(engine, &self.reduced)
        }
    }

    /// The result, from reduced rows that have each key once.
    pub(super) fn finish(&self, engine: &Engine, table: Table) -> Result<Table> {
        let Some(finishes) = &self.finishes else { return Ok(table) };
        assert_eq!(table.schema().fields(), self.reduced.fields());
        let (frame, mut work, carried) =
            (Frame::new(engine, &table)?, engine.work(), self.carried());
        work.keep(&frame);
        let state = |at: usize| {
            flat(&frame.columns[carried + at], self.reduced.field(carried + at).data_type())
        };
        let mut columns = frame.columns[..carried].to_vec();
        for (finish, field) in finishes.iter().zip(&self.schema.fields()[carried..]) {
            columns.push(match finish {
                Finish::AsItIs(at) => frame.columns[carried + at].clone(),
                Finish::Decoded(at) => {
                    // SAFETY: the state is a column of the frame, and its indices are within its entries.
                    match unsafe { work.look_through(&frame.columns[carried + at])? } {
                        // SAFETY: `look_through` gives rows of those entries.
                        (entries, Some(rows)) => unsafe { work.take(&entries, &rows)? },
                        (plain, None) => plain,
                    }
                }
                Finish::Sum { sum, count, scale, column } => {
                    let counts = count.map_or(0, |at| state(at).values);
                    // SAFETY: the states are columns of the frame.
                    let made = unsafe {
                        finish_sums(
                            &mut work,
                            (state(*sum), counts),
                            *scale,
                            field.data_type(),
                            frame.rows,
                        )?
                    };
                    made.ok_or_else(|| Error::SumOverflow {
                        column: column.clone(),
                        data_type: field.data_type().clone(),
                    })?
                }
            });
        }
        // SAFETY: each column has been made for its field.
        unsafe { work.finish(columns, frame.rows).into_table(engine, &self.schema) }
    }

    /// About what a group's states take.
    pub(super) fn state_bytes(&self) -> usize {
        let states = self.reduced.fields()[self.carried()..].iter();
        states.map(|field| field.data_type().primitive_width().unwrap_or(8)).sum()
    }

    fn carried(&self) -> usize {
        self.reduced.fields().len() - self.states.len()
    }
}

impl State {
    /// This state of each group, from raw values or from other states. Rows need no source to be counted.
    unsafe fn add_up(
        self,
        work: &mut Work<'_>,
        source: Option<(&RawArray, &DataType)>,
        is_raw: bool,
        (heads, of_row): (&Numbers, &Numbers),
        field: &Field,
    ) -> Result<RawArray> {
        let (engine, len, rows) = (work.engine, heads.len(), of_row.len() as u32);
        let mut scratch = engine.work();
        // SAFETY: the caller's promise, and the heads and groups are of the source's table.
        unsafe {
            let (mut array, mut column) = (None, Flat { kind: Kind::Fixed, ..Flat::default() });
            if let Some((source, data_type)) = source {
                let (entries, rows) = array.insert(scratch.look_through(source)?);
                let rows = rows.as_ref().map_or(0, Numbers::address);
                column = Flat { entries: rows, ..flat(entries, decoded(data_type)) };
            }
            if let (State::Best { is_max, .. }, Some((array, entries))) = (self, &array) {
                let best = heads.copy(engine)?;
                let ranks =
                    is_category(field).then(|| Numbers::counting(engine, array.len)).transpose()?;
                if let Some(ranks) = &ranks {
                    column =
                        Flat { values: ranks.address(), kind: Kind::Unsigned, width: 4, ..column };
                }
                let (groups, is_max) = (of_row.address(), is_max.into());
                engine.kernels.run(&Best { column, groups, best: best.address(), rows, is_max })?;
                if let Some((indices, _)) = source.filter(|_| ranks.is_some()) {
                    return work.take(indices, &best);
                }
                let best =
                    entries.as_ref().map_or(Ok(best.clone()), |all| all.gather(engine, &best))?;
                return work.take(array, &best);
            }
            let width = field.data_type().primitive_width().expect("a sum is a number");
            let counts = u32::from(is_raw && matches!(self, State::Count(_)));
            let (group_count, limbs) = (len as u32, width as u32 / 8);
            let sum = Sum {
                column,
                groups: of_row.address(),
                out: 0,
                rows,
                group_count,
                copies: 1,
                limbs,
                counts,
            };
            let data = RawData::Values { address: work.hold(run_sum(engine, sum)?), width };
            Ok(RawArray { len, validity: None, data })
        }
    }
}

/// Adds up in several copies where the groups are few, and then adds up the copies.
unsafe fn run_sum(engine: &Engine, sum: Sum) -> Result<Buffer> {
    let (context, groups) = (&engine.context, sum.group_count.max(1) as usize);
    let wanted = if context.device().is_cpu() {
        Workers::of(context).available()
    } else {
        MIN_SUMS_ON_GPU / groups
    };
    let copies = wanted.min(sum.rows as usize / groups / MIN_ROWS_PER_SUM).max(1) as u32;
    let run = |sum: Sum| -> Result<Buffer> {
        let mut out = context.allocate(groups * (8 * sum.copies * sum.limbs) as usize)?;
        out.fill(0)?;
        // SAFETY: the caller's promise, and there is room for every copy of every sum.
        unsafe { engine.kernels.run(&Sum { out: out.address(), ..sum }) }.map(|()| out)
    };
    let partial = run(Sum { copies, ..sum })?;
    if copies == 1 {
        return Ok(partial);
    }
    let kind =
        if sum.counts == 0 && sum.column.kind == Kind::Float { Kind::Float } else { Kind::Signed };
    let column = Flat { values: partial.address(), kind, width: 8 * sum.limbs, ..Flat::default() };
    run(Sum { column, groups: 0, rows: copies * sum.group_count, counts: 0, ..sum })
}

/// `None` if a sum does not fit the type.
unsafe fn finish_sums(
    work: &mut Work<'_>,
    (sums, counts): (Flat, usize),
    scale: f64,
    data_type: &DataType,
    len: usize,
) -> Result<Option<RawArray>> {
    let sizes: [u128; 2] = match data_type {
        DataType::Int64 => [i64::MAX as u128, 1 << 63],
        DataType::UInt64 => [u64::MAX.into(), 0],
        _ => [10u128.pow(38) - 1; 2],
    };
    let [most, most_negative] = sizes.map(|size| [size as u64, (size >> 64) as u64]);
    let width = data_type.primitive_width().expect("a sum is a number");
    let (out, validity, flag) = (
        work.allocate(len * width)?,
        work.allocate_bits(len)?,
        Numbers::filled(work.engine, 1, 0)?,
    );
    let (overflows, rows) = (flag.address(), len as u32);
    let finish = aggregate::Finish {
        sums,
        counts,
        out,
        validity,
        overflows,
        most,
        most_negative,
        scale,
        rows,
        width: width as u32,
    };
    // SAFETY: the caller vouches for the sums and the counts.
    unsafe { work.engine.kernels.run(&finish)? };
    let array = RawArray {
        len,
        validity: Some(8 * validity),
        data: RawData::Values { address: out, width },
    };
    Ok((*data_type == DataType::Float64 || flag.read(0)? == 0).then_some(array))
}
