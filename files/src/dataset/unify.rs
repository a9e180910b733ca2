//! Unifies two schemas into one that holds the rows of both without loss.

use std::sync::Arc;

use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, FieldRef};

use gpushuffle::partition::internal::children;
use gpushuffle_parquet::internal::{positions, view_of, with_children};

/// Why two schemas cannot be unified.
pub(crate) struct Conflict {
    pub(crate) column: String,
    pub(crate) difference: String,
}

/// Unifies two lists of fields. The order, names and metadata come from `left`. The columns named
/// in `keys` will be hashed, so they may differ only in ways that do not change the hash.
pub(crate) fn unify(
    left: &[FieldRef],
    right: &[FieldRef],
    keys: &[String],
) -> Result<Vec<FieldRef>, Conflict> {
    let conflict =
        |field: &Field, difference: String| Conflict { column: field.name().clone(), difference };
    let pairs = pair_up(left, right)
        .map_err(|(field, side)| conflict(field, format!("only the {side} has it")))?;
    let unify = |(a, b): (&FieldRef, &FieldRef)| {
        field(a, b, keys.contains(a.name())).ok_or_else(|| {
            let why = match field(a, b, false) {
                Some(_) => ", and a key's type decides its partition",
                None => "",
            };
            let [first, second] = [a, b].map(|field| describe(field));
            conflict(a, format!("it is {first} in the first and {second} in the second{why}"))
        })
    };
    pairs.into_iter().map(unify).collect()
}

/// Pairs the fields by name. The error is a field without a partner, and the side that it is on.
fn pair_up<'a>(
    left: &'a [FieldRef],
    right: &'a [FieldRef],
) -> Result<Vec<(&'a FieldRef, &'a FieldRef)>, (&'a FieldRef, &'static str)> {
    let pairs = left.iter().zip(positions(left, right));
    let pairs = pairs.map(|(a, at)| at.map(|at| (a, &right[at])).ok_or((a, "first")));
    let pairs = pairs.collect::<Result<_, _>>()?;
    match positions(right, left).iter().position(Option::is_none) {
        Some(extra) => Err((&right[extra], "second")),
        None => Ok(pairs),
    }
}

/// Unifies two fields, or returns `None` if no type holds both.
fn field(a: &Field, b: &Field, is_key: bool) -> Option<FieldRef> {
    let unified = match (a.data_type(), b.data_type()) {
        (DataType::Null, DataType::Null) => a.clone(),
        (DataType::Null, _) => b.clone().with_name(a.name()).with_nullable(true),
        (_, DataType::Null) => a.clone().with_nullable(true),
        _ if extension(a) != extension(b) => return None,
        (x, y) => a.clone().with_data_type(data_type(x, y, is_key)?).with_dict_is_ordered(
            a.dict_is_ordered() == Some(true) && b.dict_is_ordered() == Some(true),
        ),
    };
    let is_nullable = unified.is_nullable() || b.is_nullable();
    Some(Arc::new(unified.with_nullable(is_nullable)))
}

fn data_type(a: &DataType, b: &DataType, is_key: bool) -> Option<DataType> {
    use DataType::*;
    let with_unified = |shape: &DataType, pairs: Vec<(&FieldRef, &FieldRef)>| {
        let fields = pairs.into_iter().map(|(a, b)| field(a, b, is_key));
        Some(with_children(shape, fields.collect::<Option<_>>()?))
    };
    let by_position = |a: &DataType, b: &DataType| {
        let (left, right) = (children(a), children(b));
        with_unified(a, left.iter().zip(&right).collect())
    };
    let names = |of: &DataType| Vec::from_iter(children(of).iter().map(|f| f.name().clone()));
    match (a, b) {
        (Null, other) | (other, Null) => Some(other.clone()),
        (Dictionary(key_a, a), Dictionary(key_b, b)) => {
            let key = wider_number(key_a, key_b).unwrap_or(Int64);
            Some(Dictionary(key.into(), data_type(a, b, is_key)?.into()))
        }
        (Dictionary(_, a), b) => data_type(a, b, is_key),
        (a, Dictionary(_, b)) => data_type(a, b, is_key),
        // The order of a struct's fields is the order in which they are hashed.
        (Struct(_), Struct(_)) if is_key && names(a) != names(b) => None,
        (Struct(left), Struct(right)) => with_unified(a, pair_up(left, right).ok()?),
        (Map(left, is_sorted), Map(right, is_sorted_too)) => {
            let entries = by_position(left.data_type(), right.data_type())?;
            let entries = Field::clone(left).with_data_type(entries);
            Some(Map(Arc::new(entries), *is_sorted && *is_sorted_too))
        }
        (List(_), List(_))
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
        _ => wider_number(a, b).filter(|_| !is_key),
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
