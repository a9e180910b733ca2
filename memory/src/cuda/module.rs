//! Loading PTX and launching its kernels.

use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUfunction_attribute::{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
};
use cudarc::driver::sys::{CUfunction, CUmodule};

use super::{Gpu, call_on};
use crate::{Error, Result, Stream};

/// PTX compiled for one GPU, from [`crate::Device::module`].
#[derive(Clone, Debug)]
pub struct Module(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    gpu: Arc<Gpu>,
    handle: CUmodule,
}

// SAFETY: the driver lets any thread use a module.
unsafe impl Send for Loaded {}
// SAFETY: as above.
unsafe impl Sync for Loaded {}

impl Module {
    pub(crate) fn load(gpu: &Arc<Gpu>, ptx: &CStr) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: the text ends in a zero byte.
        unsafe { call_on!(gpu, cuModuleLoadData(&mut handle, ptx.as_ptr().cast()))? };
        Ok(Module(Arc::new(Loaded { gpu: gpu.clone(), handle })))
    }

    /// Loads a kernel now, so that no launch waits for that, and allows it all the shared memory.
    pub fn kernel(&self, name: &CStr) -> Result<Kernel> {
        let Loaded { gpu, handle } = &*self.0;
        let (mut function, mut fixed) = (ptr::null_mut(), 0);
        // SAFETY: the module is live, and the pointers are to locals.
        unsafe {
            call_on!(gpu, cuModuleGetFunction(&mut function, *handle, name.as_ptr()))?;
            call_on!(
                gpu,
                cuFuncGetAttribute(&mut fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
            )?;
            let dynamic = gpu.info.shared_memory_per_block as c_int - fixed;
            let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            call_on!(gpu, cuFuncSetAttribute(function, attribute, dynamic))?;
        }
        Ok(Kernel { module: self.clone(), function })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: we loaded it. The driver waits for its running kernels.
        _ = unsafe { call_on!(self.gpu, cuModuleUnload(self.handle)) };
    }
}

/// A kernel that takes one argument, by value.
#[derive(Clone, Debug)]
pub struct Kernel {
    module: Module,
    function: CUfunction,
}

// SAFETY: the driver lets any thread launch a function.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

/// The shape of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    blocks: (u32, u32),
    threads: u32,
    shared_bytes: u32,
}

impl Grid {
    /// A row of `blocks` blocks with `threads` threads each.
    pub fn new(blocks: u32, threads: u32) -> Self {
        Grid { blocks: (blocks, 1), threads, shared_bytes: 0 }
    }

    /// Repeats the row of blocks `rows` times along y.
    pub fn rows(self, rows: u32) -> Self {
        Grid { blocks: (self.blocks.0, rows), ..self }
    }

    /// Gives each block this much dynamic shared memory.
    pub fn shared_bytes(self, shared_bytes: u32) -> Self {
        Grid { shared_bytes, ..self }
    }
}

impl Kernel {
    /// Enqueues the kernel on `stream`. A grid without blocks does nothing.
    ///
    /// # Safety
    /// `T` must have the layout of the kernel's parameter. The kernel must be sound for this grid
    /// and argument, and the memory it uses must stay allocated until it is done.
    pub unsafe fn launch<T: Copy>(&self, stream: &Stream, grid: Grid, argument: &T) -> Result<()> {
        let Grid { blocks: (x, y), threads, shared_bytes } = grid;
        if x == 0 || y == 0 {
            return Ok(());
        }
        let reason = "kernels need a CUDA stream";
        let stream =
            stream.as_cuda().ok_or(Error::InvalidOption { option: "the stream", reason })?;
        let mut arguments = [ptr::from_ref(argument).cast_mut().cast()];
        // SAFETY: the caller vouches for the kernel, and the driver copies the argument.
        unsafe {
            call_on!(
                self.module.0.gpu,
                cuLaunchKernel(
                    self.function,
                    x,
                    y,
                    1,
                    threads,
                    1,
                    1,
                    shared_bytes,
                    stream.handle(),
                    arguments.as_mut_ptr(),
                    ptr::null_mut(),
                )
            )
        }
    }
}
