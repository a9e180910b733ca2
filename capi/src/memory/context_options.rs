//! The options of a context.

use gpushuffle::memory::{Allocator, ContextBuilder, Size, Tier};
use gpushuffle::{Context, Device};

use super::resource::gsh_resource;
use super::spill_storage::gsh_spill_storage;
use super::stream::gsh_stream;
use crate::boundary::{Constants, Handle, SizedIn, StringIn, sized_struct};
use crate::error::Result;

/// Where a context's device memory comes from.
pub type gsh_allocator = i32;

/// The library's pool. It is the only choice on the CPU.
pub const GSH_ALLOCATOR_POOL: gsh_allocator = 0;
/// `cuMemAlloc` with no pool: slow, but tools see every allocation.
pub const GSH_ALLOCATOR_CUDA: gsh_allocator = 1;
/// The driver's stream-ordered pool.
pub const GSH_ALLOCATOR_ASYNC: gsh_allocator = 2;
/// A pool of managed memory.
pub const GSH_ALLOCATOR_MANAGED: gsh_allocator = 3;

const ALLOCATORS: Constants<Allocator> = Constants {
    type_name: "gsh_allocator",
    pairs: &[
        (GSH_ALLOCATOR_POOL, Allocator::Pool),
        (GSH_ALLOCATOR_CUDA, Allocator::Cuda),
        (GSH_ALLOCATOR_ASYNC, Allocator::Async),
        (GSH_ALLOCATOR_MANAGED, Allocator::Managed),
    ],
};

/// An amount of memory. With neither field set, it is the option's default.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_size {
    /// A number of bytes or `GSH_NO_LIMIT`, used if `text` is null. Zero is the default, so use the
    /// text "0" for no bytes.
    pub bytes: usize,
    /// A size like "512MiB", "10GB", "80%", "auto", "none" or "0".
    pub text: StringIn,
}

/// The options of a context. The handles and strings in it may be freed once it is made.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_context_options {
    /// The size of this struct.
    pub struct_size: usize,
    /// The most device memory to hold. The default, "auto", is 80% of what is free.
    pub device_limit: gsh_size,
    /// The most host memory to hold. The default, "auto", is half of what is available.
    pub host_limit: gsh_size,
    /// The most bytes to keep in the spill file. The default is "none", and "0" forbids the disk.
    pub disk_limit: gsh_size,
    /// Allocates a device pool of this fixed size at the start. By default the pool grows on
    /// demand.
    pub pool_size: gsh_size,
    /// Pins this much host memory at the start, which spills and results use first. The default is
    /// "none".
    pub pinned_pool_size: gsh_size,
    /// Runs device work on this stream. The default is a new one.
    pub stream: *const gsh_stream,
    /// Takes each device allocation from this resource, within the device limit.
    pub device_resource: *const gsh_resource,
    /// Takes each host allocation from this resource, within the host limit.
    pub host_resource: *const gsh_resource,
    /// Takes the staging ring and the pinned pool from this resource.
    pub pinned_resource: *const gsh_resource,
    /// Spills to this storage in place of a file.
    pub spill_storage: *const gsh_spill_storage,
    /// The directory of the spill file. The default is the system's temporary one.
    pub spill_dir: StringIn,
    /// Logs the device's allocations to this file, as `gsh_resource_new_logged` does.
    pub device_allocation_log: StringIn,
    /// Logs the host's allocations to this file.
    pub host_allocation_log: StringIn,
    /// How many threads do host work, the caller's included. The default is one per core.
    pub threads: usize,
    /// How many contexts share the device. "auto" and percentages are divided by this. The default
    /// is 1.
    pub shared_by_on_device: usize,
    /// How many contexts share the host. "auto", percentages and the default number of threads are
    /// divided by this. The default is 1.
    pub shared_by_on_host: usize,
    /// Where device memory comes from, unless `device_resource` is set.
    pub allocator: gsh_allocator,
    /// Nonzero turns off the background thread that spills before memory runs out.
    pub no_spill_ahead: i32,
}
sized_struct!(gsh_context_options, first_size = 184);

impl gsh_size {
    /// `None` if the option is left at its default.
    fn parse(self) -> Result<Option<Size>> {
        match self.text.optional_text("a size")? {
            Some(text) => Ok(Some(text.parse()?)),
            None if self.bytes == usize::MAX => Ok(Some(Size::None)),
            None => Ok((self.bytes > 0).then_some(Size::Bytes(self.bytes))),
        }
    }
}

/// Calls the setter only if the option has a value.
fn set_if_some<T>(
    builder: ContextBuilder,
    value: Option<T>,
    set: impl FnOnce(ContextBuilder, T) -> ContextBuilder,
) -> ContextBuilder {
    match value {
        Some(value) => set(builder, value),
        None => builder,
    }
}

pub(super) fn context_builder(
    device: &Device,
    options: SizedIn<gsh_context_options>,
) -> Result<ContextBuilder> {
    type B = ContextBuilder;
    let options = options.read_or_zeros()?;
    // SAFETY: the header requires `stream` and `spill_storage` each to be null or a live handle.
    let (stream, storage) = unsafe { (options.stream.as_ref(), options.spill_storage.as_ref()) };
    let resource = |handle: *const gsh_resource| -> Result<_> {
        // SAFETY: the header requires each `_resource` field to be null or a live handle.
        let resource = gsh_resource::get_optional(unsafe { handle.as_ref() })?;
        Ok(resource.map(|resource| resource.shared.clone()))
    };
    let log = |tier| move |builder: B, path| builder.allocation_log(tier, path);
    let mut builder = Context::builder(device.clone())
        .allocator(ALLOCATORS.value_of(options.allocator)?)
        .shared_by(options.shared_by_on_device, options.shared_by_on_host)
        .spill_ahead(options.no_spill_ahead == 0);
    builder = set_if_some(builder, options.device_limit.parse()?, B::device_limit);
    builder = set_if_some(builder, options.host_limit.parse()?, B::host_limit);
    builder = set_if_some(builder, options.disk_limit.parse()?, B::disk_limit);
    builder = set_if_some(builder, options.pool_size.parse()?, B::pool_size);
    builder = set_if_some(builder, options.pinned_pool_size.parse()?, B::pinned_pool_size);
    builder = set_if_some(builder, gsh_stream::get_optional(stream)?.cloned(), B::stream);
    builder = set_if_some(builder, resource(options.device_resource)?, B::device_resource);
    builder = set_if_some(builder, resource(options.host_resource)?, B::host_resource);
    builder = set_if_some(builder, resource(options.pinned_resource)?, B::pinned_resource);
    builder =
        set_if_some(builder, gsh_spill_storage::get_optional(storage)?.cloned(), B::spill_storage);
    builder = set_if_some(builder, options.spill_dir.optional_path(), B::spill_dir);
    builder =
        set_if_some(builder, options.device_allocation_log.optional_path(), log(Tier::Device));
    builder = set_if_some(builder, options.host_allocation_log.optional_path(), log(Tier::Host));
    Ok(set_if_some(builder, (options.threads > 0).then_some(options.threads), B::threads))
}
