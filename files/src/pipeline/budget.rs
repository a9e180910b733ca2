//! Divides the memory limits between the readers, the writers and the operator, and so chooses
//! thread counts and batch sizes.
//!
//! A budget reserves nothing. Pages, tables and scratch count against the limits when they are
//! allocated.

use gpushuffle::memory::internal::{Workers, limit_too_small};
use gpushuffle::memory::{Result, Tier};
use gpushuffle::{Context, Partitioning};
use gpushuffle_parquet::internal::{ReadLimits, descend};

use crate::Format;
use crate::dataset::Dataset;
use crate::operations::Plan;

const MIB: usize = 1 << 20;
/// The fractions of the host limit for the readers and for the writers, which never run together.
const READ_FRACTION: f64 = 1.0 / 4.0;
const WRITE_FRACTION: f64 = 3.0 / 8.0;
/// A single reader or writer may exceed those, up to this fraction, if it cannot work with less.
const MAX_THREAD_FRACTION: f64 = 1.0 / 2.0;
/// The fraction of the device limit for the readers, and then for the writers.
const DEVICE_FRACTION: f64 = 1.0 / 4.0;
/// Replaces that on a large GPU if the operator computes nothing on it. A launch takes as long as
/// its slowest page, so throughput grows with the bytes in flight.
const LARGE_GPU_FRACTION: f64 = 1.0 / 2.0;
const LARGE_GPU_BYTES: usize = 1 << 30;
/// The least host memory for a job, and for each writer that encodes on a GPU.
const MIN_HOST_BYTES: usize = 4 * MIB;
const MIN_BATCH_BYTES: usize = MIB / 4;
const MAX_HOST_BATCH_BYTES: usize = 32 * MIB;
/// A larger row group is read in ranges, by several threads.
pub(super) const MAX_RANGE_BYTES: usize = 256 * MIB;
/// An encoder's hash table and pages take about this much.
const MIN_WRITER_BYTES_PER_COLUMN: usize = MIB / 8;
/// With less, row groups and dictionaries get so small that files grow.
const WANTED_WRITER_BYTES_PER_COLUMN: usize = 2 * MIB;
/// Encoding a piece takes up to about this many times its bytes, the piece included.
const WRITER_BYTES_PER_PIECE_BYTE: usize = 5;
/// The host memory of one partition's handles and manifest entry.
pub(super) const BYTES_PER_PARTITION: usize = 192;
/// Each thread has a file open, and a process may be allowed only 256.
const MAX_THREADS: usize = 128;
/// With less device memory for each writer, a join or a group-by would have to split its partitions
/// again and again.
const WANTED_DEVICE_BYTES_PER_WRITER: usize = 32 * MIB;
/// These keep a GPU as busy as more would in the same memory. So there are more only if each gets
/// twice its least share, since larger pieces give smaller files, and spill less in a join or a sort.
const FEW_GPU_WRITERS: usize = 4;
/// How many writers may extract at once after a spill. Each extraction may then use a sixteenth of
/// the device, besides its piece, for the data that it fetches back.
pub(crate) const CONCURRENT_EXTRACTIONS: usize = 3;

/// The best sizes for a device when memory is not limited.
struct Tuning {
    /// The decoded size of a reader's task.
    task_bytes: usize,
    /// The size of a piece, which is what a writer extracts in one call.
    piece_bytes: usize,
    /// With less for each thread, launches get too small, and fewer threads do better.
    min_bytes_per_thread: usize,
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
                min_bytes_per_thread: MIB,
                threads: cores,
                partitions_at_once: 1,
            },
            // Threads sleep while they wait for a GPU, so a few cores can serve twice as many.
            false => Tuning {
                task_bytes: 256 * MIB,
                piece_bytes: 128 * MIB,
                min_bytes_per_thread: 64 * MIB,
                threads: cores.max(16.min(2 * cores)),
                partitions_at_once: 256,
            },
        }
    }
}

