//! Resources that add pooling, limits and diagnostics to another.

use std::ffi::{c_char, c_void};

use gpushuffle::memory::resource::{LeakTracker, Limited, Logged, OnFailure, Pool};

use super::budget::gsh_budget;
use super::custom_resource::gsh_destroy_callback;
use super::resource::{Resource, Upstream, gsh_resource};
use crate::boundary::{
    Handle, SizedIn, SizedOut, StringIn, UserData, call_on, call_on_into, required, sized_struct,
};
use crate::error::{c_string, gsh_error, gsh_status};

/// The options of a pool.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_pool_options {
    /// The size of this struct.
    pub struct_size: usize,
    /// Takes this many bytes from the upstream at the start, as one slab.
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

/// Called when an allocation finds no room. Returns whether to retry it. It may free memory of this
/// resource and its upstreams, but must not use a pool or context that is built on it.
pub type gsh_failure_callback =
    Option<unsafe extern "C" fn(user_data: *mut c_void, bytes: usize) -> bool>;

/// Receives one live allocation. The backtrace is captured only with `RUST_BACKTRACE=1`.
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
pub extern "C" fn gsh_resource_new_pool(
    upstream: Option<&gsh_resource>,
    options: SizedIn<gsh_pool_options>,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(upstream, out, error, |upstream| {
        let options = options.read_or_zeros()?;
        let pool = Pool::builder(upstream.shared.clone()).initial_size(options.initial_size);
        let pool = if options.max_size > 0 { pool.max_size(options.max_size) } else { pool };
        Ok(Resource::handle(pool.build()?))
    })
}

/// The state of a resource from `gsh_resource_new_pool`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_get_pool_info(
    resource: Option<&gsh_resource>,
    out: SizedOut<gsh_pool_info>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(resource, out, error, |resource| {
        let pool: &Pool<Upstream> = resource.downcast("gsh_resource_new_pool")?;
        Ok(gsh_pool_info {
            struct_size: 0,
            held_bytes: pool.held_bytes(),
            used_bytes: pool.used_bytes(),
            peak_used_bytes: pool.peak_used_bytes(),
        })
    })
}

/// Wraps `upstream` in a resource that charges each allocation, with its padding, to `budget`.
/// Several resources may share a budget.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_new_limited(
    upstream: Option<&gsh_resource>,
    budget: Option<&gsh_budget>,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(upstream, out, error, |upstream| {
        let budget = gsh_budget::get(budget)?.clone();
        Ok(Resource::handle(Limited::new(upstream.shared.clone(), budget)))
    })
}

/// Wraps `upstream` in a resource that calls `callback` when it is out of memory. `destroy` may be
/// null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_resource_new_on_failure(
    upstream: Option<&gsh_resource>,
    callback: gsh_failure_callback,
    user_data: *mut c_void,
    destroy: gsh_destroy_callback,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(upstream, out, error, |upstream| {
        let callback = required(callback, "callback")?;
        // SAFETY: the header lets any thread call `destroy` once. Nothing after this can fail, so
        // it is not called for a resource that was never made.
        let user_data = unsafe { UserData::new(user_data, destroy) };
        // SAFETY: the header requires `user_data` to live until `destroy` is called, which is when
        // this closure is dropped.
        let should_retry = move |bytes| unsafe { callback(user_data.get(), bytes) };
        Ok(Resource::handle(OnFailure::new(upstream.shared.clone(), should_retry)))
    })
}

/// Wraps `upstream` in a resource that records every live allocation.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_new_leak_tracker(
    upstream: Option<&gsh_resource>,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(upstream, out, error, |upstream| {
        Ok(Resource::handle(LeakTracker::new(upstream.shared.clone())))
    })
}

/// Calls `callback` for each live allocation of a resource from `gsh_resource_new_leak_tracker`.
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
            // SAFETY: the header requires `callback` and `user_data` to be valid during this call,
            // and `backtrace` is a C string that outlives the callback.
            unsafe { callback(user_data, live.address as _, live.bytes, backtrace.as_ptr()) };
        }
        Ok(())
    })
}

/// Wraps `upstream` in a resource that logs every call as CSV, with RMM's columns. The log replaces
/// the file at `path`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_new_logged(
    upstream: Option<&gsh_resource>,
    path: StringIn,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(upstream, out, error, |upstream| {
        let path = required(path.optional_path(), "path")?;
        Ok(Resource::handle(Logged::create(upstream.shared.clone(), path)?))
    })
}

/// Flushes the log of a resource from `gsh_resource_new_logged`, and returns its first write error.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_flush_log(
    resource: Option<&gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(resource, error, |resource| {
        Ok(resource.downcast::<Logged<Upstream>>("gsh_resource_new_logged")?.flush()?)
    })
}
