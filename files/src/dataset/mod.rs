//! A dataset, which is many files read as one table: their common schema, their size estimates, and
//! the range of rows that each rank reads.

mod earlier_outputs;
mod hive;
mod hive_types;
mod inspect;
mod json;
mod merge;
mod not_data;
mod options;
mod selection;
mod stream;
mod unify;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::NullArray;
use arrow_schema::FieldRef;
use gpushuffle::Context;
use gpushuffle::memory::internal::Workers;
use gpushuffle::partition::Column;
use gpushuffle_parquet::Prefetch;
use gpushuffle_parquet::internal::{ColumnSource, Columns, FooterWindow, Surveys, positions};

use self::earlier_outputs::{EarlierOutput, EarlierOutputs};
use self::hive::Constant;
pub(crate) use self::hive::parse_value as parse_hive_value;
pub use self::hive_types::HiveType;
use self::inspect::Inspector;
use self::json::KnownTypes;
pub(crate) use self::merge::SCHEMA_COPIES;
pub use self::options::InputOptions;
pub(crate) use self::options::InputRules;
use self::selection::ColumnNames;
pub(crate) use self::selection::{Projection, Selection, explain_unchosen};
pub(crate) use self::stream::InputStream;
use self::unify::Unifier;
use crate::formats::json::{JsonFile, JsonLayout};
use crate::formats::{self, Segment, SizeEstimate, Source};
use crate::storage::{Entry, ListedFile, Storages};
use crate::{Error, Manifest, Result};

const MAX_INSPECTING_THREADS: usize = 32;

/// One input of a job.
#[derive(Clone)]
pub(crate) enum Input {
    /// Files, directories and patterns.
    Paths(Vec<PathBuf>),
    Stream(InputStream),
}

impl Input {
    pub(crate) fn of(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Input::Paths(paths.into_iter().map(|path| path.as_ref().to_owned()).collect())
    }
}

/// The files of one input of a job, after inspection. None of them is open.
pub(crate) struct Dataset {
    pub(crate) files: Vec<InputFile>,
    /// The rows come from this if there is one. Their number is then unknown, and there are no files.
    pub(crate) stream: Option<InputStream>,
    pub(crate) columns: Columns,
    pub(crate) rows: u64,
    /// The estimated size of all the rows, as Arrow arrays.
    pub(crate) bytes: usize,
    /// The maximum of each estimate over all the segments.
    pub(crate) max_estimate: SizeEstimate,
    /// The files that were found, and left out because they are not data.
    pub(crate) skipped: Vec<PathBuf>,
    names: ColumnNames,
    opener: Opener,
}

/// An input file. A Parquet file with a very large footer is several of these, each with a window
/// of its row groups.
#[derive(Default)]
pub(crate) struct InputFile {
    pub(crate) path: PathBuf,
    window: Option<FooterWindow>,
    /// Set for JSON Lines, once it has been scanned.
    json: Option<Arc<JsonLayout>>,
    pub(crate) rows: u64,
    pub(crate) segments: Vec<Segment>,
    /// The bytes that each segment needs, if the file is an object and its format says.
    stored_ranges: Vec<Vec<Range<u64>>>,
    /// This and `footer_bytes` are what its [`Source`] reported during inspection.
    pub(crate) has_row_groups: bool,
    pub(crate) footer_bytes: usize,
    /// Its Hive partition columns, except those that the file itself stores or that are not
    /// selected.
    constants: Vec<Constant>,
}

/// What is needed to open any file of a dataset in the same way.
struct Opener {
    storage: Arc<Storages>,
    surveys: Surveys,
    projection: Projection,
    is_union: bool,
}

impl Opener {
    /// How many files to inspect at once.
    fn threads(&self, context: &Context) -> usize {
        self.storage.threads_for_files(Workers::of(context).threads()).min(MAX_INSPECTING_THREADS)
    }

    fn open(&self, file: &InputFile) -> Result<Box<dyn Source>> {
        self.open_with(file, &|name| self.projection.has(name))
    }

