//! The output directory. Files are written to a hidden one inside it, and moved once all are whole.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::storage::{Commit, NewResult};
use crate::{Error, Format, Manifest, Result};

const STAGING: &str = ".gpushuffle-incomplete";
/// The earlier manifest's name in the staging directory, while its files are being replaced.
const REPLACED: &str = "replaced.json";

const REMOVAL_ATTEMPTS: usize = 100;

pub(super) struct Directory {
    directory: PathBuf,
    staging: PathBuf,
    /// The directories that were made for it, innermost first.
    created: Vec<PathBuf>,
    replaces_earlier: bool,
    _lock: File,
}

impl Directory {
    pub(super) fn open(output: &NewResult<'_>) -> Result<Self> {
        let &NewResult { directory, inputs, format, scheme, partitions, overwrite } = output;
        refuse_inputs_within(directory, inputs)?;
        let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
        let created = directory.ancestors().take_while(is_missing).map(Path::to_owned).collect();
        fs::create_dir_all(directory).map_err(Error::io("make the output directory", directory))?;
        let lock = File::open(directory).map_err(Error::io("open", directory))?;
        // A file system without locks is used without.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::OutputInUse { path: directory.to_owned() });
        }
        let (directory, staging) = (directory.to_owned(), staging_of(directory));
        let mut output =
            Directory { directory, staging, created, replaces_earlier: false, _lock: lock };
        // Nobody was told that such a result is there, so running its job again replaces it.
        let is_this_job = |own: Manifest| {
            (own.format, &own.scheme, own.files.len()) == (format, scheme, partitions)
        };
        let was_unfinished = output.recover()?.is_some_and(is_this_job);
        output.replaces_earlier =
            output.check_room(format, partitions, overwrite || was_unfinished)?;
        fs::create_dir(&output.staging).map_err(Error::io("write to", &output.directory))?;
        Ok(output)
    }

    fn staged(&self, name: &str) -> PathBuf {
        self.staging.join(name)
    }

    /// Deals with what a killed shuffle left: finishes it if its files were whole, or drops it.
    /// Gives the manifest of one that it finished.
    fn recover(&self) -> Result<Option<Manifest>> {
        if let Some(staged) = unfinished_move(&self.directory) {
            let manifest = Manifest::read_file(&staged)?;
            return self.publish(&manifest).map(|()| Some(manifest));
        }
        unless_missing(fs::remove_dir_all(&self.staging))
            .map_err(Error::io("remove", &self.staging))?;
        Ok(None)
    }

    /// Says whether there is an earlier result to replace.
    fn check_room(&self, format: Format, partitions: usize, overwrite: bool) -> Result<bool> {
        let directory = &self.directory;
        if fs::read_dir(directory).map_err(Error::io("list", directory))?.next().is_none() {
            return Ok(false);
        }
        if !overwrite {
            return Err(Error::OutputNotEmpty { path: directory.clone() });
        }
        let has_manifest = directory.join(Manifest::FILE_NAME).symlink_metadata().is_ok();
        let earlier = has_manifest.then(|| Manifest::read(directory)).transpose()?;
        let replaced = earlier.filter(|old| old.format == format).map_or(0, |old| old.files.len());
        let mut new_paths =
            (replaced..partitions).map(|index| directory.join(format.part_name(index)));
        match new_paths.find(|path| path.symlink_metadata().is_ok()) {
            Some(path) => Err(Error::ForeignFile { path }),
            None => Ok(has_manifest),
        }
    }

    /// Moves a whole staged result into place. If it is cut short, it can be run again.
    fn publish(&self, manifest: &Manifest) -> Result<()> {
        let rename = |from: &Path, to: &Path| {
            unless_missing(fs::rename(from, to)).map_err(Error::io("move", from))
        };
        let (current, replaced) = (self.directory.join(Manifest::FILE_NAME), self.staged(REPLACED));
        rename(&current, &replaced)?;
        if replaced.exists() {
            let earlier = Manifest::read_file(&replaced)?;
            let overwritten =
                if earlier.format == manifest.format { manifest.files.len() } else { 0 };
            for file in earlier.files.iter().skip(overwritten) {
                let path = self.directory.join(&file.name);
                unless_missing(fs::remove_file(&path)).map_err(Error::io("remove", &path))?;
            }
        }
        for file in &manifest.files {
            rename(&self.staged(&file.name), &self.directory.join(&file.name))?;
        }
        rename(&self.staged(Manifest::FILE_NAME), &current)?;
        fs::remove_dir_all(&self.staging).map_err(Error::io("remove", &self.staging))
    }
}

impl Commit for Directory {
    fn must_sync(&self) -> bool {
        self.replaces_earlier
    }

    fn commit(&self, manifest: &Manifest) -> Result<()> {
        let (draft, staged) = (self.staged("draft.json"), self.staged(Manifest::FILE_NAME));
        for path in manifest.files.iter().map(|file| self.staged(&file.name)) {
            fs::metadata(&path).map_err(Error::io("find another rank's file", &path))?;
        }
        let file = manifest.write_file(&draft)?;
        if self.must_sync() {
            file.sync_all().map_err(Error::io("write", &draft))?;
        }
        fs::rename(&draft, &staged).map_err(Error::io("write", &staged))?;
        self.publish(manifest)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // A staged manifest means that the move has begun, and the next run has to finish it.
        if unfinished_move(&self.directory).is_none() {
            // A rank that has not heard of the end yet may add a file meanwhile.
            let gained_a_file = |error: io::Error| error.kind() == ErrorKind::DirectoryNotEmpty;
            _ = (0..REMOVAL_ATTEMPTS)
                .all(|_| fs::remove_dir_all(&self.staging).is_err_and(gained_a_file));
        }
        // This removes only empty ones.
        _ = self.created.iter().try_for_each(fs::remove_dir);
    }
}

/// Where every rank writes its files.
pub(super) fn staging_of(directory: &Path) -> PathBuf {
    directory.join(STAGING)
}

/// The staged manifest, which is there from the start of a move to its end.
pub(super) fn unfinished_move(directory: &Path) -> Option<PathBuf> {
    Some(staging_of(directory).join(Manifest::FILE_NAME)).filter(|staged| staged.exists())
}

fn refuse_inputs_within(directory: &Path, inputs: &[&Path]) -> Result<()> {
    let Ok(real_directory) = directory.canonicalize() else { return Ok(()) };
    let is_within =
        |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(&real_directory));
    // A link in the directory would be replaced, and so would the target of a link into it.
    let is_held = |input: &&&Path| {
        is_within(input)
            || std::path::absolute(input).is_ok_and(|path| path.parent().is_some_and(is_within))
    };
    inputs.iter().find(is_held).map_or(Ok(()), |input| {
        Err(Error::OutputHoldsInput { path: directory.to_owned(), input: input.to_path_buf() })
    })
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
