//! Finds one of NVIDIA's libraries: by a setting, in the system, or in the wheel that pip installs.

use std::env;
use std::path::{Path, PathBuf};

/// Where a library that is loaded at run time may be.
#[derive(Debug)]
pub struct LibrarySearch {
    /// Its file's name.
    pub name: &'static str,
    /// The versions that will do, for the error.
    pub versions: &'static str,
    /// The variable that names its file, in place of the search.
    pub variable: &'static str,
    /// Its folder under `site-packages`.
    pub wheel_folder: &'static str,
}

impl LibrarySearch {
    /// The first that `open` loads and accepts. It gives `None` for one that is too old. The error
    /// says where the library was looked for.
    pub fn find<T, E>(&self, open: impl Fn(PathBuf) -> Result<Option<T>, E>) -> Result<T, String> {
        let LibrarySearch { name, versions, variable, wheel_folder } = self;
        let places = match env::var_os(variable) {
            Some(path) => vec![PathBuf::from(path)],
            None => [vec![name.into()], in_wheels(&Path::new(wheel_folder).join(name))].concat(),
        };
        let mut tried = Vec::new();
        for place in places {
            let shown = match place == Path::new(name) {
                true => "the library path".into(),
                false => place.display().to_string(),
            };
            match open(place.clone()) {
                Ok(Some(library)) => return Ok(library),
                Ok(None) => tried.push(format!("{shown} (too old)")),
                Err(_) if place.is_file() => tried.push(format!("{shown} (it does not load)")),
                Err(_) => tried.push(shown),
            }
        }
        Err(format!("{name} {versions} is not in {}; {variable} can name it", tried.join(", ")))
    }
}

/// Under the active Python environment, the one that this program is in, and the user's own.
fn in_wheels(file: &Path) -> Vec<PathBuf> {
    let active =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let own =
        env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    let user = env::home_dir().map(|home| home.join(".local"));
    let mut places = Vec::new();
    for prefix in active.chain(own).chain(user).chain(["/usr/local".into()]) {
        let pythons = prefix.join("lib").read_dir().into_iter().flatten().flatten();
        for python in
            pythons.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"))
        {
            let packages = ["site-packages", "dist-packages"].map(|name| python.path().join(name));
            for place in packages.iter().filter(|path| path.is_dir()).map(|path| path.join(file)) {
                if !places.contains(&place) {
                    places.push(place);
                }
            }
        }
    }
    places
}
