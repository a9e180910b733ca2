//! The rows that a join gives, against an oracle and under tight limits.

use super::*;

const KINDS: [JoinKind; 6] = [Inner, Left, Full, Semi, Anti, Right];

/// The first `keys` columns of both sides are the keys.
fn oracle(sides: &[RecordBatch; 2], keys: usize, kind: JoinKind, nulls_match: bool) -> Vec<Row> {
    let [left, right] = sides.each_ref().map(|side| {
        Vec::from_iter(
            value::keys(side, &Vec::from_iter(0..keys)).into_iter().zip(value::rows(side)),
        )
    });
    let nulls = |side: &RecordBatch| -> Row {
        side.columns()[keys..]
            .iter()
            .map(|column| value::value(&new_null_array(column.data_type(), 1), 0))
            .collect()
    };
    let mut by_key = HashMap::<&Row, (Vec<&Row>, bool)>::new();
    for (key, row) in right.iter().filter(|(key, _)| nulls_match || !key.contains(&Value::Null)) {
        by_key.entry(key).or_default().0.push(row);
    }
    let (mut out, right_nulls, left_nulls) = (Vec::new(), nulls(&sides[1]), nulls(&sides[0]));
    for (key, row) in &left {
        match (by_key.get_mut(key), kind) {
            (Some(_), Semi) | (None, Anti) => out.push(row.clone()),
            (Some((others, is_matched)), Inner | Left | Right | Full) => {
                *is_matched = true;
                out.extend(others.iter().map(|other| [row, &other[keys..]].concat()));
            }
            (None, Left | Full) => out.push([&row[..], &right_nulls].concat()),
            _ => {}
        }
    }
    let unmatched = right.iter().filter(|(key, _)| {
        matches!(kind, Right | Full) && by_key.get(key).is_none_or(|own| !own.1)
    });
    out.extend(unmatched.map(|(_, row)| [&row[..keys], &left_nulls, &row[keys..]].concat()));
    out
}

#[test]
fn random_tables_match_the_oracle() {
    for (seed, device) in (0..180).flat_map(|seed| devices().into_iter().map(move |d| (seed, d))) {
        let (rng, kind) = (&mut Rng::with_seed(seed), KINDS[seed as usize % 6]);
        let (keys, distinct) =
            (*rng.choice(&[1, 1, 1, 2, 6]).unwrap(), *rng.choice(&[2, 30, 400]).unwrap());
        let key_schema = random::schema(rng, keys, 0);
        let pool = random::batch(rng, &key_schema, distinct);
        let sides = [(); 2].map(|()| {
            let (columns, rows) = (rng.usize(..3), *rng.choice(&[0, 1, 20, 20, 70]).unwrap());
            let payload = random::schema(rng, 0, columns);
            with_keys_from(rng, &pool, &payload, rows)
        });
        let broadcast = match (rng.usize(..4), kind) {
            (0, Inner | Right) => Broadcast::Left,
            (1, Inner | Left | Semi | Anti) => Broadcast::Right,
            _ => Broadcast::Never,
        };
        let (count, nulls_match, max_bytes) =
            (rng.usize(1..6), rng.bool(), *rng.choice(&[2000, MIB]).unwrap());
        let rule = JoinRule::new(kind, Partitioning::hash(0..keys, count));
        let rule = rule.with_nulls_match(nulls_match).with_broadcast(broadcast);
        let hashed = Vec::from_iter(0..keys);
        let hashed = (broadcast == Broadcast::Never).then_some((&hashed[..], count));
        let found = on_ranks(
            &device,
            rng.usize(1..4),
            |options| options.device_limit(64 * MIB),
            |rank| {
                let join = fed(rank, &sides, &rule);
                // Leaves room for a few rows at a time, so that every way of taking less is reached.
                join.results().set_concurrency(if seed / 6 % 3 == 0 { 10_000 } else { 1 });
                rows_of(join.results(), max_bytes, hashed)
            },
        );
        assert_same_rows(
            found,
            oracle(&sides, keys, kind, nulls_match),
            &format!("seed {seed} on {device}"),
        );
    }
}

/// They differ in one byte, at any place, or only in their lengths. On a GPU they take other kernels.
#[test]
fn long_keys_match_the_oracle() {
    let rng = &mut Rng::with_seed(3);
    let keys = Vec::from_iter((0..600).map(|key| {
        let mut bytes = vec![0u8; *rng.choice(&[0, 3, 127, 128, 129, 1000, 1001, 4099]).unwrap()];
        if key % 4 > 0 && !bytes.is_empty() {
            let at = if key % 4 == 1 { bytes.len() - 1 } else { rng.usize(..bytes.len()) };
            bytes[at] = rng.u8(1..3);
        }
        (key % 50 > 0).then_some(bytes)
    }));
    let pool = column(BinaryArray::from_iter(&keys));
    let sides = [200, 300].map(|rows| with_keys_from(rng, &pool, &schema(&[("p", "Int32")]), rows));
    for (device, nulls_match) in
        devices().into_iter().flat_map(|own| [(own.clone(), false), (own, true)])
    {
        let allocator = if device.is_cpu() { Allocator::Pool } else { Allocator::Cuda };
        let rule = JoinRule::new(Full, Partitioning::hash([0], 1)).with_nulls_match(nulls_match);
        let found = on_ranks(
            &device,
            1,
            |options| options.allocator(allocator),
            |rank| rows_of(fed(rank, &sides, &rule).results(), MIB, None),
        );
        assert_same_rows(found, oracle(&sides, 1, Full, nulls_match), "a full join");
    }
}

