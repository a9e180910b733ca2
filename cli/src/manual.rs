//! Tests the manual: its Rust examples run as doctests, and its commands must parse. The tests are
//! in this crate because it depends on every crate that the examples use.

#[doc = include_str!("../../docs/from-rapids.md")]
#[cfg(doctest)]
struct FromRapids;

#[doc = include_str!("../../docs/operations.md")]
#[cfg(doctest)]
struct Operations;

#[doc = include_str!("../../docs/parquet.md")]
#[cfg(doctest)]
struct Parquet;

#[doc = include_str!("../../docs/rust.md")]
#[cfg(doctest)]
struct Rust;

#[test]
fn every_command_parses() {
    use clap::Parser;

    let commands = gpushuffle_testing::manual::commands();
    for words in &commands {
        let parsed = crate::Arguments::try_parse_from(
            ["gpushuffle"].into_iter().chain(words.split_whitespace()),
        );
        assert!(parsed.is_ok(), "{words}");
    }
    assert!(commands.len() > 10);
}
