//! `--max-file-size`, `--row-group-size`, `--compression-level` and `--layout`.

use std::fs::{self, File};

use arrow_schema::SchemaRef;
use arrow_select::concat::concat_batches;
use gpushuffle_files::Manifest;
use gpushuffle_testing::oracle;
use gpushuffle_testing::random::{self, Kinds, Rng};
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::support::{Scratch, back_ends};

fn manifest(scratch: &Scratch, out: &str) -> Manifest {
    scratch.succeeds(&format!("verify {out}"));
    Manifest::read(scratch.path(out)).unwrap()
}

#[test]
fn files_keep_to_their_size_and_hold_each_partition_in_order() {
    let scratch = Scratch::new();
    for device in back_ends() {
        for (format, ranks, max) in [
            ("parquet", 1, 40_000),
            ("parquet", 2, 99_000),
            ("arrow", 2, 200_000),
            ("jsonl", 1, 300_000),
        ] {
            let job = format!(
                "shuffle flights.parquet --on tailnum --partitions 3 --format {format} --device {device} --overwrite"
            );
            scratch.succeeds(&format!("{job} --out whole"));
            scratch.succeeds(&format!("{job} --max-file-size {max} --ranks {ranks} --out cut"));
            let cut = manifest(&scratch, "cut");
            assert_eq!((cut.format_version, cut.partitions()), (2, 3));
            assert_eq!(cut.files[1].name, format!("part.0.0000001.{format}"));
            assert_eq!(scratch.names("cut").len(), cut.files.len() + 1);
            let largest = cut.files.iter().map(|file| file.bytes).max().unwrap();
            assert!((max / 2..=max).contains(&largest), "{format}: {largest} of {max}");
            oracle::assert_same(&scratch.read_inputs("cut"), &scratch.read_inputs("whole"), format);
        }
    }
}

#[test]
fn random_tables_keep_to_the_size() {
    for seed in 0..12 {
        let (scratch, mut rng) = (Scratch::new(), Rng::with_seed(seed));
        // Parquet cannot hold every type.
        let is_suitable = |schema: &SchemaRef| {
            let text = format!("{schema:?}");
            seed % 2 == 1 && text.matches("Dictionary").count() <= 1
                || ![
                    "Date64",
                    "Decimal",
                    "Dictionary",
                    "RunEnd",
                    "Second",
                    "Interval",
                    "Struct([])",
                    "(0)",
                    ", 0)",
                ]
                .iter()
                .any(|name| text.contains(name))
        };
        let schemas = std::iter::repeat_with(|| random::schema_of(&mut rng, Kinds::CudfKeys, 1, 3));
        let schema = { schemas }.find(is_suitable).unwrap();
        scratch.write_ipc("in", &random::batch(&mut rng, &schema, 3_000));
        let (format, max) = (["parquet", "arrow"][seed as usize % 2], rng.u64(30_000..60_000));
        for device in back_ends() {
            let job = format!(
                "shuffle in --round-robin --partitions 1 --format {format} --device {device} --overwrite"
            );
            scratch.succeeds(&format!("{job} --out whole"));
            scratch.succeeds(&format!("{job} --max-file-size {max} --out cut"));
            let files = manifest(&scratch, "cut").files;
            assert!(files.iter().all(|file| file.bytes <= max), "seed {seed}: {max}, {files:?}");
            let parts =
                Vec::from_iter(files.iter().map(|file| scratch.read(format!("cut/{}", file.name))));
            let whole = scratch.rows_of("whole");
            oracle::assert_same(
                &concat_batches(&whole.schema(), &parts).unwrap(),
                &whole,
                &format!("seed {seed}"),
            );
        }
    }
}

#[test]
fn a_row_that_passes_the_size_gets_its_own_file() {
    let scratch = Scratch::new();
    scratch.write_bytes("in.jsonl", "{\"k\":1}\n{\"k\":2}\n");
    scratch.succeeds("shuffle in.jsonl --round-robin --partitions 3 --max-file-size 1 --out out");
    assert_eq!(manifest(&scratch, "out").rows_by_partition(), [1, 1, 0]);
}

#[test]
fn row_groups_have_the_rows_asked_for() {
    let scratch = Scratch::new();
    for device in back_ends() {
        for limit in ["auto", "24MiB"] {
            scratch.succeeds(&format!("shuffle flights.parquet --round-robin --partitions 1 --row-group-size 1000 --device {device} --host-limit {limit} --overwrite --out out"));
            let file =
                SerializedFileReader::new(File::open(scratch.path("out/part.0.parquet")).unwrap())
                    .unwrap();
            let sizes =
                Vec::from_iter(file.metadata().row_groups().iter().map(|group| group.num_rows()));
            assert_eq!(sizes, [&[1000; 27][..], &[4]].concat(), "{limit}");
            assert_eq!(manifest(&scratch, "out").format_version, 1);
            oracle::assert_same(&scratch.rows_of("out"), &scratch.read("flights.parquet"), limit);
        }
    }
}

#[test]
fn a_higher_level_makes_smaller_files() {
    let scratch = Scratch::new();
    for format in ["parquet", "arrow"] {
        let [fast, small] = [1, 15].map(|level| {
            scratch.succeeds(&format!("shuffle flights.parquet --round-robin --format {format} --compression zstd --compression-level {level} --overwrite --out out"));
            manifest(&scratch, "out").files[0].bytes
        });
        assert!(small < fast, "{format}: {small} and {fast}");
    }
}

#[test]
fn the_spark_layout_names_buckets_and_an_overwrite_removes_them() {
    let scratch = Scratch::new();
    let job =
        "shuffle flights.parquet --on tailnum --hash spark --partitions 2 --overwrite --out out";
    scratch.succeeds(&format!("{job} --layout spark"));
    let names = [
        "part-0000000-gpushuffle_00000.c000.parquet",
        "part-0000000-gpushuffle_00001.c000.parquet",
    ];
    assert_eq!(scratch.names("out")[1..], names);
    assert_eq!(manifest(&scratch, "out").rows(), 27_004);
    fs::copy(scratch.path("out").join(names[0]), scratch.path("out").join(names[1])).unwrap();
    scratch.fails("verify out", names[1]);
    scratch.succeeds(job);
    assert_eq!(scratch.names("out")[1..], ["part.0.parquet", "part.1.parquet"]);
}

#[test]
fn options_that_cannot_work_are_refused_before_anything_is_written() {
    let scratch = Scratch::new();
    for (flags, cause) in [
        ("--compression-level 3", "needs --compression zstd"),
        ("--compression zstd --compression-level 23", "1 to 22"),
        ("--max-file-size 0", "more than 0"),
        ("--row-group-size 0", "at least 1"),
        ("--row-group-size 5 --format jsonl", "no row groups"),
        ("--layout spark", "needs --hash spark"),
        ("--layout spark --hash spark --seed 1", "default seed"),
        ("--partition-by orign", "origin"),
        ("--partition-by origin,origin", "twice"),
        ("--partition-by tailnum --columns tailnum", "none for the files"),
    ] {
        scratch.fails(&format!("shuffle flights.parquet --on tailnum {flags} --out out"), cause);
        assert!(!scratch.path("out").exists(), "{flags}");
    }
}
