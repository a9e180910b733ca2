//! Runs kernels and copies for any number of threads, on whichever device a context has.
//!
//! Every call returns once its work is done, and the threads' calls overlap on a few streams. All
//! memory belongs to the context's stream: work here first waits for that stream, and is over
//! before anything is freed. So the pool keeps one list of free blocks.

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

/// With the context's own, these are all that the driver runs side by side by default.
const STREAMS: usize = 6;

// SAFETY: a zero byte is appended, and PTX has no other.
static PTX: &CStr = unsafe {
    CStr::from_bytes_with_nul_unchecked(
        concat!(include_str!("../kernels/sm_75.ptx"), "\0").as_bytes(),
    )
};

/// A context, with the kernels loaded. Clones share them.
#[derive(Clone)]
pub struct Engine {
    pub(crate) context: Context,
    backend: Arc<Backend>,
    statistics: Arc<Mutex<Statistics>>,
    has_given_up_nvcomp: Arc<AtomicBool>,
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
    /// Copies have their own, so that no kernel holds up a slot of the pinned ring.
    copies: Stream,
}

impl Engine {
    /// Loads the kernels if the device is a GPU.
    pub fn new(context: &Context) -> Result<Self> {
        let device = context.device();
        let backend = if device.is_cpu() {
            Backend::Cpu
        } else {
            let module = load_module(&device, PTX)?;
            let kernels = kernels::NAMES.iter().map(|name| module.kernel(name));
            let streams = (0..STREAMS).map(|_| device.new_stream());
            Backend::Cuda(Cuda {
                kernels: kernels.collect::<Result<_, _>>()?,
                idle_streams: Mutex::new(streams.collect::<Result<_, _>>()?),
                stream_returned: Condvar::new(),
                copies: device.new_stream()?,
            })
        };
        Ok(Self::on(context, backend))
    }

    fn on(context: &Context, backend: Backend) -> Self {
        let (statistics, has_given_up_nvcomp) = Default::default();
        Engine {
            context: context.clone(),
            backend: Arc::new(backend),
            statistics,
            has_given_up_nvcomp,
        }
    }

    #[cfg(test)]
    pub(crate) fn emulated(context: &Context, kernels: &'static libloading::Library) -> Self {
        Self::on(context, Backend::Emulated(kernels))
    }

    /// The context that it works in.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// What has done the work of this engine and its clones.
    pub fn statistics(&self) -> Statistics {
        self.statistics.lock().clone()
    }

    pub(crate) fn note_fallback(&self, column: &str, reason: &'static str) {
        add(&mut self.statistics.lock().fallbacks, Fallback { column: column.to_owned(), reason });
    }

