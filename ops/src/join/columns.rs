//! The columns of a join's two sides, and of its result.
//!
//! A pair of keys is one column of the result, unless the left key is a field of a struct. Both keys are
//! then shuffled as columns of their own, which the result leaves out. So is a right key that is a field.

use std::collections::HashSet;

use arrow_schema::{Field, SchemaRef};
use gpushuffle::partition::internal::FieldPath;
use gpushuffle_compute::types::{can_convert, retyped};
use gpushuffle_compute::{Inexact, MatchFilter};

use super::key_types::key_type;
use super::{JoinRule, Side};
use crate::input::{InputProjection, shuffled_field};
use crate::metadata::{self, Origin};
use crate::results::ResultColumns;
use crate::{Error, Result};

pub(super) struct Columns {
    /// By side.
    pub(super) inputs: [InputProjection; 2],
    /// The key columns of each side's projected rows.
    pub(super) keys: [Vec<usize>; 2],
    /// How many left columns the result starts with.
    pub(super) left_count: usize,
    /// The right columns that follow those.
    pub(super) right_payload: Vec<usize>,
    pub(super) result: ResultColumns,
}

/// The columns that are shuffled of one side, each with the field that it is converted to.
struct SideColumns<'a> {
    schema: &'a SchemaRef,
    used: Vec<(FieldPath, Field)>,
    keys: Vec<usize>,
}

impl<'a> SideColumns<'a> {
    /// A key for which `is_own_column` holds is converted in place. Any other gets a new column.
    fn new(
        schema: &'a SchemaRef,
        columns: impl Iterator<Item = usize>,
        keys: &[FieldPath],
        is_own_column: impl Fn(usize) -> bool,
    ) -> Self {
        let mut used = Vec::from_iter(columns.map(|at| (at.into(), schema.field(at).clone())));
        let keys = keys.iter().enumerate().map(|(pair, key)| {
            let own = used.iter().position(|(path, _)| path == key).filter(|_| is_own_column(pair));
            own.unwrap_or_else(|| {
                used.push((key.clone(), shuffled_field(key, schema)));
                used.len() - 1
            })
        });
        let keys = keys.collect();
        SideColumns { schema, used, keys }
    }

    fn key(&self, pair: usize) -> &Field {
        &self.used[self.keys[pair]].1
    }

    fn declared_key(&self, pair: usize) -> Field {
        self.used[self.keys[pair]].0.field_in(self.schema)
    }
}

