//! Works out the output columns of a join or a group-by.
//!
//! The operator runs on working schemas, whose types may differ from the files'. So the output's
//! types come from constructing the same operator on the files' own schemas.

use std::sync::Arc;

use arrow_schema::Field;
use gpushuffle::Partitioning;
use gpushuffle::partition::Scheme;
use gpushuffle_ops::Results;
use gpushuffle_ops::internal::copied_from;
use gpushuffle_parquet::internal::Columns;
use parquet::basic::Repetition;
use parquet::schema::types::{Type, TypePtr};

use crate::Result;

/// A hash of the same keys into one partition, which is enough to learn an operator's output
/// schema.
pub(super) fn single_partition(partitioning: &Partitioning) -> Result<Partitioning> {
    match partitioning.scheme() {
        Scheme::Hash(function) => {
            Ok(Partitioning::hash(partitioning.on().to_vec(), 1).with_hash(function))
        }
        _ => Err(gpushuffle_ops::Error::NotHashed.into()),
    }
}

/// The output's columns, from the operator's results for the files' schemas and for the working schemas.
/// A column that is copied from one of the `inputs` with its type unchanged keeps its Parquet type.
pub(super) fn columns([of_files, working]: [&Results; 2], inputs: &[&Columns]) -> Columns {
    let (schema, carried) = (of_files.schema().clone(), working.schema().clone());
    let declared = schema.fields().iter().zip(copied_from(of_files)).map(|(field, origin)| {
        let (from, index) = origin.map(|(input, column)| (inputs[input], column))?;
        let is_unchanged = from.schema.field(index).data_type() == field.data_type();
        rename_parquet_type(from.declared[index].as_ref().filter(|_| is_unchanged)?, field)
    });
    Columns { declared: declared.collect(), schema, carried, key_values: None }
}

/// The same Parquet type, with a field's name and nullability.
fn rename_parquet_type(declared: &Type, field: &Field) -> Option<TypePtr> {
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
