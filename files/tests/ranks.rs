//! Tests that a failure reaches every rank of a job, and leaves their communicator usable.

use std::path::Path;
use std::{fs, thread};

use gpushuffle::{Communicator, Context, Device, Partitioning};
use gpushuffle_files::{FileShuffle, Manifest, Phase};

#[test]
fn a_failure_at_any_step_reaches_every_rank_and_the_next_shuffle_works() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    for name in ["in", "copy"] {
        fs::write(path(name), include_bytes!("../../examples/flights.parquet")).unwrap();
    }
    let ranks =
        Communicator::in_process(&[(); 2].map(|()| Context::new(Device::cpu()).unwrap())).unwrap();
    let job =
        |input: &str| FileShuffle::new([path(input)], path("out"), Partitioning::hash(["dest"], 2));
    let run = |jobs: [FileShuffle; 2]| {
        thread::scope(|scope| {
            let threads = [0, 1]
                .map(|rank| (&jobs[rank], &ranks[rank]))
                .map(|(job, rank)| scope.spawn(|| job.run_across(rank)));
            threads.map(|thread| thread.join().unwrap())
        })
    };
    let fails = |second: FileShuffle, cause: &str| {
        for message in run([job("in"), second]).map(|result| result.unwrap_err().to_string()) {
            assert!(message.contains(cause), "{message}");
        }
        assert!(!path("out").join(Manifest::FILE_NAME).exists());
    };
    let blocking = |file: &Path| {
        let file = path("out/.gpushuffle-incomplete").join(file);
        job("in").on_progress(move |progress| {
            _ = (progress.phase == Phase::Read).then(|| fs::create_dir(&file))
        })
    };

    fails(job("gone"), "gone: No such file");
    fails(job("copy"), "the ranks disagree: the input");
    fails(blocking("part.1.parquet".as_ref()), "part.1.parquet: File exists");
    fails(blocking("draft.json".as_ref()), "draft.json: Is a directory");
    assert_eq!(
        run([job("in"), job("in")]).map(|report| report.unwrap().manifest.rows()),
        [27_004; 2]
    );
}

#[test]
fn a_lone_rank_stops_reading_when_it_leaves() {
    let out = tempfile::tempdir().unwrap();
    let rank = Communicator::in_process(&[Context::new(Device::cpu()).unwrap()]).unwrap().remove(0);
    let (same_rank, input) = (rank.clone(), out.path().join("in"));
    fs::write(&input, include_bytes!("../../examples/flights.parquet")).unwrap();
    let job =
        FileShuffle::new([&input; 2], out.path().join("out"), Partitioning::hash(["dest"], 2));
    let job = job.on_progress(move |progress| {
        assert!(progress.phase == Phase::Read && progress.rows <= 27_004, "{progress:?}");
        same_rank.leave();
        while same_rank.check().is_ok() {
            thread::yield_now();
        }
    });
    let message = job.run_across(&rank).unwrap_err().to_string();
    assert!(message.contains("has left the job"), "{message}");
}
