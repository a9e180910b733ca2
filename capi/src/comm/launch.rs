//! Jobs that a launcher has started.

use std::ffi::c_char;
use std::path::Path;

use gpushuffle::Rank;
use gpushuffle::comm::{Launch, Rendezvous};

use super::communicator::gsh_communicator;
use super::join::{communicator_options, gsh_communicator_options};
use crate::boundary::{
    Guarded, Handle, fill_from, free, handle, make, make_from, optional_path, sized_struct,
};
use crate::error::{gsh_error, gsh_status};
use crate::memory::context::gsh_context;
use crate::memory::device::gsh_device;

/// This process's place in a job that it has yet to join. Any threads may use it at once.
pub struct gsh_launch(Guarded<Launch>);
handle!(gsh_launch, Launch, "launch");

/// Ranks that have found each other, and have yet to join. Any threads may use it at once.
pub struct gsh_rendezvous(Guarded<Rendezvous>);
handle!(gsh_rendezvous, Rendezvous, "rendezvous");

/// What a launcher says of this process.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_launch_info {
    /// The size of this struct.
    pub struct_size: usize,
    /// How many ranks there are.
    pub size: usize,
    /// How many ranks its host has at least. A `gsh_rendezvous` counts them.
    pub local_size: usize,
    /// Its rank.
    pub rank: u32,
    /// Its number among the ranks of its host.
    pub local_rank: u32,
}
sized_struct!(gsh_launch_info, first_size = 32);

/// For ranks that the caller has started, all on one host.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_launch_new(
    rank: u32,
    size: usize,
    out: Option<&mut *mut gsh_launch>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make(out, error, || match (rank as usize) < size {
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
    make(out, error, || Ok(gsh_launch::new_or_null(Launch::from_env()?)))
}

/// This process's place in the job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_launch_get_info(
    launch: Option<&gsh_launch>,
    out: *mut gsh_launch_info,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    let describe = |launch: &Launch| {
        Ok(gsh_launch_info {
            struct_size: 0,
            size: launch.size,
            local_size: launch.local_size,
            rank: launch.rank.0,
            local_rank: launch.local_rank as u32,
        })
    };
    // SAFETY: the header's contract.
    unsafe { fill_from(launch, out, error, describe) }
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_launch_free(launch: Option<Box<gsh_launch>>) {
    free(launch);
}

/// Joins as the launch's rank, and waits until all ranks have. They meet through `file`, which
/// every host must see. If that is null, `GPUSHUFFLE_RENDEZVOUS` names it. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_communicator_join_launched(
    context: Option<&gsh_context>,
    launch: Option<&gsh_launch>,
    file: *const c_char,
    options: *const gsh_communicator_options,
    out: Option<&mut *mut gsh_communicator>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(context, out, error, |context| {
        let launch = gsh_launch::get(launch)?;
        // SAFETY: the header's contract.
        let (file, options) = unsafe { (optional_path(file), communicator_options(options)?) };
        Ok(gsh_communicator::new(options.join_launched(
            context,
            launch,
            rendezvous_file(file, launch)?,
        )?))
    })
}

/// The first half of `gsh_communicator_join_launched`, which needs no context yet. So a rank can
/// learn how many share its host and its device before it chooses limits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_rendezvous_new(
    device: Option<&gsh_device>,
    launch: Option<&gsh_launch>,
    file: *const c_char,
    options: *const gsh_communicator_options,
    out: Option<&mut *mut gsh_rendezvous>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(device, out, error, |device| {
        let launch = gsh_launch::get(launch)?;
        // SAFETY: the header's contract.
        let (file, options) = unsafe { (optional_path(file), communicator_options(options)?) };
        Ok(gsh_rendezvous::new(options.rendezvous(
            device,
            launch,
            rendezvous_file(file, launch)?,
        )?))
    })
}

/// How many ranks this host has, for a context's `shared_by_on_host`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_rendezvous_ranks_on_host(
    rendezvous: Option<&gsh_rendezvous>,
    out: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(rendezvous, out, error, |rendezvous| Ok(rendezvous.ranks_on_host()))
}

/// How many ranks have this rank's GPU, or this host's CPU, for `shared_by_on_device`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_rendezvous_ranks_on_device(
    rendezvous: Option<&gsh_rendezvous>,
    out: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(rendezvous, out, error, |rendezvous| Ok(rendezvous.ranks_on_device()))
}

/// Connects the ranks' contexts, once, and waits until all have.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_rendezvous_join(
    rendezvous: Option<&gsh_rendezvous>,
    context: Option<&gsh_context>,
    out: Option<&mut *mut gsh_communicator>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(rendezvous, out, error, |rendezvous| {
        Ok(gsh_communicator::new(rendezvous.join(gsh_context::get(context)?)?))
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_rendezvous_free(rendezvous: Option<Box<gsh_rendezvous>>) {
    free(rendezvous);
}

fn rendezvous_file<'a>(file: Option<&'a Path>, launch: &'a Launch) -> Result<&'a Path, gsh_error> {
    file.or(launch.rendezvous.as_deref()).ok_or_else(|| {
        gsh_error::invalid("file is null, and GPUSHUFFLE_RENDEZVOUS names none either")
    })
}
