//! Tests that the `parquet` crate reads back what is written, and that the statistics match the
//! values.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow_array::builder::{Float32Builder, ListBuilder};
use arrow_array::*;
use bytes::Bytes;
use gpushuffle_testing::random::Rng;
use gpushuffle_testing::value::rows;
use parquet::basic::{ColumnOrder, LogicalType, SortOrder, Type};
use parquet::column::reader::get_typed_column_reader;
use parquet::data_type::{self as stored, AsBytes};
use parquet::file::metadata::{
    ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader,
};
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};

use super::engines::{engines, seeds};
use super::files::{assert_rows, random_batch, read, read_by_the_crate};
use crate::engine::Engine;
use crate::{Compression, Error, Result, WriteOptions, Writer};

fn write(engine: &Engine, batch: &RecordBatch, options: &WriteOptions) -> Result<Vec<u8>> {
    let mut writer = Writer::with_engine(engine, Vec::new(), batch.schema(), options)?;
    let half = batch.num_rows() / 2;
    writer.write(&batch.slice(0, half))?;
    writer.write(&batch.slice(half, batch.num_rows() - half))?;
    writer.finish()
}

fn footer_of(file: &[u8]) -> ParquetMetaData {
    let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
    reader.parse_and_finish(&Bytes::copy_from_slice(file)).unwrap()
}

fn stored_values<T: stored::DataType>(group: &dyn RowGroupReader, leaf: usize) -> Vec<Vec<u8>> {
    let (mut values, mut levels) = (Vec::new(), [Vec::new(), Vec::new()]);
    let mut reader = get_typed_column_reader::<T>(group.get_column_reader(leaf).unwrap());
    let [definitions, repetitions] = &mut levels;
    reader.read_records(1 << 20, Some(definitions), Some(repetitions), &mut values).unwrap();
    values.iter().map(|value| value.as_bytes().to_vec()).collect()
}

/// Decodes a value if the column has floats.
fn float_of(chunk: &ColumnChunkMetaData, bytes: &[u8]) -> Option<f64> {
    let is_half = chunk.column_descr().logical_type_ref() == Some(&LogicalType::Float16);
    match chunk.column_type() {
        Type::FLOAT => Some(f32::from_le_bytes(bytes.try_into().unwrap()).into()),
        Type::DOUBLE => Some(f64::from_le_bytes(bytes.try_into().unwrap())),
        _ => is_half.then(|| {
            <types::Float16Type as ArrowPrimitiveType>::Native::from_le_bytes([bytes[0], bytes[1]])
                .into()
        }),
    }
}

fn compare(chunk: &ColumnChunkMetaData, a: &[u8], b: &[u8]) -> Ordering {
    let is_integer = matches!(chunk.column_type(), Type::INT32 | Type::INT64);
    let key = |bytes: &[u8]| {
        let mut key =
            if is_integer { bytes.iter().rev().copied().collect() } else { bytes.to_vec() };
        if chunk.column_descr().sort_order() == SortOrder::SIGNED {
            key[0] ^= 0x80;
        }
        key
    };
    float_of(chunk, a)
        .zip(float_of(chunk, b))
        .map_or_else(|| key(a).cmp(&key(b)), |(a, b)| a.total_cmp(&b))
}

