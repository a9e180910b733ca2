//! The pages, statistics and indexes of flat columns, against those of the Parquet crate's encoder.

use std::fs::File;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryViewArray, Decimal128Array, Int32Array, Int64Array, RecordBatch, StringArray,
    StringViewArray, UInt32Array, UInt64Array,
};
use arrow_select::concat::concat_batches;
use gpushuffle_testing::random::Rng;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Encoding;
use parquet::file::metadata::PageIndexPolicy;

use crate::support::{Scratch, table};

const ROWS: usize = 170_000;

fn open(scratch: &Scratch, name: &str) -> ParquetRecordBatchReaderBuilder<File> {
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    let file = File::open(scratch.path(name)).unwrap();
    ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).unwrap()
}

/// Columns with few values, all distinct ones, few at first, and distinct ones at first. They have
/// no nulls, some, or whole pages of them.
fn flat_columns() -> RecordBatch {
    let rng = &mut Rng::with_seed(3);
    let mut numbers = |pick: fn(usize, u64) -> Option<u64>| {
        Vec::from_iter((0..ROWS).map(|row| pick(row, rng.u64(..))))
    };
    let few = numbers(|_, any| Some((any % 50).wrapping_sub(20)));
    let distinct = numbers(|_, any| (any % 9 > 0).then_some(any));
    let late = numbers(|row, any| Some(if row < 30_000 { row as u64 / 100 } else { any }));
    let daily = numbers(|row, _| Some((row as u64 % 25_000).wrapping_mul(0x9E37_79B9_7F4A_7C15)));
    let gaps = numbers(|row, any| (row % 90_000 > 45_000).then_some(any % 3));
    fn of<A: FromIterator<Option<T>> + arrow_array::Array + 'static, T>(
        numbers: &[Option<u64>],
        value: impl Fn(u64) -> T,
    ) -> ArrayRef {
        Arc::new(A::from_iter(numbers.iter().map(|number| number.map(&value))))
    }
    let decimals = |numbers: &[Option<u64>], precision| -> ArrayRef {
        let all = numbers.iter().map(|number| number.map(|n| i128::from(n as i64 % 9999)));
        Arc::new(Decimal128Array::from_iter(all).with_precision_and_scale(precision, 2).unwrap())
    };
    table([
        ("key", decimals(&few, 15)),
        ("few", of::<Int32Array, _>(&few, |n| n as i32)),
        ("unsigned", of::<UInt32Array, _>(&few, |n| n as u32)),
        ("distinct", of::<UInt64Array, _>(&distinct, |n| n)),
        ("late", of::<Int64Array, _>(&late, |n| n as i64)),
        ("gaps", of::<Int64Array, _>(&gaps, |n| n as i64)),
        ("nulls", Arc::new(StringArray::new_null(ROWS))),
        ("short", decimals(&distinct, 7)),
        ("long", decimals(&distinct, 18)),
        ("words", of::<StringViewArray, _>(&few, |n| "é".repeat(n as usize % 13))),
        ("late words", of::<StringArray, _>(&late, |n| format!("{n:x}"))),
        ("bytes", of::<BinaryViewArray, _>(&distinct, u64::to_le_bytes)),
        ("daily", of::<Int64Array, _>(&daily, |n| n as i64)),
    ])
}