    fn open_with(
        &self,
        InputFile { path, window, json, .. }: &InputFile,
        is_read: &dyn Fn(&str) -> bool,
    ) -> Result<Box<dyn Source>> {
        let mut file = self.storage.open(path)?;
        if let Some(layout) = json {
            return Ok(Box::new(JsonFile::open(file, layout, is_read)?));
        }
        if let Some(window) = window {
            file = window.of(&file).map_err(|error| file.unreadable(error.to_string()))?;
        }
        let source = formats::open(file, &self.surveys, is_read)?;
        source.ok_or_else(|| Error::UnknownFormat { path: path.to_owned() })
    }
}

/// The total size of an input's files. It stops adding once it has reached `enough`, as a stream has.
pub(crate) fn total_file_bytes(storage: &Storages, input: &Input, enough: u64) -> Result<u64> {
    let Input::Paths(paths) = input else { return Ok(enough) };
    let mut bytes = 0;
    for ListedFile { path, .. } in storage.list(paths)? {
        match storage.of(&path)?.entry(&path).map_err(Error::io("read", &path))? {
            Entry::File { bytes: own } => bytes += own,
            _ => return storage.open(&path).map(|file| file.len),
        }
        if bytes >= enough {
            break;
        }
    }
    Ok(bytes)
}

/// The data files that `paths` name, and the other files that were found with them.
fn list_data(storage: &Storages, paths: &[PathBuf]) -> Result<(Vec<ListedFile>, Vec<PathBuf>)> {
    let (skipped, data): (Vec<_>, Vec<_>) = storage.list(paths)?.into_iter().partition(|file| {
        not_data::is_named_as_document(&file.path)
            && storage.open(&file.path).is_ok_and(|file| matches!(formats::detect(&file), Ok(None)))
    });
    match skipped.first() {
        Some(only) if data.is_empty() => Err(Error::UnknownFormat { path: only.path.clone() }),
        _ => Ok((data, skipped.into_iter().map(|file| file.path).collect())),
    }
}

/// An open file, and where in it each column of the working schema comes from. The working schema,
/// [`Columns::carried`], has the types that rows have between the readers and the writers.
pub(crate) type OpenInput = (Box<dyn Source>, Arc<[ColumnSource]>);

impl Dataset {
    /// Lists and inspects the files, directories and patterns of an input. The types of `keys` are
    /// not widened to unify the files, since that would change their hashes, unless the caller
    /// asked for a union by name.
    pub(crate) fn discover(
        context: &Context,
        input: &Input,
        rules: &InputRules,
        keys: &[Column],
        selection: Selection,
    ) -> Result<Self> {
        let projection = Projection { used: selection, chosen: rules.options.columns.clone() };
        let dataset = match input {
            Input::Paths(paths) => {
                Self::of_paths(Inspector { context, keys }, paths, rules, projection)?
            }
            Input::Stream(stream) => stream.dataset(projection),
        };
        dataset.opener.projection.check(&dataset.columns.schema, &dataset.names)?;
        Ok(dataset)
    }

    fn of_paths(
        inspector: Inspector<'_>,
        paths: &[PathBuf],
        rules: &InputRules,
        projection: Projection,
    ) -> Result<Self> {
        let (context, storage) = (inspector.context, rules.storage.clone());
        let (found, skipped) = list_data(&storage, paths)?;
        let mut outputs = EarlierOutputs::new(&rules.storage);
        let stored = outputs.hive_types(found.iter().map(|file| &*file.path), &rules.options)?;
        let constants = hive::constants(&found, rules, &stored)?;
        let files =
            found.into_iter().zip(constants).map(|(file, all)| InputFile::new(file.path, all));
        let is_union = rules.options.union_by_name;
        let opener = Opener { storage, surveys: Surveys::new(), projection, is_union };
        let mut files = Vec::from_iter(files);
        let mut texts = json::candidates(context, &mut files, &opener)?;
        if !texts.is_empty() {
            let types = json::known_types(context, &texts, &opener, rules, &mut outputs)?;
            json::index(context, &mut texts, &types, &opener, rules)?;
        }
        Ok(Dataset { skipped, ..inspector.inspect(files, opener)? })
    }

