//! Cuts a rank's rows into read tasks of about equal size, without opening any file.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use gpushuffle_parquet::Prefetch;
use parking_lot::Mutex;

use super::budget::{MAX_RANGE_BYTES, ReadBudget};
use crate::dataset::{Dataset, InputFile, OpenInput, RowSplit};

/// Consecutive rows that one thread reads. They may span many files.
pub(super) type Task<'a> = Vec<SegmentRange<'a>>;

/// A range of the rows of one segment.
pub(super) struct SegmentRange<'a> {
    pub(super) file: Arc<LazyFile<'a>>,
    pub(super) segment: usize,
    pub(super) rows: Range<usize>,
    /// The estimated memory for reading it.
    bytes: usize,
    /// Its bytes, if they are fetched ahead.
    pub(super) prefetch: Option<Box<dyn Prefetch>>,
}

/// A file that is opened by the first thread to need it, and closed when its last range is dropped.
pub(super) struct LazyFile<'a> {
    pub(super) input: &'a InputFile,
    pub(super) opened: Mutex<Option<OpenInput>>,
}

pub(super) fn tasks<'a>(
    dataset: &'a Dataset,
    split: &'a RowSplit,
    budget: &'a ReadBudget,
) -> impl Iterator<Item = Task<'a>> + Send {
    let mut rows_before = 0;
    let ranges = dataset.files.iter().flat_map(move |input| {
        let rows = split.intersect(rows_before, input.rows);
        rows_before += input.rows;
        rows.into_iter()
            .flat_map(move |rows| ranges_of(input, RowSplit::within(rows, input.rows as usize)))
    });
    let mut ranges = ranges.peekable();
    let tasks = std::iter::from_fn(move || {
        let mut task = vec![ranges.next()?];
        let (mut bytes, mut footer_bytes) = (task[0].bytes, 0);
        while let Some(next) = ranges.peek() {
            // A task's first file is left out, since the budget counts one footer for each thread.
            let is_new_file = !Arc::ptr_eq(&next.file, &task[task.len() - 1].file);
            footer_bytes += if is_new_file { next.file.input.footer_bytes } else { 0 };
            bytes = bytes.saturating_add(next.bytes);
            if bytes > budget.task_bytes || footer_bytes > budget.task_footer_bytes {
                break;
            }
            task.extend(ranges.next());
        }
        Some(task)
    });
    prefetching(dataset, tasks, budget.threads + 1)
}

/// Fetches the bytes of up to `ahead` tasks before they are taken, in order, as far as there is memory.
fn prefetching<'a>(
    dataset: &'a Dataset,
    mut tasks: impl Iterator<Item = Task<'a>>,
    ahead: usize,
) -> impl Iterator<Item = Task<'a>> {
    let mut queue = VecDeque::<Task>::new();
    std::iter::from_fn(move || {
        for mut task in tasks.by_ref().take(ahead + 1 - queue.len()) {
            task.iter_mut().for_each(|range| {
                range.prefetch = dataset.prefetch(range.file.input, range.segment)
            });
            queue.push_back(task);
        }
        let mut wanted = queue.iter_mut().flatten().filter_map(|range| range.prefetch.as_mut());
        _ = wanted.all(|prefetch| prefetch.start());
        queue.pop_front()
    })
}

/// The ranges of a file's segments that lie in `split`. A large row group gives several.
fn ranges_of<'a>(input: &'a InputFile, split: RowSplit) -> impl Iterator<Item = SegmentRange<'a>> {
    let (file, mut rows_before) = (Arc::new(LazyFile { input, opened: Mutex::default() }), 0);
    input.segments.iter().enumerate().flat_map(move |(index, segment)| {
        let rows = split.intersect(rows_before, segment.rows as u64);
        rows_before += segment.rows as u64;
        let (file, row_bytes) = (file.clone(), segment.estimate.row_bytes);
        rows.into_iter().flat_map(move |rows| {
            let bytes = rows.len().saturating_mul(row_bytes);
            let count = if input.has_row_groups { bytes.div_ceil(MAX_RANGE_BYTES) } else { 1 };
            let (step, file) = (rows.len().div_ceil(count.max(1)).max(1), file.clone());
            // An empty range is read too, since its file may have dictionary values.
            (rows.start..rows.end.max(rows.start + 1)).step_by(step).map(move |start| {
                let rows = start..rows.end.min(start + step);
                let bytes =
                    rows.len().saturating_mul(row_bytes).max(segment.estimate.decoder_bytes);
                SegmentRange { file: file.clone(), segment: index, rows, bytes, prefetch: None }
            })
        })
    })
}
