//! The flags for memory.

use std::fs;

use gpushuffle_testing::gpu;
use gpushuffle_testing::random::{self, Rng};
use serde_json::Value;

use crate::support::{Scratch, back_ends};

/// 16 MB of rows, and the start of a command that shuffles them.
fn with_input() -> (Scratch, [arrow_array::RecordBatch; 1], &'static str) {
    let (scratch, input) = (Scratch::new(), random::pairs(&mut Rng::with_seed(1), 0, 1_000_000));
    scratch.write("in.parquet", &input, 20_000);
    fs::create_dir(scratch.path("spill")).unwrap();
    (
        scratch,
        [input],
        "shuffle in.parquet --on key --partitions 3 --spill-dir spill --out out --overwrite",
    )
}

fn least_in(message: &str) -> String {
    message.split_once("the least that works is ").unwrap().1.trim().to_owned()
}

#[test]
fn the_least_limits_that_a_refusal_names_work_and_hold() {
    let (scratch, input, shuffle) = with_input();
    for device in back_ends() {
        let shuffle = format!("{shuffle} --device {device}");
        let host = least_in(&scratch.fails(&format!("{shuffle} --host-limit 1kb"), "host limit"));
        let on_device =
            least_in(&scratch.fails(&format!("{shuffle} --device-limit 1kb"), "device limit"));
        let less = host.strip_suffix("MiB").unwrap().parse::<usize>().unwrap() - 1;
        scratch.fails(&format!("{shuffle} --host-limit {less}MiB"), &format!("works is {host}"));

        scratch.succeeds(&format!(
            "{shuffle} --host-limit {host} --device-limit {on_device} --stats-json stats"
        ));
        scratch.assert_shuffled("out", &input, &["key"], 0, 3);
        assert!(scratch.names("spill").is_empty());
        let stats: Value =
            serde_json::from_slice(&fs::read(scratch.path("stats")).unwrap()).unwrap();
        let (tiers, seconds) = (&stats["ranks"][0]["tiers"], &stats["ranks"][0]["seconds"]);
        for tier in [&tiers["device"], &tiers["host"]] {
            assert!(tier["peak_held_bytes"].as_u64().unwrap() <= tier["limit"].as_u64().unwrap());
            assert!(
                tier["total_count"].as_u64().unwrap() > 0 && tier["current_bytes"] == 0,
                "{tier}"
            );
        }
        assert!(tiers["disk"]["spilled_bytes"].as_u64().unwrap() > 8_000_000, "{stats}");
        assert!(
            seconds["read"].as_f64().unwrap() + seconds["write"].as_f64().unwrap()
                <= seconds["total"].as_f64().unwrap()
        );
    }
}

#[test]
fn a_full_or_missing_disk_is_named() {
    let (scratch, _, shuffle) = with_input();
    for device in back_ends() {
        let flags = "--host-limit 8MiB --device-limit 2MiB --disk-limit 1MiB";
        scratch.fails(&format!("{shuffle} --device {device} {flags}"), "raise --disk-limit");
    }
    scratch.fails("shuffle in.parquet --on key --partitions 3 --out out --spill-dir gone", "gone");
    scratch.fails(&format!("{shuffle} --stats-json gone/stats"), "gone/stats");
    scratch.fails(&format!("{shuffle} --stats-json in.parquet"), "not an earlier report");
}

#[test]
fn variables_set_limits_and_flags_override_them() {
    let scratch = Scratch::new();
    let run = |flags: &str| {
        let words = format!("shuffle flights.parquet --on dest --partitions 1 --out out {flags}");
        scratch.command(&words).env("GPUSHUFFLE_HOST_LIMIT", "2MiB").output().unwrap()
    };
    assert!(String::from_utf8_lossy(&run("").stderr).contains("host limit of 2"));
    assert!(
        String::from_utf8_lossy(&run("--host-limit lots").stderr)
            .contains(r#""lots" is not a size"#)
    );
    assert!(run("--host-limit 0.2g").status.success());
}

#[test]
fn the_allocation_log_frees_what_it_allocates() {
    let scratch = Scratch::new();
    scratch.succeeds("shuffle flights.parquet --on dest --partitions 4 --out out --alloc-log logs");
    assert_eq!(scratch.names("logs"), ["rank0.device.csv", "rank0.host.csv"]);
    let log = fs::read_to_string(scratch.path("logs/rank0.device.csv")).unwrap();
    assert!(log.starts_with("Thread,Time,Action,Pointer,Size,Stream\n"));
    assert!(
        log.contains(",allocate,")
            && log.matches(",allocate,").count() == log.matches(",free,").count()
    );
}

#[test]
fn every_allocator_gives_the_same_rows() {
    let Some(_) = gpu() else { return };
    let (scratch, input, shuffle) = with_input();
    for flags in [
        "--allocator cuda --device-limit 8MiB",
        "--allocator async --device-limit 64MiB",
        "--allocator managed --device-limit 8MiB",
        "--pool-size 12MiB --pinned-pool-size 8MiB",
    ] {
        scratch.succeeds(&format!("{shuffle} --device cuda {flags}"));
        scratch.assert_shuffled("out", &input, &["key"], 0, 3);
    }
}
