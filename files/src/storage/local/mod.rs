//! The storage for a file system. With several ranks, all must see the same one.

mod descriptors;
mod directory;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpushuffle_parquet::internal::OpenFile;

use self::descriptors::DescriptorCache;
use self::directory::{OutputDirectory, staging_path};
use super::{Entry, OutputFile, OutputSpec, OutputWriter, PendingOutput, Storage};
use crate::{Error, Manifest, Result};

#[derive(Default)]
pub(super) struct Local {
    descriptors: Arc<DescriptorCache>,
}

impl Storage for Local {
    fn entry(&self, path: &Path) -> io::Result<Entry> {
        Ok(match path.metadata()? {
            found if found.is_file() => Entry::File { bytes: found.len() },
            found if found.is_dir() => Entry::Directory,
            _ => Entry::Other,
        })
    }

    fn names_in(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        path.canonicalize()
    }

    fn is_link(&self, path: &Path) -> bool {
        path.is_symlink()
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn commit_marker(&self, directory: &Path) -> PathBuf {
        staging_path(directory).join(Manifest::FILE_NAME)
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

    fn writer(&self, directory: &Path) -> Result<Box<dyn OutputWriter>> {
        Ok(Box::new(StagingDirectory(staging_path(directory))))
    }
}

struct StagingDirectory(PathBuf);

impl OutputWriter for StagingDirectory {
    fn create(&self, name: &str) -> io::Result<Box<dyn OutputFile>> {
        // The staging directory itself is never made here, since a job that has failed removes it.
        for (end, _) in name.match_indices('/') {
            match fs::create_dir(self.staged_path(&name[..end])) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(Box::new(File::create_new(self.staged_path(name))?))
    }

    fn staged_path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

impl OutputFile for File {
    fn close(self: Box<Self>, must_sync: bool) -> io::Result<()> {
        if must_sync { self.sync_all() } else { Ok(()) }
    }
}
