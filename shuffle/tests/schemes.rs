//! Partitioning by something other than a hash.

mod common;

use std::sync::Arc;

use arrow_array::{
    ArrayRef, Int8Array, Int64Array, RecordBatch, UInt8Array, UInt16Array, UInt64Array,
};
use common::{defaults, on_ranks};
use gpushuffle::memory::ContextBuilder;
use gpushuffle::partition::HashFunction;
use gpushuffle::{Context, Device, PartitionId, Partitioning, Shuffler, Table};
use gpushuffle_testing::random::{self, Rng};
use gpushuffle_testing::{devices, oracle};

fn with_ids(ids: ArrayRef) -> RecordBatch {
    let rows = Arc::new(Int64Array::from_iter_values(0..ids.len() as i64));
    RecordBatch::try_from_iter_with_nullable([("id", ids, true), ("row", rows, false)]).unwrap()
}

fn assert_holds(shuffler: &Shuffler, expected: &[RecordBatch], case: &str) {
    shuffler.finish_inserting().unwrap();
    while let Some((id, found)) = shuffler.extract_any().unwrap() {
        oracle::assert_same(&found, &expected[id.index()], &format!("{case}, partition {id}"));
    }
}

/// Batches that wait in the backlog, are packed whole and are cut into slices.
#[test]
fn every_scheme_matches_the_oracle_on_any_ranks() {
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let (size, count, start) =
            (rng.usize(1..4), [1, 7, 300, 1500][seed as usize % 4], rng.usize(..1 << 40));
        let (mut batches, mut ids, mut offsets) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..3 * size {
            let rows = *rng.choice(&[0, 1, 40, 40, 3000, 70_000]).unwrap();
            let mut own = Vec::from_iter((0..rows).map(|_| rng.usize(..count) / 2 * 2));
            if seed % 3 == 2 {
                own.sort();
                offsets.push(Vec::from_iter(
                    (1..count).map(|id| own.partition_point(|&own| own < id)),
                ));
            }
            let column =
                UInt16Array::from_iter_values([9; 3].iter().chain(&own).map(|&id| id as u16));
            batches.push(with_ids(Arc::new(column)).slice(3, rows));
            ids.extend(own);
        }
        if seed % 3 == 0 {
            ids = Vec::from_iter((start..start + ids.len()).map(|row| row % count));
        }
        let expected = oracle::by_ids(&batches[0].schema(), &batches, ids, count);
        let limited = |_, options: ContextBuilder| options.device_limit(6 << 20);
        on_ranks(size, limited, |rank| {
            let first = 3 * rank.rank().index();
            let before: usize = batches[..first].iter().map(RecordBatch::num_rows).sum();
            let rule = match seed % 3 {
                0 => Partitioning::round_robin(count).starting_at((start + before) as u64),
                1 => Partitioning::by_column("id", count),
                _ => Partitioning::by_offsets(count),
            };
            let shuffler = Shuffler::across(rank, 0, batches[0].schema(), &rule).unwrap();
            for (index, batch) in batches.iter().enumerate().skip(first).take(3) {
                let table = || Table::from_batch(rank.context(), batch).unwrap();
                match (offsets.get(index), index % 2) {
                    (Some(offsets), 0) => shuffler.insert_split(batch, offsets).unwrap(),
                    (Some(offsets), _) => shuffler.insert_split(&table(), offsets).unwrap(),
                    (None, 0) => shuffler.insert(batch).unwrap(),
                    (None, _) => shuffler.insert(&table()).unwrap(),
                }
            }
            assert_holds(&shuffler, &expected, &format!("seed {seed}"));
        });
    }
}

#[test]
fn ids_that_are_all_zero_fill_the_first_partition() {
    let batch = with_ids(Arc::new(Int64Array::from(vec![0; 50_000])));
    let expected =
        oracle::by_ids(&batch.schema(), &[batch.clone(), batch.clone()], vec![0; 100_000], 4);
    on_ranks(2, defaults, |rank| {
        let shuffler =
            Shuffler::across(rank, 0, batch.schema(), &Partitioning::by_column(0, 4)).unwrap();
        shuffler.insert(&batch).unwrap();
        assert_holds(&shuffler, &expected, "all zero");
    });
}

