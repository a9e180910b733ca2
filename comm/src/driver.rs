//! The two threads behind a communicator.
//!
//! The driver runs the protocol and the transport. It never allocates, frees or waits for device
//! memory, so it can always abort. The stager does all that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gpushuffle_memory::Context;
use parking_lot::Mutex;

use crate::exchange::Status;
use crate::protocol::message::{Key, Message};
use crate::protocol::{Input, Machine, Output};
use crate::staging::{self, Job};
use crate::transport::{Direction, Operation, Transport};
use crate::{Error, Rank, Result, Traffic};

/// How often a posted group is polled. A long one is polled less, down to a share of its age.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_micros(10), Duration::from_millis(1));
const POLLS_PER_AGE: u32 = 64;
/// The stager reports after this many jobs, so that the first need not wait for the last.
const JOBS_PER_BATCH: usize = 16;
const INPUTS_PER_BATCH: usize = 4096;

/// Carries control messages. Sending never blocks, and dropping it delivers what was sent.
pub(crate) trait Links: Send {
    fn send(&mut self, to: Rank, message: Message);
}

/// The links of ranks that are threads.
pub(crate) struct Mailboxes {
    pub(crate) own: Rank,
    pub(crate) inputs: Vec<Sender<Input>>,
}

impl Links for Mailboxes {
    fn send(&mut self, to: Rank, message: Message) {
        _ = self.inputs[to.index()].send(Input::Message(self.own, message));
    }
}

/// What the driver tells the communicator's callers.
#[derive(Default)]
pub(crate) struct Board {
    pub(crate) exchanges: BTreeMap<Key, Arc<Status>>,
    pub(crate) traffic: Vec<Traffic>,
    pub(crate) end: Option<Error>,
}

/// The fields drop in this order, so the transport stops before the machine's memory is freed.
pub(crate) struct Driver {
    transport: Option<Box<dyn Transport>>,
    machine: Machine,
    links: Box<dyn Links>,
    jobs: Sender<Job>,
    board: Arc<Mutex<Board>>,
    posted: Option<(Instant, Vec<Operation>)>,
}

impl Driver {
    /// Returns the driver's thread, which ends after [`Input::Close`], and then the stager's.
    pub(crate) fn start(
        context: &Context,
        machine: Machine,
        (links, transport): (Box<dyn Links>, Box<dyn Transport>),
        (report, inputs): (Sender<Input>, Receiver<Input>),
        board: Arc<Mutex<Board>>,
    ) -> Result<[JoinHandle<()>; 2]> {
        let (jobs, queued) = channel();
        let context = context.clone();
        let stager = spawn("gpushuffle-stage", move || stage(&context, &queued, &report))?;
        let driver =
            Driver { transport: Some(transport), machine, links, jobs, board, posted: None };
        Ok([spawn("gpushuffle-comm", move || driver.run(inputs))?, stager])
    }

    /// `inputs` drops before `self`, so an exchange is either refused or failed by the driver's drop.
    fn run(mut self, inputs: Receiver<Input>) {
        let (start, interval) = (Instant::now(), self.machine.tick_interval());
        let (mut next_tick, mut is_closed) = (start, false);
        while !is_closed {
            let wait = match &self.posted {
                Some((since, _)) => {
                    (since.elapsed() / POLLS_PER_AGE).clamp(POLL_INTERVALS.0, POLL_INTERVALS.1)
                }
                None => next_tick.saturating_duration_since(Instant::now()),
            };
            let batch = inputs.recv_timeout(wait).into_iter().chain(inputs.try_iter());
            for input in batch.take(INPUTS_PER_BATCH) {
                is_closed |= matches!(input, Input::Close);
                self.machine.handle(input);
            }
            self.poll_transport();
            if Instant::now() >= next_tick {
                self.machine.handle(Input::Tick(start.elapsed()));
                next_tick = Instant::now() + interval;
            }
            while let Some(output) = self.machine.poll() {
                self.act(output);
            }
        }
    }

