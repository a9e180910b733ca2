//! Shuffles larger than memory, and memory that fails.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use gpushuffle::memory::resource::{Cuda, LeakTracker, MemoryResource, Pageable, Pinned, Pool};
use gpushuffle::memory::{self, Tier};
use gpushuffle::{Context, Device, Error, PartitionId, Partitioning, Shuffler, Table};
use gpushuffle_testing::faults::{CountedReads, Faults, Faulty};
use gpushuffle_testing::random::{self, Rng};
use gpushuffle_testing::{devices, oracle};

const MIB: usize = 1 << 20;
const TIERS: [Tier; 3] = [Tier::Device, Tier::Host, Tier::Disk];

fn new_shuffler(context: &Context, batch: &RecordBatch, partitions: usize) -> Shuffler {
    Shuffler::new(context, batch.schema(), &Partitioning::hash([0], partitions)).unwrap()
}

#[track_caller]
fn assert_held_and_freed(context: &Context) {
    for usage in TIERS.map(|tier| context.usage(tier)) {
        assert!(usage.limit.is_none_or(|limit| usage.peak_held_bytes <= limit), "{usage:?}");
        assert_eq!(
            (usage.counters.current_bytes, usage.counters.current_count),
            (0, 0),
            "{usage:?}"
        );
    }
    assert_eq!(context.usage(Tier::Disk).held_bytes, 0);
}

/// Takes every partition in pieces, and checks each piece against the rows that come next.
fn assert_pieces(
    shuffler: &Shuffler,
    expected: &[RecordBatch],
    max_bytes: usize,
    on_error: impl Fn(Error),
) {
    for (id, expected) in shuffler.partitions().zip(expected) {
        let mut done = 0;
        while let Some(piece) = shuffler.extract_piece::<RecordBatch>(id, max_bytes).transpose() {
            let Ok(piece) = piece.map_err(&on_error) else { continue };
            assert!(
                piece == expected.slice(done, piece.num_rows()),
                "partition {id} from row {done}"
            );
            done += piece.num_rows();
        }
        assert_eq!(done, expected.num_rows());
    }
    assert!(shuffler.is_drained());
}

#[test]
fn a_gibibyte_passes_through_the_disk_within_both_limits() {
    const ROWS: usize = 1 << 20;
    const BATCHES: usize = 64;
    // Every batch has the same keys, so one run of the oracle gives every row's place.
    let first = random::pairs(&mut Rng::with_seed(1), 0, ROWS);
    let expected = oracle::partitions(&first.schema(), std::slice::from_ref(&first), &[0], 0, 8);
    let shifted = |batch: &RecordBatch, index: usize| {
        let values = batch["value"].as_primitive::<Int64Type>();
        let values: Int64Array = values.unary(|value| value + (index * ROWS) as i64);
        RecordBatch::try_new(batch.schema(), vec![batch["key"].clone(), Arc::new(values)]).unwrap()
    };
    for device in devices() {
        let context =
            Context::builder(device).device_limit(64 * MIB).host_limit(128 * MIB).build().unwrap();
        let shuffler = new_shuffler(&context, &first, 8);
        (0..BATCHES).for_each(|index| shuffler.insert(&shifted(&first, index)).unwrap());
        shuffler.finish_inserting().unwrap();
        assert!(context.usage(Tier::Disk).held_bytes >= (1024 - 64 - 128) * MIB);

        for (id, expected) in shuffler.partitions().zip(&expected) {
            let size = shuffler.size(id).unwrap();
            assert!(size.rows == BATCHES * expected.num_rows() && size.bytes > 64 * MIB);
            let mut done = 0;
            while let Some(mut piece) = shuffler.extract_piece::<RecordBatch>(id, 8 * MIB).unwrap()
            {
                while piece.num_rows() > 0 {
                    let (index, skip) = (done / expected.num_rows(), done % expected.num_rows());
                    let rows = piece.num_rows().min(expected.num_rows() - skip);
                    assert!(piece.slice(0, rows) == shifted(&expected.slice(skip, rows), index));
                    (piece, done) = (piece.slice(rows, piece.num_rows() - rows), done + rows);
                }
            }
            assert_eq!(done, size.rows);
        }
        assert_held_and_freed(&context);
    }
}

