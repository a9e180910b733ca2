//! Shares the limits out between the readers, the writers and the operation.
//!
//! These are allowances. Pages, tables and scratch count against the limits as they are allocated.

use gpushuffle::memory::internal::{Workers, limit_too_small};
use gpushuffle::memory::{Result, Tier};
use gpushuffle::{Context, Partitioning};
use gpushuffle_parquet::internal::{Columns, ReadLimits, descend};

use crate::Format;
use crate::dataset::Inputs;

const MIB: usize = 1 << 20;
/// The readers' and the writers' shares of the host limit. They never run at the same time.
const READ_SHARE: f64 = 1.0 / 4.0;
const WRITE_SHARE: f64 = 3.0 / 8.0;
/// One thread of either may take this much, if it needs to.
const MOST_SHARE: f64 = 1.0 / 2.0;
/// The share of the device limit that either has.
const DEVICE_SHARE: f64 = 1.0 / 4.0;
/// A launch takes as long as its slowest page, so under a limit a GPU's speed follows the bytes in
/// flight. Either has this share of a large one that nothing else computes on.
const LARGE_GPU_SHARE: f64 = 1.0 / 2.0;
const LARGE_GPU_BYTES: usize = 1 << 30;
const LEAST_BYTES: usize = 4 * MIB;
const MIN_BATCH_BYTES: usize = MIB / 4;
const MAX_HOST_BATCH_BYTES: usize = 32 * MIB;
/// A larger row group is read in ranges, by several threads.
pub(super) const MAX_PART_BYTES: usize = 256 * MIB;
/// An encoder's hash table and pages take about this much.
const LEAST_WRITER_BYTES_PER_COLUMN: usize = MIB / 8;
/// With less, row groups and dictionaries get so small that files grow.
const WANTED_WRITER_BYTES_PER_COLUMN: usize = 2 * MIB;
/// Encoding a piece takes up to about this many times its bytes, the piece included.
const WRITER_BYTES_PER_PIECE_BYTE: usize = 5;
/// The handles and the manifest's entry for one partition.
const BYTES_PER_PARTITION: usize = 192;
/// Each thread has a file open, and a process may be allowed only 256.
const MAX_THREADS: usize = 128;
/// With less of the device for each writer, an operation would split its partitions over and over.
const WANTED_DEVICE_BYTES_PER_WRITER: usize = 32 * MIB;
/// Each extraction of what has been spilled may fetch a sixteenth of the device beside its piece.
pub(crate) const EXTRACTIONS_AT_ONCE: usize = 3;

/// The sizes that suit a device, where memory is no object.
struct Tuning {
    /// As Arrow, the rows that a reader takes at once.
    task_bytes: usize,
    piece_bytes: usize,
    /// With less for each thread, launches get too small, and fewer threads do better.
    least_bytes_per_thread: usize,
    threads: usize,
    partitions_at_once: usize,
}

