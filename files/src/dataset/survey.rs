//! Looks at every file before any is read: for the common schema, and the memory that reading takes.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Metadata, Schema, SchemaRef};
use gpushuffle::Context;
use gpushuffle::memory::Tier;
use gpushuffle::memory::internal::Workers;
use gpushuffle::partition::Column;
use gpushuffle::partition::internal::has_dictionary;
use gpushuffle_ops::internal::metadata;
use gpushuffle_parquet::internal::{
    Columns, Surveys, compact, has_distant_int96, least_row_bytes, map_fields, map_leaves,
    positions, view_of, with_views,
};
use parquet::basic::Type as Physical;
use parquet::file::metadata::KeyValue;
use parquet::schema::types::TypePtr;

use super::unify::{Conflict, unify};
use super::{InputFile, Inputs, Opener, Selection};
use crate::formats::SizeEstimate;
use crate::storage::Storage;
use crate::{Error, Result, threads};

/// Metadata that repeats the schema. Its readers trust it, and would miss columns or fail.
const SCHEMA_COPIES: [&str; 2] =
    ["org.apache.spark.sql.parquet.row.metadata", "parquet.avro.schema"];
/// More than any real table has, and few enough to add up.
const MAX_ROWS: u64 = 1 << 56;
/// How many files each thread looks at before their schemas are merged.
const FILES_PER_THREAD: usize = 32;
const MAX_THREADS: usize = 32;

pub(super) struct Surveyor<'a> {
    pub(super) context: &'a Context,
    pub(super) keys: &'a [Column],
}

/// What one file shows, once it is closed again.
struct Seen {
    schema: SchemaRef,
    /// Its own and its directories'.
    fields: Vec<FieldRef>,
    declared: Vec<Option<TypePtr>>,
    key_values: Option<Vec<KeyValue>>,
    surveys: Surveys,
}

impl Surveyor<'_> {
    pub(super) fn survey(
        &self,
        mut files: Vec<InputFile>,
        storage: Arc<dyn Storage>,
        selection: Selection,
    ) -> Result<Inputs> {
        let threads = Workers::of(&self.context).threads().min(MAX_THREADS);
        let windows = threads::map(&mut files, threads, |file| file.in_windows(&*storage));
        files = windows.into_iter().flatten().collect();
        let opener = Opener { storage, surveys: Surveys::new(), selection: Selection::All };
        if let Some(first) = files.first_mut() {
            selection.check(|| first.open(&opener).map(|source| first.fields(&*source)))?;
        }
        self.with_one_unit(self.pass(files, Opener { selection, ..opener })?)
    }

    /// Gives each INT96 column the unit that all its files need, which changes it in the earlier ones too.
    fn with_one_unit(&self, inputs: Inputs) -> Result<Inputs> {
        if has_distant_int96(&inputs.opener.surveys)? {
            self.pass(inputs.files, inputs.opener)
        } else {
            Ok(inputs)
        }
    }

    fn pass(&self, mut files: Vec<InputFile>, mut opener: Opener) -> Result<Inputs> {
        let (mut surveys, mut merged) = (opener.surveys.clone(), None::<Merged>);
        let (mut done, mut threads, mut largest_footer) = (0, 1, 1);
        while done < files.len() {
            // The first file shows how many footers there is room for.
            let count =
                if done == 0 { 1 } else { (files.len() - done).min(threads * FILES_PER_THREAD) };
            for seen in
                threads::map(&mut files[done..done + count], threads, |file| file.look_at(&opener))
            {
                let seen = seen?;
                (largest_footer, done) = (largest_footer.max(files[done].footer_bytes), done + 1);
                for (name, own) in &seen.surveys {
                    let all = surveys.entry(name.clone()).or_default();
                    all.hides_its_size |= own.hides_its_size;
                    all.dictionaries.add(own.dictionaries);
                    all.int96.range |= own.int96.range;
                    all.int96.nanoseconds |= own.int96.nanoseconds;
                }
                let merged = merged.get_or_insert_with(|| Merged::new(&seen, self.keys));
                merged.add(&seen).map_err(|conflict| {
                    merged.blame(&files[..done], &seen.fields, &opener, conflict)
                })?;
            }
            let room = self.context.limit(Tier::Host).map_or(usize::MAX, |limit| limit / 4);
            threads = (room / FILES_PER_THREAD / largest_footer)
                .clamp(1, Workers::of(&self.context).threads().min(MAX_THREADS));
        }
        let columns = merged.ok_or(Error::NoInput { place: None })?.into_columns(&surveys);
        let estimates =
            files.iter().flat_map(|file| &file.segments).map(|segment| segment.estimate);
        let least = SizeEstimate {
            row_bytes: least_row_bytes(columns.carried.fields()),
            ..SizeEstimate::default()
        };
        let (bytes, heaviest) = (
            estimates.clone().fold(least, SizeEstimate::plus).bytes,
            estimates.fold(least, SizeEstimate::max),
        );
        let rows = files.iter().fold(0, |sum, file| MAX_ROWS.min(sum + file.rows));
        opener.surveys = surveys;
        Ok(Inputs { files, columns, rows, bytes, heaviest, opener })
    }
}

