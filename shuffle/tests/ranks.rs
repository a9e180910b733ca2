//! Shuffles across ranks that are threads, joined in the process and over TCP.

mod common;

use std::thread;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use common::{LONG, defaults, on_ranks, over_tcp};
use gpushuffle::comm;
use gpushuffle::memory::{ContextBuilder, Tier};
use gpushuffle::partition::Ownership;
use gpushuffle::{Communicator, Context, Error, PartitionId, Partitioning, Rank, Shuffler, Table};
use gpushuffle_testing::oracle;
use gpushuffle_testing::random::{self, Rng};

const MIB: usize = 1 << 20;

/// `input[r]` is what rank `r` inserts.
fn fed(
    rank: &Communicator,
    id: u64,
    rule: &Partitioning,
    input: &[Vec<RecordBatch>],
) -> Result<Shuffler, Error> {
    let shuffler = Shuffler::across(rank, id, input.concat()[0].schema(), rule)?;
    input[rank.rank().index()].iter().try_for_each(|batch| shuffler.insert(batch))?;
    shuffler.finish_inserting().map(|()| shuffler)
}

fn assert_shuffled(shuffler: &Shuffler, rule: &Partitioning, input: &[Vec<RecordBatch>]) {
    let expected =
        oracle::partitions(shuffler.schema(), &input.concat(), &[0], 0, rule.partitions());
    for id in shuffler.partitions() {
        let (expected, mut done) = (&expected[id.index()], 0);
        while let Some(piece) = shuffler.extract_piece::<RecordBatch>(id, MIB / 4).unwrap() {
            oracle::assert_same(
                &piece,
                &expected.slice(done, piece.num_rows()),
                &format!("partition {id}"),
            );
            done += piece.num_rows();
        }
        assert_eq!(done, expected.num_rows());
    }
    assert!(shuffler.is_drained());
}

fn pairs(seed: u64, rows: &[usize]) -> Vec<Vec<RecordBatch>> {
    let rng = &mut Rng::with_seed(seed);
    rows.iter()
        .enumerate()
        .map(|(rank, &rows)| vec![random::pairs(rng, rank << 32, rows)])
        .collect()
}

#[test]
fn random_tables_match_the_oracle() {
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let (size, schema) = (rng.usize(1..6), random::schema(rng, 1, 4));
        let batches = |_| {
            Vec::from_iter(
                (0..rng.usize(1..4)).map(|index| random::batch(rng, &schema, 500 * index)),
            )
        };
        let input = Vec::from_iter((0..size).map(batches));
        let ownership = if rng.bool() { Ownership::RoundRobin } else { Ownership::Contiguous };
        let rule = Partitioning::hash([0], rng.usize(1..40)).with_ownership(ownership);
        let limited = |rank, options: ContextBuilder| {
            if rank == 1 { options.device_limit(8 * MIB) } else { options }
        };
        on_ranks(size, limited, |rank| {
            let shuffler = fed(rank, 0, &rule, &input).unwrap();
            assert!(
                shuffler
                    .partitions()
                    .eq(rule.clone().with_owners(size).owned_by(rank.rank().index()))
            );
            assert_shuffled(&shuffler, &rule, &input);
        });
    }
}

#[test]
fn tiny_shuffles_finish_on_every_rank() {
    for (rows, partitions) in [([0, 0, 1, 0], 8), ([0; 4], 8), ([9, 0, 9, 9], 2)] {
        let (mut input, rule) = (pairs(1, &rows), Partitioning::hash([0], partitions));
        input[1].clear();
        let expected =
            oracle::partitions(&input[0][0].schema(), &input.concat(), &[0], 0, partitions);
        on_ranks(4, defaults, |rank| {
            let shuffler = fed(rank, 0, &rule, &input).unwrap();
            let next = PartitionId((rank.rank().0 + 1) % 4);
            let refused = shuffler.extract::<Table>(next);
            assert!(
                next.index() >= partitions
                    || matches!(refused, Err(Error::NotOwned { owner, .. }) if owner.0 == next.0)
            );
            let found = std::iter::from_fn(|| shuffler.extract_any::<RecordBatch>().unwrap());
            assert!(
                found.map(|(_, rows)| rows).eq(expected
                    .iter()
                    .skip(rank.rank().index())
                    .step_by(4)
                    .cloned())
            );
        });
    }
}

