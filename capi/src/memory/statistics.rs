//! Counting allocations, overall and within scopes.

use gpushuffle::memory::resource::{Counters, Scope, Statistics};

use super::resource::{Resource, Upstream, gsh_resource};
use crate::boundary::{Handle, Poisonable, SizedOut, call_on_into, free, handle, sized_struct};
use crate::error::{Result, gsh_error, gsh_status};

/// Counts the allocations of all threads from when it begins. Thread-safe.
pub struct gsh_scope(Poisonable<Scope>);
handle!(gsh_scope, Scope, "scope");

/// Requested bytes and allocations. In a scope, freeing an allocation from before the scope can
/// make the current counts negative.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_counters {
    /// The size of this struct.
    pub struct_size: usize,
    /// Bytes allocated and not yet freed.
    pub current_bytes: i64,
    /// The highest that `current_bytes` has been.
    pub peak_bytes: i64,
    /// Bytes ever allocated.
    pub total_bytes: i64,
    /// Allocations not yet freed.
    pub current_count: i64,
    /// The highest that `current_count` has been.
    pub peak_count: i64,
    /// Allocations ever made.
    pub total_count: i64,
}
sized_struct!(gsh_counters, first_size = 56);

impl From<Counters> for gsh_counters {
    fn from(counters: Counters) -> Self {
        gsh_counters {
            struct_size: 0,
            current_bytes: counters.current_bytes,
            peak_bytes: counters.peak_bytes,
            total_bytes: counters.total_bytes,
            current_count: counters.current_count,
            peak_count: counters.peak_count,
            total_count: counters.total_count,
        }
    }
}

fn statistics(resource: &Resource) -> Result<&Statistics<Upstream>> {
    resource.downcast("gsh_resource_new_statistics")
}

/// Wraps `upstream` in a resource that counts its allocations.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_new_statistics(
    upstream: Option<&gsh_resource>,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(upstream, out, error, |upstream| {
        Ok(Resource::handle(Statistics::new(upstream.shared.clone())))
    })
}

/// What a resource from `gsh_resource_new_statistics` has counted.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_counters(
    resource: Option<&gsh_resource>,
    out: SizedOut<gsh_counters>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(resource, out, error, |resource| Ok(statistics(resource)?.counters().into()))
}

/// Begins a scope on a resource from `gsh_resource_new_statistics`. Scopes may nest and overlap.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_scope(
    resource: Option<&gsh_resource>,
    out: Option<&mut *mut gsh_scope>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(resource, out, error, |resource| Ok(gsh_scope::new(statistics(resource)?.scope())))
}

/// The counts since the scope began.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_scope_counters(
    scope: Option<&gsh_scope>,
    out: SizedOut<gsh_counters>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(scope, out, error, |scope| Ok(scope.counters().into()))
}

/// Ends the scope.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_scope_free(scope: Option<Box<gsh_scope>>) {
    free(scope);
}
