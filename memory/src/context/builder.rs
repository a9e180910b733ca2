//! The options of a context.

use std::path::PathBuf;
use std::sync::Arc;

use super::Context;
use crate::resource::MemoryResource;
use crate::spill::SpillStorage;
use crate::{Device, Result, Size, Stream, Tier};

/// Where a context's device memory comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Allocator {
    /// A [`Pool`](crate::resource::Pool). This is the only allocator for the CPU.
    #[default]
    Pool,
    /// [`Cuda`](crate::resource::Cuda) with no pool: slow, but tools see every allocation.
    Cuda,
    /// [`CudaAsync`](crate::resource::CudaAsync), the driver's pool.
    Async,
    /// A pool of [`Managed`](crate::resource::Managed) memory.
    Managed,
}

/// The options of a [`Context`], from [`Context::builder`].
#[must_use]
pub struct ContextBuilder {
    pub(super) device: Device,
    pub(super) stream: Option<Stream>,
    pub(super) threads: Option<usize>,
    pub(super) allocator: Allocator,
    pub(super) pool_size: Size,
    pub(super) pinned_pool_size: Size,
    pub(super) device_limit: Size,
    pub(super) host_limit: Size,
    pub(super) disk_limit: Size,
    pub(super) contexts_on_device: usize,
    pub(super) contexts_on_host: usize,
    pub(super) spill_dir: Option<PathBuf>,
    pub(super) spill_storage: Option<Arc<dyn SpillStorage>>,
    pub(super) device_resource: Option<Arc<dyn MemoryResource>>,
    pub(super) host_resource: Option<Arc<dyn MemoryResource>>,
    pub(super) pinned_resource: Option<Arc<dyn MemoryResource>>,
    pub(super) spills_ahead: bool,
    pub(super) logs: Vec<(Tier, PathBuf)>,
}

impl ContextBuilder {
    pub(super) fn new(device: Device) -> Self {
        ContextBuilder {
            device,
            stream: None,
            threads: None,
            allocator: Allocator::default(),
            pool_size: Size::None,
            pinned_pool_size: Size::None,
            device_limit: Size::Auto,
            host_limit: Size::Auto,
            disk_limit: Size::None,
            contexts_on_device: 1,
            contexts_on_host: 1,
            spill_dir: None,
            spill_storage: None,
            device_resource: None,
            host_resource: None,
            pinned_resource: None,
            spills_ahead: true,
            logs: Vec::new(),
        }
    }

    /// Runs device work on this stream of the device. The default is a new one.
    pub fn stream(self, stream: Stream) -> Self {
        ContextBuilder { stream: Some(stream), ..self }
    }

    /// How many threads do host work, the caller's included. The default is one per core.
    pub fn threads(self, threads: usize) -> Self {
        ContextBuilder { threads: Some(threads.max(1)), ..self }
    }

    /// Where device memory comes from. The default is a pool.
    pub fn allocator(self, allocator: Allocator) -> Self {
        ContextBuilder { allocator, ..self }
    }

    /// Takes a device pool of this size at once, and never more. `auto` is 90% of free memory.
    /// By default, and with `none`, the pool grows on demand up to the device limit.
    ///
    /// A sized pool can be shared through [`Context::shared_resource`]. The device limit then
    /// bounds only the context's use of it, and a percentage or `auto` is a share of the pool.
    pub fn pool_size(self, size: impl Into<Size>) -> Self {
        ContextBuilder { pool_size: size.into(), ..self }
    }

    /// Pins this much host memory at once, for spills and results to use first. It counts against
    /// the host limit, and `auto` is half of that. The default is `none`. If it cannot be pinned,
    /// or there is no GPU, they go to pageable memory.
    pub fn pinned_pool_size(self, size: impl Into<Size>) -> Self {
        ContextBuilder { pinned_pool_size: size.into(), ..self }
    }

    /// The most device memory to hold. The default, `auto`, is 80% of what is free.
    ///
    /// The CPU's device memory counts against the host limit too, and there `auto` adds no bound.
    pub fn device_limit(self, limit: impl Into<Size>) -> Self {
        ContextBuilder { device_limit: limit.into(), ..self }
    }

    /// The most host memory to hold. The default, `auto`, is half of what is available.
    pub fn host_limit(self, limit: impl Into<Size>) -> Self {
        ContextBuilder { host_limit: limit.into(), ..self }
    }

    /// The most bytes to keep in the spill file. The default is `none`, `auto` is 90% of the free
    /// space, and zero forbids the disk.
    pub fn disk_limit(self, limit: impl Into<Size>) -> Self {
        ContextBuilder { disk_limit: limit.into(), ..self }
    }

    /// How many contexts share the device and the host, this one included. Sizes given as `auto`
    /// or a percentage, and the default number of threads, are divided between them.
    pub fn shared_by(self, on_device: usize, on_host: usize) -> Self {
        let (contexts_on_device, contexts_on_host) = (on_device.max(1), on_host.max(1));
        ContextBuilder { contexts_on_device, contexts_on_host, ..self }
    }

    /// The directory of the spill file. The default is the system's temporary directory, or
    /// `/var/tmp` if that one is in memory.
    pub fn spill_dir(self, directory: impl Into<PathBuf>) -> Self {
        ContextBuilder { spill_dir: Some(directory.into()), ..self }
    }

    /// Whether a thread spills before room runs out, which overlaps copies with other work. The
    /// default is that it does. Without it, the choice and order of spills do not depend on timing.
    pub fn spill_ahead(self, spills_ahead: bool) -> Self {
        ContextBuilder { spills_ahead, ..self }
    }

    /// Spills to this storage in place of a file.
    pub fn spill_storage(self, storage: Arc<dyn SpillStorage>) -> Self {
        ContextBuilder { spill_storage: Some(storage), ..self }
    }

    /// Takes each device allocation from the caller's resource, within the device limit.
    pub fn device_resource(self, resource: Arc<dyn MemoryResource>) -> Self {
        ContextBuilder { device_resource: Some(resource), ..self }
    }

    /// Takes each host allocation from the caller's resource, within the host limit.
    pub fn host_resource(self, resource: Arc<dyn MemoryResource>) -> Self {
        ContextBuilder { host_resource: Some(resource), ..self }
    }

    /// Takes the staging ring and the pinned pool from the caller's resource.
    pub fn pinned_resource(self, resource: Arc<dyn MemoryResource>) -> Self {
        ContextBuilder { pinned_resource: Some(resource), ..self }
    }

    /// Logs the device's or the host's allocations to a file, as [`Logged`] does.
    ///
    /// [`Logged`]: crate::resource::Logged
    pub fn allocation_log(mut self, tier: Tier, path: impl Into<PathBuf>) -> Self {
        self.logs.push((tier, path.into()));
        self
    }

    /// Makes the context. A limit that is too small to work is refused here.
    pub fn build(self) -> Result<Context> {
        Context::from_options(self)
    }
}

impl std::fmt::Debug for ContextBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ContextBuilder").finish_non_exhaustive()
    }
}
