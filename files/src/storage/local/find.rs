//! Turns paths and glob patterns into a list of files.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::earlier_output::{files_in_manifest, refuse_unfinished};
use super::table_formats::refuse_table_format;
use crate::storage::{ListedFile, possible_outputs, refuse_url};
use crate::{Error, Result};

/// Implements [`Storage::list`](crate::storage::Storage::list).
pub(super) fn find(paths: &[PathBuf]) -> Result<Vec<ListedFile>> {
    let (mut found, mut parents) = (Vec::new(), BTreeSet::new());
    for path in paths {
        refuse_url(path)?;
        let mut files = BTreeSet::new();
        let base = if exists(path) || !has_wildcard(path.as_os_str()) {
            list(path, &mut Vec::new(), &mut files)?;
            if path.is_dir() { path } else { path.parent().unwrap_or(path) }
        } else {
            let is_literal = |base: &&Path| exists(base) || !has_wildcard(base.as_os_str());
            let base = path.ancestors().find(is_literal).unwrap_or(Path::new(""));
            let pattern = Vec::from_iter(path.iter().skip(base.iter().count()));
            expand(base, &pattern, &mut files)?;
            let depth = base.iter().count();
            let searched = files
                .iter()
                .flat_map(|file| file.ancestors().skip(1).take(file.iter().count() - depth));
            BTreeSet::from_iter(searched)
                .into_iter()
                .try_for_each(|parent| refuse_table_format(dot_if_empty(parent)))?;
            base
        };
        if files.is_empty() {
            return Err(Error::NoInput { place: Some(path.clone()) });
        }
        parents.extend(files.iter().flat_map(|file| possible_outputs(file)).map(Path::to_owned));
        let base_depth = base.iter().count();
        found.extend(files.into_iter().map(|path| ListedFile { path, base_depth }));
    }
    parents.iter().try_for_each(|parent| refuse_unfinished(dot_if_empty(parent)))?;
    Ok(found)
}

/// Adds a file, or the visible files under a directory. `ancestors` holds the directories that are
/// being listed, to stop at a loop of links.
fn list(path: &Path, ancestors: &mut Vec<PathBuf>, files: &mut BTreeSet<PathBuf>) -> Result<()> {
    if !fs::metadata(path).map_err(Error::io("read", path))?.is_dir() {
        files.insert(path.to_owned());
        return Ok(());
    }
    let real = path.canonicalize().map_err(Error::io("list", path))?;
    if ancestors.contains(&real) {
        return Ok(());
    }
    refuse_table_format(path)?;
    if let Some(parts) = files_in_manifest(path)? {
        files.extend(parts);
        return Ok(());
    }
    ancestors.push(real);
    for entry in names_in(path)?.iter().map(|name| path.join(name)) {
        if !is_hidden(&entry) {
            list(&entry, ancestors, files)?;
        }
    }
    ancestors.pop();
    Ok(())
}

/// Adds what is under `path` and matches the rest of a pattern.
fn expand(path: &Path, pattern: &[&OsStr], files: &mut BTreeSet<PathBuf>) -> Result<()> {
    let Some((&first, rest)) = pattern.split_first() else {
        return list(path, &mut Vec::new(), files);
    };
    if exists(&path.join(first)) {
        return expand(&path.join(first), rest, files);
    }
    if !dot_if_empty(path).is_dir() || !has_wildcard(first) {
        return Ok(());
    }
    let entries = names_in(dot_if_empty(path))?.into_iter().map(|name| (path.join(&name), name));
    if first == "**" {
        if rest.is_empty() {
            return list(dot_if_empty(path), &mut Vec::new(), files);
        }
        let mut below = entries.filter(|(entry, _)| !entry.is_symlink() && !is_hidden(entry));
        below.try_for_each(|(entry, _)| expand(&entry, pattern, files))?;
        return expand(path, rest, files);
    }
    let text = first.to_string_lossy();
    let matcher = Pattern::new(&text).map_err(|error| Error::Unreadable {
        path: path.join(first),
        reason: format!("there is no such file, and it is not a pattern: {}", error.msg),
    })?;
    let asks_for_hidden = text.starts_with(['.', '_']);
    for (entry, name) in entries {
        if matcher.matches(&name.to_string_lossy()) && (asks_for_hidden || !is_hidden(&entry)) {
            expand(&entry, rest, files)?;
        }
    }
    Ok(())
}

/// Whether this is one of the markers, checksums and logs that writers leave beside their data.
fn is_hidden(path: &Path) -> bool {
    match path.file_name().unwrap_or_default().as_encoded_bytes() {
        [b'.', ..] => true,
        // A Hive partition column's name may begin with an underscore.
        [b'_', rest @ ..] => !(rest.contains(&b'=') && path.is_dir()),
        name => name.ends_with(b".crc") || name.ends_with(b"_$folder$"),
    }
}

fn names_in(directory: &Path) -> Result<Vec<OsString>> {
    fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
        .map_err(Error::io("list", directory))
}

fn has_wildcard(text: &OsStr) -> bool {
    text.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn dot_if_empty(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}
