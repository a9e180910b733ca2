//! Checks that the Rust API, the flags and the outputs of every release still work. Each release's
//! folder is recorded once, as docs/contributing.md describes, and is never edited.

mod flags;
mod outputs;
#[allow(dead_code, reason = "the command's tests use the rest")]
#[path = "../command/support.rs"]
mod support;

#[path = "0.1/api.rs"]
#[rustfmt::skip]
mod api_0_1;

/// The files are built in, since a bundle of the tests runs without a checkout.
struct Release {
    version: &'static str,
    help: &'static str,
    outputs: &'static [u8],
}

const RELEASES: &[Release] = &[Release {
    version: "0.1",
    help: include_str!("0.1/help.txt"),
    outputs: include_bytes!("0.1/outputs.tar.gz"),
}];
