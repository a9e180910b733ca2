//! `gpushuffle bench shuffle`: shuffles batches of two int64 columns, divided among the ranks.

use arrow_array::{Int64Array, RecordBatch};
use arrow_schema::SchemaRef;
use clap::Args;
use gpushuffle::memory::Size;
use gpushuffle::{Communicator, Context, Partitioning, Shuffler, Table};
use gpushuffle_cli_common::Result;
use serde_json::{Value, json};

use super::{Benchmark, Flags, check_fits};
use crate::check::{RowHashes, check_partitions, expected, max_piece_bytes, upload_all};
use crate::workloads::int64_batch;

const ROW_BYTES: usize = 16;

#[derive(Args)]
pub struct Options {
    /// The input batches, over all ranks
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    in_parts: u32,
    /// The bytes in each input batch
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = batch_bytes)]
    partition_size: usize,
    /// The partition count [default: that of --in-parts]
    #[arg(long, value_name = "N")]
    partitions: Option<usize>,
    #[command(flatten)]
    flags: Flags,
}

struct Shuffle {
    in_parts: usize,
    /// The rows of each batch.
    rows: usize,
    partitioning: Partitioning,
    schema: SchemaRef,
    tables: Vec<Table>,
    row_hashes: Vec<RowHashes>,
}

pub fn run(options: &Options) -> Result<()> {
    super::run(&options.flags, |ranks, input| Shuffle::new(options, ranks, input))
}

impl Shuffle {
    fn new(options: &Options, ranks: &Communicator, input: &Context) -> Result<Self> {
        let (in_parts, rows) = (options.in_parts as usize, options.partition_size / ROW_BYTES);
        let first_of = |rank: usize| in_parts * rank / ranks.size();
        let local_parts = first_of(ranks.rank().index())..first_of(ranks.rank().index() + 1);
        check_fits(input, local_parts.len().saturating_mul(options.partition_size))?;
        let (tables, row_hashes) = upload_all(input, local_parts.map(|part| batch(part, rows)))?;
        let partitioning = Partitioning::hash(["key"], options.partitions.unwrap_or(in_parts));
        let schema = batch(0, 0).schema();
        Ok(Shuffle { in_parts, rows, partitioning, schema, tables, row_hashes })
    }

    fn insert_all(&self, ranks: &Communicator) -> Result<Shuffler> {
        let shuffler = Shuffler::across(ranks, 0, self.schema.clone(), &self.partitioning)?;
        self.tables.iter().try_for_each(|table| shuffler.insert(table))?;
        shuffler.finish_inserting()?;
        shuffler.wait(std::time::Duration::MAX)?;
        Ok(shuffler)
    }
}

impl Benchmark for Shuffle {
    const NAME: &'static str = "shuffle";

    fn settings(&self) -> Value {
        json!({
            "in_parts": self.in_parts,
            "partition_size_bytes": self.rows * ROW_BYTES,
            "partitions": self.partitioning.partitions(),
        })
    }

    fn input_bytes(&self) -> usize {
        self.tables.len() * self.rows * ROW_BYTES
    }

    fn check(&self, ranks: &Communicator) -> Result<()> {
        let shuffler = self.insert_all(ranks)?;
        check_partitions(
            ranks,
            &shuffler,
            expected(&self.row_hashes, self.partitioning.partitions()),
        )
    }

    fn run(&self, ranks: &Communicator) -> Result<usize> {
        let (shuffler, max_bytes, mut rows) = (self.insert_all(ranks)?, max_piece_bytes(ranks), 0);
        for id in shuffler.partitions() {
            while let Some(piece) = shuffler.extract_piece::<Table>(id, max_bytes)? {
                rows += piece.num_rows();
            }
        }
        Ok(rows)
    }

    fn expected_rows(&self) -> usize {
        self.in_parts * self.rows
    }
}

fn batch(part: usize, rows: usize) -> RecordBatch {
    let mut rng = fastrand::Rng::with_seed(part as u64).fork();
    let mut random = || Int64Array::from_iter_values((0..rows).map(|_| rng.i64(..)));
    int64_batch([("key", random()), ("payload", random())])
}

fn batch_bytes(text: &str) -> Result<usize> {
    match text.parse()? {
        Size::Bytes(bytes) if bytes >= ROW_BYTES => Ok(bytes),
        _ => Err(format!("it must be a number of bytes, and at least {ROW_BYTES}").into()),
    }
}
