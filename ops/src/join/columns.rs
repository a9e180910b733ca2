//! The columns of a join's two sides, and of its result.

use std::collections::HashSet;

use arrow_schema::{Field, SchemaRef};

use super::{JoinKind, JoinRule, Side};
use crate::input::InputProjection;
use crate::metadata::{self, Origin};
use crate::state::positions;
use crate::{Error, Result};
use gpushuffle_compute::types::{common_type, retyped};

pub(super) struct Columns {
    /// By side.
    pub(super) inputs: [InputProjection; 2],
    /// The key columns of each side's projected rows.
    pub(super) keys: [Vec<usize>; 2],
    /// The right columns that follow the left ones in the result.
    pub(super) right_payload: Vec<usize>,
    pub(super) schema: SchemaRef,
}

impl Columns {
    pub(super) fn new(schemas: [&SchemaRef; 2], rule: &JoinRule) -> Result<Self> {
        let left_keys = positions(rule.partitioning.on(), schemas[0])?;
        let right_keys =
            positions(rule.right_keys.as_deref().unwrap_or(rule.partitioning.on()), schemas[1])?;
        if left_keys.len() != right_keys.len() {
            return Err(Error::KeyCount { left: left_keys.len(), right: right_keys.len() });
        }
        let [left, right] = with_common_keys(schemas, [&left_keys, &right_keys], rule.kind)?;
        let is_used =
            |(column, _): &(usize, Field)| rule.kind.has_pairs() || right_keys.contains(column);
        let used = Vec::from_iter(right.into_iter().enumerate().filter(is_used));
        let position =
            |key: &usize| used.iter().position(|(column, _)| column == key).expect("keys are used");
        let keys = [left_keys, right_keys.iter().map(position).collect()];
        let right_payload =
            Vec::from_iter((0..used.len()).filter(|column| !keys[1].contains(column)));

        let is_null_padded = |side: Side| rule.kind.emits_unpaired(side.other()).is_some();
        let mut names = HashSet::<String>::from_iter(left.iter().map(|field| field.name().clone()));
        let mut fields = left.clone();
        for (column, field) in fields.iter_mut().enumerate().filter(|_| is_null_padded(Side::Left))
        {
            let partner =
                keys[0].iter().position(|&key| key == column).map(|at| &used[keys[1][at]].1);
            field.set_nullable(field.is_nullable() || partner.is_none_or(Field::is_nullable));
        }
        let payload = right_payload.iter().map(|&column| &used[column].1);
        let clashes = Vec::from_iter(payload.clone().map(|field| names.contains(field.name())));
        names.extend(payload.clone().map(|field| field.name().clone()));
        for (field, clashes) in payload.zip(clashes) {
            let mut name = field.name().clone();
            while clashes && !names.insert(name.clone()) {
                name += "_right";
            }
            let is_nullable = field.is_nullable() || is_null_padded(Side::Right);
            fields.push(field.clone().with_name(name).with_nullable(is_nullable));
        }
        let origin = |side: Side, column| {
            Some(Origin { schema: schemas[side as usize], column, is_padded: is_null_padded(side) })
        };
        let of_left = (0..left.len()).map(|column| {
            // A key comes from whichever side has the row.
            origin(Side::Left, column)
                .map(|own| Origin { is_padded: own.is_padded && !keys[0].contains(&column), ..own })
        });
        let of_right = right_payload.iter().map(|&column| origin(Side::Right, used[column].0));
        let schema = metadata::derived(fields, &Vec::from_iter(of_left.chain(of_right)));
        let inputs = [
            InputProjection::new(schemas[0], left.into_iter().enumerate())?,
            InputProjection::new(schemas[1], used.into_iter())?,
        ];
        Ok(Columns { inputs, keys, right_payload, schema })
    }
}

/// Both sides' fields, with each pair of keys in one type.
fn with_common_keys(
    schemas: [&SchemaRef; 2],
    keys: [&[usize]; 2],
    kind: JoinKind,
) -> Result<[Vec<Field>; 2]> {
    let [mut left, mut right] =
        schemas.map(|schema| Vec::from_iter(schema.fields().iter().map(|f| Field::clone(f))));
    // A column that is in two pairs passes its new type on to the other.
    for _ in 0..keys[0].len() {
        for (&ours, &theirs) in keys[0].iter().zip(keys[1]) {
            let refuse = || {
                let [(left, left_type), (right, right_type)] =
                    [schemas[0].field(ours), schemas[1].field(theirs)]
                        .map(|field| (field.name().clone(), field.data_type().clone()));
                Error::KeyTypes { left, left_type, right, right_type }
            };
            // A full join's keys come from both sides, whose dictionaries differ.
            let (pair, decodes) = ([&left[ours], &right[theirs]], kind == JoinKind::Full);
            let common = common_type(pair[0].data_type(), pair[1].data_type(), decodes);
            let common = common.ok_or_else(refuse)?;
            (left[ours], right[theirs]) =
                (retyped(&left[ours], common.clone()), retyped(&right[theirs], common));
        }
    }
    Ok([left, right])
}