/// The threads and sizes for reading one dataset.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadBudget {
    pub(crate) threads: usize,
    /// The decoder's limits in each thread.
    pub(crate) limits: ReadLimits,
    /// How far one thread may read ahead of the inserts.
    pub(crate) queue_bytes: usize,
    /// The decoded size of a task, as estimated from the footers.
    pub(crate) task_bytes: usize,
    /// The memory for the footers of all open files.
    pub(crate) footer_bytes: usize,
    /// The memory for the footers of one task's files, not counting its first.
    pub(crate) task_footer_bytes: usize,
    pub(crate) max_row_bytes: usize,
    pub(crate) caches_view_data: bool,
}

/// The threads and sizes for writing the output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WriteBudget {
    pub(crate) threads: usize,
    /// The host memory that all the writers use.
    host_bytes: usize,
    /// The part of that which is not allocated through the context, so the job must reserve it.
    pub(crate) uncounted_bytes: usize,
    pub(crate) piece_bytes: usize,
    /// The device memory that each thread's encoder may use, besides the pieces.
    pub(crate) encoder_bytes: usize,
    /// How many small partitions a thread encodes together.
    pub(crate) partitions_at_once: usize,
}

/// The shape of the output, as far as the inputs tell it.
struct OutputEstimate {
    columns: usize,
    bytes: usize,
    row_bytes: usize,
    partitions: usize,
    format: Format,
}

pub(crate) struct Budgets {
    /// One for each dataset. The datasets are read one after the other.
    pub(crate) read: Vec<ReadBudget>,
    pub(crate) write: WriteBudget,
}

/// An estimate of the host memory that a job needs.
pub(crate) struct MemoryNeeds {
    output: OutputEstimate,
    /// Memory that is in use already, or that stays in use whatever the budgets are.
    fixed_bytes: usize,
}

impl MemoryNeeds {
    pub(crate) fn new(context: &Context, plan: &Plan, format: Format, partitions: usize) -> Self {
        let Plan { datasets, columns, .. } = plan;
        let sum =
            |of: fn(&Dataset) -> usize| datasets.iter().map(of).fold(0, usize::saturating_add);
        let output = OutputEstimate {
            columns: columns.schema.fields().iter().flat_map(descend).count(),
            bytes: sum(|dataset| dataset.bytes),
            row_bytes: sum(|dataset| dataset.max_estimate.row_bytes),
            // The shuffler refuses a count outside this range, with a better error than ours.
            partitions: partitions.clamp(1, Partitioning::MAX_PARTITIONS),
            format,
        };
        let fixed_bytes = held_host_bytes(context)
            + sum(footer_bytes)
            + plan.early_keys.as_ref().map_or(0, segment_bytes)
            + output.partitions * BYTES_PER_PARTITION;
        MemoryNeeds { output, fixed_bytes }
    }

    /// Computes the budgets, or fails with the least host limit that would work. `computes` says
    /// that extracting a partition runs a join or an aggregation on the device.
    pub(crate) fn divide_limits(
        &self,
        context: &Context,
        datasets: &[Dataset],
        computes: bool,
    ) -> Result<Budgets> {
        let for_writer = WriteBudget::min_bytes(&self.output);
        let min_bytes = datasets.iter().map(ReadBudget::min_bytes).fold(for_writer, usize::max);
        let available = available_host_bytes(context, self.fixed_bytes, min_bytes)?;
        let device = context.device_capacity().filter(|_| computes).unwrap_or(usize::MAX);
        let max_writers =
            Tuning::of(context).threads.min(device / WANTED_DEVICE_BYTES_PER_WRITER).max(1);
        let is_large_gpu = !context.device().is_cpu()
            && context.limit(Tier::Device).is_some_and(|limit| limit >= LARGE_GPU_BYTES);
        let fraction = if is_large_gpu && !computes { LARGE_GPU_FRACTION } else { DEVICE_FRACTION };
        let read =
            datasets.iter().map(|input| ReadBudget::new(available, fraction, context, input));
        let write = WriteBudget::new(available, fraction, context, &self.output, max_writers);
        Ok(Budgets { read: read.collect(), write })
    }
}

fn held_host_bytes(context: &Context) -> usize {
    context.release_unused();
    context.usage(Tier::Host).held_bytes
}

