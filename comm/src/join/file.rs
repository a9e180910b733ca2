//! The rendezvous file, which holds the root's address and which only its user can read.
//!
//! A file that an earlier job left does no harm: no root accepts its token, so the ranks read the
//! file again until one does.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gpushuffle_memory::Context;

use super::member::RequestError;
use super::wire::MESSAGE_TIMEOUT;
use super::{CommunicatorOptions, Launch, RootAddress, member};
use crate::{Communicator, Error, Result};

const HEADER: &str = "gpushuffle rendezvous";
const MAX_FILE_BYTES: u64 = 4096;
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Where the rendezvous file is kept: on a shared disk, or in anything else that all ranks reach.
pub trait RendezvousFile {
    /// Its name in errors.
    fn path(&self) -> &Path;

    /// Its present contents. Fails with `NotFound` if there is none.
    fn read(&self) -> io::Result<Vec<u8>>;

    /// Replaces it atomically, if `may_replace` allows that for what it holds now.
    fn write(&self, contents: &[u8], may_replace: fn(&[u8]) -> bool) -> io::Result<bool>;

    /// Removes it.
    fn remove(&self) -> io::Result<()>;
}

/// Removes the file when dropped.
pub(super) struct PublishedAddress<'a> {
    file: &'a dyn RendezvousFile,
    contents: Vec<u8>,
}

impl<'a> PublishedAddress<'a> {
    pub(super) fn new(
        file: &'a dyn RendezvousFile,
        address: &RootAddress,
        job: &str,
    ) -> Result<Self> {
        let contents = [header(job), address.to_bytes()].concat();
        let reason = match file
            .write(&contents, |old| old.is_empty() || old.starts_with(HEADER.as_bytes()))
        {
            Ok(true) => return Ok(PublishedAddress { file, contents }),
            Ok(false) => "it holds something else, not a root address".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(Error::join(format!("cannot write {}: {reason}", file.path().display())))
    }
}

impl Drop for PublishedAddress<'_> {
    fn drop(&mut self) {
        if self.file.read().is_ok_and(|contents| contents == self.contents) {
            _ = self.file.remove();
        }
    }
}

pub(super) fn join(
    options: &CommunicatorOptions,
    context: &Context,
    file: &dyn RendezvousFile,
    launch: &Launch,
) -> Result<Communicator> {
    let deadline = Instant::now() + options.join_timeout;
    loop {
        let attempt = address_in(file, &launch.job)
            .map_err(RequestError::Unanswered)
            .and_then(|address| member::request_join(options, context, &address, MESSAGE_TIMEOUT))
            .and_then(|pending| match pending.response() {
                Ok(response) => Ok((pending, response)),
                // It may have been the root of the attempt before, which the launcher has now killed.
                Err(error) if launch.may_restart => Err(RequestError::Unanswered(error)),
                Err(error) => Err(RequestError::Fatal(member::root_has_gone(error))),
            });
        match attempt {
            Ok((pending, response)) => return pending.finish(context, response),
            Err(RequestError::Fatal(error)) => return Err(error),
            Err(RequestError::Unanswered(error)) if Instant::now() >= deadline => {
                let (path, waited) = (file.path().display(), options.join_timeout);
                return Err(Error::join(format!(
                    "rank 0 did not answer through {path} within {waited:?}: {error}"
                )));
            }
            Err(_) => std::thread::sleep(RETRY_INTERVAL),
        }
    }
}

fn address_in(file: &dyn RendezvousFile, job: &str) -> io::Result<RootAddress> {
    let contents = file.read()?;
    let address = contents
        .strip_prefix(&header(job)[..])
        .ok_or(io::Error::other("the file is another job's"))?;
    RootAddress::from_bytes(address).map_err(io::Error::other)
}

pub(super) struct OnDisk<'a>(pub(super) &'a Path);

impl RendezvousFile for OnDisk<'_> {
    fn path(&self) -> &Path {
        self.0
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        // NFS remembers for up to a minute that a name is missing. Opening its directory makes it ask
        // the server again.
        _ = directory_of(self.0).and_then(fs::read_dir);
        let (contents, metadata) = read(self.0)?;
        // SAFETY: `geteuid` takes no arguments and cannot fail.
        let user = unsafe { libc::geteuid() };
        let owner_of_new_files =
            || Ok(tempfile::tempfile_in(directory_of(self.0)?)?.metadata()?.uid());
        match is_private((metadata.uid(), metadata.mode()), user, owner_of_new_files) {
            true => Ok(contents),
            false => Err(io::Error::other("the file is not private to this user")),
        }
    }

    /// A device, a pipe, a link or an unreadable file is never replaced.
    fn write(&self, contents: &[u8], may_replace: fn(&[u8]) -> bool) -> io::Result<bool> {
        match fs::symlink_metadata(self.0)
            .and_then(|old| Ok(old.is_file() && may_replace(&read(self.0)?.0)))
        {
            Ok(true) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            refusal => return refusal,
        }
        // A temporary file has mode 0600, and the rename makes it appear atomically.
        let mut file = tempfile::NamedTempFile::new_in(directory_of(self.0)?)?;
        file.write_all(contents)?;
        file.persist(self.0).map(|_| true).map_err(|error| error.error)
    }

    fn remove(&self) -> io::Result<()> {
        fs::remove_file(self.0)
    }
}

/// With `root_squash`, an NFS server gives root's files another owner. So the owner of a new file
/// also counts as this user.
fn is_private(
    (owner, mode): (u32, u32),
    user: u32,
    owner_of_new_files: impl FnOnce() -> io::Result<u32>,
) -> bool {
    mode & 0o077 == 0 && (owner == user || owner_of_new_files().is_ok_and(|own| own == owner))
}

fn directory_of(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    path.pop();
    Ok(path)
}

fn read(path: &Path) -> io::Result<(Vec<u8>, fs::Metadata)> {
    // `O_NONBLOCK` keeps this from blocking if the path is a pipe.
    let (file, mut contents) =
        (File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?, Vec::new());
    (&file).take(MAX_FILE_BYTES).read_to_end(&mut contents)?;
    Ok((contents, file.metadata()?))
}

fn header(job: &str) -> Vec<u8> {
    format!("{HEADER} {:016x}\n", xxhash_rust::xxh64::xxh64(job.as_bytes(), 0)).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_squashed_root_is_private_and_another_users_is_not() {
        const NOBODY: u32 = 65_534;
        assert!(is_private((NOBODY, 0o600), 0, || Ok(NOBODY)));
        assert!(!is_private((NOBODY, 0o600), 0, || Ok(0)));
        assert!(!is_private((1000, 0o600), 0, || Ok(NOBODY)));
        assert!(!is_private((0, 0o640), 0, || Ok(0)));
    }
}
