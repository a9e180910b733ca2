//! Each mistake gets one line that names its cause, and leaves nothing behind.

use std::fs;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, IntervalYearMonthArray, RecordBatch};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::IpcWriteOptions;
use gpushuffle_testing::random::{self, Rng};

use crate::support::{FLIGHTS, Scratch, back_ends, ipc_file, ipc_stream};

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

#[test]
fn keys_and_counts_are_checked() {
    let scratch = Scratch::new();
    let fails = |flags: &str, cause| {
        scratch.fails(&format!("shuffle flights.parquet --out a/b {flags}"), cause)
    };
    fails(
        "--on dest,tail --partitions 4",
        r#"no column "tail" (did you mean "tailnum"?): the columns are "year", "month","#,
    );
    fails("--on DEST --partitions 4", r#"(did you mean "dest"?)"#);
    fails("--on xyz --partitions 4", r#"no column "xyz": the columns are"#);
    fails("--on dest --partitions 0", "1 to 1048576 partitions, not 0");
    fails("--on dest --partitions 1048577", "not 1048577");
}

#[test]
fn files_that_cannot_be_read_are_named() {
    let scratch = Scratch::new();
    fs::write(scratch.path("cut.parquet"), &FLIGHTS[..FLIGHTS.len() / 2]).unwrap();
    fs::write(scratch.path("rows.csv"), "a,b\n1,2\n3,4\n5,6\n").unwrap();
    fs::write(scratch.path("empty"), "").unwrap();
    fs::create_dir(scratch.path("nothing")).unwrap();
    for (input, cause) in [
        ("*.orc", "no input files in *.orc"),
        ("a[", "it is not a pattern"),
        ("gone.parquet", "cannot read gone.parquet: No such file"),
        ("cut.parquet", "cut.parquet: it is cut short"),
        ("rows.csv", "rows.csv is not a Parquet file, an Arrow IPC file or stream, or JSON Lines"),
        ("empty", "empty is not a Parquet file"),
        ("/dev/null", "/dev/null: it is not a regular file"),
        ("nothing", "no input files in nothing"),
    ] {
        scratch.fails(
            &format!("shuffle flights.parquet {input} --on dest --partitions 4 --out out"),
            cause,
        );
    }
}

#[test]
fn damage_anywhere_in_a_file_is_never_a_panic() {
    let (scratch, rng) = (Scratch::new(), &mut Rng::with_seed(1));
    let schema = scratch.read("flights.parquet").schema().project(&[3, 9, 11]).unwrap();
    let rows = [random::batch(rng, &schema.into(), 60)];
    scratch.write("good.parquet", &rows[0], 30);
    let zstd = IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD));
    let good = [
        fs::read(scratch.path("good.parquet")).unwrap(),
        ipc_file(&rows, Default::default()),
        ipc_stream(&rows, zstd.unwrap()),
    ];
    let mut refusals = [0; 3];
    for round in 0..300 {
        let mut bytes = good[round % 3].clone();
        let at = rng.usize(4..bytes.len() - 8);
        rng.fill(&mut bytes[at..at + 4]);
        fs::write(scratch.path("bad"), bytes).unwrap();
        let words =
            format!("shuffle bad --on carrier --partitions 2 --device cpu --out out{round}");
        let output = scratch.command(&words).output().unwrap();
        if !output.status.success() {
            let message = String::from_utf8_lossy(&output.stderr);
            assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
            assert!(
                !message.contains("a bug in gpushuffle")
                    && !scratch.path(format!("out{round}")).exists(),
                "{message}"
            );
            refusals[round % 3] += 1;
        }
    }
    assert!(refusals.iter().all(|&count| count > 10), "{refusals:?}");
}

#[test]
fn a_key_of_a_type_that_has_no_hash_is_named() {
    let scratch = Scratch::new();
    let number: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    let span = Arc::new(IntervalYearMonthArray::from(vec![1]));
    scratch.write("span.parquet", &batch(vec![("n", number), ("span", span)]), 1);
    scratch.fails(
        "shuffle span.parquet --on span --partitions 2 --out out",
        r#""span" has the type Interval"#,
    );
}

#[test]
fn files_of_different_tables_are_named() {
    let scratch = Scratch::new();
    scratch.write("a.parquet", &random::pairs(&mut Rng::with_seed(1), 0, 5), 5);
    let narrow: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    scratch.write("b.parquet", &batch(vec![("key", narrow.clone()), ("value", narrow)]), 1);
    let cause =
        r#"a.parquet and b.parquet differ in column "key": it is Int64 in the first and Int32"#;
    scratch.fails("shuffle a.parquet b.parquet --on key --partitions 2 --out out", cause);
}

#[test]
fn without_a_gpu_cuda_fails_and_auto_says_why() {
    let scratch = Scratch::new();
    let run = |device: &str| {
        let words =
            format!("shuffle flights.parquet --on dest --partitions 1 --out out --device {device}");
        scratch.command(&words).env("CUDA_VISIBLE_DEVICES", "").output().unwrap()
    };
    let refused = run("cuda");
    let message = String::from_utf8(refused.stderr).unwrap();
    let reason = message.strip_prefix("error: cannot use a GPU: ").unwrap();
    assert!(
        !refused.status.success() && reason.contains("driver") && !scratch.path("out").exists()
    );
    // A pool's size asks for a GPU however small the input is.
    let summary = String::from_utf8(run("auto --pool-size 64MiB").stdout).unwrap();
    assert!(summary.starts_with(&format!("back end:   cpu, because {reason}")), "{summary}");
}

#[test]
fn auto_leaves_a_small_input_to_the_cpu_and_a_variable_sets_the_default() {
    let scratch = Scratch::new();
    let run = |variable: &str, flags: &str| {
        let words = "shuffle flights.parquet --on dest --partitions 1 --out out --overwrite";
        let mut command = scratch.command(&format!("{words} {flags}"));
        let output = command.env("GPUSHUFFLE_DEVICE", variable).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let small = "back end:   cpu, because the input is too small to be worth starting a GPU\n";
    assert!(run("auto", "").starts_with(small) && run("cuda", "--device auto").starts_with(small));
    assert!(run("cpu", "").starts_with("back end:   cpu\n"));
    let has_gpu = back_ends().contains(&"cuda");
    let on_gpu = if has_gpu { "back end:   cuda" } else { "error: cannot use a GPU" };
    assert!(run("cuda", "").starts_with(on_gpu));
    assert!(run("gpu", "").contains("expected auto, cpu, cuda or cuda:N"));
}

#[test]
fn a_device_may_name_one_gpu() {
    let scratch = Scratch::new();
    let shuffle = "shuffle flights.parquet --on dest --partitions 1 --out out --device";
    let has_gpu = back_ends().contains(&"cuda");
    let cause = if has_gpu { "there is no GPU 4000" } else { "cannot use a GPU" };
    scratch.fails(&format!("{shuffle} cuda:4000"), cause);
    scratch.fails(&format!("{shuffle} cuda:0 --devices 0"), "cannot go with --device cuda:0");
    for word in ["gpu", "cuda:", "cuda:-1", "cpu:0"] {
        let refused = scratch.command(&format!("{shuffle} {word}")).output().unwrap();
        let message = String::from_utf8(refused.stderr).unwrap();
        assert!(message.contains("expected auto, cpu, cuda or cuda:N"), "{message}");
    }
    if has_gpu {
        assert!(scratch.succeeds(&format!("{shuffle} cuda:0")).starts_with("back end:   cuda"));
    }
}