fn check_statistics(file: &[u8], case: &str) {
    let (reader, footer) =
        (SerializedFileReader::new(Bytes::copy_from_slice(file)).unwrap(), footer_of(file));
    for (index, group) in footer.row_groups().iter().enumerate() {
        let pages = reader.get_row_group(index).unwrap();
        for (leaf, chunk) in group.columns().iter().enumerate() {
            let mut values = match chunk.column_type() {
                Type::BOOLEAN => stored_values::<stored::BoolType>(&*pages, leaf),
                Type::INT32 => stored_values::<stored::Int32Type>(&*pages, leaf),
                Type::INT64 => stored_values::<stored::Int64Type>(&*pages, leaf),
                Type::FLOAT => stored_values::<stored::FloatType>(&*pages, leaf),
                Type::DOUBLE => stored_values::<stored::DoubleType>(&*pages, leaf),
                Type::BYTE_ARRAY => stored_values::<stored::ByteArrayType>(&*pages, leaf),
                _ => stored_values::<stored::FixedLenByteArrayType>(&*pages, leaf),
            };
            let (found, case) =
                (chunk.statistics().unwrap(), format!("{case}, {}", chunk.column_path()));
            assert_eq!(
                found.null_count_opt(),
                Some(chunk.num_values() as u64 - values.len() as u64),
                "{case}"
            );
            if values.iter().any(|value| float_of(chunk, value).is_some_and(f64::is_nan)) {
                values.clear();
            }
            values.sort_by(|a, b| compare(chunk, a, b));
            let (Some(first), Some(last)) = (values.first(), values.last()) else {
                assert_eq!(found.min_bytes_opt(), None, "{case}");
                continue;
            };
            let (min, max) = (found.min_bytes_opt().expect(&case), found.max_bytes_opt().unwrap());
            assert!(
                compare(chunk, min, first).is_le() && compare(chunk, max, last).is_ge(),
                "{case}"
            );
            let equal =
                |a, b| a == b || [a, b].map(|value| float_of(chunk, value)) == [Some(0.0); 2];
            assert_eq!(
                [equal(min, first), equal(max, last)],
                [first.len() <= 64, last.len() <= 64],
                "{case}"
            );
        }
    }
}

#[test]
fn random_tables_are_read_back_with_correct_statistics() {
    let engines = engines();
    for seed in seeds(120) {
        let rng = &mut Rng::with_seed(seed);
        let batch = random_batch(rng, &engines[0].1, if seed % 10 == 0 { 10_000 } else { 400 });
        let codec = rng.choice([
            Compression::Snappy,
            Compression::Zstd,
            Compression::Lz4,
            Compression::None,
        ]);
        let options = WriteOptions::new().compression(codec.unwrap());
        let options = options.row_group_bytes(batch.get_array_memory_size() / rng.usize(1..5));
        for (name, engine) in &engines {
            let case = format!("seed {seed} on {name}, {:?}", batch.schema().fields());
            let file = write(engine, &batch, &options).expect(&case);
            assert_rows(&read_by_the_crate(&file).expect(&case), &rows(&batch), &case);
            assert_rows(&read(&engines[0].1, &file, None).expect(&case), &rows(&batch), &case);
            check_statistics(&file, &case);
        }
    }
}