#[test]
fn values_statistics_and_the_page_index_are_right_under_every_compression() {
    let (scratch, input) = (Scratch::new(), flat_columns());
    scratch.write("in.parquet", &input, ROWS);
    for compression in ["snappy", "zstd", "lz4", "none"] {
        scratch.succeeds(&format!(
            "shuffle in.parquet --on key --partitions 1 --device cpu --out out --overwrite \
             --compression {compression}"
        ));
        assert!(scratch.read("out/part.0.parquet").columns() == input.columns());
    }
    let [theirs, ours] = ["in.parquet", "out/part.0.parquet"].map(|name| open(&scratch, name));
    let [their_group, our_group] = [&theirs, &ours].map(|file| file.metadata().row_group(0));
    for (theirs, ours) in their_group.columns().iter().zip(our_group.columns()) {
        let name = ours.column_path();
        assert_eq!(ours.statistics(), theirs.statistics(), "{name}");
        let sizes = [ours, theirs].map(|chunk| chunk.unencoded_byte_array_data_bytes());
        assert_eq!(sizes[0], sizes[1], "{name}");
        assert!(ours.uncompressed_size() < theirs.uncompressed_size() * 11 / 10 + 500, "{name}");
    }
    // Whether every page is dictionary-encoded.
    let is_dictionary = |index| {
        let pages = our_group.column(index).page_encoding_stats_mask().unwrap();
        pages.is_only(Encoding::RLE_DICTIONARY)
    };
    assert_eq!([1, 3, 4, 6, 12].map(is_dictionary), [true, false, false, false, true]);

    // A page's entries in the index are the statistics of a row group of its rows.
    let metadata = ours.metadata();
    let index = metadata.page_index().unwrap();
    for (place, field) in input.schema().fields().iter().enumerate() {
        let converter =
            StatisticsConverter::try_new(field.name(), ours.schema(), ours.parquet_schema())
                .unwrap();
        let pages = index.offset_index(0, place).unwrap().page_locations();
        let starts = Vec::from_iter(pages.iter().map(|page| page.first_row_index as usize));
        assert!(starts.len() >= 8, "{field}");
        let (column, file) = (input.project(&[place]).unwrap(), scratch.path("pages.parquet"));
        let mut writer =
            ArrowWriter::try_new(File::create(file).unwrap(), column.schema(), None).unwrap();
        for (&start, &end) in starts.iter().zip(starts[1..].iter().chain([&ROWS])) {
            writer.write(&column.slice(start, end - start)).and_then(|()| writer.flush()).unwrap();
        }
        writer.close().unwrap();
        let cut = open(&scratch, "pages.parquet");
        let of_cut =
            StatisticsConverter::try_new(field.name(), cut.schema(), cut.parquet_schema()).unwrap();
        let groups = || cut.metadata().row_groups();
        let found = (
            converter.data_page_mins(&**index, &[0]).unwrap(),
            converter.data_page_maxes(&**index, &[0]).unwrap(),
            converter.data_page_null_counts(&**index, &[0]).unwrap(),
        );
        let expected = (
            of_cut.row_group_mins(groups()).unwrap(),
            of_cut.row_group_maxes(groups()).unwrap(),
            of_cut.row_group_null_counts(groups()).unwrap(),
        );
        assert_eq!(found, expected, "{field}");
    }

    // This reader goes by the pages' offsets.
    let reader = open(&scratch, "out/part.0.parquet").with_offset(130_001).build().unwrap();
    let tail = Vec::from_iter(reader.map(Result::unwrap));
    let tail = concat_batches(&tail[0].schema(), &tail).unwrap();
    assert!(tail.columns() == input.slice(130_001, ROWS - 130_001).columns());
}

#[test]
fn a_decimal_key_keeps_the_width_that_its_partition_depends_on() {
    let (scratch, input) = (Scratch::new(), flat_columns().slice(0, 2000));
    scratch.write("in.parquet", &input, 700);
    scratch.succeeds("shuffle in.parquet --on key,short,words --partitions 5 --out out");
    assert_eq!(scratch.verified_rows("out").num_rows(), 2000);
}

#[test]
fn a_partition_of_one_piece_has_dictionaries_only_where_they_pay() {
    let (scratch, rows) = (Scratch::new(), 0..24_000);
    let scattered = |row: u64| row.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let numbers =
        |period| UInt64Array::from_iter_values(rows.clone().map(|row| scattered(row % period)));
    // Strings of up to seven bytes are told apart by their hashes alone.
    let words = ["", "\0", "\0\0", "a", "a\0", "abcdefg", "abcdefg\0", "abcdefgh", "abcdefgi"];
    let words = || rows.clone().map(|row| words[(scattered(row) >> 40) as usize % words.len()]);
    let input = table([
        ("distinct", Arc::new(numbers(u64::MAX)) as ArrayRef),
        ("daily", Arc::new(numbers(8_000))),
        ("words", Arc::new(StringArray::from_iter_values(words()))),
        ("views", Arc::new(StringViewArray::from_iter_values(words()))),
    ]);
    scratch.write_ipc("in.arrow", &input);
    scratch.succeeds("shuffle in.arrow --round-robin --partitions 1 --out out");
    assert!(scratch.read("out/part.0.parquet").columns() == input.columns());
    let output = open(&scratch, "out/part.0.parquet");
    let chunks = output.metadata().row_group(0).columns().iter();
    assert!(
        chunks.map(|chunk| chunk.dictionary_page_offset().is_some()).eq([false, true, true, true])
    );
}
