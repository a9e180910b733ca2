//! Partitions that are extracted in order are worked on in batches, and the others one by one.

use gpushuffle_ops::{Distinct, Operator, Sort, SortRule};

use super::*;

const PARTITIONS: usize = 300;

/// Each partition's rows, extracted in the order of `ids`.
fn by_partition(
    operator: &dyn Operator,
    inputs: &[RecordBatch],
    ids: impl Iterator<Item = usize>,
) -> Vec<Vec<Row>> {
    inputs
        .iter()
        .enumerate()
        .for_each(|(input, batch)| operator.insert_into(input, batch.into()).unwrap());
    operator.finish_inserting().unwrap();
    let mut rows = vec![Vec::new(); PARTITIONS];
    for id in ids {
        while let Some(piece) = operator.extract_piece(PartitionId(id as u32), 4000).unwrap() {
            rows[id].extend(value::rows(&piece));
        }
        rows[id].sort();
    }
    rows
}

#[test]
fn a_partition_has_the_same_rows_in_whatever_order_it_is_extracted() {
    for device in devices() {
        let (rng, context) = (&mut Rng::with_seed(0), &Context::new(device).unwrap());
        let sides = [4000, 1500]
            .map(|rows| keyed((0..rows).map(|_| (rng.u8(..30) > 0).then(|| rng.i64(0..1200))), 5));
        let (schema, keys) = (sides[0].schema(), Partitioning::hash(["k"], PARTITIONS));
        let check = |case: &str, inputs: usize, new: &dyn Fn() -> Box<dyn Operator>| {
            let in_order = by_partition(&*new(), &sides[..inputs], 0..PARTITIONS);
            assert!(in_order.iter().flatten().count() > 1000, "{case}");
            assert!(
                by_partition(&*new(), &sides[..inputs], (0..PARTITIONS).rev()) == in_order,
                "{case}"
            );
            assert!(
                by_partition(
                    &*new(),
                    &sides[..inputs],
                    (0..PARTITIONS).map(|id| id * 7 % PARTITIONS)
                ) == in_order,
                "{case}"
            );
        };
        for kind in [Inner, Left, Right, Full, Semi, Anti] {
            let rule = JoinRule::new(kind, keys.clone());
            check(&format!("{kind:?}"), 2, &|| {
                Box::new(Join::new(context, schema.clone(), schema.clone(), &rule).unwrap())
            });
        }
        let aggregates =
            ["count", "max:text", "list:text"].map(|text| text.parse::<Aggregate>().unwrap());
        for aggregates in [&aggregates[..2], &aggregates] {
            check("group-by", 1, &|| {
                Box::new(GroupBy::new(context, schema.clone(), &keys, aggregates).unwrap())
            });
        }
        check("distinct", 1, &|| Box::new(Distinct::new(context, schema.clone(), &keys).unwrap()));
        check("sort", 1, &|| {
            Box::new(Sort::new(context, schema.clone(), &SortRule::new(["k"], PARTITIONS)).unwrap())
        });
    }
}

#[test]
fn whole_tables_on_the_device_give_each_partition_the_rows_that_batches_do() {
    for (device, seed) in
        devices().iter().flat_map(|device| (0..36).map(move |seed| (device, seed)))
    {
        let (rng, context) = (&mut Rng::with_seed(seed), &Context::new(device.clone()).unwrap());
        let pool = keyed((0..300).map(|key| (key > 0).then_some(key)), 3);
        let sides = [900, rng.usize(1..1200)].map(|rows| {
            let payload = random::schema(rng, 0, seed as usize % 3);
            with_keys_from(rng, &pool, &payload, rows)
        });
        let kind = [Inner, Left, Right, Full, Semi, Anti][seed as usize / 3 % 6];
        let rule = JoinRule::new(kind, Partitioning::hash([seed as usize % 2], rng.usize(1..40)));
        let [of_tables, of_batches] = [true, false].map(|are_tables| {
            let join = Join::new(context, sides[0].schema(), sides[1].schema(), &rule).unwrap();
            for (side, batch) in sides.iter().enumerate() {
                let table = Table::from_batch(context, batch).unwrap();
                join.insert_into(side, if are_tables { (&table).into() } else { batch.into() })
                    .unwrap();
            }
            join.finish_inserting().unwrap();
            let mut rows = Vec::new();
            for_each_piece(join.results(), usize::MAX, |id, piece| {
                piece.columns().iter().for_each(|own| own.to_data().validate_full().unwrap());
                rows.extend(value::rows(&piece).into_iter().map(|row| (id, row)));
            });
            rows.sort();
            rows
        });
        assert!(of_tables == of_batches, "seed {seed} on {device}");
    }
}
