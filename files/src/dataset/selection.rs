//! Which columns of the inputs are read.

use arrow_schema::{FieldRef, Schema};
use gpushuffle::partition::Column;

use crate::Result;

/// The other columns are not decoded, and may differ between the files.
#[derive(Clone)]
pub(crate) enum Selection {
    All,
    Named(Vec<String>),
}

impl Selection {
    /// All, if one is given by its position, which leaving others out would change.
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
            Selection::Named(names) => names.iter().any(|own| own == name),
        }
    }

    /// Refuses a name while the error can still list all the columns that there are.
    pub(super) fn check(&self, fields: impl FnOnce() -> Result<Vec<FieldRef>>) -> Result<()> {
        if let Selection::Named(names) = self {
            let schema = Schema::new(fields()?);
            for name in names {
                Column::Name(name.clone()).index_in(&schema)?;
            }
        }
        Ok(())
    }
}
