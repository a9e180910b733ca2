//! Checks that the ABI stays compatible with its record in `capi/abi`, which only ever grows.

use std::collections::BTreeSet;
use std::process::Command;

use gpushuffle_testing::has_tool;

use crate::declarations::Declarations;
use crate::header::compile;
use crate::support::{Installed, built, in_checkout, read, run};

fn declarations() -> Declarations {
    Declarations::of(&read("include/gpushuffle.h"))
}

#[test]
fn the_library_exports_exactly_the_recorded_symbols() {
    let symbols = read("capi/abi/symbols.txt");
    let recorded = BTreeSet::from_iter(symbols.lines());
    assert!(recorded.iter().all(|name| name.starts_with("gsh_")));
    let differences = |found: BTreeSet<&str>| {
        Vec::from_iter(found.symmetric_difference(&recorded).map(|name| name.to_string()))
    };
    let functions = declarations().functions();
    assert_eq!(differences(functions.iter().map(|function| &*function.name).collect()), [""; 0]);
    if has_tool("nm", &["--version"]) {
        let table = run(Command::new("nm")
            .args(["-D", "--defined-only"])
            .arg(built("libgpushuffle_capi.so")));
        assert_eq!(
            differences(table.lines().filter_map(|line| line.split(' ').nth(2)).collect()),
            [""; 0]
        );
    }
}

#[test]
fn constants_and_offsets_are_as_recorded() {
    let (layout, declarations) = (read("capi/abi/layout.c"), declarations());
    compile("cc", &["-xc", "-std=c11"], &layout);
    let constants = declarations.constants().filter(|name| !name.starts_with("GSH_VERSION"));
    let fields =
        declarations.fields().into_iter().map(|(name, field)| format!("FIELD({name}, {field},"));
    let wanted = Vec::from_iter(constants.map(|name| format!("CONSTANT({name},")).chain(fields));
    assert!(wanted.len() > 100);
    let missing = Vec::from_iter(wanted.iter().filter(|line| !layout.contains(*line)));
    assert!(missing.is_empty(), "add these to capi/abi/layout.c: {missing:?}");
}

#[test]
fn a_client_of_each_released_header_still_builds_and_runs() {
    let installed = Installed::new();
    installed.copy("capi/tests/c");
    let releases =
        std::fs::read_dir(in_checkout("capi/abi")).unwrap().map(|entry| entry.unwrap().path());
    let releases = Vec::from_iter(releases.filter(|path| path.is_dir()));
    assert!(!releases.is_empty());
    for release in releases {
        // Declaring a function again with another type is an error.
        let header = std::fs::read_to_string(release.join("gpushuffle.h")).unwrap();
        let functions = Declarations::of(&header).functions();
        let again = String::from_iter(functions.iter().map(|old| format!("{};\n", old.prototype)));
        compile("cc", &["-xc", "-std=c99"], &format!("#include <gpushuffle.h>\n{again}"));

        installed.copy("examples/c");
        installed.build(
            "cc",
            &[
                "-std=c99",
                "-I",
                release.to_str().unwrap(),
                release.join("shuffle.c").to_str().unwrap(),
            ],
        );
        crate::examples::run_three_ranks(&installed, |program| {
            installed.command(installed.path(program))
        });
    }
}

#[test]
fn the_shared_library_has_a_soname_needs_no_cuda_and_is_small() {
    if !has_tool("readelf", &["--version"]) || !has_tool("strip", &["--version"]) {
        return;
    }
    let installed = Installed::new();
    let dynamic = run(installed.command("readelf").args(["-d", "prefix/lib/libgpushuffle.so"]));
    assert!(dynamic.contains("[libgpushuffle.so.0]"), "{dynamic}");
    let system =
        ["[libc.", "[libm.", "[libgcc_s.", "[libdl.", "[libpthread.", "[librt.", "[ld-linux"];
    let mut needed = dynamic.lines().filter(|line| line.contains("(NEEDED)"));
    assert!(needed.all(|line| system.iter().any(|name| line.contains(name))), "{dynamic}");

    // A debug build is about twice a release build, so this holds for both.
    run(installed.command("strip").args(["-o", "stripped", "prefix/lib/libgpushuffle.so"]));
    let bytes = installed.path("stripped").metadata().unwrap().len();
    assert!(bytes < 15_000_000, "{bytes} bytes");
}

#[test]
fn the_header_has_the_crates_version() {
    use gpushuffle_capi::version::*;
    let version = format!("{GSH_VERSION_MAJOR}.{GSH_VERSION_MINOR}.{GSH_VERSION_PATCH}");
    assert_eq!(version, env!("CARGO_PKG_VERSION"));
}
