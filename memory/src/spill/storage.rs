//! The trait for storage that spilled bytes go to, and the temporary file that is its default.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// A flat range of bytes that many threads read and write at once, in disjoint parts.
///
/// The context chooses the offsets, keeps them within the disk limit, and verifies what it reads.
pub trait SpillStorage: Send + Sync {
    /// Stores all of `bytes` at `offset`.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Fills all of `out` from `offset`.
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;

    /// Says that a range will not be read before it is written again.
    fn discard(&self, offset: u64, len: u64) {
        let _ = (offset, len);
    }
}

impl SpillStorage for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(out, offset)
    }

    fn discard(&self, offset: u64, len: u64) {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // A failure is ignored: where holes are not supported, the range is still reused.
        // SAFETY: the call takes no pointers, and `self` keeps the descriptor open.
        unsafe { libc::fallocate(self.as_raw_fd(), mode, offset as _, len as _) };
    }
}

/// Creates a file that only its owner can open. It has no name, so it is deleted even after a
/// crash.
pub(super) fn anonymous_file(directory: &Path) -> io::Result<File> {
    use std::os::unix::fs::PermissionsExt;
    let file = tempfile::tempfile_in(directory)?;
    // This fails on file systems without modes, where having no name still keeps the file private.
    _ = file.set_permissions(std::fs::Permissions::from_mode(0o600));
    Ok(file)
}

pub(super) fn free_space(directory: &Path) -> io::Result<usize> {
    let path = CString::new(directory.as_os_str().as_bytes())?;
    let mut stats = std::mem::MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the path is a C string, and `stats` is read only after a successful call filled it.
    let stats = unsafe {
        if libc::statvfs(path.as_ptr(), stats.as_mut_ptr()) != 0 {
            return Err(io::Error::last_os_error());
        }
        stats.assume_init()
    };
    Ok((stats.f_bavail as usize).saturating_mul(stats.f_frsize as usize))
}

/// The temporary directory, unless that is in memory, where spilling would free nothing.
pub(super) fn default_directory() -> PathBuf {
    let is_on_disk = |directory: &&PathBuf| {
        let Ok(path) = CString::new(directory.as_os_str().as_bytes()) else { return false };
        let mut stats = std::mem::MaybeUninit::<libc::statfs>::uninit();
        // SAFETY: the path is a C string, and `stats` is read only after a successful call filled
        // it.
        unsafe {
            libc::access(path.as_ptr(), libc::W_OK) == 0
                && libc::statfs(path.as_ptr(), stats.as_mut_ptr()) == 0
                && stats.assume_init().f_type as libc::c_long != libc::TMPFS_MAGIC
        }
    };
    let choices = [std::env::temp_dir(), "/var/tmp".into()];
    choices.iter().find(is_on_disk).unwrap_or(&choices[0]).clone()
}
