//! An output directory on a file system. Files are written to a hidden staging directory inside it,
//! and moved into place once all are complete.
//!
//! The commit writes the manifest to the staging directory, moves the files, and moves the manifest
//! last. So a staged manifest means that a commit has begun, and the next job can finish it.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Local;
use crate::storage::{OutputSpec, PendingOutput};
use crate::{Error, Manifest, Result};

const STAGING: &str = ".gpushuffle-incomplete";
/// The earlier manifest's name in the staging directory, while its files are being replaced.
const REPLACED: &str = "replaced.json";

const REMOVAL_ATTEMPTS: usize = 100;

pub(super) struct OutputDirectory {
    directory: PathBuf,
    staging: PathBuf,
    /// The directories that this job created, innermost first. They are removed again if left
    /// empty.
    created: Vec<PathBuf>,
    /// The names in the manifest of the output that this one replaces.
    earlier: HashSet<String>,
    _lock: File,
}

impl OutputDirectory {
    pub(super) fn open(output: &OutputSpec<'_>) -> Result<Self> {
        let &OutputSpec { directory, inputs, format, scheme, layout, overwrite } = output;
        refuse_inputs_within(directory, inputs)?;
        let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
        let created = directory.ancestors().take_while(is_missing).map(Path::to_owned).collect();
        fs::create_dir_all(directory).map_err(Error::io("make the output directory", directory))?;
        let lock = File::open(directory).map_err(Error::io("open", directory))?;
        // On a file system that has no locks, the job goes on unlocked.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::OutputInUse { path: directory.to_owned() });
        }
        let (directory, staging) = (directory.to_owned(), staging_path(directory));
        let mut output =
            OutputDirectory { directory, staging, created, earlier: HashSet::new(), _lock: lock };
        // A job that was killed during its commit never reported success, so running the same job
        // again may replace its output without `overwrite`.
        let is_this_job = |found: Manifest| {
            (found.format, &found.scheme, &found.layout()) == (format, scheme, layout)
        };
        let was_unfinished = output.recover()?.is_some_and(is_this_job);
        output.earlier = output.check_overwrite(overwrite || was_unfinished)?;
        // The commit checks the names that depend on the rows.
        let known = (0..layout.partitions).filter(|_| layout.partition_by.is_empty());
        output.refuse_foreign(known.map(|partition| layout.file_name(format, partition, 0)))?;
        fs::create_dir(&output.staging).map_err(Error::io("write to", &output.directory))?;
        Ok(output)
    }

    fn staged(&self, name: &str) -> PathBuf {
        self.staging.join(name)
    }

    /// Cleans up after a killed job. If its commit had begun, this finishes it and returns its
    /// manifest. Otherwise it removes the staged files.
    fn recover(&self) -> Result<Option<Manifest>> {
        if let Some(staged) = unfinished_commit(&self.directory) {
            let manifest = Manifest::read_file(&Local::default(), &staged)?;
            return self.publish(&manifest).map(|()| Some(manifest));
        }
        ignore_not_found(fs::remove_dir_all(&self.staging))
            .map_err(Error::io("remove", &self.staging))?;
        Ok(None)
    }

    /// Fails if the directory has files and may not. Returns the names of an earlier output's files.
    fn check_overwrite(&self, overwrite: bool) -> Result<HashSet<String>> {
        let directory = &self.directory;
        if !overwrite
            && fs::read_dir(directory).map_err(Error::io("list", directory))?.next().is_some()
        {
            return Err(Error::OutputNotEmpty { path: directory.clone() });
        }
        let has_manifest = directory.join(Manifest::FILE_NAME).symlink_metadata().is_ok();
        let earlier = has_manifest.then(|| Manifest::read(directory)).transpose()?;
        Ok(earlier.into_iter().flat_map(|old| old.files).map(|file| file.name).collect())
    }

    /// Fails if a file that no manifest lists has one of these names, or that of a directory in one.
    fn refuse_foreign(&self, names: impl Iterator<Item = impl AsRef<str>>) -> Result<()> {
        for name in names.filter(|name| !self.earlier.contains(name.as_ref())) {
            let path = self.directory.join(name.as_ref());
            let mut below = path.ancestors().take(name.as_ref().split('/').count());
            let is_in_the_way =
                |at: &&Path| at.symlink_metadata().is_ok() && (*at == path || !at.is_dir());
            if let Some(path) = below.find(is_in_the_way) {
                return Err(Error::ForeignFile { path: path.to_owned() });
            }
        }
        Ok(())
    }

    /// Moves a complete staged output into place. If that is interrupted, it can safely be run
    /// again.
    fn publish(&self, manifest: &Manifest) -> Result<()> {
        let rename = |from: &Path, to: &Path| {
            ignore_not_found(fs::rename(from, to)).map_err(Error::io("move", from))
        };
        let (current, replaced) = (self.directory.join(Manifest::FILE_NAME), self.staged(REPLACED));
        rename(&current, &replaced)?;
        if replaced.exists() {
            let overwritten =
                HashSet::<&String>::from_iter(manifest.files.iter().map(|file| &file.name));
            let earlier = Manifest::read_file(&Local::default(), &replaced)?.files;
            for file in earlier.iter().filter(|file| !overwritten.contains(&file.name)) {
                let path = self.directory.join(&file.name);
                ignore_not_found(fs::remove_file(&path)).map_err(Error::io("remove", &path))?;
                // `remove_dir` removes only empty directories.
                let folders = path.ancestors().skip(1).take(file.name.matches('/').count());
                folders.for_each(|folder| _ = fs::remove_dir(folder));
            }
        }
        for file in &manifest.files {
            let path = self.directory.join(&file.name);
            if let Some(folder) = path.parent().filter(|_| file.name.contains('/')) {
                fs::create_dir_all(folder).map_err(Error::io("make the directory", folder))?;
            }
            rename(&self.staged(&file.name), &path)?;
        }
        rename(&self.staged(Manifest::FILE_NAME), &current)?;
        fs::remove_dir_all(&self.staging).map_err(Error::io("remove", &self.staging))
    }
}

