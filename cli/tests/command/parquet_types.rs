//! Parquet types that Arrow has no exact match for, and Arrow types that Parquet has none for.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    IntervalMonthDayNano, IntervalMonthDayNanoType, TimestampMicrosecondType,
};
use arrow_array::{Decimal128Array, RecordBatch, StructArray, new_null_array};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{
    DataType as Arrow, Field, IntervalUnit, Schema, TimeUnit, UnionFields, UnionMode,
};
use gpushuffle_testing::oracle;
use gpushuffle_testing::random::{self, Rng};
use parquet::data_type::{
    ByteArrayType, DataType, FixedLenByteArrayType, Int32Type, Int96, Int96Type,
};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::support::{Scratch, table};

/// Writes `in.parquet`, with a key `k` and a column `v`.
fn write<T: DataType>(scratch: &Scratch, column: &str, values: &[T::T]) {
    let schema =
        parse_message_type(&format!("message schema {{ required int32 k; required {column}; }}"));
    let properties = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::None)
        .set_key_value_metadata(Some(vec![KeyValue::new("origin".into(), "test".to_owned())]));
    let file = File::create(scratch.path("in.parquet")).unwrap();
    let mut writer =
        SerializedFileWriter::new(file, Arc::new(schema.unwrap()), properties.build().into())
            .unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut keys = group.next_column().unwrap().unwrap();
    keys.typed::<Int32Type>().write_batch(&vec![1; values.len()], None, None).unwrap();
    keys.close().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
}

const SHUFFLE: &str = "shuffle in.parquet --on k --partitions 1 --out out --overwrite";

#[test]
fn annotations_metadata_and_bytes_are_kept() {
    let scratch = Scratch::new();
    let check = || {
        scratch.succeeds(SHUFFLE);
        let open =
            |name| SerializedFileReader::new(File::open(scratch.path(name)).unwrap()).unwrap();
        let [input, output] = ["in.parquet", "out/part.0.parquet"].map(open);
        let [before, after] = [&input, &output].map(|file| file.metadata().file_metadata());
        assert_eq!(
            (before.schema(), before.key_value_metadata()),
            (after.schema(), after.key_value_metadata())
        );
        let [before, after] = [input, output].map(|file| {
            let mut pages = file.get_row_group(0).unwrap().get_column_page_reader(1).unwrap();
            pages.next().unwrap().unwrap().buffer().clone()
        });
        assert_eq!(before, after);
    };
    write::<FixedLenByteArrayType>(
        &scratch,
        "fixed_len_byte_array(16) v (UUID)",
        &[vec![7; 16].into()],
    );
    check();
    write::<FixedLenByteArrayType>(
        &scratch,
        "fixed_len_byte_array(12) v (INTERVAL)",
        &[Vec::from_iter(1..13).into()],
    );
    check();
    write::<ByteArrayType>(&scratch, "binary v (JSON)", &["[1]".into()]);
    check();
}

