//! Tests that files from other writers are read as the `parquet` crate reads them.

use std::sync::Arc;

use arrow_array::types::{Int8Type, Int64Type};
use arrow_array::{
    ArrayRef, DictionaryArray, FixedSizeListArray, Int32Array, ListArray, RecordBatch, StringArray,
};
use gpushuffle_memory::Tier;
use gpushuffle_testing::random::Rng;
use gpushuffle_testing::test_data;
use gpushuffle_testing::value::rows;
use parquet::basic::{Compression as Codec, Encoding};
use parquet::file::properties::WriterProperties;

use super::engines::{engines, seeds};
use super::files::{
    assert_rows, file_with, random_batch, read, read_by_the_crate, written_by_the_crate,
};
use crate::read::ReadLimits;
use crate::{ReadOptions, Reader};

fn file_of(columns: Vec<(&str, ArrayRef)>, codec: Codec) -> (RecordBatch, Vec<u8>) {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let file = file_with(&batch, WriterProperties::builder().set_compression(codec));
    (batch, file)
}

#[test]
fn random_tables_are_read_under_every_encoding_and_codec() {
    let (zstd, gzip) = (Codec::ZSTD(Default::default()), Codec::GZIP(Default::default()));
    let (codecs, engines) =
        ([Codec::UNCOMPRESSED, Codec::SNAPPY, zstd, gzip, Codec::LZ4_RAW], engines());
    for seed in seeds(150) {
        let rng = &mut Rng::with_seed(seed);
        let batch = random_batch(rng, &engines[0].1, if seed % 10 == 0 { 5000 } else { 400 });
        let Some(file) = written_by_the_crate(rng, &batch, &codecs) else { continue };
        let Ok(expected) = read_by_the_crate(&file) else { continue };
        let bytes = batch.get_array_memory_size();
        let [page_bytes, table_bytes, host_batch_bytes] =
            [2, 8, 4].map(|max| bytes / rng.usize(1..=max));
        let limits = rng.bool().then_some(ReadLimits { page_bytes, table_bytes, host_batch_bytes });
        for (name, engine) in &engines {
            let case = format!("seed {seed} on {name}, {:?}", batch.schema().fields());
            assert_rows(&read(engine, &file, limits).expect(&case), &expected, &case);
        }
    }
    for fallback in engines.iter().flat_map(|(_, engine)| engine.statistics().fallbacks) {
        let expected = ["fixed-size list", "is a dictionary in Arrow", "memory limit"];
        assert!(expected.iter().any(|words| fallback.reason.contains(words)), "{fallback:?}");
    }
}

#[test]
fn every_file_of_parquet_testing_is_read_alike() {
    let Some(directory) = test_data("parquet-testing") else { return };
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let (file, engines) = (std::fs::read(&path).unwrap(), engines());
        // The `parquet` crate cannot read one of the files. The command's tests check that file's
        // rows.
        let expected =
            read_by_the_crate(&file).or_else(|_| read(&engines[0].1, &file, None)).unwrap();
        for (name, engine) in &engines {
            let case = format!("{} on {name}", path.display());
            assert_rows(&read(engine, &file, None).expect(&case), &expected, &case);
            let fallbacks = engine.statistics().fallbacks;
            assert_eq!(fallbacks.is_empty(), !case.contains("hadoop_lz4"), "{case}: {fallbacks:?}");
        }
    }
}

#[test]
fn a_column_that_falls_back_is_named_and_leaves_the_others_to_the_kernels() {
    let pairs = (0..900).map(|row| (row % 7 > 0).then_some([Some(row), None]));
    let pairs =
        FixedSizeListArray::from_iter_primitive::<arrow_array::types::Int32Type, _, _>(pairs, 2);
    let labels =
        DictionaryArray::<Int8Type>::from_iter((0..900).map(|row| ["b", "a", "c"][row % 3]));
    let columns: Vec<(_, ArrayRef)> = vec![
        ("id", Arc::new(Int32Array::from_iter_values(0..900))),
        ("pair", Arc::new(pairs)),
        ("label", Arc::new(labels)),
    ];
    let (batch, file) = file_of(columns, Codec::SNAPPY);
    for (name, engine) in engines() {
        let limits = ReadLimits { page_bytes: 1 << 20, table_bytes: 5000, host_batch_bytes: 3000 };
        assert_rows(&read(&engine, &file, Some(limits)).unwrap(), &rows(&batch), name);
        let statistics = engine.statistics();
        let fallbacks =
            Vec::from_iter(statistics.fallbacks.iter().map(|found| (&*found.column, found.reason)));
        assert_eq!(fallbacks, [("pair", "it has fixed-size lists that are null")]);
        let by = if name == "the CPU" { "host" } else { "kernels" };
        assert_eq!(
            Vec::from_iter(statistics.decompressed.iter().map(|used| (used.codec, used.by))),
            [("snappy", by)]
        );
    }
}

