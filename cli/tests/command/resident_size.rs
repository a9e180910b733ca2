//! Checks the process's resident size, as the system reports it, against the host limit.

use std::fs;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, BooleanArray, DictionaryArray, Float32Array, Int64Array, ListArray, RecordBatch,
    StringArray, StringViewArray, StructArray,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use gpushuffle_files::Manifest;
use gpushuffle_testing::random::Rng;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::support::{Scratch, back_ends, table};

const MIB: u64 = 1 << 20;
/// A job maps about 15 MiB of a release build, which the limit is stated for, and 40 MiB of a debug build.
const RELEASE_CODE_BYTES: u64 = 24 * MIB;

/// Runs a job on the CPU, and checks its size against its limit and against the peak that it reports.
#[track_caller]
fn assert_within(scratch: &Scratch, words: &str, limit_mib: u64, rows: usize) {
    let flags = format!("--device cpu --host-limit {limit_mib}MiB --stats-json stats");
    let mut command = scratch.command(&format!("{words} --out out --overwrite {flags}"));
    let (mut child, mut resident, mut code) =
        (command.stdout(Stdio::null()).spawn().unwrap(), 0, 0);
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let bytes = |name: &str| {
            let kib = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
            kib.map_or(0, |kib| kib.trim().parse::<u64>().unwrap() << 10)
        };
        (resident, code) = (resident.max(bytes("VmHWM:")), code.max(bytes("RssFile:")));
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(child.wait().unwrap().success(), "{words}");
    assert_eq!(Manifest::read(scratch.path("out")).unwrap().rows(), rows as u64, "{words}");
    let stats = &scratch.json("stats")["ranks"][0];
    let counted = stats["tiers"]["host"]["peak_held_bytes"].as_u64().unwrap();
    let sizes = format!(
        "{words}: {} MiB resident, {} of code, {} counted",
        resident / MIB,
        code / MIB,
        counted / MIB
    );
    println!("{sizes}, of {limit_mib}");
    assert!(counted <= limit_mib * MIB, "{sizes}");
    let as_released = resident - code + code.min(RELEASE_CODE_BYTES);
    assert!(resident > 0 && as_released <= counted * 11 / 10 + 48 * MIB, "{sizes}");
    assert!(stats["peak_resident_bytes"].as_u64().unwrap().abs_diff(resident) < 8 * MIB, "{sizes}");
}

fn assert_shuffle_within(batch: &RecordBatch, row_group_rows: usize, limit_mib: u64) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in", batch, row_group_rows);
    assert_within(&scratch, "shuffle in --on k --partitions 8", limit_mib, batch.num_rows());
    scratch
}

fn numbers(rng: &mut Rng, rows: usize) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values((0..rows).map(|_| rng.i64(0..1 << 40))))
}

fn lists(items: ArrayRef, length: usize) -> ArrayRef {
    let offsets = OffsetBuffer::from_repeated_length(length, items.len() / length);
    let item = Field::new_list_field(items.data_type().clone(), true);
    Arc::new(ListArray::new(item.into(), offsets, items, None))
}

fn flags(rng: &mut Rng, rows: usize, length: usize) -> ArrayRef {
    let bytes = Vec::from_iter((0..(rows * length).div_ceil(8)).map(|_| rng.u8(..)));
    lists(Arc::new(BooleanArray::new_from_packed(bytes, 0, rows * length)), length)
}

fn embeddings(rng: &mut Rng, rows: usize, length: usize) -> ArrayRef {
    lists(Arc::new(Float32Array::from_iter_values((0..rows * length).map(|_| rng.f32()))), length)
}

/// Short strings, but for a run of long ones that are all the same.
fn skewed_text(rows: usize, long_rows: usize, long_bytes: usize) -> ArrayRef {
    let values = StringViewArray::from(vec!["short".to_owned(), "x".repeat(long_bytes)]);
    let is_long = (0..rows).map(|row| i64::from((rows / 2..rows / 2 + long_rows).contains(&row)));
    arrow_select::take::take(&values, &Int64Array::from_iter_values(is_long), None).unwrap()
}

fn with_key(rng: &mut Rng, columns: Vec<ArrayRef>) -> RecordBatch {
    let key = ("k".to_owned(), numbers(rng, columns[0].len()));
    let others = columns.into_iter().enumerate().map(|(at, own)| (format!("c{at}"), own));
    RecordBatch::try_from_iter([key].into_iter().chain(others)).unwrap()
}

#[test]
fn two_thousand_columns_keep_the_limit() {
    let rng = &mut Rng::with_seed(34);
    let columns = Vec::from_iter((1..2000).map(|_| numbers(rng, 4000)));
    assert_shuffle_within(&with_key(rng, columns), 2000, 600);
}

#[test]
fn long_lists_keep_the_limit() {
    let rng = &mut Rng::with_seed(35);
    for column in [flags(rng, 20_000, 1000), embeddings(rng, 12_000, 1536)] {
        assert_shuffle_within(&with_key(rng, vec![column]), 20_000, 64);
    }
}