#[test]
fn int96_timestamps_keep_their_value_or_are_refused() {
    const EPOCH_DAY: u32 = 2_440_588;
    const LAST_DAY_OF_9999: u32 = 2_932_896;
    let scratch = Scratch::new();
    let (distant, precise) =
        (Int96::from(vec![0, 0, EPOCH_DAY + LAST_DAY_OF_9999]), Int96::from(vec![5, 0, EPOCH_DAY]));
    write::<Int96Type>(&scratch, "int96 v", &[distant]);
    scratch.succeeds(SHUFFLE);
    let found =
        scratch.read("out/part.0.parquet")["v"].as_primitive::<TimestampMicrosecondType>().value(0);
    assert_eq!(found, i64::from(LAST_DAY_OF_9999) * 86_400_000_000);

    write::<Int96Type>(&scratch, "int96 v", &[precise]);
    scratch.succeeds(SHUFFLE);
    assert_eq!(scratch.read("out/part.0.parquet"), scratch.read("in.parquet"));

    write::<Int96Type>(&scratch, "int96 v", &[distant, precise]);
    scratch.fails(SHUFFLE, r#"column "v" has INT96"#);
}

#[test]
fn an_int96_column_has_one_unit_in_all_files() {
    let scratch = Scratch::new();
    write::<Int96Type>(&scratch, "int96 v", &[Int96::from(vec![3000, 0, 2_440_588])]);
    std::fs::rename(scratch.path("in.parquet"), scratch.path("near.parquet")).unwrap();
    write::<Int96Type>(&scratch, "int96 v", &[Int96::from(vec![0, 0, 3_440_588])]);
    let rows = scratch.read_inputs("near.parquet in.parquet");
    let found = rows["v"].as_primitive::<TimestampMicrosecondType>().values();
    assert_eq!(found[..], [3, 86_400_000_000_000_000]);
}

#[test]
fn int96_keys_have_one_unit_on_both_sides_of_a_join() {
    let (scratch, near) = (Scratch::new(), Int96::from(vec![3000, 0, 2_440_588]));
    write::<Int96Type>(&scratch, "int96 v", &[near]);
    std::fs::rename(scratch.path("in.parquet"), scratch.path("near.parquet")).unwrap();
    write::<Int96Type>(&scratch, "int96 v", &[Int96::from(vec![0, 0, 3_440_588]), near]);
    for sides in ["near.parquet in.parquet", "in.parquet near.parquet"] {
        scratch.succeeds(&format!("join {sides} --on v --partitions 3 --out out --overwrite"));
        let rows = scratch.verified_rows("out");
        assert_eq!(rows["v"].as_primitive::<TimestampMicrosecondType>().values()[..], [3]);
    }
}

#[test]
fn results_have_the_files_types_whatever_they_are_read_as() {
    let scratch = Scratch::new();
    let interval = [14u32, 3, 5000].map(u32::to_le_bytes).concat();
    let writers: [&dyn Fn(); 3] = [
        &|| write::<ByteArrayType>(&scratch, "binary v (STRING)", &["text".into()]),
        &|| write::<ByteArrayType>(&scratch, "binary v (JSON)", &["{}".into()]),
        &|| {
            let column = "fixed_len_byte_array(12) v (INTERVAL)";
            write::<FixedLenByteArrayType>(&scratch, column, &[interval.clone().into()])
        },
    ];
    for write in writers {
        write();
        // The same rows, but with strings whose size is known.
        let input = scratch.read_inputs("in.parquet");
        scratch.write_ipc("in.arrow", &input);
        let cases = [
            ("join in.parquet in.parquet --on k --how left", "v_right"),
            ("distinct in.parquet --on k", "v"),
            ("join in.parquet in.parquet --on v --how full", "v"),
            ("join in.parquet in.arrow --on v", "v"),
            ("join in.arrow in.parquet --on v --how full", "v"),
            ("group-by in.parquet --on v --agg count", "v"),
            ("group-by in.parquet --on k --agg min:v", "min_v"),
        ];
        // An interval cannot be a key, and has no order.
        let is_interval = matches!(input["v"].data_type(), Arrow::Interval(_));
        for &(words, column) in if is_interval { &cases[..2] } else { &cases } {
            for format in ["parquet", "arrow"] {
                scratch.succeeds(&format!(
                    "{words} --partitions 2 --format {format} --out out --overwrite"
                ));
                scratch.succeeds("verify out");
                let found = scratch.read_inputs("out");
                assert_eq!(&found[column], &input["v"], "{words} {format}");
                let extension = |rows: &RecordBatch, name| {
                    rows.schema()
                        .field_with_name(name)
                        .unwrap()
                        .extension_type_name()
                        .map(String::from)
                };
                assert_eq!(extension(&found, column), extension(&input, "v"), "{words} {format}");
            }
        }
    }
}

#[test]
fn a_full_joins_key_suits_parquet_only_if_both_sides_do() {
    let scratch = Scratch::new();
    let dates = table([("v", Arc::new(arrow_array::Date64Array::from(vec![86_400_000])))]);
    scratch.write("held", &dates, 1);
    scratch.write_ipc("other", &dates);
    scratch.fails("join held other --on v --how full --out out", "pass --format arrow");
    for words in ["held held --how full", "held other --how left"] {
        scratch.succeeds(&format!("join {words} --on v --partitions 1 --out out --overwrite"));
        assert_eq!(scratch.verified_rows("out").columns(), dates.columns());
    }
}

#[test]
fn arrow_output_has_the_types_that_the_annotations_mean() {
    let scratch = Scratch::new();
    let interval = [14u32, 3, 5000].map(u32::to_le_bytes).concat();
    write::<FixedLenByteArrayType>(
        &scratch,
        "fixed_len_byte_array(12) v (INTERVAL)",
        &[interval.into()],
    );
    let found =
        scratch.read_inputs("in.parquet")["v"].as_primitive::<IntervalMonthDayNanoType>().value(0);
    assert_eq!(found, IntervalMonthDayNano::new(14, 3, 5_000_000_000));

    // Without statistics, the footer does not say how large the strings are.
    for (annotation, data_type, extension) in [
        ("STRING", Arrow::Utf8, None),
        ("JSON", Arrow::Utf8, Some("arrow.json")),
        ("GEOMETRY", Arrow::Binary, Some("geoarrow.wkb")),
    ] {
        write::<ByteArrayType>(&scratch, &format!("binary v ({annotation})"), &["[1]".into()]);
        let schema = scratch.read_inputs("in.parquet").schema();
        let field = schema.field(1);
        assert_eq!((field.data_type(), field.extension_type_name()), (&data_type, extension));
        assert_eq!(schema.metadata()["origin"], "test");
    }
}

#[test]
fn a_key_whose_parquet_type_changes_keeps_its_arrow_type() {
    let scratch = Scratch::new();
    let values = Vec::from_iter((0..40).map(|n| [vec![0; 19], vec![n]].concat().into()));
    write::<FixedLenByteArrayType>(&scratch, "fixed_len_byte_array(20) v (DECIMAL(10,2))", &values);
    scratch.succeeds("shuffle in.parquet --on v --partitions 3 --out out");
    assert_eq!(scratch.read("out/part.0.parquet")["v"].data_type(), &Arrow::Decimal256(10, 2));
    scratch.succeeds("verify out");
}

#[test]
fn what_parquet_cannot_hold_is_refused_and_arrow_takes_it() {
    let scratch = Scratch::new();
    let item = |data_type| Arc::new(Field::new("item", data_type, true));
    let choices = UnionFields::try_new([3], [item(Arrow::Int8)]).unwrap();
    let dictionary = |values: Arrow| Arrow::Dictionary(Arrow::Int8.into(), values.into());
    let ordered = Field::new("item", dictionary(Arrow::Utf8), true).with_dict_is_ordered(true);
    for data_type in [
        Arrow::Union(choices, UnionMode::Dense),
        Arrow::RunEndEncoded(
            Arc::new(Field::new("run_ends", Arrow::Int32, false)),
            item(Arrow::Int8),
        ),
        Arrow::Interval(IntervalUnit::MonthDayNano),
        Arrow::List(item(Arrow::Interval(IntervalUnit::YearMonth))),
        Arrow::Timestamp(TimeUnit::Second, None),
        Arrow::Time32(TimeUnit::Second),
        Arrow::Date64,
        Arrow::Decimal128(5, -2),
        Arrow::FixedSizeBinary(0),
        Arrow::Struct(Default::default()),
        dictionary(Arrow::Int64),
        Arrow::List(ordered.into()),
    ] {
        let rows = table([("odd one", new_null_array(&data_type, 2))]);
        scratch.write_ipc("in.arrow", &rows);
        let message = scratch
            .fails("shuffle in.arrow --round-robin --partitions 2 --out out", "--format arrow");
        assert!(message.contains(r#"column "odd one""#), "{message}");
        assert_eq!(scratch.read_inputs("in.arrow").schema(), rows.schema());
    }
    scratch.write_ipc("in.arrow", &RecordBatch::new_empty(Schema::empty().into()));
    scratch.fails("shuffle in.arrow --round-robin --partitions 2 --out out", "without columns");
}

#[test]
fn a_decimal_beyond_its_precision_is_not_cut_off() {
    let scratch = Scratch::new();
    let prices = Decimal128Array::from(vec![5, 1 << 40]).with_precision_and_scale(4, 2).unwrap();
    let rows = table([("item", Arc::new(StructArray::from(table([("price", Arc::new(prices))]))))]);
    let shuffle = "shuffle in.arrow --round-robin --partitions 1 --out out";
    scratch.write_ipc("in.arrow", &rows);
    scratch.fails(shuffle, r#"more digits than its precision, which column "item" has"#);
    assert_eq!(scratch.read_inputs("in.arrow"), rows);

    scratch.write_ipc("in.arrow", &rows.slice(0, 1));
    scratch.succeeds(shuffle);
    scratch.assert_round_robin("out", &rows.slice(0, 1), 1);
}

#[test]
fn an_unknown_annotation_leaves_the_stored_type() {
    let scratch = Scratch::new();
    write::<ByteArrayType>(&scratch, "binary v (GEOMETRY)", &["bytes".into()]);
    let mut bytes = std::fs::read(scratch.path("in.parquet")).unwrap();
    // In Thrift: a struct as the union's field 17, which becomes 63.
    let at = bytes.windows(3).position(|some| some == [0x0C, 34, 0]).unwrap();
    bytes[at + 1] = 126;
    scratch.write_bytes("in.parquet", bytes);
    scratch.succeeds(SHUFFLE);
    for rows in [scratch.read_inputs("in.parquet"), scratch.read("out/part.0.parquet")] {
        assert_eq!(rows["v"].as_binary::<i32>().value(0), b"bytes");
        assert_eq!(rows.schema().field(1).extension_type_name(), None);
    }
}

#[test]
fn any_column_is_refused_for_parquet_or_read_back_as_it_was() {
    let (scratch, rng) = (Scratch::new(), &mut Rng::with_seed(1));
    let mut held = 0;
    for _ in 0..150 {
        let schema = random::schema(rng, 0, 1);
        // IPC has no dictionaries of dictionaries.
        if StreamWriter::try_new(Vec::new(), &schema).is_err() {
            continue;
        }
        let rows = random::batch(rng, &schema, 40);
        scratch.write_ipc("in", &rows);
        let words = "shuffle in --round-robin --partitions 1 --device cpu --out out --overwrite";
        let output = scratch.command(words).output().unwrap();
        if output.status.success() {
            oracle::assert_same(
                &scratch.read_inputs("out --device cpu"),
                &rows,
                &schema.to_string(),
            );
            held += 1;
        } else {
            let message = String::from_utf8(output.stderr).unwrap();
            assert!(message.contains("pass --format arrow"), "{schema}: {message}");
        }
    }
    assert!(held > 30);
}
