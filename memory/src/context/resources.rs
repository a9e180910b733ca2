//! Builds a context's memory resources from its options, by wrapping each allocator in the pool,
//! limit, logs and statistics that they ask for.

use std::sync::Arc;

use super::builder::{Allocator, ContextBuilder};
use super::limits::Limits;
use super::staging::Staging;
use crate::resource::{
    Cuda, CudaAsync, Limited, Logged, Managed, MemoryKind, MemoryResource, Pageable, Pinned, Pool,
    SharedCounters, Statistics,
};
use crate::{Budget, Buffer, Error, Result, Stream, Tier};

pub(crate) type Resource = Arc<dyn MemoryResource>;

/// One tier's accounting. `budget` counts the bytes held against the limit, idle parts of slabs
/// included, and `counters` the allocations that callers made.
pub(crate) struct TierAccounting {
    pub(crate) budget: Budget,
    pub(crate) counters: SharedCounters,
}

impl TierAccounting {
    pub(crate) fn new(tier: Tier, limit: Option<usize>) -> Self {
        TierAccounting { budget: Budget::new(tier, limit), counters: SharedCounters::new() }
    }
}

pub(crate) struct Resources {
    pub(crate) device: Resource,
    pub(crate) host: Resource,
    pub(crate) pinned_pool: Option<Resource>,
    /// The device resource for other libraries. It bypasses the context's statistics, and bypasses
    /// the device limit too unless it is a GPU's pool that grows on demand.
    pub(crate) shared: Resource,
    pub(crate) device_accounting: TierAccounting,
    pub(crate) host_accounting: TierAccounting,
    pub(crate) logs: Vec<Arc<Logged<Resource>>>,
    host_pool: Option<Arc<Pool<Limited<Pageable>>>>,
}

impl Resources {
    pub(super) fn new(options: &ContextBuilder) -> Result<(Self, Staging)> {
        check_kinds(options)?;
        let limits = Limits::of(options)?;
        let device_accounting = TierAccounting::new(Tier::Device, limits.device);
        let host_accounting = TierAccounting::new(Tier::Host, limits.host);
        let host_budget = &host_accounting.budget;

        let (host, host_pool): (Resource, _) = match &options.host_resource {
            Some(custom) => (Arc::new(Limited::new(custom.clone(), host_budget.clone())), None),
            None => {
                let pool = Arc::new(growing_pool(Pageable::new(), host_budget)?);
                (pool.clone(), Some(pool))
            }
        };
        let (shared, device) =
            device_resources(options, &limits, &device_accounting.budget, host_budget, &host)?;

        let pinned = match &options.pinned_resource {
            Some(custom) => Some(custom.clone()),
            None => Pinned::new(&options.device).ok().map(|pinned| Arc::new(pinned) as Resource),
        };
        let pinned =
            pinned.map(|pinned| Arc::new(Limited::new(pinned, host_budget.clone())) as Resource);
        let ring = |resource: &Resource| {
            Buffer::new(resource.clone(), Staging::ring_bytes(limits.host), &Stream::host())
        };
        let ring = match &pinned {
            Some(pinned) if !options.device.is_cpu() => {
                Some(ring(pinned).or_else(|_| ring(&host))?)
            }
            _ if options.stream.as_ref().is_some_and(|stream| *stream != Stream::host()) => {
                Some(ring(&host)?)
            }
            _ => None,
        };
        let pinned_pool = pinned.zip(limits.pinned_pool).and_then(|(pinned, size)| {
            let warn = |error: &Error| log::warn!("spills will go to pageable memory: {error}");
            sized_pool(pinned, size).inspect_err(warn).ok()
        });

        let mut logs = Vec::new();
        let mut instrumented = |mut resource: Resource, tier, accounting| -> Result<Resource> {
            for (_, path) in options.logs.iter().filter(|(logged, _)| *logged == tier) {
                let log = Arc::new(Logged::create(resource, path)?);
                logs.push(log.clone());
                resource = log;
            }
            Ok(counted(resource, accounting))
        };
        let resources = Resources {
            device: instrumented(device, Tier::Device, &device_accounting)?,
            host: instrumented(host, Tier::Host, &host_accounting)?,
            pinned_pool: pinned_pool.map(|pool| counted(pool, &host_accounting)),
            shared,
            device_accounting,
            host_accounting,
            logs,
            host_pool,
        };
        Ok((resources, Staging::new(ring)))
    }

