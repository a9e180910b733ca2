//! Shares the host limit out between the readers, the writers and the shuffle.

use gpushuffle::memory::{Error, Result, Tier};
use gpushuffle::{Context, Partitioning};

use crate::columns::descend;
use crate::input::Inputs;
use crate::operations::Plan;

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
/// Each thread has a file open, and a process may be allowed only 256.
const MAX_THREADS: usize = 128;
/// With less of the device for each writer, an operation would split its partitions over and over.
const WANTED_DEVICE_BYTES_PER_WRITER: usize = 32 * MIB;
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
    pub(crate) max_row_bytes: usize,
    pub(crate) keeps_scattered: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WriteBudget {
    pub(crate) threads: usize,
    /// What the threads take in all, beside their pieces.
    pub(crate) bytes: usize,
    pub(crate) piece_bytes: usize,
    pub(crate) row_group_bytes: usize,
}

/// What the writers will be given, as far as that is known before.
struct Load {
    columns: usize,
    bytes: usize,
    row_bytes: usize,
    partitions: usize,
}

pub(crate) struct Budgets {
    /// For each input table. They are read one after the other.
    pub(crate) read: Vec<ReadBudget>,
    pub(crate) write: WriteBudget,
}

/// What a job asks of the host limit.
pub(crate) struct Demand {
    load: Load,
    taken: usize,
}

impl Demand {
    pub(crate) fn of(context: &Context, plan: &Plan, partitions: usize) -> Self {
        let sum =
            |of: fn(&Inputs) -> usize| plan.tables.iter().map(of).fold(0, usize::saturating_add);
        let load = Load {
            columns: plan.columns.schema.fields().iter().flat_map(descend).count(),
            bytes: sum(|table| table.bytes),
            row_bytes: sum(|table| table.heaviest.row_bytes),
            // The shuffler refuses other counts, and its error is the one to show.
            partitions: partitions.clamp(1, Partitioning::MAX_PARTITIONS),
        };
        let taken = held(context) + sum(footer_bytes) + load.partitions * BYTES_PER_PARTITION;
        Demand { load, taken }
    }

    /// Fails with the least host limit that would do. With `computes`, each writer works its
    /// partition out on the device.
    pub(crate) fn share_out(
        &self,
        context: &Context,
        tables: &[Inputs],
        computes: bool,
    ) -> Result<Budgets> {
        let least =
            tables.iter().map(ReadBudget::least).fold(WriteBudget::least(&self.load), usize::max);
        let room = room(context, self.taken, least)?;
        let device = context.device_capacity().filter(|_| computes).unwrap_or(usize::MAX);
        let most_writers = cores(context).min(device / WANTED_DEVICE_BYTES_PER_WRITER).max(1);
        Ok(Budgets {
            read: tables.iter().map(|table| ReadBudget::within(room, context, table)).collect(),
            write: WriteBudget::within(room, context, &self.load, most_writers),
        })
    }
}

fn held(context: &Context) -> usize {
    context.release_unused();
    context.usage(Tier::Host).held_bytes
}

/// What the host limit leaves, if that is enough for a thread that needs `least`.
fn room(context: &Context, taken: usize, least: usize) -> Result<usize> {
    let limit = context.limit(Tier::Host).unwrap_or(usize::MAX / 2);
    let needed = taken.saturating_add(((least as f64 / MOST_SHARE) as usize).max(LEAST_BYTES));
    match limit < needed {
        true => Err(Error::limit_too_small(Tier::Host, limit, needed)),
        false => Ok(limit - taken),
    }
}

/// The footer of the file that is being read, and the next one's.
fn footer_bytes(inputs: &Inputs) -> usize {
    inputs.largest_footer_bytes * inputs.files.len().min(2)
}

fn share(room: usize, share: f64) -> usize {
    (room as f64 * share) as usize
}

fn cores(context: &Context) -> usize {
    context.workers().threads().min(MAX_THREADS)
}

