//! Builds and runs the examples, as their users would.

use std::process::{Command, Stdio};

use gpushuffle_testing::{gpu, has_tool, manual};

use crate::header::compile;
use crate::support::{Installed, WARNINGS, has_cxx, run, stdout_of};

/// Runs the C example, which has been built as `program`.
pub fn run_three_ranks(installed: &Installed, command: impl Fn(&str) -> Command) {
    let start = |rank: usize| {
        let mut command = command("program");
        command
            .env("GPUSHUFFLE_RENDEZVOUS", installed.path("rendezvous"))
            .env("CUDA_VISIBLE_DEVICES", "");
        command.env("GPUSHUFFLE_RANK", rank.to_string()).env("GPUSHUFFLE_SIZE", "3");
        command.env("GPUSHUFFLE_LOCAL_RANK", rank.to_string()).env("GPUSHUFFLE_LOCAL_SIZE", "3");
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let outputs = [0, 1, 2].map(start).map(|child| child.wait_with_output().unwrap());
    for (rank, output) in outputs.into_iter().enumerate() {
        assert!(stdout_of(output, &format!("rank {rank}")).contains("of 60000 rows"));
    }
}

fn needs_the_shared_library(installed: &Installed, program: &str) -> bool {
    run(installed.command("ldd").arg(program)).contains("libgpushuffle.so.0")
}

#[test]
fn the_c_example_builds_through_pkg_config() {
    if !has_tool("pkg-config", &["--version"]) {
        return;
    }
    let installed = Installed::new();
    installed.copy("examples/c");
    for (package, is_shared) in [("gpushuffle", true), ("gpushuffle-static", false)] {
        let version = run(installed.command("pkg-config").args(["--modversion", package]));
        assert_eq!(version.trim(), env!("CARGO_PKG_VERSION"));
        let flags = run(installed.command("pkg-config").args(["--cflags", "--libs", package]));
        let mut build = installed.command("cc");
        run(build
            .args(WARNINGS)
            .args(["-std=c99", "shuffle.c", "-o", "program"])
            .args(flags.split_whitespace()));
        assert_eq!(needs_the_shared_library(&installed, "program"), is_shared);
        run_three_ranks(&installed, |program| installed.checked(program));
    }
}

fn cmake(installed: &Installed, settings: &[String]) {
    let prefix = format!("-DCMAKE_PREFIX_PATH={}", installed.path("prefix").display());
    run(installed.command("cmake").args(["-B", "build", &prefix]).args(settings));
    run(installed.command("cmake").args(["--build", "build"]));
}

#[test]
fn the_cpp_example_builds_through_cmake() {
    if !has_tool("cmake", &["--version"]) || !has_cxx() {
        return;
    }
    // A deeper directory than `lib`, and one that CMake finds only by the package's own path.
    let installed = Installed::with_libdir("lib/deeper");
    installed.copy("examples/cpp");
    let package = installed.path("prefix/lib/deeper/cmake/gpushuffle");
    let flags = format!("-DCMAKE_CXX_FLAGS=-g {}", WARNINGS.join(" "));
    cmake(&installed, &[format!("-Dgpushuffle_DIR={}", package.display()), flags]);
    for (program, is_shared) in [("build/shuffle", true), ("build/shuffle_static", false)] {
        assert_eq!(needs_the_shared_library(&installed, program), is_shared);
        assert_eq!(run(&mut installed.checked(program)), "30000 rows in 6 partitions\n");
    }
}

#[test]
fn cmake_finds_the_package_in_a_prefix_unless_a_later_one_is_asked_for() {
    if !has_tool("cmake", &["--version"]) {
        return;
    }
    let installed = Installed::new();
    let project = "cmake_minimum_required(VERSION 3.18)\nproject(finder NONE)\n\
        find_package(gpushuffle 999 QUIET)\nmessage(STATUS later=${gpushuffle_FOUND})\n\
        find_package(gpushuffle 0.1 REQUIRED)\nmessage(STATUS version=${gpushuffle_VERSION})\n";
    std::fs::write(installed.path("CMakeLists.txt"), project).unwrap();
    let output = run(installed
        .command("cmake")
        .args(["-B", "build"])
        .env("CMAKE_PREFIX_PATH", installed.path("prefix")));
    assert!(
        output.contains("later=0")
            && output.contains(concat!("version=", env!("CARGO_PKG_VERSION")))
    );
}

#[test]
fn the_cuda_example_builds_and_runs_on_a_gpu() {
    if !has_tool("nvcc", &["--version"]) || !has_cxx() {
        return;
    }
    let installed = Installed::new();
    installed.copy("examples/cuda");
    let library = ["-Iprefix/include", "-Lprefix/lib", "-lgpushuffle"];
    let options =
        ["-std=c++17", "-arch=sm_75", "-Werror=all-warnings", "shuffle.cu", "-o", "program"];
    run(installed.command("nvcc").args(options).args(library));
    if gpu().is_some() {
        assert!(
            run(&mut installed.command(installed.path("program"))).contains("has checked its rows")
        );
    }
}

#[test]
fn the_manuals_examples_compile() {
    let [c, cpp] = ["c", "cpp"].map(manual::examples);
    assert!(!c.is_empty() && !cpp.is_empty());
    c.iter().for_each(|source| compile("cc", &["-xc", "-std=c99"], source));
    for source in cpp.iter().filter(|_| has_cxx()) {
        compile("c++", &["-xc++", "-std=c++17"], source);
    }
}
