//! Reads an earlier result by its manifest.

use std::path::{Path, PathBuf};

use super::directory::unfinished_move;
use crate::{Error, Manifest, Result};

/// Such a directory has files of two results, or only some of one.
pub(super) fn refuse_unfinished(directory: &Path) -> Result<()> {
    unfinished_move(directory).map_or(Ok(()), |path| {
        let reason = format!(
            "{} shows that a job was stopped while it moved its files in: run that job again",
            path.display()
        );
        Err(Error::Unreadable { path: directory.to_owned(), reason })
    })
}

/// The files that a directory's manifest lists, or `None` if it has no manifest of ours.
pub(super) fn files_of_result(directory: &Path) -> Result<Option<Vec<PathBuf>>> {
    refuse_unfinished(directory)?;
    let Some(manifest) = Manifest::read_if_ours(directory)? else { return Ok(None) };
    let checked = manifest.files.iter().map(|file| {
        let path = directory.join(&file.name);
        let reason = match path.metadata() {
            Ok(found) if found.len() == file.bytes => return Ok(path),
            Ok(found) => {
                format!("it has {} bytes, and its manifest says {}", found.len(), file.bytes)
            }
            Err(cause) => format!("its directory's manifest lists it: {cause}"),
        };
        Err(Error::Unreadable { path, reason })
    });
    checked.collect::<Result<_>>().map(Some)
}
