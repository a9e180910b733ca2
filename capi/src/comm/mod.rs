//! Communicators, the ways to join one, and the collectives and exchanges that run on it.

pub mod communicator;
pub mod join;
pub mod launch;
pub mod collectives;
pub mod exchange;
pub mod parcels;

use gpushuffle::comm::{TransportKind, nccl_info};

use crate::boundary::{Constants, call, required};
use crate::bytes::gsh_bytes;
use crate::error::{gsh_error, gsh_status};

/// The transport that carries data between ranks.
pub type gsh_transport_kind = i32;

/// NCCL if every rank has NCCL and a GPU, and otherwise TCP.
pub const GSH_TRANSPORT_AUTO: gsh_transport_kind = 0;
/// NCCL, between GPUs.
pub const GSH_TRANSPORT_NCCL: gsh_transport_kind = 1;
/// TCP, through host memory.
pub const GSH_TRANSPORT_TCP: gsh_transport_kind = 2;
/// Copies between ranks that are threads of one process.
pub const GSH_TRANSPORT_IN_PROCESS: gsh_transport_kind = 3;

const TRANSPORTS: Constants<Option<TransportKind>> = Constants {
    type_name: "gsh_transport_kind",
    pairs: &[
        (GSH_TRANSPORT_AUTO, None),
        (GSH_TRANSPORT_NCCL, Some(TransportKind::Nccl)),
        (GSH_TRANSPORT_TCP, Some(TransportKind::Tcp)),
        (GSH_TRANSPORT_IN_PROCESS, Some(TransportKind::InProcess)),
    ],
};

/// Loads NCCL, and returns its version in the form of `ncclGetVersion`. Unless `out_path` is null,
/// it gets the name that NCCL was loaded by. If NCCL is missing, the status is `GSH_UNAVAILABLE`
/// and the message lists the places that were searched.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_nccl_version(
    out: Option<&mut u32>,
    out_path: Option<&mut *mut gsh_bytes>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call(error, || {
        let out = required(out, "out")?;
        let nccl = nccl_info()?;
        let (major, minor, patch) = nccl.version;
        *out = 10_000 * major + 100 * minor + patch;
        if let Some(out_path) = out_path {
            *out_path = gsh_bytes::new(nccl.path.into_os_string().into_encoded_bytes());
        }
        Ok(())
    })
}