    /// Returns a function that opens one file of an output by its name, with the types that the manifest has.
    pub(crate) fn of_output_file<'a>(
        context: &'a Context,
        (storage, directory): (&'a Arc<Storages>, &'a Path),
        manifest: &Manifest,
    ) -> impl Fn(&str) -> Result<Self> + use<'a> {
        let (EarlierOutput { json_schema, hive_types, .. }, rules) =
            (EarlierOutput::of(manifest, directory), InputRules::default());
        move |name| {
            let listed = [ListedFile { path: name.into(), base_depth: 0 }];
            let constants = hive::constants(&listed, &rules, &hive_types)?.remove(0);
            let mut files = vec![InputFile::new(directory.join(name), constants)];
            let (storage, surveys) = (storage.clone(), Surveys::new());
            let opener = Opener { storage, surveys, projection: Projection::ALL, is_union: false };
            if json_schema.is_some() {
                let types = [KnownTypes { stored: json_schema.clone(), given: None }];
                json::index(context, &mut [&mut files[0]], &types, &opener, &rules)?;
            }
            Inspector { context, keys: &[] }.inspect(files, opener)
        }
    }

    /// Whether it is only Parquet files, in which a column can be read without the others' bytes.
    pub(crate) fn is_parquet(&self) -> bool {
        self.stream.is_none() && self.files.iter().all(|file| file.has_row_groups)
    }

    /// Each file's path and number of rows.
    pub(crate) fn row_counts(&self) -> impl Iterator<Item = (&PathBuf, u64)> {
        self.files.iter().map(|file| (&file.path, file.rows))
    }

    /// The text of each file's value for a Hive partition column. There are none for other columns.
    fn hive_texts(&self, column: usize) -> impl Iterator<Item = &str> {
        let name = self.columns.schema.field(column).name();
        let constants = self.files.iter().flat_map(|file| &file.constants);
        constants
            .filter(move |constant| constant.field.name() == name)
            .filter_map(|constant| constant.text.as_deref())
    }

    /// Opens one of the files for reading. Fails if its row counts or its schema have changed since
    /// it was inspected.
    pub(crate) fn reopen(&self, file: &InputFile) -> Result<OpenInput> {
        let source = self.opener.open(file)?;
        let (table, fields) = (self.columns.schema.fields(), file.fields(&*source));
        let has_same_rows =
            source.row_counts().into_iter().eq(file.segments.iter().map(|segment| segment.rows));
        let unifier = Unifier { keys: &[], is_union: self.opener.is_union };
        if !has_same_rows || !unifier.unify(table, &fields).is_ok_and(|both| both[..] == table[..])
        {
            let reason = "it has changed since the job began".to_owned();
            return Err(Error::Unreadable { path: file.path.clone(), reason });
        }
        let (carried, stored) = (self.columns.carried.fields(), source.schema().fields().len());
        let column = |(index, wanted): (Option<usize>, &FieldRef)| {
            // `positions` pairs each field once, so look a column up again if it is selected twice.
            let by_name = || fields.iter().position(|field| field.name() == wanted.name());
            let is_selected_twice =
                || table.iter().filter(|field| field.name() == wanted.name()).count() == 1;
            let Some(index) = index.or_else(|| by_name().filter(|_| is_selected_twice())) else {
                return ColumnSource::Constant(Arc::new(NullArray::new(1)));
            };
            index.checked_sub(stored).map_or(ColumnSource::Stored(index), |constant| {
                ColumnSource::Constant(file.constants[constant].value.clone())
            })
        };
        let columns = positions(carried, &fields).into_iter().zip(carried).map(column).collect();
        Ok((source, columns))
    }

    /// Prepares to fetch a segment before it is read, if that helps.
    pub(crate) fn prefetch(&self, file: &InputFile, segment: usize) -> Option<Box<dyn Prefetch>> {
        let ranges = file.stored_ranges.get(segment)?;
        self.opener.storage.open(&file.path).ok()?.prefetch(ranges)
    }

    /// The consecutive rows that a rank reads: an even split, rounded to the nearest row group.
    pub(crate) fn split_for_rank(&self, rank: usize, ranks: usize) -> RowSplit {
        let even = |rank: usize| (u128::from(self.rows) * rank as u128 / ranks as u128) as u64;
        let start = |rank: usize| self.nearest_row_group_boundary(even(rank));
        RowSplit { rows: start(rank)..start(rank + 1), is_last: rank + 1 == ranks }
    }

    fn nearest_row_group_boundary(&self, row: u64) -> u64 {
        let mut file_start = 0;
        for file in &self.files {
            let mut start = file_start;
            let row_groups = file.segments.iter().filter(|_| file.has_row_groups);
            for rows in row_groups.map(|group| group.rows as u64) {
                if (start..start + rows).contains(&row) {
                    return if row <= start + rows / 2 { start } else { start + rows };
                }
                start += rows;
            }
            file_start += file.rows;
        }
        row
    }
}

