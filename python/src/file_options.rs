//! The options for reading and writing files, as Python passes them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpushuffle::memory::Size;
use gpushuffle_files::operations::Operation;
use gpushuffle_files::{Compression, FileJob, Format, InputOptions, Layout};
use pyo3::prelude::*;

use crate::error::{Error, Result, choose};

/// A dictionary of the options for reading files.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct InputArguments {
    columns: Option<Vec<String>>,
    union_by_name: bool,
    schema: Option<PathBuf>,
    hive_types: BTreeMap<String, String>,
    storage_options: BTreeMap<String, String>,
}

impl InputArguments {
    pub fn parse(self) -> Result<InputOptions> {
        let types = self.hive_types.into_iter().map(|(name, word)| Ok((name, word.parse()?)));
        let options = InputOptions::new()
            .union_by_name(self.union_by_name)
            .storage_options(self.storage_options.into_iter().collect())
            .hive_types(types.collect::<Result<Vec<_>>>()?);
        let options = self.columns.into_iter().fold(options, InputOptions::columns);
        Ok(self.schema.into_iter().fold(options, InputOptions::schema_file))
    }
}

/// A dictionary of the options for writing files.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct OutputArguments {
    format: String,
    compression: Option<String>,
    compression_level: Option<i32>,
    max_file_size: Option<String>,
    row_group_size: Option<usize>,
    partition_by: Vec<String>,
    layout: String,
    overwrite: bool,
}

impl OutputArguments {
    pub fn apply<T: Operation>(&self, job: FileJob<T>) -> Result<FileJob<T>> {
        let formats =
            [("parquet", Format::Parquet), ("arrow", Format::Arrow), ("jsonl", Format::JsonLines)];
        let layouts = [("plain", Layout::Plain), ("spark", Layout::Spark)];
        let mut job = job
            .format(choose("format", &self.format, &formats)?)
            .layout(choose("layout", &self.layout, &layouts)?)
            .partition_by(&self.partition_by)
            .overwrite(self.overwrite);
        if let Some(word) = &self.compression {
            job = job.compression(compression_of(word)?);
        }
        if let Some(text) = &self.max_file_size {
            let Ok(Size::Bytes(bytes)) = text.parse() else {
                let expected = "a number of bytes, or a size such as \"512MB\"";
                return Err(Error::invalid(format!("max_file_size is {expected}, not {text:?}")));
            };
            job = job.max_file_size(bytes as u64);
        }
        job = self.compression_level.into_iter().fold(job, FileJob::compression_level);
        Ok(self.row_group_size.into_iter().fold(job, FileJob::row_group_size))
    }
}

pub fn compression_of(word: &str) -> Result<Compression> {
    use Compression::*;
    choose("compression", word, &[("snappy", Snappy), ("zstd", Zstd), ("lz4", Lz4), ("none", None)])
}
