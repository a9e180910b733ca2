//! Recognises Delta Lake, Iceberg and Hudi tables. Only their logs say which files are live, so
//! reading all the files would give wrong rows.

use std::path::Path;

use crate::{Error, Result};

/// Refuses a directory that is the root of such a table, or one of its partitions.
pub(super) fn refuse_table_format(directory: &Path) -> Result<()> {
    let Ok(real) = directory.canonicalize() else { return Ok(()) };
    for ancestor in real.ancestors() {
        if let Some(format) = format_of(ancestor) {
            return Err(Error::TableFormat { path: directory.to_owned(), format });
        }
        let name = ancestor.file_name().unwrap_or_default();
        let is_iceberg_data = name == "data" && ancestor.parent().is_some_and(is_iceberg);
        if !name.as_encoded_bytes().contains(&b'=') && !is_iceberg_data {
            break;
        }
    }
    Ok(())
}

fn format_of(directory: &Path) -> Option<&'static str> {
    let has = |name: &str| directory.join(name).exists();
    if has("_delta_log") {
        Some("Delta Lake")
    } else if has(".hoodie") || has(".hoodie_partition_metadata") {
        Some("Hudi")
    } else {
        is_iceberg(directory).then_some("Iceberg")
    }
}

fn is_iceberg(directory: &Path) -> bool {
    let mut entries = directory.join("metadata").read_dir().into_iter().flatten().flatten();
    entries.any(|entry| entry.file_name().to_string_lossy().contains(".metadata.json"))
}
