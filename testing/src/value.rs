//! The logical value of an element of any array, so that tests can compare different layouts.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, downcast_dictionary_array, downcast_run_array};
use arrow_schema::DataType::*;

/// One element, without its encoding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    /// A null of any type.
    Null,
    /// A string, or the stored form of a number. A boolean is one byte.
    Bytes(Vec<u8>),
    /// The items of any kind of list or of a map.
    List(Vec<Value>),
    /// The fields of a struct.
    Struct(Vec<Value>),
    /// A union's type id, and the value of that field.
    Union(i8, Box<Value>),
}

/// Every row of a batch.
pub fn rows(batch: &RecordBatch) -> Vec<Vec<Value>> {
    let row = |row| batch.columns().iter().map(|column| value(column, row)).collect();
    (0..batch.num_rows()).map(row).collect()
}

/// Each row's values in some columns, in a form that is equal for equal keys.
pub fn keys(batch: &RecordBatch, columns: &[usize]) -> Vec<Vec<Value>> {
    let key =
        |column: &ArrayRef, row| crate::hashes::as_key(column.data_type(), &value(column, row));
    let row = |row| columns.iter().map(|&column| key(batch.column(column), row)).collect();
    (0..batch.num_rows()).map(row).collect()
}

/// Every element of an array.
pub fn values(array: &dyn Array) -> Vec<Value> {
    (0..array.len()).map(|row| value(array, row)).collect()
}

/// One element of an array.
pub fn value(array: &dyn Array, row: usize) -> Value {
    let bytes = |bytes: &[u8]| Value::Bytes(bytes.to_vec());
    let list = |items: &dyn Array| Value::List(values(items));
    match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        Null => Value::Null,
        Boolean => bytes(&[array.as_boolean().value(row).into()]),
        Utf8 => bytes(array.as_string::<i32>().value(row).as_ref()),
        LargeUtf8 => bytes(array.as_string::<i64>().value(row).as_ref()),
        Utf8View => bytes(array.as_string_view().value(row).as_ref()),
        Binary => bytes(array.as_binary::<i32>().value(row)),
        LargeBinary => bytes(array.as_binary::<i64>().value(row)),
        BinaryView => bytes(array.as_binary_view().value(row)),
        FixedSizeBinary(_) => bytes(array.as_fixed_size_binary().value(row)),
        List(_) => list(&array.as_list::<i32>().value(row)),
        LargeList(_) => list(&array.as_list::<i64>().value(row)),
        ListView(_) => list(&array.as_list_view::<i32>().value(row)),
        LargeListView(_) => list(&array.as_list_view::<i64>().value(row)),
        FixedSizeList(..) => list(&array.as_fixed_size_list().value(row)),
        Map(..) => list(&array.as_map().value(row)),
        Struct(_) => Value::Struct(
            array.as_struct().columns().iter().map(|field| value(field, row)).collect(),
        ),
        Union(..) => {
            let (id, union) = (array.as_union().type_id(row), array.as_union());
            Value::Union(id, Box::new(value(union.child(id), union.value_offset(row))))
        }
        Dictionary(..) => downcast_dictionary_array!(
            array => value(array.values(), array.key(row).expect("it is not null")),
            _ => unreachable!()
        ),
        RunEndEncoded(..) => downcast_run_array!(
            array => value(array.values(), array.get_physical_index(row)),
            _ => unreachable!()
        ),
        other => {
            let (width, data) = (other.primitive_width().expect("a fixed width"), array.to_data());
            bytes(&data.buffers()[0][(data.offset() + row) * width..][..width])
        }
    }
}