/// Matching every piece with every other would allocate a hundred times as much for ten times the rows.
#[test]
fn work_on_a_hot_or_null_key_grows_with_its_rows() {
    for (key, kind, rows_for_each) in
        [(None, Left, 1), (None, Full, 2), (Some(7), Semi, 1), (Some(7), Anti, 0)]
    {
        let [few, many] = [20_000, 200_000].map(|rows| {
            let context = Context::builder(Device::cpu()).device_limit(MIB).build().unwrap();
            let rank = Communicator::in_process(std::slice::from_ref(&context)).unwrap().remove(0);
            let side = keyed(std::iter::repeat_n(key, rows), 8);
            let rule = JoinRule::new(kind, Partitioning::hash([0], 1));
            let join = fed(&rank, &[side.clone(), side], &rule);
            let next = || join.results().extract_any_piece::<Table>(MIB).unwrap();
            let found: usize = std::iter::from_fn(next).map(|(_, piece)| piece.num_rows()).sum();
            assert_eq!(found, rows_for_each * rows, "{kind:?}");
            context.usage(Tier::Device).counters.total_bytes
        });
        assert!(many < 15 * few, "{kind:?}: {few} and {many}");
    }
}

/// One partition is far over the limit, and two keys are each too large for a piece on one side or both.
#[test]
fn partitions_that_are_too_large_are_split_or_taken_in_pieces() {
    let rng = &mut Rng::with_seed(1);
    let sides = [(0, 5), (1, 2)].map(|(side, few)| {
        let key = |row: i64| match row % 4 {
            0 => None,
            1 => Some(-1 - side),
            _ if row < few * 2 => Some(side - 2),
            _ => Some(rng.i64(..) & 0x3FFF),
        };
        keyed((0..12_000).map(key), 200)
    });
    for (device, kind) in
        devices().into_iter().flat_map(|device| KINDS.map(|kind| (device.clone(), kind)))
    {
        let expected = oracle(&sides, 1, kind, false);
        for broadcast in [Broadcast::Never, Broadcast::Right]
            .into_iter()
            .take(if matches!(kind, Right | Full) { 1 } else { 2 })
        {
            let rule = JoinRule::new(kind, Partitioning::hash([0], 1)).with_broadcast(broadcast);
            let found = on_ranks(
                &device,
                1,
                |options| options.device_limit(2 * MIB),
                |rank| {
                    let rows = rows_of(fed(rank, &sides, &rule).results(), usize::MAX, None);
                    assert!(rank.context().usage(Tier::Host).spilled_bytes > 0);
                    rows
                },
            );
            assert_same_rows(
                found,
                expected.clone(),
                &format!("{kind}, {broadcast:?}, on {device}"),
            );
        }
    }
}