impl Inputs {
    /// Whether a column has INT96 timestamps that are read as microseconds.
    pub(crate) fn has_distant_int96(&self, column: usize) -> bool {
        let survey = self.opener.surveys.get(self.columns.schema.field(column).name());
        survey.is_some_and(|survey| survey.int96.range)
    }

    /// For rows that go back into Parquet untouched: spares them the conversions to and from wider
    /// types. The columns that `keys` name stay as they are, since a width changes the hash.
    pub(crate) fn carry_as_stored(&mut self, keys: &[Column]) {
        let Columns { schema, carried, declared, .. } = &mut self.columns;
        let keys = Vec::from_iter(keys.iter().filter_map(|key| key.index_in(schema).ok()));
        let names = HashSet::<&String>::from_iter(schema.fields().iter().map(|field| field.name()));
        // Surveys go by name.
        if names.len() < schema.fields().len() {
            return;
        }
        let mut indices = 0..;
        *carried = map_fields(carried, |field| {
            let index = indices.next().expect("it has no end");
            let survey = self.opener.surveys.entry(field.name().clone()).or_default();
            // One dictionary for all the rows would be held whole, and written to every row group.
            if let Some(plain) = expanded(field).filter(|_| survey.dictionaries.are_large()) {
                survey.is_expanded = true;
                return plain;
            }
            let stored = declared[index].as_ref().filter(|own| own.is_primitive());
            let to = compact(field.data_type()).zip(stored).filter(|(to, stored)| {
                match (to, stored.get_physical_type()) {
                    (DataType::Decimal32(..), Physical::INT32)
                    | (DataType::Decimal64(..), Physical::INT64) => !keys.contains(&index),
                    (DataType::Utf8 | DataType::Binary, _) => {
                        !survey.hides_its_size && self.heaviest.bytes <= i32::MAX as usize
                    }
                    _ => false,
                }
            });
            survey.is_compact = to.is_some();
            to.map_or(field.clone(), |(to, _)| Field::clone(field).with_data_type(to).into())
        });
    }

    /// Reads a column's INT96 timestamps, if it has any, as if some were distant.
    pub(crate) fn with_distant_int96(mut self, context: &Context, column: usize) -> Result<Self> {
        let name = self.columns.schema.field(column).name().clone();
        self.opener.surveys.entry(name).or_default().int96.range = true;
        Surveyor { context, keys: &[] }.with_one_unit(self)
    }
}

/// With views in place of its dictionaries, if it has any and all can be rebuilt from their values.
/// A narrow index might not hold the values of a row group.
fn expanded(field: &FieldRef) -> Option<FieldRef> {
    let mut can_rebuild = has_dictionary(field.data_type());
    let plain = map_leaves(field, &mut |leaf: Field| {
        let DataType::Dictionary(key, values) = leaf.data_type() else { return leaf };
        let view = view_of(values);
        can_rebuild &= view.is_some()
            && key.primitive_width() >= Some(size_of::<u32>())
            && leaf.dict_is_ordered() != Some(true);
        leaf.with_data_type(view.unwrap_or(DataType::Null))
    });
    can_rebuild.then_some(plain)
}