    /// The bytes of a tier that are in use. The idle parts of slabs do not count.
    pub(crate) fn in_use(&self, tier: Tier) -> usize {
        if tier == Tier::Device {
            return self.device_accounting.counters.overall().current_bytes as usize;
        }
        let idle = self
            .host_pool
            .as_ref()
            .map_or(0, |pool| pool.held_bytes().saturating_sub(pool.used_bytes()));
        self.host_accounting.budget.used().saturating_sub(idle)
    }
}

/// The resource that others may share, and the one that the context allocates from.
fn device_resources(
    options: &ContextBuilder,
    limits: &Limits,
    budget: &Budget,
    host_budget: &Budget,
    host: &Resource,
) -> Result<(Resource, Resource)> {
    let device = &options.device;
    let on_host = |resource| -> Resource { Arc::new(Limited::new(resource, host_budget.clone())) };
    let source: Resource = match (&options.device_resource, options.allocator) {
        (Some(custom), _) if device.is_cpu() => on_host(custom.clone()),
        (Some(custom), _) => custom.clone(),
        (None, Allocator::Pool) if device.is_cpu() && limits.pool.is_none() => host.clone(),
        (None, Allocator::Pool) if device.is_cpu() => on_host(Arc::new(Pageable::new())),
        (None, Allocator::Pool | Allocator::Cuda) => Arc::new(Cuda::new(device)?),
        (None, Allocator::Managed) => Arc::new(Managed::new(device)?),
        (None, Allocator::Async) => {
            Arc::new(CudaAsync::new(device, limits.pool.or(limits.device))?)
        }
    };
    let pooled = matches!(options.allocator, Allocator::Pool | Allocator::Managed);
    let shared = match limits.pool {
        Some(_) if options.allocator == Allocator::Cuda => {
            let reason = "the cuda allocator has no pool";
            return Err(Error::InvalidOption { option: "a pool size", reason });
        }
        Some(size) if pooled => sized_pool(source, size)?,
        None if pooled && options.device_resource.is_none() && !device.is_cpu() => {
            let pool: Resource = Arc::new(growing_pool(source, budget)?);
            return Ok((pool.clone(), pool));
        }
        _ => source,
    };
    Ok((shared.clone(), Arc::new(Limited::new(shared, budget.clone()))))
}

fn counted(upstream: Resource, accounting: &TierAccounting) -> Resource {
    Arc::new(Statistics::with_counters(upstream, accounting.counters.clone()))
}

fn growing_pool<R: MemoryResource>(upstream: R, budget: &Budget) -> Result<Pool<Limited<R>>> {
    let slab = budget.limit().map_or(usize::MAX, |limit| limit / 32);
    Pool::builder(Limited::new(upstream, budget.clone())).max_growth(slab).build()
}

fn sized_pool(upstream: Resource, size: usize) -> Result<Resource> {
    Ok(Arc::new(Pool::builder(upstream).initial_size(size).max_size(size).build()?))
}

fn check_kinds(options: &ContextBuilder) -> Result<()> {
    let refuse = |option, reason| Err(Error::InvalidOption { option, reason });
    let is =
        |resource: &Option<Resource>, kind| resource.as_ref().is_some_and(|r| r.kind() == kind);
    let inaccessible =
        if options.device.is_cpu() { MemoryKind::Device } else { MemoryKind::Pageable };
    if is(&options.device_resource, inaccessible) {
        return refuse("the device resource", "the device cannot reach that kind of memory");
    }
    if is(&options.host_resource, MemoryKind::Device)
        || is(&options.pinned_resource, MemoryKind::Device)
    {
        return refuse("the host resource", "the host cannot reach a GPU's memory");
    }
    if options.logs.iter().any(|(tier, _)| *tier == Tier::Disk) {
        return refuse("an allocation log", "only the device and host tiers can be logged");
    }
    Ok(())
}
