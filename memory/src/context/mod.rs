//! Everything that work on one device needs: a stream, memory under limits, and threads.

mod builder;
mod limits;
pub(crate) mod resources;
pub(crate) mod retry;
pub(crate) mod staging;
pub(crate) mod transfers;

use std::fmt;
use std::sync::Arc;

pub use self::builder::{Allocator, ContextBuilder};
use self::resources::{Resource, Resources, TierAccounting};
use self::staging::Staging;
use crate::advisory_lock::AdvisoryLock;
use crate::internal::{HumanBytes, Workers, is_stream_of};
use crate::resource::{Counters, MemoryResource, Scope};
use crate::spill::{BackgroundSpiller, Disk, Registry};
use crate::{Buffer, Device, Error, Reservation, Result, Stream, Tier};

/// A device with a stream, memory under hard limits, and threads. Clones share all of it.
///
/// When a limit is in the way, the context makes room by spilling its
/// [`Spillable`](crate::Spillable)s, and fails only when none is left to spill.
///
/// ```
/// use gpushuffle_memory::{Context, Device, Tier};
///
/// let context = Context::builder(Device::cpu()).device_limit(4 << 20).build()?;
/// let first = context.spillable(context.allocate(3 << 20)?)?;
/// let _second = context.allocate(3 << 20)?;
/// assert_eq!(first.tier(), Tier::Host);
/// assert!(context.allocate(3 << 20).is_err());
/// # Ok::<(), gpushuffle_memory::Error>(())
/// ```
#[derive(Clone)]
pub struct Context {
    pub(crate) inner: Arc<ContextInner>,
    pub(crate) background: Arc<BackgroundSpiller>,
}

/// The state that a context shares with its background spilling thread.
pub(crate) struct ContextInner {
    pub(crate) device: Device,
    pub(crate) stream: Stream,
    /// Spills run here, beside the kernels on `stream`.
    pub(crate) spill_stream: Stream,
    pub(crate) spills_ahead: bool,
    pub(crate) workers: Workers,
    pub(crate) staging: Staging,
    pub(crate) resources: Resources,
    pub(crate) disk: Arc<Disk>,
    pub(crate) registry: Registry,
    /// Held by the threads that are in [`retry::retry_exclusively`].
    scratch_lock: Arc<AdvisoryLock>,
}

/// The state of one tier of a [`Context`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Usage {
    /// The tier's limit.
    pub limit: Option<usize>,
    /// The bytes that count against the limit now, idle parts of slabs included.
    pub held_bytes: usize,
    /// The highest that `held_bytes` has been.
    pub peak_held_bytes: usize,
    /// The allocations made in the tier.
    pub counters: Counters,
    /// The bytes ever spilled into the tier.
    pub spilled_bytes: usize,
}

impl Context {
    /// A context with the default options.
    pub fn new(device: Device) -> Result<Self> {
        Context::builder(device).build()
    }

    /// The options for a context on `device`.
    pub fn builder(device: Device) -> ContextBuilder {
        ContextBuilder::new(device)
    }

    fn from_options(options: ContextBuilder) -> Result<Self> {
        let device = options.device.clone();
        let stream = options.stream.clone().map_or_else(|| device.new_stream(), Ok)?;
        check_device(&stream, &device)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = options.threads.unwrap_or(cores.div_ceil(options.contexts_on_host));
        let (resources, staging) = Resources::new(&options)?;
        let inner = ContextInner {
            spills_ahead: options.spills_ahead,
            spill_stream: device.new_stream()?,
            workers: Workers::new(threads)?,
            disk: Disk::new(
                options.spill_dir,
                options.spill_storage,
                options.disk_limit,
                options.contexts_on_host,
            )?,
            registry: Registry::default(),
            scratch_lock: Arc::default(),
            device,
            stream,
            staging,
            resources,
        };
        let context = Context { inner: Arc::new(inner), background: Arc::default() };
        let limit = |tier| context.limit(tier).map_or("none".into(), |l| HumanBytes(l).to_string());
        log::info!(
            "made a context on {}, with the limits {} (device), {} (host) and {} (disk)",
            context.device(),
            limit(Tier::Device),
            limit(Tier::Host),
            limit(Tier::Disk)
        );
        Ok(context)
    }

    /// The device that the context works on.
    pub fn device(&self) -> &Device {
        &self.inner.device
    }

    /// The stream that all of the context's device work and device buffers are on.
    pub fn stream(&self) -> &Stream {
        &self.inner.stream
    }

