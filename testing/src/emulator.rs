//! Builds CUDA source for the host, with the emulator in this crate's `emulator` folder.

use std::path::Path;
use std::process::Command;

use libloading::Library;

use crate::has_tool;

/// Compiles and loads `source`, with further `options` for the compiler. `None` without a C++ compiler, or
/// on a GPU host that was given only the test programs and so lacks the source.
///
/// # Safety
/// The source must have no initializer that is unsound to run.
pub unsafe fn emulated_kernels(source: &Path, options: &[String]) -> Option<Library> {
    (has_tool("c++", &["--version"]) && source.exists()).then(|| {
        let library = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let mut compiler = Command::new("c++");
        compiler.args(["-std=c++17", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC"]);
        // A GPU faults on a misaligned access.
        compiler.args(["-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"]);
        // These protections refuse a jump between stacks.
        compiler.args(["-U_FORTIFY_SOURCE", "-fcf-protection=none"]);
        let status = compiler.args(options).arg("-o").arg(&library).arg(source).status();
        assert!(status.unwrap().success());
        // SAFETY: loading runs only the initializers of `source`.
        unsafe { Library::new(&*library).unwrap() }
    })
}
