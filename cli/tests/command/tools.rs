//! `info`, `bench suite`, and the manual's commands.

use gpushuffle_testing::{gpu, manual};
use serde_json::Value;

use crate::support::{Scratch, back_ends};

#[test]
fn info_names_the_driver_the_gpus_and_the_libraries() {
    let info = Scratch::new().succeeds("info");
    assert!(info.contains("\ndriver:  ") && info.contains("\nNCCL:    "), "{info}");
    let name = gpu().map_or("GPUs:    none".to_owned(), |gpu| gpu.gpu_info().unwrap().name.clone());
    assert!(info.contains(&name), "{info}");
    let mut without = Scratch::new().command("info");
    without.current_dir("/").env("GPUSHUFFLE_NVCOMP_LIBRARY", "/nowhere/nvcomp.so");
    let info = String::from_utf8(without.output().unwrap().stdout).unwrap();
    let line = info.lines().find(|line| line.starts_with("nvCOMP:")).unwrap();
    assert!(line.contains("is not in /nowhere/nvcomp.so"), "{line}");
}

#[test]
fn the_suite_prints_a_line_for_each_case_picked() {
    for device in back_ends() {
        let cases = |flags: &str| {
            let lines = Scratch::new()
                .succeeds(&format!("bench suite --shrink 1024 --device {device} {flags}"));
            Vec::from_iter(lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()))
        };
        let picked = cases("--op partition_and_pack,shuffle --workload wide,text --parts 3");
        let label = |case: &Value| {
            format!("{} {} {}", case["op"], case["workload"], case["parts"]).replace('"', "")
        };
        let labels = [
            "partition_and_pack wide 3",
            "shuffle wide 3",
            "partition_and_pack text 3",
            "shuffle text 3",
        ];
        assert_eq!(Vec::from_iter(picked.iter().map(label)), labels);
        assert!(picked.iter().all(|case| case["ms"].as_f64() > Some(0.0) && case["peak_x"].as_f64() >= Some(1.0)));

        for keys in ["one", "zipf"] {
            let flags = format!("--op shuffle --workload text --parts 4 --cut 3 --keys {keys}");
            let [case] = &cases(&flags)[..] else { panic!("{flags}") };
            assert!(case["keys"] == keys && case["cut"] == 3);
            // One partition that has every row is a second copy of them.
            assert_eq!(case["peak_x"].as_f64() >= Some(2.0), keys == "one", "{case}");
        }
        let across = cases("--op host_to_host --workload wide");
        let hosts = Vec::from_iter(across.iter().map(|case| case["host"].as_str().unwrap()));
        assert_eq!(hosts, ["pageable", "pinned"][..if device == "cpu" { 1 } else { 2 }]);

        let others = cases("--op copy,spill,alloc");
        let spill = others.iter().find(|case| case["host"] == "pageable").unwrap();
        assert!(spill["peak_x"].as_f64().unwrap() <= 0.25 && spill["limit_gib"] == 2);
        assert!(others[0]["op"] == "copy_device" && others[others.len() - 1]["resource"] == "pool");
    }
}

#[test]
fn the_manuals_commands_on_flights_run_and_verify() {
    let (scratch, mut commands) = (Scratch::new(), manual::commands());
    commands.retain(|words| words.contains("examples/flights.parquet"));
    for words in &commands {
        let words = words.replace("examples/", "").replace("/tmp/", "");
        scratch.succeeds(&words);
        scratch.succeeds(&format!("verify {}", words.split_once("--out ").unwrap().1));
    }
    assert!(commands.len() > 5);
}
