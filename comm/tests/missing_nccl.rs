//! NCCL is looked for once in a process, so each search runs in a process of its own.

use std::process::Command;
use std::{env, fs};

const CHILD_VARIABLE: &str = "GPUSHUFFLE_TEST_REPORTS_NCCL";
const LIBRARY_VARIABLE: &str = "GPUSHUFFLE_NCCL_LIBRARY";

fn search_with(variable: &str, value: &std::path::Path) -> String {
    let mut command = Command::new(env::current_exe().unwrap());
    command.arg("--nocapture").env(CHILD_VARIABLE, "1").env_remove(LIBRARY_VARIABLE);
    let output = command.env(variable, value).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_error_says_where_nccl_was_looked_for() {
    if env::var_os(CHILD_VARIABLE).is_some() {
        return match gpushuffle_comm::nccl_info() {
            Ok(info) => println!("found {}", info.path.display()),
            Err(error) => println!("{error}"),
        };
    }
    let directory = tempfile::tempdir().unwrap();
    let packages = directory.path().join("lib/python3.12/site-packages");
    let library = packages.join("nvidia/nccl/lib/libnccl.so.2");
    let name = library.display();
    fs::create_dir_all(library.parent().unwrap()).unwrap();

    let report = search_with(LIBRARY_VARIABLE, &library);
    assert!(report.contains(&format!("not in {name}; {LIBRARY_VARIABLE} can name it")), "{report}");

    let report = search_with("VIRTUAL_ENV", directory.path());
    let is_installed = report.contains("found ");
    assert!(is_installed || report.contains(&format!("the library path, {name}")), "{report}");

    fs::write(&library, "no library").unwrap();
    let report = search_with(LIBRARY_VARIABLE, &library);
    assert!(report.contains(&format!("{name} (it does not load)")), "{report}");
}