impl Columns {
    pub(super) fn new(schemas: [&SchemaRef; 2], rule: &JoinRule) -> Result<Self> {
        let left_keys = FieldPath::find_all(rule.partitioning.on(), schemas[0])?;
        let right_keys = rule.right_keys.as_deref().unwrap_or(rule.partitioning.on());
        let right_keys = FieldPath::find_all(right_keys, schemas[1])?;
        if left_keys.len() != right_keys.len() {
            return Err(Error::KeyCount { left: left_keys.len(), right: right_keys.len() });
        }
        let [left_count, right_count] = schemas.map(|schema| schema.fields().len());
        let right_count = if rule.kind.has_pairs() { right_count } else { 0 };
        let is_merged = |pair: usize| left_keys[pair].top_level().is_some();
        let mut sides = [
            SideColumns::new(schemas[0], 0..left_count, &left_keys, is_merged),
            SideColumns::new(schemas[1], 0..right_count, &right_keys, is_merged),
        ];
        unify_keys(&mut sides, rule)?;
        let [left, right] = &sides;
        let right_payload =
            Vec::from_iter((0..right_count).filter(|column| !right.keys.contains(column)));

        let is_null_padded = |side: Side| rule.kind.emits_unpaired(side.other()).is_some();
        let mut fields =
            Vec::from_iter(left.used[..left_count].iter().map(|(_, field)| field.clone()));
        for (column, field) in fields.iter_mut().enumerate().filter(|_| is_null_padded(Side::Left))
        {
            let partner =
                left.keys.iter().position(|&key| key == column).map(|pair| right.key(pair));
            field.set_nullable(field.is_nullable() || partner.is_none_or(Field::is_nullable));
        }
        let payload = right_payload.iter().map(|&column| &right.used[column].1);
        for (field, name) in payload.clone().zip(with_suffixes(&fields, payload, &rule.suffix)?) {
            let is_nullable = field.is_nullable() || is_null_padded(Side::Right);
            fields.push(field.clone().with_name(name).with_nullable(is_nullable));
        }

        let of_left = (0..left_count).map(|column| (Side::Left, column));
        let sources = Vec::from_iter(
            of_left.chain(right_payload.iter().map(|&column| (Side::Right, column))),
        );
        let origins = sources.iter().map(|&(side, column)| {
            // A key comes from whichever side has the row.
            let is_padded = is_null_padded(side) && !sides[side as usize].keys.contains(&column);
            Some(Origin { schema: schemas[side as usize], column, is_padded })
        });
        let schema = metadata::derived(fields, &Vec::from_iter(origins));
        let copied_from =
            sources.iter().map(|&(side, column)| Some((side as usize, column))).collect();

        let keys = sides.each_ref().map(|side| side.keys.clone());
        let [left, right] =
            sides.map(|side| InputProjection::new(side.schema, side.used.into_iter()));
        let mut inputs = [left?, right?];
        for side in [Side::Left, Side::Right] {
            // A key that has no equal in the other side's type matches nothing.
            if rule.kind.emits_unpaired(side) != Some(MatchFilter::Unmatched) {
                inputs[side as usize].inexact = Inexact::DropRow;
            }
        }
        Ok(Columns {
            inputs,
            keys,
            left_count,
            right_payload,
            result: ResultColumns { schema, copied_from },
        })
    }
}

/// Gives each pair of keys one type.
fn unify_keys(sides: &mut [SideColumns<'_>; 2], rule: &JoinRule) -> Result<()> {
    let pairs = 0..sides[0].keys.len();
    let refuse = |sides: &[SideColumns<'_>; 2], pair| {
        let keys = sides.each_ref().map(|side| side.declared_key(pair));
        let [(left, left_type), (right, right_type)] =
            keys.map(|key| (key.name().clone(), key.data_type().clone()));
        Error::KeyTypes { left, left_type, right, right_type }
    };
    // A column that is in two pairs passes its new type on to the other.
    for pair in pairs.clone().flat_map(|_| pairs.clone()) {
        let [left, right] = sides.each_ref().map(|side| side.key(pair).data_type());
        let data_type = key_type(left, right, rule.kind).ok_or_else(|| refuse(sides, pair))?;
        for side in sides.iter_mut() {
            side.used[side.keys[pair]].1 = retyped(side.key(pair), data_type.clone());
        }
    }
    let is_settled = |&pair: &usize| {
        sides[0].key(pair).data_type() == sides[1].key(pair).data_type()
            && sides.iter().all(|side| can_convert(&side.declared_key(pair), side.key(pair)))
    };
    pairs.clone().find(|pair| !is_settled(pair)).map_or(Ok(()), |pair| Err(refuse(sides, pair)))
}

/// The names of the right columns. One that the left has gets the suffix, as often as makes it unique.
fn with_suffixes<'a>(
    left: &[Field],
    right: impl Iterator<Item = &'a Field> + Clone,
    suffix: &str,
) -> Result<Vec<String>> {
    let left = HashSet::<&String>::from_iter(left.iter().map(Field::name));
    let mut taken = HashSet::<String>::from_iter(left.iter().map(|&name| name.clone()));
    taken.extend(right.clone().map(|field| field.name().clone()));
    let rename = |field: &Field| {
        let mut name = field.name().clone();
        while left.contains(field.name()) && !taken.insert(name.clone()) {
            if suffix.is_empty() {
                return Err(Error::DuplicateColumn { name });
            }
            name += suffix;
        }
        Ok(name)
    };
    right.map(rename).collect()
}