#[test]
fn an_all_gather_gives_every_rank_all_rows() {
    let input = pairs(2, &[300, 0, 50_000]);
    let all = concat_batches(&input[0][0].schema(), &input.concat()).unwrap();
    on_ranks(3, defaults, |rank| {
        let gather = Shuffler::all_gather(rank, 0, all.schema()).unwrap();
        gather.insert(&input[rank.rank().index()][0]).unwrap();
        gather.finish_inserting().unwrap();
        assert!(gather.extract::<RecordBatch>(PartitionId(0)).unwrap() == all);
    });
}

#[test]
fn three_ranks_flood_a_slow_fourth_within_its_limits() {
    // The one partition is rank 0's.
    let (input, rule) = (pairs(3, &[0, 200_000, 200_000, 200_000]), Partitioning::hash([0], 1));
    let tight = |rank, options: ContextBuilder| {
        if rank == 0 { options.device_limit(2 * MIB).host_limit(4 * MIB) } else { options }
    };
    on_ranks(4, tight, |rank| {
        thread::sleep(Duration::from_millis(if rank.rank().0 == 0 { 100 } else { 0 }));
        assert_shuffled(&fed(rank, 0, &rule, &input).unwrap(), &rule, &input);
        assert_eq!(rank.context().usage(Tier::Disk).counters.total_bytes > 0, rank.rank().0 == 0);
    });
    on_ranks(
        4,
        |rank, options| tight(rank, options).disk_limit(0),
        |rank| {
            let error =
                fed(rank, 0, &rule, &input).and_then(|shuffler| shuffler.wait(LONG)).unwrap_err();
            assert!(error.is_out_of_memory(), "{error}");
            assert!(
                rank.rank().0 == 0 || error.to_string().starts_with("rank 0 ran out of"),
                "{error}"
            );
        },
    );
}

#[test]
fn a_sender_without_a_disk_waits_for_its_rows_to_leave() {
    let (input, rule) = (pairs(4, &[0, 800_000]), Partitioning::hash([0], 1));
    let tight = |rank, options: ContextBuilder| {
        if rank == 1 {
            options.device_limit(2 * MIB).host_limit(3 * MIB).disk_limit(0)
        } else {
            options
        }
    };
    on_ranks(2, tight, |rank| {
        thread::sleep(Duration::from_millis(if rank.rank().0 == 0 { 300 } else { 0 }));
        assert_shuffled(&fed(rank, 0, &rule, &input).unwrap(), &rule, &input);
    });
}

#[test]
fn a_full_device_receives_into_the_tiers_below() {
    let (input, rule) = (pairs(5, &[0, 300_000]), Partitioning::hash([0], 1));
    on_ranks(
        2,
        |_, options| options.device_limit(4 * MIB),
        |rank| {
            let hog = |_| rank.context().allocate(16 << 10).ok();
            let held =
                Vec::from_iter((0..if rank.rank().0 == 0 { usize::MAX } else { 0 }).map_while(hog));
            let shuffler = fed(rank, 0, &rule, &input).unwrap();
            shuffler.wait(LONG).unwrap();
            drop(held);
            assert_shuffled(&shuffler, &rule, &input);
        },
    );
}

#[test]
fn a_drop_or_a_cancel_fails_the_others_and_spares_the_communicator() {
    let (input, rule) = (pairs(6, &[100_000; 3]), Partitioning::hash([0], 6));
    on_ranks(3, defaults, |rank| {
        for (cancels, words) in [
            (false, "rank 1 failed: it dropped its shuffler"),
            (true, "rank 1 cancelled the shuffle"),
        ] {
            if rank.rank().0 != 1 {
                let error = fed(rank, 0, &rule, &input)
                    .and_then(|shuffler| shuffler.wait(LONG))
                    .unwrap_err();
                assert_eq!(error.to_string(), words);
                continue;
            }
            let shuffler = Shuffler::across(rank, 0, input[1][0].schema(), &rule).unwrap();
            shuffler.insert(&input[1][0]).unwrap();
            if cancels {
                thread::scope(|scope| {
                    scope.spawn(|| shuffler.cancel());
                    assert!(matches!(shuffler.wait(LONG), Err(Error::Cancelled { rank: Rank(1) })));
                });
            }
        }
        assert_shuffled(&fed(rank, 0, &rule, &input).unwrap(), &rule, &input);
    });
}