#[test]
fn an_id_that_is_no_partition_is_named_and_changes_nothing() {
    for (device, rows) in
        devices().into_iter().flat_map(|device| [(device.clone(), 9), (device, 100_000)])
    {
        let context = Context::builder(device).device_limit(8 << 20).build().unwrap();
        let is_bad = |row: usize| row + 2 >= rows;
        let columns: [(ArrayRef, &str); 4] = [
            (
                Arc::new(Int8Array::from_iter_values(
                    (0..rows).map(|row| if is_bad(row) { -128 } else { 127 }),
                )),
                "-128",
            ),
            (
                Arc::new(UInt8Array::from_iter_values(
                    (0..rows).map(|row| if is_bad(row) { 200 } else { 199 }),
                )),
                "200",
            ),
            (
                Arc::new(UInt64Array::from_iter_values(
                    (0..rows).map(|row| u64::from(is_bad(row)) << 63),
                )),
                "9223372036854775808",
            ),
            (
                Arc::new(Int64Array::from_iter((0..rows).map(|row| (!is_bad(row)).then_some(3)))),
                "a null",
            ),
        ];
        for (ids, value) in columns {
            let batch = with_ids(ids).slice(1, rows - 1);
            let shuffler =
                Shuffler::new(&context, batch.schema(), &Partitioning::by_column("id", 200))
                    .unwrap();
            assert_eq!(
                shuffler.insert(&batch).unwrap_err().to_string(),
                format!(
                    "column \"id\" holds {value}, and the partitions are numbered from 0 to 199"
                )
            );
            shuffler.insert(&batch.slice(0, rows - 3)).unwrap();
            shuffler.finish_inserting().unwrap();
            let sizes = shuffler.partitions().map(|id| shuffler.size(id).unwrap().rows);
            assert_eq!(sizes.sum::<usize>(), rows - 3);
        }
    }
}

#[test]
fn a_failed_insert_takes_no_turn_of_a_round_robin() {
    let context =
        Context::builder(Device::cpu()).host_limit(8 << 20).disk_limit(0).build().unwrap();
    let rng = &mut Rng::with_seed(1);
    let (small, large) = (random::pairs(rng, 0, 3), random::pairs(rng, 0, 1_000_003));
    let shuffler =
        Shuffler::new(&context, small.schema(), &Partitioning::round_robin(1009)).unwrap();
    shuffler.insert(&small).unwrap();
    assert!(shuffler.insert(&large).unwrap_err().is_out_of_memory());
    shuffler.insert(&small).unwrap();
    assert_holds(
        &shuffler,
        &oracle::by_ids(&small.schema(), &[small.clone(), small], 0..6, 1009),
        "again",
    );
}

#[test]
fn wrong_offsets_and_options_are_refused() {
    let (context, batch) =
        (Context::new(Device::cpu()).unwrap(), random::pairs(&mut Rng::with_seed(1), 0, 9));
    let new = |rule| Shuffler::new(&context, batch.schema(), &rule);
    let shuffler = new(Partitioning::by_offsets(3)).unwrap();
    for (outcome, words) in [
        (shuffler.insert(&batch), "came without any"),
        (shuffler.insert_split(&batch, &[1]), "3 partitions take 2 of them, not 1"),
        (shuffler.insert_split(&batch, &[5, 4]), "4 comes after 5"),
        (shuffler.insert_split(&batch, &[5, 10]), "10 is past the table's 9 rows"),
        (
            new(Partitioning::hash([0], 2)).unwrap().insert_split(&batch, &[1]),
            "does not take split offsets",
        ),
        (new(Partitioning::round_robin(2).with_seed(1)).map(drop), "does not take a seed"),
        (
            new(Partitioning::by_column(0, 2).with_hash(HashFunction::Spark)).map(drop),
            "does not take a hash function",
        ),
        (
            new(Partitioning::hash([0], 2).starting_at(1)).map(drop),
            "does not take a starting index",
        ),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.ends_with(words), "{error}");
    }
    shuffler.finish_inserting().unwrap();
    assert!((0..3).all(|id| shuffler.size(PartitionId(id)).unwrap().rows == 0));

    let text = arrow_array::record_batch!(("id", Utf8, ["1"])).unwrap();
    let error = Shuffler::new(&context, text.schema(), &Partitioning::by_column(0, 2)).unwrap_err();
    assert_eq!(
        error.to_string(),
        "column \"id\" has the type Utf8, and partition ids must be plain integers"
    );
}

#[test]
fn ranks_must_agree_on_the_scheme_and_the_hash() {
    let (batch, hash) =
        (random::pairs(&mut Rng::with_seed(1), 0, 9), Partitioning::hash([0], 2).with_seed(1));
    for (other, words) in [
        (Partitioning::by_column(0, 2), "the scheme"),
        (hash.clone().with_hash(HashFunction::Spark), "spark with seed 1"),
    ] {
        on_ranks(2, defaults, |rank| {
            let shuffler =
                Shuffler::across(rank, 0, batch.schema(), [&hash, &other][rank.rank().index()])
                    .unwrap();
            let error =
                shuffler.finish_inserting().and_then(|()| shuffler.wait(common::LONG)).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        });
    }
}
