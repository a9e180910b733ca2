//! A conformance suite that runs on every resource, and tests of each wrapper's own behaviour.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use gpushuffle_memory::resource::*;
use gpushuffle_memory::{ALIGNMENT, Budget, Buffer, Device, Error, Stream, Tier};
use gpushuffle_testing::gpu;

type Resource = Arc<dyn MemoryResource>;

fn conforms(resource: Resource, device: &Device) {
    let streams = [device.new_stream().unwrap(), device.new_stream().unwrap()];
    let churn = |seed: u64| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut live: Vec<(Buffer, u8)> = Vec::new();
        for value in 0..60 {
            let len = [0, 1, 255, 256, 257, rng.usize(..100_000)][rng.usize(..6)];
            let mut buffer = Buffer::new(resource.clone(), len, &streams[rng.usize(..2)]).unwrap();
            assert!(buffer.address() != 0 && buffer.address().is_multiple_of(ALIGNMENT));
            assert!(live.iter().all(|(other, _)| other.address() != buffer.address()));
            buffer.fill(value).unwrap();
            live.push((buffer, value));
            if live.len() > 8 {
                let (mut buffer, value) = live.swap_remove(rng.usize(..live.len()));
                buffer.move_to(&streams[rng.usize(..2)]).unwrap();
                assert!(buffer.to_vec().unwrap() == vec![value; buffer.len()]);
            }
            if value % 25 == 0 {
                resource.release_unused();
            }
        }
    };
    thread::scope(|scope| (0..3).for_each(|seed| _ = scope.spawn(move || churn(seed))));

    // Managed memory can be overcommitted, so a huge request may succeed.
    let too_much =
        if resource.kind() == MemoryKind::Managed { &[][..] } else { &[1 << 60, usize::MAX] };
    for &bytes in too_much {
        let error = resource.allocate(bytes, &streams[0]).unwrap_err();
        assert!(error.is_out_of_memory(), "{error}");
    }
    churn(3);
}

/// Runs the suite on a resource, a pool of it, and every wrapper around it.
fn conforms_however_wrapped(base: Resource, device: &Device) {
    let (directory, budget) =
        (tempfile::tempdir().unwrap(), Budget::new(Tier::Device, Some(64 << 20)));
    let tracked = Arc::new(LeakTracker::new(base.clone()));
    let resources: [Resource; _] = [
        base.clone(),
        Arc::new(Pool::new(tracked.clone())),
        Arc::new(
            Pool::builder(tracked.clone()).initial_size(1 << 20).max_size(8 << 20).build().unwrap(),
        ),
        Arc::new(Limited::new(tracked.clone(), budget.clone())),
        Arc::new(Statistics::new(OnFailure::new(tracked.clone(), |_| false))),
        Arc::new(Logged::create(tracked.clone(), directory.path().join("log")).unwrap()),
    ];
    for resource in resources {
        assert_eq!(resource.kind(), base.kind());
        conforms(resource, device);
    }
    assert_eq!((tracked.live().len(), budget.used()), (0, 0));
}

#[test]
fn pageable_memory_conforms() {
    conforms_however_wrapped(Arc::new(Pageable::new()), &Device::cpu());
}

#[test]
fn every_kind_of_memory_conforms_on_a_gpus_streams() {
    let Some(gpu) = gpu() else { return };
    let bases: [Resource; _] = [
        Arc::new(Cuda::new(&gpu).unwrap()),
        Arc::new(CudaAsync::new(&gpu, None).unwrap()),
        Arc::new(Managed::new(&gpu).unwrap()),
        Arc::new(Pinned::new(&gpu).unwrap()),
        Arc::new(Pageable::new()),
    ];
    bases.into_iter().for_each(|base| conforms_however_wrapped(base, &gpu));
}

fn on_host(resource: &Arc<impl MemoryResource + 'static>, len: usize) -> Result<Buffer, Error> {
    Buffer::new(resource.clone(), len, &Stream::host())
}

