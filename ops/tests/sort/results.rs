//! Sorted results against the naive sort.

use super::*;

#[test]
fn keys_of_every_type_equal_a_naive_stable_sort() {
    for (device, seed) in
        devices().iter().flat_map(|device| (0..90).map(move |seed| (device, seed)))
    {
        let rng = &mut Rng::with_seed(seed);
        let (rows, count) =
            (*rng.choice(&[0, 1, 50, 3000, 3000]).unwrap(), *rng.choice(&[1, 2, 7, 300]).unwrap());
        let (batch, keys) = order::random_keys(seed, if seed < 37 { 3000 } else { rows });
        let (rule, expected) =
            (SortRule::new(sort_keys(&keys), count), order::sorted_rows(&batch, &keys));
        let case = format!("seed {seed}: {}", batch.schema());
        let [on_one, on_three] = [1, 3].map(|ranks| sort_on(device, ranks, &batch, &rule));
        assert!(rows_in(&on_one) == expected, "{case}");
        assert!(rows_in(&on_three) == expected, "{case}");
        assert_eq!(partition_sizes(&on_one, count), partition_sizes(&on_three, count), "{case}");
    }
}

#[test]
fn keys_of_every_type_sort_the_same_when_they_spill() {
    let check = |device: &Device, seed: u64| {
        let ((batch, keys), count) = (order::random_keys(seed, 2500), [1, 2, 5][seed as usize % 3]);
        let rule = SortRule::new(sort_keys(&keys), count);
        for ranks in [1, 3] {
            let (batch, case) = (
                with_ballast(&batch, ranks),
                format!("seed {seed} on {ranks}: {}", batch.schema()),
            );
            let found = sort_through_disk(device, ranks, &batch, &rule);
            assert!(rows_in(&found) == order::sorted_rows(&batch, &keys), "{case}");
        }
    };
    // Pieces this small make each case slow, so the cases run side by side.
    let (threads, devices) = (4, devices());
    std::thread::scope(|scope| {
        for (device, first) in devices.iter().flat_map(|own| (0..threads).map(move |at| (own, at)))
        {
            scope.spawn(move || {
                (first..56).step_by(threads as usize).for_each(|seed| check(device, seed))
            });
        }
    });
}

#[test]
fn payloads_of_every_type_follow_their_keys() {
    for (device, seed) in
        devices().iter().flat_map(|device| (0..20).map(move |seed| (device, seed)))
    {
        let rng = &mut Rng::with_seed(seed);
        let (keys, payload) = (
            Int64Array::from_iter_values((0..900).map(|_| rng.i64(0..40))),
            random::schema(rng, 0, 3),
        );
        let batch = side_by_side(&numbered(keys), &random::batch(rng, &payload, 900));
        let found = sort_on(device, 1 + seed as usize % 2, &batch, &SortRule::new([0], 5));
        assert!(rows_in(&found) == order::sorted_rows(&batch, &[(0, false, false)]), "seed {seed}");
    }
}

#[test]
fn partitions_are_balanced_whatever_the_keys() {
    let (rows, count, rng) = (150_000, 13, &mut Rng::with_seed(0));
    let shapes: [(&str, Vec<i64>); 5] = [
        ("one key", vec![7; rows]),
        ("sorted", (0..rows as i64).collect()),
        ("reversed", (0..rows as i64).rev().collect()),
        ("periodic", (0..rows as i64).map(|row| row % 11).collect()),
        ("skewed", (0..rows).map(|_| rng.u32(..).leading_zeros().into()).collect()),
    ];
    for (device, (shape, keys)) in
        devices().iter().flat_map(|device| shapes.iter().map(move |shape| (device, shape)))
    {
        let mut expected = Vec::from_iter(0..rows as u64);
        expected.sort_by_key(|&row| keys[row as usize]);
        let found = sort_on(
            device,
            3,
            &numbered(Int64Array::from(keys.clone())),
            &SortRule::new(["k"], count),
        );
        assert!(rows_in(&found) == expected, "{shape}");
        let sizes = partition_sizes(&found, count);
        assert!(
            sizes.iter().all(|size| size.abs_diff(rows / count) <= rows / count / 5),
            "{shape}: {sizes:?}"
        );
    }
}

#[test]
fn one_partition_larger_than_both_limits_is_sorted_through_the_disk() {
    for device in devices() {
        let rng = &mut Rng::with_seed(0);
        let keys = Vec::from_iter((0..700_000).map(|_| if rng.bool() { 5 } else { rng.i64(..) }));
        let mut expected = Vec::from_iter(0..keys.len() as u64);
        expected.sort_by_key(|&row| keys[row as usize]);
        let found = sort_through_disk(
            &device,
            1,
            &numbered(Int64Array::from(keys)),
            &SortRule::new(["k"], 1),
        );
        assert!(rows_in(&found) == expected);
    }
}

