//! Chooses the storage of each path, and lists inputs in any of them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use gpushuffle::memory::internal::limit_too_small;
use gpushuffle::memory::{Reservation, Tier};
use gpushuffle::{Communicator, Context};
use gpushuffle_parquet::internal::OpenFile;

use super::local::Local;
use super::object::{CONCURRENT_REQUESTS, ObjectStores, check_url};
use super::{ListedFile, Storage, StorageOptions, find, is_object_url};
use crate::{Error, Result, threads};

/// Transfers with object stores get this part of the host limit, within [`TRANSFER_BYTES`].
const TRANSFER_DIVISOR: usize = 8;
const TRANSFER_BYTES: (usize, usize) = (16 << 20, 2 << 30);

/// The storages of one run of a job. What it has seen of an object store is not looked up again.
#[derive(Default)]
pub(crate) struct Storages {
    local: Local,
    options: StorageOptions,
    /// Without one, nothing large may be transferred.
    context: Option<Context>,
    /// Waits for an object store end when this fails.
    ranks: Option<Communicator>,
    objects: OnceLock<(ObjectStores, Option<Reservation>)>,
}

impl Storages {
    pub(crate) fn new(
        options: &StorageOptions,
        context: Option<&Context>,
        ranks: Option<&Communicator>,
    ) -> Arc<Self> {
        let (options, context, ranks) = (options.clone(), context.cloned(), ranks.cloned());
        Arc::new(Storages { options, context, ranks, ..Storages::default() })
    }

    /// The first object's URL reserves the memory for all transfers.
    pub(crate) fn of(&self, path: &Path) -> Result<&dyn Storage> {
        check_url(path)?;
        if !is_object_url(path) {
            return Ok(&self.local);
        }
        if self.objects.get().is_none() {
            let memory = self.context.as_ref().map(reserve_for_transfers).transpose()?;
            let (bytes, memory) =
                memory.map_or((TRANSFER_BYTES.0, None), |(bytes, held)| (bytes, Some(held)));
            let stores = ObjectStores::new(&self.options, bytes, self.ranks.clone());
            _ = self.objects.set((stores.map_err(Error::io("connect to", path))?, memory));
        }
        Ok(&self.objects.get().expect("it was set above").0)
    }

    /// Expands each file, directory or glob pattern in turn, and sorts the files of each. Every rank
    /// gets the same list, since its order is the order of the rows.
    pub(crate) fn list(&self, paths: &[PathBuf]) -> Result<Vec<ListedFile>> {
        let storages = paths.iter().map(|path| Ok((self.of(path)?, path)));
        let mut inputs = storages.collect::<Result<Vec<_>>>()?;
        let found = threads::map(&mut inputs, self.threads_for_files(1), |(storage, path)| {
            find::find(*storage, path)
        });
        let found = found
            .into_iter()
            .collect::<Result<Vec<_>>>()
            .map(|all| Vec::from_iter(all.into_iter().flatten()));
        let checked =
            found.and_then(|found| find::refuse_unfinished_parents(self, &found).map(|()| found));
        // The search takes a path that it cannot look up for a missing one, so a store's failure comes first.
        self.check().and(checked)
    }

    /// Fails if a request to an object store has failed for good.
    pub(crate) fn check(&self) -> Result<()> {
        self.objects.get().map_or(Ok(()), |(stores, _)| stores.check())
    }

    pub(crate) fn open(&self, path: &Path) -> Result<OpenFile> {
        self.of(path)?.open(path)
    }

    /// How many threads should read a little of many files. Those that wait for a store need no core.
    pub(crate) fn threads_for_files(&self, cores: usize) -> usize {
        if self.objects.get().is_some() { CONCURRENT_REQUESTS / 2 } else { cores }
    }
}

fn reserve_for_transfers(context: &Context) -> Result<(usize, Reservation)> {
    let limit = context.limit(Tier::Host).unwrap_or(usize::MAX);
    let bytes = (limit / TRANSFER_DIVISOR).clamp(TRANSFER_BYTES.0, TRANSFER_BYTES.1);
    if limit < 2 * bytes {
        return Err(limit_too_small(Tier::Host, limit, 2 * bytes).into());
    }
    Ok((bytes, context.reserve_host(bytes)?))
}
