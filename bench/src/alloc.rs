//! Times freeing one block and allocating another, among 1,000 live ones of 256 B to 16 MiB.

use std::sync::Arc;
use std::time::Instant;

use gpushuffle::memory::resource::{Cuda, CudaAsync, MemoryResource, Pageable, Pool};
use gpushuffle_cli_common::Result;
use serde_json::json;

use crate::measure::{Bench, GIB};

const LIVE_BLOCKS: usize = 1000;
const POOL_BYTES: usize = 8 * GIB;

pub fn run(bench: &Bench) -> Result<()> {
    let device = &bench.chosen.device;
    let upstream: Arc<dyn MemoryResource> = match device.is_cpu() {
        true => Arc::new(Pageable::new()),
        false => Arc::new(Cuda::new(device)?),
    };
    if !device.is_cpu() {
        time(bench, "cuda", &upstream, 2000)?;
        time(bench, "cuda_async", &CudaAsync::new(device, None)?, 200_000)?;
    }
    time(
        bench,
        "pool",
        &Pool::builder(upstream).initial_size(POOL_BYTES / bench.shrink).build()?,
        200_000,
    )
}

fn time(bench: &Bench, name: &str, resource: &impl MemoryResource, pairs: usize) -> Result<()> {
    let (stream, pairs) = (bench.chosen.device.new_stream()?, pairs.div_ceil(bench.shrink));
    let mut random = Lcg(42);
    let allocate = |random: &mut Lcg| -> Result<(usize, usize)> {
        let floor = 256 << (random.next() % 16);
        let bytes = (floor + random.next() % floor).div_ceil(bench.shrink);
        Ok((resource.allocate(bytes, &stream)?, bytes))
    };
    // SAFETY: the block must be a live allocation of `resource` that no work still uses. Each one
    // in `live` is freed once, when it is replaced or at the end, and its memory is never used.
    let free = |(address, bytes)| unsafe { resource.deallocate(address, bytes, &stream) };

    let mut live = (0..LIVE_BLOCKS).map(|_| allocate(&mut random)).collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    for _ in 0..pairs {
        let block = &mut live[random.next() % LIVE_BLOCKS];
        free(*block);
        *block = allocate(&mut random)?;
    }
    let nanoseconds = start.elapsed().as_nanos() / pairs as u128;

    live.sort();
    let overlap = live.windows(2).any(|pair| pair[0].0 + pair[0].1 > pair[1].0);
    live.into_iter().for_each(free);
    if overlap {
        return Err(format!("the {name} resource gave overlapping blocks").into());
    }
    bench.print(json!({"op": "alloc", "resource": name, "ns_per_pair": nanoseconds}))
}

/// Knuth's MMIX generator, so that other allocators can be given the same sequence.
struct Lcg(u64);

impl Lcg {
    fn next(&mut self) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize
    }
}
