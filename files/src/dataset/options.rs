//! The options that say how input files are read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpushuffle::Communicator;

use super::HiveType;
use crate::storage::{StorageOptions, Storages};

/// How input files are read, by a [job](crate::FileJob::input_options) or by
/// [`FileTables`](crate::FileTables::with_options).
///
/// ```
/// use gpushuffle::{Context, Device};
/// use gpushuffle_files::{FileTables, InputOptions};
///
/// # let directory = tempfile::tempdir()?;
/// # let later = directory.path().join("later.jsonl");
/// std::fs::write(&later, r#"{"dest": "OSL", "gate": 12}"#)?;
/// let inputs = ["../examples/flights.parquet".as_ref(), later.as_path()];
/// let options = InputOptions::new().union_by_name(true).columns(["gate", "dest"]);
/// let tables = FileTables::with_options(&Context::new(Device::cpu())?, inputs, &options)?;
/// assert_eq!(tables.schema().field(0).name(), "gate");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct InputOptions {
    pub(crate) columns: Option<Vec<String>>,
    pub(crate) union_by_name: bool,
    pub(crate) schema_file: Option<PathBuf>,
    pub(crate) hive_types: BTreeMap<String, HiveType>,
    pub(crate) storage_options: StorageOptions,
}

impl InputOptions {
    /// The defaults: every column is read, and every file must have it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads only these columns, in this order. The others need not agree between the files. Each
    /// side of a join reads those that it has.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        InputOptions { columns: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Whether files may lack columns and struct fields, which are then null. It also widens
    /// integers to floats, and times to the finest unit. A value that this would change is an error.
    pub fn union_by_name(self, union_by_name: bool) -> Self {
        InputOptions { union_by_name, ..self }
    }

    /// Gives JSON Lines inputs the columns and types of this Parquet or Arrow file. By default they
    /// are inferred from all the lines.
    pub fn schema_file(self, path: impl AsRef<Path>) -> Self {
        InputOptions { schema_file: Some(path.as_ref().to_owned()), ..self }
    }

    /// Sets the types of Hive partition columns (`name=value` directories), which are otherwise
    /// inferred.
    pub fn hive_types(
        mut self,
        types: impl IntoIterator<Item = (impl Into<String>, HiveType)>,
    ) -> Self {
        self.hive_types.extend(types.into_iter().map(|(name, to)| (name.into(), to)));
        self
    }

    /// Sets how object stores are reached. A job uses them for its output too.
    pub fn storage_options(self, storage_options: StorageOptions) -> Self {
        InputOptions { storage_options, ..self }
    }
}

/// The caller's options, and what a job adds to them.
#[derive(Clone, Default)]
pub(crate) struct InputRules {
    pub(crate) options: InputOptions,
    /// Whether to infer Hive types as Spark does. Its hash depends on the type, so matching its
    /// partitions takes matching its types.
    pub(crate) infers_as_spark: bool,
    /// Whether the options cover two inputs, so that each may have only some of their columns.
    pub(crate) is_join_side: bool,
    /// The job's ranks. A long inspection stops if they fail, as they do on an interrupt.
    pub(crate) ranks: Option<Communicator>,
    pub(crate) storage: Arc<Storages>,
}