#[test]
fn a_live_rank_may_do_nothing_for_longer_than_the_timeout() {
    let (input, rule, timeout) =
        (pairs(7, &[10, 10]), Partitioning::hash([0], 2), Duration::from_secs(1));
    let ranks =
        over_tcp(&[(); 2].map(|()| Context::new(gpushuffle::Device::cpu()).unwrap()), timeout);
    let early = fed(&ranks[0], 0, &rule, &input).unwrap();
    assert!(matches!(early.wait(4 * timeout), Err(Error::Timeout { .. })));
    assert_shuffled(&fed(&ranks[1], 0, &rule, &input).unwrap(), &rule, &input);
    assert_shuffled(&early, &rule, &input);
}

#[test]
fn shuffles_do_not_mix_in_any_order_or_under_one_id() {
    let (inputs, rule) =
        ([8, 9, 10].map(|seed| pairs(seed, &[40_000; 2])), Partitioning::hash([0], 4));
    on_ranks(2, defaults, |rank| {
        // Rank 0 has used id 1 twice before rank 1 begins.
        thread::sleep(Duration::from_millis(50 * u64::from(rank.rank().0)));
        let order =
            if rank.rank().0 == 0 { [(0, 1), (1, 1), (2, 2)] } else { [(2, 2), (0, 1), (1, 1)] };
        for (index, shuffler) in
            order.map(|(index, id)| (index, fed(rank, id, &rule, &inputs[index]).unwrap()))
        {
            assert_shuffled(&shuffler, &rule, &inputs[index]);
        }
    });
}

#[test]
fn every_rank_learns_what_the_ranks_disagree_on() {
    let (batch, usual) = (pairs(11, &[100]).concat().remove(0), Partitioning::hash(["key"], 4));
    let cases = [
        (batch.project(&[1, 0]).unwrap(), usual.clone(), r#"column 0 is "key" of Int64"#),
        (
            batch.clone(),
            Partitioning::hash(["value"], 4),
            r#"the key is "key" (0) on rank 0 and "value" (1) on rank 2"#,
        ),
        (batch.clone(), usual.clone().with_seed(1), "the hash is cudf with seed 0"),
        (
            batch.clone(),
            Partitioning::hash([0], 5),
            "the number of partitions is 4 on rank 0 and 5 on rank 2",
        ),
        (batch.clone(), usual.clone().with_ownership(Ownership::Contiguous), "the ownership is"),
    ];
    on_ranks(3, defaults, |rank| {
        for (odd_batch, odd_rule, words) in &cases {
            let (batch, rule) =
                if rank.rank().0 == 2 { (odd_batch, odd_rule) } else { (&batch, &usual) };
            let error = fed(rank, 0, rule, &vec![vec![batch.clone()]; 3])
                .and_then(|s| s.wait(LONG))
                .unwrap_err();
            assert!(
                matches!(&error, Error::Comm(comm::Error::Mismatch { difference }) if difference.starts_with(words)),
                "{error}"
            );
        }
    });
}

#[test]
fn a_rank_without_partitions_may_drop_its_shuffler_once_it_has_finished() {
    let (input, rule) = (pairs(12, &[0, 50_000]), Partitioning::hash([0], 1));
    let contexts = [(); 2].map(|()| Context::new(gpushuffle::Device::cpu()).unwrap());
    let ranks = Communicator::in_process(&contexts).unwrap();
    drop(fed(&ranks[1], 0, &rule, &input).unwrap());
    assert_shuffled(&fed(&ranks[0], 0, &rule, &input).unwrap(), &rule, &input);
}

#[test]
fn a_callers_own_exchange_cannot_pass_for_a_shuffle() {
    let contexts = [(); 2].map(|()| Context::new(gpushuffle::Device::cpu()).unwrap());
    let ranks = Communicator::in_process(&contexts).unwrap();
    let schema = arrow_array::record_batch!(("k", Utf8, ["a"])).unwrap().schema();
    let shuffler = Shuffler::all_gather(&ranks[0], 0, schema).unwrap();
    let terms = [
        ("the operation", "an all-gather"),
        ("the number of columns", "1"),
        ("column 0", r#""k" of Utf8, nullable,"#),
        ("the layout of the packed rows", r#"["Utf8"]"#),
    ];
    let forged =
        ranks[1].exchange(0, terms.map(|(name, value)| (name.to_owned(), value.to_owned())));
    forged.finish();
    let error = shuffler.finish_inserting().and_then(|()| shuffler.wait(LONG)).unwrap_err();
    assert!(error.to_string().contains("the layout of the packed rows"), "{error}");
}
