//! Grouped NCCL sends and receives, in non-blocking mode so that a lost peer can be aborted.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use gpushuffle_memory::internal::while_current;
use gpushuffle_memory::{Context, Device, Event, Stream};
use gpushuffle_nccl_sys::{Comm, Config, IN_PROGRESS, Nccl, SUCCESS, Status, UINT8, UniqueId};

use super::{Direction, Transport, TransportCall, TransportError, nccl_groups};
use crate::driver::spawn;
use crate::{Error, Rank, Result};

/// An abort may wait for the other ranks of its host to abort too, which a frozen one never does.
const ABORT_TIMEOUT: Duration = Duration::from_secs(3);

/// The NCCL that was found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NcclInfo {
    /// Major, minor and patch.
    pub version: (u32, u32, u32),
    /// The path or name that it was loaded from.
    pub path: PathBuf,
}

/// Loads NCCL. The error says where it was looked for.
pub fn nccl_info() -> Result<NcclInfo> {
    let nccl = load()?;
    let code = nccl.version() as u32;
    Ok(NcclInfo { version: (code / 10_000, code / 100 % 100, code % 100), path: nccl.path.clone() })
}

/// Starts NCCL's own rendezvous, and returns the id that the ranks connect with.
pub(crate) fn new_id() -> Result<Vec<u8>> {
    let (nccl, mut id) = (load()?, UniqueId([0; _]));
    // SAFETY: NCCL writes one `ncclUniqueId`, and `id` is a local of that layout.
    check(nccl, unsafe { (nccl.ncclGetUniqueId)(&mut id) })?;
    Ok(id.0.to_vec())
}

pub(crate) struct NcclTransport {
    nccl: &'static Nccl,
    comm: Comm,
    device: Device,
    stream: Stream,
    /// The round's groups that NCCL has not been given yet.
    waiting: std::vec::IntoIter<Vec<TransportCall>>,
    /// None while NCCL has yet to put the last of them on the stream.
    group_end: Option<Event>,
    /// Memory of the first transfers, which must outlive an abort of them.
    warm_up: Option<Arc<gpushuffle_memory::Buffer>>,
}

// SAFETY: only `comm` is not `Send`. NCCL lets any thread use a communicator, one at a time, and this
// type is its only owner and is not `Sync`.
unsafe impl Send for NcclTransport {}

impl NcclTransport {
    /// Returns once this rank has moved bytes to and from every other, since that makes connections.
    /// It gives up when `may_wait` fails.
    pub(crate) fn connect(
        context: &Context,
        id: &[u8],
        rank: Rank,
        size: usize,
        may_wait: &dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        const PIECE: usize = 16;
        let (nccl, device) = (load()?, context.device().clone());
        if std::env::var_os("NCCL_COMM_BLOCKING").is_some_and(|value| value == "1") {
            log::warn!("NCCL_COMM_BLOCKING=1 makes NCCL wait for a lost rank without a timeout");
        }
        let id =
            UniqueId(id.try_into().map_err(|_| Error::join("the NCCL id has the wrong size"))?);
        let memory = Arc::new(context.upload(PIECE * (size + 1), &[])?);
        context.stream().synchronize()?;
        let (stream, comm) = (device.new_stream()?, std::ptr::null_mut());
        let mut own = NcclTransport {
            nccl,
            comm,
            device,
            stream,
            waiting: Vec::new().into_iter(),
            group_end: None,
            warm_up: Some(memory.clone()),
        };
        // SAFETY: `own.comm` and the configuration are valid during the call. NCCL writes the first
        // and copies the second before it returns.
        let status = while_current(&own.device, || unsafe {
            (nccl.ncclCommInitRankConfig)(
                &mut own.comm,
                size as _,
                id,
                rank.0 as _,
                &mut Config::non_blocking(),
            )
        })?;
        check(nccl, status)?;
        own.wait(may_wait)?;

        let both_ways = |peer: Rank| {
            [(Direction::Send, size), (Direction::Receive, peer.index())].map(
                |(direction, piece)| TransportCall {
                    direction,
                    peer,
                    address: memory.address() + PIECE * piece,
                    len: PIECE,
                },
            )
        };
        let group = Rank::all(size).filter(|&peer| peer != rank).flat_map(both_ways).collect();
        // SAFETY: the ranges are within `memory`, whose upload has been waited for. `own.warm_up`
        // keeps it until the group is complete or the transport has been dropped.
        unsafe { own.post(group) }.map_err(|(_, error)| error)?;
        own.wait(may_wait)?;
        own.warm_up = None;
        // Before 2.26, a group that connects leaves NCCL with a pointer to thread-local storage.
        // `ncclCommGetAsyncError` does not clear it, but any call that checks readiness does.
        // SAFETY: only `drop` aborts `own.comm`, and the count is written to a temporary `c_int`.
        check(nccl, unsafe { (nccl.ncclCommCount)(own.comm, &mut 0) })?;
        Ok(own)
    }

