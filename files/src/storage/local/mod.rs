//! The storage for a file system. With several ranks, all must see the same one.

mod descriptors;
mod directory;
mod earlier_output;
mod find;
mod table_formats;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpushuffle_parquet::internal::OpenFile;

use self::descriptors::DescriptorCache;
use self::directory::{OutputDirectory, staging_path};
use super::{ListedFile, OutputFile, OutputSpec, PendingOutput, Storage};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Local {
    descriptors: Arc<DescriptorCache>,
}

impl Storage for Local {
    fn list(&self, paths: &[PathBuf]) -> Result<Vec<ListedFile>> {
        find::find(paths)
    }

    fn open(&self, path: &Path) -> Result<OpenFile> {
        // Opening a pipe would wait for its writer, and inputs are read more than once.
        if !path.metadata().map_err(Error::io("read", path))?.is_file() {
            let reason = "it is not a regular file".to_owned();
            return Err(Error::Unreadable { path: path.to_owned(), reason });
        }
        self.descriptors
            .open(path)
            .and_then(|file| OpenFile::new(path, file))
            .map_err(Error::io("read", path))
    }

    fn begin(&self, output: &OutputSpec<'_>) -> Result<Box<dyn PendingOutput>> {
        Ok(Box::new(OutputDirectory::open(output)?))
    }

    fn create(&self, directory: &Path, name: &str) -> io::Result<Box<dyn OutputFile>> {
        // The staging directory itself is never made here, since a job that has failed removes it.
        for (end, _) in name.match_indices('/') {
            match fs::create_dir(self.staged_path(directory, &name[..end])) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(Box::new(File::create_new(self.staged_path(directory, name))?))
    }

    fn staged_path(&self, directory: &Path, name: &str) -> PathBuf {
        staging_path(directory).join(name)
    }
}

impl OutputFile for File {
    fn close(self: Box<Self>, must_sync: bool) -> io::Result<()> {
        if must_sync { self.sync_all() } else { Ok(()) }
    }
}
