//! Makes requests to object stores on threads of its own, for callers that block.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use gpushuffle::Communicator;
use object_store::path::Path as Key;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::{Handle, Runtime};
use tokio::task::AbortHandle;

use super::failure::Failure;
use super::settings::{BucketName, StorageOptions, Store, split_url};

/// How often a blocked caller checks whether its job has ended.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// `object_store` repeats most failed requests, but not a listing or a deletion whose connection is cut. So a
/// request that fails this quickly is made again.
const QUICK_FAILURE: Duration = Duration::from_secs(3);
const SHUTDOWN_TIME: Duration = Duration::from_secs(5);
const MAX_ATTEMPTS: usize = 4;
const MAX_THREADS: usize = 8;

pub(super) type Outcome<T> = Result<T, Failure>;

/// Owns the threads. Requests fail once it is dropped.
pub(super) struct ClientThreads(Option<Runtime>);

impl Drop for ClientThreads {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup however long it takes. Async code may not wait at all.
        let patience = if Handle::try_current().is_ok() { Duration::ZERO } else { SHUTDOWN_TIME };
        self.0.take().into_iter().for_each(|runtime| runtime.shutdown_timeout(patience));
    }
}

pub(super) struct Client {
    runtime: Handle,
    options: StorageOptions,
    secrets: Vec<String>,
    ranks: Option<Communicator>,
    /// By bucket, and by whether it is for the parts of uploads.
    stores: Mutex<BTreeMap<(BucketName, bool), Arc<dyn Store>>>,
    /// The first failure that ends the job. Later waits give it at once, so that timeouts do not add up.
    failure: OnceLock<(PathBuf, Failure)>,
}

/// An object or a prefix, which need not exist.
#[derive(Clone)]
pub(super) struct Location {
    pub(super) client: Arc<Client>,
    pub(super) url: Arc<Path>,
    pub(super) bucket: BucketName,
    pub(super) key: Key,
    store: Arc<dyn Store>,
}

