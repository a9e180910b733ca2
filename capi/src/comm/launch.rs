//! Forming a job of processes that a launcher has started, through a rendezvous file.

use std::path::Path;

use gpushuffle::Rank;
use gpushuffle::comm::{Launch, Rendezvous};

use super::communicator::gsh_communicator;
use super::join::{communicator_options, gsh_communicator_options};
use crate::boundary::{
    Handle, Poisonable, SizedIn, SizedOut, StringIn, call_into, call_on_into, free, handle,
    sized_struct,
};
use crate::error::{gsh_error, gsh_status};
use crate::memory::context::gsh_context;
use crate::memory::device::gsh_device;

/// This process's rank and its job's size, known before it joins. Thread-safe.
pub struct gsh_launch(Poisonable<Launch>);
handle!(gsh_launch, Launch, "launch");

/// Ranks that have found each other, but have not connected their contexts yet. Thread-safe.
pub struct gsh_rendezvous(Poisonable<Rendezvous>);
handle!(gsh_rendezvous, Rendezvous, "rendezvous");

/// What the launcher has told this process.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_launch_info {
    /// The size of this struct.
    pub struct_size: usize,
    /// How many ranks there are.
    pub size: usize,
    /// A lower bound on the ranks on this host. `gsh_rendezvous_ranks_on_host` is exact.
    pub local_size: usize,
    /// This process's rank.
    pub rank: u32,
    /// This process's index among the ranks on its host.
    pub local_rank: u32,
}
sized_struct!(gsh_launch_info, first_size = 32);

/// Describes one of `size` ranks that the caller has started itself, all on one host.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_launch_new(
    rank: u32,
    size: usize,
    out: Option<&mut *mut gsh_launch>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_into(out, error, || match (rank as usize) < size {
        true => Ok(gsh_launch::new(Launch::new(Rank(rank), size))),
        false => Err(gsh_error::invalid(format!("there is no rank {rank} among {size}"))),
    })
}

/// Reads what `gpushuffle launch`, `torchrun`, `mpirun` or `srun` put in the environment. `*out`
/// is null if none of them started this process.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_launch_from_env(
    out: Option<&mut *mut gsh_launch>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_into(out, error, || Ok(gsh_launch::new_or_null(Launch::from_env()?)))
}

/// Describes the launch.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_launch_get_info(
    launch: Option<&gsh_launch>,
    out: SizedOut<gsh_launch_info>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(launch, out, error, |launch| {
        Ok(gsh_launch_info {
            struct_size: 0,
            size: launch.size,
            local_size: launch.local_size,
            rank: launch.rank.0,
            local_rank: launch.local_rank as u32,
        })
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_launch_free(launch: Option<Box<gsh_launch>>) {
    free(launch);
}

/// Joins as the launch's rank, and waits until all ranks have joined. They find each other through
/// `file`, which every host must see. If `file` is null, `GPUSHUFFLE_RENDEZVOUS` names it.
/// `options` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_communicator_join_launched(
    context: Option<&gsh_context>,
    launch: Option<&gsh_launch>,
    file: StringIn,
    options: SizedIn<gsh_communicator_options>,
    out: Option<&mut *mut gsh_communicator>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        let (launch, options) = (gsh_launch::get(launch)?, communicator_options(options)?);
        let file = rendezvous_file(&file, launch)?;
        Ok(gsh_communicator::new(options.join_launched(context, launch, file)?))
    })
}

/// Finds the other ranks as `gsh_communicator_join_launched` does, but needs no context. A rank can
/// then learn how many ranks share its host and its device, choose its context's limits, and call
/// `gsh_rendezvous_join`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_rendezvous_new(
    device: Option<&gsh_device>,
    launch: Option<&gsh_launch>,
    file: StringIn,
    options: SizedIn<gsh_communicator_options>,
    out: Option<&mut *mut gsh_rendezvous>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(device, out, error, |device| {
        let (launch, options) = (gsh_launch::get(launch)?, communicator_options(options)?);
        let file = rendezvous_file(&file, launch)?;
        Ok(gsh_rendezvous::new(options.rendezvous(device, launch, file)?))
    })
}

/// How many ranks this host has, for a context's `shared_by_on_host`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_rendezvous_ranks_on_host(
    rendezvous: Option<&gsh_rendezvous>,
    out: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(rendezvous, out, error, |rendezvous| Ok(rendezvous.ranks_on_host()))
}

/// How many ranks use this rank's GPU, or this host's CPU, for a context's `shared_by_on_device`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_rendezvous_ranks_on_device(
    rendezvous: Option<&gsh_rendezvous>,
    out: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(rendezvous, out, error, |rendezvous| Ok(rendezvous.ranks_on_device()))
}

/// Connects the ranks' contexts, and waits until all are connected. It can be called only once.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_rendezvous_join(
    rendezvous: Option<&gsh_rendezvous>,
    context: Option<&gsh_context>,
    out: Option<&mut *mut gsh_communicator>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(rendezvous, out, error, |rendezvous| {
        Ok(gsh_communicator::new(rendezvous.join(gsh_context::get(context)?)?))
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_rendezvous_free(rendezvous: Option<Box<gsh_rendezvous>>) {
    free(rendezvous);
}

fn rendezvous_file<'a>(file: &'a StringIn, launch: &'a Launch) -> Result<&'a Path, gsh_error> {
    file.optional_path()
        .or(launch.rendezvous.as_deref())
        .ok_or_else(|| gsh_error::invalid("file is null, and GPUSHUFFLE_RENDEZVOUS is not set"))
}
