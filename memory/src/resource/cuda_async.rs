//! A resource that allocates from the driver's stream-ordered memory pool.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{
    CUmemAllocationHandleType, CUmemAllocationType, CUmemLocation, CUmemLocationType,
    CUmemPool_attribute, CUmemPoolProps, CUmemoryPool,
};

use super::cuda::map_out_of_memory;
use super::{MemoryKind, MemoryResource, padded};
use crate::cuda::{CudaStream, Gpu, Handle, call_on};
use crate::stream::AsyncStream;
use crate::{Device, Result, Stream};

/// Device memory from a pool of the driver's (`cuMemAllocFromPoolAsync`) that only this uses.
#[derive(Debug)]
pub struct CudaAsync {
    gpu: Arc<Gpu>,
    pool: Handle<CUmemoryPool>,
    /// Orders the calls that are made on the host stream, since the driver needs a CUDA stream.
    own_stream: CudaStream,
}

impl CudaAsync {
    /// The step by which the driver grows a pool. It rounds a maximum up to a whole step.
    pub(crate) const GROWTH_STEP: usize = 32 << 20;

    /// A pool that keeps what is freed, and holds at most `max_size` bytes from the GPU, rounded
    /// down to the driver's step of 32 MiB but at least that.
    pub fn new(device: &Device, max_size: Option<usize>) -> Result<Self> {
        let gpu = device.gpu("the async allocator")?.clone();
        let own_stream = CudaStream::new(&gpu)?;
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: CUmemLocation {
                type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: gpu.info.ordinal as i32,
            },
            win32SecurityAttributes: ptr::null_mut(),
            maxSize: max_size.map_or(0, |max| (max / Self::GROWTH_STEP).max(1) * Self::GROWTH_STEP),
            reserved: [0; 56],
        };
        let mut pool = ptr::null_mut();
        // SAFETY: the driver reads `properties` and writes `pool`, both locals of the right types.
        unsafe { call_on!(gpu, cuMemPoolCreate(&mut pool, &properties))? };
        let resource = CudaAsync { gpu, pool: Handle(pool), own_stream };
        // By default the pool would shrink to nothing at every synchronisation.
        let mut keep = u64::MAX;
        let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pool was just created, and this attribute's value is a u64, as `keep` is.
        unsafe {
            call_on!(resource.gpu, cuMemPoolSetAttribute(pool, threshold, (&raw mut keep).cast()))?
        };
        Ok(resource)
    }
}

// SAFETY: allocations have the padded size. The driver aligns them to at least 256 bytes, and
// reuses freed memory only after the work that was ordered before its free.
unsafe impl MemoryResource for CudaAsync {
    fn allocate(&self, bytes: usize, stream: &Stream) -> Result<usize> {
        let handle = stream.as_cuda().unwrap_or(&self.own_stream).handle();
        let mut address = 0;
        // SAFETY: `self` owns the pool, the stream is borrowed for the call, and `address` is a
        // local.
        unsafe {
            call_on!(
                self.gpu,
                cuMemAllocFromPoolAsync(&mut address, padded(bytes), self.pool.0, handle)
            )
        }
        .map_err(|error| map_out_of_memory(error, self.kind(), bytes))?;
        if stream.as_cuda().is_none() {
            self.own_stream.synchronize()?;
        }
        Ok(address)
    }

    unsafe fn deallocate(&self, address: usize, _: usize, stream: &Stream) {
        let handle = stream.as_cuda().unwrap_or(&self.own_stream).handle();
        // SAFETY: the caller passes a live allocation of this pool, whose uses are done or ordered
        // before this point of the stream.
        _ = unsafe { call_on!(self.gpu, cuMemFreeAsync(address, handle)) };
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Device
    }

    fn release_unused(&self) {
        // SAFETY: the pool lives until `drop`, and trimming releases only unused memory.
        _ = unsafe { call_on!(self.gpu, cuMemPoolTrimTo(self.pool.0, 0)) };
    }
}

impl Drop for CudaAsync {
    fn drop(&mut self) {
        // SAFETY: `self` owns the pool, and never uses it again. The driver defers the destruction
        // until pending frees are done.
        _ = unsafe { call_on!(self.gpu, cuMemPoolDestroy(self.pool.0)) };
    }
}
