//! Keys that are fields of structs, and the suffix of a name that both sides have.

use super::*;

/// `meta.id` is 1, 2, a null, and a 3 under a null struct.
fn nested() -> RecordBatch {
    let ids = Arc::new(Int32Array::from(vec![Some(1), Some(2), None, Some(3)]));
    let fields = vec![Field::new("id", DataType::Int32, true)];
    let meta =
        StructArray::new(fields.into(), vec![ids], Some(vec![true, true, true, false].into()));
    RecordBatch::try_from_iter([("meta", Arc::new(meta) as ArrayRef)]).unwrap()
}

/// The result's names, and its rows with each number or struct as its digit, or as `-` if null.
fn described(device: &Device, sides: &[RecordBatch; 2], rule: &JoinRule) -> String {
    fn digit(value: &Value) -> String {
        match value {
            Value::Bytes(bytes) => bytes[0].to_string(),
            Value::Struct(fields) => format!("({})", digit(&fields[0])),
            _ => "-".to_owned(),
        }
    }
    let found = on_ranks(
        device,
        2,
        |options| options,
        |rank| {
            let join = fed(rank, sides, rule);
            let names = Vec::from_iter(
                join.results().schema().fields().iter().map(|field| field.name().clone()),
            );
            vec![(names, rows_of(join.results(), MIB, None))]
        },
    );
    let rows = found.iter().flat_map(|(_, rows)| rows);
    let mut rows = Vec::from_iter(rows.map(|row| String::from_iter(row.iter().map(digit))));
    rows.sort();
    format!("{}: {}", found[0].0.join(" "), rows.join(" "))
}

#[test]
fn a_field_matches_as_a_column_would_and_no_key_is_lost() {
    let flat = column(Int64Array::from(vec![2, 3]));
    for device in devices() {
        for (sides, kind, expected) in [
            ([nested(), flat.clone()], Inner, "meta k: (2)2"),
            ([nested(), flat.clone()], Full, "meta k: (-)- (1)- (2)2 -- -3"),
            ([nested(), flat.clone()], Anti, "meta: (-) (1) -"),
            ([flat.clone(), nested()], Right, "k meta: -(-) -- 1(1) 2(2)"),
            ([flat.clone(), nested()], Semi, "k: 2"),
            ([nested(), nested()], Inner, "meta meta_right: (1)(1) (2)(2)"),
        ] {
            let [left, right] =
                sides.each_ref().map(|side| if *side == flat { "k" } else { "meta.id" });
            let rule = JoinRule::new(kind, Partitioning::hash([left], 3)).with_right_on([right]);
            assert_eq!(described(&device, &sides, &rule), expected);
        }
    }
}

#[test]
fn the_suffix_can_be_chosen_and_an_empty_one_refuses_a_name_that_both_have() {
    let context = Context::new(Device::cpu()).unwrap();
    let (left, rule) = (
        schema(&[("k", "Int8"), ("v", "Int8")]),
        JoinRule::new(Inner, Partitioning::hash(["k"], 1)),
    );
    let last_name = |right: &str, suffix: &str| {
        let join = Join::new(
            &context,
            left.clone(),
            schema(&[("k", "Int8"), (right, "Int8")]),
            &rule.clone().with_suffix(suffix),
        );
        join.map(|join| join.results().schema().field(2).name().clone())
            .map_err(|error| error.to_string())
    };
    assert_eq!(
        (last_name("v", ".2"), last_name("w", "")),
        (Ok("v.2".to_owned()), Ok("w".to_owned()))
    );
    assert_eq!(
        last_name("v", ""),
        Err(r#"the result would have two columns named "v""#.to_owned())
    );
}
