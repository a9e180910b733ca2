//! Looks up what an earlier job's manifest says of an input file: the types that its bytes and its path do not give.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use arrow_schema::{DataType, SchemaRef};

use crate::storage::{Storages, possible_outputs};
use crate::{Error, InputOptions, Manifest, Result};

pub(super) struct EarlierOutput {
    /// The schema of its files, if they are JSON Lines.
    pub(super) json_schema: Option<SchemaRef>,
    /// The columns that its directories give.
    pub(super) hive_types: HiveTypes,
    sizes: HashMap<PathBuf, u64>,
}

pub(super) type HiveTypes = HashMap<String, DataType>;

impl EarlierOutput {
    pub(super) fn of(manifest: &Manifest, directory: &Path) -> Self {
        let sizes = manifest.files.iter().map(|file| (directory.join(&file.name), file.bytes));
        let columns = manifest.layout().partition_by.into_iter();
        let hive_types =
            columns.filter_map(|column| Some((column.name.clone(), column.data_type()?)));
        EarlierOutput {
            json_schema: manifest.json_schema(),
            hive_types: hive_types.collect(),
            sizes: sizes.collect(),
        }
    }
}

/// The manifests that have been looked for, by directory.
pub(super) struct EarlierOutputs<'a> {
    storage: &'a Storages,
    found: HashMap<PathBuf, Option<EarlierOutput>>,
}

impl<'a> EarlierOutputs<'a> {
    pub(super) fn new(storage: &'a Storages) -> Self {
        EarlierOutputs { storage, found: HashMap::new() }
    }

    /// The output that lists a file, and the size that it lists. A manifest that cannot be read is ignored,
    /// since it may be another tool's. The listing has refused it if its directory is an input.
    pub(super) fn find(&mut self, file: &Path) -> Option<(&EarlierOutput, u64)> {
        let directory = possible_outputs(file).find(|&directory| {
            let read = || {
                Some(EarlierOutput::of(
                    &Manifest::read_unless_foreign(self.storage.of(directory).ok()?, directory)
                        .ok()??,
                    directory,
                ))
            };
            let output = self.found.entry(directory.to_owned()).or_insert_with(read);
            output.as_ref().is_some_and(|output| output.sizes.contains_key(file))
        })?;
        self.found[directory].as_ref().map(|output| (output, output.sizes[file]))
    }

    /// The type of each Hive column in the outputs that list these files. They must agree on it, unless the
    /// caller has given one.
    pub(super) fn hive_types<'p>(
        &mut self,
        files: impl Iterator<Item = &'p Path>,
        options: &InputOptions,
    ) -> Result<HiveTypes> {
        let mut types = HiveTypes::new();
        for file in files.filter(|file| possible_outputs(file).count() > 1) {
            for (name, stored) in self.find(file).iter().flat_map(|(output, _)| &output.hive_types)
            {
                let first = types.entry(name.clone()).or_insert_with(|| stored.clone());
                if first != stored && !options.hive_types.contains_key(name) {
                    let reason = format!(
                        "its directories give {name:?} as {stored}, and another input's as {first}: choose a type with --hive-types"
                    );
                    return Err(Error::Unreadable { path: file.to_owned(), reason });
                }
            }
        }
        Ok(types)
    }
}
