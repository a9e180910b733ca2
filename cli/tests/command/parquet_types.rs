//! Files that were not written from Arrow, whose types Arrow would change.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use parquet::data_type::{
    ByteArrayType, DataType, FixedLenByteArrayType, Int32Type, Int96, Int96Type,
};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::support::Scratch;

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
