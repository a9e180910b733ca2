//! Many files as one table: their common schema, their sizes, and each rank's share of their rows.

mod hive;
mod hive_types;
mod selection;
mod survey;
mod unify;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_schema::FieldRef;
use gpushuffle::Context;
use gpushuffle::partition::Column;
use gpushuffle_parquet::internal::{ColumnSource, Columns, FooterWindow, Surveys, positions};

use self::hive::Constant;
pub(crate) use self::hive_types::HiveRules;
pub use self::hive_types::HiveType;
pub(crate) use self::selection::Selection;
use self::survey::Surveyor;
use self::unify::unify;
use crate::formats::{self, Segment, SizeEstimate, Source};
use crate::storage::{self, Storage};
use crate::{Error, Result};

/// Files that make one table.
pub(crate) struct Inputs {
    pub(crate) files: Vec<InputFile>,
    pub(crate) columns: Columns,
    pub(crate) rows: u64,
    /// An estimate of all the rows, as Arrow.
    pub(crate) bytes: usize,
    /// The most that any segment asks of a reader.
    pub(crate) heaviest: SizeEstimate,
    opener: Opener,
}

/// A file, or some row groups of one that has very many.
pub(crate) struct InputFile {
    pub(crate) path: PathBuf,
    window: Option<FooterWindow>,
    pub(crate) rows: u64,
    pub(crate) segments: Vec<Segment>,
    /// As its [`Source`] gives them.
    pub(crate) has_row_groups: bool,
    pub(crate) footer_bytes: usize,
    /// The columns of its directories that it does not have itself.
    constants: Vec<Constant>,
}

/// How each of a table's files is opened.
struct Opener {
    storage: Arc<dyn Storage>,
    surveys: Surveys,
    selection: Selection,
}

impl Opener {
    fn open(&self, InputFile { path, window, .. }: &InputFile) -> Result<Box<dyn Source>> {
        let mut file = self.storage.open(path)?;
        if let Some(window) = window {
            file = window.of(&file).map_err(|error| file.unreadable(error.to_string()))?;
        }
        let source = formats::open(file, &self.surveys, &|name| self.selection.has(name))?;
        source.ok_or_else(|| Error::UnknownFormat { path: path.to_owned() })
    }
}

/// The bytes of the files that `paths` name, or some number from `enough` up if there are so many.
pub(crate) fn stored_bytes(paths: &[PathBuf], enough: u64) -> Result<u64> {
    let (storage, mut bytes) = (storage::local(), 0);
    for file in storage.list(paths)? {
        bytes += if bytes < enough { storage.open(&file.path)?.len } else { break };
    }
    Ok(bytes)
}

/// A file, and where each carried column comes from.
pub(crate) type OpenInput = (Box<dyn Source>, Arc<[ColumnSource]>);

impl Inputs {
    /// `paths` are files, directories and patterns. `keys` will be hashed, so they are not widened.
    pub(crate) fn find(
        context: &Context,
        paths: &[PathBuf],
        hive: &HiveRules,
        keys: &[Column],
        selection: Selection,
    ) -> Result<Self> {
        let storage = storage::local();
        let found = storage.list(paths)?;
        let constants = hive::constants(&found, hive)?;
        let files =
            found.into_iter().zip(constants).map(|(file, all)| InputFile::new(file.path, all));
        Surveyor { context, keys }.survey(files.collect(), storage, selection)
    }

    /// One file as it is, whatever its directories are called.
    pub(crate) fn of_file(context: &Context, path: &Path) -> Result<Self> {
        let files = vec![InputFile::new(path.to_owned(), Vec::new())];
        Surveyor { context, keys: &[] }.survey(files, storage::local(), Selection::All)
    }

    /// The values that directories give a column, as they are written.
    fn spellings(&self, column: usize) -> impl Iterator<Item = &str> {
        let name = self.columns.schema.field(column).name();
        let constants = self.files.iter().flat_map(|file| &file.constants);
        constants
            .filter(move |own| own.field.name() == name)
            .filter_map(|own| own.spelling.as_deref())
    }