#[test]
fn fifty_thousand_row_groups_keep_the_limit_and_their_order() {
    let (rng, scratch) = (&mut Rng::with_seed(36), Scratch::new());
    let batch = table([("k", numbers(rng, 100_000)), ("v", numbers(rng, 100_000))]);
    // The Parquet crate writes 32,767 at most.
    let halves = [0, 50_000].map(|start| batch.slice(start, 50_000));
    scratch.write("in/a.parquet", &halves[0], 2);
    scratch.write("in/b.parquet", &halves[1], 2);
    assert_within(&scratch, "shuffle in --on k --partitions 8", 32, 100_000);
    scratch.assert_shuffled("out", &halves, &["k"], 0, 8);
    for device in back_ends() {
        let flags = format!("--ranks 3 --device {device} --out out --overwrite");
        scratch.succeeds(&format!("shuffle in/a.parquet --on k --partitions 8 {flags}"));
        scratch.assert_shuffled("out", &halves[..1], &["k"], 0, 8);
    }
}

#[test]
fn a_run_of_long_strings_keeps_the_limit() {
    let rng = &mut Rng::with_seed(37);
    let batch = with_key(rng, vec![skewed_text(200_000, 1500, 200_000)]);
    let scratch = assert_shuffle_within(&batch, 200_000, 64);

    // Brotli falls back to the Parquet crate, which writes out plain strings.
    let text = arrow_cast::cast(&batch["c0"], &DataType::Utf8).unwrap();
    let plain = with_key(rng, vec![text]);
    let properties =
        WriterProperties::builder().set_compression(Compression::BROTLI(Default::default()));
    let file = fs::File::create(scratch.path("brotli")).unwrap();
    let mut writer = ArrowWriter::try_new(file, plain.schema(), Some(properties.build())).unwrap();
    writer.write(&plain).and_then(|()| writer.close()).unwrap();
    assert_within(&scratch, "shuffle brotli --on k --partitions 8", 64, 200_000);
}

#[test]
fn a_dictionary_that_is_larger_than_the_limit_keeps_its_type_and_values() {
    const ROWS: usize = 100_000;
    let scratch = Scratch::new();
    let name = |row: i64| format!("visitor-{row:0100}");
    for part in 0..6 {
        let keys = Int64Array::from_iter_values((part * ROWS..(part + 1) * ROWS).map(|n| n as i64));
        let values =
            Arc::new(StringArray::from_iter_values(keys.values().iter().copied().map(name)));
        let names = DictionaryArray::<Int32Type>::new((0..ROWS as i32).collect(), values);
        let batch = table([("k", Arc::new(keys)), ("name", Arc::new(names))]);
        scratch.write(&format!("in/{part}.parquet"), &batch, ROWS);
        scratch.write_ipc(&format!("ipc/{part}.arrow"), &batch);
        let nested =
            table([("k", batch["k"].clone()), ("all", Arc::new(StructArray::from(batch)))]);
        scratch.write(&format!("nested/{part}.parquet"), &nested, ROWS);
    }
    let check = |rows: RecordBatch| {
        let of_strings = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        assert_eq!((rows.num_rows(), rows["name"].data_type()), (6 * ROWS, &of_strings));
        let names = rows["name"].as_dictionary::<Int32Type>().downcast_dict::<StringArray>();
        let mut pairs = crate::support::integers(&rows["k"]).into_iter().zip(names.unwrap());
        assert!(pairs.all(|(key, own)| own == Some(&name(key.unwrap()))));
    };
    assert_within(&scratch, "shuffle in --on name --partitions 4", 48, 6 * ROWS);
    check(scratch.verified_rows("out"));
    assert_within(&scratch, "shuffle ipc --on k --partitions 4", 80, 6 * ROWS);
    check(scratch.rows_of("out"));
    assert_within(&scratch, "shuffle nested --on k --partitions 4", 48, 6 * ROWS);
    check(scratch.rows_of("out")["all"].as_struct().into());
    for device in back_ends() {
        scratch.succeeds(&format!(
            "distinct in --on name --device {device} --partitions 2 --out out --overwrite"
        ));
        check(scratch.rows_of("out"));
    }
}

#[test]
fn random_shapes_keep_the_limit_in_every_command() {
    for seed in 0..8 {
        let (rng, scratch) = (&mut Rng::with_seed(seed), Scratch::new());
        let rows = rng.usize(10_000..40_000);
        let (length, long_bytes) = (rng.usize(100..400), rng.usize(10_000..100_000));
        let (columns, row_group_rows) = match seed % 4 {
            0 => (Vec::from_iter((0..rng.usize(50..120)).map(|_| numbers(rng, rows))), rows / 3),
            1 => (
                vec![lists(embeddings(rng, rows * 2, length / 2), 2), flags(rng, rows, length)],
                rows,
            ),
            2 => (vec![skewed_text(rows, 800, long_bytes), numbers(rng, rows)], rows),
            _ => (Vec::from_iter((0..5).map(|_| numbers(rng, rows))), rng.usize(3..8)),
        };
        scratch.write("in", &with_key(rng, columns), row_group_rows);
        let partitions = 1 << rng.u32(..8);
        let command = match seed / 4 + seed % 2 * (seed / 4) {
            0 => "shuffle in --on k",
            1 => "join in in --on k --how semi",
            _ => "distinct in --on k",
        };
        assert_within(
            &scratch,
            &format!("{command} --partitions {partitions}"),
            rng.u64(48..80),
            rows,
        );
    }
}
