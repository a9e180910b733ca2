//! Tells the documents and scripts that people keep beside their data from the data itself.
//!
//! Only known names are skipped. Any other file may be data in a format that is not read, and
//! skipping that would lose rows.

use std::path::Path;

const ENDINGS: [&str; 19] = [
    "md", "markdown", "rst", "html", "pdf", "png", "jpg", "jpeg", "svg", "py", "ipynb", "sh",
    "sql", "yaml", "yml", "toml", "md5", "sha1", "sha256",
];
/// These count with no ending, or with `.txt`.
const STEMS: [&str; 9] = [
    "readme",
    "license",
    "licence",
    "copying",
    "notice",
    "changelog",
    "citation",
    "md5sums",
    "sha256sums",
];
const NAMES: [&str; 3] = ["thumbs.db", "desktop.ini", "citation.cff"];

pub(super) fn is_named_as_document(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    NAMES.contains(&&*name)
        || STEMS.contains(&name.strip_suffix(".txt").unwrap_or(&name))
        || name.rsplit_once('.').is_some_and(|(_, ending)| ENDINGS.contains(&ending))
}