#[test]
fn a_pool_grows_to_its_maximum_and_releases_unused_slabs() {
    let pool = Pool::builder(Pageable::new()).initial_size(1 << 20).max_size(8 << 20).build();
    let pool = Arc::new(pool.unwrap());
    let (small, large) = (on_host(&pool, 100).unwrap(), on_host(&pool, 7 << 20).unwrap());
    assert_eq!((pool.held_bytes(), pool.used_bytes()), (8 << 20, (7 << 20) + 256));
    assert!(matches!(
        on_host(&pool, 1 << 20),
        Err(Error::OutOfMemory { limit: Some(0x80_0000), .. })
    ));
    drop(large);
    pool.release_unused();
    assert_eq!((pool.held_bytes(), pool.peak_used_bytes()), (1 << 20, (7 << 20) + 256));
    drop(small);
    assert_eq!(on_host(&pool, 8 << 20).unwrap().len(), pool.held_bytes());
}

#[test]
fn a_failure_callback_can_make_room_or_give_up() {
    let limited = Arc::new(Limited::new(Pageable::new(), Budget::new(Tier::Host, Some(1024))));
    let cache = Mutex::new(vec![on_host(&limited, 512).unwrap(), on_host(&limited, 512).unwrap()]);
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let evict = move |_| {
        counted.fetch_add(1, Relaxed);
        cache.lock().unwrap().pop().is_some()
    };
    let resource = Arc::new(OnFailure::new(limited, evict));
    let _whole = on_host(&resource, 1024).unwrap();
    assert_eq!(calls.load(Relaxed), 2);
    assert!(on_host(&resource, 1).unwrap_err().is_out_of_memory());
    assert_eq!(calls.load(Relaxed), 3);
}

#[test]
fn scopes_nest_and_count_only_their_own_time() {
    let resource = Arc::new(Statistics::new(Pageable::new()));
    let figures = |c: Counters| {
        [c.current_bytes, c.peak_bytes, c.total_bytes, c.current_count, c.peak_count, c.total_count]
    };
    let _before = on_host(&resource, 1000).unwrap();
    let outer = resource.scope();
    let first = on_host(&resource, 100).unwrap();
    let inner = resource.scope();
    drop(on_host(&resource, 30).unwrap());
    let _kept = on_host(&resource, 20).unwrap();
    assert_eq!(figures(inner.counters()), [20, 30, 50, 1, 1, 2]);
    drop((inner, first));
    assert_eq!(figures(outer.counters()), [20, 130, 150, 1, 2, 3]);
    assert_eq!(figures(resource.counters()), [1020, 1130, 1150, 2, 3, 4]);
}

#[test]
fn the_leak_tracker_lists_what_is_live() {
    let resource = Arc::new(LeakTracker::new(Pageable::new()));
    let (kept, _) = (on_host(&resource, 7).unwrap(), on_host(&resource, 9).map(drop));
    let live = Vec::from_iter(resource.live().iter().map(|leak| (leak.address, leak.bytes)));
    assert_eq!(live, [(kept.address(), 7)]);
}

#[test]
fn the_log_has_a_line_for_each_allocation_failure_and_free() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log.csv");
    let resource = Arc::new(Logged::create(Pageable::new(), &path).unwrap());
    let pointer = format!("{:#x}", on_host(&resource, 300).unwrap().address());
    on_host(&resource, 1 << 60).unwrap_err();
    resource.flush().unwrap();
    let log = std::fs::read_to_string(path).unwrap();
    let lines = Vec::from_iter(log.lines().map(|line| Vec::from_iter(line.split(','))));
    assert_eq!(lines[0], ["Thread", "Time", "Action", "Pointer", "Size", "Stream"]);
    assert_eq!(lines[1][2..5], ["allocate", &pointer, "300"]);
    assert_eq!(lines[2][2..5], ["free", &pointer, "300"]);
    assert_eq!((lines[3][2], lines.len()), ("allocate failure", 4));
}
