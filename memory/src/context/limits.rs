//! Resolves a context's limits and pool sizes to bytes, and rejects limits that are too small.

use super::builder::{Allocator, ContextBuilder};
use crate::internal::limit_too_small;
use crate::resource::CudaAsync;
use crate::{Result, Size, Tier, host_memory};

/// What a context needs in device and in host memory to make any progress.
const MIN_LIMIT: usize = 1 << 20;

#[derive(Debug, PartialEq)]
pub(super) struct Limits {
    pub(super) device: Option<usize>,
    pub(super) host: Option<usize>,
    pub(super) pool: Option<usize>,
    pub(super) pinned_pool: Option<usize>,
}

impl Limits {
    pub(super) fn of(options: &ContextBuilder) -> Result<Self> {
        Self::given_free(options, options.device.available_memory()?, host_memory::available())
    }

    fn given_free(options: &ContextBuilder, free_device: usize, free_host: usize) -> Result<Self> {
        let on_cpu = options.device.is_cpu();
        let free_host = free_host / options.contexts_on_host;
        let host = options.host_limit.resolve(free_host, 0.5);
        let free_device = match host {
            Some(host) if on_cpu => host,
            _ => free_device / options.contexts_on_device,
        };
        let pool = options.pool_size.resolve(free_device, 0.9);
        let device = match (options.device_limit, pool) {
            (Size::Auto, None) if on_cpu => None,
            (limit, None) => limit.resolve(free_device, 0.8),
            (limit, Some(pool)) => {
                Some(limit.resolve(pool, 0.8).map_or(pool, |limit| limit.min(pool)))
            }
        };
        let pinned_pool = match options.pinned_pool_size {
            _ if on_cpu && options.pinned_resource.is_none() => None,
            Size::Auto => Size::Auto.resolve(host.unwrap_or(free_host), 0.5),
            size => size.resolve(free_host, 0.0).filter(|&bytes| bytes > 0),
        };

        let min_device = match options.allocator {
            Allocator::Async if !on_cpu => CudaAsync::GROWTH_STEP,
            _ => MIN_LIMIT,
        };
        at_least(Tier::Device, device, min_device)?;
        let pools = pinned_pool.unwrap_or(0).saturating_add(pool.filter(|_| on_cpu).unwrap_or(0));
        // A sixteenth of the limit may go to the staging ring.
        at_least(Tier::Host, host, pools.saturating_add(pools / 15).saturating_add(MIN_LIMIT))?;
        Ok(Limits { device, host, pool, pinned_pool })
    }
}

fn at_least(tier: Tier, limit: Option<usize>, least: usize) -> Result<()> {
    match limit {
        Some(limit) if limit < least => Err(limit_too_small(tier, limit, least)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Context, Device};

    const MIB: usize = 1 << 20;

    fn limits(set: impl Fn(ContextBuilder) -> ContextBuilder) -> Result<Limits> {
        Limits::given_free(&set(Context::builder(Device::cpu())), 1000 * MIB, 1000 * MIB)
    }

    #[test]
    fn auto_is_half_of_the_host_shared_between_ranks() {
        let defaults =
            Limits { device: None, host: Some(500 * MIB), pool: None, pinned_pool: None };
        assert_eq!(limits(|options| options).unwrap(), defaults);
        assert_eq!(limits(|options| options.shared_by(4, 4)).unwrap().host, Some(125 * MIB));
        assert_eq!(limits(|o| o.shared_by(4, 4).host_limit(9 * MIB)).unwrap().host, Some(9 * MIB));
    }

    #[test]
    fn a_sized_pool_is_what_the_device_limit_is_a_share_of() {
        let device = |limit| limits(|o| o.pool_size(100 * MIB).device_limit(limit)).unwrap().device;
        assert_eq!(device(Size::Auto), Some(80 * MIB));
        assert_eq!(device(Size::Percent(50.0)), Some(50 * MIB));
        assert_eq!(device(Size::Bytes(300 * MIB)), Some(100 * MIB));
        assert_eq!(device(Size::None), Some(100 * MIB));
    }

    #[test]
    fn a_refusal_names_a_limit_that_is_accepted() {
        let refused = limits(|options| options.pool_size(100 * MIB).host_limit(50 * MIB));
        let Err(crate::Error::LimitTooSmall { tier: Tier::Host, least, .. }) = refused else {
            panic!("{refused:?}")
        };
        limits(|options| options.pool_size(100 * MIB).host_limit(least)).unwrap();
    }
}
