//! The `gpushuffle` command, run as a user runs it.

mod bad_input;
mod benchmarks;
mod collections;
mod data_sets;
mod dictionaries;
mod failures;
mod groups;
mod ipc_input;
mod joins;
mod known_answers;
mod limits;
mod operator_options;
mod output_directory;
mod parquet_encoding;
mod parquet_pipeline;
mod parquet_quirks;
mod parquet_types;
mod ranks;
mod resident_size;
mod results;
mod schemes;
mod support;
mod table_directories;
mod tools;
mod unification;
mod verify;
