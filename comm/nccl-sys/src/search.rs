//! Where NCCL may be: a setting, the system, or the wheel that pip installs.

use std::env;
use std::path::{Path, PathBuf};

use crate::{LIBRARY_VARIABLE, Nccl, OLDEST_VERSION};

const NAME: &str = "libnccl.so.2";

pub(crate) fn find() -> Result<Nccl, String> {
    let places = match env::var_os(LIBRARY_VARIABLE) {
        Some(path) => vec![PathBuf::from(path)],
        None => [PathBuf::from(NAME)].into_iter().chain(in_wheels()).collect(),
    };
    let mut tried = Vec::new();
    for place in places {
        let name = if place == Path::new(NAME) {
            "the library path".into()
        } else {
            place.display().to_string()
        };
        match Nccl::open(place.clone()) {
            Ok(nccl) if nccl.version() >= OLDEST_VERSION => return Ok(nccl),
            Ok(_) => tried.push(format!("{name} (too old)")),
            Err(_) if place.is_file() => tried.push(format!("{name} (it does not load)")),
            Err(_) => tried.push(name),
        }
    }
    Err(format!(
        "{NAME} 2.18 or later is not in {}; {LIBRARY_VARIABLE} can name it",
        tried.join(", ")
    ))
}

/// Under the active Python environment, the one that this program is in, and the user's own.
fn in_wheels() -> Vec<PathBuf> {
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
            for place in packages
                .iter()
                .filter(|path| path.is_dir())
                .map(|path| path.join("nvidia/nccl/lib").join(NAME))
            {
                if !places.contains(&place) {
                    places.push(place);
                }
            }
        }
    }
    places
}
