//! Resources that call the driver for every allocation. A call takes from microseconds to seconds,
//! so put a pool on top of them.

use std::sync::Arc;

use cudarc::driver::sys::{CU_MEMHOSTALLOC_PORTABLE, CUmemAttach_flags};

use super::{MemoryKind, MemoryResource, padded};
use crate::cuda::{Gpu, OUT_OF_MEMORY, call_on};
use crate::{Device, Error, Result, Stream};

/// Turns the driver's out-of-memory status into [`Error::OutOfMemory`], as other resources report.
pub(super) fn map_out_of_memory(error: Error, kind: MemoryKind, bytes: usize) -> Error {
    match error {
        Error::Cuda { code: OUT_OF_MEMORY, .. } => kind.out_of_memory(bytes),
        other => other,
    }
}

macro_rules! driver_resource {
    ($(#[$doc:meta])* $name:ident, $kind:ident, $what:literal, $allocate:ident($($flags:expr)?), $free:ident) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name(Arc<Gpu>);

        impl $name {
            /// The resource for `device`, which must be a GPU.
            pub fn new(device: &Device) -> Result<Self> {
                device.gpu($what).cloned().map($name)
            }
        }

        // SAFETY: each allocation is a separate one of the driver's, of the padded size. The driver
        // aligns it to at least 256 bytes, and any stream may use it at once.
        unsafe impl MemoryResource for $name {
            fn allocate(&self, bytes: usize, _: &Stream) -> Result<usize> {
                let mut address = 0;
                // SAFETY: the driver writes only to `address`, a local of the right type.
                unsafe { call_on!(self.0, $allocate(&mut address, padded(bytes) $(, $flags)?)) }
                    .map_err(|error| map_out_of_memory(error, self.kind(), bytes))?;
                Ok(address)
            }

            unsafe fn deallocate(&self, address: usize, _: usize, stream: &Stream) {
                // A stream that fails here has stopped, so it no longer uses the memory either.
                _ = stream.synchronize();
                // SAFETY: the caller passes a live allocation of this resource, whose uses were all
                // ordered before the wait above.
                _ = unsafe { call_on!(self.0, $free(address)) };
            }

            fn kind(&self) -> MemoryKind {
                MemoryKind::$kind
            }
        }
    };
}

driver_resource! {
    /// Device memory from `cuMemAlloc`. Freeing waits for the stream.
    Cuda, Device, "the cuda allocator", cuMemAlloc_v2(), cuMemFree_v2
}

driver_resource! {
    /// Managed memory from `cuMemAllocManaged`. Freeing waits for the stream.
    Managed, Managed, "the managed allocator",
    cuMemAllocManaged(CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32), cuMemFree_v2
}

driver_resource! {
    /// Page-locked host memory that every GPU can reach. Freeing waits for the stream.
    Pinned, Pinned, "pinned memory", cuMemHostAlloc(CU_MEMHOSTALLOC_PORTABLE), cuMemFreeHost
}
