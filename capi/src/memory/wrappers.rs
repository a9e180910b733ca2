//! Resources that add pooling, limits and diagnostics to another.

use std::ffi::{c_char, c_void};

use gpushuffle::memory::resource::{LeakTracker, Limited, Logged, OnFailure, Pool};

use super::budget::gsh_budget;
use super::custom_resource::gsh_destroy_callback;
use super::resource::{Resource, Upstream, gsh_resource};
use crate::boundary::{
    Handle, UserData, call_on, fill_from, make_from, path, read_sized, required, sized_struct,
};
use crate::error::{c_string, gsh_error, gsh_status};

/// The options of a pool.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_pool_options {
    /// The size of this struct.
    pub struct_size: usize,
    /// Takes this many bytes from the upstream at once, as one slab.
    pub initial_size: usize,
    /// Never holds more than this many bytes from the upstream. Zero is no bound.
    pub max_size: usize,
}
sized_struct!(gsh_pool_options, first_size = 24);

/// The state of a pool.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_pool_info {
    /// The size of this struct.
    pub struct_size: usize,
    /// The bytes in slabs, used or not.
    pub held_bytes: usize,
    /// The bytes in live allocations, with their padding.
    pub used_bytes: usize,
    /// The highest that `used_bytes` has been.
    pub peak_used_bytes: usize,
}
sized_struct!(gsh_pool_info, first_size = 32);

/// Is told of an allocation that found no room, and returns whether to try it again. It may free
/// memory of this resource and those beneath it, but must not use a pool or context on top of it.
pub type gsh_failure_callback =
    Option<unsafe extern "C" fn(user_data: *mut c_void, bytes: usize) -> bool>;

/// Is shown one live allocation. The backtrace is of use only with `RUST_BACKTRACE=1`.
pub type gsh_allocation_callback = Option<
    unsafe extern "C" fn(
        user_data: *mut c_void,
        address: *mut c_void,
        bytes: usize,
        backtrace: *const c_char,
    ),
>;

/// Takes large slabs from `upstream`, and serves allocations from them. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_resource_new_pool(
    upstream: Option<&gsh_resource>,
    options: *const gsh_pool_options,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(upstream, out, error, |upstream| {
        // SAFETY: the header's contract.
        let options = unsafe { read_sized(options)? };
        let pool = Pool::builder(upstream.shared.clone()).initial_size(options.initial_size);
        let pool = if options.max_size > 0 { pool.max_size(options.max_size) } else { pool };
        Ok(Resource::handle(pool.build()?))
    })
}

/// What a resource from `gsh_resource_new_pool` holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_resource_get_pool_info(
    resource: Option<&gsh_resource>,
    out: *mut gsh_pool_info,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    let describe = |resource: &Resource| {
        let pool: &Pool<Upstream> = resource.downcast("gsh_resource_new_pool")?;
        Ok(gsh_pool_info {
            struct_size: 0,
            held_bytes: pool.held_bytes(),
            used_bytes: pool.used_bytes(),
            peak_used_bytes: pool.peak_used_bytes(),
        })
    };
    // SAFETY: the header's contract.
    unsafe { fill_from(resource, out, error, describe) }
}

/// Charges each allocation, with its padding, to a budget that others may share.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_new_limited(
    upstream: Option<&gsh_resource>,
    budget: Option<&gsh_budget>,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(upstream, out, error, |upstream| {
        let budget = gsh_budget::get(budget)?.clone();
        Ok(Resource::handle(Limited::new(upstream.shared.clone(), budget)))
    })
}

/// Calls back when `upstream` is out of memory. `destroy` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_resource_new_on_failure(
    upstream: Option<&gsh_resource>,
    callback: gsh_failure_callback,
    user_data: *mut c_void,
    destroy: gsh_destroy_callback,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(upstream, out, error, |upstream| {
        let callback = required(callback, "callback")?;
        // SAFETY: the header's contract for callbacks.
        let user_data = unsafe { UserData::new(user_data, destroy) };
        // SAFETY: as above.
        let retries = move |bytes| unsafe { callback(user_data.get(), bytes) };
        Ok(Resource::handle(OnFailure::new(upstream.shared.clone(), retries)))
    })
}

/// Remembers every live allocation.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_new_leak_tracker(
    upstream: Option<&gsh_resource>,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(upstream, out, error, |upstream| {
        Ok(Resource::handle(LeakTracker::new(upstream.shared.clone())))
    })
}

/// Shows `callback` the live allocations of a resource from `gsh_resource_new_leak_tracker`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_resource_visit_live(
    resource: Option<&gsh_resource>,
    callback: gsh_allocation_callback,
    user_data: *mut c_void,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(resource, error, |resource| {
        let tracker: &LeakTracker<Upstream> = resource.downcast("gsh_resource_new_leak_tracker")?;
        let callback = required(callback, "callback")?;
        for live in tracker.live() {
            let backtrace = c_string(&live.backtrace);
            // SAFETY: the header's contract for callbacks.
            unsafe { callback(user_data, live.address as _, live.bytes, backtrace.as_ptr()) };
        }
        Ok(())
    })
}

/// Replaces the file at `path` with a CSV log of every call, in RMM's columns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_resource_new_logged(
    upstream: Option<&gsh_resource>,
    path: *const c_char,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(upstream, out, error, |upstream| {
        // SAFETY: the header's contract.
        let path = unsafe { self::path(path, "path")? };
        Ok(Resource::handle(Logged::create(upstream.shared.clone(), path)?))
    })
}

/// Writes out the log of a resource from `gsh_resource_new_logged`, and reports its first error.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_flush_log(
    resource: Option<&gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(resource, error, |resource| {
        Ok(resource.downcast::<Logged<Upstream>>("gsh_resource_new_logged")?.flush()?)
    })
}
