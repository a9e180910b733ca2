//! Tests the CPU's code, the kernels compiled for the host, and a GPU if there is one, against the
//! `parquet` and `snap` crates.

mod codecs;
mod damage;
mod engines;
mod files;
mod reading;
mod writing;
mod zstd_kernel;
