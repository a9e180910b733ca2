//! Inputs of very different layouts give one result, and the statistics say what decoded them.

use std::fs;
use std::sync::Arc;

use arrow_array::*;
use arrow_schema::{Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::WriterProperties;
use serde_json::json;

use crate::support::{Scratch, back_ends, table};

fn numbered(rows: i64) -> RecordBatch {
    table([
        ("n", Arc::new(Int64Array::from_iter_values(0..rows))),
        ("text", Arc::new(StringArray::from_iter_values((0..rows).map(|n| format!("{n:>60}"))))),
    ])
}

#[test]
fn many_small_files_and_one_row_group_past_the_limit_give_the_same_rows() {
    let (scratch, rows) = (Scratch::new(), numbered(1_200_000));
    scratch.write("one.parquet", &rows, rows.num_rows());
    for file in 0..600 {
        scratch.write(&format!("many/{file:03}.parquet"), &rows.slice(file * 2000, 2000), 2000);
    }
    for (input, device) in ["one.parquet", "many"]
        .into_iter()
        .flat_map(|input| back_ends().into_iter().map(move |device| (input, device)))
    {
        scratch.succeeds(&format!(
            "shuffle {input} --round-robin --partitions 3 --device {device} --device-limit 64MiB \
             --out out --overwrite --stats-json stats"
        ));
        scratch.assert_round_robin("out", &rows, 3);
        let rank = &scratch.json("stats")["ranks"][0];
        assert_eq!(rank["parquet"]["fallbacks"], json!([]), "{input} on {device}");
        assert!(rank["tiers"]["device"]["peak_held_bytes"].as_u64().unwrap() <= 64 << 20);
    }
}

#[test]
fn the_statistics_say_what_ran_each_codec_and_which_columns_fell_back() {
    let (scratch, rows) = (Scratch::new(), numbered(3000));
    let properties = WriterProperties::builder()
        .set_column_compression("n".into(), Compression::SNAPPY)
        .set_column_compression("text".into(), Compression::BROTLI(Default::default()));
    let mut writer =
        ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
    writer.write(&rows).unwrap();
    scratch.write_bytes("in.parquet", writer.into_inner().unwrap());
    for device in back_ends() {
        let words = format!(
            "shuffle in.parquet --round-robin --partitions 2 --device {device} --compression zstd \
             --out out --overwrite --stats-json stats"
        );
        let mut command = scratch.command(&words);
        assert!(
            command.env("GPUSHUFFLE_NVCOMP_LIBRARY", "/nowhere").output().unwrap().status.success()
        );
        scratch.assert_round_robin("out", &rows, 2);
        let found = &scratch.json("stats")["ranks"][0]["parquet"];
        let snappy = if device == "cpu" { "host" } else { "kernels" };
        assert_eq!(found["decompressed"], json!([{"codec": "snappy", "by": snappy}]));
        assert_eq!(found["compressed"], json!([{"codec": "zstd", "by": "host"}]));
        let [fallback] = &found["fallbacks"].as_array().unwrap()[..] else { panic!("{found}") };
        assert_eq!(fallback["column"], "text");
        assert!(fallback["reason"].as_str().unwrap().to_lowercase().contains("brotli"), "{found}");
    }
}

#[test]
fn a_damaged_page_fails_every_command_with_its_file_and_column() {
    let scratch = Scratch::new();
    scratch.write("in/good.parquet", &numbered(5000), 1000);
    let mut bytes = fs::read(scratch.path("in/good.parquet")).unwrap();
    let start =
        footer_of(&scratch, "in/good.parquet").row_group(3).column(1).data_page_offset() as usize;
    bytes[start + 10..start + 300].fill(0xFF);
    scratch.write_bytes("in/torn.parquet", bytes);
    for job in [
        "shuffle in --on n",
        "join in/good.parquet in --on n",
        "group-by in --on text --agg count",
        "distinct in --on n",
    ] {
        for device in back_ends() {
            let words = format!("{job} --partitions 2 --device {device} --out out");
            scratch.fails(&words, "torn.parquet: in column \"text\": ");
        }
    }
}

fn footer_of(scratch: &Scratch, name: &str) -> ParquetMetaData {
    ParquetMetaDataReader::new()
        .parse_and_finish(&fs::File::open(scratch.path(name)).unwrap())
        .unwrap()
}

#[test]
fn a_large_dictionary_neither_splits_row_groups_nor_inflates_nested_columns() {
    let words = |count: usize, len: usize| -> ArrayRef {
        let entries = StringArray::from_iter_values((0..count).map(|n| format!("{n:>len$}")));
        Arc::new(DictionaryArray::new(Int32Array::from_iter_values(0..200), Arc::new(entries)))
    };
    let (ordered, small) = (words(6000, 1000), words(10_000, 8));
    let nested = StructArray::try_from(vec![("word", small)]).unwrap();
    let fields = vec![
        Field::new("ordered", ordered.data_type().clone(), false).with_dict_is_ordered(true),
        Field::new("nested", nested.data_type().clone(), false),
    ];
    let rows = RecordBatch::try_new(Arc::new(Schema::new(fields)), vec![ordered, Arc::new(nested)]);
    let (scratch, rows) = (Scratch::new(), rows.unwrap());
    scratch.write_ipc("in.arrow", &rows);
    for device in back_ends() {
        scratch.succeeds(&format!(
            "shuffle in.arrow --round-robin --partitions 2 --device {device} --device-limit 16MiB \
             --out out --overwrite"
        ));
        scratch.assert_round_robin("out", &rows, 2);
        let footer = footer_of(&scratch, "out/part.0.parquet");
        assert_eq!(footer.num_row_groups(), 1);
        let sizes = [0, 1].map(|leaf| footer.row_group(0).column(leaf).uncompressed_size());
        assert!(sizes[0] > 6_000_000 && sizes[1] < 2000, "{sizes:?}");
    }
}