/// Work that runs in the background. Dropping it cancels the work.
pub(super) struct Pending<T> {
    outcome: Arc<(OnceLock<Outcome<T>>, Mutex<()>, Condvar)>,
    task: AbortHandle,
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Client {
    pub(super) fn new(
        options: &StorageOptions,
        ranks: Option<Communicator>,
    ) -> io::Result<(Arc<Self>, ClientThreads)> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(
                std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS),
            )
            .thread_name("gpushuffle-store")
            .enable_all()
            .build()?;
        let (stores, failure) = Default::default();
        let (handle, secrets) = (runtime.handle().clone(), options.secrets());
        let client =
            Client { runtime: handle, options: options.clone(), secrets, ranks, stores, failure };
        Ok((Arc::new(client), ClientThreads(Some(runtime))))
    }

    pub(super) fn locate(self: &Arc<Self>, url: &Path) -> Outcome<Location> {
        let (bucket, key) = split_url(url)
            .filter(|(bucket, _)| !bucket.1.is_empty())
            .ok_or_else(Failure::not_found)?;
        let key = Key::parse(key).map_err(|_| {
            Failure::other(
                "a key cannot have two slashes in a row, . or .. as a name, or a control character",
            )
        })?;
        let store = self.store(&bucket, false).map_err(|failure| self.fail(url, failure))?;
        Ok(Location { client: self.clone(), url: url.into(), bucket, key, store })
    }

    fn store(&self, bucket: &BucketName, is_for_parts: bool) -> Outcome<Arc<dyn Store>> {
        let (stores, key) = (&mut *self.stores.lock(), (bucket.clone(), is_for_parts));
        if !stores.contains_key(&key) {
            let store = self.options.connect(bucket, is_for_parts);
            stores.insert(key.clone(), store.map_err(|error| Failure::new(&error, &self.secrets))?);
        }
        Ok(stores[&key].clone())
    }

    /// Records a failure that ends the job.
    pub(super) fn fail(&self, url: &Path, failure: Failure) -> Failure {
        _ = self.failure.set((url.to_owned(), failure.clone()));
        failure
    }

    pub(super) fn failure(&self) -> Option<&(PathBuf, Failure)> {
        self.failure.get()
    }

    /// Fails if waiting is pointless, because a request has failed for good or the rank has left its job.
    pub(super) fn check(&self) -> Outcome<()> {
        self.failure.get().map_or(Ok(()), |(_, failure)| Err(failure.clone()))?;
        self.ranks
            .iter()
            .try_for_each(|ranks| ranks.check().map_err(|error| Failure::other(error.to_string())))
    }

    pub(super) fn start<T: Send + Sync + 'static>(
        &self,
        work: impl Future<Output = Outcome<T>> + Send + 'static,
    ) -> Pending<T> {
        let outcome = Arc::new((OnceLock::new(), Mutex::new(()), Condvar::new()));
        let shared = outcome.clone();
        let task = self.runtime.spawn(async move {
            // `object_store` panics on an endpoint or a key that does not fit in a request.
            let unusable = |_| {
                Err(Failure::other(
                    "no request can be made from these settings: check the endpoint and the keys",
                ))
            };
            _ = shared.0.set(AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(unusable));
            let _guard = shared.1.lock();
            shared.2.notify_all();
        });
        Pending { outcome, task: task.abort_handle() }
    }

    pub(super) fn wait<'a, T>(&self, pending: &'a Pending<T>) -> Outcome<&'a T> {
        pending.wait_while(|| self.check())
    }

    pub(super) fn run<T: Send + Sync + Clone + 'static>(
        &self,
        work: impl Future<Output = Outcome<T>> + Send + 'static,
    ) -> Outcome<T> {
        self.check()?;
        self.wait(&self.start(work)).cloned()
    }

    /// Runs work that must be done even after a failure, for at most `time`.
    pub(super) fn run_for<T: Send + Sync + Clone + 'static>(
        &self,
        time: Duration,
        work: impl Future<Output = Outcome<T>> + Send + 'static,
    ) -> Outcome<T> {
        let start = Instant::now();
        let is_in_time = || {
            (start.elapsed() < time)
                .then_some(())
                .ok_or_else(|| Failure::other("the store is too slow"))
        };
        self.start(work).wait_while(is_in_time).cloned()
    }
}

impl<T> Pending<T> {
    fn wait_while(&self, check: impl Fn() -> Outcome<()>) -> Outcome<&T> {
        let (outcome, lock, done) = &*self.outcome;
        let mut guard = lock.lock();
        loop {
            match outcome.get() {
                Some(outcome) => return outcome.as_ref().map_err(Failure::clone),
                None => check()?,
            }
            done.wait_for(&mut guard, CHECK_INTERVAL);
        }
    }
}

impl Location {
    pub(super) fn join(&self, name: &str) -> Outcome<Location> {
        self.client.locate(&self.url.join(name))
    }

    /// The same place, with the longer timeouts that an upload needs.
    pub(super) fn for_parts(&self) -> Outcome<Location> {
        Ok(Location { store: self.client.store(&self.bucket, true)?, ..self.clone() })
    }

    /// Records a failure as the job's, unless it only says that this place is missing or forbidden.
    pub(super) fn fail_unless_absent(&self, failure: Failure) -> Failure {
        match failure.kind {
            ErrorKind::Other => self.client.fail(&self.url, failure),
            _ => failure,
        }
    }

    /// Makes a request that is safe to repeat.
    pub(super) async fn request<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        send: impl Fn(Arc<dyn Store>, Key) -> F,
    ) -> Outcome<T> {
        let (start, mut attempts) = (Instant::now(), 0);
        loop {
            let outcome = send(self.store.clone(), self.key.clone()).await;
            attempts += 1;
            match outcome.map_err(|error| Failure::new(&error, &self.client.secrets)) {
                Err(Failure { kind: ErrorKind::Other, .. })
                    if attempts < MAX_ATTEMPTS && start.elapsed() < QUICK_FAILURE => {}
                outcome => return outcome,
            }
        }
    }
}
