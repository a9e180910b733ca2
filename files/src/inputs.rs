//! Finds the input files, and checks that they make one table.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_schema::{Field, Schema, SchemaRef};

use crate::parquet_in::{ParquetFile, Weight};
use crate::{Error, Result};

pub(crate) struct Inputs {
    pub(crate) files: Vec<PathBuf>,
    pub(crate) schema: SchemaRef,
    pub(crate) rows: u64,
    /// An estimate of all the rows, as Arrow.
    pub(crate) bytes: usize,
    /// The most that any row group asks of a reader.
    pub(crate) heaviest: Weight,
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
        let first = files.first().ok_or(Error::NoInput { directory: None })?;
        let (mut schema, mut rows, mut bytes, mut heaviest) =
            (None, 0u64, 0usize, Weight::default());
        for path in &files {
            let file = ParquetFile::open(path)?;
            schema = Some(match schema {
                None => file.schema().clone(),
                Some(schema) => merge(schema, file.schema()).map_err(|(column, difference)| {
                    Error::SchemasDiffer {
                        first: first.clone(),
                        other: path.clone(),
                        column,
                        difference,
                    }
                })?,
            });
            for group in 0..file.row_groups() {
                let weight = file.weight(group);
                rows = rows.saturating_add(file.rows(group) as u64);
                bytes = bytes.saturating_add(weight.bytes);
                heaviest = heaviest.max(weight);
            }
        }
        Ok(Inputs { schema: schema.expect("there is a file"), files, rows, bytes, heaviest })
    }
}

/// Adds a file, or a directory's visible files in sorted order. `above` guards against link loops.
fn list(path: &Path, above: &mut Vec<PathBuf>, files: &mut Vec<PathBuf>) -> Result<()> {
    if !fs::metadata(path).map_err(Error::io("read", path))?.is_dir() {
        files.push(path.to_owned());
        return Ok(());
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
