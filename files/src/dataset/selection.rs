//! The projection of a dataset: which of its columns are read, and in what order.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema};
use gpushuffle::partition::internal::FieldPath;
use gpushuffle::partition::{self, Column};

use super::{Dataset, InputOptions};
use crate::{Error, Result};

/// The columns to read. The others are not decoded, and may differ between the files.
#[derive(Clone)]
pub(crate) enum Selection {
    All,
    Named(Vec<String>),
}

impl Selection {
    /// Selects these columns. If one is given by position, it selects all, since leaving any out
    /// would shift the positions.
    pub(crate) fn of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Self {
        let name = |column: &Column| match column {
            Column::Name(name) => Some(name.clone()),
            _ => None,
        };
        columns.into_iter().map(name).collect::<Option<_>>().map_or(Self::All, Self::Named)
    }

    fn has(&self, name: &str) -> bool {
        match self {
            Selection::All => true,
            Selection::Named(names) => names.iter().any(|selected| {
                // `meta.url` may be a field of the column `meta`.
                selected
                    .strip_prefix(name)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            }),
        }
    }
}

/// The columns that the operation uses, out of those that the caller chose.
#[derive(Clone)]
pub(crate) struct Projection {
    pub(super) used: Selection,
    pub(super) chosen: Option<Vec<String>>,
}

impl Projection {
    pub(crate) const ALL: Self = Projection { used: Selection::All, chosen: None };

    pub(crate) fn has(&self, name: &str) -> bool {
        self.used.has(name)
            && self.chosen.as_ref().is_none_or(|names| names.iter().any(|chosen| chosen == name))
    }

    /// A column's place in the caller's order. All are equal if the caller gave none.
    pub(super) fn place_of(&self, name: &str) -> Option<usize> {
        self.chosen.as_ref()?.iter().position(|chosen| chosen == name)
    }

    /// Refuses a used column that was not read. `all` are the files' columns, for the error to list.
    pub(super) fn check(&self, read: &Schema, all: &ColumnNames) -> Result<()> {
        let Selection::Named(used) = &self.used else { return Ok(()) };
        for name in used {
            let column = Column::Name(name.clone());
            if let Err(error) = FieldPath::find(&column, read) {
                FieldPath::find(&column, &all.as_schema(read))?;
                return Err(error.into());
            }
        }
        Ok(())
    }
}

/// The names of the columns that any file has, read or not, in the order first seen.
#[derive(Default)]
pub(super) struct ColumnNames {
    ordered: Vec<String>,
    seen: HashSet<String>,
}

impl ColumnNames {
    pub(super) fn add(&mut self, name: &str) {
        if !self.seen.contains(name) {
            self.seen.insert(name.to_owned());
            self.ordered.push(name.to_owned());
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        self.ordered.iter().map(String::as_str)
    }

    /// A schema to look names up in. Only the columns in `read` have their types.
    fn as_schema(&self, read: &Schema) -> Schema {
        let field = |name: &str| -> FieldRef {
            let unread = || Arc::new(Field::new(name, DataType::Null, true));
            read.fields().find(name).map_or_else(unread, |(_, field)| field.clone())
        };
        Schema::new(Vec::from_iter(self.iter().map(field)))
    }
}

/// Refuses a chosen column that none of the datasets has.
pub(super) fn check_chosen(options: &InputOptions, datasets: &[Dataset]) -> Result<()> {
    let Some(chosen) = &options.columns else { return Ok(()) };
    let mut all = ColumnNames::default();
    datasets.iter().flat_map(|dataset| dataset.names.iter()).for_each(|name| all.add(name));
    let schema = all.as_schema(&Schema::empty());
    chosen.iter().try_for_each(|name| Ok(Column::Name(name.clone()).index_in(&schema).map(drop)?))
}

/// Rewords the error for an unknown column if the caller's choice of columns leaves it out.
pub(crate) fn explain_unchosen(options: &InputOptions, error: Error) -> Error {
    use gpushuffle::Error::Partition;
    let Error::Shuffle(Partition(partition::Error::UnknownColumn { column, .. })) = &error else {
        return error;
    };
    let is_needed = |name: &String| Selection::of([column]).has(name);
    match (&options.columns, column) {
        (Some(chosen), Column::Name(name)) if !chosen.iter().any(is_needed) => {
            Error::InvalidInputOption {
                reason: format!("the job uses {name:?}: add it to --columns"),
            }
        }
        _ => error,
    }
}
