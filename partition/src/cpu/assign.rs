//! Computes the partition ids of a range of rows, by any scheme.

use std::ops::Range;

use super::buffers::{bit, elements};
use super::{hash, row_hash};
use crate::assignment::{Assignment, IdColumn};
use crate::backend::Plan;
use crate::table::unsigned;

/// Sets `ids` to the partitions of the table's rows from `skip` on. The table's first row is
/// element `before` of its column buffers.
///
/// # Safety
/// The columns that the assignment points to must be in host memory and have these rows.
pub(super) unsafe fn assign(
    plan: &Plan,
    assignment: &Assignment,
    before: usize,
    skip: usize,
    ids: &mut [u32],
) {
    let count = plan.partitions() as u32;
    // SAFETY: each callee reads `ids.len()` rows from row `skip` of the key or id columns, which
    // the caller guarantees are there.
    unsafe {
        match assignment {
            Assignment::Hash(keys) if keys.are_flat() => {
                hash::assign(keys, count, before + skip, ids)
            }
            Assignment::Hash(keys) => row_hash::assign(keys, count, before + skip, ids),
            Assignment::RoundRobin(first) => {
                let first = (first + skip as u32) % count;
                ids.iter_mut()
                    .zip((first..count).chain((0..count).cycle()))
                    .for_each(|(id, next)| *id = next);
            }
            Assignment::Column(column) => {
                let stored = stored_ids(column, skip..skip + ids.len());
                ids.iter_mut().zip(stored).for_each(|(id, stored)| *id = stored as u32);
            }
            Assignment::Runs(runs) => {
                let (mut rest, mut row) = (ids, skip);
                for run in &runs[runs.partition_point(|run| run.end <= skip)..] {
                    let of_run = rest.split_off_mut(..(run.end - row).min(rest.len()));
                    of_run.expect("it is cut to fit").fill(run.partition as u32);
                    row = run.end;
                    if rest.is_empty() {
                        break;
                    }
                }
            }
        }
    }
}

/// # Safety
/// The column must be in host memory, and have these rows.
pub(crate) unsafe fn first_invalid_id(column: &IdColumn, rows: Range<usize>) -> Option<usize> {
    // SAFETY: `row` is in `rows`, which the caller guarantees the column has, and the bitmap is
    // read only if there is one.
    let is_null = |row: usize| column.validity != 0 && !unsafe { bit(column.validity + row) };
    // SAFETY: the caller guarantees that the column has `rows`, and the iterator ends with this
    // call.
    let mut ids = rows.clone().zip(unsafe { stored_ids(column, rows) });
    ids.find(|&(row, id)| id >= column.limit || is_null(row)).map(|(row, _)| row)
}

/// # Safety
/// The column must be in host memory, have these rows, and outlive the iterator.
unsafe fn stored_ids(column: &IdColumn, rows: Range<usize>) -> impl Iterator<Item = usize> + use<> {
    let bytes = rows.start * column.width..rows.end * column.width;
    // SAFETY: `bytes` covers exactly `rows`, which the column has, and bytes need no alignment.
    unsafe { elements::<u8>(column.values, bytes) }.chunks_exact(column.width).map(unsigned)
}
