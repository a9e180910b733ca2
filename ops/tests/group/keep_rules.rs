//! Which row a distinct keeps, the rows that it removes, and keys that are whole rows or fields of structs.

use super::*;

fn deduplicated(
    rank: &Communicator,
    batch: &RecordBatch,
    rule: &DistinctRule,
    keys: Option<(&[usize], usize)>,
) -> Vec<Row> {
    let distinct = Distinct::across_with_rule(rank, 0, batch.schema(), rule).unwrap();
    feed(rank, batch, |rows| distinct.insert(rows));
    distinct.finish_inserting().unwrap();
    distinct.results().set_concurrency(concurrency_for(batch));
    rows_of(distinct.results(), MIB, keys)
}

/// The rows that are kept, and those that are removed. `scores` sort as the compared column does.
fn oracle(
    batch: &RecordBatch,
    keys: Vec<Row>,
    keep: &Keep,
    scores: &[Option<Vec<u8>>],
) -> [Vec<Row>; 2] {
    let mut winners = BTreeMap::new();
    for (row, key) in keys.into_iter().enumerate() {
        let best = winners.entry(key).or_insert(row);
        let wins = match keep {
            Keep::Last => true,
            Keep::Max(_) => scores[row] > scores[*best],
            Keep::Min(_) => {
                scores[row].is_some() && (scores[*best].is_none() || scores[row] < scores[*best])
            }
            _ => false,
        };
        *best = if wins { row } else { *best };
    }
    let winners = HashSet::<usize>::from_iter(winners.into_values());
    [true, false].map(|is_kept| {
        let rows = value::rows(batch).into_iter().enumerate();
        rows.filter(|(row, _)| winners.contains(row) == is_kept).map(|(_, row)| row).collect()
    })
}

fn scores_of(data_type: &DataType, values: Vec<Value>) -> Vec<Option<Vec<u8>>> {
    values.iter().map(|value| bytes_of(value).map(|bytes| rank_of(data_type, bytes))).collect()
}

#[test]
fn every_rule_keeps_and_removes_the_oracles_rows() {
    let types = [
        "Boolean",
        "Int8",
        "UInt64",
        "Float32",
        "Utf8View",
        "Decimal128(38, 4)",
        "Dictionary(Int8, Utf8)",
        "Null",
    ];
    for (seed, device) in (0..64).flat_map(|seed| devices().into_iter().map(move |d| (seed, d))) {
        let (rng, data_type) =
            (&mut Rng::with_seed(seed), types[seed as usize / 4 % 8].parse::<DataType>().unwrap());
        let keep = ["first", "last", "min:p0", "max:p0"][seed as usize % 4].parse().unwrap();
        let (keys, size, count) = (rng.usize(1..3), rng.usize(1..4), rng.usize(1..4));
        let others = [
            Field::new("", data_type.clone(), true),
            Field::new("", Int64, false),
            random::schema(rng, 0, 1).field(0).clone(),
        ];
        let (batch, keys) = (
            random_table(rng, keys, Arc::new(Schema::new(others.to_vec())), 7000),
            Vec::from_iter(0..keys),
        );
        let scores = scores_of(&data_type, value::values(&batch["p0"]));
        let expected = oracle(&batch, value::keys(&batch, &keys), &keep, &scores);
        for (duplicates, expected) in [false, true].into_iter().zip(expected) {
            let rule = DistinctRule::new(Partitioning::hash(keys.clone(), count));
            let rule = rule.with_keep(keep.clone()).with_duplicates(duplicates);
            let work =
                |rank: &Communicator| deduplicated(rank, &batch, &rule, Some((&keys, count)));
            let found = on_ranks(&device, size, |options| options.device_limit(64 * MIB), work);
            assert_same_rows(found, expected, &format!("seed {seed} on {device}, {rule:?}"));
        }
    }
}

#[test]
fn the_duplicates_of_a_hot_key_may_be_larger_than_memory() {
    let rows = 200_000;
    let keys =
        Int64Array::from_iter_values((0..rows).map(|row| if row % 9 == 0 { row } else { -1 }));
    let scores = Int64Array::from_iter_values((0..rows).map(|row| row * 7919 % 100_003));
    let batch = RecordBatch::try_from_iter([
        ("k", Arc::new(keys) as ArrayRef),
        ("score", Arc::new(scores)),
    ])
    .unwrap();
    let (keep, scores) =
        (Keep::Max("score".into()), scores_of(&Int64, value::values(&batch["score"])));
    let [_, expected] = oracle(&batch, value::keys(&batch, &[0]), &keep, &scores);
    let rule = DistinctRule::new(Partitioning::hash([0], 1)).with_keep(keep).with_duplicates(true);
    for device in devices() {
        let found = on_ranks(
            &device,
            1,
            |options| options.device_limit(MIB),
            |rank| deduplicated(rank, &batch, &rule, None),
        );
        assert_same_rows(found, expected.clone(), "a hot key");
    }
}

