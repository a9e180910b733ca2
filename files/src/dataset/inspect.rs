//! Reads the metadata of every file before any rows are read, to find the common schema and to
//! estimate the memory that reading takes.

use std::cell::RefCell;
use std::collections::HashSet;

use arrow_schema::{DataType, Field, FieldRef};
use gpushuffle::Context;
use gpushuffle::memory::Tier;
use gpushuffle::partition::Column;
use gpushuffle::partition::internal::has_dictionary;
use gpushuffle_parquet::internal::{
    Columns, Surveys, compact, has_distant_int96, least_row_bytes, map_fields, map_leaves, view_of,
};
use parquet::basic::Type as Physical;

use super::hive::Constant;
use super::merge::{FileSummary, MergedSchema};
use super::{Dataset, InputFile, Opener};
use crate::formats::{SizeEstimate, Source};
use crate::storage::is_object_url;
use crate::{Error, Format, Result, threads};

/// Row counts saturate here, so that a damaged footer cannot overflow a sum.
const MAX_ROWS: u64 = 1 << 56;
/// How many files each thread inspects before their schemas are merged.
const FILES_PER_THREAD: usize = 32;

pub(super) struct Inspector<'a> {
    pub(super) context: &'a Context,
    /// The columns that will be hashed, whose types must not be widened.
    pub(super) keys: &'a [Column],
}

impl Inspector<'_> {
    pub(super) fn inspect(&self, mut files: Vec<InputFile>, opener: Opener) -> Result<Dataset> {
        let (threads, storage) = (opener.threads(self.context), &*opener.storage);
        let windows = threads::map(&mut files, threads, |file| file.split_by_footer(storage));
        files = windows.into_iter().flatten().collect();
        self.unify_int96_units(self.inspect_files(files, opener)?)
    }

    /// Inspects the files again if an INT96 column must be read as microseconds. One file can force
    /// that unit, which then changes the column's type in all the others.
    fn unify_int96_units(&self, dataset: Dataset) -> Result<Dataset> {
        if has_distant_int96(&dataset.opener.surveys)? {
            let Dataset { files, opener, skipped, names, .. } = dataset;
            Ok(Dataset { skipped, names, ..self.inspect_files(files, opener)? })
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
                let merged = merged
                    .get_or_insert_with(|| MergedSchema::new(&summary, self.keys, opener.is_union));
                merged.add(&summary).map_err(|conflict| {
                    merged.conflict_error(&files[..done], &summary.fields, &opener, conflict)
                })?;
            }
            let footer_limit = self.context.limit(Tier::Host).map_or(usize::MAX, |limit| limit / 4);
            threads = (footer_limit / FILES_PER_THREAD / largest_footer)
                .clamp(1, opener.threads(self.context));
        }
        let merged = merged.ok_or(Error::NoInput { place: None })?;
        let (columns, names) = merged.into_columns(&opener.projection, &surveys);
        let estimates =
            files.iter().flat_map(|file| &file.segments).map(|segment| segment.estimate);
        let row_bytes = least_row_bytes(columns.carried.fields());
        let minimum = SizeEstimate { row_bytes, ..SizeEstimate::default() };
        let bytes = estimates.clone().fold(minimum, SizeEstimate::plus).bytes;
        let max_estimate = estimates.fold(minimum, SizeEstimate::max);
        let rows = files.iter().fold(0, |sum, file| MAX_ROWS.min(sum + file.rows));
        opener.surveys = surveys;
        Ok(Dataset {
            files,
            stream: None,
            columns,
            rows,
            bytes,
            max_estimate,
            skipped: Vec::new(),
            names,
            opener,
        })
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
    /// selected. Also returns the names of all its columns.
    fn open(&mut self, opener: &Opener) -> Result<(Box<dyn Source>, Vec<String>)> {
        let names = RefCell::new(Vec::new());
        let is_read = |name: &str| {
            names.borrow_mut().push(name.to_owned());
            opener.projection.has(name)
        };
        let source = opener.open_with(self, &is_read)?;
        self.constants.retain(|Constant { field, .. }| {
            is_read(field.name()) && source.schema().fields().find(field.name()).is_none()
        });
        Ok((source, names.into_inner()))
    }

    /// Opens the file, records its segments and sizes, and returns what is needed to merge its
    /// schema.
    fn summarize(&mut self, opener: &Opener) -> Result<FileSummary> {
        let ((source, names), mut surveys) = (self.open(opener)?, Surveys::new());
        self.segments = source.segments()?;
        if is_object_url(&self.path) {
            self.stored_ranges =
                (0..self.segments.len()).map(|at| source.stored_ranges(at)).collect();
        }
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
        Ok(FileSummary { schema, fields, names, declared, key_values, surveys })
    }
}
