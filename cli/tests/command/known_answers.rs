//! Joins and groups of nycflights13, whose answers pyarrow gave.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::symlink;
use std::path::Path;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use gpushuffle_files::{Manifest, StoredScheme};
use gpushuffle_testing::{test_data, value};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::support::{Scratch, back_ends, integers};

const FLIGHTS: usize = 336_776;
const JOINS: [(&str, usize); 5] =
    [("inner", 284_170), ("left", FLIGHTS), ("full", FLIGHTS), ("semi", 284_170), ("anti", 52_606)];
/// The flags to run with, and whether their device limit makes the job spill to the host.
const SETTINGS: [(&str, bool); 4] = [
    ("--ranks 1", false),
    ("--ranks 3", false),
    ("--ranks 1 --device-limit 2MiB", true),
    ("--ranks 3 --device-limit 2MiB", true),
];

/// Writes the flights to `all.arrow` and the planes to `planes`, with only a few columns so
/// that debug builds are quick.
fn with_flights(columns: &[&str]) -> Option<Scratch> {
    let (scratch, data) = (Scratch::new(), test_data("flights")?);
    scratch.write_ipc("all.arrow", &read_columns(&data.join("flights.parquet"), columns));
    scratch.write(
        "planes",
        &read_columns(&data.join("planes.parquet"), &["tailnum", "seats"]),
        1000,
    );
    Some(scratch)
}

fn read_columns(path: &Path, columns: &[&str]) -> RecordBatch {
    let file = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
    let mask = ProjectionMask::columns(file.parquet_schema(), columns.iter().copied());
    file.with_projection(mask).with_batch_size(FLIGHTS).build().unwrap().next().unwrap().unwrap()
}

#[test]
fn flights_join_to_planes() {
    let Some(scratch) = with_flights(&["tailnum", "year", "arr_delay"]) else { return };
    for device in back_ends() {
        for (flags, spills) in SETTINGS {
            for (how, rows) in JOINS {
                let case = format!("--how {how} --device {device} {flags}");
                scratch.succeeds(&format!(
                    "join all.arrow planes --on tailnum --partitions 6 --broadcast never {case} \
                     --format arrow --out out --overwrite --stats-json stats"
                ));
                let found = scratch.rows_of("out");
                assert_eq!(found.num_rows(), rows, "{case}");
                assert!(!spills || scratch.has_spilled("stats"), "{case}");
                let has_all = matches!(how, "left" | "full" | "anti");
                assert_eq!(found["tailnum"].null_count(), if has_all { 2512 } else { 0 }, "{case}");
                let with_plane = found.column_by_name("seats").map(|own| rows - own.null_count());
                assert_eq!(with_plane, (!matches!(how, "semi" | "anti")).then_some(284_170));
            }
        }
    }
}

#[test]
fn the_planes_are_broadcast_unless_the_join_is_full() {
    let Some(scratch) = with_flights(&["tailnum", "year"]) else { return };
    for device in back_ends() {
        for ((how, rows), ranks) in JOINS.into_iter().zip([3, 1, 1, 1, 3]) {
            scratch.succeeds(&format!(
                "join all.arrow planes --on tailnum --how {how} --device {device} --ranks {ranks} \
                 --format arrow --out out --overwrite"
            ));
            let manifest = Manifest::read(scratch.path("out")).unwrap();
            assert_eq!((manifest.rows(), manifest.files.len()), (rows as u64, 64), "{how}");
            assert_eq!(manifest.scheme == StoredScheme::None, how != "full", "{how}");
            scratch.succeeds("verify out");
        }
    }
}

#[test]
fn flights_group_by_carrier() {
    let Some(data) = test_data("flights") else { return };
    let scratch = Scratch::new();
    symlink(data.join("flights.parquet"), scratch.path("whole")).unwrap();
    for device in back_ends() {
        for (flags, _) in SETTINGS {
            scratch.succeeds(&format!(
                "group-by whole --partitions 4 --on carrier --agg max:arr_delay --agg count --agg count:tailnum \
                 --device {device} {flags} --out out --overwrite"
            ));
            let found = scratch.verified_rows("out");
            let numbers = |name: &str| integers(&found[name]);
            let carriers =
                arrow_cast::cast(&found["carrier"], &arrow_schema::DataType::Utf8).unwrap();
            let hawaiian = carriers.as_string::<i32>().iter().position(|own| own == Some("HA"));
            assert_eq!(found.num_rows(), 16);
            assert_eq!(numbers("max_arr_delay")[hawaiian.unwrap()], Some(1272));
            let totals: [i64; 2] =
                ["count", "count_tailnum"].map(|name| numbers(name).iter().flatten().sum());
            assert_eq!(totals, [FLIGHTS as i64, FLIGHTS as i64 - 2512]);
        }
    }
}

/// Sixteen carriers are pre-aggregated to almost nothing, so it takes more groups to spill.
#[test]
fn many_groups_spill_and_add_up_to_the_same() {
    let Some(scratch) = with_flights(&["tailnum", "carrier", "flight", "arr_delay"]) else {
        return;
    };
    let all = scratch.read("all.arrow");
    let keys = ["tailnum", "carrier", "flight"].map(|name| all.schema().index_of(name).unwrap());
    let groups = HashSet::<_>::from_iter(value::keys(&all, &keys)).len();
    for device in back_ends() {
        for (flags, _) in SETTINGS.into_iter().filter(|(_, spills)| *spills) {
            scratch.succeeds(&format!(
                "group-by all.arrow --on tailnum,carrier,flight --agg max:arr_delay --partitions 6 \
                 --device {device} {flags} --format arrow --out first --overwrite --stats-json stats"
            ));
            assert!(scratch.has_spilled("stats"));
            assert_eq!(scratch.verified_rows("first").num_rows(), groups);
            scratch.succeeds(
                "group-by first --on carrier --agg max:max_arr_delay --out out --overwrite",
            );
            let found = scratch.rows_of("out");
            assert_eq!(found.num_rows(), 16);
            assert!(integers(found.column(1)).contains(&Some(1272)));
        }
    }
}
