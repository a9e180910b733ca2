//! The state that an aggregate keeps for each group, and how that is computed and merged.

use arrow_schema::DataType::{Decimal128, Decimal256, Float64, Int64};
use arrow_schema::{Field, Schema};
use gpushuffle_partition::internal::{ONE_ORDER_KEY, RawArray, RawData};

use super::RowForm;
use super::groups::Groups;
use super::variance::{moments_array, moments_type};
use crate::Result;
use crate::executor::Arena;
use crate::kernels::flat::{FlatColumn, Kind};
use crate::kernels::moments::Moments;
use crate::types::{decoded, is_ordered_dictionary, retyped};

/// A value for each group, which can be merged with that from later rows of the group. It is one column
/// of the partial rows, and each variant names the raw column that it is computed from.
///
/// Each has an *identity*, which changes nothing when it is merged after other rows: zero for the counts,
/// the sums and the moments, and null for the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Accumulator {
    /// Counts a column's valid values, or without a column all rows.
    Count(Option<usize>),
    /// Raw rows give zero. The counts come from [`Reducer::count_values`](super::Reducer::count_values).
    CountDistinct(usize),
    /// An integer sum is so wide that it cannot overflow.
    Sum(usize),
    Moments(usize),
    MinMax {
        column: usize,
        is_max: bool,
    },
    First(usize),
    /// A struct around the value, which tells a null value from the identity.
    Last(usize),
    List(usize),
}

impl Accumulator {
    pub(super) fn raw_column(self) -> Option<usize> {
        use Accumulator::*;
        match self {
            Count(column) => column,
            CountDistinct(column) | Sum(column) | Moments(column) | MinMax { column, .. } => {
                Some(column)
            }
            First(column) | Last(column) | List(column) => Some(column),
        }
    }

    /// Whether the order in which rows are merged matters.
    pub(super) fn is_ordered(self) -> bool {
        matches!(self, Self::First(_) | Self::Last(_) | Self::List(_))
    }

    /// Its column in the partial rows. With `holds_identity`, that is nullable if the identity is null.
    pub(super) fn field(self, raw: &Schema, holds_identity: bool) -> Field {
        let plain = |column: usize| decoded(raw.field(column).data_type());
        let or_null =
            |field: Field| field.clone().with_nullable(field.is_nullable() || holds_identity);
        match self {
            Self::Count(_) | Self::CountDistinct(_) => Field::new("count", Int64, false),
            Self::Sum(column) if plain(column).is_floating() => Field::new("sum", Float64, false),
            Self::Sum(column) if plain(column).primitive_width() <= Some(8) => {
                Field::new("sum", Decimal128(38, 0), false)
            }
            Self::Sum(_) => Field::new("sum", Decimal256(76, 0), false),
            Self::Moments(_) => Field::new("moments", moments_type(), false),
            Self::MinMax { column, .. } if is_ordered_dictionary(raw.field(column)) => {
                raw.field(column).clone().with_nullable(true)
            }
            Self::MinMax { column, .. } => {
                or_null(retyped(raw.field(column), plain(column).clone()).with_name("best"))
            }
            Self::First(column) => or_null(copy_of(raw.field(column), "first")),
            Self::Last(column) => {
                let value = or_null(copy_of(raw.field(column), "value"));
                Field::new_struct("last", vec![value], holds_identity)
            }
            Self::List(column) => {
                let item = copy_of(raw.field(column), "item").with_nullable(true);
                Field::new_list("list", item, holds_identity)
            }
        }
    }

    /// Its identity for `len` groups if that is zero, and `None` if it is null.
    pub(super) fn zeros(
        self,
        arena: &mut Arena<'_>,
        field: &Field,
        len: usize,
    ) -> Result<Option<RawArray>> {
        Ok(match (self, field.data_type().primitive_width()) {
            (Self::Moments(_), _) => Some(moments_array(len, [arena.allocate_zeros(8 * len)?; 4])),
            (Self::Count(_) | Self::CountDistinct(_) | Self::Sum(_), Some(width)) => {
                Some(RawArray::values(len, arena.allocate_zeros(len * width)?, width))
            }
            _ => None,
        })
    }

