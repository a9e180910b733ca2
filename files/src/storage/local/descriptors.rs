//! Keeps only a few of the open files' descriptors, since one launch may read thousands of files.

use std::collections::VecDeque;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use gpushuffle_parquet::ReadAt;
use parking_lot::Mutex;

/// Each thread may hold one more while it reads, and a process may be allowed only 256.
const MAX_KEPT: usize = 64;

#[derive(Default)]
pub(super) struct Descriptors {
    /// The files that have one, oldest first.
    holders: Mutex<VecDeque<Weak<LocalFile>>>,
}

pub(super) struct LocalFile {
    path: PathBuf,
    facts: Metadata,
    descriptor: Mutex<Option<Arc<File>>>,
    all: Arc<Descriptors>,
    own: Weak<LocalFile>,
}

impl Descriptors {
    pub(super) fn open(self: &Arc<Self>, path: &Path) -> io::Result<Arc<LocalFile>> {
        let descriptor = File::open(path)?;
        let (path, facts, all) = (path.to_owned(), descriptor.metadata()?, self.clone());
        let file = Arc::new_cyclic(|own| LocalFile {
            path,
            facts,
            descriptor: Mutex::default(),
            all,
            own: own.clone(),
        });
        file.keep(descriptor);
        Ok(file)
    }
}

impl LocalFile {
    fn keep(&self, descriptor: File) -> Arc<File> {
        let descriptor = self.descriptor.lock().insert(Arc::new(descriptor)).clone();
        let mut holders = self.all.holders.lock();
        holders.retain(|holder| holder.strong_count() > 0);
        holders.push_back(self.own.clone());
        if holders.len() > MAX_KEPT
            && let Some(oldest) = holders.pop_front().and_then(|own| own.upgrade())
        {
            oldest.descriptor.lock().take();
        }
        descriptor
    }

    fn descriptor(&self) -> io::Result<Arc<File>> {
        if let Some(descriptor) = &*self.descriptor.lock() {
            return Ok(descriptor.clone());
        }
        let again = File::open(&self.path)?;
        let identity =
            |own: &Metadata| (own.dev(), own.ino(), own.len(), own.mtime(), own.mtime_nsec());
        match identity(&again.metadata()?) == identity(&self.facts) {
            true => Ok(self.keep(again)),
            false => Err(io::Error::other("it has changed since the start")),
        }
    }
}

impl ReadAt for LocalFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.facts.len())
    }

    fn read_exact_at(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        ReadAt::read_exact_at(&*self.descriptor()?, out, offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_lost_its_descriptor_is_read_again_unless_it_was_replaced() {
        let (directory, all) = (tempfile::tempdir().unwrap(), Arc::new(Descriptors::default()));
        let path = |number: u8| directory.path().join(number.to_string());
        let open = |number| {
            std::fs::write(path(number), [number]).and_then(|()| all.open(&path(number))).unwrap()
        };
        let files = Vec::from_iter((0..200).map(open));
        assert_eq!(files.iter().filter(|file| file.descriptor.lock().is_some()).count(), MAX_KEPT);
        std::fs::rename(path(199), path(7)).unwrap();
        let mut byte = [0];
        files[6].read_exact_at(&mut byte, 0).unwrap();
        assert_eq!(byte, [6]);
        assert!(files[7].read_exact_at(&mut byte, 0).unwrap_err().to_string().contains("changed"));
    }
}
