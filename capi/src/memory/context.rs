//! Contexts, and their limits and statistics.

use gpushuffle::Context;
use gpushuffle::memory::internal::Workers;

use super::budget::gsh_reservation;
use super::context_options::{context_builder, gsh_context_options};
use super::device::gsh_device;
use super::resource::{Resource, gsh_resource};
use super::statistics::{gsh_counters, gsh_scope};
use super::stream::gsh_stream;
use super::{TIERS, gsh_tier, limit_to_c};
use crate::boundary::{
    Handle, Poisonable, SizedIn, SizedOut, call_on, call_on_infallible, call_on_into, free, handle,
    sized_struct,
};
use crate::error::{gsh_error, gsh_status};

/// A device with a stream, memory under hard limits, and threads. It makes room by spilling, and
/// fails only when nothing is left to spill. Thread-safe.
pub struct gsh_context(Poisonable<Context>);
handle!(gsh_context, Context, "context");

/// A context's capacity and settings.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_context_info {
    /// The size of this struct.
    pub struct_size: usize,
    /// The most bytes that the device could ever hold, or `GSH_NO_LIMIT`.
    pub device_capacity: usize,
    /// How many threads do host work, the caller's included.
    pub threads: u32,
    /// Nonzero if the context got the pinned pool that was requested.
    pub has_pinned_pool: i32,
}
sized_struct!(gsh_context_info, first_size = 24);

/// The state of one tier of a context.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_usage {
    /// The size of this struct.
    pub struct_size: usize,
    /// The tier's limit, or `GSH_NO_LIMIT`.
    pub limit: usize,
    /// The bytes that count against the limit now, idle parts of slabs included.
    pub held_bytes: usize,
    /// The highest that `held_bytes` has been.
    pub peak_held_bytes: usize,
    /// The bytes ever spilled into the tier.
    pub spilled_bytes: usize,
}
sized_struct!(gsh_usage, first_size = 40);

/// Makes a context. `options` may be null. A limit that is too small to work is refused here.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_new(
    device: Option<&gsh_device>,
    options: SizedIn<gsh_context_options>,
    out: Option<&mut *mut gsh_context>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(device, out, error, |device| {
        Ok(gsh_context::new(context_builder(device, options)?.build()?))
    })
}

/// A new handle on the context's device.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_device(
    context: Option<&gsh_context>,
    out: Option<&mut *mut gsh_device>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| Ok(gsh_device::new(context.device().clone())))
}

/// A new handle on the stream that all of the context's device work and device buffers are on.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_stream(
    context: Option<&gsh_context>,
    out: Option<&mut *mut gsh_stream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| Ok(gsh_stream::new(context.stream().clone())))
}

/// The context's device pool, for the caller's own allocations. These never cause a spill.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_shared_resource(
    context: Option<&gsh_context>,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| Ok(Resource::handle(context.shared_resource())))
}

/// Describes the context.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_get_info(
    context: Option<&gsh_context>,
    out: SizedOut<gsh_context_info>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        Ok(gsh_context_info {
            struct_size: 0,
            device_capacity: limit_to_c(context.device_capacity()),
            threads: Workers::of(context).threads() as u32,
            has_pinned_pool: context.has_pinned_pool().into(),
        })
    })
}

/// A tier's limit, and its current and peak use.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_usage(
    context: Option<&gsh_context>,
    tier: gsh_tier,
    out: SizedOut<gsh_usage>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        let usage = context.usage(TIERS.value_of(tier)?);
        Ok(gsh_usage {
            struct_size: 0,
            limit: limit_to_c(usage.limit),
            held_bytes: usage.held_bytes,
            peak_held_bytes: usage.peak_held_bytes,
            spilled_bytes: usage.spilled_bytes,
        })
    })
}

/// The allocations made in a tier.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_counters(
    context: Option<&gsh_context>,
    tier: gsh_tier,
    out: SizedOut<gsh_counters>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        Ok(context.usage(TIERS.value_of(tier)?).counters.into())
    })
}

/// Begins a scope that counts a tier's allocations from now on.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_scope(
    context: Option<&gsh_context>,
    tier: gsh_tier,
    out: Option<&mut *mut gsh_scope>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        Ok(gsh_scope::new(context.scope(TIERS.value_of(tier)?)))
    })
}

/// Counts memory that the caller allocates elsewhere against the host limit.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_reserve_host(
    context: Option<&gsh_context>,
    bytes: usize,
    out: Option<&mut *mut gsh_reservation>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        Ok(gsh_reservation::new(context.reserve_host(bytes)?))
    })
}

/// Returns the pools' empty slabs to the driver and the system.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_release_unused(
    context: Option<&gsh_context>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_infallible(context, error, |context| context.release_unused())
}

/// Flushes the allocation logs, and returns the first error in writing any of them.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_flush_logs(
    context: Option<&gsh_context>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(context, error, |context| Ok(context.flush_logs()?))
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_free(context: Option<Box<gsh_context>>) {
    free(context);
}
