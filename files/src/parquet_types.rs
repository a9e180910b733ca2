//! Keeps what Parquet's types mean where Arrow's reading of them would lose it.

use std::fs::File;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{Int96, Int96Type};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

/// The same type with its intervals as plain bytes. Arrow's reader would drop their months.
pub(crate) fn without_intervals(node: &TypePtr) -> Result<TypePtr> {
    Ok(match &**node {
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(without_intervals).collect::<Result<_>>()?;
            Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields })
        }
        Type::PrimitiveType { basic_info, .. }
            if basic_info.converted_type() == ConvertedType::INTERVAL =>
        {
            let bytes =
                Type::primitive_type_builder(basic_info.name(), Physical::FIXED_LEN_BYTE_ARRAY);
            Arc::new(bytes.with_length(12).with_repetition(basic_info.repetition()).build()?)
        }
        Type::PrimitiveType { .. } => node.clone(),
    })
}

/// What the INT96 timestamps of a column need of a 64-bit unit.
#[derive(Clone, Copy, Default)]
pub(crate) struct Int96Needs {
    /// Some lie outside the years 1677 to 2262.
    pub(crate) range: bool,
    /// Some are not whole microseconds.
    pub(crate) nanoseconds: bool,
}

impl Int96Needs {
    pub(crate) fn add(
        &mut self,
        file: &Arc<File>,
        chunk: &ColumnChunkMetaData,
        rows: usize,
    ) -> Result<()> {
        let pages = SerializedPageReader::new(file.clone(), chunk, rows, None)?;
        let mut reader =
            ColumnReaderImpl::<Int96Type>::new(chunk.column_descr_ptr(), Box::new(pages));
        let (mut values, mut levels) = (Vec::<Int96>::new(), [Vec::new(), Vec::new()]);
        loop {
            let [definitions, repetitions] = &mut levels;
            if reader.read_records(1 << 14, Some(definitions), Some(repetitions), &mut values)?.0
                == 0
            {
                return Ok(());
            }
            for value in values.drain(..) {
                self.range |= value.to_nanos().div_euclid(1000) != value.to_micros();
                let nanoseconds_of_day =
                    u64::from(value.data()[0]) | u64::from(value.data()[1]) << 32;
                self.nanoseconds |= nanoseconds_of_day as i64 % 1000 != 0;
            }
            levels.iter_mut().for_each(Vec::clear);
        }
    }
}

/// The same field with every nanosecond timestamp in microseconds.
pub(crate) fn in_microseconds(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        DataType::List(item) => DataType::List(in_microseconds(item)),
        DataType::LargeList(item) => DataType::LargeList(in_microseconds(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(in_microseconds(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(in_microseconds).collect()),
        other => other.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// The output's schema: each column as all the inputs declare it, if they agree and the writer
/// can encode that. So annotations that Arrow has no type for, such as UUID and JSON, are kept.
pub(crate) fn output_schema(
    schema: &Schema,
    declared: &[Option<TypePtr>],
) -> Result<SchemaDescriptor> {
    let derived = ArrowSchemaConverter::new().convert(schema)?;
    let root = |fields| {
        Ok::<_, parquet::errors::ParquetError>(Arc::new(
            Type::group_type_builder("schema").with_fields(fields).build()?,
        ))
    };
    let leaves = |column: &TypePtr| {
        root(vec![column.clone()]).map(|root| SchemaDescriptor::new(root).columns().to_vec())
    };
    let mut columns = derived.root_schema().get_fields().to_vec();
    for (column, declared) in columns.iter_mut().zip(declared) {
        let Some(declared) = declared else { continue };
        let (ours, theirs) = (leaves(column)?, leaves(declared)?);
        if ours.len() == theirs.len() && ours.iter().zip(&theirs).all(|(a, b)| encodes_alike(a, b))
        {
            *column = declared.clone();
        }
    }
    Ok(SchemaDescriptor::new(root(columns)?))
}

fn encodes_alike(derived: &ColumnDescPtr, declared: &ColumnDescPtr) -> bool {
    let levels = |leaf: &ColumnDescPtr| (leaf.max_def_level(), leaf.max_rep_level());
    levels(derived) == levels(declared)
        && match (derived.physical_type(), declared.physical_type()) {
            // The writer turns a `Date64` back into days.
            (Physical::INT64, Physical::INT32) => declared.converted_type() == ConvertedType::DATE,
            (Physical::FIXED_LEN_BYTE_ARRAY, Physical::FIXED_LEN_BYTE_ARRAY) => {
                derived.type_length() == declared.type_length()
            }
            (ours, theirs) => ours == theirs,
        }
}
