//! A memory resource that allocates through the caller's callbacks.

use std::ffi::c_void;
use std::ptr::null_mut;

use gpushuffle::Device;
use gpushuffle::memory::internal::while_current;
use gpushuffle::memory::resource::{MemoryKind, MemoryResource};
use gpushuffle::memory::{self, ALIGNMENT, Stream, Tier};

use super::device::gsh_device;
use super::resource::{KINDS, Resource, gsh_memory_kind, gsh_resource};
use crate::boundary::{SizedIn, UserData, call_on_into, required, sized_struct};
use crate::error::{gsh_error, gsh_status};

/// Called once, after the last call of the other callbacks that get the same `user_data`.
pub type gsh_destroy_callback = Option<unsafe extern "C" fn(user_data: *mut c_void)>;

/// An allocator. Its callbacks run with the device's primary context current.
///
/// Device and managed memory is allocated and freed in the order of `cuda_stream`, as by
/// `cudaMallocAsync` and `cudaFreeAsync`. Host memory gets a null stream, and is freed only once
/// nothing uses it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_resource_callbacks {
    /// The size of this struct.
    pub struct_size: usize,
    /// The first argument of each callback.
    pub user_data: *mut c_void,
    /// Returns memory aligned to `GSH_ALIGNMENT`, or null if there is no room. `bytes` is a nonzero
    /// multiple of `GSH_ALIGNMENT`.
    pub allocate: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            bytes: usize,
            cuda_stream: *mut c_void,
        ) -> *mut c_void,
    >,
    /// Frees what `allocate` returned for these `bytes`. The stream may differ from `allocate`'s.
    pub deallocate: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            address: *mut c_void,
            bytes: usize,
            cuda_stream: *mut c_void,
        ),
    >,
    /// Frees cached memory that is not in use. It may be null.
    pub release_unused: Option<unsafe extern "C" fn(user_data: *mut c_void)>,
    /// Called when the resource and its last buffer have been freed. It may be null.
    pub destroy: gsh_destroy_callback,
}
sized_struct!(gsh_resource_callbacks, first_size = 48);

/// Makes a resource that gets memory of this `kind` from callbacks. The struct is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_resource_new_custom(
    device: Option<&gsh_device>,
    kind: gsh_memory_kind,
    callbacks: SizedIn<gsh_resource_callbacks>,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(device, out, error, |device| {
        let callbacks = callbacks.read_or_zeros()?;
        let kind = KINDS.value_of(kind)?;
        let fallback = match kind.tier() {
            Tier::Device if device.is_cpu() => {
                return Err(gsh_error::invalid("device and managed memory need a GPU"));
            }
            Tier::Device => device.new_stream()?,
            _ => Stream::host(),
        };
        Ok(Resource::handle(CallbackResource {
            allocate: required(callbacks.allocate, "the allocate callback")?,
            deallocate: required(callbacks.deallocate, "the deallocate callback")?,
            release_unused: callbacks.release_unused,
            // SAFETY: the header lets any thread call `destroy` once. Nothing after this can fail,
            // so it is not called for a resource that was never made.
            user_data: unsafe { UserData::new(callbacks.user_data, callbacks.destroy) },
            device: device.clone(),
            kind,
            fallback,
        }))
    })
}

struct CallbackResource {
    allocate: unsafe extern "C" fn(*mut c_void, usize, *mut c_void) -> *mut c_void,
    deallocate: unsafe extern "C" fn(*mut c_void, *mut c_void, usize, *mut c_void),
    release_unused: Option<unsafe extern "C" fn(*mut c_void)>,
    user_data: UserData,
    device: Device,
    kind: MemoryKind,
    /// Replaces a stream that the callbacks cannot take: the host stream if they allocate device
    /// memory, and a CUDA stream if they allocate host memory.
    fallback: Stream,
}

impl CallbackResource {
    fn stream_for<'a>(&'a self, stream: &'a Stream) -> &'a Stream {
        let is_usable = stream.cuda_handle().is_some() == self.fallback.cuda_handle().is_some();
        if is_usable { stream } else { &self.fallback }
    }
}

fn padded(bytes: usize) -> usize {
    bytes.clamp(1, isize::MAX as usize).next_multiple_of(ALIGNMENT)
}

fn cuda_handle(stream: &Stream) -> *mut c_void {
    stream.cuda_handle().unwrap_or(null_mut())
}

// SAFETY: the header requires the callbacks to give distinct allocations of `kind` in stream order.
// `padded` rounds each size up, and `allocate` checks each address's alignment.
unsafe impl MemoryResource for CallbackResource {
    fn allocate(&self, bytes: usize, stream: &Stream) -> memory::Result<usize> {
        let (user_data, usable) = (self.user_data.get(), self.stream_for(stream));
        // SAFETY: `user_data` lives until `self` is dropped. The size is a nonzero multiple of the
        // alignment and the device is current, as the header tells the callback.
        let allocate = || unsafe { (self.allocate)(user_data, padded(bytes), cuda_handle(usable)) };
        let address = while_current(&self.device, allocate)? as usize;
        if address == 0 {
            let tier = self.kind.tier();
            return Err(memory::Error::OutOfMemory { tier, requested: bytes, limit: None });
        }
        let outcome = match address % ALIGNMENT {
            0 => stream.wait_for(usable),
            _ => Err(memory::Error::InvalidOption {
                option: "the allocate callback",
                reason: "it returned an address that is not a multiple of 256",
            }),
        };
        // SAFETY: the callback has just returned `address` for `bytes`, and nothing has used it.
        outcome
            .map(|()| address)
            .inspect_err(|_| unsafe { self.deallocate(address, bytes, usable) })
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        let usable = self.stream_for(stream);
        // A stream that fails here has stopped, so it no longer uses the memory either.
        _ = usable.wait_for(stream);
        let (user_data, bytes) = (self.user_data.get(), padded(bytes));
        // SAFETY: `address` is a live allocation of this size. Its uses are ordered before
        // this point of `stream`, which `usable` has waited for. `user_data` lives until `self`
        // is dropped.
        _ = while_current(&self.device, || unsafe {
            (self.deallocate)(user_data, address as _, bytes, cuda_handle(usable))
        });
    }

    fn kind(&self) -> MemoryKind {
        self.kind
    }

    fn release_unused(&self) {
        if let Some(release_unused) = self.release_unused {
            // SAFETY: `user_data` lives until `self` is dropped, and any thread may call back.
            _ = while_current(&self.device, || unsafe { release_unused(self.user_data.get()) });
        }
    }
}
