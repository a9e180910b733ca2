//! Holds the manual's examples to the code. This crate has all that they use.

#[doc = include_str!("../../README.md")]
#[cfg(doctest)]
struct Readme;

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