impl Tuning {
    fn of(context: &Context) -> Self {
        let cores = Workers::of(context).threads().min(MAX_THREADS);
        match context.device().is_cpu() {
            true => Tuning {
                task_bytes: 32 * MIB,
                piece_bytes: 48 * MIB,
                least_bytes_per_thread: MIB,
                threads: cores,
                partitions_at_once: 1,
            },
            // Threads sleep while they wait for a GPU, so a few cores can serve twice as many.
            false => Tuning {
                task_bytes: 256 * MIB,
                piece_bytes: 128 * MIB,
                least_bytes_per_thread: 64 * MIB,
                threads: cores.max(16.min(2 * cores)),
                partitions_at_once: 256,
            },
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadBudget {
    pub(crate) threads: usize,
    /// Those of each thread.
    pub(crate) limits: ReadLimits,
    /// What one thread may read ahead of the inserts.
    pub(crate) queue_bytes: usize,
    /// By the footers' estimates.
    pub(crate) task_bytes: usize,
    /// Those of all the open files, and those that a task may have beside its first file's.
    pub(crate) footer_bytes: usize,
    pub(crate) task_footer_bytes: usize,
    pub(crate) max_row_bytes: usize,
    pub(crate) keeps_scattered: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WriteBudget {
    pub(crate) threads: usize,
    /// What the threads take of the host in all, and how much of that no allocation counts.
    host_bytes: usize,
    pub(crate) uncounted_bytes: usize,
    pub(crate) piece_bytes: usize,
    /// What each thread may hold on the device beside its pieces.
    pub(crate) encoder_bytes: usize,
    /// How many small partitions a thread encodes together.
    pub(crate) partitions_at_once: usize,
}

/// What the writers will be given, as far as that is known before.
struct Load {
    columns: usize,
    bytes: usize,
    row_bytes: usize,
    partitions: usize,
    format: Format,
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
    pub(crate) fn of(
        context: &Context,
        tables: &[Inputs],
        (output, format): (&Columns, Format),
        partitions: usize,
    ) -> Self {
        let sum = |of: fn(&Inputs) -> usize| tables.iter().map(of).fold(0, usize::saturating_add);
        let load = Load {
            columns: output.schema.fields().iter().flat_map(descend).count(),
            bytes: sum(|table| table.bytes),
            row_bytes: sum(|table| table.heaviest.row_bytes),
            // The shuffler refuses other counts, and its error is the one to show.
            partitions: partitions.clamp(1, Partitioning::MAX_PARTITIONS),
            format,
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
        let most_writers =
            Tuning::of(context).threads.min(device / WANTED_DEVICE_BYTES_PER_WRITER).max(1);
        let is_large_gpu = !context.device().is_cpu()
            && context.limit(Tier::Device).is_some_and(|limit| limit >= LARGE_GPU_BYTES);
        let of_device = if is_large_gpu && !computes { LARGE_GPU_SHARE } else { DEVICE_SHARE };
        Ok(Budgets {
            read: tables
                .iter()
                .map(|table| ReadBudget::within(room, of_device, context, table))
                .collect(),
            write: WriteBudget::within(room, of_device, context, &self.load, most_writers),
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
        true => Err(limit_too_small(Tier::Host, limit, needed)),
        false => Ok(limit - taken),
    }
}

/// The footer of the file that is being read, the next one's, and what is known of every segment.
fn footer_bytes(inputs: &Inputs) -> usize {
    let segments = inputs.files.iter().map(|file| size_of_val(&*file.segments));
    largest_footer(inputs) * inputs.files.len().min(2) + segments.sum::<usize>()
}

fn largest_footer(inputs: &Inputs) -> usize {
    inputs.files.iter().map(|file| file.footer_bytes).max().unwrap_or(0)
}

fn share(room: usize, share: f64) -> usize {
    (room as f64 * share) as usize
}

/// What the threads of a phase may hold on the device, given what they may on the host.
fn device_room(context: &Context, of_device: f64, on_host: usize) -> usize {
    let own = context.limit(Tier::Device).map_or(usize::MAX / 8, |limit| share(limit, of_device));
    if context.device().is_cpu() { own.min(on_host) } else { own }
}

impl ReadBudget {
    /// For reading with nothing to write.
    pub(crate) fn alone(context: &Context, inputs: &Inputs) -> Result<Self> {
        let room = room(context, held(context) + footer_bytes(inputs), Self::least(inputs))?;
        Ok(Self::within(room, DEVICE_SHARE, context, inputs))
    }

    /// One batch is being decoded, one is queued, and one is being inserted.
    fn least(inputs: &Inputs) -> usize {
        let batch = inputs.heaviest.row_bytes.max(MIN_BATCH_BYTES);
        inputs.heaviest.decoder_bytes.saturating_add(batch.saturating_mul(3))
    }

    fn within(room: usize, of_device: f64, context: &Context, inputs: &Inputs) -> Self {
        let (mut heaviest, mut least) = (inputs.heaviest, Self::least(inputs));
        let keeps_scattered =
            least.saturating_add(heaviest.scattered_bytes) <= share(room, READ_SHARE);
        if keeps_scattered {
            heaviest.decoder_bytes += heaviest.scattered_bytes;
            least += heaviest.scattered_bytes;
        }
        let (all, least_batch) =
            (share(room, READ_SHARE).max(least), heaviest.row_bytes.max(MIN_BATCH_BYTES));
        let (tuning, on_device) = (Tuning::of(context), device_room(context, of_device, all));
        let is_paged = inputs.files.iter().all(|file| file.has_row_groups);
        // A reader wants to hold a whole segment and its pages, or else several pages of each column.
        let paged = heaviest.bytes.saturating_mul(3).min(heaviest.decoder_bytes.saturating_mul(6));
        let wanted = match is_paged {
            true => least,
            false => {
                least + heaviest.bytes.clamp(least_batch.min(MAX_PART_BYTES), MAX_PART_BYTES) / 2
            }
        };
        let footer = if inputs.files.len() > 2 { largest_footer(inputs) } else { 0 };
        let by_device = if is_paged {
            on_device / paged.max(share(tuning.least_bytes_per_thread, of_device / DEVICE_SHARE))
        } else {
            usize::MAX
        };
        let threads = (all / (wanted + footer)).min(by_device).clamp(1, tuning.threads);

        let (own_host, own_device) = (
            (all / threads).saturating_sub(heaviest.decoder_bytes),
            (on_device / threads).min(6 * MAX_PART_BYTES),
        );
        let host_batch_bytes = (own_host / 4).clamp(1, MAX_HOST_BATCH_BYTES);
        let limits = ReadLimits {
            page_bytes: own_device / 2,
            table_bytes: own_device / 8 * 3,
            host_batch_bytes,
        };
        // Several tasks for each thread let some read while others wait, and all end together.
        let task_bytes =
            (inputs.bytes / (4 * threads)).max(tuning.task_bytes / 16).min(tuning.task_bytes);
        let task_footer_bytes = (own_host / 8).min(16 * MIB).min(footer * inputs.files.len());
        ReadBudget {
            threads,
            limits,
            queue_bytes: if is_paged {
                host_batch_bytes.min(own_device / 8)
            } else {
                (own_host / 2).min(MAX_PART_BYTES)
            },
            task_bytes: task_bytes.min(limits.table_bytes),
            footer_bytes: footer_bytes(inputs)
                + (threads - 1) * footer
                + threads * task_footer_bytes,
            task_footer_bytes,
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
                let left = host.saturating_sub(self.host_bytes).clamp(1, capacity.max(1));
                (writers as f64 * capacity as f64 / left as f64).round() as usize
            }
            _ => writers,
        }
    }

    fn least(load: &Load) -> usize {
        let pieces = load.row_bytes.max(MIN_BATCH_BYTES).saturating_mul(4);
        pieces.saturating_add(load.columns * LEAST_WRITER_BYTES_PER_COLUMN)
    }

    fn within(
        room: usize,
        of_device: f64,
        context: &Context,
        load: &Load,
        most_threads: usize,
    ) -> Self {
        let all = share(room, WRITE_SHARE).max(Self::least(load));
        let wanted = Self::least(load) + load.columns * WANTED_WRITER_BYTES_PER_COLUMN;
        let (tuning, on_device) = (Tuning::of(context), device_room(context, of_device, all));
        let is_on_host = context.device().is_cpu() || !load.format.is_encoded_on_device();
        // Beside a GPU, a thread holds on the host only what it is compressing there.
        let threads = if is_on_host {
            all / wanted
        } else {
            let least = share(tuning.least_bytes_per_thread, of_device / DEVICE_SHARE);
            (all / LEAST_BYTES).min(on_device / wanted.max(least))
        };
        let threads = threads.clamp(1, most_threads.min(load.partitions));
        let (per_writer, most_piece) = match load.format.is_encoded_on_device() {
            true => (on_device / threads, tuning.piece_bytes),
            false => (all / threads, MAX_HOST_BATCH_BYTES.min(on_device / threads.max(4))),
        };
        let piece_bytes = (per_writer / WRITER_BYTES_PER_PIECE_BYTE).min(most_piece).max(1);
        // The IPC writer copies a piece as it converts and compresses it.
        let copies = if load.format.is_encoded_on_device() {
            0
        } else {
            3 * piece_bytes.min(load.bytes) * threads
        };
        let uncounted_bytes = copies + load.partitions * BYTES_PER_PARTITION;
        WriteBudget {
            threads,
            host_bytes: uncounted_bytes.max(threads * WRITER_BYTES_PER_PIECE_BYTE * piece_bytes),
            uncounted_bytes,
            piece_bytes,
            encoder_bytes: (per_writer - piece_bytes)
                .min(2 * WRITER_BYTES_PER_PIECE_BYTE * piece_bytes),
            partitions_at_once: (load.partitions / (4 * threads))
                .clamp(1, tuning.partitions_at_once),
        }
    }
}