impl InputFile {
    fn new(path: PathBuf, constants: Vec<Constant>) -> Self {
        InputFile { path, constants, ..InputFile::default() }
    }

    /// Returns one file for each window if the footer is large, and otherwise just this file. An
    /// error in opening it is left for the inspection to report.
    fn split_by_footer(&self, storage: &Storages) -> Vec<Self> {
        let windows = storage.open(&self.path).ok().and_then(|file| FooterWindow::all_of(&file));
        let with = |window| {
            let whole = Self::new(self.path.clone(), self.constants.clone());
            InputFile { window, json: self.json.clone(), ..whole }
        };
        windows
            .map_or_else(|| vec![with(None)], |all| all.into_iter().map(Some).map(with).collect())
    }

    /// The file's own columns, and then its Hive partition columns.
    fn fields(&self, source: &dyn Source) -> Vec<FieldRef> {
        let constants = self.constants.iter().map(|constant| &constant.field);
        source.schema().fields().iter().chain(constants).cloned().collect()
    }
}

/// Refuses an option that applies to nothing in any of the datasets, since that is likely a typo.
pub(crate) fn check_options(rules: &InputRules, datasets: &[Dataset]) -> Result<()> {
    selection::check_chosen(&rules.options, datasets)?;
    let files = datasets.iter().flat_map(|dataset| &dataset.files);
    if rules.options.schema_file.is_some() && files.clone().all(|file| file.json.is_none()) {
        let reason =
            "--schema gives the types of JSON Lines, and no input is JSON Lines".to_owned();
        return Err(Error::InvalidInputOption { reason });
    }
    hive::check_explicit_types(rules, files.map(|file| &*file.path))
}

/// For a pair of join keys that are both Hive partition columns, infers a type from the values of
/// both sides together. If that is a string, it sets that type in both sides' `rules` and returns
/// true, and the datasets must be discovered again. So `01234` does not match `1234`.
pub(crate) fn unify_hive_keys(sides: [(&Dataset, usize); 2], rules: &mut [InputRules; 2]) -> bool {
    let fields = sides.map(|(dataset, column)| dataset.columns.schema.field(column));
    let [left, right] = sides.map(|(dataset, column)| Vec::from_iter(dataset.hive_texts(column)));
    let must_change = !(left.is_empty() || right.is_empty())
        && fields.iter().any(|field| field.data_type().is_integer())
        && (0..2).all(|side| !rules[side].options.hive_types.contains_key(fields[side].name()))
        && hive::are_strings(left.into_iter().chain(right));
    for (field, rules) in fields.iter().zip(rules).filter(|_| must_change) {
        rules.options.hive_types.insert(field.name().clone(), HiveType::String);
    }
    must_change
}

/// A range of rows, out of those of a dataset, a file or a segment. The splits of all ranks cover
/// every row once.
pub(crate) struct RowSplit {
    pub(crate) rows: Range<u64>,
    /// Whether this is the final split, which also gets any empty files or segments at the very
    /// end.
    is_last: bool,
}

impl RowSplit {
    /// The split that has `rows`, out of `all` rows in total.
    pub(crate) fn within(rows: Range<usize>, all: usize) -> Self {
        RowSplit { is_last: rows.end == all, rows: rows.start as u64..rows.end as u64 }
    }

    /// Intersects the split with the `rows` rows that begin at `first`, and counts the result from
    /// `first`. If `rows` is zero, exactly one split gets the empty range, since an empty file or
    /// segment may still have dictionary values.
    pub(crate) fn intersect(&self, first: u64, rows: u64) -> Option<Range<usize>> {
        let Range { start, end } = self.rows;
        let common = start.max(first)..end.min(first + rows);
        let owns_position = self.rows.contains(&first) || (self.is_last && first == end);
        (!common.is_empty() || (rows == 0 && owns_position))
            .then(|| (common.start - first) as usize..(common.end - first) as usize)
    }
}
