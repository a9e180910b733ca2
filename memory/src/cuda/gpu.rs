//! Describes GPUs, and holds a GPU's primary context and makes it current for driver calls.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::{fmt, ptr};

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::{CUcontext, CUdevice, CUmemorytype};

use super::driver::{Driver, Handle, call};
use super::event::SpareEvents;
use crate::{Result, Unavailable};

/// A GPU's properties, as the driver reports them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuInfo {
    /// Its number among the visible GPUs.
    pub ordinal: usize,
    /// Its product name.
    pub name: String,
    /// Identifies the GPU or MIG instance, whatever its ordinal is.
    pub uuid: [u8; 16],
    /// Major and minor compute capability.
    pub compute_capability: (u32, u32),
    /// The bytes of device memory.
    pub total_memory: usize,
    /// How many streaming multiprocessors it has.
    pub multiprocessors: usize,
    /// The most bytes of shared memory that one block can have.
    pub shared_memory_per_block: usize,
    /// The bytes of its second-level cache.
    pub cache_bytes: usize,
}

/// The major and minor version of the newest CUDA that the installed driver supports.
pub fn driver_version() -> Result<(u32, u32)> {
    let version = Driver::get()?.version() as u32;
    Ok((version / 1000, version % 1000 / 10))
}

/// Describes every visible GPU, without making a context on any.
pub fn gpus() -> Result<Vec<GpuInfo>> {
    let driver = Driver::get()?;
    (0..count(driver)?).map(|ordinal| Ok(describe(driver, ordinal)?.1)).collect()
}

fn count(driver: &Driver) -> Result<usize> {
    let mut count = 0;
    // SAFETY: the driver writes only to `count`, a local of the right type.
    unsafe { call!(driver, cuDeviceGetCount(&mut count))? };
    Ok(count as usize)
}

fn describe(driver: &Driver, ordinal: usize) -> Result<(CUdevice, GpuInfo)> {
    let (mut device, mut total_memory, mut name, mut uuid) = (0, 0, [0u8; 256], [0; 16]);
    // SAFETY: the driver writes only to locals of the right types, and at most 255 bytes of `name`.
    unsafe {
        call!(driver, cuDeviceGet(&mut device, ordinal as c_int))?;
        call!(driver, cuDeviceTotalMem_v2(&mut total_memory, device))?;
        call!(driver, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        call!(driver, cuDeviceGetUuid_v2(&mut uuid, device))?;
    }
    let attribute = |which: CUdevice_attribute| {
        let mut value = 0;
        // SAFETY: the driver writes only to `value`, a local of the right type.
        unsafe { call!(driver, cuDeviceGetAttribute(&mut value, which, device)) }
            .map(|()| value as u32)
    };
    let info = GpuInfo {
        ordinal,
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        uuid,
        compute_capability: (
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        total_memory,
        cache_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
        multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
        shared_memory_per_block: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
            as usize,
    };
    Ok((device, info))
}

/// Holds a GPU's primary context, which the CUDA runtime and other libraries share.
pub(crate) struct Gpu {
    pub(crate) driver: &'static Driver,
    pub(crate) info: GpuInfo,
    pub(crate) context: Handle<CUcontext>,
    pub(super) spare_events: SpareEvents,
    device: CUdevice,
}

impl Gpu {
    pub(crate) fn open(ordinal: usize) -> Result<Self> {
        let driver = Driver::get()?;
        let visible = count(driver)?;
        if ordinal >= visible {
            return Err(Unavailable::NoSuchGpu { ordinal, visible }.into());
        }
        let (device, info) = describe(driver, ordinal)?;
        if info.compute_capability < (7, 5) {
            let (major, minor) = info.compute_capability;
            return Err(Unavailable::OldGpu { name: info.name, major, minor }.into());
        }
        let mut context = Handle(ptr::null_mut());
        // SAFETY: `device` came from the driver, which writes only to the local `context`.
        unsafe { call!(driver, cuDevicePrimaryCtxRetain(&mut context.0, device))? };
        Ok(Gpu { driver, info, context, spare_events: SpareEvents::default(), device })
    }

    /// Makes the context current until the guard drops, and then restores the caller's.
    pub(crate) fn make_current(&self) -> Result<ContextGuard<'_>> {
        let mut current = ptr::null_mut();
        // SAFETY: the driver writes only to the local `current`, and `self` keeps the context
        // retained.
        unsafe {
            call!(self.driver, cuCtxGetCurrent(&mut current))?;
            if current != self.context.0 {
                call!(self.driver, cuCtxPushCurrent_v2(self.context.0))?;
            }
        }
        let pushed = (current != self.context.0).then_some(self);
        Ok(ContextGuard { pushed, thread: PhantomData })
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the call needs only a current context, which `call_on!` sets.
        unsafe { call_on!(self, cuCtxSynchronize()) }
    }

    /// Whether the bytes lie within one pinned range. A copy that crosses the end of one fails.
    pub(crate) fn is_pinned(&self, bytes: &[u8]) -> bool {
        let (mut kind, mut start, mut len) = (0u32, 0usize, 0usize);
        let attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let values = [(&raw mut kind).cast(), (&raw mut start).cast(), (&raw mut len).cast()];
        let address = bytes.as_ptr() as usize;
        // SAFETY: both arrays have 3 entries, and each value points to a local of its attribute's
        // type. The driver accepts any address, and does not dereference it.
        let outcome = unsafe {
            call_on!(self, cuPointerGetAttributes(3, attributes.as_ptr(), values.as_ptr(), address))
        };
        outcome.is_ok()
            && kind == CUmemorytype::CU_MEMORYTYPE_HOST as u32
            && (start <= address && address + bytes.len() <= start + len)
    }

    pub(crate) fn available_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver writes only to `free` and `total`, locals of the right type.
        unsafe { call_on!(self, cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok(free)
    }
}

/// Calls a driver function with a GPU's context current.
macro_rules! call_on {
    ($gpu:expr, $($call:tt)*) => {
        $gpu.make_current().and_then(|_current| $crate::cuda::call!($gpu.driver, $($call)*))
    };
}
pub(crate) use call_on;

impl Drop for Gpu {
    fn drop(&mut self) {
        self.spare_events.destroy(self);
        // SAFETY: this balances the retain in `open`. Every stream, event, module and resource that
        // this crate made in the context holds the `Gpu`, so none is left.
        unsafe { (self.driver.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({})", self.info.ordinal, self.info.name)
    }
}

/// Pops the context that [`Gpu::make_current`] pushed, if it pushed one.
pub(crate) struct ContextGuard<'a> {
    pushed: Option<&'a Gpu>,
    thread: PhantomData<*const ()>,
}

impl Drop for ContextGuard<'_> {
    fn drop(&mut self) {
        if let Some(gpu) = self.pushed {
            let mut popped = ptr::null_mut();
            // SAFETY: `make_current` pushed a context, on this thread since the guard is not
            // `Send`, and the driver writes only to the local `popped`.
            unsafe { (gpu.driver.cuCtxPopCurrent_v2)(&mut popped) };
        }
    }
}
