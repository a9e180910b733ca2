//! Loads the CUDA driver at run time, and declares the functions that this crate calls.
//!
//! cudarc finds the library and supplies the types. Its own wrappers panic on a missing symbol and
//! return an enum that a newer driver's status may not fit, so the table here has integer statuses.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUevent, CUfunction, CUfunction_attribute,
    CUmemPool_attribute, CUmemPoolProps, CUmemoryPool, CUmodule, CUpointer_attribute, CUresult,
    CUstream,
};

use crate::{Error, Result, Unavailable};

const OLDEST_DRIVER: c_int = 12_020;
const NO_DEVICE: u32 = CUresult::CUDA_ERROR_NO_DEVICE as u32;
pub(crate) const OUT_OF_MEMORY: u32 = CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32;
pub(crate) const NOT_READY: u32 = CUresult::CUDA_ERROR_NOT_READY as u32;

/// A driver handle, such as a `CUstream`, that threads can share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handle<P>(pub(crate) P);

// SAFETY: only the driver dereferences a handle, and it accepts handles from any thread.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: only the driver dereferences a handle, and it allows concurrent calls on one.
unsafe impl<T> Sync for Handle<*mut T> {}

macro_rules! driver_functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(crate) struct Driver {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) -> u32,)*
        }

        impl Driver {
            fn find_functions() -> Option<Self> {
                // SAFETY: each signature matches the one in `cuda.h`, and cudarc never unloads the
                // library, so the pointers stay valid. `start` has checked that it is present.
                unsafe {
                    let library = sys::culib();
                    Some(Driver { $($name: *library.get(stringify!($name).as_bytes()).ok()?,)* })
                }
            }
        }
    };
}

driver_functions! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuGetErrorString(u32, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetUuid_v2(*mut [u8; 16], CUdevice);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxRelease_v2(CUdevice);
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxSynchronize();
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamDestroy_v2(CUstream);
    cuStreamGetId(CUstream, *mut u64);
    cuStreamGetCtx(CUstream, *mut CUcontext);
    cuStreamSynchronize(CUstream);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventDestroy_v2(CUevent);
    cuEventRecord(CUevent, CUstream);
    cuEventQuery(CUevent);
    cuEventSynchronize(CUevent);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut usize, usize);
    cuMemAllocManaged(*mut usize, usize, c_uint);
    cuMemFree_v2(usize);
    cuMemHostAlloc(*mut usize, usize, c_uint);
    cuMemFreeHost(usize);
    cuMemPoolCreate(*mut CUmemoryPool, *const CUmemPoolProps);
    cuMemPoolDestroy(CUmemoryPool);
    cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, *mut c_void);
    cuMemPoolTrimTo(CUmemoryPool, usize);
    cuMemAllocFromPoolAsync(*mut usize, usize, CUmemoryPool, CUstream);
    cuMemFreeAsync(usize, CUstream);
    cuPointerGetAttributes(c_uint, *const CUpointer_attribute, *const *mut c_void, usize);
    cuMemcpyAsync(usize, usize, usize, CUstream);
    cuMemcpyPeerAsync(usize, CUcontext, usize, CUcontext, usize, CUstream);
    cuMemsetD8Async(usize, u8, usize, CUstream);
    cuProfilerStart();
    cuProfilerStop();
    cuModuleLoadData(*mut CUmodule, *const c_void);
    cuModuleUnload(CUmodule);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuFuncGetAttribute(*mut c_int, CUfunction_attribute, CUfunction);
    cuFuncSetAttribute(CUfunction, CUfunction_attribute, c_int);
    cuLaunchKernel(
        CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream,
        *mut *mut c_void, *mut *mut c_void
    );
}

/// Calls a driver function, and turns its status into a `Result` that names it.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $driver.check(stringify!($name), ($driver.$name)($($argument),*))
    };
}
pub(crate) use call;

impl Driver {
    /// Loads and starts the driver, once.
    pub(crate) fn get() -> Result<&'static Driver> {
        static DRIVER: OnceLock<Result<Driver, Unavailable>> = OnceLock::new();
        Ok(DRIVER.get_or_init(Driver::start).as_ref().map_err(Clone::clone)?)
    }

    fn start() -> Result<Driver, Unavailable> {
        // SAFETY: this loads the driver's library, whose initialisers have no preconditions.
        if !unsafe { sys::is_culib_present() } {
            return Err(Unavailable::NoDriver);
        }
        let driver = Driver::find_functions().ok_or(Unavailable::OldDriver)?;
        if driver.version() < OLDEST_DRIVER {
            return Err(Unavailable::OldDriver);
        }
        // SAFETY: `cuInit` requires only that its flags are zero.
        match unsafe { (driver.cuInit)(0) } {
            0 => Ok(driver),
            NO_DEVICE => Err(Unavailable::NoSuchGpu { ordinal: 0, visible: 0 }),
            code => Err(Unavailable::DriverFailed { message: driver.describe(code) }),
        }
    }

    /// The newest CUDA that the driver supports, as 1000 times major plus 10 times minor.
    pub(crate) fn version(&self) -> c_int {
        let mut version = 0;
        // SAFETY: the driver writes only to the local `version`. It fails only for a null pointer.
        unsafe { (self.cuDriverGetVersion)(&mut version) };
        version
    }

    pub(crate) fn check(&self, call: &'static str, code: u32) -> Result<()> {
        if code == 0 {
            Ok(())
        } else {
            Err(Error::Cuda { call, code, message: self.describe(code) })
        }
    }

    fn describe(&self, code: u32) -> String {
        let mut text = std::ptr::null();
        // SAFETY: `text` is read only on success, when the driver has pointed it at a static C
        // string.
        unsafe {
            match (self.cuGetErrorString)(code, &mut text) {
                0 => CStr::from_ptr(text).to_string_lossy().into_owned(),
                _ => format!("unknown status {code}"),
            }
        }
    }
}
