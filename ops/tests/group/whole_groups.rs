//! Aggregates that depend on all of a group's rows or on their order, and groups without keys.

use super::*;

fn int64(number: usize) -> Value {
    Value::Bytes((number as i64).to_le_bytes().into())
}

fn no_keys(partitions: usize) -> Partitioning {
    Partitioning::hash([0usize; 0], partitions)
}

fn parsed(texts: &str) -> Vec<Aggregate> {
    texts.split(' ').map(|text| text.parse().unwrap()).collect()
}

/// The one row of a group-by without keys, on one rank.
fn whole_input(
    device: &Device,
    batch: &RecordBatch,
    aggregates: &str,
) -> Result<RecordBatch, Error> {
    let context = Context::builder(device.clone()).threads(2).build().unwrap();
    let group_by = GroupBy::new(&context, batch.schema(), &no_keys(1), &parsed(aggregates))?;
    for start in (0..batch.num_rows()).step_by(1000) {
        group_by.insert(&batch.slice(start, 1000.min(batch.num_rows() - start)))?;
    }
    group_by.finish_inserting()?;
    Ok(group_by.results().extract_any_piece(MIB)?.expect("there is one row").1)
}

fn one_column(array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([("v", Arc::new(array) as ArrayRef)]).unwrap()
}

#[test]
fn first_last_list_and_distinct_counts_of_any_type_match_the_oracle() {
    for (seed, device) in (0..80).flat_map(|seed| devices().into_iter().map(move |d| (seed, d))) {
        let rng = &mut Rng::with_seed(seed);
        let (keys, size, count) =
            (*rng.choice(&[0, 1, 1, 2]).unwrap(), rng.usize(1..4), rng.usize(1..4));
        // Values are drawn from a pool too, so that they repeat.
        let (key_schema, value_schema) = (random::schema(rng, keys, 0), random::schema(rng, 2, 0));
        let (groups, rows) =
            (*rng.choice(&[1, 9, 300]).unwrap(), *rng.choice(&[0, 1, 90, 91, 91, 5000]).unwrap());
        let [key_pool, values] =
            [(&key_schema, groups), (&value_schema, 12)].map(|(schema, len)| {
                let pool = random::batch(rng, schema, len);
                with_keys_from(rng, &pool, &Arc::new(Schema::empty()), rows)
            });
        let named = |(field, name): (&Arc<Field>, _)| Arc::new(Field::clone(field).with_name(name));
        let fields = key_schema
            .fields()
            .iter()
            .cloned()
            .chain(value_schema.fields().iter().zip(["a", "b"]).map(named));
        let columns = [key_pool.columns(), values.columns()].concat();
        let batch =
            RecordBatch::try_new(Arc::new(Schema::new(Vec::from_iter(fields))), columns).unwrap();
        let has_counts = seed % 4 > 0;
        let counts = if has_counts { " count-distinct:a count-distinct:b" } else { "" };
        let aggregates = parsed(&format!("count first:a last:a list:b{counts}"));

        let mut rows_by_key =
            BTreeMap::<Row, Vec<usize>>::from_iter((keys == 0).then(Default::default));
        for (row, key) in value::keys(&batch, &Vec::from_iter(0..keys)).into_iter().enumerate() {
            rows_by_key.entry(key).or_default().push(row);
        }
        let (plain, as_keys) = (value::rows(&values), value::keys(&values, &[0, 1]));
        let expected = rows_by_key.into_iter().map(|(key, rows)| {
            let a = |row: Option<&usize>| row.map_or(Value::Null, |&row| plain[row][0].clone());
            let list = Value::List(rows.iter().map(|&row| plain[row][1].clone()).collect());
            let list = if rows.is_empty() { Value::Null } else { list };
            let distinct = |column: usize| {
                let valid = rows
                    .iter()
                    .map(|&row| &as_keys[row][column])
                    .filter(|&value| *value != Value::Null);
                int64(HashSet::<&Value>::from_iter(valid).len())
            };
            let counts = [distinct(0), distinct(1)].into_iter().filter(|_| has_counts);
            let others = [int64(rows.len()), a(rows.first()), a(rows.last()), list];
            (key, Vec::from_iter(others.into_iter().chain(counts)))
        });
        let rule = Partitioning::hash(0..keys, count);
        let work = |rank: &Communicator| by_key(&grouped(rank, &batch, &rule, &aggregates), keys);
        let mut found = on_ranks(&device, size, |options| options.device_limit(64 * MIB), work);
        found.sort();
        assert!(found.into_iter().eq(expected), "seed {seed} on {device}: {}", batch.schema());
    }
}

#[test]
fn an_empty_input_without_keys_gives_one_row_as_in_sql() {
    let batch = one_column(Int32Array::from(vec![0; 0]));
    for device in devices() {
        let all = "count count:v count-distinct:v sum:v mean:v var:v min:v first:v last:v list:v";
        let row = whole_input(&device, &batch, all).unwrap();
        row.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        assert_eq!(value::rows(&row), [[vec![int64(0); 3], vec![Value::Null; 7]].concat()]);
    }
}

