//! Cuts a rank's share of the inputs into tasks of about one size, without opening a file.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::budget::{MAX_PART_BYTES, ReadBudget};
use crate::dataset::{InputFile, Inputs, OpenInput, Share};

/// Rows that one thread reads in one go. They may be of many files.
pub(super) type Task<'a> = Vec<Part<'a>>;

/// Some rows of one segment.
pub(super) struct Part<'a> {
    pub(super) file: Arc<LazyFile<'a>>,
    pub(super) segment: usize,
    pub(super) rows: Range<usize>,
    bytes: usize,
}

/// A file that the first thread to need it opens, and that is closed with its last part.
pub(super) struct LazyFile<'a> {
    pub(super) input: &'a InputFile,
    pub(super) opened: Mutex<Option<OpenInput>>,
}

pub(super) fn tasks<'a>(
    inputs: &'a Inputs,
    share: &'a Share,
    budget: &'a ReadBudget,
) -> impl Iterator<Item = Task<'a>> + Send {
    let mut rows_before = 0;
    let parts = inputs.files.iter().flat_map(move |input| {
        let own = share.part_of(rows_before, input.rows);
        rows_before += input.rows;
        own.into_iter().flat_map(move |own| parts_of(input, Share::of(own, input.rows as usize)))
    });
    let mut parts = parts.peekable();
    std::iter::from_fn(move || {
        let mut task = vec![parts.next()?];
        let (mut bytes, mut footer_bytes) = (task[0].bytes, 0);
        while let Some(next) = parts.peek() {
            // Its first file is counted as one of those that are open.
            let is_new_file = !Arc::ptr_eq(&next.file, &task[task.len() - 1].file);
            footer_bytes += if is_new_file { next.file.input.footer_bytes } else { 0 };
            bytes = bytes.saturating_add(next.bytes);
            if bytes > budget.task_bytes || footer_bytes > budget.task_footer_bytes {
                break;
            }
            task.extend(parts.next());
        }
        Some(task)
    })
}

fn parts_of<'a>(input: &'a InputFile, own: Share) -> impl Iterator<Item = Part<'a>> {
    let (file, mut rows_before) = (Arc::new(LazyFile { input, opened: Mutex::default() }), 0);
    input.segments.iter().enumerate().flat_map(move |(index, segment)| {
        let rows = own.part_of(rows_before, segment.rows as u64);
        rows_before += segment.rows as u64;
        let (file, row_bytes) = (file.clone(), segment.estimate.row_bytes);
        rows.into_iter().flat_map(move |rows| {
            let count = if input.has_row_groups {
                rows.len().saturating_mul(row_bytes).div_ceil(MAX_PART_BYTES)
            } else {
                1
            };
            let (step, file) = (rows.len().div_ceil(count.max(1)).max(1), file.clone());
            // A range without rows is read too, since it may bring a dictionary.
            (rows.start..rows.end.max(rows.start + 1)).step_by(step).map(move |start| {
                let rows = start..rows.end.min(start + step);
                let bytes =
                    rows.len().saturating_mul(row_bytes).max(segment.estimate.decoder_bytes);
                Part { file: file.clone(), segment: index, rows, bytes }
            })
        })
    })
}
