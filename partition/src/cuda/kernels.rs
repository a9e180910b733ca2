//! Loads the embedded kernels.

use std::ffi::CStr;

use gpushuffle_memory::Device;
use gpushuffle_memory::internal::{Kernel, load_module};

use super::tuning::Hardware;
use crate::Result;

pub(super) static TURING: &CStr =
    terminated(concat!(include_str!("../../kernels/sm_75.ptx"), "\0"));
pub(super) static AMPERE: &CStr =
    terminated(concat!(include_str!("../../kernels/sm_80.ptx"), "\0"));

const fn terminated(text: &'static str) -> &'static CStr {
    // SAFETY: both uses above append a zero byte, and the embedded PTX has no other.
    unsafe { CStr::from_bytes_with_nul_unchecked(text.as_bytes()) }
}

pub(super) struct Kernels {
    pub assign: Kernel,
    pub hash_rows: Kernel,
    pub fill_ids: Kernel,
    pub remap: Kernel,
    pub count_tiles: Kernel,
    pub count_rounds: Kernel,
    pub count_valid: Kernel,
    pub gather_offsets: Kernel,
    pub nested_bounds: Kernel,
    pub scan: Kernel,
    pub prepare: Kernel,
    pub scatter: Kernel,
    pub scatter_tall: Kernel,
    pub move_runs: Kernel,
    pub move_long_runs: Kernel,
    pub plan_copies: Kernel,
    pub unpack: Kernel,
}

impl Kernels {
    pub(super) fn load(device: &Device) -> Result<Self> {
        let is_turing = Hardware::of(device).is_turing;
        let module = load_module(device, if is_turing { TURING } else { AMPERE })?;
        Ok(Kernels {
            assign: module.kernel(c"assign")?,
            hash_rows: module.kernel(c"hash_rows")?,
            fill_ids: module.kernel(c"fill_ids")?,
            remap: module.kernel(c"remap")?,
            count_tiles: module.kernel(c"count_tiles")?,
            count_rounds: module.kernel(c"count_rounds")?,
            count_valid: module.kernel(c"count_valid")?,
            gather_offsets: module.kernel(c"gather_offsets")?,
            nested_bounds: module.kernel(c"nested_bounds")?,
            scan: module.kernel(c"scan")?,
            prepare: module.kernel(c"prepare")?,
            scatter: module.kernel(c"scatter")?,
            scatter_tall: module.kernel(c"scatter_tall")?,
            move_runs: module.kernel(c"move_runs")?,
            move_long_runs: module.kernel(c"move_long_runs")?,
            plan_copies: module.kernel(c"plan_copies")?,
            unpack: module.kernel(c"unpack")?,
        })
    }
}
