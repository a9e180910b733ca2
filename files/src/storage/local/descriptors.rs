//! Bounds the file descriptors of open inputs, since one launch may read thousands of files. The
//! oldest descriptor is closed, and its file is reopened when it is next read.

use std::collections::VecDeque;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use gpushuffle_parquet::ReadAt;
use parking_lot::Mutex;

/// Each thread may hold one more descriptor while it reads, and a process may be allowed only 256.
const MAX_CACHED: usize = 64;

#[derive(Default)]
pub(super) struct DescriptorCache {
    /// The files that have a descriptor, oldest first.
    open_files: Mutex<VecDeque<Weak<LocalFile>>>,
}

pub(super) struct LocalFile {
    path: PathBuf,
    metadata: Metadata,
    descriptor: Mutex<Option<Arc<File>>>,
    cache: Arc<DescriptorCache>,
    this: Weak<LocalFile>,
}

impl DescriptorCache {
    pub(super) fn open(self: &Arc<Self>, path: &Path) -> io::Result<Arc<LocalFile>> {
        let descriptor = File::open(path)?;
        let (path, metadata, cache) = (path.to_owned(), descriptor.metadata()?, self.clone());
        let file = Arc::new_cyclic(|this| LocalFile {
            path,
            metadata,
            descriptor: Mutex::default(),
            cache,
            this: this.clone(),
        });
        file.cache_descriptor(descriptor);
        Ok(file)
    }
}

impl LocalFile {
    fn cache_descriptor(&self, descriptor: File) -> Arc<File> {
        let descriptor = self.descriptor.lock().insert(Arc::new(descriptor)).clone();
        let mut open_files = self.cache.open_files.lock();
        open_files.retain(|file| file.strong_count() > 0);
        open_files.push_back(self.this.clone());
        if open_files.len() > MAX_CACHED
            && let Some(oldest) = open_files.pop_front().and_then(|file| file.upgrade())
        {
            oldest.descriptor.lock().take();
        }
        descriptor
    }

    fn descriptor(&self) -> io::Result<Arc<File>> {
        if let Some(descriptor) = &*self.descriptor.lock() {
            return Ok(descriptor.clone());
        }
        let reopened = File::open(&self.path)?;
        let identity =
            |file: &Metadata| (file.dev(), file.ino(), file.len(), file.mtime(), file.mtime_nsec());
        match identity(&reopened.metadata()?) == identity(&self.metadata) {
            true => Ok(self.cache_descriptor(reopened)),
            false => Err(io::Error::other("it has changed since the job began")),
        }
    }
}

impl ReadAt for LocalFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata.len())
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
        let (directory, cache) =
            (tempfile::tempdir().unwrap(), Arc::new(DescriptorCache::default()));
        let path = |number: u8| directory.path().join(number.to_string());
        let open = |number| {
            std::fs::write(path(number), [number]).and_then(|()| cache.open(&path(number))).unwrap()
        };
        let files = Vec::from_iter((0..200).map(open));
        assert_eq!(
            files.iter().filter(|file| file.descriptor.lock().is_some()).count(),
            MAX_CACHED
        );
        std::fs::rename(path(199), path(7)).unwrap();
        let mut byte = [0];
        files[6].read_exact_at(&mut byte, 0).unwrap();
        assert_eq!(byte, [6]);
        assert!(files[7].read_exact_at(&mut byte, 0).unwrap_err().to_string().contains("changed"));
    }
}
