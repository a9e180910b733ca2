//! Generates the C header, and checks that the headers are up to date, documented and compile.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{WARNINGS, arrow_cpp, has_cxx, in_checkout, read, stdout_of};

/// Argument types of `boundary` that wrap a pointer, and Rust for the same pointer. cbindgen would
/// give each wrapper a typedef, so it is shown the pointers.
const POINTER_WRAPPERS: [(&str, &str); 3] = [
    (": SizedIn<", ": Option<&"),
    (": SizedOut<", ": Option<&mut "),
    (": StringIn", ": *const c_char"),
];

fn copy_without_pointer_wrappers(from: &Path, to: &Path) {
    if from.is_dir() {
        std::fs::create_dir_all(to).unwrap();
        for entry in from.read_dir().unwrap().map(Result::unwrap) {
            copy_without_pointer_wrappers(&entry.path(), &to.join(entry.file_name()));
        }
    } else if from.extension().is_some_and(|extension| extension == "rs") {
        let source = std::fs::read_to_string(from).unwrap();
        let unwrap = |source: String, (wrapper, pointer)| source.replace(wrapper, pointer);
        std::fs::write(to, POINTER_WRAPPERS.into_iter().fold(source, unwrap)).unwrap();
    }
}

fn generate() -> String {
    let sources = tempfile::tempdir().unwrap();
    copy_without_pointer_wrappers(&in_checkout("capi/src"), sources.path());
    let mut config = cbindgen::Config::from_file(in_checkout("capi/header/cbindgen.toml")).unwrap();
    config.header = Some(read("capi/header/conventions.h").trim_end().into());
    config.after_includes = Some(format!("\n{}", read("capi/header/arrow.h").trim_end()));
    let builder =
        cbindgen::Builder::new().with_config(config).with_src(sources.path().join("lib.rs"));
    let mut header = Vec::new();
    builder.generate().unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

/// Checks that `source` compiles. It can include the checkout's headers.
pub fn compile(compiler: &str, options: &[&str], source: &str) {
    let mut command = Command::new(compiler);
    command
        .arg("-I")
        .arg(in_checkout("include"))
        .args(WARNINGS)
        .args(options)
        .args(["-fsyntax-only", "-"]);
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(source.as_bytes()));
        child.wait_with_output().unwrap()
    });
    stdout_of(output, &command);
}

#[test]
fn the_header_is_fresh() {
    if std::env::var_os("GPUSHUFFLE_WRITE_HEADER").is_some() {
        std::fs::write(in_checkout("include/gpushuffle.h"), generate()).unwrap();
    }
    assert!(read("include/gpushuffle.h") == generate(), "run this with GPUSHUFFLE_WRITE_HEADER=1");
}

#[test]
fn every_declaration_has_a_comment() {
    let header = read("include/gpushuffle.h");
    let (_, ours) = header.split_once("#endif /* ARROW_C_DEVICE_STREAM_INTERFACE */").unwrap();
    let lines = Vec::from_iter(ours.lines().map(str::trim));
    let mut documented = 0;
    for (&previous, &line) in lines.iter().zip(&lines[1..]) {
        let follows_a_declaration = previous.is_empty() || previous.ends_with([';', '{']);
        let is_code = line.starts_with(char::is_alphabetic) || line.starts_with("#define");
        let is_in_comment = previous.starts_with('*');
        assert!(!(is_code && follows_a_declaration && !is_in_comment), "no comment on: {line}");
        documented += usize::from(is_code && previous == "*/");
    }
    assert!(documented > 300, "only {documented} declarations were seen");
}

#[test]
fn the_header_is_c99_whose_own_structs_have_no_padding() {
    compile("cc", &["-xc", "-std=c99", "-Wstrict-prototypes"], "#include <gpushuffle.h>\n");
    // A field added later in the padding would read whatever an older caller left there.
    let arrow = read("capi/header/arrow.h");
    let padded = "#pragma GCC diagnostic error \"-Wpadded\"";
    let source = format!("#include <stdint.h>\n{arrow}{padded}\n#include <gpushuffle.h>\n");
    compile("cc", &["-xc", "-std=c99"], &source);
}

#[test]
fn both_headers_are_cpp17() {
    for header in ["gpushuffle.h", "gpushuffle.hpp"].iter().filter(|_| has_cxx()) {
        let options = ["-xc++", "-std=c++17", "-Wshadow", "-Wconversion"];
        compile("c++", &options, &format!("#include <{header}>\n"));
    }
}

#[test]
fn the_header_agrees_with_arrows_in_either_order() {
    let Some(arrow) = arrow_cpp().filter(|_| has_cxx()) else { return };
    let theirs = arrow.join("include/arrow/c/abi.h");
    let (ours, theirs) = ("#include <gpushuffle.h>\n", format!("#include {theirs:?}\n"));
    let used = "const char *key = ARROW_STATISTICS_KEY_ROW_COUNT_EXACT;\n";
    for source in [[ours, &theirs, used].concat(), [&theirs, ours, used].concat()] {
        compile("cc", &["-xc", "-std=c99"], &source);
        compile("c++", &["-xc++", "-std=c++17"], &source);
    }
    // With Arrow's definitions in force, the promised offsets and constants are checked on those.
    compile("cc", &["-xc", "-std=c11"], &(theirs + &read("capi/abi/layout.c")));
}