    /// Opens one of its files for reading.
    pub(crate) fn open_again(&self, file: &InputFile) -> Result<OpenInput> {
        let source = self.opener.open(file)?;
        let (table, fields) = (self.columns.schema.fields(), file.fields(&*source));
        let has_same_rows =
            source.row_counts().into_iter().eq(file.segments.iter().map(|own| own.rows));
        if !has_same_rows || !unify(table, &fields, &[]).is_ok_and(|both| both[..] == table[..]) {
            let reason = "it has changed since the start".to_owned();
            return Err(Error::Unreadable { path: file.path.clone(), reason });
        }
        let (carried, stored) = (self.columns.carried.fields(), source.schema().fields().len());
        let column = |(place, wanted): (Option<usize>, &FieldRef)| {
            // A column that is asked for twice has no second namesake.
            let place = place.or_else(|| fields.iter().position(|own| own.name() == wanted.name()));
            let place = place.expect("the schemas have been unified");
            place.checked_sub(stored).map_or(ColumnSource::Stored(place), |own| {
                ColumnSource::Constant(file.constants[own].value.clone())
            })
        };
        let columns = positions(carried, &fields).into_iter().zip(carried).map(column).collect();
        Ok((source, columns))
    }

    /// The consecutive rows that a rank reads: an even share, to the nearest row group.
    pub(crate) fn share_of(&self, rank: usize, ranks: usize) -> Share {
        let start = |rank: usize| {
            self.boundary_near((u128::from(self.rows) * rank as u128 / ranks as u128) as u64)
        };
        Share { rows: start(rank)..start(rank + 1), is_last: rank + 1 == ranks }
    }

    fn boundary_near(&self, row: u64) -> u64 {
        let mut file_start = 0;
        for file in &self.files {
            let mut start = file_start;
            for rows in
                file.segments.iter().filter(|_| file.has_row_groups).map(|own| own.rows as u64)
            {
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
        InputFile {
            path,
            window: None,
            rows: 0,
            segments: Vec::new(),
            has_row_groups: false,
            footer_bytes: 0,
            constants,
        }
    }

    /// Itself, or one for each window of a large footer.
    fn in_windows(&self, storage: &dyn Storage) -> Vec<Self> {
        let windows = storage.open(&self.path).ok().and_then(|file| FooterWindow::all_of(&file));
        let with =
            |window| InputFile { window, ..Self::new(self.path.clone(), self.constants.clone()) };
        windows
            .map_or_else(|| vec![with(None)], |all| all.into_iter().map(Some).map(with).collect())
    }

    /// Its own columns, and then its directories'.
    fn fields(&self, source: &dyn Source) -> Vec<FieldRef> {
        let constants = self.constants.iter().map(|constant| &constant.field);
        source.schema().fields().iter().chain(constants).cloned().collect()
    }
}

pub(crate) fn check_hive_types(rules: &HiveRules, tables: &[Inputs]) -> Result<()> {
    hive::check_given(rules, tables.iter().flat_map(|table| &table.files).map(|file| &*file.path))
}

/// Makes two keys that directories give strings, if as one column they would be, since `01234` must
/// not meet `1234`. Says whether it has changed the sides' rules.
pub(crate) fn as_one_hive_column(sides: [(&Inputs, usize); 2], rules: &mut [HiveRules; 2]) -> bool {
    let fields = sides.map(|(inputs, column)| inputs.columns.schema.field(column));
    let [ours, theirs] = sides.map(|(inputs, column)| Vec::from_iter(inputs.spellings(column)));
    let must_change = !(ours.is_empty() || theirs.is_empty())
        && fields.iter().any(|field| field.data_type().is_integer())
        && fields.iter().zip(&*rules).all(|(field, rules)| !rules.given.contains_key(field.name()))
        && hive::are_strings(ours.into_iter().chain(theirs));
    for (field, rules) in fields.iter().zip(rules).filter(|_| must_change) {
        rules.given.insert(field.name().clone(), HiveType::String);
    }
    must_change
}

pub(crate) fn owned(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
    paths.into_iter().map(|path| path.as_ref().to_owned()).collect()
}

/// The part of the inputs that one rank reads.
pub(crate) struct Share {
    pub(crate) rows: Range<u64>,
    is_last: bool,
}

impl Share {
    /// Some rows out of `all`.
    pub(crate) fn of(rows: Range<usize>, all: usize) -> Self {
        Share { is_last: rows.end == all, rows: rows.start as u64..rows.end as u64 }
    }

    /// Which of the `rows` that begin at `first` are in the share. Where there are none at all,
    /// exactly one share has that empty range, since it may bring a dictionary.
    pub(crate) fn part_of(&self, first: u64, rows: u64) -> Option<Range<usize>> {
        let Range { start, end } = self.rows;
        let own = start.max(first)..end.min(first + rows);
        let has_place = self.rows.contains(&first) || (self.is_last && first == end);
        (!own.is_empty() || (rows == 0 && has_place))
            .then(|| (own.start - first) as usize..(own.end - first) as usize)
    }
}
