//! Unifies two schemas into one that holds the rows of both without loss.

use std::sync::Arc;

use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, FieldRef, TimeUnit};

use gpushuffle::partition::internal::children;
use gpushuffle_parquet::internal::{positions, view_of, with_children};

/// Why two schemas cannot be unified.
pub(crate) struct Conflict {
    pub(crate) column: String,
    pub(crate) difference: String,
}

/// Which differences between two schemas are allowed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unifier<'a> {
    /// The columns that will be hashed. They may differ only in ways that do not change the hash,
    /// unless `is_union` is set.
    pub(crate) keys: &'a [String],
    /// Whether to allow missing fields, and widening that holds only some values exactly.
    /// `convert_batch` checks each of those values.
    pub(crate) is_union: bool,
}

/// How far two types may differ. Each allows what the one before it does.
#[derive(Clone, Copy, PartialEq)]
enum Leeway {
    SameHash,
    SameValues,
    Union,
}

/// Two fields of the same name. Either may be missing.
type Pair<'a> = (Option<&'a FieldRef>, Option<&'a FieldRef>);

impl Unifier<'_> {
    /// Unifies two lists of fields. The order, names and metadata come from `left`, and the fields
    /// that only `right` has come last.
    pub(crate) fn unify(
        self,
        left: &[FieldRef],
        right: &[FieldRef],
    ) -> Result<Vec<FieldRef>, Conflict> {
        let unify = |pair: Pair<'_>| {
            let column = pair.0.or(pair.1).expect("a pair has a field").name();
            let leeway = match self.is_union {
                true => Leeway::Union,
                false if self.keys.contains(column) => Leeway::SameHash,
                false => Leeway::SameValues,
            };
            let conflict = || Conflict { column: column.clone(), difference: difference(pair) };
            paired(pair, leeway).ok_or_else(conflict)
        };
        pair_up(left, right).into_iter().map(unify).collect()
    }
}

/// Says how two fields that could not be unified differ, and what would allow that.
fn difference(pair: Pair<'_>) -> String {
    let what = match pair {
        (Some(a), Some(b)) => {
            format!("it is {} in the first and {} in the second", describe(a), describe(b))
        }
        (Some(_), None) => "only the first has it".to_owned(),
        (None, _) => "only the second has it".to_owned(),
    };
    let advice = match [Leeway::SameValues, Leeway::Union].map(|leeway| paired(pair, leeway)) {
        [Some(_), _] => {
            ", and a key's type decides its partition: pass --union-by-name to hash it as one type"
        }
        [_, Some(_)] => ": pass --union-by-name to read both",
        _ => ": leave it out with --columns",
    };
    what + advice
}

/// Pairs the fields by name.
fn pair_up<'a>(left: &'a [FieldRef], right: &'a [FieldRef]) -> Vec<Pair<'a>> {
    let of_left = left.iter().zip(positions(left, right));
    let only_right = right.iter().zip(positions(right, left)).filter(|(_, at)| at.is_none());
    let of_left = of_left.map(|(a, at)| (Some(a), at.map(|at| &right[at])));
    of_left.chain(only_right.map(|(b, _)| (None, Some(b)))).collect()
}

fn paired(pair: Pair<'_>, leeway: Leeway) -> Option<FieldRef> {
    match pair {
        (Some(a), Some(b)) => field(a, b, leeway),
        (a, b) if leeway == Leeway::Union => {
            a.or(b).map(|only| Arc::new(Field::clone(only).with_nullable(true)))
        }
        _ => None,
    }
}

/// Unifies two fields, or returns `None` if no type holds both.
fn field(a: &Field, b: &Field, leeway: Leeway) -> Option<FieldRef> {
    let unified = match (a.data_type(), b.data_type()) {
        (DataType::Null, DataType::Null) => a.clone(),
        (DataType::Null, _) => b.clone().with_name(a.name()).with_nullable(true),
        (_, DataType::Null) => a.clone().with_nullable(true),
        _ if extension(a) != extension(b) => return None,
        (x, y) => a.clone().with_data_type(data_type(x, y, leeway)?).with_dict_is_ordered(
            a.dict_is_ordered() == Some(true) && b.dict_is_ordered() == Some(true),
        ),
    };
    let is_nullable = unified.is_nullable() || b.is_nullable();
    Some(Arc::new(unified.with_nullable(is_nullable)))
}

