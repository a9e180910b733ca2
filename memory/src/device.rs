//! The device that work runs on, which is the CPU or one GPU.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::cuda::{CudaStream, Gpu, GpuInfo, call_on};
use crate::internal::Module;
use crate::{Error, Result, Stream, host_memory};

/// Where kernels run: one GPU, or the CPU. Clones are the same device.
///
/// ```
/// use gpushuffle_memory::Device;
///
/// let device = Device::cuda(0).unwrap_or_else(|why| {
///     eprintln!("using the CPU: {why}");
///     Device::cpu()
/// });
/// assert!(device.available_memory()? > 0);
/// # Ok::<(), gpushuffle_memory::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Option<Arc<Cuda>>);

struct Cuda {
    gpu: Arc<Gpu>,
    modules_by_address: Mutex<FxHashMap<usize, Module>>,
}

impl Device {
    /// The CPU, whose device memory is host memory.
    pub const fn cpu() -> Self {
        Device(None)
    }

    /// The visible GPU with this number, through its primary context.
    ///
    /// Fails with [`Error::Unavailable`], which says what is missing, on a machine without one.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        let gpu = Arc::new(Gpu::open(ordinal)?);
        Ok(Device(Some(Arc::new(Cuda { gpu, modules_by_address: Mutex::default() }))))
    }

    /// The GPU's description, or `None` for the CPU.
    pub fn gpu_info(&self) -> Option<&GpuInfo> {
        self.0.as_ref().map(|cuda| &cuda.gpu.info)
    }

    /// Whether this is the CPU.
    pub fn is_cpu(&self) -> bool {
        self.0.is_none()
    }

    /// The bytes that could be allocated now. For the CPU, that is within the cgroup's limit.
    pub fn available_memory(&self) -> Result<usize> {
        self.0
            .as_ref()
            .map_or_else(|| Ok(host_memory::available()), |cuda| cuda.gpu.available_memory())
    }

    /// Blocks until the work on all of the device's streams is done, other libraries' included.
    pub fn synchronize(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |cuda| cuda.gpu.synchronize())
    }

    /// A new stream, which does not wait for CUDA's default stream.
    pub fn new_stream(&self) -> Result<Stream> {
        let Some(cuda) = &self.0 else { return Ok(Stream::host()) };
        Ok(Stream::from_async(Arc::new(CudaStream::new(&cuda.gpu)?)))
    }

    /// Wraps a `CUstream` or `cudaStream_t` that the caller owns. Null is the default stream.
    ///
    /// # Safety
    /// The stream must live while the result is used, and until every context and buffer on it
    /// has been dropped. Pools do not need it after that.
    pub unsafe fn borrow_stream(&self, handle: *mut c_void) -> Result<Stream> {
        // SAFETY: `handle` must outlive every use of the result, which `# Safety` above requires.
        let stream = unsafe { CudaStream::borrow(self.gpu("a CUDA stream")?, handle.cast())? };
        Ok(Stream::from_async(Arc::new(stream)))
    }

    /// The GPU, or an error saying that `option` needs one.
    pub(crate) fn gpu(&self, option: &'static str) -> Result<&Arc<Gpu>> {
        self.0.as_ref().map(|cuda| &cuda.gpu).ok_or(needs_gpu(option))
    }
}

/// Runs `work` with the primary context of `device` current, as libraries on the CUDA runtime need.
/// On the CPU it just runs `work`.
pub fn while_current<T>(device: &Device, work: impl FnOnce() -> T) -> Result<T> {
    let _current = device.0.as_ref().map(|cuda| cuda.gpu.make_current()).transpose()?;
    Ok(work())
}

/// Runs `work` between `cuProfilerStart` and `cuProfilerStop` on `device`, which must be a GPU, so
/// that a profiler can capture only that work.
pub fn while_profiling<T>(device: &Device, work: impl FnOnce() -> T) -> Result<T> {
    let gpu = device.gpu("the CUDA profiler")?;
    // SAFETY: the call needs only a current context, which `call_on!` sets.
    unsafe { call_on!(gpu, cuProfilerStart())? };
    let outcome = work();
    // SAFETY: the call needs only a current context, which `call_on!` sets.
    unsafe { call_on!(gpu, cuProfilerStop())? };
    Ok(outcome)
}

/// Compiles `ptx` for `device`, which must be a GPU. The module is cached by the address of `ptx`.
pub fn load_module(device: &Device, ptx: &'static CStr) -> Result<Module> {
    let cuda = device.0.as_ref().ok_or(needs_gpu("PTX"))?;
    let mut modules = cuda.modules_by_address.lock();
    if let Some(module) = modules.get(&ptx.as_ptr().addr()) {
        return Ok(module.clone());
    }
    let module = Module::load(&cuda.gpu, ptx)?;
    modules.insert(ptx.as_ptr().addr(), module.clone());
    Ok(module)
}

fn needs_gpu(option: &'static str) -> Error {
    Error::InvalidOption { option, reason: "it needs a GPU, and the device is the CPU" }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.gpu_info().map(|gpu| gpu.ordinal) == other.gpu_info().map(|gpu| gpu.ordinal)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(cuda) => write!(f, "{:?}", cuda.gpu),
            None => f.write_str("the CPU"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