    fn wait(&mut self, may_wait: &dyn Fn() -> Result<()>) -> Result<()> {
        while !self.is_complete()? {
            may_wait()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Gives NCCL each group as soon as it has put the one before on the stream.
    fn is_complete(&mut self) -> Result<bool> {
        loop {
            let mut state = SUCCESS;
            // SAFETY: only `drop` aborts `self.comm`, and the status is written to the local `state`.
            check(self.nccl, unsafe { (self.nccl.ncclCommGetAsyncError)(self.comm, &mut state) })?;
            check(self.nccl, state)?;
            if state != SUCCESS {
                return Ok(false);
            }
            let Some(group) = self.waiting.next() else { break };
            // SAFETY: `waiting` holds only calls from `post`, whose caller keeps their ranges until
            // this function returns true or the transport is dropped.
            unsafe { self.launch(&group)? };
        }
        let end = match &self.group_end {
            Some(end) => end,
            None => self.group_end.insert(self.stream.record()?),
        };
        Ok(end.is_complete()?)
    }

    /// # Safety
    /// The ranges must be device memory with no work pending, and stay allocated and otherwise
    /// unwritten until the stream has run the group or the transport is dropped.
    unsafe fn launch(&self, group: &[TransportCall]) -> Result<()> {
        let NcclTransport { nccl, comm, .. } = *self;
        let stream = self.stream.cuda_handle().expect("the device is a GPU");
        // SAFETY: `self` keeps the communicator and the stream alive, and the caller keeps each range
        // until the stream has run the group.
        let add = |&TransportCall { direction, peer, address, len }| unsafe {
            let status = match direction {
                Direction::Send => {
                    (nccl.ncclSend)(address as _, len, UINT8, peer.0 as _, comm, stream)
                }
                Direction::Receive => {
                    (nccl.ncclRecv)(address as _, len, UINT8, peer.0 as _, comm, stream)
                }
            };
            check(nccl, status)
        };
        // SAFETY: a group that has been started must be ended on the same thread. `ncclGroupEnd` runs
        // here even if adding a call fails.
        while_current(&self.device, || unsafe {
            check(nccl, (nccl.ncclGroupStart)())?;
            let added = group.iter().try_for_each(add);
            added.and(check(nccl, (nccl.ncclGroupEnd)()))
        })?
    }
}

impl Transport for NcclTransport {
    unsafe fn post(&mut self, group: Vec<TransportCall>) -> Result<(), TransportError> {
        (self.waiting, self.group_end) = (nccl_groups(group).into_iter(), None);
        self.poll().map(drop)
    }

    fn poll(&mut self) -> Result<bool, TransportError> {
        self.is_complete().map_err(|error| (None, error))
    }
}

impl Drop for NcclTransport {
    fn drop(&mut self) {
        if self.comm.is_null() {
            return;
        }
        let (nccl, comm, device) = (self.nccl, self.comm as usize, self.device.clone());
        let abort = move || {
            // SAFETY: the communicator must be live, and is freed by this. Nothing else uses it after
            // this drop, and `abort` runs once: on the new thread, or here if that cannot start.
            _ = while_current(&device, || unsafe { (nccl.ncclCommAbort)(comm as _) });
        };
        let ((alive, ended), on_thread) = (channel::<()>(), abort.clone());
        let thread = spawn("gpushuffle-abort", move || {
            on_thread();
            drop(alive);
        });
        match thread {
            Err(_) => abort(),
            Ok(thread) => match ended.recv_timeout(ABORT_TIMEOUT) {
                Err(RecvTimeoutError::Timeout) => {
                    log::warn!("NCCL's abort goes on in the background")
                }
                _ => _ = thread.join(),
            },
        }
        // An abort first makes NCCL's kernels end, so this returns even if the abort goes on.
        _ = self.stream.synchronize();
    }
}

fn load() -> Result<&'static Nccl> {
    Nccl::get().map_err(|message| Error::NoNccl { message: message.to_owned() })
}

fn check(nccl: &Nccl, status: Status) -> Result<()> {
    match status {
        SUCCESS | IN_PROGRESS => Ok(()),
        _ => Err(Error::Nccl { code: status, message: nccl.describe(status) }),
    }
}
