//! Reads the metadata of every file before any rows are read, to find the common schema and to
//! estimate the memory that reading takes.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Metadata, Schema, SchemaRef};
use gpushuffle::Context;
use gpushuffle::memory::Tier;
use gpushuffle::memory::internal::Workers;
use gpushuffle::partition::Column;
use gpushuffle::partition::internal::FieldPath;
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
use super::{Dataset, InputFile, Opener, Selection};
use crate::formats::SizeEstimate;
use crate::storage::Storage;
use crate::{Error, Format, Result, threads};

/// Metadata keys that hold a copy of the schema. They are dropped if the schema changes, since
/// their readers trust them, and would miss columns or fail.
const SCHEMA_COPIES: [&str; 2] =
    ["org.apache.spark.sql.parquet.row.metadata", "parquet.avro.schema"];
/// Row counts saturate here, so that a damaged footer cannot overflow a sum.
const MAX_ROWS: u64 = 1 << 56;
/// How many files each thread inspects before their schemas are merged.
const FILES_PER_THREAD: usize = 32;
const MAX_THREADS: usize = 32;

pub(super) struct Inspector<'a> {
    pub(super) context: &'a Context,
    /// The columns that will be hashed, whose types must not be widened.
    pub(super) keys: &'a [Column],
}

/// What is kept of a file's metadata after it is closed, until it is merged.
struct FileSummary {
    schema: SchemaRef,
    /// The fields of `schema`, and then the Hive partition columns.
    fields: Vec<FieldRef>,
    declared: Vec<Option<TypePtr>>,
    key_values: Option<Vec<KeyValue>>,
    surveys: Surveys,
}

impl Inspector<'_> {
    pub(super) fn inspect(
        &self,
        mut files: Vec<InputFile>,
        storage: Arc<dyn Storage>,
        selection: Selection,
    ) -> Result<Dataset> {
        let threads = Workers::of(self.context).threads().min(MAX_THREADS);
        let windows = threads::map(&mut files, threads, |file| file.split_by_footer(&*storage));
        files = windows.into_iter().flatten().collect();
        let opener = Opener { storage, surveys: Surveys::new(), selection: Selection::All };
        if let Some(first) = files.first_mut() {
            selection.check(|| first.open(&opener).map(|source| first.fields(&*source)))?;
        }
        self.unify_int96_units(self.inspect_files(files, Opener { selection, ..opener })?)
    }

    /// Inspects the files again if an INT96 column must be read as microseconds. One file can force
    /// that unit, which then changes the column's type in all the others.
    fn unify_int96_units(&self, dataset: Dataset) -> Result<Dataset> {
        if has_distant_int96(&dataset.opener.surveys)? {
            self.inspect_files(dataset.files, dataset.opener)
        } else {
            Ok(dataset)
        }
    }

    /// Summarizes the files in parallel, and merges their schemas in order.
    fn inspect_files(&self, mut files: Vec<InputFile>, mut opener: Opener) -> Result<Dataset> {
        let (mut surveys, mut merged) = (opener.surveys.clone(), None::<MergedSchema>);
        let (mut done, mut threads, mut largest_footer) = (0, 1, 1);
        while done < files.len() {
            // The first file is inspected alone, since its footer's size sets the thread count.
            let count =
                if done == 0 { 1 } else { (files.len() - done).min(threads * FILES_PER_THREAD) };
            let chunk = &mut files[done..done + count];
            for summary in threads::map(chunk, threads, |file| file.summarize(&opener)) {
                let summary = summary?;
                (largest_footer, done) = (largest_footer.max(files[done].footer_bytes), done + 1);
                for (name, of_file) in &summary.surveys {
                    let all = surveys.entry(name.clone()).or_default();
                    all.hides_its_size |= of_file.hides_its_size;
                    all.dictionaries.add(of_file.dictionaries);
                    all.int96.range |= of_file.int96.range;
                    all.int96.nanoseconds |= of_file.int96.nanoseconds;
                }
                let merged = merged.get_or_insert_with(|| MergedSchema::new(&summary, self.keys));
                merged.add(&summary).map_err(|conflict| {
                    merged.conflict_error(&files[..done], &summary.fields, &opener, conflict)
                })?;
            }
            let footer_limit = self.context.limit(Tier::Host).map_or(usize::MAX, |limit| limit / 4);
            threads = (footer_limit / FILES_PER_THREAD / largest_footer)
                .clamp(1, Workers::of(self.context).threads().min(MAX_THREADS));
        }
        let columns = merged.ok_or(Error::NoInput { place: None })?.into_columns(&surveys);
        let estimates =
            files.iter().flat_map(|file| &file.segments).map(|segment| segment.estimate);
        let row_bytes = least_row_bytes(columns.carried.fields());
        let minimum = SizeEstimate { row_bytes, ..SizeEstimate::default() };
        let bytes = estimates.clone().fold(minimum, SizeEstimate::plus).bytes;
        let max_estimate = estimates.fold(minimum, SizeEstimate::max);
        let rows = files.iter().fold(0, |sum, file| MAX_ROWS.min(sum + file.rows));
        opener.surveys = surveys;
        Ok(Dataset { files, columns, rows, bytes, max_estimate, opener })
    }
}