impl ReadBudget {
    /// For reading with nothing to write.
    pub(crate) fn alone(context: &Context, inputs: &Inputs) -> Result<Self> {
        let room = room(context, held(context) + footer_bytes(inputs), Self::least(inputs))?;
        Ok(Self::within(room, context, inputs))
    }

    /// One batch is being decoded, one is queued, and one is being inserted.
    fn least(inputs: &Inputs) -> usize {
        let batch = inputs.heaviest.row_bytes.max(MIN_BATCH_BYTES);
        inputs.heaviest.decoder_bytes.saturating_add(batch.saturating_mul(3))
    }

    fn within(room: usize, context: &Context, inputs: &Inputs) -> Self {
        let (mut heaviest, mut least) = (inputs.heaviest, Self::least(inputs));
        let keeps_scattered =
            least.saturating_add(heaviest.scattered_bytes) <= share(room, READ_SHARE);
        if keeps_scattered {
            heaviest.decoder_bytes += heaviest.scattered_bytes;
            least += heaviest.scattered_bytes;
        }
        let (all, least_batch) =
            (share(room, READ_SHARE).max(least), heaviest.row_bytes.max(MIN_BATCH_BYTES));
        // A reader that cannot hold its whole task would only wait for the one before it.
        let task_bytes = heaviest.bytes.clamp(least_batch.min(MAX_TASK_BYTES), MAX_TASK_BYTES);
        let threads = (all / (least + task_bytes / 2)).clamp(1, cores(context));
        let most = task_bytes + 3 * least_batch.max(task_bytes.min(MAX_BATCH_BYTES));
        let per_reader = (all / threads).saturating_sub(heaviest.decoder_bytes).min(most);
        let batch_bytes = (per_reader / 4).min(MAX_BATCH_BYTES);
        ReadBudget {
            threads,
            bytes: threads * (per_reader + heaviest.decoder_bytes) + footer_bytes(inputs),
            batch_bytes,
            queue_bytes: per_reader - batch_bytes,
            task_bytes,
            max_row_bytes: share(room, MOST_SHARE),
            keeps_scattered,
        }
    }
}

impl WriteBudget {
    /// Into how many shares the work on partitions must cut the device's capacity: one for each
    /// writer, and on the CPU more, since the writers take their own memory from it too.
    pub(crate) fn shares_of_device(&self, context: &Context, partitions: usize) -> usize {
        let writers = self.threads.min(partitions);
        match (context.device_capacity(), context.limit(Tier::Host)) {
            (Some(capacity), Some(host)) if context.device().is_cpu() => {
                let left = host.saturating_sub(self.bytes).clamp(1, capacity.max(1));
                (writers as f64 * capacity as f64 / left as f64).round() as usize
            }
            _ => writers,
        }
    }

    fn least(load: &Load) -> usize {
        let pieces = load.row_bytes.max(MIN_BATCH_BYTES).saturating_mul(4);
        pieces.saturating_add(load.columns * LEAST_WRITER_BYTES_PER_COLUMN)
    }

    fn within(room: usize, context: &Context, load: &Load, most_threads: usize) -> Self {
        let all = share(room, WRITE_SHARE).max(Self::least(load));
        let wanted = Self::least(load) + load.columns * WANTED_WRITER_BYTES_PER_COLUMN;
        let threads = (all / wanted).clamp(1, most_threads.min(load.partitions));
        let most = (load.bytes / threads).min(MAX_WRITER_BYTES).max(wanted);
        let per_writer = (all / threads).min(most);
        let device_share =
            context.device_capacity().map_or(usize::MAX, |bytes| bytes / (4 * threads.max(4)));
        // A row group passes its bound by up to one piece before it is ended.
        let piece_bytes = (per_writer / 4).min(MAX_BATCH_BYTES).min(device_share);
        let bytes = threads * per_writer + load.partitions * BYTES_PER_PARTITION;
        WriteBudget { threads, bytes, piece_bytes, row_group_bytes: per_writer - piece_bytes }
    }
}
