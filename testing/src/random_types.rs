//! Seeded random types and schemas.

use std::sync::Arc;

use arrow_schema::DataType::{self, *};
use arrow_schema::{Field, IntervalUnit, Schema, SchemaRef, TimeUnit, UnionMode};
use fastrand::Rng;

/// Which types to draw from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kinds {
    /// All that Arrow has.
    Any,
    /// Those that the `cudf` hash takes.
    CudfKeys,
    /// Those that Spark's hash takes.
    SparkKeys,
}

/// Every flat type that can be a key.
pub fn key_types() -> Vec<DataType> {
    let mut types = vec![Null, Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
    types.extend([Float16, Float32, Float64, Date32, Date64, Duration(TimeUnit::Millisecond)]);
    types.extend([Time32(TimeUnit::Second), Time64(TimeUnit::Nanosecond)]);
    types.push(Timestamp(TimeUnit::Microsecond, Some("+02:00".into())));
    types.extend([Decimal32(9, 2), Decimal64(18, 0), Decimal128(38, 4), Decimal256(76, 10)]);
    types.extend([1, 3, 4, 6, 12, 16, 24, 37].map(FixedSizeBinary));
    types.extend([Utf8, LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView]);
    types
}

fn flat_types(kinds: Kinds) -> Vec<DataType> {
    let mut types = key_types();
    match kinds {
        Kinds::Any => {
            use IntervalUnit::*;
            types.extend([YearMonth, DayTime, MonthDayNano].map(Interval));
        }
        Kinds::CudfKeys => {}
        Kinds::SparkKeys => {
            types.retain(|kind| !kind.is_unsigned_integer() && !kind.is_temporal());
            types.retain(|kind| !matches!(kind, Float16 | Decimal256(..)));
            let units = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond];
            types.extend(units.map(|unit| Timestamp(unit, None)));
            types.extend([
                Date32,
                Decimal128(18, 2),
                Decimal128(19, 0),
                Decimal256(9, 0),
                Decimal256(38, 3),
            ]);
        }
    }
    types
}

/// A type that is nested up to `depth` deep.
pub fn data_type(rng: &mut Rng, kinds: Kinds, depth: usize) -> DataType {
    let choice = rng.usize(
        ..if depth == 0 {
            12
        } else if kinds == Kinds::Any {
            26
        } else {
            24
        },
    );
    let field = |rng: &mut Rng, name: &str| {
        let data_type = data_type(rng, kinds, depth - 1);
        Arc::new(field_of(rng, name, data_type))
    };
    let one_of =
        |rng: &mut Rng, types: &[DataType]| rng.choice(types).expect("there are types").clone();
    match choice {
        0..2 => Utf8,
        2..4 => Boolean,
        4..12 => one_of(rng, &flat_types(kinds)),
        12..14 => List(field(rng, "item")),
        14 => LargeList(field(rng, "element")),
        15..18 => Struct((0..rng.usize(..4)).map(|n| field(rng, &format!("f{n}"))).collect()),
        18 => {
            let pair = vec![Arc::new(Field::new("key", Utf8, false)), field(rng, "value")];
            Map(Arc::new(Field::new("entries", Struct(pair.into()), false)), false)
        }
        19 => FixedSizeList(field(rng, "item"), rng.i32(0..4)),
        20 if rng.bool() => ListView(field(rng, "item")),
        20 => LargeListView(field(rng, "item")),
        21..23 => {
            let index = one_of(rng, &[Int8, UInt8, Int16, UInt16, Int32, UInt32, Int64, UInt64]);
            Dictionary(Box::new(index), Box::new(data_type(rng, kinds, depth - 1)))
        }
        23 => {
            let ends = Field::new("run_ends", one_of(rng, &[Int32, Int64]), false);
            RunEndEncoded(
                ends.into(),
                Field::new("values", data_type(rng, kinds, depth - 1), true).into(),
            )
        }
        _ => {
            let member = |id: i8| {
                (5 * id + 2, Field::new("", data_type(rng, kinds, depth - 1), true).into())
            };
            let mode = if choice == 24 { UnionMode::Sparse } else { UnionMode::Dense };
            Union((0..3).rev().map(member).collect(), mode)
        }
    }
}

fn field_of(rng: &mut Rng, name: &str, data_type: DataType) -> Field {
    let has_hidden_nulls =
        matches!(data_type, Null | Dictionary(..) | RunEndEncoded(..) | Union(..));
    Field::new(name, data_type, has_hidden_nulls || rng.usize(..4) > 0)
}

/// `keys` columns that can be keys of the `cudf` hash, followed by `payload` columns of any type.
pub fn schema(rng: &mut Rng, keys: usize, payload: usize) -> SchemaRef {
    schema_of(rng, Kinds::CudfKeys, keys, payload)
}

/// As [`schema`], with keys drawn from `kinds`. Half of the schemas have only flat keys.
pub fn schema_of(rng: &mut Rng, kinds: Kinds, keys: usize, payload: usize) -> SchemaRef {
    let key_depth = if rng.bool() { 0 } else { 3 };
    let column = |index| {
        let data_type = match index < keys {
            true => data_type(rng, kinds, key_depth),
            false => data_type(rng, Kinds::Any, 2),
        };
        field_of(rng, &format!("c{index}"), data_type)
    };
    Arc::new(Schema::new((0..keys + payload).map(column).collect::<Vec<_>>()))
}
