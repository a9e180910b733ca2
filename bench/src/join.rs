//! Times an inner join of two tables on one device.

use arrow_array::Int64Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use gpushuffle::{Context, Partitioning, Table};
use gpushuffle_cli_common::Result;
use gpushuffle_ops::{Join, JoinKind, JoinRule};
use serde_json::json;

use crate::measure::{Bench, on_same_stream};
use crate::workloads::int64_batch;

const ROWS: usize = 100_000_000;
const MATCHING_PERCENT: usize = 30;
const PARTITIONS: usize = 64;
const RUNS: usize = 7;

pub fn run(bench: &Bench, checks: bool) -> Result<()> {
    let rows = ROWS / bench.shrink;
    let (matching, rng) = (rows * MATCHING_PERCENT / 100, &mut fastrand::Rng::with_seed(0));
    let mut keys = Vec::from_iter(0..rows as i64);
    rng.shuffle(&mut keys);
    keys[matching..].iter_mut().for_each(|key| *key += rows as i64);
    rng.shuffle(&mut keys);

    // The input has a context of its own, so that it does not count as the join's memory.
    let input = Context::new(bench.chosen.device.clone())?;
    let (ids, keys) = (Int64Array::from_iter_values(0..rows as i64), Int64Array::from(keys));
    let table = |keys: &Int64Array| {
        Table::from_batch(&input, &int64_batch([("key", keys.clone()), ("id", ids.clone())]))
    };
    let (left, right) = (table(&ids)?, table(&keys)?);
    let context = on_same_stream(&input).build()?;
    let rule = JoinRule::new(JoinKind::Inner, Partitioning::hash(["key"], PARTITIONS));
    let join = |visit: &mut dyn FnMut(&Table) -> Result<()>| -> Result<()> {
        let join = Join::new(&context, left.schema().clone(), right.schema().clone(), &rule)?;
        join.insert_left(&left)?;
        join.insert_right(&right)?;
        join.finish_inserting()?;
        let mut found = 0;
        while let Some((_, piece)) = join.results().extract_any_piece::<Table>(usize::MAX)? {
            found += piece.num_rows();
            visit(&piece)?;
        }
        (found == matching)
            .then_some(())
            .ok_or_else(|| format!("the join gave {found} rows, not {matching}").into())
    };
    if checks {
        let mut is_seen = vec![false; rows];
        join(&mut |piece| {
            let piece = piece.to_batch()?;
            let [found, left, right] =
                [0, 1, 2].map(|at| piece.column(at).as_primitive::<Int64Type>().values());
            let mut is_correct = |(&key, &row): (&i64, &i64)| {
                keys.values().get(row as usize) == Some(&key)
                    && !std::mem::replace(&mut is_seen[row as usize], true)
            };
            (found == left && found.iter().zip(right).all(&mut is_correct))
                .then_some(())
                .ok_or("the join gave wrong rows".into())
        })?;
    }
    let labels = json!({"op": "inner_join", "workload": "merge"});
    bench.time(&context, labels, left.num_bytes() + right.num_bytes(), RUNS, || {
        join(&mut |_| Ok(()))
    })
}
