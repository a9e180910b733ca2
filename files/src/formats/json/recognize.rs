//! Decides from a file's name and first bytes whether it is JSON Lines, which has no magic number.

use std::path::Path;

use super::chunks::BYTE_ORDER_MARK;
use crate::{Error, Result};

const JSON_ENDINGS: [&str; 5] = ["json", "jsonl", "ndjson", "jsonlines", "ldjson"];
const BINARY_ENDINGS: [&str; 7] = ["parquet", "parq", "pq", "arrow", "arrows", "feather", "ipc"];
const COMPRESSED_ENDINGS: [&str; 4] = ["gz", "gzip", "zst", "zstd"];

/// Whether the name has one of `endings`, perhaps before that of a codec.
fn is_named(path: &Path, endings: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let parts = Vec::from_iter(name.split('.').skip(1));
    let last = parts.iter().rfind(|part| !COMPRESSED_ENDINGS.contains(part));
    last.is_some_and(|last| endings.contains(last))
}

/// What to add to the error for a file in no known format, if its name says that it is CSV.
pub(crate) fn advice_for_csv(path: &Path) -> &'static str {
    match is_named(path, &["csv", "tsv"]) {
        true => {
            ". CSV does not say its types: read it in Python, as with gpushuffle.shuffle_files(pyarrow.csv.open_csv(IN), OUT, KEY, partitions=N)"
        }
        false => "",
    }
}

/// Fails with the cause unless `start`, the first bytes after decompression, may be JSON Lines.
pub(super) fn check_start(path: &Path, start: &[u8]) -> Result<()> {
    let unreadable = |reason: &str| Error::Unreadable { path: path.into(), reason: reason.into() };
    let unsupported = |codec: &str| {
        unreadable(&format!("it is compressed with {codec}, and only gzip and Zstandard are read"))
    };
    let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start).trim_ascii_start();
    let (is_json, is_binary) = (is_named(path, &JSON_ENDINGS), is_named(path, &BINARY_ENDINGS));
    match text {
        // A failed download often leaves the server's error under the name that was asked for.
        [b'{' | b'[', ..] if is_binary => {
            Err(unreadable("it holds JSON, and its name says Parquet or Arrow"))
        }
        _ if is_binary || !advice_for_csv(path).is_empty() => {
            Err(Error::UnknownFormat { path: path.into() })
        }
        [0xff, 0xfe, ..]
        | [0xfe, 0xff, ..]
        | [0, 0, 0xfe, 0xff, ..]
        | [b'{' | b'[', 0, ..]
        | [0, b'{' | b'[', ..]
        | [0, 0, 0, b'{' | b'[', ..] => {
            Err(unreadable("it is UTF-16 or UTF-32 text, and JSON Lines must be UTF-8"))
        }
        [b'{', ..] => Ok(()),
        [b'[', ..] => Err(unreadable(
            "it starts a JSON array, and JSON Lines has one object on each line: convert it with jq -c '.[]'",
        )),
        [b'B', b'Z', b'h', ..] => Err(unsupported("bzip2")),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Err(unsupported("xz")),
        [0x04, 0x22, 0x4d, 0x18, ..] => Err(unsupported("LZ4")),
        [b'P', b'K', 3, 4, ..] if is_json || is_named(path, &["zip"]) => Err(unsupported("zip")),
        // The scanner says what is wrong with the line.
        _ if is_json => Ok(()),
        _ => Err(Error::UnknownFormat { path: path.into() }),
    }
}
