//! Hive directories in an output: which columns they give, and a directory's name for some values.

use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::DataType::{self, *};
use arrow_schema::SchemaRef;
use gpushuffle::partition::Column;
use gpushuffle_ops::internal::metadata;
use gpushuffle_parquet::internal::Columns;

use super::{FolderColumn, invalid};
use crate::Result;
use crate::dataset::{SCHEMA_COPIES, parse_hive_value};

/// What Hive and Spark write for a null.
pub(crate) const NULL_TEXT: &str = "__HIVE_DEFAULT_PARTITION__";
/// What common file systems allow.
const MAX_NAME_BYTES: usize = 255;

/// The columns of a result that become directories.
pub(crate) struct Folders {
    /// Their positions in the result, from the outermost directory.
    pub(crate) keys: Vec<usize>,
    /// The types that they are read back in.
    types: Vec<DataType>,
    names: Vec<String>,
}

impl Folders {
    pub(crate) fn new(names: &[String], schema: &SchemaRef) -> Result<Self> {
        let mut folders = Folders { keys: Vec::new(), types: Vec::new(), names: names.to_vec() };
        for name in names {
            let key = Column::Name(name.clone()).index_in(schema)?;
            let data_type = schema.field(key).data_type();
            if folders.keys.contains(&key) || name.is_empty() {
                return Err(invalid(format!(
                    "--partition-by cannot make a directory of {name:?} twice, or without a name"
                )));
            }
            folders.types.push(folder_type(data_type).ok_or_else(|| {
                invalid(format!(
                    "--partition-by takes strings, integers, decimals, booleans, dates and timestamps, and {name:?} is {data_type}"
                ))
            })?);
            folders.keys.push(key);
        }
        match !names.is_empty() && names.len() == schema.fields().len() {
            true => {
                Err(invalid("--partition-by names every column, which leaves none for the files"))
            }
            false => Ok(folders),
        }
    }

    pub(crate) fn stored(&self) -> Vec<FolderColumn> {
        let column = |(name, data_type): (&String, &DataType)| FolderColumn {
            name: name.clone(),
            type_name: data_type.to_string(),
        };
        self.names.iter().zip(&self.types).map(column).collect()
    }

    /// The columns that are left for the files.
    pub(crate) fn other_columns(&self, all: &Columns) -> Columns {
        if self.keys.is_empty() {
            return all.clone();
        }
        let kept =
            Vec::from_iter((0..all.declared.len()).filter(|column| !self.keys.contains(column)));
        let project = |schema: &SchemaRef| {
            let mut schema = schema.project(&kept).expect("the columns are of this schema");
            schema.metadata.retain(|key, _| !SCHEMA_COPIES.contains(&key.as_str()));
            metadata::for_fewer_columns(&schema)
        };
        let declared = kept.iter().map(|&column| all.declared[column].clone()).collect();
        Columns {
            schema: project(&all.schema),
            carried: project(&all.carried),
            declared,
            key_values: None,
        }
    }

    /// The directories for one row of these columns, each with a slash after it.
    pub(crate) fn path_of(&self, key: &RecordBatch) -> Result<String> {
        let folder = |((name, data_type), value): ((&String, &DataType), &Arc<dyn Array>)| {
            let text = match value.logical_nulls().is_some_and(|nulls| nulls.is_null(0)) {
                true => NULL_TEXT.to_owned(),
                false => escaped_value(&text_of(value, data_type).ok_or_else(|| {
                    invalid(format!("{name:?} has a value of {data_type} that cannot be written as a directory's name"))
                })?),
            };
            let folder = format!("{}={text}/", escaped_name(name));
            match folder.len() - 1 {
                ..=MAX_NAME_BYTES => Ok(folder),
                len => Err(invalid(format!(
                    "a value of {name:?} needs a directory name of {len} bytes, and the limit is {MAX_NAME_BYTES}"
                ))),
            }
        };
        self.names.iter().zip(&self.types).zip(key.columns()).map(folder).collect()
    }
}

/// The plain type that hashes as this one does, if its values can be directories. Floats cannot, since
/// one directory would have to give both zeros.
fn folder_type(data_type: &DataType) -> Option<DataType> {
    match data_type {
        Dictionary(_, values) => folder_type(values),
        Utf8 | LargeUtf8 | Utf8View => Some(Utf8),
        Boolean | Date32 | Timestamp(..) => Some(data_type.clone()),
        _ => (data_type.is_numeric() && !data_type.is_floating()).then(|| data_type.clone()),
    }
}

/// The value as Spark writes it, with a timestamp in UTC. `None` unless that reads back as the value,
/// which a date beyond the year 9999 does not.
fn text_of(value: &Arc<dyn Array>, data_type: &DataType) -> Option<String> {
    let value = arrow_cast::cast(value, data_type).ok()?;
    let shown = match data_type {
        Timestamp(unit, _) => arrow_cast::cast(&value, &Timestamp(*unit, None)).ok()?,
        _ => value.clone(),
    };
    let options = FormatOptions::new()
        .with_display_error(false)
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"));
    let text = ArrayFormatter::try_new(&shown, &options).ok()?.value(0).try_to_string().ok()?;
    (*data_type == Utf8 || parse_hive_value(&text, data_type)?.to_data() == value.to_data())
        .then_some(text)
}

/// Readers skip a directory that starts with a dot or an underscore. Spaces stay, since DuckDB and Polars
/// do not decode names.
pub(super) fn escaped_name(name: &str) -> String {
    escaped(name, name.starts_with(['.', '_'])).replace("%20", " ")
}

fn escaped_value(text: &str) -> String {
    escaped(text, text == NULL_TEXT)
}

/// Percent-encodes all of ASCII but letters, digits, `-`, `.` and `_`. Other characters stay, because Spark
/// would decode each of their bytes as a character.
fn escaped(text: &str, escapes_first: bool) -> String {
    let encode = |(at, character): (usize, char)| {
        let is_safe =
            !character.is_ascii() || character.is_ascii_alphanumeric() || "-._".contains(character);
        match is_safe && !(escapes_first && at == 0) {
            true => character.to_string(),
            false => format!("%{:02X}", u32::from(character)),
        }
    };
    text.char_indices().map(encode).collect()
}
