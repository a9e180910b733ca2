//! What may be replaced in the output directory, and when.

use std::fs::{self, File};

use gpushuffle_testing::random::{self, Rng};

use crate::support::Scratch;

const STAGING: &str = "out/.gpushuffle-incomplete";

fn with_input() -> (Scratch, [arrow_array::RecordBatch; 1]) {
    let (scratch, input) = (Scratch::new(), random::pairs(&mut Rng::with_seed(1), 0, 2000));
    scratch.write("in.parquet", &input, 500);
    (scratch, [input])
}

#[test]
fn a_directory_with_entries_or_the_input_is_refused() {
    let (scratch, _) = with_input();
    scratch.succeeds("shuffle in.parquet --on key --partitions 2 --out out");
    scratch.fails("shuffle in.parquet --on key --partitions 2 --out out", "out is not empty");
    scratch.fails(
        "shuffle in.parquet --on key --partitions 2 --out in.parquet/x",
        "cannot make the output",
    );
    std::os::unix::fs::symlink("out/part.0.parquet", scratch.path("link")).unwrap();
    for paths in [
        "in.parquet --out .",
        "out --out out",
        "link --out out",
        "out/part.1.parquet --out out/../out",
    ] {
        scratch.fails(
            &format!("shuffle {paths} --on key --partitions 2 --overwrite"),
            "holds the input",
        );
    }
}

#[test]
fn overwriting_replaces_only_an_earlier_shuffles_files() {
    let (scratch, input) = with_input();
    scratch.succeeds("shuffle in.parquet --on key --partitions 4 --out out");
    fs::write(scratch.path("out/notes.txt"), "mine").unwrap();
    fs::write(scratch.path("out/part.7.parquet"), "another tool's").unwrap();
    scratch.fails(
        "shuffle in.parquet --on key --partitions 8 --out out --overwrite",
        "part.7.parquet is not from",
    );
    scratch.succeeds("shuffle in.parquet --on value --partitions 2 --out out --overwrite");
    scratch.assert_shuffled("out", &input, &["value"], 0, 2);
    let names =
        ["_manifest.json", "notes.txt", "part.0.parquet", "part.1.parquet", "part.7.parquet"];
    assert_eq!(scratch.names("out"), names);
}

#[test]
fn a_manifest_cannot_name_other_files_for_removal() {
    let (scratch, _) = with_input();
    scratch.succeeds("shuffle in.parquet --on key --partitions 3 --out out");
    let path = scratch.path("out/_manifest.json");
    let text = fs::read_to_string(&path).unwrap();
    for (from, to, cause) in
        [("part.2.parquet", "../in.parquet", "is named"), ("version\": 1", "version\": 99", "99")]
    {
        fs::write(&path, text.replace(from, to)).unwrap();
        scratch.fails("shuffle in.parquet --on key --partitions 1 --out out --overwrite", cause);
    }
}

#[test]
fn a_failed_overwrite_keeps_the_earlier_result() {
    let (scratch, _) = with_input();
    scratch.succeeds("shuffle in.parquet --on key --partitions 4 --out out");
    let mut bytes = fs::read(scratch.path("in.parquet")).unwrap();
    bytes[4..200].fill(0xFF);
    fs::write(scratch.path("bad.parquet"), bytes).unwrap();
    scratch.fails(
        "shuffle in.parquet bad.parquet --on key --partitions 2 --out out --overwrite",
        "bad.parquet",
    );
}

#[test]
fn what_a_killed_shuffle_left_is_dropped_or_finished() {
    let (scratch, input) = with_input();
    fs::create_dir_all(scratch.path(STAGING)).unwrap();
    fs::write(scratch.path(STAGING).join("part.0.parquet"), "half").unwrap();
    scratch.succeeds("shuffle in.parquet --on key --partitions 4 --out out");

    // Killed after it had moved one of its two files into place.
    scratch.succeeds(&format!("shuffle in.parquet --on value --partitions 2 --out {STAGING}"));
    fs::rename(scratch.path("out/_manifest.json"), scratch.path(STAGING).join("replaced.json"))
        .unwrap();
    fs::rename(scratch.path(STAGING).join("part.0.parquet"), scratch.path("out/part.0.parquet"))
        .unwrap();
    assert!(
        !scratch
            .command("shuffle in.parquet --on key --partitions 9 --out out")
            .output()
            .unwrap()
            .status
            .success()
    );
    scratch.assert_shuffled("out", &input, &["value"], 0, 2);
    assert_eq!(scratch.names("out").len(), 3);
}

#[test]
fn two_shuffles_do_not_share_a_directory() {
    let (scratch, _) = with_input();
    fs::create_dir(scratch.path("out")).unwrap();
    let held = File::open(scratch.path("out")).unwrap();
    held.lock().unwrap();
    scratch.fails(
        "shuffle in.parquet --on key --partitions 2 --out out",
        "another shuffle is writing",
    );
}

#[test]
fn overwriting_may_change_the_format() {
    let (scratch, input) = with_input();
    let shuffle = "shuffle in.parquet --on key --out out --overwrite";
    scratch.succeeds(&format!("{shuffle} --partitions 3"));
    scratch.succeeds(&format!("{shuffle} --partitions 2 --format arrow"));
    assert_eq!(scratch.names("out"), ["_manifest.json", "part.0.arrow", "part.1.arrow"]);
    scratch.assert_shuffled("out", &input, &["key"], 0, 2);

    fs::write(scratch.path("out/part.0.parquet"), "another tool's").unwrap();
    scratch.fails(&format!("{shuffle} --partitions 1"), "part.0.parquet is not from");
}

#[test]
fn a_result_is_an_input() {
    let (scratch, input) = with_input();
    for format in ["parquet", "arrow"] {
        let flags = format!("--on key --partitions 3 --format {format} --overwrite");
        scratch.succeeds(&format!("shuffle in.parquet {flags} --out first"));
        scratch.succeeds(&format!("shuffle first {flags} --out second"));
        scratch.assert_shuffled("second", &input, &["key"], 0, 3);
    }
}
