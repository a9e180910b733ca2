//! The two threads behind a communicator.
//!
//! The driver runs the protocol and the transport. It never allocates, frees or waits for device
//! memory, so it can always abort. The staging thread does all that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gpushuffle_memory::Context;
use parking_lot::Mutex;

use crate::exchange::Status;
use crate::protocol::message::{ExchangeKey, Message};
use crate::protocol::{Input, Output, Protocol};
use crate::staging::{self, Task};
use crate::transport::{Direction, Transport, TransportCall};
use crate::{Error, Rank, Result, Traffic};

/// The least and the most time between polls of a posted group. Within these, the interval is the
/// time since the post, divided by `POLLS_PER_AGE`.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_micros(10), Duration::from_millis(1));
const POLLS_PER_AGE: u32 = 64;
/// The staging thread reports after this many tasks, so that the first need not wait for the last.
const TASKS_PER_BATCH: usize = 16;
const INPUTS_PER_BATCH: usize = 4096;

/// Carries control messages. Sending never blocks, and dropping it delivers what was sent.
pub(crate) trait Links: Send {
    fn send(&mut self, to: Rank, message: Message);
}

/// Puts control messages straight into the input queues of ranks that are threads.
pub(crate) struct InProcessLinks {
    pub(crate) own: Rank,
    pub(crate) inputs: Vec<Sender<Input>>,
}

impl Links for InProcessLinks {
    fn send(&mut self, to: Rank, message: Message) {
        _ = self.inputs[to.index()].send(Input::Message(self.own, message));
    }
}

/// What the driver publishes to the communicator's callers.
#[derive(Default)]
pub(crate) struct PublishedState {
    pub(crate) exchanges: BTreeMap<ExchangeKey, Arc<Status>>,
    pub(crate) traffic: Vec<Traffic>,
    pub(crate) end: Option<Error>,
}

/// The fields drop in this order, so the transport stops before the protocol's memory is freed.
pub(crate) struct Driver {
    transport: Option<Box<dyn Transport>>,
    protocol: Protocol,
    links: Box<dyn Links>,
    tasks: Sender<Task>,
    published: Arc<Mutex<PublishedState>>,
    posted: Option<(Instant, Vec<TransportCall>)>,
}

impl Driver {
    /// Returns the driver's thread, which ends after [`Input::Close`], and the staging thread.
    pub(crate) fn start(
        context: &Context,
        protocol: Protocol,
        (links, transport): (Box<dyn Links>, Box<dyn Transport>),
        (to_driver, inputs): (Sender<Input>, Receiver<Input>),
        published: Arc<Mutex<PublishedState>>,
    ) -> Result<[JoinHandle<()>; 2]> {
        let (tasks, queued) = channel();
        let context = context.clone();
        let staging =
            spawn("gpushuffle-stage", move || run_staging(&context, &queued, &to_driver))?;
        let driver =
            Driver { transport: Some(transport), protocol, links, tasks, published, posted: None };
        Ok([spawn("gpushuffle-comm", move || driver.run(inputs))?, staging])
    }

    /// `inputs` drops before `self`. So opening an exchange either finds the queue closed, or comes
    /// early enough for the driver's drop to fail it.
    fn run(mut self, inputs: Receiver<Input>) {
        let (start, interval) = (Instant::now(), self.protocol.tick_interval());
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
                self.protocol.handle(input);
            }
            self.poll_transport();
            if Instant::now() >= next_tick {
                self.protocol.handle(Input::Tick(start.elapsed()));
                next_tick = Instant::now() + interval;
            }
            while let Some(output) = self.protocol.poll() {
                self.act_on(output);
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
                count_traffic(&mut self.published.lock().traffic, group, since.elapsed());
                Input::Transferred
            }
            Err((peer, error)) => Input::TransportFailed(peer, error),
        };
        self.posted = None;
        self.protocol.handle(input);
    }

    fn act_on(&mut self, output: Output) {
        match output {
            Output::Message(to, message) => self.links.send(to, message),
            Output::Task(task) => _ = self.tasks.send(task),
            Output::Post(group) => {
                // SAFETY: the protocol posts only device memory whose staging has been waited for.
                // It keeps that until `Input::Transferred`, or until `Output::Abort` has dropped
                // the transport.
                let outcome = self.transport.as_mut().map(|t| unsafe { t.post(group.clone()) });
                match outcome {
                    Some(Err((peer, error))) => {
                        self.protocol.handle(Input::TransportFailed(peer, error))
                    }
                    _ => self.posted = Some((Instant::now(), group)),
                }
            }
            Output::Abort(error) => {
                log::info!("the communicator has ended: {error}");
                self.published.lock().end = Some(error);
                (self.transport, self.posted) = (None, None);
            }
            Output::Sent(key) => {
                if let Some(status) = self.published.lock().exchanges.get(&key).cloned() {
                    // Counted after the parcel is freed, since a caller may be waiting for memory.
                    self.after_queued_tasks(move || status.count_sent());
                }
            }
            Output::Resolved(key, outcome) => {
                if let Err(error) = &outcome {
                    log::warn!("an exchange has failed: {error}");
                }
                let status = self.published.lock().exchanges.remove(&key);
                self.after_queued_tasks(move || _ = status.map(|status| status.resolve(outcome)));
            }
        }
    }

    /// Runs `action` on the staging thread, or here if that has ended.
    fn after_queued_tasks(&self, action: impl FnOnce() + Send + 'static) {
        _ = self.tasks.send(Task::Discard(Box::new(OnDrop(Some(action)))));
    }
}

impl Drop for Driver {
    /// Fails the remaining exchanges, so that no caller waits for ever, even after a panic.
    fn drop(&mut self) {
        let published = &mut *self.published.lock();
        let error = published.end.get_or_insert_with(has_ended);
        std::mem::take(&mut published.exchanges)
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

fn run_staging(context: &Context, tasks: &Receiver<Task>, to_driver: &Sender<Input>) {
    let fail = |error| _ = to_driver.send(Input::TransportFailed(None, error));
    let _on_panic = OnDrop(Some(|| fail(Error::transport("the staging thread has ended"))));
    while let Ok(first) = tasks.recv() {
        let batch = [first].into_iter().chain(tasks.try_iter()).take(TASKS_PER_BATCH);
        match staging::run(context, batch) {
            (outcomes, Ok(())) => {
                outcomes.into_iter().for_each(|outcome| _ = to_driver.send(Input::Staged(outcome)))
            }
            (_outcomes, Err(error)) => fail(error.into()),
        }
    }
}

fn count_traffic(traffic: &mut [Traffic], group: &[TransportCall], time: Duration) {
    let mut seen = Vec::new();
    for &TransportCall { direction, peer, len, .. } in group {
        let pair = &mut traffic[peer.index()];
        let (bytes, busy) = match direction {
            Direction::Send => (&mut pair.bytes_sent, &mut pair.time_sending),
            Direction::Receive => (&mut pair.bytes_received, &mut pair.time_receiving),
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