#[test]
fn partitions_that_are_cut_again_by_the_first_sample_stay_stable() {
    let rng = &mut Rng::with_seed(0);
    // Of the three partitions, one has only a frequent key, one has many ties, and one has hardly any.
    let key = |_| [None, Some(rng.i64(0..300)), Some(rng.i64(300..))][rng.usize(..3)];
    let keys = Vec::from_iter((0..120_000).map(key));
    let batch = numbered(Int64Array::from(keys.clone()));
    let mut expected = Vec::from_iter(0..keys.len() as u64);
    expected.sort_by_key(|&row| std::cmp::Reverse(keys[row as usize]));
    let rule = SortRule::new([SortKey::new("k").with_descending(true)], 3);
    for device in devices() {
        let limit = |options: ContextBuilder| options.device_limit(4 * MIB);
        let found = on_ranks(&device, 1, limit, |rank| sort_share(rank, &batch, &rule, false));
        let unlimited = sort_on(&device, 1, &batch, &rule);
        assert!(found.len() >= 12 && rows_in(&found) == expected);
        assert_eq!(partition_sizes(&found, 3), partition_sizes(&unlimited, 3));
    }
}

#[test]
fn floats_have_one_zero_and_nan_is_above_them_all() {
    let keys =
        [f64::NAN, 0.0, f64::INFINITY, -0.0, -f64::NAN, f64::NEG_INFINITY, 0.0, -1e-320].map(Some);
    let batch = numbered(Float64Array::from_iter([None].into_iter().chain(keys)));
    for device in devices() {
        let sorted = |key| rows_in(&sort_on(&device, 1, &batch, &SortRule::new([key], 2)));
        assert_eq!(sorted(SortKey::new("k")), [6, 8, 2, 4, 7, 3, 1, 5, 0]);
        assert_eq!(sorted(SortKey::new("k").with_descending(true)), [1, 5, 3, 2, 4, 7, 8, 6, 0]);
        assert_eq!(sorted(SortKey::new("k").with_nulls_first(true)), [0, 6, 8, 2, 4, 7, 3, 1, 5]);
    }
}

#[test]
fn strings_that_are_prefixes_of_each_other_sort_by_length() {
    let lengths = Vec::from_iter((0..1200).map(|row| row * 7919 % 1200));
    let batch =
        numbered(StringArray::from_iter_values(lengths.iter().map(|&length| "\0".repeat(length))));
    for device in devices() {
        let found = rows_in(&sort_on(&device, 1, &batch, &SortRule::new(["k"], 3)));
        assert!(found.iter().map(|&row| lengths[row as usize]).eq(0..1200));
    }
}

#[test]
fn a_key_may_be_a_field_of_a_struct() {
    let fields = vec![arrow_schema::Field::new("n", arrow_schema::DataType::Int64, true)];
    let numbers = Arc::new(Int64Array::from(vec![Some(3), Some(0), None, Some(1)]));
    let batch = numbered(StructArray::new(
        fields.into(),
        vec![numbers],
        Some(vec![true, false, true, true].into()),
    ));
    for device in devices() {
        assert_eq!(rows_in(&sort_on(&device, 2, &batch, &SortRule::new(["k.n"], 2))), [3, 0, 1, 2]);
    }
}

#[test]
fn each_partition_of_a_hash_shuffle_is_sorted() {
    for (device, seed) in
        devices().iter().flat_map(|device| (30..60).map(move |seed| (device, seed)))
    {
        let ((batch, keys), count) =
            (order::random_keys(seed, 2000), [1, 3, 200][seed as usize % 3]);
        let (ranks, spills) = (1 + seed as usize % 2 * 2, seed % 5 == 0);
        let batch = if spills { with_ballast(&batch, ranks) } else { batch };
        let rule = SortRule::within(Partitioning::hash(["row"], count), sort_keys(&keys));
        let found = if spills { sort_through_disk } else { sort_on }(device, ranks, &batch, &rule);
        let ids = oracle::partition_ids(&batch, &[keys.len()], 0, count);
        let mut expected = order::sorted_rows(&batch, &keys);
        expected.sort_by_key(|&row| ids[row as usize]);
        assert!(rows_in(&found) == expected, "seed {seed}");
        assert!(found.iter().all(|(id, rows)| rows.iter().all(|&row| ids[row as usize] == *id)));
    }
}