#[test]
fn bounds_hold_for_nan_zeros_unsigned_and_long_strings() {
    let (nan, long) = (f64::NAN, |tail: &str| "é".repeat(40) + tail);
    let columns: [(_, ArrayRef); 6] = [
        ("zeros", Arc::new(Float64Array::from(vec![0.0; 4]))),
        ("nans", Arc::new(Float32Array::from(vec![Some(1.0), None, Some(-f32::NAN), None]))),
        ("nan", Arc::new(Float64Array::from(vec![0.0, 1.0, nan, 0.0]))),
        ("unsigned", Arc::new(UInt64Array::from(vec![u64::MAX, 1, 1 << 63, 7]))),
        ("narrow", Arc::new(UInt8Array::from(vec![255, 1, 128, 7]))),
        ("long", Arc::new(StringArray::from(vec![long("b"), long("a"), long("d"), long("c")]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    for (name, engine) in engines() {
        let file = write(&engine, &batch, &WriteOptions::new()).unwrap();
        check_statistics(&file, name);
        let footer = footer_of(&file);
        let bounds = |leaf: usize| {
            let found = footer.row_group(0).column(leaf).statistics().unwrap();
            [found.min_bytes_opt().unwrap(), found.max_bytes_opt().unwrap()]
        };
        let orders = footer.file_metadata().column_orders().unwrap();
        assert!(orders.iter().all(|order| matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(_))));
        assert_eq!(bounds(0), [(-0f64).to_le_bytes(), 0f64.to_le_bytes()]);
        assert_eq!(bounds(3), [1u64.to_le_bytes(), u64::MAX.to_le_bytes()]);
        assert_eq!(bounds(5), ["é".repeat(32).as_bytes(), ("é".repeat(31) + "ê").as_bytes()]);
    }
}

#[test]
fn the_footer_counts_against_the_host_limit_while_it_grows() {
    let column = |n: i64| (format!("c{n}"), Arc::new(Int64Array::from(vec![n; 10])) as ArrayRef);
    let batch = RecordBatch::try_from_iter((0..100).map(column)).unwrap();
    let context = gpushuffle_memory::Context::new(gpushuffle_memory::Device::cpu()).unwrap();
    let held =
        || (context.release_unused(), context.usage(gpushuffle_memory::Tier::Host).held_bytes).1;
    let options = WriteOptions::new().row_group_bytes(1);
    let mut writer = Writer::new(&context, Vec::new(), batch.schema(), &options).unwrap();
    let [first, second] = [(); 2].map(|()| (writer.write(&batch).unwrap(), held()).1);
    let chunks = footer_of(&writer.finish().unwrap()).num_row_groups() * 100;
    assert!((50..200).contains(&((second - first) / (chunks / 2))), "{first} {second} {chunks}");
}

#[test]
fn pages_are_indexed_and_dictionaries_are_used_where_they_are_smaller() {
    let (count, mut lists) = (45_000, ListBuilder::new(Float32Builder::new()));
    (0..count)
        .for_each(|row| lists.append_value((0..row % 3).map(|item| Some((row * 3 + item) as f32))));
    let columns: [(_, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..count))),
        ("day", Arc::new(Int64Array::from_iter_values((0..count).map(|row| row % 9000)))),
        ("list", Arc::new(lists.finish())),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    for (name, engine) in engines() {
        let file = write(&engine, &batch, &WriteOptions::new()).unwrap();
        assert_rows(&read_by_the_crate(&file).unwrap(), &rows(&batch), name);
        let footer = footer_of(&file);
        let has_dictionary = footer
            .row_group(0)
            .columns()
            .iter()
            .map(|chunk| chunk.dictionary_page_offset().is_some());
        assert_eq!(Vec::from_iter(has_dictionary), [false, true, false], "{name}");

        let index = footer.page_index().unwrap();
        let parquet::file::page_index::column_index::ColumnIndexMetaData::INT64(ids) =
            index.column_index(0, 0).unwrap()
        else {
            panic!()
        };
        assert_eq!(
            (ids.min_values(), ids.max_values()),
            (&[0, 20_000, 40_000][..], &[19_999, 39_999, 44_999][..])
        );
        // Skipping goes by the offset index.
        let options = parquet::arrow::arrow_reader::ArrowReaderOptions::new()
            .with_page_index_policy(PageIndexPolicy::Required);
        let reader =
            parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder::try_new_with_options(
                Bytes::from(file),
                options,
            );
        let last = reader.unwrap().with_offset(44_000).build().unwrap().next().unwrap().unwrap();
        assert_rows(&rows(&last), &rows(&batch.slice(44_000, 1000)), name);
    }
}

#[test]
fn a_decimal_past_its_precision_is_refused_and_no_file_is_finished() {
    for value in [100_000, -100_000, 1 << 100] {
        let column =
            Decimal128Array::from(vec![99_999, value]).with_precision_and_scale(5, 2).unwrap();
        let batch = RecordBatch::try_from_iter([("price", Arc::new(column) as ArrayRef)]).unwrap();
        for (_, engine) in engines() {
            let options = WriteOptions::new().row_group_bytes(1);
            let mut writer =
                Writer::with_engine(&engine, Vec::new(), batch.schema(), &options).unwrap();
            writer.write(&batch.slice(0, 1)).unwrap();
            assert!(
                matches!(writer.write(&batch), Err(Error::NotForParquet { column, .. }) if column == "price")
            );
            assert!(writer.finish().is_err());
        }
    }
}
