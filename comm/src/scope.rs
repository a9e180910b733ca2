//! The life cycle that the ranks of a job share: opening exchanges on agreed terms, telling the
//! others of a failure, keeping the first cause, and ending.
//!
//! A shuffle, a join and a job on files each run in a [`JobScope`]. Every rank makes the scope with
//! the same id and the same number of exchanges, and gets the exchanges from it in the same order.
//! The scope reserves them all at once, so the id stays in step on all ranks however early one fails.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::exchange::Status;
use crate::protocol::message::{Channel, Terms};
use crate::{Communicator, Error, Exchange, Rank};

/// The name of the term that [`JobScope::trusted_exchange`] adds. No other exchange can give it.
const TRUSTED_CONTENT: &str = "the layout of the packed rows";

/// An error that can end a job.
pub trait Cause: Clone + Display {
    /// The error that other ranks should get, where its kind matters: a lack of memory, a cancel, or
    /// another rank's failure. With `None` they get [`Error::PeerFailed`] with its text.
    fn for_other_ranks(&self) -> Option<Error>;
}

impl Cause for Error {
    fn for_other_ranks(&self) -> Option<Error> {
        Some(self.clone())
    }
}

/// One rank's side of a job. Failing it fails all of its exchanges, opened or not, on every rank.
pub struct JobScope<E> {
    /// None if the job has no other ranks.
    exchanges: Option<Arc<ReservedExchanges>>,
    first_cause: Mutex<Option<E>>,
}

/// A scope's exchanges, which it shares with the scopes nested in it.
struct ReservedExchanges {
    communicator: Communicator,
    reserved: Vec<Arc<Status>>,
    /// Indices into `reserved`.
    unopened: Mutex<Range<usize>>,
    terms: Terms,
}

impl<E: Cause> JobScope<E> {
    /// A job without other ranks. It opens no exchange.
    pub fn local() -> Self {
        JobScope { exchanges: None, first_cause: Mutex::new(None) }
    }

    /// A job with up to `exchanges` exchanges under `id`. Each checks that all ranks gave the same `terms`.
    pub fn across(communicator: &Communicator, id: u64, exchanges: u64, terms: Terms) -> Self {
        let reserved = communicator.reserve(Channel::Id(id), exchanges);
        let (communicator, unopened) = (communicator.clone(), Mutex::new(0..reserved.len()));
        let exchanges = ReservedExchanges { communicator, reserved, unopened, terms };
        JobScope { exchanges: Some(Arc::new(exchanges)), ..Self::local() }
    }

    /// The scope of a part of the job that has its own error type. Its failure fails the whole job.
    pub fn nested<F>(&self) -> JobScope<F> {
        JobScope { exchanges: self.exchanges.clone(), first_cause: Mutex::new(None) }
    }

    /// None in a [local](JobScope::local) job.
    pub fn communicator(&self) -> Option<&Communicator> {
        self.exchanges.as_ref().map(|all| &all.communicator)
    }

    /// This rank's number.
    pub fn rank(&self) -> Rank {
        self.communicator().map_or(Rank::ROOT, Communicator::rank)
    }

    /// How many ranks the job has.
    pub fn size(&self) -> usize {
        self.communicator().map_or(1, Communicator::size)
    }

    /// Opens the next exchange, with further terms of its own. None in a local job.
    ///
    /// # Panics
    /// If all the reserved exchanges have been opened.
    pub fn exchange(&self, terms: Terms) -> Option<Exchange> {
        Some(self.exchanges.as_ref()?.open_next(terms, None))
    }

    /// As [`JobScope::exchange`], but it pairs only with exchanges that were opened this way with the
    /// same `content`. So a receiver may trust what arrives to be that.
    ///
    /// # Safety
    /// Every parcel that is sent on it must be what `content` describes.
    pub unsafe fn trusted_exchange(&self, terms: Terms, content: String) -> Option<Exchange> {
        Some(self.exchanges.as_ref()?.open_next(terms, Some(content)))
    }

    /// Finishes the remaining exchanges without parcels, since this rank will not use them.
    pub fn release_unopened(&self) {
        for all in self.exchanges.iter() {
            for index in std::mem::take(&mut *all.unopened.lock()) {
                all.open(index, Vec::new(), None).detach();
            }
        }
    }

    /// Fails with the first cause, if the job has failed on this rank.
    pub fn check(&self) -> Result<(), E> {
        self.first_cause.lock().clone().map_or(Ok(()), Err)
    }

    /// Ends the job, here and on every rank that is not complete. Returns the first cause, which
    /// is `error` unless the job had ended already.
    pub fn fail(&self, error: E) -> E {
        let for_others = error.for_other_ranks().unwrap_or_else(|| self.failed_here(&error));
        self.fail_as(error, for_others)
    }

    /// As [`JobScope::fail`], but the other ranks get `for_others` instead of `error`.
    pub fn fail_as(&self, error: E, for_others: Error) -> E {
        // The lock is held throughout, so that the cause that is kept is the one that is sent.
        let mut first_cause = self.first_cause.lock();
        if let (None, Some(all)) = (&*first_cause, &self.exchanges) {
            all.reserved
                .iter()
                .for_each(|status| all.communicator.abandon(status, for_others.clone()));
        }
        first_cause.get_or_insert(error).clone()
    }

    /// The error that names this rank and the reason.
    pub fn failed_here(&self, reason: impl Display) -> Error {
        Error::PeerFailed { rank: self.rank(), message: reason.to_string() }
    }
}

impl ReservedExchanges {
    fn open_next(&self, terms: Terms, trusted_content: Option<String>) -> Exchange {
        let next = self.unopened.lock().next();
        self.open(next.expect("the scope has reserved enough exchanges"), terms, trusted_content)
    }

    fn open(&self, index: usize, own_terms: Terms, trusted_content: Option<String>) -> Exchange {
        let mut terms = [&self.terms[..], &own_terms].concat();
        for (name, _) in terms.iter_mut().filter(|(name, _)| name == TRUSTED_CONTENT) {
            *name = format!("the caller's {name:?}");
        }
        terms.extend(trusted_content.map(|content| (TRUSTED_CONTENT.to_owned(), content)));
        self.communicator.open(&self.reserved[index], terms)
    }
}

/// Fails the exchanges that this rank never opened, since other ranks may be waiting in them.
impl Drop for ReservedExchanges {
    fn drop(&mut self) {
        for index in self.unopened.get_mut().clone() {
            let (rank, message) =
                (self.communicator.rank(), "it dropped its side of the job".into());
            self.communicator.abandon(&self.reserved[index], Error::PeerFailed { rank, message });
            // The protocol forgets an exchange only once it has been opened.
            drop(self.open(index, Vec::new(), None));
        }
    }
}
