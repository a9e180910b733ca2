//! Memory resources, and those that allocate directly from the driver or the system.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use gpushuffle::memory::resource::{
    Cuda, CudaAsync, Managed, MemoryKind, MemoryResource, Pageable, Pinned,
};

use super::device::gsh_device;
use super::limit_from_c;
use super::stream::gsh_stream;
use crate::boundary::{
    Constants, Handle, Poisonable, call_into, call_on, call_on_infallible, call_on_into, free,
    handle, required,
};
use crate::error::{Result, gsh_error, gsh_status};

/// Allocates and frees memory in the order of a stream. Thread-safe.
pub struct gsh_resource(Poisonable<Resource>);
handle!(gsh_resource, Resource, "resource");

/// A kind of memory, which decides whether the host and the GPUs can access it.
pub type gsh_memory_kind = i32;

/// A GPU's own memory.
pub const GSH_MEMORY_DEVICE: gsh_memory_kind = 0;
/// Memory that the driver migrates between the host and a GPU.
pub const GSH_MEMORY_MANAGED: gsh_memory_kind = 1;
/// Page-locked host memory.
pub const GSH_MEMORY_PINNED: gsh_memory_kind = 2;
/// Ordinary host memory.
pub const GSH_MEMORY_PAGEABLE: gsh_memory_kind = 3;

pub(super) const KINDS: Constants<MemoryKind> = Constants {
    type_name: "gsh_memory_kind",
    pairs: &[
        (GSH_MEMORY_DEVICE, MemoryKind::Device),
        (GSH_MEMORY_MANAGED, MemoryKind::Managed),
        (GSH_MEMORY_PINNED, MemoryKind::Pinned),
        (GSH_MEMORY_PAGEABLE, MemoryKind::Pageable),
    ],
};

pub(super) type Upstream = Arc<dyn MemoryResource>;

/// One resource behind two pointers: a trait object to allocate from, and an `Any` that calls such
/// as `gsh_resource_counters` downcast to its own type.
pub(crate) struct Resource {
    pub(super) shared: Upstream,
    concrete: Arc<dyn Any + Send + Sync>,
}

impl Resource {
    pub(super) fn handle(resource: impl MemoryResource + 'static) -> *mut gsh_resource {
        let resource = Arc::new(resource);
        gsh_resource::new(Resource { shared: resource.clone(), concrete: resource })
    }

    pub(super) fn downcast<R: 'static>(&self, constructor: &str) -> Result<&R> {
        let refuse = || gsh_error::invalid(format!("the resource is not from {constructor}"));
        self.concrete.downcast_ref().ok_or_else(refuse)
    }
}

/// Host memory mapped straight from the system. Freeing waits for the stream.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_new_pageable(
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_into(out, error, || Ok(Resource::handle(Pageable::new())))
}

/// A GPU's memory from `cuMemAlloc`. Freeing waits for the stream.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_new_cuda(
    device: Option<&gsh_device>,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(device, out, error, |device| Ok(Resource::handle(Cuda::new(device)?)))
}

/// The driver's stream-ordered pool, of at most `max_size` bytes or `GSH_NO_LIMIT`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_new_cuda_async(
    device: Option<&gsh_device>,
    max_size: usize,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(device, out, error, |device| {
        Ok(Resource::handle(CudaAsync::new(device, limit_from_c(max_size))?))
    })
}

/// Managed memory from `cuMemAllocManaged`. Freeing waits for the stream.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_new_managed(
    device: Option<&gsh_device>,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(device, out, error, |device| Ok(Resource::handle(Managed::new(device)?)))
}

/// Page-locked host memory that every GPU can reach. Freeing waits for the stream.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_new_pinned(
    device: Option<&gsh_device>,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(device, out, error, |device| Ok(Resource::handle(Pinned::new(device)?)))
}

/// Allocates `bytes` bytes that later work on `stream` may use. Unlike a `gsh_buffer`, the
/// allocation does not keep the resource alive.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_allocate(
    resource: Option<&gsh_resource>,
    bytes: usize,
    stream: Option<&gsh_stream>,
    out: Option<&mut *mut c_void>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(resource, out, error, |resource| {
        Ok(resource.shared.allocate(bytes, gsh_stream::get(stream)?)? as *mut c_void)
    })
}

/// Frees a live allocation of this resource once the work now on `stream` is done. `bytes` must be
/// the size that was allocated, and every use must be ordered before this point of the stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_resource_deallocate(
    resource: Option<&gsh_resource>,
    address: *mut c_void,
    bytes: usize,
    stream: Option<&gsh_stream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(resource, error, |resource| {
        let address = required((!address.is_null()).then_some(address as usize), "address")?;
        // SAFETY: the header requires `address` and `bytes` to be those of a live allocation of
        // this resource, whose every use is ordered before this point of `stream`.
        unsafe { resource.shared.deallocate(address, bytes, gsh_stream::get(stream)?) };
        Ok(())
    })
}

/// The kind of memory that the resource allocates.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_kind(
    resource: Option<&gsh_resource>,
    out: Option<&mut gsh_memory_kind>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(resource, out, error, |resource| KINDS.constant_of(resource.shared.kind()))
}

/// Returns cached memory that is not in use to the driver or the system.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_release_unused(
    resource: Option<&gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_infallible(resource, error, |resource| resource.shared.release_unused())
}

/// Frees the handle. The resource lives on while any wrapper, context, buffer or result uses it.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resource_free(resource: Option<Box<gsh_resource>>) {
    free(resource);
}
