//! The communicator: one rank's handle on a job, which opens exchanges and owns the threads.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use gpushuffle_memory::Context;
use parking_lot::Mutex;

use crate::driver::{self, Driver, InProcessLinks, Links, PublishedState};
use crate::exchange::Status;
use crate::protocol::message::{Channel, ExchangeKey, Terms};
use crate::protocol::{Input, Protocol, Settings};
use crate::scope::JobScope;
use crate::transport::Transport;
use crate::transport::in_process::InProcess;
use crate::{CommunicatorOptions, Error, Exchange, Rank, Result, TransportKind, staging};

/// One rank of a job. See the [crate's example](crate), and [`CommunicatorOptions`] for processes.
///
/// Clones are the same rank, and any threads may use them. The rank leaves the job when the last
/// clone and the last exchange are dropped.
#[derive(Clone)]
pub struct Communicator(Arc<Inner>);

struct Inner {
    context: Context,
    info: JobInfo,
    inputs: Sender<Input>,
    published: Arc<Mutex<PublishedState>>,
    /// How many exchanges have been reserved on each channel.
    generations: Mutex<BTreeMap<Channel, u64>>,
    threads: Vec<JoinHandle<()>>,
}

/// What is fixed once the ranks have joined.
pub(crate) struct JobInfo {
    pub(crate) rank: Rank,
    pub(crate) size: usize,
    pub(crate) timeout: Duration,
    pub(crate) transport: TransportKind,
    pub(crate) least_capacity: Option<usize>,
    pub(crate) why_not_nccl: Option<String>,
}

/// What has moved between this rank and one other.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Traffic {
    /// The other rank.
    pub peer: Rank,
    /// The bytes sent to it, without control messages.
    pub bytes_sent: u64,
    /// The bytes received from it.
    pub bytes_received: u64,
    /// The time in rounds that sent to it.
    pub time_sending: Duration,
    /// The time in rounds that received from it.
    pub time_receiving: Duration,
}

impl Traffic {
    /// The bytes sent for each second of sending.
    pub fn send_bandwidth(&self) -> f64 {
        self.bytes_sent as f64 / self.time_sending.as_secs_f64().max(f64::MIN_POSITIVE)
    }

    /// The bytes received for each second of receiving.
    pub fn receive_bandwidth(&self) -> f64 {
        self.bytes_received as f64 / self.time_receiving.as_secs_f64().max(f64::MIN_POSITIVE)
    }
}

impl Communicator {
    /// A job whose ranks are threads of this process, one for each context. They must be all on the
    /// CPU or all on GPUs.
    pub fn in_process(contexts: &[Context]) -> Result<Vec<Self>> {
        if contexts.windows(2).any(|pair| pair[0].device().is_cpu() != pair[1].device().is_cpu()) {
            return Err(Error::invalid(
                "ranks in one process must be all on the CPU or all on GPUs",
            ));
        }
        let (size, timeout) = (contexts.len(), CommunicatorOptions::DEFAULT_TIMEOUT);
        let least_capacity = contexts.iter().filter_map(Context::device_capacity).min();
        let (senders, receivers): (Vec<_>, Vec<_>) = contexts.iter().map(|_| channel()).unzip();
        let transports = InProcess::connect(contexts.iter().map(Context::device))?;
        let start = |((rank, context), (transport, inputs)): ((Rank, &Context), _)| {
            let info = JobInfo {
                rank,
                size,
                timeout,
                transport: TransportKind::InProcess,
                least_capacity,
                why_not_nccl: None,
            };
            let links = Box::new(InProcessLinks { own: rank, inputs: senders.clone() });
            let settings = staging::settings(context, rank, size, timeout)?;
            let channel = (senders[rank.index()].clone(), inputs);
            Self::start(context, info, settings, (links, Box::new(transport)), channel)
        };
        Rank::all(size)
            .zip(contexts)
            .zip(transports.into_iter().zip(receivers))
            .map(start)
            .collect()
    }

    pub(crate) fn start(
        context: &Context,
        info: JobInfo,
        settings: Settings,
        connections: (Box<dyn Links>, Box<dyn Transport>),
        channel: (Sender<Input>, Receiver<Input>),
    ) -> Result<Self> {
        let (zero, inputs) = (Duration::ZERO, channel.0.clone());
        let idle = |peer| Traffic {
            peer,
            bytes_sent: 0,
            bytes_received: 0,
            time_sending: zero,
            time_receiving: zero,
        };
        let published = Arc::new(Mutex::new(PublishedState {
            traffic: Rank::all(info.size).map(idle).collect(),
            ..PublishedState::default()
        }));
        let threads = Driver::start(
            context,
            Protocol::new(settings),
            connections,
            channel,
            published.clone(),
        )?
        .into();
        log::info!("rank {} of {} has joined, over {}", info.rank, info.size, info.transport);
        let (context, generations) = (context.clone(), Mutex::default());
        Ok(Communicator(Arc::new(Inner { context, info, inputs, published, generations, threads })))
    }

    /// This rank's number.
    pub fn rank(&self) -> Rank {
        self.0.info.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.0.info.size
    }

    /// The context that this rank sends from and receives into.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The transport that moves the payload.
    pub fn transport(&self) -> TransportKind {
        self.0.info.transport
    }

