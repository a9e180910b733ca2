//! Tests that a damaged page gives either valid rows or an error that names the file and the
//! column, and the same on every device.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use bytes::Bytes;
use gpushuffle_memory::Tier;
use gpushuffle_testing::random::Rng;
use parquet::basic::Compression as Codec;
use parquet::data_type::Int32Type;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::engines::{engines, seeds};
use super::files::{assert_rows, file_with, random_batch, read, written_by_the_crate};
use crate::Error;
use crate::read::ReadLimits;

fn plain_file(column: ArrayRef, codec: Codec) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter([("the column", column)]).unwrap();
    file_with(
        &batch,
        WriterProperties::builder().set_compression(codec).set_dictionary_enabled(false),
    )
}

#[test]
fn damaged_pages_give_the_same_error_or_the_same_rows_everywhere() {
    let (engines, mut errors) = (engines(), 0);
    let codecs = [
        Codec::UNCOMPRESSED,
        Codec::UNCOMPRESSED,
        Codec::UNCOMPRESSED,
        Codec::SNAPPY,
        Codec::LZ4_RAW,
    ];
    let mut seeds_run = 0;
    for seed in seeds(100) {
        seeds_run += 1;
        let rng = &mut Rng::with_seed(seed);
        let batch = random_batch(rng, &engines[0].1, 120);
        let Some(intact) = written_by_the_crate(rng, &batch, &codecs) else { continue };
        let footer =
            ParquetMetaDataReader::new().parse_and_finish(&Bytes::from(intact.clone())).unwrap();
        let chunks = Vec::from_iter(footer.row_groups().iter().flat_map(|group| group.columns()));
        for round in 0..8 {
            let (mut file, chunk) = (intact.clone(), *rng.choice(&chunks).unwrap());
            let (start, len) = chunk.byte_range();
            for _ in 0..rng.usize(1..4) {
                // Levels and the headers of runs come early in a page.
                let reach = if rng.bool() { len } else { len.min(60) };
                let byte = &mut file[(start + rng.u64(..reach)) as usize];
                *byte = [rng.u8(..), 0, 0xFF, *byte ^ 1 << rng.u8(..8), byte.wrapping_add(1)]
                    [rng.usize(..5)];
            }
            let page_bytes = intact.len() * rng.usize(1..9);
            let limits = rng.bool().then_some(ReadLimits {
                page_bytes,
                table_bytes: intact.len(),
                host_batch_bytes: 1 << 20,
            });
            let read_all = |limits| {
                Vec::from_iter(engines.iter().map(|(_, engine)| read(engine, &file, limits)))
            };
            let mut outcomes = read_all(limits);
            // Under a limit, only one engine may fall back to the `parquet` crate, which checks
            // less.
            if outcomes.iter().any(|other| other.is_ok() != outcomes[0].is_ok()) {
                outcomes = read_all(None);
            }
            let case = format!("seed {seed}, round {round}, in {:?}", chunk.column_descr());
            for outcome in &outcomes {
                match (outcome, &outcomes[0]) {
                    (Ok(found), Ok(expected)) => assert_rows(found, expected, &case),
                    (Err(error @ Error::Unreadable { .. }), Err(_)) => {
                        let start = format!(
                            "cannot read the.parquet: in column {:?}: ",
                            chunk.column_path().parts()[0]
                        );
                        assert!(error.to_string().starts_with(&start), "{case}: {error}");
                        errors += 1;
                    }
                    (found, expected) => {
                        panic!("{case}: {:?}, {:?}", found.as_ref().err(), expected.as_ref().err())
                    }
                }
            }
        }
    }
    assert!(errors > 2 * seeds_run, "{errors}");
}

