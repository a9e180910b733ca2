//! The `gpushuffle` command, run as a user runs it.

mod bad_input;
mod limits;
mod output_directory;
mod parquet_types;
mod ranks;
mod results;
mod support;
mod tools;
