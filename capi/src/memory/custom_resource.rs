//! The caller's own allocator.

use std::ffi::c_void;
use std::ptr::null_mut;

use gpushuffle::Device;
use gpushuffle::memory::internal::while_current;
use gpushuffle::memory::resource::{MemoryKind, MemoryResource};
use gpushuffle::memory::{self, ALIGNMENT, Stream, Tier};

use super::device::gsh_device;
use super::resource::{KINDS, Resource, gsh_memory_kind, gsh_resource};
use crate::boundary::{UserData, make_from, read_sized, required, sized_struct};
use crate::error::{gsh_error, gsh_status};

/// Is called once, after the last of the other callbacks that get the same `user_data`.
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
    /// Returns memory at a multiple of `GSH_ALIGNMENT`, or null if there is no room. `bytes` is
    /// such a multiple too, and never zero.
    pub allocate: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            bytes: usize,
            cuda_stream: *mut c_void,
        ) -> *mut c_void,
    >,
    /// Frees what `allocate` returned for these `bytes`. The stream may be another.
    pub deallocate: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            address: *mut c_void,
            bytes: usize,
            cuda_stream: *mut c_void,
        ),
    >,
    /// Gives back what is cached and not in use. It may be null.
    pub release_unused: Option<unsafe extern "C" fn(user_data: *mut c_void)>,
    /// Is called when the resource and its last buffer have gone. It may be null.
    pub destroy: gsh_destroy_callback,
}
sized_struct!(gsh_resource_callbacks, first_size = 48);

/// A resource whose memory, of this kind, comes from callbacks. The struct is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_resource_new_custom(
    device: Option<&gsh_device>,
    kind: gsh_memory_kind,
    callbacks: *const gsh_resource_callbacks,
    out: Option<&mut *mut gsh_resource>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(device, out, error, |device| {
        // SAFETY: the header's contract.
        let callbacks = unsafe { read_sized(callbacks)? };
        let kind = KINDS.value_of(kind)?;
        let own_stream = match kind.tier() {
            Tier::Device if device.is_cpu() => {
                return Err(gsh_error::invalid("device and managed memory need a GPU"));
            }
            Tier::Device => device.new_stream()?,
            _ => Stream::host(),
        };
        Ok(Resource::handle(Custom {
            allocate: required(callbacks.allocate, "the allocate callback")?,
            deallocate: required(callbacks.deallocate, "the deallocate callback")?,
            release_unused: callbacks.release_unused,
            // SAFETY: the header's contract for callbacks. Nothing fails after this.
            user_data: unsafe { UserData::new(callbacks.user_data, callbacks.destroy) },
            device: device.clone(),
            kind,
            own_stream,
        }))
    })
}

struct Custom {
    allocate: unsafe extern "C" fn(*mut c_void, usize, *mut c_void) -> *mut c_void,
    deallocate: unsafe extern "C" fn(*mut c_void, *mut c_void, usize, *mut c_void),
    release_unused: Option<unsafe extern "C" fn(*mut c_void)>,
    user_data: UserData,
    device: Device,
    kind: MemoryKind,
    /// Stands in where the callbacks cannot follow a stream: the host's for device memory, and a
    /// GPU's for host memory.
    own_stream: Stream,
}

impl Custom {
    fn stream_for<'a>(&'a self, stream: &'a Stream) -> &'a Stream {
        let can_follow = stream.cuda_handle().is_some() == self.own_stream.cuda_handle().is_some();
        if can_follow { stream } else { &self.own_stream }
    }
}

fn padded(bytes: usize) -> usize {
    bytes.clamp(1, isize::MAX as usize).next_multiple_of(ALIGNMENT)
}

fn cuda_handle(stream: &Stream) -> *mut c_void {
    stream.cuda_handle().unwrap_or(null_mut())
}

// SAFETY: the header asks the same of the callbacks, and the alignment is checked.
unsafe impl MemoryResource for Custom {
    fn allocate(&self, bytes: usize, stream: &Stream) -> memory::Result<usize> {
        let (user_data, used) = (self.user_data.get(), self.stream_for(stream));
        // SAFETY: the header's contract for callbacks.
        let allocate = || unsafe { (self.allocate)(user_data, padded(bytes), cuda_handle(used)) };
        let address = while_current(&self.device, allocate)? as usize;
        if address == 0 {
            let tier = self.kind.tier();
            return Err(memory::Error::OutOfMemory { tier, requested: bytes, limit: None });
        }
        let outcome = match address % ALIGNMENT {
            0 => stream.wait_for(used),
            _ => Err(memory::Error::InvalidOption {
                option: "the allocate callback",
                reason: "it returned an address that is no multiple of 256",
            }),
        };
        // SAFETY: the allocation is fresh, and nothing has used it.
        outcome.map(|()| address).inspect_err(|_| unsafe { self.deallocate(address, bytes, used) })
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        let used = self.stream_for(stream);
        // A stream that fails here has stopped, so it no longer uses the memory either.
        _ = used.wait_for(stream);
        // SAFETY: the caller's promise, and the header's contract for callbacks.
        _ = while_current(&self.device, || unsafe {
            (self.deallocate)(self.user_data.get(), address as _, padded(bytes), cuda_handle(used))
        });
    }

    fn kind(&self) -> MemoryKind {
        self.kind
    }

    fn release_unused(&self) {
        if let Some(release_unused) = self.release_unused {
            // SAFETY: the header's contract for callbacks.
            _ = while_current(&self.device, || unsafe { release_unused(self.user_data.get()) });
        }
    }
}
