//! Installs the library, and builds and runs programs outside the checkout.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use gpushuffle_testing::has_tool;
use tempfile::TempDir;

pub const WARNINGS: [&str; 4] = ["-Wall", "-Wextra", "-Werror", "-pedantic"];

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(in_checkout(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// Where Cargo has put the libraries, which is beside this program.
pub fn built(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(name)
}

#[track_caller]
pub fn stdout_of(output: Output, what: &impl std::fmt::Debug) -> String {
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{what:?}: {}\n{stdout}{stderr}", output.status);
    stdout
}

/// The output of a command that must succeed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    stdout_of(command.output().unwrap_or_else(|error| panic!("{command:?}: {error}")), command)
}

pub fn has_cxx() -> bool {
    has_tool("c++", &["--version"])
}

/// pyarrow's directory, which has Arrow C++'s headers and libraries.
pub fn arrow_cpp() -> Option<PathBuf> {
    let script = ["-c", "import pyarrow; print(pyarrow.get_library_dirs()[0])"];
    has_tool("python3", &script).then(|| run(Command::new("python3").args(script)).trim().into())
}

/// A temporary directory with the library installed in it.
pub struct Installed(TempDir);

impl Installed {
    pub fn new() -> Self {
        Self::with_libdir("lib")
    }

    /// The prefix is moved after it is made, so every test shows that it can be.
    pub fn with_libdir(libdir: &str) -> Self {
        let installed = Installed(TempDir::new().unwrap());
        let first = installed.path("first");
        let mut install = Command::new(in_checkout("capi/install"));
        run(install.arg(&first).args(["--libdir", libdir, "--from"]).arg(built("")));
        std::fs::rename(first, installed.path("prefix")).unwrap();
        installed
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Copies the files of a folder of the checkout here.
    pub fn copy(&self, folder: &str) {
        for file in std::fs::read_dir(in_checkout(folder)).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), self.0.path().join(file.file_name())).unwrap();
        }
    }

    /// A command that runs here, and does not get the library path that Cargo sets for tests.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env("TMPDIR", self.0.path());
        command.env("PKG_CONFIG_PATH", self.path("prefix/lib/pkgconfig"));
        command.env("LD_LIBRARY_PATH", self.path("prefix/lib"));
        command
    }

    /// Builds `program` against the shared library.
    pub fn build(&self, compiler: &str, arguments: &[&str]) {
        let library = ["-Iprefix/include", "-Lprefix/lib", "-lgpushuffle", "-pthread"];
        run(self
            .command(compiler)
            .args(WARNINGS)
            .args(["-g", "-o", "program"])
            .args(arguments)
            .args(library));
    }

    /// A command for a program, under Valgrind if that is installed. GPUs are then hidden, because
    /// Valgrind reports false errors in the driver.
    pub fn checked(&self, program: &str) -> Command {
        if !has_tool("valgrind", &["--version"]) {
            return self.command(self.path(program));
        }
        let mut valgrind = self.command("valgrind");
        valgrind.args(["--quiet", "--error-exitcode=99", "--leak-check=full", "--fair-sched=yes"]);
        valgrind.args([
            "--errors-for-leak-kinds=definite,indirect",
            "--show-leak-kinds=definite,indirect",
        ]);
        valgrind.env("CUDA_VISIBLE_DEVICES", "").env_remove("GPUSHUFFLE_REQUIRE_GPU");
        valgrind.env("RUST_BACKTRACE", "0").arg(self.path(program));
        valgrind
    }
}
