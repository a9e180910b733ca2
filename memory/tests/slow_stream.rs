//! Memory freed on a stream that is far behind must not be written until that stream is done.

use std::ffi::CStr;
use std::sync::Arc;

use gpushuffle_memory::internal::{Grid, load_module};
use gpushuffle_memory::resource::{Cuda, CudaAsync, MemoryResource, Pool};
use gpushuffle_memory::{Buffer, Device, Stream};
use gpushuffle_testing::gpu;

const LEN: usize = 1 << 20;
static SPIN: &CStr = c"
.version 7.0
.target sm_75
.address_size 64
.visible .entry spin(.param .u64 cycles) {
    .reg .u64 %end, %now;
    .reg .pred %is_early;
    ld.param.u64 %end, [cycles];
    mov.u64 %now, %clock64;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %clock64;
    setp.lt.u64 %is_early, %now, %end;
    @%is_early bra again;
    ret;
}";

/// Frees a buffer that `slow` has yet to copy. Returns its address, and the copy's destination.
fn free_before_it_is_read(
    gpu: &Device,
    resource: Arc<dyn MemoryResource>,
    slow: &Stream,
) -> (usize, Buffer) {
    let spin = load_module(gpu, SPIN).unwrap().kernel(c"spin").unwrap();
    let mut copy = Buffer::new(Arc::new(Cuda::new(gpu).unwrap()), LEN, slow).unwrap();
    let mut buffer = Buffer::new(resource, LEN, slow).unwrap();
    buffer.fill(1).unwrap();
    // SAFETY: the kernel takes one u64, and touches no memory.
    unsafe { spin.launch(slow, Grid::new(1, 1), &500_000_000u64).unwrap() };
    copy.copy_from(0, &buffer, 0..LEN).unwrap();
    (buffer.address(), copy)
}

fn one_block_pool(gpu: &Device) -> Arc<dyn MemoryResource> {
    Arc::new(
        Pool::builder(Cuda::new(gpu).unwrap()).initial_size(LEN).max_size(LEN).build().unwrap(),
    )
}

#[test]
fn another_stream_waits_before_it_reuses_a_block() {
    let Some(gpu) = gpu() else { return };
    let (slow, fast) = (gpu.new_stream().unwrap(), gpu.new_stream().unwrap());
    // SAFETY: `slow` owns the stream, and outlives `borrowed` and every buffer on it.
    let borrowed = unsafe { gpu.borrow_stream(slow.cuda_handle().unwrap()).unwrap() };
    let driver_pool: Arc<dyn MemoryResource> = Arc::new(CudaAsync::new(&gpu, None).unwrap());
    for (resource, slow, must_reuse) in [
        (one_block_pool(&gpu), &slow, true),
        (one_block_pool(&gpu), &borrowed, true),
        (driver_pool, &slow, false),
    ] {
        let (address, copy) = free_before_it_is_read(&gpu, resource.clone(), slow);
        let mut reused = Buffer::new(resource, LEN, &fast).unwrap();
        assert!(reused.address() == address || !must_reuse);
        reused.fill(2).unwrap();
        assert!(copy.to_vec().unwrap() == [1; LEN]);
        assert!(reused.to_vec().unwrap() == [2; LEN]);
    }
}

#[test]
fn a_borrowed_stream_may_be_destroyed_after_its_last_free() {
    let Some(gpu) = gpu() else { return };
    let (pool, owned, fast) =
        (one_block_pool(&gpu), gpu.new_stream().unwrap(), gpu.new_stream().unwrap());
    // SAFETY: `owned` keeps the stream live until every buffer on it is freed or moved to another.
    let borrowed = unsafe { gpu.borrow_stream(owned.cuda_handle().unwrap()).unwrap() };
    let (_, mut copy) = free_before_it_is_read(&gpu, pool.clone(), &borrowed);
    copy.move_to(&gpu.new_stream().unwrap()).unwrap();
    drop((borrowed, owned));
    Buffer::new(pool, LEN, &fast).unwrap().fill(2).unwrap();
    assert!(copy.to_vec().unwrap() == [1; LEN]);
}

/// Shows that the stream is slow enough for the other tests to fail without the wait.
#[test]
fn without_the_wait_the_bytes_would_be_lost() {
    let Some(gpu) = gpu() else { return };
    let (pool, slow, fast) =
        (one_block_pool(&gpu), gpu.new_stream().unwrap(), gpu.new_stream().unwrap());
    // Other tests' calls can hold this one up until the slow stream is done.
    let loses_bytes = |_| {
        let (address, copy) = free_before_it_is_read(&gpu, pool.clone(), &slow);
        // SAFETY: the pool keeps the block allocated. The race with the pending copy is deliberate:
        // it is between two GPU operations on plain bytes, to which no Rust reference points.
        unsafe { fast.fill(address, 2, LEN).unwrap() };
        fast.synchronize().unwrap();
        copy.to_vec().unwrap() != [1; LEN]
    };
    assert!((0..20).any(loses_bytes));
}