#[test]
fn one_batch_may_be_larger_than_the_device() {
    let rng = &mut Rng::with_seed(2);
    let keys = random::pairs(rng, 0, 150_000)["key"].clone();
    // Half of the bytes are in the last rows.
    let text = |row: usize| "x".repeat(if row > 149_000 { 3000 } else { row % 40 });
    let texts: ArrayRef =
        Arc::new(arrow_array::StringViewArray::from_iter_values((0..150_000).map(text)));
    let batch = RecordBatch::try_from_iter([("key", keys), ("text", texts)]).unwrap();
    let expected = oracle::partitions(&batch.schema(), &[batch.clone(), batch.clone()], &[0], 0, 3);
    for device in devices() {
        let table = Table::from_batch(&Context::new(device.clone()).unwrap(), &batch).unwrap();
        assert!(table.num_bytes() > 8_000_000);
        let context = Context::builder(device).device_limit(2 * MIB).build().unwrap();
        let shuffler = new_shuffler(&context, &batch, 3);
        shuffler.insert(&batch).unwrap();
        shuffler.insert(&table).unwrap();
        shuffler.finish_inserting().unwrap();
        assert_pieces(&shuffler, &expected, MIB / 4, |error| panic!("{error}"));
        assert_held_and_freed(&context);
    }
}

#[test]
fn when_pinning_fails_spills_go_to_pageable_memory() {
    let batch = random::pairs(&mut Rng::with_seed(3), 0, 400_000);
    let expected = oracle::partitions(&batch.schema(), std::slice::from_ref(&batch), &[0], 0, 4);
    for device in devices() {
        let faults = Arc::new(Faults::default());
        faults.fail(0..usize::MAX);
        let pinned: Arc<dyn MemoryResource> = match Pinned::new(&device) {
            Ok(pinned) => Arc::new(pinned),
            Err(_) => Arc::new(Pageable::new()),
        };
        let options = Context::builder(device).device_limit(2 * MIB).pinned_pool_size(16 * MIB);
        let context =
            options.pinned_resource(Arc::new(Faulty(pinned, faults.clone()))).build().unwrap();
        assert!(faults.steps() > 0 && !context.has_pinned_pool());
        let shuffler = new_shuffler(&context, &batch, 4);
        shuffler.insert(&batch).unwrap();
        shuffler.finish_inserting().unwrap();
        assert_pieces(&shuffler, &expected, MIB / 4, |error| panic!("{error}"));
        assert!(context.usage(Tier::Host).spilled_bytes > 4 * MIB);
        assert_eq!(context.usage(Tier::Disk).spilled_bytes, 0);
        assert_held_and_freed(&context);
    }
}

/// A context of a few MiB whose every allocation and write can fail.
struct Fragile {
    context: Context,
    faults: Arc<Faults>,
    on_device: Arc<LeakTracker<Arc<dyn MemoryResource>>>,
}

impl Fragile {
    fn new(device: Device) -> Self {
        let faults = Arc::new(Faults::default());
        let source: Arc<dyn MemoryResource> = match Cuda::new(&device) {
            Ok(cuda) => Arc::new(Pool::new(cuda)),
            Err(_) => Arc::new(Pool::new(Pageable::new())),
        };
        let on_device = Arc::new(LeakTracker::new(source));
        let host_limit = if device.is_cpu() { 2 * MIB } else { MIB };
        let context = Context::builder(device)
            .threads(1)
            .device_limit(MIB)
            .host_limit(host_limit)
            .device_resource(Arc::new(Faulty(on_device.clone(), faults.clone())))
            .host_resource(Arc::new(Faulty(Pool::new(Pageable::new()), faults.clone())))
            .spill_storage(Arc::new(Faulty(tempfile::tempfile().unwrap(), faults.clone())));
        Fragile { context: context.build().unwrap(), faults, on_device }
    }

    /// Shuffles with these steps failing, and repeats each call that fails. Returns how many did.
    fn shuffle(
        &self,
        batches: &[RecordBatch],
        expected: &[RecordBatch],
        failing: Range<usize>,
    ) -> usize {
        let errors = std::cell::Cell::new(0);
        let on_error = |error: Error| {
            assert!(matches!(
                error,
                Error::Memory(memory::Error::OutOfMemory { .. } | memory::Error::Io { .. })
            ));
            assert!(
                errors.replace(errors.get() + 1) == 0,
                "{error}, after steps {failing:?} had healed"
            );
            self.faults.heal();
        };
        self.faults.fail(failing.clone());
        let shuffler = new_shuffler(&self.context, &batches[0], expected.len());
        for batch in batches {
            while shuffler.insert(batch).map_err(on_error).is_err() {}
        }
        shuffler.finish_inserting().unwrap();
        assert_pieces(&shuffler, expected, MIB / 8, on_error);
        drop(shuffler);
        assert_held_and_freed(&self.context);
        assert!(self.on_device.live().is_empty());
        errors.get()
    }
}

