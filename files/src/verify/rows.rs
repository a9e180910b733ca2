//! Reads each file of an output, and finds its rows' partitions again.

use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use gpushuffle::partition::internal::children;
use gpushuffle::partition::{Column, Partitioner};
use gpushuffle::{Context, Partitioning};

use super::{Fault, FaultKind};
use crate::dataset::Inputs;
use crate::pipeline::{ReadBudget, Readers};
use crate::{Error, Manifest, Result};
use gpushuffle_parquet::internal::{Engine, convert_batch, view_of, with_children};

pub(super) struct Checker<'a> {
    context: &'a Context,
    engine: &'a Engine,
    manifest: &'a Manifest,
    rule: Option<Partitioning>,
    /// The first file that could be read, and its schema.
    first: Option<(&'a str, SchemaRef)>,
    keys: Option<Keys>,
}

struct Keys {
    /// Their positions in the files.
    columns: Vec<usize>,
    /// For a table of only them.
    partitioner: Partitioner,
}

/// The rows of a file that belong elsewhere.
#[derive(Default)]
struct Strays {
    rows: usize,
    /// Where one of them does.
    home: usize,
}

impl<'a> Checker<'a> {
    pub(super) fn new(engine: &'a Engine, manifest: &'a Manifest) -> Self {
        let rule = manifest.scheme.rule(manifest.files.len());
        Checker { context: engine.context(), engine, manifest, rule, first: None, keys: None }
    }

    pub(super) fn check(&mut self, directory: &Path, index: usize) -> Result<Option<Fault>> {
        use gpushuffle::Error::Partition;
        let name = &self.manifest.files[index].name;
        let (kind, evidence) = match self.read(&directory.join(name), index) {
            Ok(None) => return Ok(None),
            Ok(Some(found)) => found,
            Err(Error::Unreadable { reason, .. }) => (FaultKind::Changed, reason),
            Err(Error::UnknownFormat { .. }) => {
                (FaultKind::Changed, "it is not a table".to_owned())
            }
            // A key is not there, or an id is null or out of range.
            Err(Error::Shuffle(Partition(error))) => (FaultKind::Misplaced, error.to_string()),
            Err(error) => return Err(error),
        };
        Ok(Some(Fault::new(name, kind, evidence)))
    }

    fn read(&mut self, path: &Path, index: usize) -> Result<Option<(FaultKind, String)>> {
        let (file, inputs) = (&self.manifest.files[index], Inputs::of_file(self.context, path)?);
        let schema = &inputs.columns.schema;
        if inputs.rows != file.rows {
            let evidence = format!("it has {} rows, not {}", inputs.rows, file.rows);
            return Ok(Some((FaultKind::Changed, evidence)));
        }
        let (first_name, first) = self.first.get_or_insert_with(|| (&file.name, schema.clone()));
        if first.fields() != schema.fields() {
            return Ok(Some((
                FaultKind::Changed,
                format!("its columns are not those of {first_name}"),
            )));
        }
        if let (Some(rule), None) = (&self.rule, &self.keys) {
            self.keys = Some(Keys::new(self.context, rule, schema)?);
        }
        let budget = ReadBudget::alone(self.context, &inputs)?;
        let (readers, mut strays) =
            (Readers { inputs: &inputs, engine: self.engine, budget: &budget }, Strays::default());
        readers.for_each_batch(&inputs.share_of(0, 1), |batch| match &self.keys {
            Some(keys) => keys.count_strays(&batch.into_host()?, index, path, &mut strays),
            None => Ok(()),
        })?;
        let Strays { rows, home } = strays;
        let home = &self.manifest.files[home].name;
        let evidence = format!("{rows} of its rows belong in other files, such as {home}");
        Ok((rows > 0).then_some((FaultKind::Misplaced, evidence)))
    }
}

impl Keys {
    fn new(context: &Context, rule: &Partitioning, schema: &Schema) -> Result<Self> {
        let columns = rule.on().iter().map(|key: &Column| key.index_in(schema));
        let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
        columns.sort();
        columns.dedup();
        // A dictionary's entries may be null though its column is not nullable.
        let field =
            |&index: &usize| Field::clone(&plain(&schema.fields()[index])).with_nullable(true);
        let fields = Vec::from_iter(columns.iter().map(field));
        Ok(Keys {
            partitioner: Partitioner::new(context, Arc::new(Schema::new(fields)), rule)?,
            columns,
        })
    }

    fn count_strays(
        &self,
        batch: &RecordBatch,
        partition: usize,
        path: &Path,
        strays: &mut Strays,
    ) -> Result<()> {
        let columns = self.columns.iter().map(|&index| batch.column(index));
        let keys = convert_batch(columns, batch.num_rows(), self.partitioner.schema())
            .map_err(|reason| Error::Unreadable { path: path.to_owned(), reason })?;
        for packed in self.partitioner.pack(&keys)? {
            for part in
                packed.parts(..)?.iter().filter(|part| part.partition().index() != partition)
            {
                *strays =
                    Strays { rows: strays.rows + part.num_rows(), home: part.partition().index() };
            }
        }
        Ok(())
    }
}

/// Views for strings, and no dictionaries. It hashes the same, and suits the rows of every file.
fn plain(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        other => other,
    };
    let below = || with_children(data_type, children(data_type).iter().map(plain).collect());
    Arc::new(Field::clone(field).with_data_type(view_of(data_type).unwrap_or_else(below)))
}