fn data_type(a: &DataType, b: &DataType, leeway: Leeway) -> Option<DataType> {
    use DataType::*;
    let with_unified = |shape: &DataType, pairs: Vec<Pair<'_>>| {
        let fields = pairs.into_iter().map(|pair| paired(pair, leeway));
        Some(with_children(shape, fields.collect::<Option<_>>()?))
    };
    let by_position = |a: &DataType, b: &DataType| {
        let (left, right) = (children(a), children(b));
        with_unified(a, left.iter().map(Some).zip(right.iter().map(Some)).collect())
    };
    let names = |of: &DataType| Vec::from_iter(children(of).iter().map(|f| f.name().clone()));
    match (a, b) {
        (Null, other) | (other, Null) => Some(other.clone()),
        (Dictionary(key_a, a), Dictionary(key_b, b)) => {
            let key = wider_number(key_a, key_b).unwrap_or(Int64);
            Some(Dictionary(key.into(), data_type(a, b, leeway)?.into()))
        }
        (Dictionary(_, a), b) => data_type(a, b, leeway),
        (a, Dictionary(_, b)) => data_type(a, b, leeway),
        // The order of a struct's fields is the order in which they are hashed.
        (Struct(_), Struct(_)) if leeway == Leeway::SameHash && names(a) != names(b) => None,
        (Struct(left), Struct(right)) => with_unified(a, pair_up(left, right)),
        (Map(left, is_sorted), Map(right, is_sorted_too)) => {
            let entries = by_position(left.data_type(), right.data_type())?;
            let entries = Field::clone(left).with_data_type(entries);
            Some(Map(Arc::new(entries), *is_sorted && *is_sorted_too))
        }
        (List(_), LargeList(_)) => Some(LargeList(children(&by_position(a, b)?).remove(0))),
        (List(_) | LargeList(_), List(_))
        | (LargeList(_), LargeList(_))
        | (ListView(_), ListView(_))
        | (LargeListView(_), LargeListView(_))
        | (RunEndEncoded(..), RunEndEncoded(..)) => by_position(a, b),
        (FixedSizeList(_, left), FixedSizeList(_, right)) if left == right => by_position(a, b),
        (Union(left, mode), Union(right, right_mode))
            if mode == right_mode
                && names(a) == names(b)
                && left.iter().map(|(id, _)| id).eq(right.iter().map(|(id, _)| id)) =>
        {
            by_position(a, b)
        }
        _ if a == b => Some(a.clone()),
        _ if view_of(a).is_some() && view_of(a) == view_of(b) => {
            let large = [a, b].into_iter().find(|t| matches!(t, LargeUtf8 | LargeBinary));
            large.cloned().or(view_of(a))
        }
        _ => match leeway {
            Leeway::SameHash => None,
            Leeway::SameValues => wider_number(a, b),
            Leeway::Union => wider_number(a, b).or_else(|| wider_if_values_fit(a, b)),
        },
    }
}

/// A double for an integer and a float, or the finer unit of two times.
fn wider_if_values_fit(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let finer = |x: &TimeUnit, y: &TimeUnit| Some(if x < y { b } else { a }.clone());
    match (a, b) {
        (Timestamp(x, zone), Timestamp(y, other_zone)) if zone == other_zone => finer(x, y),
        (Duration(x), Duration(y)) | (Time32(x) | Time64(x), Time32(y) | Time64(y)) => finer(x, y),
        _ if (a.is_integer() && b.is_floating()) || (a.is_floating() && b.is_integer()) => {
            Some(Float64)
        }
        _ => None,
    }
}

/// The narrowest integer type that holds both, or the wider of two floats.
fn wider_number(a: &DataType, b: &DataType) -> Option<DataType> {
    let (width_a, width_b) = (a.primitive_width()?, b.primitive_width()?);
    let both = |is_kind: fn(&DataType) -> bool| is_kind(a) && is_kind(b);
    if both(DataType::is_floating)
        || both(DataType::is_signed_integer)
        || both(DataType::is_unsigned_integer)
    {
        return Some(if width_a < width_b { b } else { a }.clone());
    }
    let as_signed = |t: &DataType, width| if t.is_signed_integer() { width } else { 2 * width };
    let width = Some(as_signed(a, width_a).max(as_signed(b, width_b)));
    let mut signed = [DataType::Int16, DataType::Int32, DataType::Int64].into_iter();
    signed.find(|t| t.primitive_width() == width && both(DataType::is_integer))
}

/// The name and parameters of a field's extension type. Writers may omit either or leave it empty,
/// so both give an empty string.
fn extension(field: &Field) -> [&str; 2] {
    [EXTENSION_TYPE_NAME_KEY, EXTENSION_TYPE_METADATA_KEY]
        .map(|key| field.metadata().get(key).map_or("", String::as_str))
}

fn describe(field: &Field) -> String {
    match extension(field) {
        ["", _] => field.data_type().to_string(),
        [name, parameters] => format!("{name}{parameters} over {}", field.data_type()),
    }
}
