//! The error and the files that a job leaves when it fails or is interrupted.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;

use arrow_array::Int64Array;

use crate::support::{Scratch, table};

#[test]
fn the_first_cause_is_reported_whichever_rank_has_it() {
    let scratch = Scratch::new();
    for hot in 0..12 {
        let keys = Int64Array::from_iter_values((0..3000).chain([hot]));
        let values = Int64Array::from_iter_values(
            keys.values().iter().map(|&key| if key == hot { i64::MAX } else { 1 }),
        );
        scratch.write("in.parquet", &table([("k", Arc::new(keys)), ("n", Arc::new(values))]), 1000);
        let job = "group-by in.parquet --on k --agg sum:n --partitions 600 --ranks 3 --device cpu --out out";
        scratch.fails(job, "overflows");
    }
}

#[test]
fn a_signal_while_writing_leaves_nothing_and_the_same_command_then_works() {
    let scratch = Scratch::new();
    for (signal, ranks) in [(libc::SIGINT, 1), (libc::SIGTERM, 1), (libc::SIGTERM, 2)] {
        let out = format!("out-{signal}-{ranks}");
        let job = format!(
            "shuffle flights.parquet --on tailnum --partitions 1500 --ranks {ranks} --device cpu --out {out}"
        );
        let mut child = scratch.command(&job).stderr(Stdio::null()).spawn().unwrap();
        while !scratch.path(&out).join(".gpushuffle-incomplete/part.0.parquet").exists() {
            assert!(child.try_wait().unwrap().is_none(), "it ended before it was seen to write");
            std::thread::yield_now();
        }
        // SAFETY: the id must still be the child's, which it is until it is reaped below.
        unsafe { libc::kill(child.id() as _, signal) };
        let status = child.wait().unwrap();
        assert_eq!(
            (status.signal(), status.code()),
            if ranks == 1 { (Some(signal), None) } else { (None, Some(1)) }
        );
        assert!(!scratch.path(&out).exists());
        if signal == libc::SIGINT {
            scratch.succeeds(&job);
        }
    }
}
