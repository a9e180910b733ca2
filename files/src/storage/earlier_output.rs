//! Lists the files of an earlier job's output from its manifest, when that output is used as input.

use std::path::{Path, PathBuf};

use super::{Entry, Storage};
use crate::{Error, Manifest, Result};

/// Refuses a directory whose commit was interrupted. It may mix two outputs, or hold part of one.
pub(crate) fn refuse_unfinished(storage: &dyn Storage, directory: &Path) -> Result<()> {
    Some(storage.commit_marker(directory)).filter(|marker| storage.exists(marker)).map_or(Ok(()), |path| {
        let reason = format!(
            "{} shows that a job was stopped while it moved its files into place: run that job again",
            path.display()
        );
        Err(Error::Unreadable { path: directory.to_owned(), reason })
    })
}

/// The files that a directory's manifest lists, checked for their sizes, or `None` if it has no
/// gpushuffle manifest.
pub(super) fn files_in_manifest(
    storage: &dyn Storage,
    directory: &Path,
) -> Result<Option<Vec<PathBuf>>> {
    refuse_unfinished(storage, directory)?;
    let Some(manifest) = Manifest::read_unless_foreign(storage, directory)? else {
        return Ok(None);
    };
    let checked = manifest.files.iter().map(|file| {
        let path = directory.join(&file.name);
        let reason = match storage.entry(&path) {
            Ok(Entry::File { bytes }) if bytes == file.bytes => return Ok(path),
            Ok(Entry::File { bytes }) => {
                format!("it has {bytes} bytes, and its manifest says {}", file.bytes)
            }
            Ok(_) => "its directory's manifest lists it, but it is not a regular file".to_owned(),
            Err(cause) => {
                format!("its directory's manifest lists it, but it cannot be read: {cause}")
            }
        };
        Err(Error::Unreadable { path, reason })
    });
    checked.collect::<Result<_>>().map(Some)
}
