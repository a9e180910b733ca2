//! Prints results, and writes them to the files that flags such as `--stats-json` name.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;

use clap::ValueEnum;
use gpushuffle_files::Manifest;

use crate::Result;

/// An enum flag's value, as it is written on the command line.
pub fn flag_value(choice: impl ValueEnum) -> serde_json::Value {
    choice.to_possible_value().expect("none is skipped").get_name().into()
}

/// Prints a line to standard output. A closed pipe, as after `head`, is not an error.
pub fn print_line(line: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Checks a report's path before the work starts, so that a mistake wastes no time. An existing
/// file is replaced only if it begins with `first_byte`, as an earlier report does. The path may
/// be in the output directory `out`, which does not exist yet.
pub fn check_report_path(
    path: &Path,
    what: &str,
    first_byte: u8,
    out: Option<&Path>,
) -> Result<()> {
    crate::refuse_url(path)?;
    let (absolute, out) = (std::path::absolute(path)?, out.map(std::path::absolute).transpose()?);
    let is_data = |file: File| {
        BufReader::new(file)
            .bytes()
            .next()
            .is_some_and(|byte| byte.is_ok_and(|byte| byte != first_byte))
    };
    let is_directory = |parent: &Path| parent.is_dir() || Some(parent) == out.as_deref();
    let reason = if path.is_dir() || !absolute.parent().is_some_and(is_directory) {
        "it is not a file in a directory that exists"
    } else if out.is_some_and(|out| absolute == out.join(Manifest::FILE_NAME))
        || (path.is_file() && File::open(path).is_ok_and(is_data))
    {
        "it would overwrite a file that is not an earlier report"
    } else {
        return Ok(());
    };
    Err(format!("cannot write {what} to {}: {reason}", path.display()).into())
}

pub fn write_report(path: &Path, text: String) -> Result<()> {
    std::fs::write(path, text)
        .map_err(|error| format!("cannot write {}: {error}", path.display()).into())
}
