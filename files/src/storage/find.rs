//! Turns paths and glob patterns into a list of files.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::earlier_output::{files_in_manifest, refuse_unfinished};
use super::table_formats::refuse_table_format;
use super::{Entry, ListedFile, Storage, Storages, possible_outputs};
use crate::{Error, Result, threads};

/// The sorted files of one input. It searches directories recursively, skips hidden files, and takes only
/// what a directory's manifest lists, if it has one.
pub(super) fn find(storage: &dyn Storage, path: &Path) -> Result<Vec<ListedFile>> {
    let mut search = Search { storage, files: BTreeSet::new() };
    let is_literal = |base: &&Path| !has_wildcard(base.as_os_str()) || storage.exists(base);
    let base = if is_literal(&path) {
        search.list(path, &mut Vec::new())?;
        if storage.is_directory(path) { path } else { path.parent().unwrap_or(path) }
    } else {
        let base = path.ancestors().find(is_literal).unwrap_or(Path::new(""));
        let depth = base.iter().count();
        search.expand(base, &Vec::from_iter(path.iter().skip(depth)))?;
        let searched = search
            .files
            .iter()
            .flat_map(|file| file.ancestors().skip(1).take(file.iter().count() - depth));
        BTreeSet::from_iter(searched)
            .into_iter()
            .try_for_each(|parent| refuse_table_format(storage, dot_if_empty(parent)))?;
        base
    };
    if search.files.is_empty() {
        return Err(Error::NoInput { place: Some(path.to_owned()) });
    }
    let base_depth = base.iter().count();
    Ok(search.files.into_iter().map(|path| ListedFile { path, base_depth }).collect())
}

/// Refuses files of an output whose commit is unfinished, however they were named.
pub(super) fn refuse_unfinished_parents(storages: &Storages, files: &[ListedFile]) -> Result<()> {
    let parents = BTreeSet::from_iter(files.iter().flat_map(|file| possible_outputs(&file.path)));
    let check = |parent: &mut &Path| refuse_unfinished(storages.of(parent)?, dot_if_empty(parent));
    threads::map(&mut Vec::from_iter(parents), storages.threads_for_files(1), check)
        .into_iter()
        .collect()
}

struct Search<'a> {
    storage: &'a dyn Storage,
    files: BTreeSet<PathBuf>,
}

impl Search<'_> {
    /// Adds a file, or the visible files under a directory. `ancestors` holds the directories that are
    /// being listed, to stop at a loop of links.
    fn list(&mut self, path: &Path, ancestors: &mut Vec<PathBuf>) -> Result<()> {
        let storage = self.storage;
        if !matches!(storage.entry(path).map_err(Error::io("read", path))?, Entry::Directory) {
            self.files.insert(path.to_owned());
            return Ok(());
        }
        let real = storage.real_path(path).map_err(Error::io("list", path))?;
        if ancestors.contains(&real) {
            return Ok(());
        }
        refuse_table_format(storage, path)?;
        if let Some(parts) = files_in_manifest(storage, path)? {
            self.files.extend(parts);
            return Ok(());
        }
        ancestors.push(real);
        for name in storage.names_in(path).map_err(Error::io("list", path))? {
            let entry = path.join(name);
            if !is_hidden(storage, &entry) {
                self.list(&entry, ancestors)?;
            }
        }
        ancestors.pop();
        Ok(())
    }

    /// Adds what is under `path` and matches the rest of a pattern.
    fn expand(&mut self, path: &Path, pattern: &[&OsStr]) -> Result<()> {
        let Some((&first, rest)) = pattern.split_first() else {
            return self.list(path, &mut Vec::new());
        };
        let (storage, directory) = (self.storage, dot_if_empty(path));
        if storage.exists(&path.join(first)) {
            return self.expand(&path.join(first), rest);
        }
        if !has_wildcard(first) || !storage.is_directory(directory) {
            return Ok(());
        }
        let names = storage.names_in(directory).map_err(Error::io("list", directory))?;
        let entries = names.into_iter().map(|name| (path.join(&name), name));
        if first == "**" {
            if rest.is_empty() {
                return self.list(directory, &mut Vec::new());
            }
            let mut below =
                entries.filter(|(entry, _)| !storage.is_link(entry) && !is_hidden(storage, entry));
            below.try_for_each(|(entry, _)| self.expand(&entry, pattern))?;
            return self.expand(path, rest);
        }
        let text = first.to_string_lossy();
        let matcher = Pattern::new(&text).map_err(|error| Error::Unreadable {
            path: path.join(first),
            reason: format!("there is no such file, and it is not a pattern: {}", error.msg),
        })?;
        let asks_for_hidden = text.starts_with(['.', '_']);
        for (entry, name) in entries {
            if matcher.matches(&name.to_string_lossy())
                && (asks_for_hidden || !is_hidden(storage, &entry))
            {
                self.expand(&entry, rest)?;
            }
        }
        Ok(())
    }
}

/// Whether this is one of the markers, checksums and logs that writers leave beside their data.
fn is_hidden(storage: &dyn Storage, path: &Path) -> bool {
    match path.file_name().unwrap_or_default().as_encoded_bytes() {
        [b'.', ..] => true,
        // A Hive partition column's name may begin with an underscore.
        [b'_', rest @ ..] => !(rest.contains(&b'=') && storage.is_directory(path)),
        name => name.ends_with(b".crc") || name.ends_with(b"_$folder$"),
    }
}

fn has_wildcard(text: &OsStr) -> bool {
    text.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

fn dot_if_empty(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}
