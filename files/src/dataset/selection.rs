//! The projection of a dataset: which of its columns are read.

use arrow_schema::{FieldRef, Schema};
use gpushuffle::partition::Column;
use gpushuffle::partition::internal::FieldPath;

use crate::Result;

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

    pub(super) fn has(&self, name: &str) -> bool {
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

    /// Refuses an unknown name. `fields` must give all of a file's columns, so that the error can
    /// list them.
    pub(super) fn check(&self, fields: impl FnOnce() -> Result<Vec<FieldRef>>) -> Result<()> {
        if let Selection::Named(names) = self {
            let schema = Schema::new(fields()?);
            for name in names {
                FieldPath::find(&Column::Name(name.clone()), &schema)?;
            }
        }
        Ok(())
    }
}