#[test]
fn a_failure_at_any_allocation_or_write_loses_nothing() {
    let rng = &mut Rng::with_seed(4);
    let batch = |rng: &mut Rng| {
        let texts =
            arrow_array::StringArray::from_iter_values((0..9000).map(|row| "y".repeat(row % 170)));
        let keys = random::pairs(rng, 0, 9000)["key"].clone();
        RecordBatch::try_from_iter([("key", keys), ("text", Arc::new(texts) as ArrayRef)]).unwrap()
    };
    let batches = [batch(rng), batch(rng), batch(rng)];
    let expected = oracle::partitions(&batches[0].schema(), &batches, &[0], 0, 3);
    for device in devices() {
        let fragile = Fragile::new(device);
        assert_eq!(fragile.shuffle(&batches, &expected, 0..0), 0);
        assert!(
            [Tier::Host, Tier::Disk]
                .iter()
                .all(|&tier| fragile.context.usage(tier).spilled_bytes > 0)
        );
        let (steps, mut errors) = (fragile.faults.steps(), 0);
        for step in 0..steps {
            // One failure can often be got round by spilling, and a lasting one cannot.
            fragile.shuffle(&batches, &expected, step..step + 1);
            errors += fragile.shuffle(&batches, &expected, step..usize::MAX);
        }
        assert!(steps > 100 && errors > steps * 3 / 4, "{errors} errors in {steps} steps");
    }
}

#[test]
fn kept_tables_use_up_the_device_and_dropping_them_frees_it() {
    let batch = random::pairs(&mut Rng::with_seed(5), 0, 800_000);
    for (device, partitions) in devices().into_iter().flat_map(|d| [(d.clone(), 24), (d, 500)]) {
        let expected =
            oracle::partitions(&batch.schema(), std::slice::from_ref(&batch), &[0], 0, partitions);
        let context = Context::builder(device).device_limit(4 * MIB).build().unwrap();
        let shuffler = new_shuffler(&context, &batch, partitions);
        shuffler.insert(&batch).unwrap();
        shuffler.finish_inserting().unwrap();

        let (mut kept, mut refusals) = (Vec::<Table>::new(), 0);
        for (id, expected) in shuffler.partitions().zip(&expected) {
            let table = shuffler.extract::<Table>(id).unwrap_or_else(|error| {
                assert!(error.is_out_of_memory(), "{error}");
                assert!(kept.iter().map(Table::num_bytes).sum::<usize>() > 2 * MIB);
                refusals += 1;
                kept.truncate(kept.len() / 3);
                shuffler.extract(id).unwrap()
            });
            assert!(table.to_batch().unwrap() == *expected);
            kept.push(table);
        }
        assert!(refusals >= 2 && shuffler.is_drained());
        drop(kept);
        assert_held_and_freed(&context);
    }
}

#[test]
fn the_least_host_limit_that_is_named_works_for_any_amount_of_data() {
    let batch = random::pairs(&mut Rng::with_seed(6), 0, 30_000);
    for partitions in [20_000, 100_003] {
        let limited = |bytes| Context::builder(Device::cpu()).host_limit(bytes).build().unwrap();
        let refused =
            Shuffler::new(&limited(MIB), batch.schema(), &Partitioning::hash([0], partitions));
        let Err(Error::Memory(memory::Error::LimitTooSmall { least, .. })) = refused else {
            panic!()
        };
        let context = limited(least);
        let shuffler = new_shuffler(&context, &batch, partitions);
        // The indexes alone are more than the limit.
        let inserts = least / (10 * batch.num_rows()) + 1;
        (0..inserts).for_each(|_| shuffler.insert(&batch).unwrap());
        shuffler.finish_inserting().unwrap();
        let ids = oracle::partition_ids(&batch, &[0], 0, partitions);
        for id in shuffler.partitions().take(200) {
            let rows = ids.iter().filter(|&&other| other == id.index()).count();
            assert_eq!(shuffler.extract::<RecordBatch>(id).unwrap().num_rows(), inserts * rows);
        }
    }
}