/// The host limit less `fixed_bytes`. Fails if that cannot hold a thread that needs `min_bytes`.
fn available_host_bytes(context: &Context, fixed_bytes: usize, min_bytes: usize) -> Result<usize> {
    let limit = context.limit(Tier::Host).unwrap_or(usize::MAX / 2);
    let needed = fixed_bytes
        .saturating_add(((min_bytes as f64 / MAX_THREAD_FRACTION) as usize).max(MIN_HOST_BYTES));
    match limit < needed {
        true => Err(limit_too_small(Tier::Host, limit, needed)),
        false => Ok(limit - fixed_bytes),
    }
}

/// The memory for the footers of the current file and the next, and for the list of all segments.
fn footer_bytes(dataset: &Dataset) -> usize {
    largest_footer(dataset) * dataset.files.len().min(2) + segment_bytes(dataset)
}

fn segment_bytes(dataset: &Dataset) -> usize {
    dataset.files.iter().map(|file| size_of_val(&*file.segments)).sum()
}

fn largest_footer(dataset: &Dataset) -> usize {
    dataset.files.iter().map(|file| file.footer_bytes).max().unwrap_or(0)
}

fn scale(bytes: usize, fraction: f64) -> usize {
    (bytes as f64 * fraction) as usize
}

/// The device memory for all the readers or all the writers. On the CPU it is host memory too, so
/// `on_host` bounds it.
fn device_allowance(context: &Context, fraction: f64, on_host: usize) -> usize {
    let bytes = context.limit(Tier::Device).map_or(usize::MAX / 8, |limit| scale(limit, fraction));
    if context.device().is_cpu() { bytes.min(on_host) } else { bytes }
}

impl ReadBudget {
    /// The budget for reading outside a job, with no operator and no writers.
    pub(crate) fn for_reading_only(context: &Context, dataset: &Dataset) -> Result<Self> {
        let fixed_bytes = held_host_bytes(context) + footer_bytes(dataset);
        let available = available_host_bytes(context, fixed_bytes, Self::min_bytes(dataset))?;
        Ok(Self::new(available, DEVICE_FRACTION, context, dataset))
    }

    /// The least host memory for one reader: its decoder, and three batches. One is being decoded,
    /// one is queued, and one is being inserted.
    fn min_bytes(dataset: &Dataset) -> usize {
        let batch = dataset.max_estimate.row_bytes.max(MIN_BATCH_BYTES);
        dataset.max_estimate.decoder_bytes.saturating_add(batch.saturating_mul(3))
    }

    fn new(available: usize, fraction: f64, context: &Context, dataset: &Dataset) -> Self {
        let (mut estimate, mut min_bytes) = (dataset.max_estimate, Self::min_bytes(dataset));
        let caches_view_data =
            min_bytes.saturating_add(estimate.view_data_bytes) <= scale(available, READ_FRACTION);
        if caches_view_data {
            estimate.decoder_bytes += estimate.view_data_bytes;
            min_bytes += estimate.view_data_bytes;
        }
        let on_host = scale(available, READ_FRACTION).max(min_bytes);
        let min_batch = estimate.row_bytes.max(MIN_BATCH_BYTES);
        let tuning = Tuning::of(context);
        let on_device = device_allowance(context, fraction, on_host);
        let has_row_groups = dataset.files.iter().all(|file| file.has_row_groups);
        // A reader should have room for a whole row group and its pages, or else for several pages
        // of each column.
        let for_pages =
            estimate.bytes.saturating_mul(3).min(estimate.decoder_bytes.saturating_mul(6));
        let segment = estimate.bytes.clamp(min_batch.min(MAX_RANGE_BYTES), MAX_RANGE_BYTES);
        let wanted = if has_row_groups { min_bytes } else { min_bytes + segment / 2 };
        let footer = if dataset.files.len() > 2 { largest_footer(dataset) } else { 0 };
        let for_launches = scale(tuning.min_bytes_per_thread, fraction / DEVICE_FRACTION);
        let by_device =
            if has_row_groups { on_device / for_pages.max(for_launches) } else { usize::MAX };
        let threads = (on_host / (wanted + footer)).min(by_device).clamp(1, tuning.threads);

        let host_each = (on_host / threads).saturating_sub(estimate.decoder_bytes);
        let device_each = (on_device / threads).min(6 * MAX_RANGE_BYTES);
        let host_batch_bytes = (host_each / 4).clamp(1, MAX_HOST_BATCH_BYTES);
        let limits = ReadLimits {
            page_bytes: device_each / 2,
            table_bytes: device_each / 8 * 3,
            host_batch_bytes,
        };
        // With several tasks for each thread, I/O overlaps decoding, and the threads finish
        // together.
        let task_bytes =
            (dataset.bytes / (4 * threads)).max(tuning.task_bytes / 16).min(tuning.task_bytes);
        let task_footer_bytes = (host_each / 8).min(16 * MIB).min(footer * dataset.files.len());
        ReadBudget {
            threads,
            limits,
            queue_bytes: if has_row_groups {
                host_batch_bytes.min(device_each / 8)
            } else {
                (host_each / 2).min(MAX_RANGE_BYTES)
            },
            task_bytes: task_bytes.min(limits.table_bytes),
            footer_bytes: footer_bytes(dataset)
                + (threads - 1) * footer
                + threads * task_footer_bytes,
            task_footer_bytes,
            max_row_bytes: scale(available, MAX_THREAD_FRACTION),
            caches_view_data,
        }
    }
}

