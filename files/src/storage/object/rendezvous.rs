//! A rendezvous file in an object store, for ranks that share no disk.

use std::io::{self, ErrorKind};
use std::path::Path;

use gpushuffle::comm::internal::RendezvousFile;
use object_store::{ObjectStoreExt, PutPayload};

use super::client::{Client, ClientThreads, Location};
use super::listing::version_of;
use super::{StorageOptions, check_url, failed, read_whole};
use crate::{Error, Result};

/// An object that is larger than this is not a rendezvous file, and is not fetched.
const MAX_BYTES: u64 = 4096;

/// Its threads end when it is dropped.
pub struct RendezvousObject {
    place: Location,
    _threads: ClientThreads,
}

impl RendezvousObject {
    /// Its name in an output's prefix, where it does not count as a file.
    pub const USUAL_NAME: &str = ".rendezvous";

    /// The store's settings are the environment's.
    pub fn new(url: &Path) -> Result<Self> {
        check_url(url)?;
        let (client, _threads) =
            Client::new(&StorageOptions::default(), None).map_err(Error::io("connect to", url))?;
        Ok(RendezvousObject { place: client.locate(url).map_err(failed(url))?, _threads })
    }
}

impl RendezvousFile for RendezvousObject {
    fn path(&self) -> &Path {
        &self.place.url
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let place = self.place.clone();
        match self.place.client.run(async move { version_of(&place).await })? {
            None => Err(ErrorKind::NotFound.into()),
            Some(version) if version.bytes > MAX_BYTES => {
                Err(io::Error::other("it is not a rendezvous file"))
            }
            Some(_) => Ok(read_whole(self.place.clone())?),
        }
    }

    fn write(&self, contents: &[u8], may_replace: fn(&[u8]) -> bool) -> io::Result<bool> {
        match self.read().map(|old| may_replace(&old)) {
            Ok(true) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            refusal => return refusal,
        }
        let (place, payload) = (self.place.clone(), PutPayload::from(contents.to_vec()));
        Ok(self.place.client.run(async move {
            let payload = &payload;
            place
                .request(|store, key| async move { store.put(&key, payload.clone()).await })
                .await
                .map(|_| true)
        })?)
    }

    fn remove(&self) -> io::Result<()> {
        let place = self.place.clone();
        Ok(self.place.client.run(async move {
            place.request(|store, key| async move { store.delete(&key).await }).await
        })?)
    }
}
