//! A new file that is checksummed as it is written.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use xxhash_rust::xxh64::Xxh64;

use crate::PartFile;

pub(super) struct Sink {
    file: File,
    hash: Xxh64,
    bytes: u64,
}

impl Sink {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        Ok(Sink { file: File::create_new(path)?, hash: Xxh64::new(0), bytes: 0 })
    }

    pub(super) fn close(self, name: String, rows: u64, must_sync: bool) -> io::Result<PartFile> {
        if must_sync {
            self.file.sync_all()?;
        }
        Ok(PartFile { name, rows, bytes: self.bytes, checksum: checksum_text(&self.hash) })
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hash.update(&bytes[..written]);
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub(crate) fn checksum_text(hash: &Xxh64) -> String {
    format!("xxh64:{:016x}", hash.digest())
}
