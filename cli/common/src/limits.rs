//! The flags for memory limits and allocators, and the `Context` that they describe.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use gpushuffle::Context;
use gpushuffle::memory::internal::{Workers, limit_too_small};
use gpushuffle::memory::{self, Size, Tier};
use serde_json::{Value, json};

use crate::ranks::RankPlacement;
use crate::report::flag_value;
use crate::{Error, Result, shuffle_error};

#[derive(Args, Clone)]
#[command(
    next_help_heading = "Memory of each rank (sizes are like 10GB, 512MiB, 1.5g, 80%, auto or none)"
)]
pub struct MemoryFlags {
    /// The most device memory to hold; auto is 80% of what is free, or of a sized pool
    #[arg(long, value_name = "SIZE", default_value = "auto", env = "GPUSHUFFLE_DEVICE_LIMIT")]
    device_limit: Size,
    /// The most host memory to hold, readers and writers included; auto is half of what is available
    #[arg(long, value_name = "SIZE", default_value = "auto", env = "GPUSHUFFLE_HOST_LIMIT")]
    host_limit: Size,
    /// The most bytes to spill to disk at once
    #[arg(long, value_name = "SIZE", default_value = "none", env = "GPUSHUFFLE_DISK_LIMIT")]
    disk_limit: Size,
    /// Where to spill [default: the system's temporary directory, or /var/tmp if that is in memory]
    #[arg(long, value_name = "DIR", env = "GPUSHUFFLE_SPILL_DIR")]
    spill_dir: Option<PathBuf>,
    /// How to allocate GPU memory
    #[arg(long, value_enum, default_value = "pool", env = "GPUSHUFFLE_ALLOCATOR")]
    allocator: Allocator,
    /// Allocate a device pool of this size at the start; auto is 90% of what is free, and none grows on demand
    #[arg(long, value_name = "SIZE", default_value = "none", env = "GPUSHUFFLE_POOL_SIZE")]
    pool_size: Size,
    /// Pin this much host memory for a GPU's spills and results; auto is half of the host limit
    #[arg(long, value_name = "SIZE", default_value = "none", env = "GPUSHUFFLE_PINNED_POOL_SIZE")]
    pinned_pool_size: Size,
    /// Log every allocation and free to CSV files in this directory
    #[arg(long, value_name = "DIR", env = "GPUSHUFFLE_ALLOC_LOG")]
    alloc_log: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Allocator {
    /// gpushuffle's own pool
    Pool,
    /// The driver, for every allocation
    Cuda,
    /// The driver's stream-ordered pool
    Async,
    /// A pool of managed memory
    Managed,
}

impl MemoryFlags {
    pub fn context(&self, placement: &RankPlacement) -> Result<Context> {
        let chosen = &placement.chosen;
        // If `auto` chose the CPU, a GPU-only allocator is ignored, so that one command line works
        // with and without a GPU.
        let fell_back = chosen.device.is_cpu() && chosen.reason.is_some();
        let allocator = match self.allocator {
            _ if fell_back => memory::Allocator::Pool,
            Allocator::Pool => memory::Allocator::Pool,
            Allocator::Cuda => memory::Allocator::Cuda,
            Allocator::Async => memory::Allocator::Async,
            Allocator::Managed => memory::Allocator::Managed,
        };
        let (ranks_on_device, ranks_on_host) = placement.shared_by();
        let mut options = Context::builder(chosen.device.clone())
            .shared_by(ranks_on_device, ranks_on_host)
            .allocator(allocator)
            .device_limit(self.device_limit)
            .host_limit(self.host_limit)
            .disk_limit(self.disk_limit)
            .pool_size(self.pool_size)
            .pinned_pool_size(self.pinned_pool_size);
        if let Some(directory) = &self.spill_dir {
            options = options.spill_dir(directory);
        }
        if let Some(directory) = &self.alloc_log {
            crate::refuse_url(directory)?;
            crate::create_directory(directory)?;
            for tier in [Tier::Device, Tier::Host] {
                options = options.allocation_log(
                    tier,
                    directory.join(format!("rank{}.{tier}.csv", placement.rank())),
                );
            }
        }
        let context = options.build()?;
        tune_malloc(&context);
        Ok(context)
    }

    /// Whether `--pool-size` is set. A pool that is sized for a GPU may not fit the host.
    pub fn has_sized_pool(&self) -> bool {
        self.pool_size != Size::None
    }

    /// The limits and the allocator that `context` got from these flags, as named JSON values.
    pub fn describe(&self, context: &Context) -> Vec<(String, Value)> {
        let limit = |tier| (format!("{tier}_limit_bytes"), json!(context.limit(tier)));
        let mut all = Vec::from([Tier::Device, Tier::Host, Tier::Disk].map(limit));
        if !context.device().is_cpu() {
            all.push(("allocator".into(), flag_value(self.allocator)));
            all.push(("sized_pool".into(), json!(self.has_sized_pool())));
            all.push(("pinned_pool".into(), json!(context.has_pinned_pool())));
        }
        all
    }

    /// Adds to a memory error which limit to raise, or to what.
    ///
    /// Each layer of the library reports only its own minimum for a limit. So this raises the limit
    /// until `check` accepts it, and names the value that all layers accept.
    pub fn with_advice(&self, error: Error, check: impl Fn(&MemoryFlags) -> Result<()>) -> Error {
        if let Some(memory::Error::OutOfMemory { tier, limit: Some(_), .. }) = memory_error(&*error)
        {
            return format!("{error}: raise --{tier}-limit").into();
        }
        let Some((tier, limit, mut least)) = refused_limit(&*error) else { return error };
        let mut raised = MemoryFlags { alloc_log: None, ..self.clone() };
        let mut refused = Some((tier, limit, least));
        while let Some((refused_tier, _, wanted)) = refused {
            let size = if refused_tier == Tier::Device {
                &mut raised.device_limit
            } else {
                &mut raised.host_limit
            };
            if std::mem::replace(size, Size::Bytes(wanted)) == Size::Bytes(wanted) {
                break;
            }
            least = if refused_tier == tier { wanted } else { least };
            refused = check(&raised).err().and_then(|error| refused_limit(&*error));
        }
        limit_too_small(tier, limit, least).into()
    }
}

/// The readers and writers free and allocate a few buffers of megabytes over and over. glibc would
/// give each back to the system, and faulting it in again takes a tenth of a job's time. What
/// glibc keeps is not counted, so all threads together may keep a sixteenth of the host limit.
#[cfg_attr(not(target_env = "gnu"), expect(unused_variables))]
fn tune_malloc(context: &Context) {
    let share =
        context.limit(Tier::Host).unwrap_or(usize::MAX) / 16 / Workers::of(context).threads();
    let kept = share.clamp(512 << 10, 32 << 20) as libc::c_int;
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes no pointer, and these two thresholds affect no live allocation.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, kept / 4);
        libc::mallopt(libc::M_TRIM_THRESHOLD, kept);
    }
}

fn memory_error<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a memory::Error> {
    match shuffle_error(error) {
        Some(gpushuffle::Error::Memory(error)) => Some(error),
        _ => error.downcast_ref(),
    }
}

fn refused_limit(error: &(dyn std::error::Error + 'static)) -> Option<(Tier, usize, usize)> {
    match *memory_error(error)? {
        memory::Error::LimitTooSmall { tier, limit, least } => Some((tier, limit, least)),
        _ => None,
    }
}
