//! Loading PTX and launching its kernels.

use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUfunction_attribute::{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
};
use cudarc::driver::sys::{CUfunction, CUmodule};

use super::{Gpu, Handle, call_on};
use crate::{Error, Result, Stream};

/// PTX compiled for one GPU, from [`load_module`](crate::internal::load_module).
#[derive(Clone, Debug)]
pub struct Module(Arc<LoadedModule>);

#[derive(Debug)]
struct LoadedModule {
    gpu: Arc<Gpu>,
    handle: Handle<CUmodule>,
}

impl Module {
    pub(crate) fn load(gpu: &Arc<Gpu>, ptx: &CStr) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: PTX must end in a zero byte, as a `CStr` does, and `handle` is a local.
        unsafe { call_on!(gpu, cuModuleLoadData(&mut handle, ptx.as_ptr().cast()))? };
        Ok(Module(Arc::new(LoadedModule { gpu: gpu.clone(), handle: Handle(handle) })))
    }

    /// Looks up a kernel and loads it now, so that its first launch does not wait for that. It also
    /// raises the kernel's limit of dynamic shared memory to the most that the GPU allows.
    pub fn kernel(&self, name: &CStr) -> Result<Kernel> {
        let LoadedModule { gpu, handle } = &*self.0;
        let (mut function, mut fixed) = (ptr::null_mut(), 0);
        // SAFETY: `self` keeps the module loaded, `name` is a C string, and the driver writes only
        // to locals. `function` is used only after the lookup has succeeded.
        unsafe {
            call_on!(gpu, cuModuleGetFunction(&mut function, handle.0, name.as_ptr()))?;
            call_on!(
                gpu,
                cuFuncGetAttribute(&mut fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
            )?;
            let dynamic = gpu.info.shared_memory_per_block as c_int - fixed;
            let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            call_on!(gpu, cuFuncSetAttribute(function, attribute, dynamic))?;
        }
        Ok(Kernel { module: self.clone(), function: Handle(function) })
    }
}

impl Drop for LoadedModule {
    fn drop(&mut self) {
        // SAFETY: every `Kernel` holds its module, so none is left to launch. The driver waits for
        // those that are running.
        _ = unsafe { call_on!(self.gpu, cuModuleUnload(self.handle.0)) };
    }
}

/// A kernel that takes one argument, by value.
#[derive(Clone, Debug)]
pub struct Kernel {
    module: Module,
    function: Handle<CUfunction>,
}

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
        // SAFETY: `self` keeps the function loaded, and the driver copies `argument` during the
        // call. `# Safety` above requires its layout to match, and the kernel's accesses to be
        // valid.
        unsafe {
            call_on!(
                self.module.0.gpu,
                cuLaunchKernel(
                    self.function.0,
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