    /// Why the transport is TCP, if no transport was chosen and NCCL could not be used.
    pub fn why_not_nccl(&self) -> Option<&str> {
        self.0.info.why_not_nccl.as_deref()
    }

    /// How long a frozen rank can go unnoticed.
    pub fn timeout(&self) -> Duration {
        self.0.info.timeout
    }

    /// The least [`Context::device_capacity`] of any rank.
    pub fn least_capacity(&self) -> Option<usize> {
        self.0.info.least_capacity
    }

    /// What has moved between this rank and each other.
    pub fn traffic(&self) -> Vec<Traffic> {
        let all = &self.0.published.lock().traffic;
        all.iter().filter(|traffic| traffic.peer != self.rank()).copied().collect()
    }

    /// Fails if a rank has been lost or has left, after which no new exchange can work.
    pub fn check(&self) -> Result<()> {
        self.0.published.lock().end.clone().map_or(Ok(()), Err)
    }

    /// Leaves the job now, whatever clones and exchanges there are. It does not wait. Exchanges that
    /// are not complete fail on every rank, as do later ones.
    pub fn leave(&self) {
        self.input(Input::Close);
    }

    /// Opens an exchange, without waiting for the other ranks to.
    ///
    /// Exchanges of different ids may be opened in any order. An id can be used again at any time:
    /// each rank's first exchange of that id pairs with the others' first, and so on. `terms` are names
    /// and values that must be the same on every rank, or else the exchange fails on all.
    pub fn exchange(&self, id: u64, terms: impl IntoIterator<Item = (String, String)>) -> Exchange {
        let scope = JobScope::<Error>::across(self, id, 1, terms.into_iter().collect());
        scope.exchange(Vec::new()).expect("the scope is not local")
    }

    /// Takes a channel's next `count` generations. Each must be opened once, in any order.
    pub(crate) fn reserve(&self, channel: Channel, count: u64) -> Vec<Arc<Status>> {
        let mut generations = self.0.generations.lock();
        let next = generations.entry(channel).or_default();
        let first = std::mem::replace(next, next.checked_add(count).expect("too many exchanges"));
        (first..*next).map(|generation| Status::new(ExchangeKey { channel, generation })).collect()
    }

    pub(crate) fn open(&self, status: &Arc<Status>, terms: Terms) -> Exchange {
        self.0.published.lock().exchanges.insert(status.key, status.clone());
        if self.0.inputs.send(Input::Open(status.key, terms)).is_err() {
            status.resolve(self.check().and(Err(driver::has_ended())));
        }
        Exchange::new(self.clone(), status.clone())
    }

    /// Fails a reserved or open exchange on every rank where it is not complete.
    pub(crate) fn abandon(&self, status: &Status, error: Error) {
        self.input(Input::Abandon(status.key, error.clone()));
        status.resolve(Err(error));
    }

    pub(crate) fn input(&self, input: Input) {
        _ = self.0.inputs.send(input);
    }
}

#[cfg(test)]
impl Communicator {
    /// A rank without threads, whose inputs the simulator hands to its own [`Protocol`].
    pub(crate) fn simulated(context: &Context, rank: Rank, size: usize) -> (Self, Receiver<Input>) {
        let (timeout, transport) = (Duration::MAX, TransportKind::InProcess);
        let info =
            JobInfo { rank, size, timeout, transport, least_capacity: None, why_not_nccl: None };
        let ((inputs, receiver), (published, generations, threads)) =
            (channel(), Default::default());
        let inner =
            Inner { context: context.clone(), info, inputs, published, generations, threads };
        (Communicator(Arc::new(inner)), receiver)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        _ = self.inputs.send(Input::Close);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let JobInfo { rank, size, transport, .. } = self.0.info;
        write!(f, "Communicator(rank {rank} of {size}, over {transport})")
    }
}

#[cfg(test)]
mod tests {
    use gpushuffle_memory::Device;

    use super::*;

    fn rank_without_threads() -> (Communicator, Receiver<Input>) {
        let context = Context::builder(Device::cpu()).threads(1).build().unwrap();
        Communicator::simulated(&context, Rank::ROOT, 2)
    }

    #[test]
    fn a_scopes_failure_wins_over_a_completion_that_is_still_queued() {
        let (own, _inputs) = rank_without_threads();
        let scope = JobScope::across(&own, 0, 1, Vec::new());
        let exchange = scope.exchange(Vec::new()).unwrap();
        // The driver takes a complete exchange's status out, and the staging thread resolves it later.
        let (_, status) = own.0.published.lock().exchanges.pop_first().unwrap();
        scope.fail(Error::Cancelled { rank: Rank::ROOT });
        status.resolve(Ok(Vec::new()));
        assert!(matches!(exchange.check(), Err(Error::Cancelled { .. })));
    }

    /// A second handle on a generation would let safe code send on a trusted exchange.
    #[test]
    #[should_panic(expected = "too many exchanges")]
    fn generations_never_wrap_around() {
        let (own, _inputs) = rank_without_threads();
        own.reserve(Channel::Id(0), 1);
        own.reserve(Channel::Id(0), u64::MAX);
    }
}