impl Dataset {
    /// Whether a column has INT96 timestamps that are read as microseconds.
    pub(crate) fn has_distant_int96(&self, column: usize) -> bool {
        let survey = self.opener.surveys.get(self.columns.schema.field(column).name());
        survey.is_some_and(|survey| survey.int96.range)
    }

    /// If the output is Parquet, narrows the working schema to the types that the files store,
    /// which saves converting to wider types and back. Decimal `keys` keep their type, since their
    /// width changes the hash. Columns with large dictionaries are read as plain values.
    pub(crate) fn keep_stored_types(&mut self, output: Format, keys: &[Column]) {
        let Columns { schema, carried, declared, .. } = &mut self.columns;
        let keys = Vec::from_iter(keys.iter().filter_map(|key| key.index_in(schema).ok()));
        let names = HashSet::<&String>::from_iter(schema.fields().iter().map(|field| field.name()));
        // `surveys` is keyed by name, so nothing is narrowed if two columns share a name.
        if !output.is_encoded_on_device() || names.len() < schema.fields().len() {
            return;
        }
        let mut indices = 0..;
        *carried = map_fields(carried, |field| {
            let index = indices.next().expect("the range is unbounded");
            let survey = self.opener.surveys.entry(field.name().clone()).or_default();
            // A merged dictionary would be held whole in memory, and written to every row group.
            let are_large = survey.dictionaries.are_large();
            if let Some(plain) = expand_dictionaries(field).filter(|_| are_large) {
                survey.is_expanded = true;
                return plain;
            }
            let stored = declared[index].as_ref().filter(|stored| stored.is_primitive());
            let to = compact(field.data_type()).zip(stored).filter(|(to, stored)| {
                match (to, stored.get_physical_type()) {
                    (DataType::Decimal32(..), Physical::INT32)
                    | (DataType::Decimal64(..), Physical::INT64) => !keys.contains(&index),
                    (DataType::Utf8 | DataType::Binary, _) => {
                        !survey.hides_its_size && self.max_estimate.bytes <= i32::MAX as usize
                    }
                    _ => false,
                }
            });
            survey.is_compact = to.is_some();
            to.map_or(field.clone(), |(to, _)| Field::clone(field).with_data_type(to).into())
        });
    }

    /// Reads a column's INT96 timestamps, if it has any, as microseconds, to match the other side
    /// of a join.
    pub(crate) fn with_distant_int96(mut self, context: &Context, column: usize) -> Result<Self> {
        let name = self.columns.schema.field(column).name().clone();
        self.opener.surveys.entry(name).or_default().int96.range = true;
        Inspector { context, keys: &[] }.unify_int96_units(self)
    }
}