impl InputFile {
    /// Also forgets the directories' columns that are not read.
    fn open(&mut self, opener: &Opener) -> Result<Box<dyn crate::formats::Source>> {
        let source = opener.open(self)?;
        let is_read = |name: &str| {
            opener.selection.has(name) && source.schema().fields().find(name).is_none()
        };
        self.constants.retain(|own| is_read(own.field.name()));
        Ok(source)
    }

    fn look_at(&mut self, opener: &Opener) -> Result<Seen> {
        let (source, mut surveys) = (self.open(opener)?, Surveys::new());
        self.segments = source.segments()?;
        self.rows = self.segments.iter().fold(0, |sum, own| MAX_ROWS.min(sum + own.rows as u64));
        (self.has_row_groups, self.footer_bytes) = (source.has_row_groups(), source.footer_bytes());
        if opener.surveys.is_empty() {
            source.survey(&mut surveys)?;
        }
        let (schema, fields) = (source.schema().clone(), self.fields(&*source));
        // A directory's value repeats, and another file's plain column makes this one's dictionary expand.
        for (place, field) in fields.iter().enumerate() {
            if place >= schema.fields().len() || has_dictionary(field.data_type()) {
                surveys.entry(field.name().clone()).or_default().hides_its_size = true;
            }
        }
        let declared = (0..fields.len()).map(|column| source.declared(column)).collect();
        Ok(Seen { schema, fields, declared, key_values: source.key_values(), surveys })
    }
}

/// What the files so far have in common.
struct Merged {
    first: SchemaRef,
    metadata: Metadata,
    fields: Vec<FieldRef>,
    keys: Vec<String>,
    declared: Vec<Option<TypePtr>>,
    key_values: Option<Vec<KeyValue>>,
}

impl Merged {
    fn new(first: &Seen, keys: &[Column]) -> Self {
        // The shuffler says what is wrong with a key that is not there.
        let schema = Schema::new(first.fields.clone());
        let keys = keys.iter().filter_map(|key| key.index_in(&schema).ok());
        Merged {
            first: first.schema.clone(),
            metadata: first.schema.metadata().clone(),
            fields: first.fields.clone(),
            keys: keys.map(|index| first.fields[index].name().clone()).collect(),
            declared: first.declared.clone(),
            key_values: first.key_values.clone(),
        }
    }

    fn add(&mut self, seen: &Seen) -> Result<(), Conflict> {
        let unified = unify(&self.fields, &seen.fields, &self.keys)?;
        for (common, own) in self.declared.iter_mut().zip(positions(&self.fields, &seen.fields)) {
            let own = own.and_then(|index| seen.declared[index].as_ref());
            common.take_if(|common| Some(&*common) != own);
        }
        self.fields = unified;
        metadata::merge(&mut self.metadata, seen.schema.metadata())
            .map_err(|metadata::Conflict { column, difference }| Conflict { column, difference })
    }

    /// Finds the file that the last of `files` conflicts with, which need not be the first.
    fn blame(
        &self,
        files: &[InputFile],
        fields: &[FieldRef],
        opener: &Opener,
        with_all: Conflict,
    ) -> Error {
        let with_one = files.iter().find_map(|file| {
            let theirs = file.fields(&*opener.open(file).ok()?);
            Some((file, unify(&theirs, fields, &self.keys).err()?))
        });
        let (first, Conflict { column, difference }) = with_one.unwrap_or((&files[0], with_all));
        let [first, other] = [first, &files[files.len() - 1]].map(|file| file.path.clone());
        Error::SchemasDiffer { first, other, column, difference }
    }

    fn into_columns(self, surveys: &Surveys) -> Columns {
        let is_as_first = self.fields[..] == self.first.fields()[..];
        let mut metadata = self.metadata;
        metadata.retain(|key, _| is_as_first || !SCHEMA_COPIES.contains(&key.as_str()));
        let schema = metadata::for_other_rows(&Schema::new_with_metadata(self.fields, metadata));
        let carried = map_fields(&schema, |field| match surveys.get(field.name()) {
            Some(survey) if survey.hides_its_size => with_views(field),
            _ => field.clone(),
        });
        let key_values = self.key_values.filter(|_| schema == self.first);
        Columns { schema, carried, declared: self.declared, key_values }
    }
}
