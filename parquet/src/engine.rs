//! Runs kernels and copies for any number of threads, on whichever device a context has.
//!
//! Every call returns once its work is done, and calls from different threads overlap on a few
//! streams. All memory is allocated and freed on the context's stream: work here first waits for
//! that stream, and ends before anything is freed. So the pool needs only one free list.

use std::ffi::CStr;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::{cast_slice, cast_slice_mut};
use gpushuffle_memory::internal::{
    Grid, Kernel, Workers, download_in_order, load_module, sleep_until_done, upload_in_order,
};
use gpushuffle_memory::{Buffer, Context, Stream};
use parking_lot::{Condvar, Mutex};

use crate::Result;
use crate::codec::{Codec, Direction, Nvcomp, Runner};
use crate::kernels::{self, GpuTask, Task};
use crate::statistics::{CodecUse, Fallback, Statistics, add};

/// With the copy stream and the context's, this is as many streams as the driver runs concurrently
/// by default.
const STREAMS: usize = 6;

// SAFETY: the bytes must end in their only NUL. One is appended here, and PTX is text without any.
static PTX: &CStr = unsafe {
    CStr::from_bytes_with_nul_unchecked(
        concat!(include_str!("../kernels/sm_75.ptx"), "\0").as_bytes(),
    )
};

/// A context with the Parquet kernels loaded. Clones share the kernels and the statistics.
#[derive(Clone)]
pub struct Engine {
    pub(crate) context: Context,
    backend: Arc<Backend>,
    statistics: Arc<Mutex<Statistics>>,
    is_nvcomp_disabled: Arc<AtomicBool>,
}

enum Backend {
    Cpu,
    Cuda(Cuda),
    /// The GPU's kernels, compiled for the host.
    #[cfg(test)]
    Emulated(&'static libloading::Library),
}

struct Cuda {
    /// In the order of [`kernels::NAMES`].
    kernels: Vec<Kernel>,
    idle_streams: Mutex<Vec<Stream>>,
    stream_returned: Condvar,
    /// Copies have a separate stream, so that no kernel holds up a slot of the pinned ring.
    copies: Stream,
}

impl Engine {
    /// Loads the kernels if the device is a GPU.
    pub fn new(context: &Context) -> Result<Self> {
        let device = context.device();
        let backend = if device.is_cpu() {
            Backend::Cpu
        } else {
            let module = load_module(device, PTX)?;
            let kernels = kernels::NAMES.iter().map(|name| module.kernel(name));
            let streams = (0..STREAMS).map(|_| device.new_stream());
            Backend::Cuda(Cuda {
                kernels: kernels.collect::<Result<_, _>>()?,
                idle_streams: Mutex::new(streams.collect::<Result<_, _>>()?),
                stream_returned: Condvar::new(),
                copies: device.new_stream()?,
            })
        };
        Ok(Self::with_backend(context, backend))
    }

    fn with_backend(context: &Context, backend: Backend) -> Self {
        let (statistics, is_nvcomp_disabled) = Default::default();
        let (context, backend) = (context.clone(), Arc::new(backend));
        Engine { context, backend, statistics, is_nvcomp_disabled }
    }

    #[cfg(test)]
    pub(crate) fn emulated(context: &Context, kernels: &'static libloading::Library) -> Self {
        Self::with_backend(context, Backend::Emulated(kernels))
    }

    /// The context whose device and memory the engine uses.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The fallbacks and codecs that this engine and its clones have used.
    pub fn statistics(&self) -> Statistics {
        self.statistics.lock().clone()
    }

    pub(crate) fn record_fallback(&self, column: &str, reason: &'static str) {
        add(&mut self.statistics.lock().fallbacks, Fallback { column: column.to_owned(), reason });
    }

    pub(crate) fn record_codecs(
        &self,
        direction: Direction,
        uses: impl Iterator<Item = (Codec, Runner)>,
    ) {
        let mut uses = Vec::from_iter(uses);
        uses.dedup();
        let Statistics { compressed, decompressed, .. } = &mut *self.statistics.lock();
        let list = if direction == Direction::Compress { compressed } else { decompressed };
        uses.iter().for_each(|(codec, runner)| {
            add(list, CodecUse { codec: codec.name(), by: runner.name() })
        });
    }

    /// Chooses where pages are compressed or decompressed with a codec.
    pub(crate) fn runner(&self, codec: Codec, direction: Direction) -> Runner {
        let has_nvcomp =
            || !self.is_nvcomp_disabled.load(Relaxed) && Nvcomp::can_run(codec, direction);
        match (&*self.backend, codec) {
            (Backend::Cpu, _) => Runner::Host,
            (_, Codec::None | Codec::Snappy) => Runner::Kernels,
            (_, Codec::Zstd) if direction == Direction::Decompress => Runner::Kernels,
            (Backend::Cuda(_), _) if has_nvcomp() => Runner::Nvcomp,
            _ => Runner::Host,
        }
    }

    pub(crate) fn disable_nvcomp(&self) {
        self.is_nvcomp_disabled.store(true, Relaxed);
    }