    /// Computes its column, which has the type of `field`, from raw values or by merging partial ones.
    ///
    /// # Safety
    /// `source` must be live, and be this accumulator's column and field in a table of that `form`. The
    /// groups must be those of that table, and `field` this accumulator's.
    pub(super) unsafe fn accumulate(
        self,
        arena: &mut Arena<'_>,
        source: Option<(&RawArray, &Field)>,
        (form, groups): (RowForm, &Groups),
        field: &Field,
    ) -> Result<RawArray> {
        let (executor, len, is_raw) = (arena.executor, groups.count(), form == RowForm::Raw);
        let mut scratch = executor.arena(usize::MAX);
        let without_nulls = |data| RawArray { len, validity: None, data };
        // SAFETY: the source is live and has the groups' rows, so the rows that the groups give are within
        // it. The plan has given each accumulator a column of a type that it takes.
        unsafe {
            let Some((array, from)) = source else {
                // Every row is valid, and has no bytes.
                let rows = FlatColumn { kind: Kind::Fixed, ..FlatColumn::default() };
                return Ok(RawArray::values(
                    len,
                    arena.adopt(groups.sum(executor, rows, 8, true)?),
                    8,
                ));
            };
            match self {
                Self::CountDistinct(_) if is_raw => {
                    Ok(RawArray::values(len, arena.allocate_zeros(8 * len)?, 8))
                }
                Self::Count(_) | Self::CountDistinct(_) | Self::Sum(_) => {
                    let (column, _) = scratch.flat_column(array, from.data_type())?;
                    let width = field.data_type().primitive_width().expect("a sum is a number");
                    // Partial counts are merged by adding them up.
                    let sums = groups.sum(
                        executor,
                        column,
                        width,
                        is_raw && matches!(self, Self::Count(_)),
                    )?;
                    Ok(RawArray::values(len, arena.adopt(sums), width))
                }
                Self::Moments(_) if is_raw => {
                    let (column, _) = scratch.flat_column(array, from.data_type())?;
                    arena.moments(groups, column, Moments::default())
                }
                Self::Moments(_) => {
                    arena.moments(groups, FlatColumn::default(), Moments::of(array))
                }
                Self::MinMax { is_max, .. } => {
                    let best = groups.extreme_rows(executor, (array, from), is_max)?;
                    let picked = arena.take(array, &best)?;
                    if is_ordered_dictionary(from) { Ok(picked) } else { arena.decode(&picked) }
                }
                Self::First(_) => arena.take(array, &groups.first_rows),
                Self::Last(_) if is_raw => {
                    let value = arena.take(array, &groups.last_rows(executor, None)?)?;
                    Ok(without_nulls(RawData::Struct(vec![value])))
                }
                Self::Last(_) => arena.take(array, &groups.last_rows(executor, array.validity)?),
                Self::List(_) => {
                    let [rows, offsets] = groups.rows_and_offsets(executor)?;
                    let (offsets, items) = match arena.take(array, &rows)? {
                        // A group's lists now follow each other, so only their offsets need to be merged.
                        RawArray {
                            data: RawData::List { offsets: of_rows, items, .. }, ..
                        } if !is_raw => (arena.gather(of_rows, 4, &offsets)?, items),
                        items => (arena.keep(&offsets), Box::new(items)),
                    };
                    Ok(without_nulls(RawData::List { offsets, width: 4, first: 0, items }))
                }
            }
        }
    }
}

/// The field for copies of a raw column's values. They are never compared, so they need no one order.
pub(super) fn copy_of(field: &Field, name: &str) -> Field {
    let mut copy = field.clone().with_name(name);
    copy.metadata_mut().remove(ONE_ORDER_KEY);
    copy
}