#[test]
fn calls_that_fit_one_at_a_time_succeed_from_many_threads() {
    let batch = random::pairs(&mut Rng::with_seed(7), 0, 50_000);
    for device in devices() {
        let context = Context::builder(device).device_limit(4 * MIB).build().unwrap();
        let shuffler = new_shuffler(&context, &batch, 32);
        std::thread::scope(|scope| {
            (0..32).for_each(|_| _ = scope.spawn(|| shuffler.insert(&batch).unwrap()))
        });
        shuffler.finish_inserting().unwrap();
        let rows = std::sync::atomic::AtomicUsize::new(0);
        let extract = || {
            while let Some((_, table)) = shuffler.extract_any::<Table>().unwrap() {
                rows.fetch_add(table.num_rows(), std::sync::atomic::Ordering::Relaxed);
            }
        };
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(extract)));
        assert_eq!(rows.into_inner(), 32 * 50_000);
    }
}

#[test]
fn a_spilled_partition_may_be_most_of_the_device_and_is_read_once() {
    let batch = random::pairs(&mut Rng::with_seed(8), 0, 640_000);
    for (device, max_bytes) in
        devices().into_iter().flat_map(|d| [(d.clone(), usize::MAX), (d, 50_000)])
    {
        let context = Context::builder(device).device_limit(16 * MIB).build().unwrap();
        let shuffler = new_shuffler(&context, &batch, 1);
        shuffler.insert(&batch).unwrap();
        shuffler.finish_inserting().unwrap();
        drop(context.allocate(16 * MIB).unwrap());
        let scope = context.scope(Tier::Device);
        assert_pieces(&shuffler, std::slice::from_ref(&batch), max_bytes, |error| {
            panic!("{error}")
        });
        assert!(scope.counters().total_bytes < 4 * 16 * 640_000, "{:?}", scope.counters());
    }
}

#[test]
fn a_piece_keeps_to_the_limits_whatever_size_is_asked_for() {
    for device in devices() {
        for (device_limit, host_limit) in [(4 << 20, 64 << 20), (64 << 20, 4 << 20)] {
            let options = Context::builder(device.clone()).device_limit(device_limit);
            let context = options.host_limit(host_limit).build().unwrap();
            let batch = random::pairs(&mut Rng::with_seed(1), 0, 700_000);
            let shuffler =
                Shuffler::new(&context, batch.schema(), &Partitioning::single()).unwrap();
            shuffler.insert(&batch).and_then(|()| shuffler.finish_inserting()).unwrap();
            let mut done = 0;
            while let Some(piece) =
                shuffler.extract_piece::<RecordBatch>(PartitionId(0), usize::MAX).unwrap()
            {
                assert!(piece == batch.slice(done, piece.num_rows()));
                done += piece.num_rows();
            }
            assert_eq!(done, 700_000);
        }
    }
}

#[test]
fn tiny_spilled_parts_are_merged_and_keep_their_order() {
    const PARTITIONS: usize = 1000;
    let rng = &mut Rng::with_seed(41);
    // One key has a tenth of the rows, so its partition is more than a merge takes at once.
    let batches = Vec::from_iter((0..100).map(|at| {
        let pairs = random::pairs(rng, at * 10_000, 10_000);
        let keys = (0..10_000).map(|_| if rng.u8(..10) == 0 { 7 } else { rng.i64(..) });
        let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(keys));
        RecordBatch::try_new(pairs.schema(), vec![keys, pairs.column(1).clone()]).unwrap()
    }));
    let expected = oracle::partitions(&batches[0].schema(), &batches, &[0], 0, PARTITIONS);
    for device in devices() {
        let storage = Arc::new(CountedReads::new(tempfile::tempfile().unwrap()));
        let limits = Context::builder(device).device_limit(2 * MIB).host_limit(4 * MIB);
        let context = limits.spill_storage(storage.clone()).build().unwrap();
        let shuffler = new_shuffler(&context, &batches[0], PARTITIONS);
        batches.iter().for_each(|batch| shuffler.insert(batch).unwrap());
        shuffler.finish_inserting().unwrap();
        assert_pieces(&shuffler, &expected, 64 << 10, |error| panic!("{error}"));
        // Unmerged, each partition takes a read from each of 100 chunks or more.
        let reads = storage.reads();
        assert!((1..40 * PARTITIONS).contains(&reads), "{reads}");
        drop(shuffler);
        assert_held_and_freed(&context);
    }
}
