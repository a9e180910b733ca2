//! Finds an NVIDIA library: by an environment variable, on the library path, or in a pip wheel.

use std::env;
use std::path::{Path, PathBuf};

/// Where a library that is loaded at run time may be.
#[derive(Debug)]
pub struct LibrarySearch {
    /// Its file's name.
    pub name: &'static str,
    /// The supported versions, as text for the error message.
    pub versions: &'static str,
    /// The environment variable that gives its path. If that is set, no other path is tried.
    pub variable: &'static str,
    /// Its folder under `site-packages`.
    pub wheel_folder: &'static str,
}

impl LibrarySearch {
    /// Calls `open` on each candidate path, and returns the first library that it loads. `open`
    /// returns `None` for a version that is too old. The error lists the paths that were tried.
    pub fn find<T, E>(&self, open: impl Fn(PathBuf) -> Result<Option<T>, E>) -> Result<T, String> {
        let LibrarySearch { name, versions, variable, wheel_folder } = self;
        let paths = match env::var_os(variable) {
            Some(path) => vec![PathBuf::from(path)],
            None => [vec![name.into()], wheel_paths(&Path::new(wheel_folder).join(name))].concat(),
        };
        let mut tried = Vec::new();
        for path in paths {
            let shown = match path == Path::new(name) {
                true => "the library path".into(),
                false => path.display().to_string(),
            };
            match open(path.clone()) {
                Ok(Some(library)) => return Ok(library),
                Ok(None) => tried.push(format!("{shown} (too old)")),
                Err(_) if path.is_file() => tried.push(format!("{shown} (it does not load)")),
                Err(_) => tried.push(shown),
            }
        }
        Err(format!("{name} {versions} is not in {}; {variable} can name it", tried.join(", ")))
    }
}

/// The paths that a wheel's `file` would have in the active Python environment, in the environment
/// that holds this program, under `~/.local` and under `/usr/local`.
fn wheel_paths(file: &Path) -> Vec<PathBuf> {
    let active =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let program_prefix =
        env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    let user = env::home_dir().map(|home| home.join(".local"));
    let mut paths = Vec::new();
    for prefix in active.chain(program_prefix).chain(user).chain(["/usr/local".into()]) {
        let pythons = prefix.join("lib").read_dir().into_iter().flatten().flatten();
        for python in
            pythons.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"))
        {
            let packages = ["site-packages", "dist-packages"].map(|name| python.path().join(name));
            for path in packages.iter().filter(|path| path.is_dir()).map(|path| path.join(file)) {
                if !paths.contains(&path) {
                    paths.push(path);
                }
            }
        }
    }
    paths
}
