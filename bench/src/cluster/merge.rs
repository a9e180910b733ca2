//! `gpushuffle bench merge`: an inner join of two tables, of which every rank has a chunk.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use clap::Args;
use gpushuffle::{Communicator, Context, Partitioning, Table};
use gpushuffle_cli_common::Result;
use gpushuffle_ops::{Broadcast, Join, JoinKind, JoinRule};
use serde_json::{Value, json};

use super::{Benchmark, Flags, check_fits};
use crate::check::max_piece_bytes;
use crate::workloads::int64_batch;

/// A hash table of this many rows fits in a large GPU's L2 cache.
const ROWS_PER_PARTITION: usize = 1_562_500;
/// The bytes of one row of each table, together.
const BYTES_PER_ROW: usize = 32;
/// Each payload is its key with other bits flipped, so a row of the result shows whether it is right.
const PAYLOAD_MASKS: [i64; 2] = [0x5555_5555_5555, 0x3333_3333_3333];

#[derive(Args)]
pub struct Options {
    /// The rows of each table on each rank
    #[arg(long, short, value_name = "ROWS", default_value = "1_000_000", value_parser = rows)]
    chunk_size: usize,
    /// The share of the other table's rows that match a row of the build table
    #[arg(long, value_name = "FRACTION", default_value = "0.3", value_parser = fraction)]
    frac_match: f64,
    /// Copy the whole build table to every rank
    #[arg(long, conflicts_with = "shuffle_join")]
    broadcast_join: bool,
    /// Shuffle both tables, which is the default
    #[arg(long)]
    shuffle_join: bool,
    /// The partition count [default: one for each 1.56 million rows, and as many on every rank]
    #[arg(long, value_name = "N")]
    partitions: Option<usize>,
    #[command(flatten)]
    flags: Flags,
}

/// Generates each rank's keys. A rank's build keys are one range of consecutive integers.
#[derive(Clone, Copy)]
struct KeyGenerator {
    ranks: usize,
    /// The rows of each table on each rank.
    rows: usize,
    /// How many of the other table's rows on each rank have a match.
    matching: usize,
}

struct Merge<'a> {
    options: &'a Options,
    keys: KeyGenerator,
    partitions: usize,
    build: Table,
    other: Table,
}

pub fn run(options: &Options) -> Result<()> {
    super::run(&options.flags, |ranks, input| Merge::new(options, ranks, input))
}

impl KeyGenerator {
    fn build(self, rank: usize) -> Vec<i64> {
        (rank * self.rows..(rank + 1) * self.rows).map(|key| key as i64).collect()
    }

    /// The keys of the other table that have a match. They are distinct, and are spread evenly over
    /// the ranks' ranges of build keys, and within each range.
    fn matches(self, rank: usize) -> impl Iterator<Item = i64> {
        (rank * self.matching..(rank + 1) * self.matching).map(move |turn| {
            let (range, index) = (turn % self.ranks, turn / self.ranks);
            (range * self.rows + index * self.rows / self.matching) as i64
        })
    }

    fn other(self, rank: usize) -> Vec<i64> {
        let beyond = (self.ranks + rank) * self.rows;
        let misses = (beyond + self.matching..beyond + self.rows).map(|key| key as i64);
        let mut keys = Vec::from_iter(self.matches(rank).chain(misses));
        fastrand::Rng::with_seed(rank as u64).shuffle(&mut keys);
        keys
    }
}

impl<'a> Merge<'a> {
    fn new(options: &'a Options, ranks: &Communicator, input: &Context) -> Result<Self> {
        let (rows, rank) = (options.chunk_size, ranks.rank().index());
        check_fits(input, BYTES_PER_ROW * rows)?;
        let matching = (rows as f64 * options.frac_match).round() as usize;
        let keys = KeyGenerator { ranks: ranks.size(), rows, matching };
        let table = |keys: Vec<i64>, mask: i64| {
            let payload = Vec::from_iter(keys.iter().map(|key| key ^ mask)).into();
            Table::from_batch(input, &int64_batch([("key", keys.into()), ("payload", payload)]))
        };
        Ok(Merge {
            options,
            keys,
            partitions: options
                .partitions
                .unwrap_or(rows.div_ceil(ROWS_PER_PARTITION) * keys.ranks),
            build: table(keys.build(rank), PAYLOAD_MASKS[0])?,
            other: table(keys.other(rank), PAYLOAD_MASKS[1])?,
        })
    }

