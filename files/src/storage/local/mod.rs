//! Files on a file system.

mod descriptors;
mod directory;
mod find;
mod results;
mod table_formats;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpushuffle_parquet::internal::OpenFile;

use self::descriptors::Descriptors;
use self::directory::{Directory, staging_of};
use super::{Commit, Found, NewFile, NewResult, Storage};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Local {
    descriptors: Arc<Descriptors>,
}

impl Storage for Local {
    fn list(&self, paths: &[PathBuf]) -> Result<Vec<Found>> {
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

    fn begin(&self, output: &NewResult<'_>) -> Result<Box<dyn Commit>> {
        Ok(Box::new(Directory::open(output)?))
    }

    fn create(&self, directory: &Path, name: &str) -> io::Result<Box<dyn NewFile>> {
        Ok(Box::new(File::create_new(self.path_of_new(directory, name))?))
    }

    fn path_of_new(&self, directory: &Path, name: &str) -> PathBuf {
        staging_of(directory).join(name)
    }
}

impl NewFile for File {
    fn close(self: Box<Self>, must_sync: bool) -> io::Result<()> {
        if must_sync { self.sync_all() } else { Ok(()) }
    }
}