#[test]
fn a_page_that_claims_an_absurd_size_is_refused_before_anything_is_allocated() {
    for codec in [Codec::SNAPPY, Codec::ZSTD(Default::default())] {
        let mut file =
            plain_file(Arc::new(Int64Array::from_iter_values((0..200_000).map(|n| n * n))), codec);
        // The type, the size of 160,000 and the stored size become a size of 2^31 - 1 and one of 5.
        assert_eq!(file[4..7], [0x15, 0, 0x15]);
        assert_eq!([file[10], file[14]], [0x15, 0x2C]);
        file[7..14].copy_from_slice(&[0xFE, 0xFF, 0xFF, 0xFF, 0x0F, 0x15, 10]);
        for (name, engine) in engines() {
            let error = read(&engine, &file, None).unwrap_err().to_string();
            assert!(
                error.contains(r#"in column "the column""#) && error.contains("2147483647"),
                "{name}: {error}"
            );
            assert_eq!(engine.context().usage(Tier::Device).counters.total_count, 0);
        }
    }
}

/// A file of lists of lists with these levels, which the `parquet` crate writes unchecked.
fn file_of_levels(repetitions: &[i16], definitions: &[i16]) -> Vec<u8> {
    let schema = "message m { optional group c (LIST) { repeated group list {
        required group element (LIST) { repeated group list { required int32 element; } } } } }";
    let properties = WriterProperties::builder().set_dictionary_enabled(false).build();
    let mut writer = SerializedFileWriter::new(
        Vec::new(),
        parse_message_type(schema).unwrap().into(),
        properties.into(),
    )
    .unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let values = vec![7; definitions.iter().filter(|&&level| level == 3).count()];
    column.typed::<Int32Type>().write_batch(&values, Some(definitions), Some(repetitions)).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn levels_that_continue_a_missing_list_are_refused() {
    let intact = file_of_levels(&[0, 2, 0, 2, 2], &[3; 5]);
    // The first field of the data page's own header is its count of values.
    let at = intact.windows(3).position(|bytes| bytes == [0x2C, 0x15, 10]).unwrap();
    let mut short = intact.clone();
    short[at + 2] = 8;
    for (name, engine) in engines() {
        let error = |file: &[u8]| read(&engine, file, None).unwrap_err().to_string();
        assert_eq!(read(&engine, &intact, None).unwrap().len(), 2);
        assert!(error(&short).contains("hold 4 values, and its footer says 5"), "{name}");
        // Each adds an item after a null, an empty list, or a list whose last inner list is empty.
        for (repetition, before) in [(2, 0), (1, 0), (1, 1), (2, 2)] {
            assert!(
                error(&file_of_levels(&[0, repetition], &[before, 3])).contains("levels"),
                "{name}"
            );
        }
    }
}

#[test]
fn text_is_refused_exactly_where_it_is_not_utf8() {
    let file = plain_file(Arc::new(StringArray::from(vec!["<<<<", ">>>>"])), Codec::UNCOMPRESSED);
    let at = file.windows(12).position(|bytes| bytes == b"<<<<\x04\0\0\0>>>>").unwrap();
    let edge_bytes = [
        0x41, 0x41, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xDF, 0xE0, 0xED, 0xEF, 0xF0,
        0xF4, 0xF5,
    ];
    let engines = engines();
    for seed in seeds(400) {
        let (rng, mut file) = (&mut Rng::with_seed(seed), file.clone());
        // A character, perhaps damaged, anywhere in the two strings or across their border.
        let (mut text, first) = (*b"abcdefgh", rng.usize(..5));
        let character =
            rng.choice(['é', '\u{800}', '\u{D7FF}', '\u{10000}', '\u{10FFFF}']).unwrap();
        let len = character.encode_utf8(&mut text[first..]).len();
        if rng.bool() {
            text[first + rng.usize(..len)] = rng.choice(edge_bytes).unwrap();
        }
        file[at..at + 4].copy_from_slice(&text[..4]);
        file[at + 8..at + 12].copy_from_slice(&text[4..]);
        let is_text = text.chunks(4).all(|string| str::from_utf8(string).is_ok());
        for (name, engine) in &engines {
            let error = read(engine, &file, None).err().map(|error| error.to_string());
            assert_eq!(
                error.is_some_and(|error| error.ends_with("not UTF-8")),
                !is_text,
                "{text:?} on {name}"
            );
        }
    }
}
