//! Parquet files as faulty or unusual writers leave them.

use std::fs::{self, File};
use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray, TimestampMillisecondArray};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowWriter, encode_arrow_schema};
use parquet::file::metadata::{
    ColumnChunkMetaData, KeyValue, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter,
};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};

use crate::support::{Scratch, table};

const SHUFFLE: &str = "shuffle in --round-robin --partitions 2 --out out";

fn words() -> RecordBatch {
    let column = || Arc::new(StringArray::from(vec!["one", "two", "one"]));
    table([("a", column()), ("b", column())])
}

fn write(scratch: &Scratch, rows: &RecordBatch, properties: WriterPropertiesBuilder) {
    let options = ArrowWriterOptions::new().with_skip_arrow_metadata(true);
    let options = options.with_properties(properties.set_offset_index_disabled(true).build());
    let file = File::create(scratch.path("in")).unwrap();
    let mut writer = ArrowWriter::try_new_with_options(file, rows.schema(), options).unwrap();
    writer.write(rows).unwrap();
    writer.close().unwrap();
}

/// Gives the file a new footer, right after its pages.
fn edit_chunks(
    scratch: &Scratch,
    edit: impl Fn(&ColumnChunkMetaData, &mut [u8]) -> ColumnChunkMetaData,
) {
    let footer = ParquetMetaDataReader::new()
        .parse_and_finish(&File::open(scratch.path("in")).unwrap())
        .unwrap();
    let (mut bytes, mut group) =
        (fs::read(scratch.path("in")).unwrap(), footer.row_group(0).clone());
    let mut end = 0;
    for chunk in group.columns_mut() {
        let (start, len) = chunk.byte_range();
        end = (start + len) as usize;
        *chunk = edit(chunk, &mut bytes[start as usize..end]);
    }
    bytes.truncate(end);
    let footer = ParquetMetaData::new(footer.file_metadata().clone(), vec![group]);
    ParquetMetaDataWriter::new(&mut bytes, &footer).finish().unwrap();
    scratch.write_bytes("in", bytes);
}

#[test]
fn a_dictionary_offset_of_zero_means_none() {
    let scratch = Scratch::new();
    write(&scratch, &words(), WriterProperties::builder().set_dictionary_enabled(false));
    edit_chunks(&scratch, |chunk, _| {
        chunk.clone().into_builder().set_dictionary_page_offset(Some(0)).build().unwrap()
    });
    assert_eq!(scratch.read_inputs("in"), words());
}

#[test]
fn an_early_writers_short_chunk_sizes_are_corrected() {
    let scratch = Scratch::new();
    for writer in ["parquet-mr", "parquet-mr version 1.2.8 (build 99)", "parquet-mr version 1.10.0"]
    {
        write(&scratch, &words(), WriterProperties::builder().set_created_by(writer.to_owned()));
        edit_chunks(&scratch, |chunk, _| {
            let size = chunk.compressed_size() - 13;
            chunk.clone().into_builder().set_total_compressed_size(size).build().unwrap()
        });
        match writer.contains("1.10") {
            true => _ = scratch.fails(SHUFFLE, "cannot read in"),
            false => assert_eq!(scratch.read_inputs("in"), words()),
        }
    }
}

#[test]
fn a_total_of_zero_rows_is_overridden_by_the_row_groups() {
    let scratch = Scratch::new();
    write(&scratch, &words(), WriterProperties::builder());
    let mut bytes = fs::read(scratch.path("in")).unwrap();
    // In Thrift: a 64-bit 3, and then a list of one struct.
    let at = bytes.windows(4).position(|some| some == [0x16, 6, 0x19, 0x1C]).unwrap();
    bytes[at + 1] = 0;
    scratch.write_bytes("in", bytes);
    assert_eq!(scratch.read("in").num_rows(), 0);
    assert_eq!(scratch.read_inputs("in"), words());
}

