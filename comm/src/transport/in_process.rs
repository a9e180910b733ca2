//! The transport for ranks that are threads: a receiver copies straight from the sender's memory.

use std::collections::VecDeque;
use std::sync::Arc;

use gpushuffle_memory::{Device, Event, Stream};
use parking_lot::Mutex;

use super::{Direction, Transport, TransportCall, TransportError};
use crate::{Error, Rank, Result};

pub(crate) struct InProcess {
    rank: Rank,
    /// The sends that wait for their receives, as `[from][to]`.
    send_queues: Arc<Vec<Vec<SendQueue>>>,
    stream: Stream,
    /// By rank.
    devices: Arc<[Device]>,
    sends: Vec<Arc<PostedSend>>,
    unmatched: Vec<TransportCall>,
    last_copy: Event,
}

type SendQueue = Mutex<VecDeque<Arc<PostedSend>>>;

struct PostedSend {
    call: TransportCall,
    progress: Mutex<Progress>,
}

enum Progress {
    Waiting,
    Copying(Event),
    Aborted,
}

impl InProcess {
    pub(crate) fn connect<'a>(
        devices: impl ExactSizeIterator<Item = &'a Device>,
    ) -> Result<Vec<Self>> {
        let devices = Arc::<[Device]>::from_iter(devices.cloned());
        let size = devices.len();
        let send_queues = Arc::new(Vec::from_iter(
            (0..size).map(|_| (0..size).map(|_| Mutex::default()).collect()),
        ));
        let of_rank = |(rank, device): (Rank, &Device)| {
            let (stream, last_copy) = (device.new_stream()?, Event::complete());
            Ok(InProcess {
                rank,
                send_queues: send_queues.clone(),
                stream,
                devices: devices.clone(),
                sends: vec![],
                unmatched: vec![],
                last_copy,
            })
        };
        Rank::all(size).zip(devices.iter()).map(of_rank).collect()
    }

    fn copy(&mut self, send: &PostedSend, receive: &TransportCall) -> Result<()> {
        let mut progress = send.progress.lock();
        if send.call.len != receive.len || matches!(*progress, Progress::Aborted) {
            return Err(Error::transport(
                "the peer aborted its send, or the send and the receive differ in size",
            ));
        }
        let from = (&self.devices[receive.peer.index()], send.call.address);
        // SAFETY: the ranges have equal lengths, and by the contract of `post` they are device memory
        // that stays allocated until its rank's group is complete or its transport is dropped. The
        // send is not aborted, and both of those wait for the event that is stored below.
        unsafe { self.stream.copy_from_peer(receive.address, from, receive.len)? };
        self.last_copy = self.stream.record().inspect_err(|_| _ = self.stream.synchronize())?;
        *progress = Progress::Copying(self.last_copy.clone());
        Ok(())
    }
}

impl Transport for InProcess {
    unsafe fn post(&mut self, group: Vec<TransportCall>) -> Result<(), TransportError> {
        self.sends.clear();
        for call in group {
            if call.direction == Direction::Receive {
                self.unmatched.push(call);
                continue;
            }
            let send = Arc::new(PostedSend { call, progress: Mutex::new(Progress::Waiting) });
            self.send_queues[self.rank.index()][call.peer.index()].lock().push_back(send.clone());
            self.sends.push(send);
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<bool, TransportError> {
        for receive in std::mem::take(&mut self.unmatched) {
            let is_next = self.unmatched.iter().all(|earlier| earlier.peer != receive.peer);
            let queue = &self.send_queues[receive.peer.index()][self.rank.index()];
            match is_next.then(|| queue.lock().pop_front()).flatten() {
                Some(send) => {
                    self.copy(&send, &receive).map_err(|error| (Some(receive.peer), error))?
                }
                None => self.unmatched.push(receive),
            }
        }
        let is_complete = |event: &Event| event.is_complete().map_err(|error| (None, error.into()));
        while let Some(send) = self.sends.last() {
            match send.progress.try_lock().as_deref() {
                Some(Progress::Copying(event)) if is_complete(event)? => {}
                _ => return Ok(false),
            }
            self.sends.pop();
        }
        Ok(self.unmatched.is_empty() && is_complete(&self.last_copy)?)
    }
}

impl Drop for InProcess {
    fn drop(&mut self) {
        for send in &self.sends {
            match &mut *send.progress.lock() {
                Progress::Copying(event) => _ = event.synchronize(),
                waiting => *waiting = Progress::Aborted,
            }
        }
        _ = self.last_copy.synchronize();
    }
}
