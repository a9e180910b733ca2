//! Tests the pool against a model, on mock streams that track their ordering with vector clocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::Event;
use crate::cuda::{CudaEvent, CudaStream};
use crate::stream::{AsyncEvent, AsyncStream};

const STREAMS: usize = 3;
/// For each stream, how many of its steps are known to be done.
type Clock = [usize; STREAMS];

#[derive(Debug, Default)]
struct VectorClocks {
    streams: Mutex<[Clock; STREAMS]>,
    host: Mutex<Clock>,
    /// `Event` hides its mock, so `wait` gets the event's clock by having `is_complete` store it
    /// here.
    last_queried: Mutex<Option<Clock>>,
    calls: AtomicUsize,
}

#[derive(Debug)]
struct MockStream {
    clocks: Arc<VectorClocks>,
    index: usize,
}

#[derive(Debug)]
struct MockEvent {
    clocks: Arc<VectorClocks>,
    clock: Clock,
}

fn advance(clock: &mut Clock, other: Clock) {
    clock.iter_mut().zip(other).for_each(|(own, other)| *own = other.max(*own));
}

impl AsyncStream for MockStream {
    fn id(&self) -> u64 {
        self.index as u64
    }

    fn is_borrowed(&self) -> bool {
        self.index == STREAMS - 1
    }

    fn record(&self) -> Result<Event> {
        self.clocks.calls.fetch_add(1, Relaxed);
        let clock = self.clocks.streams.lock()[self.index];
        Ok(Event::from_async(Arc::new(MockEvent { clocks: self.clocks.clone(), clock })))
    }

    fn wait(&self, event: &Event) -> Result<()> {
        self.clocks.calls.fetch_add(1, Relaxed);
        event.is_complete()?;
        let clock = self.clocks.last_queried.lock().take().unwrap();
        advance(&mut self.clocks.streams.lock()[self.index], clock);
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        self.record()?.synchronize()
    }

    unsafe fn copy(&self, _: usize, _: usize, _: usize) -> Result<()> {
        unreachable!("a pool touches no memory")
    }

    unsafe fn fill(&self, _: usize, _: u8, _: usize) -> Result<()> {
        unreachable!("a pool touches no memory")
    }

    fn as_cuda(&self) -> Option<&CudaStream> {
        None
    }
}

impl AsyncEvent for MockEvent {
    fn is_complete(&self) -> Result<bool> {
        *self.clocks.last_queried.lock() = Some(self.clock);
        Ok(false)
    }

    fn synchronize(&self) -> Result<()> {
        advance(&mut self.clocks.host.lock(), self.clock);
        Ok(())
    }

    fn as_cuda(&self) -> Option<&CudaEvent> {
        None
    }
}

fn mock_streams(clocks: &Arc<VectorClocks>) -> [Stream; STREAMS] {
    std::array::from_fn(|index| {
        Stream::from_async(Arc::new(MockStream { clocks: clocks.clone(), index }))
    })
}

/// Hands out addresses with no memory behind them. Slabs are adjacent, as a driver's often are.
#[derive(Debug, Default)]
struct MockUpstream(Mutex<BTreeMap<usize, usize>>);

// SAFETY: the ranges are aligned and separate, and these tests never touch them.
unsafe impl MemoryResource for MockUpstream {
    fn allocate(&self, bytes: usize, _: &Stream) -> Result<usize> {
        let mut slabs = self.0.lock();
        let start = slabs.last_key_value().map_or(ALIGNMENT, |(start, len)| start + len);
        slabs.insert(start, bytes);
        Ok(start)
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, _: &Stream) {
        assert_eq!(self.0.lock().remove(&address), Some(bytes));
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Device
    }
}