#[test]
fn encryption_is_named() {
    let scratch = Scratch::new();
    scratch.write_bytes("in", "PARE and what cannot be read PARE");
    scratch.fails(SHUFFLE, "in: it is encrypted");

    write(&scratch, &words(), WriterProperties::builder());
    edit_chunks(&scratch, |chunk, pages| {
        let len = pages.len() as u32 - 4;
        pages.fill(0xA7);
        pages[..4].copy_from_slice(&len.to_le_bytes());
        chunk.clone()
    });
    scratch.fails(SHUFFLE, "in: it is encrypted");
}

#[test]
fn a_page_that_claims_gigabytes_is_refused() {
    let scratch = Scratch::new();
    let huge = [0x15, 0xFE, 0xFF, 0xFF, 0xFF, 0x0F];
    // A dictionary page's kind, its two sizes, and then its count of values.
    let of_bytes = [&[0x15, 4][..], &huge, &[0x15, 2]].concat();
    let of_values = [&[0x15, 4, 0x15, 2, 0x15, 2, 0x4C][..], &huge].concat();
    for header in [of_bytes, of_values] {
        write(&scratch, &words(), WriterProperties::builder());
        edit_chunks(&scratch, |chunk, pages| {
            pages[..header.len()].copy_from_slice(&header);
            chunk.clone()
        });
        scratch.fails(SHUFFLE, "a page's header is damaged");
    }
}

#[test]
fn a_decoders_panic_is_not_printed_even_if_backtraces_are_on() {
    let scratch = Scratch::new();
    write(&scratch, &words(), WriterProperties::builder());
    // The `parquet` crate reads a large chunk's first page header, and panics on a negative size.
    edit_chunks(&scratch, |chunk, _| {
        let large = chunk.clone().into_builder().set_total_uncompressed_size(1 << 30);
        large.set_total_compressed_size(-1).build().unwrap()
    });
    let output = scratch.command(SHUFFLE).env("RUST_BACKTRACE", "1").output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(message, "error: cannot read in: its data is damaged\n");
}

#[test]
fn the_stored_arrow_schema_gives_the_zone_unless_it_is_of_other_columns() {
    let scratch = Scratch::new();
    let times = |zone: &str| {
        table([("t", Arc::new(TimestampMillisecondArray::from(vec![1000]).with_timezone(zone)))])
    };
    let seconds = DataType::Timestamp(TimeUnit::Second, Some("Asia/Tokyo".into()));
    for (name, zone) in [("t", "Asia/Tokyo"), ("another", "UTC")] {
        let stored =
            encode_arrow_schema(&Schema::new(vec![Field::new(name, seconds.clone(), true)]));
        let pairs = vec![KeyValue::new(ARROW_SCHEMA_META_KEY.into(), stored)];
        write(
            &scratch,
            &times("UTC"),
            WriterProperties::builder().set_key_value_metadata(Some(pairs)),
        );
        assert_eq!(scratch.read_inputs("in"), times(zone));
    }
    scratch.succeeds(SHUFFLE);
    assert_eq!(scratch.read("out/part.0.parquet"), times("UTC"));
}

#[test]
fn a_writers_own_field_under_a_standard_number_is_skipped() {
    let scratch = Scratch::new();
    write(&scratch, &words(), WriterProperties::builder());
    edit_chunks(&scratch, |chunk, _| {
        chunk.clone().into_builder().set_bloom_filter_offset(Some(0x1FFF)).build().unwrap()
    });
    // That 64-bit offset becomes a list of one byte.
    let mut bytes = fs::read(scratch.path("in")).unwrap();
    let at =
        bytes.windows(3).position(|some| some[0] & 15 == 6 && some[1..] == [0xFE, 0x7F]).unwrap();
    (bytes[at], bytes[at + 1]) = (bytes[at] & 0xF0 | 9, 0x13);
    scratch.write_bytes("in", bytes);
    assert!(
        ParquetMetaDataReader::new()
            .parse_and_finish(&File::open(scratch.path("in")).unwrap())
            .is_err()
    );
    assert_eq!(scratch.read_inputs("in"), words());
}
