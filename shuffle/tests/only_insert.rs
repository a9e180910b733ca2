//! A table that is a shuffle's only insert stays in one piece for as long as it can.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_select::concat::concat_batches;
use gpushuffle::internal::{discard, insert_as_only, peek};
use gpushuffle::memory::Tier;
use gpushuffle::{Context, Partitioning, Shuffler, Table};
use gpushuffle_testing::random::{self, Rng};
use gpushuffle_testing::{devices, oracle};

#[test]
fn an_only_insert_is_read_in_place_until_it_has_to_be_packed() {
    const LIMIT: usize = 64 << 20;
    let mut read_in_place = 0;
    for (seed, device) in (0..120).flat_map(|seed| devices().into_iter().map(move |d| (seed, d))) {
        let (rng, case) = (&mut Rng::with_seed(seed), format!("seed {seed} on {device}"));
        let schema = random::schema(rng, 1, seed as usize % 3);
        let partitions = [1, 7, 29, 1500][seed as usize % 4];
        let mut batches = vec![random::batch(rng, &schema, 2100).slice(rng.usize(..99), 2000)];
        let context = Context::builder(device).threads(2).device_limit(LIMIT).build().unwrap();
        let shuffler =
            Shuffler::new(&context, schema.clone(), &Partitioning::hash([0], partitions)).unwrap();
        insert_as_only(&shuffler, (&Table::from_batch(&context, &batches[0]).unwrap()).into())
            .unwrap();
        let held = || context.usage(Tier::Device).counters.current_bytes;
        let spill_all = || drop(context.allocate(LIMIT - (1 << 10)));
        match rng.usize(..5) {
            0 => spill_all(),
            1 => {
                batches.push(random::batch(rng, &schema, 50));
                let table = Table::from_batch(&context, &batches[1]).unwrap();
                insert_as_only(&shuffler, (&table).into()).unwrap();
            }
            _ => {}
        }
        shuffler.finish_inserting().unwrap();
        let expected = oracle::partitions(&schema, &batches, &[0], 0, partitions);

        let (ids, before) = (Vec::from_iter(shuffler.partitions()), held());
        let first = rng.usize(..partitions);
        let some = first..=rng.usize(first..partitions);
        let peeked = peek(&shuffler, ids[first], ids[*some.end()]).unwrap();
        read_in_place += usize::from(peeked.num_rows() > 0 && held() == before);
        let wanted = concat_batches(&schema, &expected[some.clone()]).unwrap();
        oracle::assert_same(&peeked.to_batch().unwrap(), &wanted, &case);
        drop(peeked);
        discard(&shuffler, &ids[some.clone()]).unwrap();
        for id in (0..partitions).filter(|id| !some.contains(id)) {
            let size = shuffler.size(ids[id]).unwrap();
            assert_eq!(size.rows, expected[id].num_rows(), "{case}");
            if rng.usize(..2 * partitions) == 0 {
                spill_all();
            }
            if rng.bool() {
                let whole = match rng.usize(..partitions) {
                    0 => shuffler.extract::<RecordBatch>(ids[id]).unwrap(),
                    _ => shuffler.extract::<Table>(ids[id]).unwrap().to_batch().unwrap(),
                };
                oracle::assert_same(&whole, &expected[id], &case);
                continue;
            }
            let max_bytes = if rng.usize(..2 * partitions) == 0 { size.bytes / 3 } else { LIMIT };
            let next = || shuffler.extract_piece::<Table>(ids[id], max_bytes).unwrap();
            let pieces =
                Vec::from_iter(std::iter::from_fn(next).map(|own| own.to_batch().unwrap()));
            oracle::assert_same(&concat_batches(&schema, &pieces).unwrap(), &expected[id], &case);
        }
        assert!(shuffler.is_drained(), "{case}");
        drop(shuffler);
        assert_eq!(held(), 0, "{case}");
    }
    assert!(read_in_place >= 20 * devices().len(), "{read_in_place}");
}

#[test]
fn an_only_insert_needs_no_more_room_than_another() {
    const MIB: usize = 1 << 20;
    for device in devices() {
        let batch = random::pairs(&mut Rng::with_seed(0), 0, 28 * MIB / 16);
        let table = Table::from_batch(&Context::new(device.clone()).unwrap(), &batch).unwrap();
        let options = Context::builder(device).threads(2).device_limit(256 * MIB);
        let (context, rule) = (options.build().unwrap(), Partitioning::hash([0], 64));
        let _callers_own = context.allocate(220 * MIB).unwrap();
        let shufflers = [(); 2].map(|()| Shuffler::new(&context, batch.schema(), &rule).unwrap());
        for shuffler in &shufflers {
            insert_as_only(shuffler, (&table).into()).unwrap();
            shuffler.finish_inserting().unwrap();
        }
        let rows = shufflers[0].partitions().flat_map(|id| {
            shufflers
                .each_ref()
                .map(|own| own.extract::<Table>(id).unwrap())
                .map(|own| own.num_rows())
        });
        assert_eq!(rows.sum::<usize>(), 2 * batch.num_rows());
    }
}

/// Its bytes are beyond a signed 32-bit integer, which those of a part never are.
#[test]
fn an_only_insert_of_three_gib_is_read_in_place() {
    let Some(gpu) = gpushuffle_testing::gpu() else { return };
    let (rows, partitions, context) = (1 << 24, 64, Context::new(gpu).unwrap());
    let column = |at: i64| {
        let values = Int64Array::from_iter_values((0..rows).map(|row| row + (at << 32)));
        (format!("c{at}"), Arc::new(values) as ArrayRef, true)
    };
    let batch = RecordBatch::try_from_iter_with_nullable((0..24).map(column)).unwrap();
    let rule = Partitioning::hash([0], partitions);
    let [only, packed] = [(); 2].map(|()| Shuffler::new(&context, batch.schema(), &rule).unwrap());
    let table = Table::from_batch(&context, &batch).unwrap();
    insert_as_only(&only, (&table).into()).and_then(|()| only.finish_inserting()).unwrap();
    packed.insert(&table).and_then(|()| packed.finish_inserting()).unwrap();
    for id in only.partitions() {
        let before = context.usage(Tier::Device).counters.total_bytes;
        let in_place = only.extract::<Table>(id).unwrap();
        assert_eq!(context.usage(Tier::Device).counters.total_bytes, before);
        assert!(in_place.to_batch().unwrap() == packed.extract::<RecordBatch>(id).unwrap());
    }
}