    fn poll_transport(&mut self) {
        let (Some(transport), Some((since, group))) = (&mut self.transport, &self.posted) else {
            return;
        };
        let input = match transport.poll() {
            Ok(false) => return,
            Ok(true) => {
                count(&mut self.board.lock().traffic, group, since.elapsed());
                Input::Transferred
            }
            Err((peer, error)) => Input::TransportFailed(peer, error),
        };
        self.posted = None;
        self.machine.handle(input);
    }

    fn act(&mut self, output: Output) {
        match output {
            Output::Message(to, message) => self.links.send(to, message),
            Output::Job(job) => _ = self.jobs.send(job),
            Output::Post(group) => {
                // SAFETY: the machine keeps the memory until it hears of the end, or has aborted.
                let outcome = self.transport.as_mut().map(|t| unsafe { t.post(group.clone()) });
                match outcome {
                    Some(Err((peer, error))) => {
                        self.machine.handle(Input::TransportFailed(peer, error))
                    }
                    _ => self.posted = Some((Instant::now(), group)),
                }
            }
            Output::Abort(error) => {
                log::info!("the communicator has ended: {error}");
                self.board.lock().end = Some(error);
                (self.transport, self.posted) = (None, None);
            }
            Output::Sent(key) => {
                if let Some(status) = self.board.lock().exchanges.get(&key).cloned() {
                    // Behind the job that frees the parcel, since a caller may be waiting for room.
                    _ = self
                        .jobs
                        .send(Job::Discard(Box::new(OnDrop(Some(move || status.count_sent())))));
                }
            }
            Output::Resolved(key, outcome) => {
                if let Err(error) = &outcome {
                    log::warn!("an exchange has failed: {error}");
                }
                let status = self.board.lock().exchanges.remove(&key);
                let resolve = move || {
                    status
                        .into_iter()
                        .zip([outcome])
                        .for_each(|(status, outcome)| status.resolve(outcome))
                };
                _ = self.jobs.send(Job::Discard(Box::new(OnDrop(Some(resolve)))));
            }
        }
    }
}

impl Drop for Driver {
    /// After a panic, nobody may be left waiting.
    fn drop(&mut self) {
        let board = &mut *self.board.lock();
        let error = board.end.get_or_insert_with(has_ended);
        std::mem::take(&mut board.exchanges)
            .into_values()
            .for_each(|status| status.resolve(Err(error.clone())));
    }
}

pub(crate) fn has_ended() -> Error {
    Error::transport("the communicator's thread has ended")
}

struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|action| action());
    }
}

fn stage(context: &Context, jobs: &Receiver<Job>, report: &Sender<Input>) {
    let _on_panic = OnDrop(Some(|| {
        _ = report.send(Input::TransportFailed(None, Error::transport("its thread has ended")))
    }));
    while let Ok(first) = jobs.recv() {
        let (outcomes, waited) =
            staging::run(context, [first].into_iter().chain(jobs.try_iter()).take(JOBS_PER_BATCH));
        match waited {
            Ok(()) => {
                outcomes.into_iter().for_each(|outcome| _ = report.send(Input::Staged(outcome)))
            }
            Err(error) => _ = report.send(Input::TransportFailed(None, error.into())),
        }
    }
}

fn count(traffic: &mut [Traffic], group: &[Operation], time: Duration) {
    let mut seen = Vec::new();
    for &Operation { direction, peer, len, .. } in group {
        let Traffic { bytes_sent, bytes_received, time_sending, time_receiving, .. } =
            &mut traffic[peer.index()];
        let (bytes, busy) = if direction == Direction::Send {
            (bytes_sent, time_sending)
        } else {
            (bytes_received, time_receiving)
        };
        *bytes += len as u64;
        if !seen.contains(&(peer, direction)) {
            seen.push((peer, direction));
            *busy += time;
        }
    }
}

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name(name.to_owned()).spawn(work);
    Ok(thread.map_err(|error| gpushuffle_memory::Error::Thread { message: error.to_string() })?)
}