    /// Runs host work on the free cores. If several items fail, the error is that of the earliest.
    pub(crate) fn try_for_each<T: Send>(
        &self,
        items: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let failure = Mutex::new(None);
        Workers::of(&self.context).for_each(items.enumerate(), |(index, item)| {
            let is_first = |failure: &Option<(usize, _)>| {
                failure.as_ref().is_none_or(|earlier| index < earlier.0)
            };
            if is_first(&failure.lock())
                && let Err(error) = work(item)
            {
                Some(failure.lock())
                    .filter(|failure| is_first(failure))
                    .map(|mut failure| failure.replace((index, error)));
            }
        });
        failure.into_inner().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Whether [`Engine::run_on_gpu`] can be called.
    pub(crate) fn has_gpu_kernels(&self) -> bool {
        !matches!(*self.backend, Backend::Cpu)
    }

    /// Runs each task with its kernel, or with its CPU code if the device is the CPU.
    ///
    /// # Safety
    /// Each task's addresses must point to the arrays that its type documents. That memory must be
    /// ready on the context's stream, and stay allocated during the call.
    pub(crate) unsafe fn run<T: Task>(&self, tasks: &mut [T]) -> Result<()> {
        if self.has_gpu_kernels() {
            // SAFETY: `run_on_gpu` needs valid, live addresses in each task, which this function
            // requires too.
            return unsafe { self.run_on_gpu(tasks) };
        }
        // SAFETY: the tasks' addresses must be valid in host memory. This function requires them
        // valid on the device, which here is the CPU.
        Workers::of(&self.context).for_each(tasks.iter_mut(), |task| unsafe { task.run_on_cpu() });
        Ok(())
    }

    /// Launches the tasks' kernel with a block for each task, and copies their results back.
    ///
    /// # Safety
    /// Each task's addresses must point to the arrays that its type documents. That memory must be
    /// ready on the context's stream, and stay allocated during the call.
    pub(crate) unsafe fn run_on_gpu<T: GpuTask>(&self, tasks: &mut [T]) -> Result<()> {
        let cuda = match &*self.backend {
            _ if tasks.is_empty() => return Ok(()),
            Backend::Cpu => unreachable!("the CPU has no {:?}", T::NAME),
            Backend::Cuda(cuda) => cuda,
            #[cfg(test)]
            // SAFETY: the symbol must have this signature, which the `KERNEL` macro of
            // `emulator.cpp` gives every kernel. The emulated device is the CPU, so the tasks'
            // addresses are host memory.
            Backend::Emulated(library) => unsafe {
                let kernel = library.get::<unsafe extern "C" fn(*mut T, usize)>(T::NAME);
                kernel.expect("the emulator has every kernel")(tasks.as_mut_ptr(), tasks.len());
                return Ok(());
            },
        };
        let index = kernels::NAMES.iter().position(|&name| name == T::NAME);
        let kernel = &cuda.kernels[index.expect("every kernel is listed")];
        let (buffer, bytes) = (self.context.allocate(size_of_val(tasks))?, size_of_val(tasks));
        let (on_device, grid) = (buffer.address(), Grid::new(tasks.len() as u32, T::THREADS));
        // SAFETY: both copies need `bytes` bytes at each end, which is the size of `tasks` and of
        // `buffer`. Both outlive the work, since `on_stream` waits for it. The kernel takes an
        // array of `T`, one for each block, whose addresses this function requires to be valid.
        self.on_stream(|stream| unsafe {
            stream.copy(on_device, tasks.as_ptr() as usize, bytes)?;
            kernel.launch(stream, grid, &on_device)?;
            // A copy to pageable memory would wait for the kernel inside the driver, which spins.
            sleep_until_done(stream)?;
            Ok(stream.copy(tasks.as_mut_ptr() as usize, on_device, bytes)?)
        })
    }

    /// Gives `work` an idle stream that has waited for the context's, and then waits until that
    /// stream is done.
    pub(crate) fn on_stream<T>(&self, work: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        let Backend::Cuda(cuda) = &*self.backend else { return work(&Stream::host()) };
        let mut idle = cuda.idle_streams.lock();
        cuda.stream_returned.wait_while(&mut idle, |idle| idle.is_empty());
        let stream = idle.pop().expect("the wait ended with an idle stream");
        drop(idle);
        let waited = stream.wait_for(self.context.stream());
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            waited.map_err(Into::into).and_then(|()| work(&stream))
        }));
        let finished = stream.synchronize();
        cuda.idle_streams.lock().push(stream);
        cuda.stream_returned.notify_one();
        let outcome = outcome.unwrap_or_else(|panic| resume_unwind(panic));
        finished?;
        outcome
    }

    /// Like [`Engine::on_stream`], but on the one stream for copies through the context's pinned
    /// ring.
    pub(crate) fn on_copy_stream<T>(&self, work: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        let Backend::Cuda(cuda) = &*self.backend else { return work(&Stream::host()) };
        // Other threads share the copy stream, so this thread waits for the context's stream in its
        // place.
        self.context.stream().record()?.synchronize()?;
        // A caller's reader or writer may panic, and the copies must end before their memory is freed.
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&cuda.copies)));
        cuda.copies.record()?.synchronize()?;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Copies `values` to the device.
    ///
    /// # Safety
    /// `to` must have room for `values` in device memory that nothing else uses during the call.
    pub(crate) unsafe fn write<T: bytemuck::Pod>(&self, to: usize, values: &[T]) -> Result<()> {
        let mut rest: &[u8] = cast_slice(values);
        let (range, context) = (to..to + rest.len(), &self.context);
        let fill = |window: &mut [u8]| {
            window.copy_from_slice(rest.split_off(..window.len()).expect("the window fits"));
            Ok(())
        };
        // SAFETY: the range must be ours to write until the copies end. This function requires that
        // for the whole call, and `on_copy_stream` waits for them.
        self.on_copy_stream(|stream| unsafe { upload_in_order(context, stream, range, fill) })
    }

    /// Writes `len` bytes that `fill` produces all at once. On the CPU it fills them in place.
    ///
    /// # Safety
    /// `to` must have room for `len` bytes in device memory that nothing else uses during the call.
    pub(crate) unsafe fn write_with(
        &self,
        to: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if self.context.device().is_cpu() {
            // SAFETY: the slice needs `len` bytes of host memory that nothing else uses. This
            // function requires those of the device, which here is the CPU.
            return fill(unsafe { std::slice::from_raw_parts_mut(to as _, len) });
        }
        let mut staged = self.context.allocate_host(len)?;
        let staged = staged.as_mut_slice().expect("it is host memory");
        fill(staged)?;
        // SAFETY: `to` must have room for `staged`, which has the `len` bytes that this function
        // requires.
        unsafe { self.write(to, staged) }
    }

    /// Gives `visit` a whole range of device memory as one slice. On the CPU nothing is copied.
    ///
    /// # Safety
    /// `from` must be device memory that is ready on the context's stream, and that nothing writes
    /// during the call.
    pub(crate) unsafe fn read_with<T>(
        &self,
        from: Range<usize>,
        visit: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        if self.context.device().is_cpu() && !from.is_empty() {
            // SAFETY: the slice needs host memory that nothing writes. This function requires that
            // of the device's memory, and the device here is the CPU.
            return visit(unsafe { std::slice::from_raw_parts(from.start as _, from.len()) });
        }
        let mut staged = self.context.allocate_host(from.len())?;
        let staged = staged.as_mut_slice().expect("it is host memory");
        // SAFETY: `staged` has the length of `from`, so the read stays in the range that this
        // function requires to be readable.
        unsafe { self.read(from.start, staged)? };
        visit(staged)
    }

    /// Copies `values` into a new buffer on the device.
    pub(crate) fn upload<T: bytemuck::Pod>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.context.allocate(size_of_val(values))?;
        // SAFETY: the buffer was allocated with the size of `values`, and nothing else has it yet.
        unsafe { self.write(buffer.address(), values)? };
        Ok(buffer)
    }

    /// Fills `out` from the device.
    ///
    /// # Safety
    /// As many bytes as `out` has, at `from`, must be device memory that is ready on the context's
    /// stream, and that nothing writes during the call.
    pub(crate) unsafe fn read<T: bytemuck::Pod>(&self, from: usize, out: &mut [T]) -> Result<()> {
        let mut rest: &mut [u8] = cast_slice_mut(out);
        // SAFETY: the range is exactly the bytes that this function requires to be ready and
        // unchanged.
        unsafe {
            self.read_in_order(from..from + rest.len(), |window| {
                rest.split_off_mut(..window.len())
                    .expect("the window fits")
                    .copy_from_slice(window);
                Ok(())
            })
        }
    }

    /// Gives `visit` the bytes of a range in order, a piece at a time.
    ///
    /// # Safety
    /// `from` must be device memory that is ready on the context's stream, and that nothing writes
    /// during the call.
    pub(crate) unsafe fn read_in_order(
        &self,
        from: Range<usize>,
        visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the range must be ready on `stream` and stay unchanged. This function requires
        // that on the context's stream, which `on_copy_stream` waits for first.
        self.on_copy_stream(|stream| unsafe {
            download_in_order(&self.context, stream, from, visit)
        })
    }
}

/// Gives arrays their offsets in one buffer, which is allocated once all of them are known.
#[derive(Default)]
pub(crate) struct Arena {
    len: usize,
}

impl Arena {
    /// Enough for Arrow's widest types and the kernels' widest stores.
    const ALIGNMENT: usize = 16;

    /// Adds an array of `bytes` bytes, and returns its offset.
    pub(crate) fn reserve(&mut self, bytes: usize) -> usize {
        let offset = self.len;
        self.len += bytes.next_multiple_of(Self::ALIGNMENT);
        offset
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn allocate(&self, engine: &Engine) -> Result<Buffer> {
        Ok(engine.context.allocate(self.len)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ptx_has_every_kernel() {
        for name in kernels::NAMES.map(|name| name.to_str().unwrap()) {
            assert!(PTX.to_str().unwrap().contains(&format!(".entry {name}(")), "{name}");
        }
    }
}