    pub(crate) fn note_codecs(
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

    /// What compresses or decompresses pages.
    pub(crate) fn runner(&self, codec: Codec, direction: Direction) -> Runner {
        let has_nvcomp =
            || !self.has_given_up_nvcomp.load(Relaxed) && Nvcomp::takes(codec, direction);
        match (&*self.backend, codec) {
            (Backend::Cpu, _) => Runner::Host,
            (_, Codec::None | Codec::Snappy) => Runner::Kernels,
            (_, Codec::Zstd) if direction == Direction::Decompress => Runner::Kernels,
            (Backend::Cuda(_), _) if has_nvcomp() => Runner::Nvcomp,
            _ => Runner::Host,
        }
    }

    pub(crate) fn give_up_nvcomp(&self) {
        self.has_given_up_nvcomp.store(true, Relaxed);
    }

    /// Runs host work on the cores that are free. The error is that of the first item to fail.
    pub(crate) fn try_for_each<T: Send>(
        &self,
        items: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let failure = Mutex::new(None);
        Workers::of(&self.context).for_each(items.enumerate(), |(place, item)| {
            let is_first =
                |failure: &Option<(usize, _)>| failure.as_ref().is_none_or(|own| place < own.0);
            if is_first(&failure.lock())
                && let Err(error) = work(item)
            {
                Some(failure.lock())
                    .filter(|own| is_first(own))
                    .map(|mut own| own.replace((place, error)));
            }
        });
        failure.into_inner().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Whether [`Engine::run_on_gpu`] can be called.
    pub(crate) fn has_gpu_kernels(&self) -> bool {
        !matches!(*self.backend, Backend::Cpu)
    }

    /// # Safety
    /// Each task's addresses must be as its type describes them, in memory that is ready on the
    /// context's stream and stays allocated during the call.
    pub(crate) unsafe fn run<T: Task>(&self, tasks: &mut [T]) -> Result<()> {
        if self.has_gpu_kernels() {
            // SAFETY: the caller vouches for the addresses.
            return unsafe { self.run_on_gpu(tasks) };
        }
        // SAFETY: the caller vouches for the addresses, which the CPU's device has on the host.
        Workers::of(&self.context).for_each(tasks.iter_mut(), |task| unsafe { task.run_on_cpu() });
        Ok(())
    }

    /// # Safety
    /// As for [`Engine::run`].
    pub(crate) unsafe fn run_on_gpu<T: GpuTask>(&self, tasks: &mut [T]) -> Result<()> {
        let cuda = match &*self.backend {
            _ if tasks.is_empty() => return Ok(()),
            Backend::Cpu => unreachable!("the CPU has no {:?}", T::NAME),
            Backend::Cuda(cuda) => cuda,
            #[cfg(test)]
            // SAFETY: the emulator declares each kernel so, and the caller vouches for the addresses.
            Backend::Emulated(library) => unsafe {
                let kernel = library.get::<unsafe extern "C" fn(*mut T, usize)>(T::NAME);
                kernel.expect("it has every kernel")(tasks.as_mut_ptr(), tasks.len());
                return Ok(());
            },
        };
        let place = kernels::NAMES.iter().position(|&name| name == T::NAME);
        let kernel = &cuda.kernels[place.expect("every kernel is listed")];
        let (buffer, bytes) = (self.context.allocate(size_of_val(tasks))?, size_of_val(tasks));
        let (on_device, grid) = (buffer.address(), Grid::new(tasks.len() as u32, T::THREADS));
        // SAFETY: the buffer has the tasks' size, and both outlive the work on the stream.
        self.on_stream(|stream| unsafe {
            stream.copy(on_device, tasks.as_ptr() as usize, bytes)?;
            kernel.launch(stream, grid, &on_device)?;
            // A copy to pageable memory would do this wait inside the driver, and spin.
            sleep_until_done(stream)?;
            Ok(stream.copy(tasks.as_mut_ptr() as usize, on_device, bytes)?)
        })
    }

    /// Lends `work` a stream that has waited for the context's, and then waits for that stream.
    pub(crate) fn on_stream<T>(&self, work: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        let Backend::Cuda(cuda) = &*self.backend else { return work(&Stream::host()) };
        let mut idle = cuda.idle_streams.lock();
        cuda.stream_returned.wait_while(&mut idle, |idle| idle.is_empty());
        let stream = idle.pop().expect("it has been waited for");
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

    /// As [`Engine::on_stream`], for copies through the context's pinned ring.
    pub(crate) fn copying<T>(&self, work: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        let Backend::Cuda(cuda) = &*self.backend else { return work(&Stream::host()) };
        // The stream is shared, so this thread does the waiting.
        self.context.stream().record()?.synchronize()?;
        // A caller's reader or writer may panic, and the copies must end before their memory is freed.
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&cuda.copies)));
        cuda.copies.record()?.synchronize()?;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// # Safety
    /// So many bytes at `to` must be device memory that is ours to write.
    pub(crate) unsafe fn write<T: bytemuck::Pod>(&self, to: usize, values: &[T]) -> Result<()> {
        let mut rest: &[u8] = cast_slice(values);
        let (range, context) = (to..to + rest.len(), &self.context);
        let fill = |window: &mut [u8]| {
            window.copy_from_slice(rest.split_off(..window.len()).expect("it is in the range"));
            Ok(())
        };
        // SAFETY: the caller vouches for the range, and the copies end before this call does.
        self.copying(|stream| unsafe { upload_in_order(context, stream, range, fill) })
    }

    /// As [`Engine::write`], for bytes that `fill` makes in one go. On the CPU it makes them in place.
    ///
    /// # Safety
    /// As for [`Engine::write`].
    pub(crate) unsafe fn write_with(
        &self,
        to: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if self.context.device().is_cpu() {
            // SAFETY: the caller vouches for the range, which the CPU's device has on the host.
            return fill(unsafe { std::slice::from_raw_parts_mut(to as _, len) });
        }
        let mut staged = self.context.allocate_host(len)?;
        let staged = staged.as_mut_slice().expect("it is host memory");
        fill(staged)?;
        // SAFETY: the caller vouches for the range.
        unsafe { self.write(to, staged) }
    }

    /// Gives `visit` all of a range at once. On the CPU that is not a copy.
    ///
    /// # Safety
    /// As for [`Engine::read`].
    pub(crate) unsafe fn read_with<T>(
        &self,
        from: Range<usize>,
        visit: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        if self.context.device().is_cpu() && !from.is_empty() {
            // SAFETY: the caller vouches for the range, which the CPU's device has on the host.
            return visit(unsafe { std::slice::from_raw_parts(from.start as _, from.len()) });
        }
        let mut staged = self.context.allocate_host(from.len())?;
        let staged = staged.as_mut_slice().expect("it is host memory");
        // SAFETY: the caller vouches for the range.
        unsafe { self.read(from.start, staged)? };
        visit(staged)
    }

    /// A new buffer with these values.
    pub(crate) fn upload<T: bytemuck::Pod>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.context.allocate(size_of_val(values))?;
        // SAFETY: the buffer is new, and of that size.
        unsafe { self.write(buffer.address(), values)? };
        Ok(buffer)
    }

    /// # Safety
    /// So many bytes at `from` must be device memory that nothing writes.
    pub(crate) unsafe fn read<T: bytemuck::Pod>(&self, from: usize, out: &mut [T]) -> Result<()> {
        let mut rest: &mut [u8] = cast_slice_mut(out);
        // SAFETY: the caller vouches for the range.
        unsafe {
            self.drain(from..from + rest.len(), |window| {
                rest.split_off_mut(..window.len())
                    .expect("it is in the range")
                    .copy_from_slice(window);
                Ok(())
            })
        }
    }

    /// Hands `drain` the bytes of a range in order.
    ///
    /// # Safety
    /// As for [`Engine::read`].
    pub(crate) unsafe fn drain(
        &self,
        from: Range<usize>,
        drain: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        self.copying(|stream| unsafe { download_in_order(&self.context, stream, from, drain) })
    }
}

/// Lays arrays out in one allocation that is made afterwards.
#[derive(Default)]
pub(crate) struct Arena {
    len: usize,
}

impl Arena {
    /// Arrow's widest types and the kernels' widest stores need no more.
    const ALIGNMENT: usize = 16;

    /// The offset of a new array.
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