/// The field with views in place of its dictionaries. Returns `None` unless it has some, and the
/// writer can rebuild all from their values. It cannot rebuild an ordered dictionary, or one whose
/// index type may be too narrow for the values of a row group.
fn expand_dictionaries(field: &FieldRef) -> Option<FieldRef> {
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
    /// Opens the file, and drops the Hive partition columns that it stores itself or that are not
    /// selected.
    fn open(&mut self, opener: &Opener) -> Result<Box<dyn crate::formats::Source>> {
        let source = opener.open(self)?;
        let is_read = |name: &str| {
            opener.selection.has(name) && source.schema().fields().find(name).is_none()
        };
        self.constants.retain(|constant| is_read(constant.field.name()));
        Ok(source)
    }

    /// Opens the file, records its segments and sizes, and returns what is needed to merge its
    /// schema.
    fn summarize(&mut self, opener: &Opener) -> Result<FileSummary> {
        let (source, mut surveys) = (self.open(opener)?, Surveys::new());
        self.segments = source.segments()?;
        self.rows = self.segments.iter().fold(0, |sum, next| MAX_ROWS.min(sum + next.rows as u64));
        (self.has_row_groups, self.footer_bytes) = (source.has_row_groups(), source.footer_bytes());
        // A second inspection, for the unit of INT96, keeps the surveys of the first.
        if opener.surveys.is_empty() {
            source.survey(&mut surveys)?;
        }
        let (schema, fields) = (source.schema().clone(), self.fields(&*source));
        // These columns may decode to far more than the file's size. A Hive value is repeated for
        // each row, and a dictionary is expanded if another file stores the column plain.
        for (index, field) in fields.iter().enumerate() {
            if index >= schema.fields().len() || has_dictionary(field.data_type()) {
                surveys.entry(field.name().clone()).or_default().hides_its_size = true;
            }
        }
        let declared = (0..fields.len()).map(|column| source.parquet_type(column)).collect();
        let key_values = source.parquet_key_values();
        Ok(FileSummary { schema, fields, declared, key_values, surveys })
    }
}

/// The unified schema and metadata of the files so far.
struct MergedSchema {
    first: SchemaRef,
    metadata: Metadata,
    fields: Vec<FieldRef>,
    keys: Vec<String>,
    declared: Vec<Option<TypePtr>>,
    key_values: Option<Vec<KeyValue>>,
}

impl MergedSchema {
    fn new(first: &FileSummary, keys: &[Column]) -> Self {
        // A missing key is ignored here, since the shuffler reports it.
        let schema = Schema::new(first.fields.clone());
        let keys = keys.iter().filter_map(|key| FieldPath::find(key, &schema).ok());
        MergedSchema {
            first: first.schema.clone(),
            metadata: first.schema.metadata().clone(),
            fields: first.fields.clone(),
            keys: keys.map(|path| first.fields[path.column].name().clone()).collect(),
            declared: first.declared.clone(),
            key_values: first.key_values.clone(),
        }
    }

    fn add(&mut self, summary: &FileSummary) -> Result<(), Conflict> {
        let unified = unify(&self.fields, &summary.fields, &self.keys)?;
        let indices = positions(&self.fields, &summary.fields);
        for (common, index) in self.declared.iter_mut().zip(indices) {
            let other = index.and_then(|index| summary.declared[index].as_ref());
            common.take_if(|common| Some(&*common) != other);
        }
        self.fields = unified;
        metadata::merge(&mut self.metadata, summary.schema.metadata())
            .map_err(|metadata::Conflict { column, difference }| Conflict { column, difference })
    }

    /// The error for a conflict between the last of `files` and the merged schema. It names an
    /// earlier file that conflicts with the last, which need not be the first.
    fn conflict_error(
        &self,
        files: &[InputFile],
        fields: &[FieldRef],
        opener: &Opener,
        conflict: Conflict,
    ) -> Error {
        let pairwise = files.iter().find_map(|file| {
            let earlier = file.fields(&*opener.open(file).ok()?);
            Some((file, unify(&earlier, fields, &self.keys).err()?))
        });
        let (first, Conflict { column, difference }) = pairwise.unwrap_or((&files[0], conflict));
        let [first, other] = [first, &files[files.len() - 1]].map(|file| file.path.clone());
        Error::SchemasDiffer { first, other, column, difference }
    }

    fn into_columns(self, surveys: &Surveys) -> Columns {
        let is_unchanged = self.fields[..] == self.first.fields()[..];
        let mut metadata = self.metadata;
        metadata.retain(|key, _| is_unchanged || !SCHEMA_COPIES.contains(&key.as_str()));
        let schema = metadata::for_other_rows(&Schema::new_with_metadata(self.fields, metadata));
        let carried = map_fields(&schema, |field| match surveys.get(field.name()) {
            Some(survey) if survey.hides_its_size => with_views(field),
            _ => field.clone(),
        });
        let key_values = self.key_values.filter(|_| schema == self.first);
        Columns { schema, carried, declared: self.declared, key_values }
    }
}
