//! Recognises Delta Lake, Iceberg and Hudi tables. Only their logs say which files are live, so
//! reading all the files would give wrong rows.

use std::path::Path;

use super::{Storage, is_object_url};
use crate::{Error, Result};

/// Refuses a directory that is the root of such a table, or one of its partitions.
pub(super) fn refuse_table_format(storage: &dyn Storage, directory: &Path) -> Result<()> {
    let Ok(real) = storage.real_path(directory) else { return Ok(()) };
    for ancestor in real.ancestors() {
        if let Some(format) = format_of(storage, ancestor) {
            return Err(Error::TableFormat { path: directory.to_owned(), format });
        }
        let name = ancestor.file_name().unwrap_or_default();
        // A bucket has no parent, though its URL seems to.
        let is_table = |parent: &Path| {
            is_object_url(parent) == is_object_url(ancestor) && is_iceberg(storage, parent)
        };
        let is_iceberg_data = name == "data" && ancestor.parent().is_some_and(is_table);
        if !name.as_encoded_bytes().contains(&b'=') && !is_iceberg_data {
            break;
        }
    }
    Ok(())
}

fn format_of(storage: &dyn Storage, directory: &Path) -> Option<&'static str> {
    let has = |name: &str| storage.exists(&directory.join(name));
    if has("_delta_log") {
        Some("Delta Lake")
    } else if has(".hoodie") || has(".hoodie_partition_metadata") {
        Some("Hudi")
    } else {
        is_iceberg(storage, directory).then_some("Iceberg")
    }
}

fn is_iceberg(storage: &dyn Storage, directory: &Path) -> bool {
    let mut entries = storage.names_in(&directory.join("metadata")).into_iter().flatten();
    entries.any(|entry| entry.to_string_lossy().contains(".metadata.json"))
}
