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

/// Removes the file when dropped.
pub(super) struct RendezvousFile {
    path: PathBuf,
    contents: Vec<u8>,
}

impl RendezvousFile {
    pub(super) fn new(path: &Path, address: &RootAddress, job: &str) -> Result<Self> {
        let contents = [header(job), address.to_bytes()].concat();
        let write = || {
            if !may_replace(path)? {
                return Err(io::Error::other("it holds something else, not a root address"));
            }
            // A temporary file has mode 0600, and the rename makes it appear atomically.
            let mut file = tempfile::NamedTempFile::new_in(directory_of(path)?)?;
            file.write_all(&contents)?;
            file.persist(path).map(drop).map_err(|error| error.error)
        };
        write()
            .map_err(|error| Error::join(format!("cannot write {}: {error}", path.display())))?;
        Ok(RendezvousFile { path: path.to_owned(), contents })
    }
}

impl Drop for RendezvousFile {
    fn drop(&mut self) {
        if read(&self.path).is_ok_and(|(contents, _)| contents == self.contents) {
            _ = fs::remove_file(&self.path);
        }
    }
}

pub(super) fn join(
    options: &CommunicatorOptions,
    context: &Context,
    path: &Path,
    launch: &Launch,
) -> Result<Communicator> {
    let deadline = Instant::now() + options.join_timeout;
    loop {
        let attempt = address_in(path, &launch.job)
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
                let (path, waited) = (path.display(), options.join_timeout);
                return Err(Error::join(format!(
                    "rank 0 did not answer through {path} within {waited:?}: {error}"
                )));
            }
            Err(_) => std::thread::sleep(RETRY_INTERVAL),
        }
        // NFS remembers for up to a minute that a name is missing. Opening its directory makes it ask
        // the server again.
        _ = directory_of(path).and_then(fs::read_dir);
    }
}

/// Only an empty file or an earlier job's may be replaced: no device, pipe, link or unreadable file.
fn may_replace(path: &Path) -> io::Result<bool> {
    let is_ours = |(old, _): (Vec<u8>, _)| old.is_empty() || old.starts_with(HEADER.as_bytes());
    match fs::symlink_metadata(path).and_then(|old| Ok(old.is_file() && is_ours(read(path)?))) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        outcome => outcome,
    }
}

fn address_in(path: &Path, job: &str) -> io::Result<RootAddress> {
    let (contents, metadata) = read(path)?;
    // SAFETY: `geteuid` takes no arguments and cannot fail.
    let user = unsafe { libc::geteuid() };
    let owner_of_new_files = || Ok(tempfile::tempfile_in(directory_of(path)?)?.metadata()?.uid());
    if !is_private((metadata.uid(), metadata.mode()), user, owner_of_new_files) {
        return Err(io::Error::other("the file is not private to this user"));
    }
    let address = contents
        .strip_prefix(&header(job)[..])
        .ok_or(io::Error::other("the file is another job's"))?;
    RootAddress::from_bytes(address).map_err(io::Error::other)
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
