//! Runs jobs from files to files, and the `gpushuffle` command.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use gpushuffle_files::operations::Operation;
use gpushuffle_files::{
    Compression, FileDistinct, FileGroupBy, FileJob, FileJoin, FileShuffle, Format, HiveType,
    Manifest,
};
use pyo3::prelude::*;

use crate::calls::{abandonable, cancellable};
use crate::communicator::Communicator;
use crate::context::Context;
use crate::error::{Result, choose};
use crate::join_rule::JoinRule;
use crate::operation::parse_aggregates;
use crate::partitioning::Partitioning;

/// A job's ranks, output directory and format. Each job returns its manifest as JSON. Ctrl-C makes
/// the rank leave the job.
#[pyclass(frozen)]
pub struct Output {
    ranks: Py<Communicator>,
    out: PathBuf,
    format: Format,
    compression: Option<Compression>,
    overwrite: bool,
    hive_types: BTreeMap<String, HiveType>,
}

impl Output {
    fn run<T: Operation>(&self, py: Python<'_>, job: FileJob<T>) -> Result<String> {
        let job =
            job.format(self.format).overwrite(self.overwrite).hive_types(self.hive_types.clone());
        let job = self.compression.into_iter().fold(job, FileJob::compression);
        let ranks = &self.ranks.get().0;
        cancellable(py, || ranks.leave(), || Ok(json_of(&job.run_across(ranks)?.manifest)))
    }
}

#[pymethods]
impl Output {
    #[new]
    fn new(
        ranks: Py<Communicator>,
        out: PathBuf,
        format: &str,
        compression: Option<&str>,
        overwrite: bool,
        hive_types: BTreeMap<String, String>,
    ) -> Result<Self> {
        let compression = compression.map(compression_of).transpose()?;
        let format =
            choose("format", format, &[("parquet", Format::Parquet), ("arrow", Format::Arrow)])?;
        let hive_types = hive_types_of(hive_types)?;
        Ok(Output { ranks, out, format, compression, overwrite, hive_types })
    }

    fn shuffle(&self, py: Python<'_>, inputs: Vec<PathBuf>, rule: &Partitioning) -> Result<String> {
        self.run(py, FileShuffle::new(inputs, &self.out, rule.0.clone()))
    }

    fn join(
        &self,
        py: Python<'_>,
        left: Vec<PathBuf>,
        right: Vec<PathBuf>,
        rule: &Partitioning,
        options: &JoinRule,
    ) -> Result<String> {
        let job = FileJoin::new(left, right, &self.out, options.how, rule.0.clone())
            .nulls_match(options.nulls_match)
            .suffix(&options.suffix)
            .broadcast(options.broadcast);
        self.run(py, options.right_on.clone().into_iter().fold(job, FileJoin::right_on))
    }

    fn group_by(
        &self,
        py: Python<'_>,
        inputs: Vec<PathBuf>,
        rule: &Partitioning,
        aggregates: Vec<String>,
    ) -> Result<String> {
        let aggregates = parse_aggregates(&aggregates)?;
        self.run(py, FileGroupBy::new(inputs, &self.out, rule.0.clone(), aggregates))
    }

    fn distinct(
        &self,
        py: Python<'_>,
        inputs: Vec<PathBuf>,
        rule: &Partitioning,
        keep: &str,
        duplicates: bool,
    ) -> Result<String> {
        let job = FileDistinct::new(inputs, &self.out, rule.0.clone());
        self.run(py, job.keep(keep.parse()?).duplicates(duplicates))
    }
}

pub fn hive_types_of(words: BTreeMap<String, String>) -> Result<BTreeMap<String, HiveType>> {
    words.into_iter().map(|(name, word)| Ok((name, word.parse()?))).collect()
}

pub fn compression_of(word: &str) -> Result<Compression> {
    use Compression::*;
    choose("compression", word, &[("snappy", Snappy), ("zstd", Zstd), ("lz4", Lz4), ("none", None)])
}

/// Verifying only reads, so after Ctrl-C it can safely go on in the background.
#[pyfunction]
pub fn verify(py: Python<'_>, directory: PathBuf, context: &Context) -> Result<String> {
    let context = context.0.clone();
    abandonable(py, move || Ok(json_of(&gpushuffle_files::verify(directory, &context)?)))
}

fn json_of(manifest: &Manifest) -> String {
    serde_json::to_string(manifest).expect("a manifest is JSON")
}

#[pyfunction]
pub fn run_command(py: Python<'_>, program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| gpushuffle_cli::internal::main(&program, &arguments))
}
