//! Partitioning, packing and unpacking, under an exchange of the caller's own.

pub mod partitioning;
pub mod partitioner;
pub mod packing;
pub mod backlog;
pub mod packed;
pub mod part;
pub mod decode;
pub mod unpack;
