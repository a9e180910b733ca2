//! Shares the host limit out between the readers, the writers and the shuffle.

use gpushuffle::memory::{Error, Result, Tier};
use gpushuffle::{Context, Partitioning};

use crate::inputs::Inputs;

const MIB: usize = 1 << 20;
/// The readers' and the writers' shares of the host limit. They never run at the same time.
const READ_SHARE: f64 = 1.0 / 4.0;
const WRITE_SHARE: f64 = 3.0 / 8.0;
/// One thread of either may take this much, if it needs to.
const MOST_SHARE: f64 = 1.0 / 2.0;
const LEAST_BYTES: usize = 4 * MIB;
const MIN_BATCH_BYTES: usize = MIB / 4;
const MAX_BATCH_BYTES: usize = 32 * MIB;
/// A larger row group is read in ranges, by several threads.
const MAX_TASK_BYTES: usize = 256 * MIB;
/// An encoder starts with a hash table and buffers of about this size.
const LEAST_WRITER_BYTES_PER_COLUMN: usize = MIB / 8;
/// With less, row groups and dictionaries get so small that files grow.
const WANTED_WRITER_BYTES_PER_COLUMN: usize = 2 * MIB;
const MAX_WRITER_BYTES: usize = 256 * MIB;
/// The handles and the manifest's entry for one partition.
const BYTES_PER_PARTITION: usize = 192;
/// Each extraction may fetch a sixteenth of the device beside its piece.
pub(crate) const EXTRACTIONS_AT_ONCE: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadBudget {
    pub(crate) threads: usize,
    /// What the threads take in all.
    pub(crate) bytes: usize,
    pub(crate) batch_bytes: usize,
    /// What one thread may read ahead of the inserts.
    pub(crate) queue_bytes: usize,
    pub(crate) task_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WriteBudget {
    pub(crate) threads: usize,
    /// What the threads take in all, beside their pieces.
    pub(crate) bytes: usize,
    pub(crate) piece_bytes: usize,
    pub(crate) row_group_bytes: usize,
}

/// Fails with the least host limit that would do, if this one is lower.
pub(crate) fn share_out(
    context: &Context,
    inputs: &Inputs,
    partitions: usize,
) -> Result<(ReadBudget, WriteBudget)> {
    let (cores, heaviest) = (context.workers().threads(), inputs.heaviest);
    // The shuffler refuses other counts, and its error is the one to show.
    let partitions = partitions.clamp(1, Partitioning::MAX_PARTITIONS);
    let columns = inputs.schema.flattened_fields().len();
    let least_batch = heaviest.row_bytes.max(MIN_BATCH_BYTES);
    // One batch is being decoded, one is queued, and one is being inserted.
    let least_reader = heaviest.decoder_bytes.saturating_add(least_batch.saturating_mul(3));
    let least_writer =
        least_batch.saturating_mul(4).saturating_add(columns * LEAST_WRITER_BYTES_PER_COLUMN);

    context.release_unused();
    let held = context.usage(Tier::Host).held_bytes;
    // The footer of the file that is being read, and the next one's.
    let footers = inputs.largest_footer_bytes * inputs.files.len().min(2);
    let taken = held + footers + partitions * BYTES_PER_PARTITION;
    let limit = context.limit(Tier::Host).unwrap_or(usize::MAX / 2);
    let least = ((least_reader.max(least_writer) as f64 / MOST_SHARE) as usize).max(LEAST_BYTES);
    if limit < taken.saturating_add(least) {
        return Err(Error::limit_too_small(Tier::Host, limit, taken.saturating_add(least)));
    }
    let share = |share: f64| ((limit - taken) as f64 * share) as usize;
    let (for_reading, for_writing) =
        (share(READ_SHARE).max(least_reader), share(WRITE_SHARE).max(least_writer));

    // A reader that cannot hold its whole task would only wait for the one before it.
    let task_bytes = heaviest.bytes.clamp(least_batch.min(MAX_TASK_BYTES), MAX_TASK_BYTES);
    let threads = (for_reading / (least_reader + task_bytes / 2)).clamp(1, cores);
    let most = task_bytes + 3 * least_batch.max(task_bytes.min(MAX_BATCH_BYTES));
    let per_reader = (for_reading / threads).saturating_sub(heaviest.decoder_bytes).min(most);
    let batch_bytes = (per_reader / 4).min(MAX_BATCH_BYTES);
    let bytes = threads * (per_reader + heaviest.decoder_bytes) + footers;
    let read = ReadBudget {
        threads,
        bytes,
        batch_bytes,
        queue_bytes: per_reader - batch_bytes,
        task_bytes,
    };

    let wanted_writer = least_writer + columns * WANTED_WRITER_BYTES_PER_COLUMN;
    let threads = (for_writing / wanted_writer).clamp(1, cores.min(partitions));
    let most = (inputs.bytes / threads).min(MAX_WRITER_BYTES).max(wanted_writer);
    let per_writer = (for_writing / threads).min(most);
    let device_share =
        context.device_capacity().map_or(usize::MAX, |bytes| bytes / (4 * threads.max(4)));
    // A row group passes its bound by up to one piece before it is ended.
    let piece_bytes = (per_writer / 4).min(MAX_BATCH_BYTES).min(device_share);
    let bytes = threads * per_writer + partitions * BYTES_PER_PARTITION;
    Ok((
        read,
        WriteBudget { threads, bytes, piece_bytes, row_group_bytes: per_writer - piece_bytes },
    ))
}