impl WriteBudget {
    /// The number by which the operator must divide the device's capacity, to get what one
    /// partition may use. It is the number of writers, and more on the CPU, where the writers' own
    /// memory comes out of the same capacity.
    pub(crate) fn concurrency(&self, context: &Context, partitions: usize) -> usize {
        let writers = self.threads.min(partitions);
        match (context.device_capacity(), context.limit(Tier::Host)) {
            (Some(capacity), Some(host)) if context.device().is_cpu() => {
                let left = host.saturating_sub(self.host_bytes).clamp(1, capacity.max(1));
                (writers as f64 * capacity as f64 / left as f64).round() as usize
            }
            _ => writers,
        }
    }

    /// The least host memory for one writer.
    fn min_bytes(output: &OutputEstimate) -> usize {
        let pieces = output.row_bytes.max(MIN_BATCH_BYTES).saturating_mul(4);
        pieces.saturating_add(output.columns * MIN_WRITER_BYTES_PER_COLUMN)
    }

    fn new(
        available: usize,
        fraction: f64,
        context: &Context,
        output: &OutputEstimate,
        max_threads: usize,
    ) -> Self {
        let on_host = scale(available, WRITE_FRACTION).max(Self::min_bytes(output));
        let wanted = Self::min_bytes(output) + output.columns * WANTED_WRITER_BYTES_PER_COLUMN;
        let tuning = Tuning::of(context);
        let on_device = device_allowance(context, fraction, on_host);
        let is_on_host = context.device().is_cpu() || !output.format.is_encoded_on_device();
        // When a GPU encodes, a thread needs host memory only for what it compresses there.
        let threads = if is_on_host {
            on_host / wanted
        } else {
            let min_bytes = scale(tuning.min_bytes_per_thread, fraction / DEVICE_FRACTION);
            let fitting = on_device / wanted.max(min_bytes);
            (on_host / MIN_HOST_BYTES).min((fitting / 2).max(fitting.min(FEW_GPU_WRITERS)))
        };
        let threads = threads.clamp(1, max_threads.min(output.partitions));
        let (per_writer, max_piece) = match output.format.is_encoded_on_device() {
            true => (on_device / threads, tuning.piece_bytes),
            false => (on_host / threads, MAX_HOST_BATCH_BYTES.min(on_device / threads.max(4))),
        };
        let piece_bytes = (per_writer / WRITER_BYTES_PER_PIECE_BYTE).min(max_piece).max(1);
        // The IPC writer copies a piece as it converts and compresses it.
        let copies = if output.format.is_encoded_on_device() { 0 } else { 3 * threads };
        let uncounted_bytes =
            copies * piece_bytes.min(output.bytes) + output.partitions * BYTES_PER_PARTITION;
        WriteBudget {
            threads,
            host_bytes: uncounted_bytes.max(threads * WRITER_BYTES_PER_PIECE_BYTE * piece_bytes),
            uncounted_bytes,
            piece_bytes,
            encoder_bytes: (per_writer - piece_bytes)
                .min(2 * WRITER_BYTES_PER_PIECE_BYTE * piece_bytes),
            partitions_at_once: (output.partitions / (4 * threads))
                .clamp(1, tuning.partitions_at_once),
        }
    }
}