#[test]
fn never_overlaps_waits_before_reuse_and_coalesces_fully() {
    const MAX: usize = 256 << 10;
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (clocks, upstream) =
            (Arc::new(VectorClocks::default()), Arc::new(MockUpstream::default()));
        let streams = mock_streams(&clocks);
        let pool = Pool::builder(upstream.clone()).max_size(MAX).build().unwrap();
        let mut live: Vec<(usize, usize)> = Vec::new();
        // For each 256 bytes: the stream that freed them last, and its step then.
        let mut last_free: BTreeMap<usize, (usize, usize)> = BTreeMap::new();
        let free = |(address, bytes): (usize, usize), on: usize, last_free: &mut BTreeMap<_, _>| {
            clocks.streams.lock()[on][on] += 1;
            let step = clocks.streams.lock()[on][on];
            last_free.extend(
                (address..address + bytes).step_by(ALIGNMENT).map(|unit| (unit, (on, step))),
            );
            // SAFETY: each allocation of `pool` is passed here once, and its memory is never used.
            unsafe { pool.deallocate(address, bytes, &streams[on]) };
        };

        for _ in 0..600 {
            let (on, bytes) = (
                random.usize(..STREAMS),
                1 + random.usize(..64usize << random.clone().usize(..11)),
            );
            match random.usize(..20) {
                0 => pool.release_unused(),
                1..9 if !live.is_empty() => {
                    free(live.swap_remove(random.usize(..live.len())), on, &mut last_free)
                }
                _ => {
                    let Ok(address) = pool.allocate(bytes, &streams[on]) else { continue };
                    let end = address + padded(bytes);
                    assert!(
                        live.iter().all(|&(a, b)| end <= a || a + padded(b) <= address),
                        "seed {seed}"
                    );
                    let slabs = upstream.0.lock();
                    let (start, len) = slabs.range(..=address).next_back().unwrap();
                    assert!(address.is_multiple_of(ALIGNMENT) && end <= start + len, "seed {seed}");
                    let mut seen = clocks.streams.lock()[on];
                    advance(&mut seen, *clocks.host.lock());
                    assert!(
                        last_free.range(address..end).all(|(_, &(by, step))| seen[by] >= step),
                        "seed {seed}"
                    );
                    live.push((address, bytes));
                }
            }
            assert_eq!(
                pool.used_bytes(),
                live.iter().map(|&(_, bytes)| padded(bytes)).sum::<usize>()
            );
            assert_eq!(pool.held_bytes(), upstream.0.lock().values().sum::<usize>());
            assert!(pool.held_bytes() <= MAX);
            for list in
                pool.state.lock().size_classes.iter().flat_map(SizeClass::free_ranges_by_stream)
            {
                let touch = |a: &Range<usize>, b: &Range<usize>| {
                    a.end == b.start && !upstream.0.lock().contains_key(&b.start)
                };
                assert!(!list.iter().any(|a| list.iter().any(|b| touch(a, b))), "seed {seed}");
            }
        }

        live.into_iter()
            .for_each(|allocation| free(allocation, random.usize(..STREAMS), &mut last_free));
        let whole = pool.allocate(MAX, &streams[0]).unwrap();
        free((whole, MAX), 0, &mut last_free);
        drop(pool);
        assert!(upstream.0.lock().is_empty(), "seed {seed}");
    }
}

#[test]
fn reuse_on_one_stream_makes_driver_calls_only_if_it_is_borrowed() {
    let clocks = Arc::new(VectorClocks::default());
    let [owned, _, borrowed] = mock_streams(&clocks);
    let calls_of_100_pairs = |stream: &Stream| {
        let pool = Pool::builder(MockUpstream::default()).initial_size(1 << 20).build().unwrap();
        let before = clocks.calls.load(Relaxed);
        for bytes in 1..=100 {
            // SAFETY: this frees an allocation that was just made with the same size, and never
            // used.
            unsafe {
                pool.deallocate(pool.allocate(bytes * 100, stream).unwrap(), bytes * 100, stream)
            };
        }
        clocks.calls.load(Relaxed) - before
    };
    assert_eq!(calls_of_100_pairs(&owned), 0);
    assert!(calls_of_100_pairs(&borrowed) >= 100);
}

#[test]
fn a_borrowed_stream_is_not_kept_after_its_last_free() {
    let mock = Arc::new(MockStream { clocks: Arc::default(), index: STREAMS - 1 });
    let pool = Pool::new(MockUpstream::default());
    let stream = Stream::from_async(mock.clone());
    // SAFETY: this frees an allocation that was just made with the same size, and never used.
    unsafe { pool.deallocate(pool.allocate(10, &stream).unwrap(), 10, &stream) };
    drop(stream);
    assert_eq!(Arc::strong_count(&mock), 1);
}

#[test]
fn takes_the_smallest_block_that_fits() {
    let mut random = fastrand::Rng::with_seed(1);
    let (upstream, stream) = (MockUpstream::default(), Stream::host());
    let pool = Pool::builder(upstream).initial_size(1 << 30).build().unwrap();
    let mut live = Vec::new();
    for _ in 0..3000 {
        let scale = random.usize(..20);
        let bytes = random.usize(..64 << scale);
        let free = pool.state.lock().size_classes[0].free_ranges_by_stream().concat();
        let address = pool.allocate(bytes, &stream).unwrap();
        let best = free.iter().map(Range::len).filter(|&len| len >= padded(bytes)).min();
        assert_eq!(free.iter().find(|block| block.start == address).map(Range::len), best);
        live.push((address, bytes));
        if live.len() > 200 {
            let (address, bytes) = live.swap_remove(random.usize(..live.len()));
            // SAFETY: the allocation just left `live`, so it is freed once. Its memory is never
            // used.
            unsafe { pool.deallocate(address, bytes, &stream) };
        }
    }
}
