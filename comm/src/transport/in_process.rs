//! Ranks that are threads: a receiver copies from where its sender says.

use std::collections::VecDeque;
use std::sync::Arc;

use gpushuffle_memory::{Device, Event, Stream};
use parking_lot::Mutex;

use super::{Direction, Fault, Operation, Transport};
use crate::{Error, Rank, Result};

pub(crate) struct InProcess {
    rank: Rank,
    /// The sends that wait for their receives, as `[from][to]`.
    mail: Arc<Vec<Vec<Mailbox>>>,
    stream: Stream,
    /// Each rank's.
    devices: Arc<[Device]>,
    sends: Vec<Arc<Send>>,
    unmatched: Vec<Operation>,
    last_copy: Event,
}

type Mailbox = Mutex<VecDeque<Arc<Send>>>;

struct Send {
    operation: Operation,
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
        let mail = Arc::new(Vec::from_iter(
            (0..size).map(|_| (0..size).map(|_| Mutex::default()).collect()),
        ));
        let of_rank = |(rank, device): (Rank, &Device)| {
            let (stream, last_copy) = (device.new_stream()?, Event::complete());
            Ok(InProcess {
                rank,
                mail: mail.clone(),
                stream,
                devices: devices.clone(),
                sends: vec![],
                unmatched: vec![],
                last_copy,
            })
        };
        Rank::all(size).zip(devices.iter()).map(of_rank).collect()
    }

    fn copy(&mut self, send: &Send, receive: &Operation) -> Result<()> {
        let mut progress = send.progress.lock();
        if send.operation.len != receive.len || matches!(*progress, Progress::Aborted) {
            return Err(Error::transport("a send was aborted, or has another size"));
        }
        let from = (&self.devices[receive.peer.index()], send.operation.address);
        // SAFETY: both ends keep their memory until this event, or until their drop has waited.
        unsafe { self.stream.copy_from_peer(receive.address, from, receive.len)? };
        self.last_copy = self.stream.record().inspect_err(|_| _ = self.stream.synchronize())?;
        *progress = Progress::Copying(self.last_copy.clone());
        Ok(())
    }
}

impl Transport for InProcess {
    unsafe fn post(&mut self, group: Vec<Operation>) -> Result<(), Fault> {
        self.sends.clear();
        for operation in group {
            if operation.direction == Direction::Receive {
                self.unmatched.push(operation);
                continue;
            }
            let send = Arc::new(Send { operation, progress: Mutex::new(Progress::Waiting) });
            self.mail[self.rank.index()][operation.peer.index()].lock().push_back(send.clone());
            self.sends.push(send);
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<bool, Fault> {
        for receive in std::mem::take(&mut self.unmatched) {
            let is_next = self.unmatched.iter().all(|earlier| earlier.peer != receive.peer);
            let mailbox = &self.mail[receive.peer.index()][self.rank.index()];
            match is_next.then(|| mailbox.lock().pop_front()).flatten() {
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