#[test]
fn variances_are_accurate_far_from_zero() {
    // The values are the offset plus 0 to 6, equally often, so their variance is 4 times n / (n - 1).
    let rows = 7 * 1500;
    let (expected, steps) =
        (4.0 * rows as f64 / (rows - 1) as f64, (0..rows).map(|row| row * 7 / rows));
    let decimals =
        Decimal128Array::from_iter_values(steps.clone().map(|step| 100 * step as i128 - (1 << 80)));
    let batches = [
        one_column(Float64Array::from_iter_values(steps.clone().map(|step| step as f64 + 1e15))),
        one_column(Int64Array::from_iter_values(steps.clone().map(|step| i64::MIN + 3 + step))),
        one_column(UInt64Array::from_iter_values(
            steps.clone().map(|step| u64::MAX - 1000 - step as u64),
        )),
        one_column(Int8Array::from_iter_values(steps.map(|step| step as i8 - 5))),
        one_column(decimals.with_precision_and_scale(38, 2).unwrap()),
    ];
    for (device, batch) in
        devices().iter().flat_map(|device| batches.iter().map(move |batch| (device, batch)))
    {
        let row = value::rows(&whole_input(device, batch, "var:v stddev:v").unwrap()).remove(0);
        let [var, stddev] = [0, 1].map(|at| real(bytes_of(&row[at]).unwrap()));
        let tolerance = if *batch.column(0).data_type() == Int8 { 1e-13 } else { 1e-9 };
        for found in [var, stddev * stddev] {
            assert!((found / expected - 1.0).abs() < tolerance, "{found} for {}", batch.schema());
        }
    }
}

#[test]
fn equal_values_have_no_variance_and_a_nan_makes_it_nan() {
    for device in devices() {
        let var = |values: Vec<f64>| {
            let row =
                whole_input(&device, &one_column(Float64Array::from(values)), "var:v").unwrap();
            bytes_of(&value::value(row.column(0), 0)).map(real)
        };
        assert_eq!((var(vec![0.1; 2500]), var(vec![0.1])), (Some(0.0), None));
        assert!(
            var(vec![1.0, f64::NAN]).unwrap().is_nan()
                && var(vec![1.0, f64::INFINITY]).unwrap().is_nan()
        );
    }
}

#[test]
fn durations_add_up_exactly_and_their_mean_is_rounded_toward_zero() {
    for device in devices() {
        let of = |values: Vec<i64>, aggregate| {
            let row =
                whole_input(&device, &one_column(DurationSecondArray::from(values)), aggregate)?;
            Ok::<_, Error>(row.column(0).as_primitive::<types::DurationSecondType>().value(0))
        };
        assert_eq!(of(vec![i64::MAX, 5, -7], "sum:v").unwrap(), i64::MAX - 2);
        assert!(matches!(of(vec![i64::MAX, 1], "sum:v"), Err(Error::SumOverflow { .. })));
        assert_eq!(of(vec![i64::MAX, i64::MAX, i64::MAX - 1], "mean:v").unwrap(), i64::MAX - 1);
        assert_eq!(of(vec![i64::MIN; 3], "mean:v").unwrap(), i64::MIN);
        assert_eq!(of(vec![-4, -5], "avg:v").unwrap(), -4);
    }
}

#[test]
fn a_set_larger_than_memory_spills_and_a_list_is_refused() {
    let rows = 300_000;
    let values = Int64Array::from_iter_values((0..rows).map(|row| row % 250_000));
    let keys = Int8Array::from(vec![7; rows as usize]);
    let batch =
        RecordBatch::try_from_iter([("k", Arc::new(keys) as ArrayRef), ("v", Arc::new(values))])
            .unwrap();
    for (device, keys) in
        devices().into_iter().flat_map(|device| [(device.clone(), 0), (device, 1)])
    {
        let (rule, limit) =
            (Partitioning::hash(0..keys, 1), |options: ContextBuilder| options.device_limit(MIB));
        let found = on_ranks(&device, 1, limit, |rank| {
            by_key(&grouped(rank, &batch, &rule, &parsed("count-distinct:v last:v")), keys)
        });
        assert_eq!(found[0].1, [int64(250_000), int64(49_999)]);

        let errors = on_ranks(&device, 1, limit, |rank| {
            let group_by = grouped(rank, &batch, &rule, &parsed("list:v"));
            Vec::from(
                [(); 2].map(|()| group_by.results().extract_any_piece::<Table>(MIB).unwrap_err()),
            )
        });
        for error in errors {
            assert!(
                error.to_string().starts_with("the list of one group is too large: "),
                "{error}"
            );
        }
    }
}

#[test]
fn aggregates_are_read_from_text_with_their_names() {
    for (text, expected) in [
        ("n=count", CountRows.named("n")),
        ("avg:x", Mean("x".into())),
        ("count_distinct:x", CountDistinct("x".into())),
        ("sum:a=b:c", Sum("a=b:c".into())),
        ("a=b=max:c=d", Max("c=d".into()).named("a=b")),
    ] {
        assert_eq!(text.parse::<Aggregate>().unwrap(), expected);
    }
    for text in ["=count", "n=", "n=sum", "first", "median:x", ""] {
        assert!(matches!(text.parse::<Aggregate>(), Err(Error::InvalidAggregate { .. })), "{text}");
    }
}

#[test]
fn an_aggregate_that_does_not_suit_its_column_is_refused_at_the_start() {
    let context = Context::new(Device::cpu()).unwrap();
    for (data_type, aggregates, cause) in [
        ("Int8", "any:v", r#"cannot take the any of column "v""#),
        ("Utf8", "stddev:v", "cannot take the stddev"),
        ("Boolean", "var:v", "cannot take the var"),
        ("Duration(s)", "var:v", "cannot take the var"),
        ("Timestamp(s)", "sum:v", "cannot take the sum"),
        ("List(Interval(DayTime))", "count-distinct:v", r#""v""#),
        ("Int8", "n=min:v n=max:v", r#"two columns named "n""#),
        ("Int8", "mean:v avg:v", r#"two columns named "mean_v""#),
    ] {
        let schema = Arc::new(Schema::new(vec![Field::new("v", data_type.parse().unwrap(), true)]));
        let error = GroupBy::new(&context, schema, &no_keys(1), &parsed(aggregates)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
