//! The reading side: from paths to one schema, and to batches of it.

mod find;
mod hive;
mod ipc;
mod parquet;
mod read;
mod selection;
mod source;
mod survey;
mod unify;

use std::ops::Range;
use std::path::{Path, PathBuf};

use gpushuffle::partition::Column;

use self::hive::Constant;
pub(crate) use self::selection::Selection;
use self::source::{Surveys, Weight};
use crate::Result;
use crate::columns::Columns;

/// Files that make one table.
pub(crate) struct Inputs {
    pub(crate) files: Vec<InputFile>,
    pub(crate) columns: Columns,
    pub(crate) rows: u64,
    /// An estimate of all the rows, as Arrow.
    pub(crate) bytes: usize,
    /// The most that any stretch asks of a reader.
    pub(crate) heaviest: Weight,
    pub(crate) largest_footer_bytes: usize,
    surveys: Surveys,
    selection: Selection,
}

pub(crate) struct InputFile {
    pub(crate) path: PathBuf,
    pub(crate) rows: u64,
    /// The columns of its directories that it does not have itself.
    constants: Vec<Constant>,
    /// The rows of each row group. An IPC file has none, since it can be entered at any row.
    row_groups: Vec<usize>,
}

impl Inputs {
    /// `paths` are files, directories and patterns. `keys` will be hashed, so they are not widened.
    pub(crate) fn find(paths: &[PathBuf], keys: &[Column], selection: Selection) -> Result<Self> {
        let found = find::find(paths)?;
        let constants = hive::constants(&found)?;
        let files = found.into_iter().zip(constants);
        survey::survey(
            files.map(|(file, all)| InputFile::new(file.path, all)).collect(),
            keys,
            selection,
        )
    }

    /// One file as it is, whatever its directories are called.
    pub(crate) fn of_file(path: &Path) -> Result<Self> {
        survey::survey(vec![InputFile::new(path.to_owned(), Vec::new())], &[], Selection::All)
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
            for rows in file.row_groups.iter().map(|&rows| rows as u64) {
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
        InputFile { path, rows: 0, constants, row_groups: Vec::new() }
    }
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
    fn of(rows: Range<usize>, all: usize) -> Self {
        Share { is_last: rows.end == all, rows: rows.start as u64..rows.end as u64 }
    }

    /// Which of the `rows` that begin at `first` are in the share. Where there are none at all,
    /// exactly one share has that empty range, since it may bring a dictionary.
    fn part_of(&self, first: u64, rows: u64) -> Option<Range<usize>> {
        let Range { start, end } = self.rows;
        let own = start.max(first)..end.min(first + rows);
        let has_place = self.rows.contains(&first) || (self.is_last && first == end);
        (!own.is_empty() || (rows == 0 && has_place))
            .then(|| (own.start - first) as usize..(own.end - first) as usize)
    }
}
