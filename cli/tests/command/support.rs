//! A scratch directory to run the command in, and files to feed it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchReader};
use arrow_ipc::reader::FileReader;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use arrow_select::concat::concat_batches;
use gpushuffle_files::{Manifest, StoredScheme};
use gpushuffle_testing::{devices, oracle};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;

pub const FLIGHTS: &[u8] = include_bytes!("../../../examples/flights.parquet");

/// The values of `--device` that this machine can run.
pub fn back_ends() -> Vec<&'static str> {
    devices().iter().map(|device| if device.is_cpu() { "cpu" } else { "cuda" }).collect()
}

/// A batch whose columns are all nullable.
pub fn table<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))
        .unwrap()
}

pub fn integers(column: &ArrayRef) -> Vec<Option<i64>> {
    let wide = arrow_cast::cast(column, &arrow_schema::DataType::Int64).unwrap();
    wide.as_primitive::<Int64Type>().iter().collect()
}

/// The rows of a table of numbers, sorted.
pub fn sorted_integers(batch: &RecordBatch) -> Vec<Vec<Option<i64>>> {
    let columns = Vec::from_iter(batch.columns().iter().map(integers));
    let row = |row| columns.iter().map(|column| column[row]).collect();
    let mut rows = Vec::from_iter((0..batch.num_rows()).map(row));
    rows.sort();
    rows
}

pub fn ipc_file(batches: &[RecordBatch], options: IpcWriteOptions) -> Vec<u8> {
    let mut writer =
        FileWriter::try_new_with_options(Vec::new(), &batches[0].schema(), options).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap()
}

pub fn ipc_stream(batches: &[RecordBatch], options: IpcWriteOptions) -> Vec<u8> {
    let mut writer =
        StreamWriter::try_new_with_options(Vec::new(), &batches[0].schema(), options).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap()
}

pub struct Scratch(TempDir);

