//! Times plain copies, which bound the speed of anything that moves each byte once.

use std::sync::Arc;

use gpushuffle::Context;
use gpushuffle::memory::Buffer;
use gpushuffle::memory::resource::Pinned;
use gpushuffle_cli_common::Result;
use serde_json::json;

use crate::measure::{Bench, GIB};

const RUNS: usize = 7;

pub fn run(bench: &Bench) -> Result<()> {
    let (context, len) = (Context::new(bench.chosen.device.clone())?, GIB / bench.shrink);
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(42).fill(&mut bytes);
    let source = context.upload(len, &[(0, &bytes)])?;
    let time = |op: &str, to: &mut Buffer, from: &Buffer| -> Result<()> {
        to.fill(0)?;
        bench.time(&context, json!({"op": op}), len, RUNS, || {
            Ok(to.copy_from(0, from, 0..len)?)
        })?;
        if to.to_vec()? == bytes { Ok(()) } else { Err(format!("{op} gave wrong bytes").into()) }
    };
    let mut target = context.allocate(len)?;
    time("copy_device", &mut target, &source)?;
    if !context.device().is_cpu() {
        let mut pinned =
            Buffer::new(Arc::new(Pinned::new(context.device())?), len, context.stream())?;
        time("copy_to_pinned", &mut pinned, &source)?;
        time("copy_from_pinned", &mut target, &pinned)?;
    }
    Ok(())
}
