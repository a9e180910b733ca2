//! A device with a stream, memory under limits, and threads.

use gpushuffle::Context;
use gpushuffle::memory::internal::Workers;

use super::budget::gsh_reservation;
use super::context_options::gsh_context_options;
use super::device::gsh_device;
use super::resource::{Resource, gsh_resource};
use super::statistics::{gsh_counters, gsh_scope};
use super::stream::gsh_stream;
use super::{TIERS, gsh_tier, limit_to_c};
use crate::boundary::{
    Guarded, Handle, call_on, fill_from, free, handle, make_from, read_sized, sized_struct,
};
use crate::error::{gsh_error, gsh_status};

/// A device with a stream, memory under hard limits, and threads. It makes room by spilling, and
/// fails only when nothing is left to spill. Any threads may use it at once.
pub struct gsh_context(Guarded<Context>);
handle!(gsh_context, Context, "context");

/// What a context has been given.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_context_info {
    /// The size of this struct.
    pub struct_size: usize,
    /// The most bytes that the device could ever hold, or `GSH_NO_LIMIT`.
    pub device_capacity: usize,
    /// How many threads do host work, the caller's included.
    pub threads: u32,
    /// Unless zero, it has the pinned pool that was asked for.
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
pub unsafe extern "C" fn gsh_context_new(
    device: Option<&gsh_device>,
    options: *const gsh_context_options,
    out: Option<&mut *mut gsh_context>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(device, out, error, |device| {
        // SAFETY: the header's contract.
        let builder = unsafe { read_sized(options)?.builder(device)? };
        Ok(gsh_context::new(builder.build()?))
    })
}

/// A new handle on the context's device.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_device(
    context: Option<&gsh_context>,
    out: Option<&mut *mut gsh_device>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(context, out, error, |context| Ok(gsh_device::new(context.device().clone())))
}

/// A new handle on the stream that all of the context's device work and device buffers are on.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_stream(
    context: Option<&gsh_context>,
    out: Option<&mut *mut gsh_stream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(context, out, error, |context| Ok(gsh_stream::new(context.stream().clone())))
}

/// The device's pool, for other work to allocate from. Nothing is spilled for such work.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_shared_resource(
    context: Option<&gsh_context>,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(context, out, error, |context| Ok(Resource::handle(context.shared_resource())))
}

/// What the context has been given.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_context_get_info(
    context: Option<&gsh_context>,
    out: *mut gsh_context_info,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    let describe = |context: &Context| {
        Ok(gsh_context_info {
            struct_size: 0,
            device_capacity: limit_to_c(context.device_capacity()),
            threads: Workers::of(context).threads() as u32,
            has_pinned_pool: context.has_pinned_pool().into(),
        })
    };
    // SAFETY: the header's contract.
    unsafe { fill_from(context, out, error, describe) }
}

/// What a tier holds and has held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_context_usage(
    context: Option<&gsh_context>,
    tier: gsh_tier,
    out: *mut gsh_usage,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    let describe = |context: &Context| {
        let usage = context.usage(TIERS.value_of(tier)?);
        Ok(gsh_usage {
            struct_size: 0,
            limit: limit_to_c(usage.limit),
            held_bytes: usage.held_bytes,
            peak_held_bytes: usage.peak_held_bytes,
            spilled_bytes: usage.spilled_bytes,
        })
    };
    // SAFETY: the header's contract.
    unsafe { fill_from(context, out, error, describe) }
}

/// The allocations made in a tier.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_context_counters(
    context: Option<&gsh_context>,
    tier: gsh_tier,
    out: *mut gsh_counters,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    let count = |context: &Context| Ok(context.usage(TIERS.value_of(tier)?).counters.into());
    // SAFETY: the header's contract.
    unsafe { fill_from(context, out, error, count) }
}

/// Counts a tier's allocations from now on.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_scope(
    context: Option<&gsh_context>,
    tier: gsh_tier,
    out: Option<&mut *mut gsh_scope>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(context, out, error, |context| {
        Ok(gsh_scope::new(context.scope(TIERS.value_of(tier)?)))
    })
}

/// Counts memory that the caller gets elsewhere against the host limit.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_reserve_host(
    context: Option<&gsh_context>,
    bytes: usize,
    out: Option<&mut *mut gsh_reservation>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(context, out, error, |context| Ok(gsh_reservation::new(context.reserve_host(bytes)?)))
}

/// Gives the slabs that hold nothing back to the driver and the system.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_release_unused(
    context: Option<&gsh_context>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(context, error, |context| {
        context.release_unused();
        Ok(())
    })
}

/// Writes out the allocation logs, and reports the first error that any met.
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