#[test]
fn without_keys_the_whole_row_is_the_key() {
    for (seed, device) in (0..6).flat_map(|seed| devices().into_iter().map(move |d| (seed, d))) {
        let batch = random_table(&mut Rng::with_seed(seed), 3, Arc::new(Schema::empty()), 3000);
        let [expected, _] = oracle(&batch, value::keys(&batch, &[0, 1, 2]), &Keep::First, &[]);
        let rule = DistinctRule::new(Partitioning::hash([0usize; 0], 3));
        let found = on_ranks(
            &device,
            2,
            |options| options,
            |rank| deduplicated(rank, &batch, &rule, Some((&[0, 1, 2], 3))),
        );
        assert_same_rows(found, expected, &format!("seed {seed}"));
    }
}

#[test]
fn keys_scores_and_aggregated_columns_can_be_fields_of_structs() {
    let meta =
        r#"Struct("score": Int8, "site": Struct("safe": Boolean, "body": Utf8))"#.parse().unwrap();
    let schema =
        Arc::new(Schema::new(vec![Field::new("n", Int64, false), Field::new("meta", meta, true)]));
    // Each batch has its own share of nulls at each level.
    let batches =
        Vec::from_iter((0..20).map(|seed| random::batch(&mut Rng::with_seed(seed), &schema, 300)));
    let batch = gpushuffle_testing::oracle::by_ids(&schema, &batches, vec![0; 6000], 1).remove(0);
    let field = |at: usize| {
        move |row: Value| {
            if let Value::Struct(fields) = row { fields[at].clone() } else { Value::Null }
        }
    };
    let structs = value::values(&batch["meta"]).into_iter();
    let keys = Vec::from_iter(structs.clone().map(field(1)).map(field(0)).map(|key| vec![key]));
    let scores = Vec::from_iter(structs.map(field(0)));
    let keep = Keep::Min("meta.score".into());
    let [expected, _] = oracle(&batch, keys.clone(), &keep, &scores_of(&Int8, scores.clone()));
    let mut lists = BTreeMap::<Row, Vec<Value>>::new();
    keys.into_iter().zip(scores).for_each(|(key, score)| lists.entry(key).or_default().push(score));
    let lists =
        Vec::from_iter(lists.into_iter().map(|(key, items)| (key, vec![Value::List(items)])));
    assert_eq!(lists.len(), 3);

    let by_field = Partitioning::hash(["meta.site.safe"], 2);
    for device in devices() {
        let rule = DistinctRule::new(by_field.clone()).with_keep(keep.clone());
        let found =
            on_ranks(&device, 2, |options| options, |rank| deduplicated(rank, &batch, &rule, None));
        assert_same_rows(found, expected.clone(), "a distinct");
        let mut found = on_ranks(
            &device,
            2,
            |options| options,
            |rank| {
                let group_by =
                    grouped(rank, &batch, &by_field, &[Aggregate::List("meta.score".into())]);
                assert_eq!(group_by.results().schema().field(0).name(), "meta.site.safe");
                by_key(&group_by, 1)
            },
        );
        found.sort();
        assert!(found == lists);
    }
}

#[test]
fn a_rule_is_read_from_text_and_its_column_must_have_an_order() {
    assert_eq!("max:a:b".parse::<Keep>().unwrap(), Keep::Max("a:b".into()));
    for text in ["max", "first:a", "any", ""] {
        assert!(matches!(text.parse::<Keep>(), Err(Error::InvalidKeep { .. })), "{text}");
    }
    let schema = Arc::new(Schema::new(vec![Field::new("v", "List(Int8)".parse().unwrap(), true)]));
    let rule = DistinctRule::new(Partitioning::hash([0], 1)).with_keep(Keep::Max("v".into()));
    let error =
        Distinct::with_rule(&Context::new(Device::cpu()).unwrap(), schema, &rule).unwrap_err();
    assert!(error.to_string().starts_with(r#"cannot take the max of column "v""#), "{error}");
}