impl Scratch {
    /// A new directory that holds `flights.parquet`.
    pub fn new() -> Self {
        let scratch = Scratch(tempfile::tempdir().unwrap());
        fs::write(scratch.path("flights.parquet"), FLIGHTS).unwrap();
        scratch
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// The command with these words as its arguments.
    pub fn command(&self, words: &str) -> Command {
        // Both a build and a bundle have the command one directory above the tests.
        let tests = std::env::current_exe().unwrap();
        let mut command = Command::new(tests.parent().unwrap().with_file_name("gpushuffle"));
        command.args(words.split_whitespace()).current_dir(&self.0).env_remove("RUST_BACKTRACE");
        // `auto` would leave inputs as small as these to the CPU.
        match back_ends().last() {
            Some(&"cuda") => command.env("GPUSHUFFLE_DEVICE", "cuda"),
            _ => command.env_remove("GPUSHUFFLE_DEVICE"),
        };
        command
    }

    /// Returns what the command printed.
    #[track_caller]
    pub fn succeeds(&self, words: &str) -> String {
        let output = self.command(words).output().unwrap();
        assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Checks that the command prints one line, which has `cause`, and changes no file.
    #[track_caller]
    pub fn fails(&self, words: &str, cause: &str) -> String {
        let before = self.contents("");
        let output = self.command(words).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{words}: {message}");
        assert!(message.starts_with("error: ") && message.lines().count() == 1, "{message}");
        assert!(message.contains(cause), "{words}: {message}");
        assert!(
            self.contents("") == before,
            "{words} left {:?}",
            self.contents("").iter().map(|f| &f.0)
        );
        message
    }

    /// Every path under a directory, in order, with the bytes of the files.
    pub fn contents(&self, directory: impl AsRef<Path>) -> Vec<(PathBuf, Vec<u8>)> {
        let mut contents = Vec::new();
        for entry in fs::read_dir(self.path(&directory)).unwrap() {
            let name = directory.as_ref().join(entry.unwrap().file_name());
            if !self.path(&name).is_symlink() && self.path(&name).is_dir() {
                contents.extend(self.contents(&name));
            }
            contents.push((name.clone(), fs::read(self.path(name)).unwrap_or_default()));
        }
        contents.sort();
        contents
    }

    pub fn names(&self, directory: &str) -> Vec<String> {
        let name =
            |(path, _): (PathBuf, _)| path.strip_prefix(directory).unwrap().display().to_string();
        self.contents(directory).into_iter().map(name).collect()
    }

    pub fn write_bytes(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn write_ipc(&self, name: &str, batch: &RecordBatch) {
        self.write_bytes(name, ipc_file(std::slice::from_ref(batch), Default::default()));
    }

    /// Writes Parquet.
    pub fn write(&self, name: &str, batch: &RecordBatch, row_group_rows: usize) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let properties =
            WriterProperties::builder().set_max_row_group_row_count(Some(row_group_rows));
        let file = File::create(self.path(name)).unwrap();
        let mut writer =
            ArrowWriter::try_new(file, batch.schema(), Some(properties.build())).unwrap();
        writer.write(batch).unwrap();
        writer.close().unwrap();
    }

    /// Reads a file with Arrow's own reader for the format that its name gives.
    pub fn read(&self, name: impl AsRef<Path>) -> RecordBatch {
        let file = File::open(self.path(&name)).unwrap();
        if name.as_ref().extension().is_some_and(|ending| ending == "arrow") {
            let reader = FileReader::try_new(file, None).unwrap();
            return concatenated(reader.schema(), reader);
        }
        let builder =
            ParquetRecordBatchReaderBuilder::try_new(file).unwrap().with_batch_size(1 << 16);
        let metadata = builder.schema().metadata().clone();
        let reader = builder.build().unwrap();
        let schema = reader.schema().as_ref().clone().with_metadata(metadata).into();
        concatenated(schema, reader)
    }

    /// The rows of all of a result's files.
    pub fn rows_of(&self, out: &str) -> RecordBatch {
        let files = Manifest::read(self.path(out)).unwrap().files;
        let parts =
            Vec::from_iter(files.iter().map(|file| self.read(format!("{out}/{}", file.name))));
        concat_batches(&parts[0].schema(), &parts).unwrap()
    }

    /// As `rows_of`, after checking the result with `gpushuffle verify`.
    #[track_caller]
    pub fn verified_rows(&self, out: &str) -> RecordBatch {
        self.succeeds(&format!("verify {out}"));
        self.rows_of(out)
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    /// Whether any rank has spilled, according to a `--stats-json` file.
    pub fn has_spilled(&self, stats: &str) -> bool {
        self.json(stats)["ranks"].as_array().unwrap().iter().any(|rank| {
            ["host", "disk"].iter().any(|tier| rank["tiers"][tier]["spilled_bytes"] != 0)
        })
    }

    /// The rows of all the inputs as the command reads them, by a shuffle into one Arrow file.
    #[track_caller]
    pub fn read_inputs(&self, inputs: &str) -> RecordBatch {
        self.succeeds(&format!(
            "shuffle {inputs} --round-robin --partitions 1 --format arrow --out all --overwrite"
        ));
        self.read("all/part.0.arrow")
    }

    /// Checks that row `i` of `input` is in file `i % count` of a result.
    #[track_caller]
    pub fn assert_round_robin(&self, out: &str, input: &RecordBatch, count: usize) {
        let files = Manifest::read(self.path(out)).unwrap().files;
        assert_eq!(files.len(), count);
        for (index, file) in files.iter().enumerate() {
            let rows = (index as u64..input.num_rows() as u64).step_by(count).collect();
            let path = format!("{out}/{}", file.name);
            oracle::assert_same(&self.read(&path), &oracle::select(input, rows), &path);
        }
    }

    /// Checks a result's manifest against its files, and its files against the oracle.
    #[track_caller]
    pub fn assert_shuffled(
        &self,
        out: &str,
        input: &[RecordBatch],
        keys: &[&str],
        seed: u32,
        count: usize,
    ) {
        let (schema, manifest) = (input[0].schema(), Manifest::read(self.path(out)).unwrap());
        let scheme =
            StoredScheme::Cudf { seed, keys: keys.iter().map(|k| k.to_string()).collect() };
        assert_eq!((&manifest.scheme, manifest.files.len()), (&scheme, count));
        let keys = Vec::from_iter(keys.iter().map(|key| schema.index_of(key).unwrap()));
        let expected = oracle::partitions(&schema, input, &keys, seed, count);
        for (file, expected) in manifest.files.iter().zip(expected) {
            let path = format!("{out}/{}", file.name);
            oracle::assert_same(&self.read(&path), &expected, &path);
            let bytes = fs::read(self.path(out).join(&file.name)).unwrap();
            assert_eq!((file.rows, file.bytes), (expected.num_rows() as u64, bytes.len() as u64));
            assert_eq!(
                file.checksum,
                format!("xxh64:{:016x}", xxhash_rust::xxh64::xxh64(&bytes, 0))
            );
        }
    }
}

/// Concatenates a reader's batches. A single batch is kept as it is, with its dictionaries.
fn concatenated(schema: arrow_schema::SchemaRef, reader: impl RecordBatchReader) -> RecordBatch {
    match &Vec::from_iter(reader.map(Result::unwrap))[..] {
        [only] => only.clone().with_schema(schema).unwrap(),
        batches => concat_batches(&schema, batches).unwrap(),
    }
}
