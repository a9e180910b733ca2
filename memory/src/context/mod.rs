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
use self::resources::{Account, Resource, Resources};
use self::staging::Staging;
use crate::gate::Gate;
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
    pub(crate) core: Arc<Core>,
    pub(crate) background: Arc<BackgroundSpiller>,
}

/// The part of a context that its spilling thread holds too.
pub(crate) struct Core {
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
    /// The threads that are in [`retry::retry_exclusively`].
    workers_with_scratch: Arc<Gate>,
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
        let (resources, staging) = Resources::new(&options)?;
        let core = Core {
            spills_ahead: options.spills_ahead,
            spill_stream: device.new_stream()?,
            workers: Workers::new(options.threads.unwrap_or(cores.div_ceil(options.host_sharers)))?,
            disk: Disk::new(
                options.spill_dir,
                options.spill_storage,
                options.disk_limit,
                options.host_sharers,
            )?,
            registry: Registry::default(),
            workers_with_scratch: Arc::default(),
            device,
            stream,
            staging,
            resources,
        };
        let context = Context { core: Arc::new(core), background: Arc::default() };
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
        &self.core.device
    }

    /// The stream that all of the context's device work and device buffers are on.
    pub fn stream(&self) -> &Stream {
        &self.core.stream
    }

    /// The device's pool, for other work to allocate from. Nothing is spilled for such work, and
    /// it counts against the device limit only if the pool grows on demand on a GPU.
    pub fn shared_resource(&self) -> Arc<dyn MemoryResource> {
        self.core.resources.shared.clone()
    }

    /// Allocates device memory on the context's stream.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.allocate_from(&self.core.resources.device, bytes, &self.core.stream)
    }

    /// As [`Context::allocate`], for other work on another stream of the device. Unlike memory from
    /// [`Context::shared_resource`], it is in the context's statistics, and room is made for it.
    pub fn allocate_on(&self, bytes: usize, stream: &Stream) -> Result<Buffer> {
        check_device(stream, self.device())?;
        self.allocate_from(&self.core.resources.device, bytes, stream)
    }

    /// Allocates host memory, which [`Buffer::as_mut_slice`] gives at once.
    pub fn allocate_host(&self, bytes: usize) -> Result<Buffer> {
        self.allocate_from(&self.core.resources.host, bytes, &Stream::host())
    }

    fn allocate_from(&self, resource: &Resource, bytes: usize, stream: &Stream) -> Result<Buffer> {
        self.core.making_room(|| Buffer::new(resource.clone(), bytes, stream))
    }

    /// Counts memory that the caller gets elsewhere against the host limit.
    pub fn reserve_host(&self, bytes: usize) -> Result<Reservation> {
        let resources = &self.core.resources;
        let reserve = || resources.host_account.budget.reserve(bytes);
        self.core.making_room(|| {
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
        self.core.account(tier).budget.limit()
    }

    /// What a tier holds and has held.
    pub fn usage(&self, tier: Tier) -> Usage {
        let Account { budget, ledger } = self.core.account(tier);
        Usage {
            limit: budget.limit(),
            held_bytes: budget.used(),
            peak_held_bytes: budget.peak(),
            counters: ledger.counters(),
            spilled_bytes: self.core.registry.spilled_into(tier),
        }
    }

    /// Counts a tier's allocations from now on, as [`Statistics::scope`] does.
    ///
    /// [`Statistics::scope`]: crate::resource::Statistics::scope
    pub fn scope(&self, tier: Tier) -> Scope {
        self.core.account(tier).ledger.scope()
    }

    /// Whether the context has the pinned pool that was asked for.
    pub fn has_pinned_pool(&self) -> bool {
        self.core.resources.pinned_pool.is_some()
    }

    /// Gives the slabs that hold nothing back to the driver and the system.
    pub fn release_unused(&self) {
        self.core.resources.device.release_unused();
        self.core.resources.host.release_unused();
    }

    /// Writes out the allocation logs, and reports the first error that any met.
    pub fn flush_logs(&self) -> Result<()> {
        self.core.resources.logs.iter().try_for_each(|log| log.flush())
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

impl Core {
    pub(crate) fn account(&self, tier: Tier) -> &Account {
        match tier {
            Tier::Device => &self.resources.device_account,
            Tier::Host => &self.resources.host_account,
            Tier::Disk => &self.disk.account,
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
        Arc::ptr_eq(&self.core, &other.core)
    }
}

impl Eq for Context {}
