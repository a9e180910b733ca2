//! Devices, streams, resources, contexts and buffers.

pub mod device;
pub mod stream;
pub mod budget;
pub mod resource;
pub mod wrappers;
pub mod statistics;
pub mod custom_resource;
pub mod spill_storage;
pub mod context_options;
pub mod context;
pub mod buffer;
pub mod spillable;
pub mod residency;
pub mod spill_writer;

use gpushuffle::memory::Tier;

use crate::boundary::Constants;

/// A level of the memory hierarchy.
pub type gsh_tier = i32;

/// The memory that kernels work on. On the CPU it is part of the host's.
pub const GSH_TIER_DEVICE: gsh_tier = 0;
/// Pinned or pageable host memory.
pub const GSH_TIER_HOST: gsh_tier = 1;
/// The spill file.
pub const GSH_TIER_DISK: gsh_tier = 2;

/// Every allocation starts at a multiple of this many bytes, and takes a multiple of it.
pub const GSH_ALIGNMENT: usize = 256;
const _: () = assert!(GSH_ALIGNMENT == gpushuffle::memory::ALIGNMENT);

/// The value of a limit that is not set.
pub const GSH_NO_LIMIT: u64 = u64::MAX;

pub(crate) const TIERS: Constants<Tier> = Constants {
    type_name: "gsh_tier",
    pairs: &[
        (GSH_TIER_DEVICE, Tier::Device),
        (GSH_TIER_HOST, Tier::Host),
        (GSH_TIER_DISK, Tier::Disk),
    ],
};

pub(crate) fn limit_to_c(limit: Option<usize>) -> usize {
    limit.unwrap_or(GSH_NO_LIMIT as usize)
}

fn limit_from_c(limit: usize) -> Option<usize> {
    (limit as u64 != GSH_NO_LIMIT).then_some(limit)
}
