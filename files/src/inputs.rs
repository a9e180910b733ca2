//! Finds the input files, and checks that they make one table.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use parquet::file::metadata::KeyValue;
use parquet::schema::types::TypePtr;

use crate::parquet_in::{ParquetFile, Survey};
use crate::parquet_types::in_microseconds;
use crate::parquet_weight::Weight;
use crate::{Error, Result};

pub(crate) struct Inputs {
    pub(crate) files: Vec<PathBuf>,
    /// What the rows are read as.
    pub(crate) schema: SchemaRef,
    /// Each column's Parquet type, where all the files agree on it.
    pub(crate) declared: Vec<Option<TypePtr>>,
    /// Of the first file's footer.
    pub(crate) key_values: Vec<KeyValue>,
    pub(crate) rows: u64,
    /// The rows of each file.
    pub(crate) file_rows: Vec<u64>,
    /// An estimate of all the rows, as Arrow.
    pub(crate) bytes: usize,
    /// The most that any row group asks of a reader.
    pub(crate) heaviest: Weight,
    pub(crate) largest_footer_bytes: usize,
}

impl Inputs {
    pub(crate) fn find(paths: &[PathBuf]) -> Result<Self> {
        let mut files = Vec::new();
        for path in paths {
            let before = files.len();
            list(path, &mut Vec::new(), &mut files)?;
            if files.len() == before {
                return Err(Error::NoInput { directory: Some(path.clone()) });
            }
        }
        let first = ParquetFile::open(files.first().ok_or(Error::NoInput { directory: None })?)?;
        let mut inputs = Inputs {
            files,
            schema: first.schema().clone(),
            declared: first.declared_columns().iter().cloned().map(Some).collect(),
            key_values: first.key_values().to_vec(),
            rows: 0,
            file_rows: Vec::new(),
            bytes: 0,
            heaviest: Weight::default(),
            largest_footer_bytes: 0,
        };
        let mut columns = vec![Survey::default(); inputs.schema.fields().len()];
        inputs.add(0, first, &mut columns)?;
        for index in 1..inputs.files.len() {
            inputs.add(index, ParquetFile::open(&inputs.files[index])?, &mut columns)?;
        }
        let fields = inputs
            .schema
            .fields()
            .iter()
            .zip(columns)
            .map(|(field, survey)| read_as(field, survey));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        inputs.schema =
            Arc::new(Schema::new_with_metadata(fields, inputs.schema.metadata().clone()));
        Ok(inputs)
    }

    /// A rank takes the row groups whose middle row is in its share of all the rows.
    pub(crate) fn share_of(&self, rank: usize, ranks: usize) -> std::ops::Range<u64> {
        let start = |rank: usize| (u128::from(self.rows) * rank as u128 / ranks as u128) as u64;
        start(rank)..start(rank + 1)
    }

    fn add(&mut self, index: usize, file: ParquetFile, columns: &mut [Survey]) -> Result<()> {
        self.schema =
            merge(self.schema.clone(), file.schema()).map_err(|(column, difference)| {
                let [first, other] = [0, index].map(|index| self.files[index].clone());
                Error::SchemasDiffer { first, other, column, difference }
            })?;
        for (common, own) in self.declared.iter_mut().zip(file.declared_columns()) {
            common.take_if(|common| common != own);
        }
        let rows_before = self.rows;
        for group in 0..file.row_groups() {
            let weight = file.weight(group)?;
            self.rows = self.rows.saturating_add(file.rows(group) as u64);
            self.bytes = self.bytes.saturating_add(weight.bytes);
            self.heaviest = self.heaviest.max(weight);
        }
        self.file_rows.push(self.rows - rows_before);
        self.largest_footer_bytes = self.largest_footer_bytes.max(file.footer_bytes());
        file.survey(columns)
    }
}

fn read_as(field: &FieldRef, Survey { hides_its_size, int96 }: Survey) -> Result<FieldRef> {
    let view = match field.data_type() {
        _ if int96.range && int96.nanoseconds => {
            return Err(Error::TimestampsDoNotFit { column: field.name().clone() });
        }
        _ if int96.range => return Ok(in_microseconds(field)),
        DataType::Utf8 | DataType::LargeUtf8 if hides_its_size => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary if hides_its_size => DataType::BinaryView,
        _ => return Ok(field.clone()),
    };
    Ok(Arc::new(Field::clone(field).with_data_type(view)))
}

/// Adds a file, or a directory's visible files in sorted order. `above` guards against link loops.
fn list(path: &Path, above: &mut Vec<PathBuf>, files: &mut Vec<PathBuf>) -> Result<()> {
    if !fs::metadata(path).map_err(Error::io("read", path))?.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    if !above.is_empty()
        && path.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='))
    {
        return Err(Error::HiveDirectory { path: path.to_owned() });
    }
    let real = path.canonicalize().map_err(Error::io("list", path))?;
    if above.contains(&real) {
        return Ok(());
    }
    let names = fs::read_dir(path)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = names.map_err(Error::io("list", path))?;
    names.retain(|name| !matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]));
    names.sort();
    above.push(real);
    names.iter().try_for_each(|name| list(&path.join(name), above, files))?;
    above.pop();
    Ok(())
}

/// One schema for both, or a column and how the two differ in it.
fn merge(ours: SchemaRef, theirs: &Schema) -> Result<SchemaRef, (String, String)> {
    if ours.fields() == theirs.fields() {
        return Ok(ours);
    }
    let mut fields = Vec::new();
    for index in 0..ours.fields().len().max(theirs.fields().len()) {
        let (field, difference) = match (ours.fields().get(index), theirs.fields().get(index)) {
            (Some(a), Some(b)) if a.name() != b.name() => {
                (a, format!("the second has {:?} there", b.name()))
            }
            (Some(a), Some(b)) if a.data_type() != b.data_type() => (
                a,
                format!("it is {} in the first and {} in the second", a.data_type(), b.data_type()),
            ),
            (Some(a), Some(b)) => {
                fields.push(Field::clone(a).with_nullable(a.is_nullable() || b.is_nullable()));
                continue;
            }
            (Some(a), None) => (a, "only the first has it".to_owned()),
            (None, b) => (b.expect("one is this long"), "only the second has it".to_owned()),
        };
        return Err((field.name().clone(), difference));
    }
    Ok(Arc::new(Schema::new_with_metadata(fields, ours.metadata().clone())))
}
