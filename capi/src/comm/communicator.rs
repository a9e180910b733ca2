//! One rank's handle on a job.

use gpushuffle::{Communicator, Rank};

use super::{TRANSPORTS, gsh_transport_kind};
use crate::boundary::{
    Handle, Poisonable, SizedOut, call, call_on, call_on_infallible, call_on_into, free, handle,
    sized_struct, slice_mut,
};
use crate::error::{gsh_error, gsh_status};
use crate::memory::context::gsh_context;
use crate::memory::limit_to_c;

/// One rank of a job. Thread-safe.
pub struct gsh_communicator(Poisonable<Communicator>);
handle!(gsh_communicator, Communicator, "communicator");

/// A communicator's rank, size and settings.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_communicator_info {
    /// The size of this struct.
    pub struct_size: usize,
    /// How many ranks there are.
    pub size: usize,
    /// This rank's number.
    pub rank: u32,
    /// The transport in use.
    pub transport: gsh_transport_kind,
    /// How long a rank may be unresponsive before it counts as failed.
    pub timeout_ms: u64,
    /// The smallest `device_capacity` of any rank's context, or `GSH_NO_LIMIT`.
    pub least_capacity: usize,
}
sized_struct!(gsh_communicator_info, first_size = 40);

/// The traffic between this rank and one peer.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_traffic {
    /// The size of this struct.
    pub struct_size: usize,
    /// The bytes sent to the peer, not counting control messages.
    pub bytes_sent: u64,
    /// The bytes received from the peer.
    pub bytes_received: u64,
    /// The time spent in rounds of transfers that sent to the peer.
    pub seconds_sending: f64,
    /// The time spent in rounds of transfers that received from the peer.
    pub seconds_receiving: f64,
}
sized_struct!(gsh_traffic, first_size = 40);

/// Makes a job whose ranks are threads of this process. `out` gets a communicator for each of the
/// `size` contexts, which must be all on the CPU or all on GPUs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_communicator_new_in_process(
    contexts: *const *const gsh_context,
    size: usize,
    out: *mut *mut gsh_communicator,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call(error, || {
        if size == 0 {
            return Err(gsh_error::invalid("a job has at least one rank"));
        }
        // SAFETY: the header requires `contexts` to point to `size` live handles, and `out` to have
        // room for as many.
        let (contexts, out) =
            unsafe { (gsh_context::get_all(contexts, size)?, slice_mut(out, size, "out")?) };
        let ranks = Communicator::in_process(&contexts)?;
        out.iter_mut().zip(ranks).for_each(|(out, rank)| *out = gsh_communicator::new(rank));
        Ok(())
    })
}

/// Describes the communicator.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_communicator_get_info(
    communicator: Option<&gsh_communicator>,
    out: SizedOut<gsh_communicator_info>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(communicator, out, error, |communicator| {
        Ok(gsh_communicator_info {
            struct_size: 0,
            size: communicator.size(),
            rank: communicator.rank().0,
            transport: TRANSPORTS.constant_of(Some(communicator.transport()))?,
            timeout_ms: communicator.timeout().as_millis() as u64,
            least_capacity: limit_to_c(communicator.least_capacity()),
        })
    })
}

/// A new handle on the context that this rank sends from and receives into.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_communicator_context(
    communicator: Option<&gsh_communicator>,
    out: Option<&mut *mut gsh_context>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(communicator, out, error, |rank| Ok(gsh_context::new(rank.context().clone())))
}

/// The traffic so far between this rank and `peer`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_communicator_traffic(
    communicator: Option<&gsh_communicator>,
    peer: u32,
    out: SizedOut<gsh_traffic>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(communicator, out, error, |communicator| {
        let (rank, size) = (communicator.rank(), communicator.size());
        let refuse = || gsh_error::invalid(format!("rank {rank} of {size} has no peer {peer}"));
        let traffic = communicator.traffic().into_iter().find(|traffic| traffic.peer == Rank(peer));
        let traffic = traffic.ok_or_else(refuse)?;
        Ok(gsh_traffic {
            struct_size: 0,
            bytes_sent: traffic.bytes_sent,
            bytes_received: traffic.bytes_received,
            seconds_sending: traffic.time_sending.as_secs_f64(),
            seconds_receiving: traffic.time_receiving.as_secs_f64(),
        })
    })
}

/// Fails if a rank has been lost or has left, after which no new exchange or shuffle can work.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_communicator_check(
    communicator: Option<&gsh_communicator>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(communicator, error, |communicator| Ok(communicator.check()?))
}

/// Leaves the job now, without waiting. Incomplete exchanges and shuffles fail on every rank.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_communicator_leave(
    communicator: Option<&gsh_communicator>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_infallible(communicator, error, |communicator| communicator.leave())
}

/// Frees the handle. The rank leaves the job once its shufflers and exchanges are freed too.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_communicator_free(communicator: Option<Box<gsh_communicator>>) {
    free(communicator);
}
