//! The columns of a result that is not simply its input.
//!
//! The types come from the same operation on the files' own schemas, since what it is given to work
//! on may be in other layouts.

use std::sync::Arc;

use arrow_schema::{Field, Schema, SchemaRef};
use gpushuffle::Partitioning;
use gpushuffle::partition::{Column, Scheme};
use parquet::basic::Repetition;
use parquet::schema::types::{Type, TypePtr};

use crate::Result;
use gpushuffle_parquet::internal::Columns;

/// The input column that a result's column has its values from.
pub(super) type Origin<'a> = Option<(&'a Columns, usize)>;

/// The same keys into one partition, which is all that it takes to learn a result's schema.
pub(super) fn for_schema_only(rule: &Partitioning) -> Result<Partitioning> {
    match rule.scheme() {
        Scheme::Hash(function) => Ok(Partitioning::hash(rule.on().to_vec(), 1).with_hash(function)),
        _ => Err(gpushuffle_ops::Error::NotHashed.into()),
    }
}

pub(super) fn places(columns: &[Column], schema: &Schema) -> Result<Vec<usize>> {
    columns.iter().map(|column| Ok(column.index_in(schema)?)).collect()
}

/// The result's schema comes from the files' own types, and from those that are carried.
pub(super) fn columns([schema, carried]: [SchemaRef; 2], origins: &[Origin<'_>]) -> Columns {
    let declared = schema.fields().iter().zip(origins).map(|(field, origin)| {
        let (from, at) = (*origin)?;
        let is_as_it_was = from.schema.field(at).data_type() == field.data_type();
        redeclared(from.declared[at].as_ref().filter(|_| is_as_it_was)?, field)
    });
    Columns { declared: declared.collect(), schema, carried, key_values: None }
}

/// The same Parquet type, with a field's name and nullability.
fn redeclared(declared: &Type, field: &Field) -> Option<TypePtr> {
    let info = declared.get_basic_info();
    let id = info.has_id().then(|| info.id());
    let repetition = match (info.repetition(), field.is_nullable()) {
        (Repetition::REPEATED, _) => return None,
        (_, true) => Repetition::OPTIONAL,
        (_, false) => Repetition::REQUIRED,
    };
    let built = match declared {
        Type::GroupType { fields, .. } => Type::group_type_builder(field.name())
            .with_fields(fields.clone())
            .with_logical_type(info.logical_type_ref().cloned())
            .with_converted_type(info.converted_type())
            .with_repetition(repetition)
            .with_id(id)
            .build(),
        &Type::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            Type::primitive_type_builder(field.name(), physical_type)
                .with_length(type_length)
                .with_scale(scale)
                .with_precision(precision)
                .with_logical_type(info.logical_type_ref().cloned())
                .with_converted_type(info.converted_type())
                .with_repetition(repetition)
                .with_id(id)
                .build()
        }
    };
    built.ok().map(Arc::new)
}
