//! What a shuffle writes.

use std::fs::{self, File};
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use gpushuffle_testing::random::{self, Rng};
use gpushuffle_testing::test_data;
use parquet::basic::Compression;
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::support::{Scratch, back_ends};

#[test]
fn the_shipped_flights_match_the_oracle() {
    let scratch = Scratch::new();
    let input = [scratch.read("flights.parquet")];
    for device in back_ends() {
        let summary = scratch.succeeds(&format!(
            "shuffle flights.parquet --on carrier,flight --seed 7 --partitions 5 --out {device} --device {device}"
        ));
        scratch.assert_shuffled(device, &input, &["carrier", "flight"], 7, 5);
        assert_eq!(scratch.names(device).len(), 6);
        for fact in [
            &format!("back end:   {device}"),
            "27,004 out\npartitions: 5",
            "time:",
            "peak",
            "times the mean",
        ] {
            assert!(summary.contains(fact), "{summary}");
        }
    }
}

#[test]
fn all_the_flights_match_the_oracle() {
    let Some(flights) = test_data("flights/flights.parquet") else { return };
    let scratch = Scratch::new();
    fs::copy(flights, scratch.path("all.parquet")).unwrap();
    let input = [scratch.read("all.parquet")];
    assert_eq!(input[0].num_rows(), 336_776);
    for device in back_ends() {
        scratch.succeeds(&format!(
            "shuffle all.parquet --on tailnum --partitions 64 --out {device} --device {device}"
        ));
        scratch.assert_shuffled(device, &input, &["tailnum"], 0, 64);
    }
}

#[test]
fn inputs_are_taken_as_given_and_sorted_within_a_directory() {
    let (scratch, rng) = (Scratch::new(), &mut Rng::with_seed(1));
    let names = ["z.parquet", "in/a/1.parquet", "in/b.parquet", "in/c", "a.parquet", "z.parquet"];
    let mut input = Vec::from_iter((0..5).map(|index| random::pairs(rng, 1000 * index, 700)));
    input.push(input[0].clone());
    for index in [3, 1, 4, 0, 2] {
        scratch.write(names[index], &input[index], 90);
    }
    fs::write(scratch.path("in/_SUCCESS"), "").unwrap();
    fs::write(scratch.path("in/.b.parquet.crc"), "crc").unwrap();
    scratch.succeeds("shuffle z.parquet in a.parquet z.parquet --on key --partitions 3 --out out");
    scratch.assert_shuffled("out", &input, &["key"], 0, 3);
}

#[test]
fn types_and_metadata_come_out_as_they_went_in() {
    let (scratch, rng) = (Scratch::new(), &mut Rng::with_seed(2));
    let is_lossless = |data_type: &DataType| {
        !["Decimal", "Date64", "Time32(s)"]
            .iter()
            .any(|name| data_type.to_string().starts_with(name))
    };
    let types = random::key_types().into_iter().filter(is_lossless).enumerate();
    let fields = Vec::from_iter(types.map(|(index, t)| Field::new(format!("c{index}"), t, true)));
    let schema = Schema::new(fields).with_metadata([("origin", "test")]);
    scratch.write("in.parquet", &random::batch(rng, &Arc::new(schema.clone()), 900), 400);
    let input = [scratch.read("in.parquet")];
    assert_eq!(*input[0].schema(), schema);
    for device in back_ends() {
        scratch.succeeds(&format!(
            "shuffle in.parquet --on c5,c1 --partitions 4 --out {device} --device {device}"
        ));
        scratch.assert_shuffled(device, &input, &["c5", "c1"], 0, 4);
    }
}

#[test]
fn empty_partitions_get_files_with_the_schema() {
    let scratch = Scratch::new();
    let flights = scratch.read("flights.parquet");
    for (rows, device) in back_ends().into_iter().flat_map(|device| [(0, device), (1, device)]) {
        let input = [flights.slice(0, rows)];
        scratch.write("in.parquet", &input[0], 10);
        scratch.succeeds(&format!(
            "shuffle in.parquet --on dest --partitions 8 --out out --overwrite --device {device}"
        ));
        scratch.assert_shuffled("out", &input, &["dest"], 0, 8);
    }
}

#[test]
fn each_compression_is_the_one_asked_for() {
    let scratch = Scratch::new();
    let input = [random::pairs(&mut Rng::with_seed(3), 0, 500)];
    scratch.write("in.parquet", &input[0], 500);
    for (flag, codec) in [
        ("", Compression::SNAPPY),
        ("--compression zstd", Compression::ZSTD(Default::default())),
        ("--compression lz4", Compression::LZ4_RAW),
        ("--compression none", Compression::UNCOMPRESSED),
    ] {
        scratch.succeeds(&format!(
            "shuffle in.parquet --on key --partitions 2 --out out --overwrite {flag}"
        ));
        scratch.assert_shuffled("out", &input, &["key"], 0, 2);
        let reader =
            SerializedFileReader::new(File::open(scratch.path("out/part.1.parquet")).unwrap());
        assert_eq!(reader.unwrap().metadata().row_group(0).column(0).compression(), codec);
    }
}

#[test]
fn arrow_files_are_compressed_only_on_request() {
    let scratch = Scratch::new();
    let input = [scratch.read("flights.parquet")];
    let shuffle =
        "shuffle flights.parquet --on dest --partitions 2 --format arrow --out out --overwrite";
    let (zstd, lz4) = ([0x28, 0xB5, 0x2F, 0xFD], [0x04, 0x22, 0x4D, 0x18]);
    for (flag, frames) in
        [("", None), ("--compression zstd", Some(zstd)), ("--compression lz4", Some(lz4))]
    {
        scratch.succeeds(&format!("{shuffle} {flag}"));
        scratch.assert_shuffled("out", &input, &["dest"], 0, 2);
        let bytes = fs::read(scratch.path("out/part.1.arrow")).unwrap();
        let found =
            [zstd, lz4].into_iter().find(|magic| bytes.windows(4).any(|some| some == magic));
        assert_eq!(found, frames, "{flag}");
    }
    scratch.fails(&format!("{shuffle} --compression snappy"), "choose zstd, lz4 or none");
}