    fn join(
        &self,
        ranks: &Communicator,
        mut visit: impl FnMut(&Table) -> Result<()>,
    ) -> Result<usize> {
        let rule = JoinRule::new(JoinKind::Inner, Partitioning::hash(["key"], self.partitions));
        let rule = rule.with_broadcast(match self.options.broadcast_join {
            true => Broadcast::Left,
            false => Broadcast::Never,
        });
        let [build, other] = [&self.build, &self.other].map(|table| table.schema().clone());
        let (join, mut rows) = (Join::across(ranks, 0, build, other, &rule)?, 0);
        join.insert_left(&self.build)?;
        join.insert_right(&self.other)?;
        join.finish_inserting()?;
        while let Some((_, piece)) =
            join.results().extract_any_piece::<Table>(max_piece_bytes(ranks))?
        {
            rows += piece.num_rows();
            visit(&piece)?;
        }
        Ok(rows)
    }
}

impl Benchmark for Merge<'_> {
    const NAME: &'static str = "merge";

    fn settings(&self) -> Value {
        json!({
            "chunk_size": self.keys.rows,
            "frac_match": self.options.frac_match,
            "join": if self.options.broadcast_join { "broadcast" } else { "shuffle" },
            "partitions": self.partitions,
        })
    }

    fn input_bytes(&self) -> usize {
        BYTES_PER_ROW * self.keys.rows
    }

    fn check(&self, ranks: &Communicator) -> Result<()> {
        let hash = |key: i64| xxhash_rust::xxh64::xxh64(&key.to_le_bytes(), 0);
        // The hashes of the expected keys minus those of the keys found sum to zero over all ranks.
        let mut balance =
            self.keys.matches(ranks.rank().index()).map(hash).fold(0, u64::wrapping_add);
        let mut has_correct_payloads = true;
        self.join(ranks, |piece| {
            let piece = piece.to_batch()?;
            let [keys, build, other] =
                [0, 1, 2].map(|at| piece.column(at).as_primitive::<Int64Type>().values());
            for ((key, build), other) in keys.iter().zip(build).zip(other) {
                has_correct_payloads &= [key ^ build, key ^ other] == PAYLOAD_MASKS;
                balance = balance.wrapping_sub(hash(*key));
            }
            Ok(())
        })?;
        let all = ranks.all_gather(&balance.to_le_bytes())?;
        let all = all.iter().map(|bytes| u64::from_le_bytes(bytes.as_chunks().0[0]));
        match has_correct_payloads && all.fold(0, u64::wrapping_add) == 0 {
            true => Ok(()),
            false => Err("the merge gave wrong rows".into()),
        }
    }

    fn run(&self, ranks: &Communicator) -> Result<usize> {
        self.join(ranks, |_| Ok(()))
    }

    fn expected_rows(&self) -> usize {
        self.keys.matching * self.keys.ranks
    }
}

/// Parses a row count, whose digits may be grouped by underscores.
fn rows(text: &str) -> Result<usize, String> {
    let rows = text.replace('_', "").parse::<u32>().ok().filter(|&rows| rows > 0);
    rows.map(|rows| rows as usize).ok_or(format!("it must be from 1 to {}", u32::MAX))
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("it must be from 0 to 1")
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn each_ranks_matches_are_spread_evenly_over_all_ranges() {
        for (ranks, rows, matching) in [(1, 10, 3), (3, 100, 30), (4, 7, 7), (3, 5, 0), (5, 9, 2)] {
            let (keys, mut seen) = (KeyGenerator { ranks, rows, matching }, HashSet::new());
            for other in (0..ranks).map(|rank| keys.other(rank)) {
                let in_range = |at| keys.build(at).iter().filter(|key| other.contains(key)).count();
                let counts = Vec::from_iter((0..ranks).map(in_range));
                assert_eq!((other.len(), counts.iter().sum()), (rows, matching));
                assert!(counts.iter().all(|count| count.abs_diff(matching / ranks) <= 1));
                assert!(other.into_iter().all(|key| seen.insert(key)));
            }
        }
    }
}