impl PendingOutput for OutputDirectory {
    fn must_sync(&self) -> bool {
        !self.earlier.is_empty()
    }

    fn commit(&self, manifest: &Manifest, _: &[String]) -> Result<()> {
        let (draft, staged) = (self.staged("draft.json"), self.staged(Manifest::FILE_NAME));
        for path in manifest.files.iter().map(|file| self.staged(&file.name)) {
            fs::metadata(&path).map_err(Error::io("find another rank's file", &path))?;
        }
        self.refuse_foreign(manifest.files.iter().map(|file| &file.name))?;
        let write = || {
            let file = File::create(&draft)?;
            manifest.write(&file)?;
            if self.must_sync() { file.sync_all() } else { Ok(()) }
        };
        write().map_err(Error::io("write", &draft))?;
        fs::rename(&draft, &staged).map_err(Error::io("write", &staged))?;
        self.publish(manifest)
    }
}

impl Drop for OutputDirectory {
    fn drop(&mut self) {
        // If the commit has begun, the staged files stay, for the next job to finish it.
        if unfinished_commit(&self.directory).is_none() {
            // Retry, since a rank that has not yet heard of the failure may still add a file.
            let gained_a_file = |error: io::Error| error.kind() == ErrorKind::DirectoryNotEmpty;
            _ = (0..REMOVAL_ATTEMPTS)
                .all(|_| fs::remove_dir_all(&self.staging).is_err_and(gained_a_file));
        }
        // `remove_dir` removes only empty directories.
        _ = self.created.iter().try_for_each(fs::remove_dir);
    }
}

/// The staging directory, in which every rank writes its files.
pub(super) fn staging_path(directory: &Path) -> PathBuf {
    directory.join(STAGING)
}

/// The path of the staged manifest if it exists, which is from the start of a commit to its end.
fn unfinished_commit(directory: &Path) -> Option<PathBuf> {
    Some(staging_path(directory).join(Manifest::FILE_NAME)).filter(|staged| staged.exists())
}

fn refuse_inputs_within(directory: &Path, inputs: &[&Path]) -> Result<()> {
    let Ok(real_directory) = directory.canonicalize() else { return Ok(()) };
    let is_within =
        |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(&real_directory));
    // An input is at risk if it is a link inside the directory, or a link to a file inside it.
    let is_at_risk = |input: &&&Path| {
        is_within(input)
            || std::path::absolute(input).is_ok_and(|path| path.parent().is_some_and(is_within))
    };
    inputs.iter().find(is_at_risk).map_or(Ok(()), |input| {
        Err(Error::OutputHoldsInput { path: directory.to_owned(), input: input.to_path_buf() })
    })
}

fn ignore_not_found(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
