//! Checks partitions by a digest of their rows in order, without using the library's hash code.

use arrow_array::{Array, ArrayRef, RecordBatch};
use gpushuffle::{Communicator, Context, Shuffler, Table};
use gpushuffle_cli_common::Result;
use rayon::prelude::*;

const MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;
const ROWS_PER_TASK: usize = 1 << 20;

/// Each row's key hash and digest, from which an input batch's partitions can be predicted.
pub struct RowHashes(Vec<(u32, u64)>);

/// A digest of a sequence of rows, which changes if their order does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    rows: u32,
    value: u64,
}

impl Digest {
    pub fn of(batch: &RecordBatch) -> Self {
        let digest = |slice| row_digests(&slice).into_iter().fold(Digest::default(), Digest::push);
        slices(batch).map(digest).reduce(Digest::default, Digest::join)
    }

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.rows) << 64 | u128::from(self.value)).to_le_bytes()
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let both = u128::from_le_bytes(bytes);
        Digest { rows: (both >> 64) as u32, value: both as u64 }
    }

    fn push(self, row: u64) -> Self {
        Digest { rows: self.rows + 1, value: self.value.wrapping_mul(MULTIPLIER).wrapping_add(row) }
    }

    pub fn join(self, later: Digest) -> Self {
        let shifted = self.value.wrapping_mul(MULTIPLIER.wrapping_pow(later.rows));
        Digest { rows: self.rows + later.rows, value: shifted.wrapping_add(later.value) }
    }
}

impl RowHashes {
    pub fn of(batch: &RecordBatch) -> Self {
        let of_slice = |slice: RecordBatch| {
            let mut hashes = Vec::with_capacity(slice.num_rows());
            for_each_value(slice.column(0), |_, mut key| {
                hashes.push(murmur3::murmur3_32(&mut key, 0).expect("reading a slice"));
            });
            hashes.into_iter().zip(row_digests(&slice))
        };
        RowHashes(slices(batch).flat_map_iter(of_slice).collect())
    }
}

/// Copies batches to the device one at a time, and keeps their hashes for the check.
pub fn upload_all(
    context: &Context,
    batches: impl Iterator<Item = RecordBatch>,
) -> Result<(Vec<Table>, Vec<RowHashes>)> {
    batches.map(|batch| Ok((Table::from_batch(context, &batch)?, RowHashes::of(&batch)))).collect()
}

/// The digest that each partition of these batches must have.
pub fn expected(batches: &[RowHashes], partitions: usize) -> Vec<Digest> {
    let empty = || vec![Digest::default(); partitions];
    let of_rows = |rows: &[(u32, u64)]| {
        let mut digests = empty();
        for &(hash, row) in rows {
            let digest = &mut digests[(hash % partitions as u32) as usize];
            *digest = digest.push(row);
        }
        digests
    };
    let join = |earlier: Vec<Digest>, later| {
        earlier.into_iter().zip(later).map(|(a, b)| a.join(b)).collect()
    };
    batches
        .par_iter()
        .flat_map(|batch| batch.0.par_chunks(ROWS_PER_TASK))
        .map(of_rows)
        .reduce(empty, join)
}

/// The size of the pieces to extract: an eighth of the device's capacity.
pub fn max_piece_bytes(ranks: &Communicator) -> usize {
    ranks.context().device_capacity().map_or(usize::MAX, |bytes| bytes / 8)
}

/// Compares this rank's partitions with the digests of all ranks' input.
pub fn check_partitions(
    ranks: &Communicator,
    shuffler: &Shuffler,
    own_input: Vec<Digest>,
) -> Result<()> {
    let inputs =
        ranks.all_gather(&Vec::from_iter(own_input.into_iter().flat_map(Digest::to_bytes)))?;
    for id in shuffler.partitions() {
        let mut found = Digest::default();
        while let Some(piece) = shuffler.extract_piece::<RecordBatch>(id, max_piece_bytes(ranks))? {
            found = found.join(Digest::of(&piece));
        }
        let shares = inputs.iter().map(|input| Digest::from_bytes(input.as_chunks().0[id.index()]));
        if found != shares.fold(Digest::default(), Digest::join) {
            return Err(format!("partition {id} has wrong rows").into());
        }
    }
    Ok(())
}

fn slices(batch: &RecordBatch) -> impl IndexedParallelIterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    (0..rows)
        .into_par_iter()
        .step_by(ROWS_PER_TASK)
        .map(move |first| batch.slice(first, ROWS_PER_TASK.min(rows - first)))
}

fn row_digests(batch: &RecordBatch) -> Vec<u64> {
    let mut digests = vec![0; batch.num_rows()];
    for column in batch.columns() {
        for_each_value(column, |row, bytes| {
            digests[row] = xxhash_rust::xxh64::xxh64(bytes, digests[row])
        });
    }
    digests
}

/// Calls `visit` with each row's bytes, which are empty for a null.
fn for_each_value(column: &ArrayRef, mut visit: impl FnMut(usize, &[u8])) {
    let data = column.to_data();
    let (width, items) = (data.data_type().primitive_width(), data.child_data().first());
    let values = items.unwrap_or(&data).buffers().last().expect("a column with values");
    let scale = items.map_or(1, |items| items.data_type().primitive_width().expect("numbers"));
    let offsets = if width.is_none() { data.buffer::<i32>(0) } else { &[] };
    for row in 0..data.len() {
        visit(
            row,
            match width {
                _ if data.is_null(row) => &[],
                Some(width) => &values[(data.offset() + row) * width..][..width],
                None => &values[scale * offsets[row] as usize..scale * offsets[row + 1] as usize],
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::Workload;

    #[test]
    fn the_digest_sees_a_lost_or_a_moved_row() {
        let batch = Workload::Text.batch(0, 1 << 16);
        let whole = expected(&[RowHashes::of(&batch)], 1)[0];
        let (head, tail) = (Digest::of(&batch.slice(0, 1)), Digest::of(&batch.slice(1, 127)));
        assert_eq!(head.join(tail), whole);
        assert_ne!(tail.join(head), whole);
        assert_ne!(tail, whole);
    }
}
