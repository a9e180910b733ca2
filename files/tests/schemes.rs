//! Tests partitionings that can be passed to the library, and that the command has no flags for.

use gpushuffle::{Context, Device, Partitioning};
use gpushuffle_files::{Error, FileShuffle, Manifest, Result, StoredScheme, verify};

fn shuffle_and_verify(rule: Partitioning) -> Result<Manifest> {
    let (directory, context) = (tempfile::tempdir().unwrap(), Context::new(Device::cpu())?);
    let [input, out] = ["in", "out"].map(|name| directory.path().join(name));
    std::fs::write(&input, include_bytes!("../../examples/flights.parquet")).unwrap();
    FileShuffle::new([input], &out, rule).run(&context)?;
    verify(out, &context)
}

#[test]
fn round_robin_may_start_anywhere() {
    let manifest = shuffle_and_verify(Partitioning::round_robin(3).starting_at(5)).unwrap();
    assert_eq!(manifest.scheme, StoredScheme::RoundRobin { start: 2 });
    assert_eq!(Vec::from_iter(manifest.files.iter().map(|file| file.rows)), [9001, 9001, 9002]);
}

#[test]
fn a_key_given_by_position_is_recorded_by_name() {
    let manifest = shuffle_and_verify(Partitioning::hash([2, 2], 3)).unwrap();
    assert_eq!(manifest.scheme, StoredScheme::Cudf { seed: 0, keys: vec!["day".to_owned(); 2] });
}

#[test]
fn split_offsets_are_refused() {
    assert!(matches!(
        shuffle_and_verify(Partitioning::by_offsets(3)),
        Err(Error::SchemeNotForFiles)
    ));
}
