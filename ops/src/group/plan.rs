//! Chooses the input columns that a group-by uses, and the schema of its result.

use std::collections::HashSet;

use arrow_schema::{Field, SchemaRef};
use gpushuffle::partition::internal::{FieldPath, ONE_ORDER_KEY};
use gpushuffle::partition::{self, Column};
use gpushuffle_compute::types::{is_ordered_dictionary, retyped, without_runs};
use gpushuffle_compute::{Function, Reducer, RowForm};

use super::Aggregate;
use crate::input::InputProjection;
use crate::metadata::{self, Origin};
use crate::results::ResultColumns;
use crate::{Error, Result};

pub(super) struct GroupByPlan {
    pub(super) input: InputProjection,
    pub(super) reducer: Reducer,
    pub(super) columns: ResultColumns,
    /// The result's columns and what each is of, for the ranks to agree on.
    pub(super) description: String,
}

impl GroupByPlan {
    pub(super) fn new(
        schema: &SchemaRef,
        keys: &[Column],
        aggregates: &[Aggregate],
    ) -> Result<Self> {
        if keys.is_empty() && aggregates.is_empty() {
            return Err(partition::Error::NoKeys.into());
        }
        // The raw rows have the `used` columns: the keys, and then each other column that is aggregated.
        let (mut used, mut functions) = (FieldPath::find_all(keys, schema)?, Vec::new());
        for aggregate in aggregates {
            let (function, column) = aggregate.function();
            let path = column.map(|column| FieldPath::find(column, schema)).transpose()?;
            used.extend(path.clone().filter(|path| !used.contains(path)));
            let at = used.iter().position(|other| Some(other) == path.as_ref());
            functions.push((function, at, aggregate.name()));
        }
        let raw_fields = used.iter().enumerate().map(|(at, path)| {
            let is_compared = functions.iter().any(|&(function, column, _)| {
                column == Some(at) && matches!(function, Function::Min | Function::Max)
            });
            (path.clone(), working_field(&path.field_in(schema), is_compared))
        });
        let input = InputProjection::new(schema, raw_fields)?;

        // The top-level column of each result column that is a key, or of a function that passes `test`.
        let sources = |test: fn(Function) -> bool| {
            let of_aggregates =
                functions.iter().map(|&(function, at, _)| at.filter(|_| test(function)));
            Vec::from_iter(
                (0..keys.len()).map(Some).chain(of_aggregates).map(|at| used[at?].top_level()),
            )
        };
        let inherited = sources(|function| function.picks_a_value() || function == Function::Sum);
        let origin =
            |column: &Option<usize>| Some(Origin { schema, column: (*column)?, is_padded: false });
        let origins = Vec::from_iter(inherited.iter().map(origin));
        let metadata =
            |fields: &[Field]| metadata::derived(fields.to_vec(), &origins).metadata().clone();
        let reducer = Reducer::group_by(&input.schema, keys.len(), &functions, metadata)?;

        let (result, mut seen) = (reducer.schema(RowForm::Final).clone(), HashSet::new());
        let names = Vec::from_iter(result.fields().iter().map(|field| field.name()));
        if let Some(&name) = names.iter().find(|&&name| !seen.insert(name)) {
            return Err(Error::DuplicateColumn { name: name.clone() });
        }
        let named =
            functions.iter().filter(|(.., name)| name.is_some()).map(|&(function, at, _)| {
                format!(
                    ", {}:{}",
                    function.name(),
                    at.map_or("", |at| input.schema.field(at).name())
                )
            });
        let description = format!("a group-by that gives {names:?}{}", String::from_iter(named));
        let copied_from =
            sources(Function::picks_a_value).into_iter().map(|column| Some((0, column?))).collect();
        Ok(GroupByPlan {
            input,
            reducer,
            columns: ResultColumns { schema: result, copied_from },
            description,
        })
    }
}

/// A column as it is shuffled: without run-end encoding, and if its values are compared, with a mark that
/// makes the shuffle fail where merging its dictionaries would change the order of one.
pub(super) fn working_field(declared: &Field, is_compared: bool) -> Field {
    let mut field = retyped(declared, without_runs(declared.data_type()).clone());
    if is_compared && is_ordered_dictionary(&field) {
        field.metadata_mut().insert(ONE_ORDER_KEY, "");
    }
    field
}
