//! Chooses the input columns that a group-by or a distinct uses, and the schema of its result.

use std::collections::HashSet;

use arrow_schema::{Field, SchemaRef};
use gpushuffle::partition::internal::ONE_ORDER_KEY;
use gpushuffle_compute::types::{is_ordered_dictionary, retyped, without_runs};
use gpushuffle_compute::{Function, Reducer, RowForm};

use super::Aggregate;
use crate::input::InputProjection;
use crate::metadata::{self, Origin};
use crate::{Error, Result};

pub(super) fn distinct(schema: &SchemaRef, keys: Vec<usize>) -> Result<(InputProjection, Reducer)> {
    let columns = schema.fields().iter().map(|field| Field::clone(field)).enumerate();
    let metadata = metadata::for_other_rows(schema).metadata().clone();
    Ok((InputProjection::new(schema, columns)?, Reducer::distinct(schema, keys, metadata)))
}

pub(super) fn group_by(
    schema: &SchemaRef,
    keys: &[usize],
    aggregates: &[Aggregate],
) -> Result<(InputProjection, Reducer)> {
    // The raw rows have the `used` columns: the keys, and then each other column that is aggregated.
    let (mut used, mut functions) = (keys.to_vec(), Vec::new());
    for (function, column) in aggregates.iter().map(Aggregate::function) {
        let column = column.map(|column| column.index_in(schema)).transpose()?;
        used.extend(column.filter(|column| !used.contains(column)));
        functions.push((function, used.iter().position(|&other| Some(other) == column)));
    }
    let raw_fields = used.iter().enumerate().map(|(at, &column)| {
        let declared = schema.field(column);
        let mut field = retyped(declared, without_runs(declared.data_type()).clone());
        let is_used_by = |function| functions.contains(&(function, Some(at)));
        if is_ordered_dictionary(&field) && (is_used_by(Function::Min) || is_used_by(Function::Max))
        {
            // The shuffle then fails if merging the column's dictionaries would change the order of one.
            field.metadata_mut().insert(ONE_ORDER_KEY, "");
        }
        (column, field)
    });
    let input = InputProjection::new(schema, raw_fields)?;

    // A count or a mean is not of its column's type, so it inherits none of its metadata.
    let inherited = functions.iter().map(|&(function, at)| {
        at.filter(|_| !matches!(function, Function::Count | Function::Mean))
    });
    let origin = |at: Option<usize>| Some(Origin { schema, column: used[at?], is_padded: false });
    let origins = Vec::from_iter((0..keys.len()).map(Some).chain(inherited).map(origin));
    let metadata =
        |fields: &[Field]| metadata::derived(fields.to_vec(), &origins).metadata().clone();
    let reducer = Reducer::group_by(&input.schema, keys.len(), &functions, metadata)?;

    let (fields, mut names) = (reducer.schema(RowForm::Final).fields(), HashSet::new());
    if let Some(twice) = fields.iter().find(|field| !names.insert(field.name())) {
        return Err(Error::DuplicateColumn { name: twice.name().clone() });
    }
    Ok((input, reducer))
}
