//! The pool against a model, on streams whose work never completes until someone waits for it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::Event;
use crate::cuda::{CudaEvent, CudaStream};
use crate::stream::{Marker, Queue};

const STREAMS: usize = 3;
/// For each stream, how many of its steps are known to be done.
type Clock = [usize; STREAMS];

#[derive(Debug, Default)]
struct World {
    clocks: Mutex<[Clock; STREAMS]>,
    host: Mutex<Clock>,
    /// The clock of the event that is being waited for, which `Event` does not show.
    handed_over: Mutex<Option<Clock>>,
    calls: AtomicUsize,
}

#[derive(Debug)]
struct LateStream {
    world: Arc<World>,
    index: usize,
}

#[derive(Debug)]
struct LateEvent {
    world: Arc<World>,
    clock: Clock,
}

fn advance(clock: &mut Clock, other: Clock) {
    clock.iter_mut().zip(other).for_each(|(own, other)| *own = other.max(*own));
}

impl Queue for LateStream {
    fn id(&self) -> u64 {
        self.index as u64
    }

    fn is_borrowed(&self) -> bool {
        self.index == STREAMS - 1
    }

    fn record(&self) -> Result<Event> {
        self.world.calls.fetch_add(1, Relaxed);
        let clock = self.world.clocks.lock()[self.index];
        Ok(Event::from_marker(Arc::new(LateEvent { world: self.world.clone(), clock })))
    }

    fn wait(&self, event: &Event) -> Result<()> {
        self.world.calls.fetch_add(1, Relaxed);
        event.is_complete()?;
        let clock = self.world.handed_over.lock().take().unwrap();
        advance(&mut self.world.clocks.lock()[self.index], clock);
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

impl Marker for LateEvent {
    fn is_complete(&self) -> Result<bool> {
        *self.world.handed_over.lock() = Some(self.clock);
        Ok(false)
    }

    fn synchronize(&self) -> Result<()> {
        advance(&mut self.world.host.lock(), self.clock);
        Ok(())
    }

    fn as_cuda(&self) -> Option<&CudaEvent> {
        None
    }
}

fn late_streams(world: &Arc<World>) -> [Stream; STREAMS] {
    std::array::from_fn(|index| {
        Stream::from_queue(Arc::new(LateStream { world: world.clone(), index }))
    })
}

/// Addresses with nothing behind them, each slab touching the last as a driver's often do.
#[derive(Debug, Default)]
struct Addresses(Mutex<BTreeMap<usize, usize>>);

// SAFETY: the ranges are aligned and separate, and these tests never touch them.
unsafe impl MemoryResource for Addresses {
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
        let (world, upstream) = (Arc::new(World::default()), Arc::new(Addresses::default()));
        let streams = late_streams(&world);
        let pool = Pool::builder(upstream.clone()).max_size(MAX).build().unwrap();
        let mut live: Vec<(usize, usize)> = Vec::new();
        // For each 256 bytes: the stream that freed them last, and its step then.
        let mut last_free: BTreeMap<usize, (usize, usize)> = BTreeMap::new();
        let free = |(address, bytes): (usize, usize), on: usize, last_free: &mut BTreeMap<_, _>| {
            world.clocks.lock()[on][on] += 1;
            let step = world.clocks.lock()[on][on];
            last_free.extend(
                (address..address + bytes).step_by(ALIGNMENT).map(|unit| (unit, (on, step))),
            );
            // SAFETY: the allocation is live.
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
                    let mut seen = world.clocks.lock()[on];
                    advance(&mut seen, *world.host.lock());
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
            for shelf in pool.state.lock().shelves.iter().flat_map(Shelves::free_by_shelf) {
                let touch = |a: &Range<usize>, b: &Range<usize>| {
                    a.end == b.start && !upstream.0.lock().contains_key(&b.start)
                };
                assert!(!shelf.iter().any(|a| shelf.iter().any(|b| touch(a, b))), "seed {seed}");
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
fn only_a_borrowed_stream_costs_a_call_when_it_stays_on_one_stream() {
    let world = Arc::new(World::default());
    let [owned, _, borrowed] = late_streams(&world);
    let calls_of_100_pairs = |stream: &Stream| {
        let pool = Pool::builder(Addresses::default()).initial_size(1 << 20).build().unwrap();
        let before = world.calls.load(Relaxed);
        for bytes in 1..=100 {
            // SAFETY: the allocation is live.
            unsafe {
                pool.deallocate(pool.allocate(bytes * 100, stream).unwrap(), bytes * 100, stream)
            };
        }
        world.calls.load(Relaxed) - before
    };
    assert_eq!(calls_of_100_pairs(&owned), 0);
    assert!(calls_of_100_pairs(&borrowed) >= 100);
}

#[test]
fn a_borrowed_stream_is_not_kept_after_its_last_free() {
    let queue = Arc::new(LateStream { world: Arc::default(), index: STREAMS - 1 });
    let pool = Pool::new(Addresses::default());
    let stream = Stream::from_queue(queue.clone());
    // SAFETY: the allocation is live.
    unsafe { pool.deallocate(pool.allocate(10, &stream).unwrap(), 10, &stream) };
    drop(stream);
    assert_eq!(Arc::strong_count(&queue), 1);
}

#[test]
fn takes_the_smallest_block_that_fits() {
    let mut random = fastrand::Rng::with_seed(1);
    let (upstream, stream) = (Addresses::default(), Stream::host());
    let pool = Pool::builder(upstream).initial_size(1 << 30).build().unwrap();
    let mut live = Vec::new();
    for _ in 0..3000 {
        let scale = random.usize(..20);
        let bytes = random.usize(..64 << scale);
        let free = pool.state.lock().shelves[0].free_by_shelf().concat();
        let address = pool.allocate(bytes, &stream).unwrap();
        let best = free.iter().map(Range::len).filter(|&len| len >= padded(bytes)).min();
        assert_eq!(free.iter().find(|block| block.start == address).map(Range::len), best);
        live.push((address, bytes));
        if live.len() > 200 {
            let (address, bytes) = live.swap_remove(random.usize(..live.len()));
            // SAFETY: the allocation is live.
            unsafe { pool.deallocate(address, bytes, &stream) };
        }
    }
}