    /// The device's pool, for other work to allocate from. Nothing is spilled for such work, and
    /// it counts against the device limit only if the pool grows on demand on a GPU.
    pub fn shared_resource(&self) -> Arc<dyn MemoryResource> {
        self.inner.resources.shared.clone()
    }

    /// Allocates device memory on the context's stream.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.allocate_from(&self.inner.resources.device, bytes, &self.inner.stream)
    }

    /// As [`Context::allocate`], for other work on another stream of the device. Unlike memory from
    /// [`Context::shared_resource`], it is in the statistics, and the context spills for it.
    pub fn allocate_on(&self, bytes: usize, stream: &Stream) -> Result<Buffer> {
        check_device(stream, self.device())?;
        self.allocate_from(&self.inner.resources.device, bytes, stream)
    }

    /// Allocates host memory on the host stream, so [`Buffer::as_mut_slice`] can access it at once.
    pub fn allocate_host(&self, bytes: usize) -> Result<Buffer> {
        self.allocate_from(&self.inner.resources.host, bytes, &Stream::host())
    }

    fn allocate_from(&self, resource: &Resource, bytes: usize, stream: &Stream) -> Result<Buffer> {
        self.inner.spill_and_retry(|| Buffer::new(resource.clone(), bytes, stream))
    }

    /// Counts memory that the caller gets elsewhere against the host limit.
    pub fn reserve_host(&self, bytes: usize) -> Result<Reservation> {
        let resources = &self.inner.resources;
        let reserve = || resources.host_accounting.budget.reserve(bytes);
        self.inner.spill_and_retry(|| {
            reserve().or_else(|_| {
                resources.host.release_unused();
                reserve()
            })
        })
    }

    /// The most bytes that the device could ever hold: on the CPU, the tighter of two limits.
    pub fn device_capacity(&self) -> Option<usize> {
        let host = self.limit(Tier::Host).filter(|_| self.device().is_cpu());
        self.limit(Tier::Device).into_iter().chain(host).min()
    }

    /// The limit of a tier, in bytes.
    pub fn limit(&self, tier: Tier) -> Option<usize> {
        self.inner.accounting(tier).budget.limit()
    }

    /// A tier's current and peak usage.
    pub fn usage(&self, tier: Tier) -> Usage {
        let TierAccounting { budget, counters } = self.inner.accounting(tier);
        Usage {
            limit: budget.limit(),
            held_bytes: budget.used(),
            peak_held_bytes: budget.peak(),
            counters: counters.overall(),
            spilled_bytes: self.inner.registry.spilled_into(tier),
        }
    }

    /// Counts a tier's allocations from now on, as [`Statistics::scope`] does.
    ///
    /// [`Statistics::scope`]: crate::resource::Statistics::scope
    pub fn scope(&self, tier: Tier) -> Scope {
        self.inner.accounting(tier).counters.scope()
    }

    /// Whether the context has the pinned pool that was asked for.
    pub fn has_pinned_pool(&self) -> bool {
        self.inner.resources.pinned_pool.is_some()
    }

    /// Gives the slabs that hold nothing back to the driver and the system.
    pub fn release_unused(&self) {
        self.inner.resources.device.release_unused();
        self.inner.resources.host.release_unused();
    }

    /// Writes out the allocation logs, and reports the first error that any met.
    pub fn flush_logs(&self) -> Result<()> {
        self.inner.resources.logs.iter().try_for_each(|log| log.flush())
    }

    pub(crate) fn check_on_stream(&self, buffer: &Buffer) -> Result<()> {
        let reason = "it is not on the context's stream";
        let on_stream = buffer.stream() == self.stream();
        on_stream.then_some(()).ok_or(Error::InvalidOption { option: "the buffer", reason })
    }
}

fn check_device(stream: &Stream, device: &Device) -> Result<()> {
    if !is_stream_of(stream, device) {
        let reason = "it belongs to another device";
        return Err(Error::InvalidOption { option: "the stream", reason });
    }
    Ok(())
}

impl ContextInner {
    pub(crate) fn accounting(&self, tier: Tier) -> &TierAccounting {
        match tier {
            Tier::Device => &self.resources.device_accounting,
            Tier::Host => &self.resources.host_accounting,
            Tier::Disk => &self.disk.accounting,
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("device", self.device()).finish_non_exhaustive()
    }
}

/// Clones are equal.
impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inner, &other.inner)
    }
}

impl Eq for Context {}
