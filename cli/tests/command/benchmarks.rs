//! `bench merge` and `bench shuffle`.

use std::fs;
use std::process::Command;

use gpushuffle_testing::{gpu, has_tool};
use serde_json::Value;

use crate::support::{Scratch, back_ends};

fn each(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().unwrap().iter()
}

fn bytes_sent(figures: &Value) -> Vec<u64> {
    let pairs = each(&figures["ranks"]).flat_map(|rank| each(&rank["sent"]));
    pairs.map(|sent| sent["bytes"].as_u64().unwrap()).collect()
}

#[test]
fn merge_reports_every_run_rank_and_pair() {
    let scratch = Scratch::new();
    for device in back_ends() {
        let devices = if device == "cpu" { "--device cpu" } else { "--devs 0" };
        // A shuffle sends a third of both tables to each rank, and a broadcast all of one.
        for (join, row_bytes) in [("shuffle", 32.0 / 3.0), ("broadcast", 16.0)] {
            let text = scratch.succeeds(&format!(
                "bench merge {devices} --chunks-per-dev 3 --chunk-size 10_000 --{join}-join \
                 --runs 2 --benchmark-json figures --plot plot.svg"
            ));
            let figures = scratch.json("figures");
            assert_eq!(figures["settings"]["back_end"], device);
            assert_eq!(figures["settings"]["join"], join);
            assert!(figures["data_processed_bytes"] == 960_000 && figures["result_rows"] == 9_000);
            assert_eq!([&figures["runs"], &figures["ranks"]].map(|all| each(all).count()), [2, 3]);
            for run in each(&figures["runs"]) {
                let [seconds, rate] =
                    ["seconds", "bytes_per_second"].map(|key| run[key].as_f64().unwrap());
                assert!((seconds * rate - 960_000.0).abs() < 1.0);
            }
            for rank in each(&figures["ranks"]) {
                let [peak, total] =
                    ["peak_bytes", "total_bytes"].map(|key| rank["memory"][0][key].as_u64());
                assert!(Some(160_000) < peak && peak < total, "{rank}");
                for sent in each(&rank["sent"]) {
                    let rates = Vec::from_iter(each(&sent["bytes_per_second"]).map(Value::as_f64));
                    assert!(rates.len() == 3 && rates.is_sorted() && rates[0] > Some(0.0));
                }
            }
            let sent = bytes_sent(&figures);
            let is_expected =
                |&bytes: &u64| (bytes as f64 / (20_000.0 * row_bytes) - 1.0).abs() < 0.1;
            assert!(sent.len() == 6 && sent.iter().all(is_expected), "{sent:?}");
            for part in
                ["| 937.5KiB\n", "Wall clock | Throughput", "| Current |", "\n2    | 1   | "]
            {
                assert!(text.contains(part), "{text}");
            }
            let plot = fs::read_to_string(scratch.path("plot.svg")).unwrap();
            assert!(plot.starts_with("<svg") && plot.contains("2 to 1"), "{plot}");
        }
    }
}

#[test]
fn any_share_of_rows_may_match() {
    for device in back_ends() {
        for (share, rows) in [("0", "0"), ("1", "777")] {
            let text = Scratch::new().succeeds(&format!(
                "bench merge --device {device} --ranks 1 -c 777 --frac-match {share} --markdown"
            ));
            let cells = |line: &str| line.replace(' ', "");
            assert!(
                text.lines().any(|line| cells(line) == format!("|resultrows|{rows}|")),
                "{text}"
            );
            assert!(text.starts_with("### merge") && text.contains("\n| ---"), "{text}");
        }
    }
}

#[test]
fn shuffle_divides_its_batches_among_ranks_and_keeps_to_the_limits() {
    let scratch = Scratch::new();
    for device in back_ends() {
        let bench = format!("bench shuffle --device {device} --runs 1 --benchmark-json figures");
        scratch.succeeds(&format!(
            "{bench} --ranks 3 --in-parts 2 --partition-size 16kb --partitions 7"
        ));
        let figures = scratch.json("figures");
        assert!(figures["data_processed_bytes"] == 32_000 && figures["result_rows"] == 2_000);
        let has_sent = Vec::from_iter(bytes_sent(&figures).into_iter().map(|bytes| bytes > 0));
        assert_eq!(has_sent, [false, false, true, true, true, true]);

        scratch.succeeds(&format!("{bench} --ranks 1 --in-parts 3 --device-limit 2MiB"));
        let memory = &scratch.json("figures")["ranks"][0]["memory"];
        let [on_device, on_host] = [0, 1].map(|tier| memory[tier]["peak_bytes"].as_u64().unwrap());
        assert!(on_device <= 2 << 20 && on_host >= 1 << 20, "{memory}");
    }
}

#[test]
fn what_cannot_be_measured_or_saved_is_refused_first() {
    let scratch = Scratch::new();
    for (words, cause) in [
        ("merge --cuda-profile", "--cuda-profile needs a GPU"),
        ("merge --plot plot.png", "must end in .svg"),
        ("merge --plot gone/plot.svg", "gone/plot.svg"),
        ("shuffle --benchmark-json flights.parquet", "not an earlier report"),
        ("shuffle --partition-size 900TiB", "does not fit"),
        ("merge -c 10 --partitions 0", "partition"),
    ] {
        scratch.fails(&format!("bench {words} --device cpu"), cause);
    }
}

#[test]
fn the_cuda_profiler_can_bracket_the_runs() {
    let Some(_) = gpu() else { return };
    let text = Scratch::new().succeeds("bench merge --devs 0 -c 1000 --cuda-profile");
    assert!(text.contains("| 300\n"), "{text}");
}

/// Attaches as a profiler does, and prints each range's name and each end.
const NVTX_TOOL: &str = r#"
#include <stdio.h>
typedef void (*function)(void);
struct callbacks { size_t size; int (*table_of)(int, function ***, unsigned *); };
static int push(const char *name) { return fprintf(stderr, "%s\n", name), 0; }
static int pop(void) { return fprintf(stderr, "end\n"), 0; }
int InitializeInjectionNvtx2(const void *(*exported)(unsigned)) {
    const struct callbacks *callbacks = exported(1);
    function **table;
    unsigned size;
    if (!callbacks->table_of(1, &table, &size) || size <= 11) return 0;
    *table[9] = (function)push;
    *table[11] = (function)pop;
    return 1;
}
"#;

#[test]
fn a_profiler_sees_the_phases_as_ranges() {
    if !has_tool("cc", &["--version"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.write_bytes("tool.c", NVTX_TOOL);
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "tool.c", "-o", "tool.so"]).current_dir(scratch.path(""));
    assert!(compile.status().unwrap().success());
    let ranges = |tool: &str| {
        let mut command = scratch.command("bench merge --device cpu -c 100 --runs 2");
        let output = command.env("NVTX_INJECTION64_PATH", scratch.path(tool)).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    let seen = ranges("tool.so");
    assert_eq!(seen.matches("gpushuffle::bench::run\n").count(), 2);
    assert_eq!(seen.matches("gpushuffle::").count(), seen.matches("end\n").count());
    for phase in ["insert", "extract", "join::build", "join::probe", "join::gather"] {
        assert!(seen.contains(&format!("gpushuffle::{phase}\n")), "{seen}");
    }
    assert_eq!(ranges("gone.so"), "");
}
