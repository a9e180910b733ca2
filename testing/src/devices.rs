//! Finds what a test needs, or says that the test was skipped.

use std::cell::Cell;
use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;

use gpushuffle_memory::{Device, Error};

/// Kept for the whole run, since starting CUDA and compiling the kernels take a second.
static GPU: LazyLock<Result<Device, Error>> = LazyLock::new(|| Device::cuda(0));

/// The first GPU. Without one the test is skipped, or fails if `GPUSHUFFLE_REQUIRE_GPU=1`.
pub fn gpu() -> Option<Device> {
    let error = match &*GPU {
        Ok(gpu) => return Some(gpu.clone()),
        Err(error) => error,
    };
    let is_required = std::env::var_os("GPUSHUFFLE_REQUIRE_GPU").is_some_and(|value| value == "1");
    assert!(!is_required, "GPUSHUFFLE_REQUIRE_GPU is set, but {error}");
    report_skip(&format!("on the GPU, because {error}"));
    None
}

/// The CPU, and the first GPU as [`gpu`] finds it.
pub fn devices() -> Vec<Device> {
    [Device::cpu()].into_iter().chain(gpu()).collect()
}

/// A path under `GPUSHUFFLE_TEST_DATA`. If that is unset, the test is skipped.
pub fn test_data(path: &str) -> Option<PathBuf> {
    let root = std::env::var_os("GPUSHUFFLE_TEST_DATA");
    if root.is_none() {
        report_skip("because GPUSHUFFLE_TEST_DATA is unset");
    }
    root.map(|root| PathBuf::from(root).join(path))
}

fn report_skip(why: &str) {
    thread_local!(static IS_REPORTED: Cell<bool> = const { Cell::new(false) });
    if IS_REPORTED.replace(true) {
        return;
    }
    let thread = std::thread::current();
    let line = format!("skipped {} {why}\n", thread.name().unwrap_or("a test"));
    // The harness would hide what `eprintln!` writes.
    _ = std::io::stderr().write_all(line.as_bytes());
}

/// Whether a command succeeds here. If not, the test is skipped, or fails if
/// `GPUSHUFFLE_REQUIRE_TOOLS=1`.
pub fn has_tool(program: &str, arguments: &[&str]) -> bool {
    let output = std::process::Command::new(program).args(arguments).output();
    let works = output.is_ok_and(|output| output.status.success());
    if !works {
        let why = format!("because `{program} {}` fails", arguments.join(" "));
        assert!(
            std::env::var_os("GPUSHUFFLE_REQUIRE_TOOLS").is_none_or(|value| value != "1"),
            "{why}"
        );
        report_skip(&why);
    }
    works
}