/// Each pair of two sides' row numbers must come once.
fn assert_all_pairs_come(device: &Device, rows: usize, limit: usize) {
    let numbers = |name| {
        let columns: [(_, ArrayRef); 2] = [
            ("k", Arc::new(Int64Array::from(vec![7; rows]))),
            (name, Arc::new(Int32Array::from_iter_values(0..rows as i32))),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let (sides, rule) =
        (["l", "r"].map(numbers), JoinRule::new(Inner, Partitioning::hash(["k"], 8)));
    on_ranks(
        device,
        1,
        |options| options.device_limit(limit).host_limit(limit),
        |rank| {
            let mut seen = vec![false; rows * rows];
            for_each_piece(fed(rank, &sides, &rule).results(), usize::MAX, |_, batch| {
                let [left, right] =
                    ["l", "r"].map(|name| batch[name].as_primitive::<Int32Type>().values());
                assert!(
                    batch["k"].as_primitive::<Int64Type>().values().iter().all(|&key| key == 7)
                );
                for (&left, &right) in left.iter().zip(right) {
                    assert!(!std::mem::replace(
                        &mut seen[left as usize * rows + right as usize],
                        true
                    ));
                }
            });
            assert!(!seen.contains(&false));
            vec![()]
        },
    );
}

#[test]
fn a_hot_key_gives_its_pairs_in_bounded_pieces() {
    devices().iter().for_each(|device| assert_all_pairs_come(device, 2000, 8 * MIB));
}

#[test]
fn a_hot_key_gives_400_million_pairs_in_256_mib() {
    let Some(gpu) = gpu() else { return };
    [Device::cpu(), gpu].iter().for_each(|device| assert_all_pairs_come(device, 20_000, 256 * MIB));
}

/// More rows than a GPU's cache holds, and on the CPU more than one task's.
#[test]
fn many_distinct_keys_match() {
    for device in devices() {
        let rows = if device.is_cpu() { 100_000 } else { 8_000_000 };
        let side = |step: i64| {
            let [keys, values] = [step, -step].map(|step| {
                Arc::new(Int64Array::from_iter_values((0..rows).map(|row| row * step))) as _
            });
            RecordBatch::try_from_iter([("k", keys), ("v", values)]).unwrap()
        };
        let (sides, rule) = ([2, 3].map(side), JoinRule::new(Inner, Partitioning::hash(["k"], 1)));
        let mut found = on_ranks(
            &device,
            1,
            |options| options,
            |rank| {
                let mut found = Vec::new();
                for_each_piece(fed(rank, &sides, &rule).results(), usize::MAX, |_, batch| {
                    let [keys, left, right] = ["k", "v", "v_right"]
                        .map(|name| batch[name].as_primitive::<Int64Type>().values());
                    assert!(
                        left == right && keys.iter().zip(left).all(|(key, value)| *key == -value)
                    );
                    found.extend(keys.iter().copied());
                });
                found
            },
        );
        found.sort();
        assert!(found.into_iter().eq((0..2 * rows).step_by(6)));
    }
}

#[test]
fn a_small_side_is_broadcast_unless_its_rows_are_kept() {
    let (context, keys) = (Context::new(Device::cpu()).unwrap(), schema(&[("k", "Int8")]));
    let new = |rule: JoinRule| {
        Join::new(&context, keys.clone(), keys.clone(), &rule).map(|join| join.broadcast_side())
    };
    let rule = |kind| JoinRule::new(kind, Partitioning::hash(["k"], 2));
    let by_size = |sizes: [usize; 2]| {
        KINDS.map(|kind| new(rule(kind).with_sizes(sizes[0], sizes[1])).unwrap())
    };
    let (left, right) = (Some(Side::Left), Some(Side::Right));
    assert_eq!(by_size([100 * MIB, MIB]), [right, right, None, right, right, None]);
    assert_eq!(by_size([MIB, 100 * MIB]), [left, None, None, None, None, left]);
    assert_eq!([by_size([2 * MIB, MIB]), by_size([900 * MIB, 33 * MIB])], [[None; 6]; 2]);
    assert_eq!(
        new(rule(Left).with_broadcast(Broadcast::Left)).unwrap_err().to_string(),
        "the left side of this left join cannot be broadcast, since every rank would give its rows"
    );
}

/// For `compute-sanitizer`, which sees the edges of an allocation only without a pool.
#[test]
fn small_inputs_reach_every_kernel() {
    let rng = &mut Rng::with_seed(2);
    let fields = |types: &[&str]| {
        let field =
            |(at, name): (usize, &&str)| Field::new(format!("k{at}"), name.parse().unwrap(), true);
        Arc::new(Schema::new(Vec::from_iter(types.iter().enumerate().map(field))))
    };
    let keys = [
        "Utf8",
        "List(Float32)",
        "Dictionary(Int8, Utf8)",
        "Boolean",
        "Decimal128(30, 0)",
        "Int16",
    ];
    let (pool, payload) = (
        random::batch(rng, &fields(&keys), 40),
        fields(&["Int32", "Float64", "Utf8", "List(Boolean)"]),
    );
    let sides = [2100, 30].map(|rows| with_keys_from(rng, &pool, &payload, rows));
    let of = |function: fn(_) -> Aggregate, column: &str| function(column.into());
    let aggregates =
        [of(Aggregate::Sum, "p0"), of(Aggregate::Mean, "p1"), of(Aggregate::Max, "p2")];
    for device in devices() {
        let allocator = if device.is_cpu() { Allocator::Pool } else { Allocator::Cuda };
        let rule = Partitioning::hash(0..keys.len(), 1);
        let found = on_ranks(
            &device,
            1,
            |options| options.allocator(allocator),
            |rank| {
                let group_by =
                    GroupBy::across(rank, 0, sides[0].schema(), &rule, &aggregates).unwrap();
                group_by.insert(&sides[0]).and_then(|()| group_by.finish_inserting()).unwrap();
                let groups = HashSet::<Row>::from_iter(value::keys(&sides[0], &[0, 1, 2, 3, 4, 5]));
                assert_eq!(rows_of(group_by.results(), MIB, None).len(), groups.len());
                rows_of(
                    fed(rank, &sides, &JoinRule::new(Full, rule.clone()).with_nulls_match(true))
                        .results(),
                    MIB,
                    None,
                )
            },
        );
        assert_same_rows(found, oracle(&sides, keys.len(), Full, true), "a full join");
    }
}
