//! Forming a job by address: rank 0 listens, and the other ranks join it.

use std::ffi::c_void;
use std::time::Duration;

use gpushuffle::Rank;
use gpushuffle::comm::{CommunicatorOptions, Root, RootAddress};

use super::communicator::gsh_communicator;
use super::{TRANSPORTS, gsh_transport_kind};
use crate::boundary::{
    Exclusive, Handle, Poisonable, SizedIn, StringIn, bytes, call_into, call_on_into, free, handle,
    sized_struct,
};
use crate::bytes::gsh_bytes;
use crate::error::{Result, gsh_error, gsh_status};
use crate::memory::context::gsh_context;

/// Rank 0 of a job, listening for the other ranks. One thread at a time may use it.
pub struct gsh_root(Poisonable<Exclusive<Root>>);
handle!(gsh_root, Exclusive<Root>, "root");

/// The most ranks that a job can have.
pub const GSH_MAX_RANKS: usize = 4096;
const _: () = assert!(GSH_MAX_RANKS <= CommunicatorOptions::MAX_RANKS);

/// How a process starts or joins a job.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_communicator_options {
    /// The size of this struct.
    pub struct_size: usize,
    /// The network interface to listen on, by name or address. By default the root listens on
    /// loopback, and every other rank on the interface that reaches the root.
    pub interface: StringIn,
    /// How long a rank may be unresponsive before it counts as failed. The root's value applies to
    /// all ranks. The default is 60 s.
    pub timeout_ms: u64,
    /// How long to wait for the other ranks, and then for connections. The default is 120 s.
    pub join_timeout_ms: u64,
    /// The rank to join as. By default a process gets a free one when it joins.
    pub rank: u32,
    /// The transport. The root's value applies to all ranks.
    pub transport: gsh_transport_kind,
}
sized_struct!(gsh_communicator_options, first_size = 40);

pub(super) fn communicator_options(
    given: SizedIn<gsh_communicator_options>,
) -> Result<CommunicatorOptions> {
    let given = given.read_or_zeros()?;
    let mut options = CommunicatorOptions::new();
    if let Some(interface) = given.interface.optional_text("the interface")? {
        options = options.interface(interface);
    }
    if given.timeout_ms > 0 {
        options = options.timeout(Duration::from_millis(given.timeout_ms));
    }
    if given.join_timeout_ms > 0 {
        options = options.join_timeout(Duration::from_millis(given.join_timeout_ms));
    }
    if given.rank > 0 {
        options = options.rank(Rank(given.rank));
    }
    let transport = TRANSPORTS.value_of(given.transport)?;
    Ok(transport.into_iter().fold(options, CommunicatorOptions::transport))
}

/// Starts listening for a job of `size` ranks. `options` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_communicator_listen(
    size: usize,
    options: SizedIn<gsh_communicator_options>,
    out: Option<&mut *mut gsh_root>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_into(out, error, || {
        Ok(gsh_root::new(Exclusive::new(communicator_options(options)?.listen(size)?)))
    })
}

/// The address to pass to `gsh_communicator_join`. It contains a secret, so give it only to the
/// job's ranks.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_root_address(
    root: Option<&gsh_root>,
    out: Option<&mut *mut gsh_bytes>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(root, out, error, |root| Ok(gsh_bytes::new(root.lock()?.address().to_bytes())))
}

/// Waits for the other ranks to join. This consumes the root, even if they do not.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_root_accept(
    root: Option<&gsh_root>,
    context: Option<&gsh_context>,
    out: Option<&mut *mut gsh_communicator>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(root, out, error, |root| {
        let context = gsh_context::get(context)?;
        Ok(gsh_communicator::new(root.take()?.accept(context)?))
    })
}

/// Frees the handle, and stops listening.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_root_free(root: Option<Box<gsh_root>>) {
    free(root);
}

/// Joins the job at an address from `gsh_root_address`, and waits until all ranks have joined.
/// `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_communicator_join(
    context: Option<&gsh_context>,
    address: *const c_void,
    address_len: usize,
    options: SizedIn<gsh_communicator_options>,
    out: Option<&mut *mut gsh_communicator>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        // SAFETY: the header requires `address` to point to `address_len` bytes during the call.
        let address = unsafe { bytes(address, address_len, "address")? };
        let options = communicator_options(options)?;
        Ok(gsh_communicator::new(options.join(context, &RootAddress::from_bytes(address)?)?))
    })
}