#[test]
fn strings_that_expand_from_a_dictionary_come_in_tables_within_the_limit() {
    let long = "long ".repeat(2000);
    let text = StringArray::from_iter_values(
        (0..3000).map(|row| if (1000..1200).contains(&row) { &long } else { "short" }),
    );
    let (batch, file) = file_of(vec![("text", Arc::new(text))], Codec::SNAPPY);
    assert!(file.len() < 10_000);
    for (name, engine) in engines() {
        let limits = ReadLimits { page_bytes: 1 << 20, table_bytes: 200_000, host_batch_bytes: 1 };
        assert_rows(&read(&engine, &file, Some(limits)).unwrap(), &rows(&batch), name);
        assert_eq!(engine.statistics().fallbacks, []);
    }
}

#[test]
fn strings_that_share_prefixes_are_rebuilt_only_for_the_rows_of_each_table() {
    let text = (0..2000).map(|row| "x".repeat(4000 - row * 7 % 500) + &row.to_string());
    let text: ArrayRef = Arc::new(StringArray::from_iter_values(text));
    let batch = RecordBatch::try_from_iter([("text", text)]).unwrap();
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::DELTA_BYTE_ARRAY);
    let file = file_with(&batch, properties);
    for (name, engine) in engines() {
        let limits = ReadLimits { page_bytes: 1 << 20, table_bytes: 500_000, host_batch_bytes: 1 };
        assert_rows(&read(&engine, &file, Some(limits)).unwrap(), &rows(&batch), name);
        assert_eq!(engine.statistics().fallbacks, []);
        assert!(engine.context().usage(Tier::Device).counters.peak_bytes < 2 << 20, "{name}");
    }
}

#[test]
fn a_page_of_lists_that_is_over_the_limit_is_never_loaded() {
    let lists = (0..1000).map(|row| Some((0..100).map(move |item| Some(row * item))));
    let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists));
    let batch = RecordBatch::try_from_iter([("lists", lists)]).unwrap();
    let file = file_with(&batch, WriterProperties::builder().set_dictionary_enabled(false));
    for (name, engine) in engines() {
        let limits =
            ReadLimits { page_bytes: 100_000, table_bytes: 100_000, host_batch_bytes: 50_000 };
        assert_rows(&read(&engine, &file, Some(limits)).unwrap(), &rows(&batch), name);
        assert!(engine.statistics().fallbacks[0].reason.contains("too large"));
        assert!(engine.context().usage(Tier::Device).counters.peak_bytes < 400_000, "{name}");
    }
}

#[test]
fn columns_come_in_the_order_that_they_are_asked_for() {
    let column = |first| Arc::new(Int32Array::from_iter_values(first..first + 5)) as ArrayRef;
    let (batch, file) =
        file_of(vec![("a", column(0)), ("b", column(10)), ("c", column(20))], Codec::UNCOMPRESSED);
    let engine = engines().pop().unwrap().1;
    let open = |names: &[&str]| {
        Reader::new(
            engine.context(),
            "abc",
            file.clone(),
            &ReadOptions::new().columns(names.to_vec()),
        )
    };
    let tables =
        Vec::from_iter(open(&["c", "a"]).unwrap().map(|table| table.unwrap().to_batch().unwrap()));
    assert_eq!(tables, [batch.project(&[2, 0]).unwrap()]);
    assert_eq!(open(&[]).unwrap().map(|table| table.unwrap().num_rows()).sum::<usize>(), 5);
    assert!(open(&["d"]).unwrap_err().to_string().contains(r#""d""#));
}
