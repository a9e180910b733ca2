//! Checks which files a directory has, and their sizes and checksums.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::Path;

use xxhash_rust::xxh64::Xxh64;

use super::{Fault, FaultKind};
use crate::storage::{Entry, Storage, checksum_text};
use crate::{Error, Format, Manifest, PartFile, Result};
use gpushuffle::memory::internal::Workers;

/// How many files are checksummed at once, which bounds the open descriptors.
const FILES_AT_ONCE: usize = 128;

/// A file's size and checksum.
type Fingerprint = (u64, String);

/// The fault of each of the manifest's files, if it has one.
pub(super) fn check_listed(
    storage: &dyn Storage,
    directory: &Path,
    manifest: &Manifest,
    workers: &Workers,
) -> Result<Vec<Option<Fault>>> {
    let names = names_by_fingerprint(manifest);
    let mut faults = Vec::from_iter(manifest.files.iter().map(|_| Ok(None)));
    for (files, faults) in
        manifest.files.chunks(FILES_AT_ONCE).zip(faults.chunks_mut(FILES_AT_ONCE))
    {
        workers.for_each(files.iter().zip(faults), |(file, fault)| {
            *fault = check(storage, &directory.join(&file.name), file, &names);
        });
    }
    faults.into_iter().collect()
}

fn check(
    storage: &dyn Storage,
    path: &Path,
    file: &PartFile,
    names: &HashMap<Fingerprint, &str>,
) -> Result<Option<Fault>> {
    let (kind, evidence) = match fingerprint(storage, path) {
        Ok(Some((bytes, checksum))) if (bytes, &checksum) == (file.bytes, &file.checksum) => {
            return Ok(None);
        }
        Ok(Some(found)) => match (names.get(&found), found) {
            (Some(name), _) => (FaultKind::Misplaced, format!("it was written as {name}")),
            (None, (bytes, _)) if bytes != file.bytes => {
                (FaultKind::Changed, format!("it has {bytes} bytes, not {}", file.bytes))
            }
            (None, (_, checksum)) => {
                (FaultKind::Changed, format!("its checksum is {checksum}, not {}", file.checksum))
            }
        },
        Ok(None) => (FaultKind::Changed, "it is not a regular file".to_owned()),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            (FaultKind::Missing, format!("it had {} rows", file.rows))
        }
        Err(error) => return Err(Error::io("read", path)(error)),
    };
    Ok(Some(Fault::new(&file.name, kind, evidence)))
}

/// The files that the manifest does not list, and that a reader would take for data.
pub(super) fn unlisted(
    storage: &dyn Storage,
    directory: &Path,
    manifest: &Manifest,
) -> Result<Vec<Fault>> {
    let listed: HashSet<&str> = manifest.files.iter().map(|file| &*file.name).collect();
    let is_data = |name: &str| {
        // JSON Lines beside Parquet or Arrow is more likely a log than a stray partition.
        let formats = [Format::Parquet, Format::Arrow, manifest.format];
        let has_ending =
            formats.iter().any(|&format| name.ends_with(Format::ENDINGS[format as usize]));
        name.starts_with("part.") || (has_ending && !name.starts_with(['.', '_']))
    };
    let (names, mut faults) = (names_by_fingerprint(manifest), Vec::new());
    for name in paths_in(storage, directory, "")? {
        if is_data(name.rsplit('/').next().unwrap_or(&name)) && !listed.contains(&*name) {
            let evidence = match fingerprint(storage, &directory.join(&name))
                .ok()
                .flatten()
                .and_then(|id| names.get(&id))
            {
                Some(origin) => {
                    format!("the manifest does not list it, and it was written as {origin}")
                }
                None => "the manifest does not list it".to_owned(),
            };
            faults.push(Fault::new(&name, FaultKind::Misplaced, evidence));
        }
    }
    faults.sort_by(|a, b| a.file.cmp(&b.file));
    Ok(faults)
}

/// What is in a directory, and in its Hive directories at any depth. Each path starts with `prefix`.
fn paths_in(storage: &dyn Storage, directory: &Path, prefix: &str) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for entry in storage.names_in(directory).map_err(Error::io("list", directory))? {
        let (path, name) = (directory.join(&entry), entry.to_string_lossy());
        match name.contains('=') && storage.is_directory(&path) {
            true => paths.extend(paths_in(storage, &path, &format!("{prefix}{name}/"))?),
            false => paths.push(format!("{prefix}{name}")),
        }
    }
    Ok(paths)
}

fn names_by_fingerprint(manifest: &Manifest) -> HashMap<Fingerprint, &str> {
    let files = manifest.files.iter().rev();
    files.map(|file| ((file.bytes, file.checksum.clone()), &*file.name)).collect()
}

/// Reads a file for its size and checksum. Returns `None` if it is not a regular file, since
/// opening a pipe would wait for its writer.
fn fingerprint(storage: &dyn Storage, path: &Path) -> io::Result<Option<Fingerprint>> {
    let Entry::File { .. } = storage.entry(path)? else { return Ok(None) };
    let file = storage.open(path).map_err(|error| match error {
        Error::Io { cause, .. } => cause,
        other => io::Error::other(other),
    })?;
    let mut file = BufReader::with_capacity(64 << 10, file.region(0..file.len));
    let (mut hash, mut bytes) = (Xxh64::new(0), 0);
    while let read @ [_, ..] = file.fill_buf()? {
        let len = read.len();
        hash.update(read);
        bytes += len as u64;
        file.consume(len);
    }
    Ok(Some((bytes, checksum_text(&hash))))
}
