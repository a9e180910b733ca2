//! Holds the loaded pages of some row ranges, and measures the pages that a table's rows need.
//! Measuring validates a page and counts what it holds, so that the table can be allocated exactly.

use std::ops::Range;
use std::sync::Arc;

use gpushuffle_memory::Buffer;

use super::headers::{PageRows, wrong_row_count};
use super::lazy_list::LazyList;
use super::load::{LoadedPage, LoadedPages, load};
use super::mapping::{Leaf, Output};
use super::plan::{Plan, load_bytes};
use crate::engine::{Arena, Engine};
use crate::kernels::decode_page::{Encoding, ExpandPrefixes, MeasurePage};
use crate::kernels::measured_page::{Layout, PageLevels, PageValues};
use crate::kernels::task_error::TaskError;
use crate::{Error, Result};

const STARTS_MID_LIST: &str = "its first page begins in the middle of a list";

/// Consecutive row ranges that can form one table, with all the pages that they need on the device.
pub(super) struct LoadedRanges {
    pub(super) plans: Vec<Plan>,
    /// By plan, and then by leaf.
    chunks: Vec<Vec<LoadedChunk>>,
    _buffers: Vec<Buffer>,
}

struct LoadedChunk {
    dictionary: Option<MeasurePage>,
    /// The index of `pages[0]` among all the data pages of the column chunk.
    first_page: usize,
    pages: Vec<LoadedPage>,
}

/// Pages that have been measured for some rows.
pub(super) struct MeasuredPages {
    /// By leaf, and then in the order of their rows.
    pub(super) pages: Vec<MeasurePage>,
    /// For each page, the index of its plan.
    pub(super) plans: Vec<usize>,
    /// For each leaf, its range of `pages`.
    pub(super) leaves: Vec<Range<usize>>,
    buffers: Vec<Buffer>,
}

/// Collects `MeasurePage` tasks. Their scratch is allocated once all of them are known.
#[derive(Default)]
struct MeasureTasks {
    tasks: Vec<MeasurePage>,
    scratch: Arena,
}

impl MeasureTasks {
    /// `rows` are the wanted rows, counted from the first that begins in the page.
    fn add(
        &mut self,
        leaf: &Leaf,
        page: &LoadedPage,
        rows: Range<i32>,
        encoding: Encoding,
    ) -> &mut MeasurePage {
        let header = &page.header;
        let max_entries = if leaf.max_repetition > 0 { u32::MAX } else { rows.end as u32 };
        let entries = header.entries.min(max_entries) as usize;
        let scratch = MeasurePage::scratch_bytes(encoding, leaf.layout, leaf.stored_width, entries);
        let [repetition_len, definition_len] = header.level_lens.unwrap_or_default();
        let mut levels = |max: u8| self.scratch.reserve(if max > 0 { entries } else { 0 });
        let levels = PageLevels {
            definitions: levels(leaf.max_definition),
            repetitions: levels(leaf.max_repetition),
            max_definition: leaf.max_definition.into(),
            ..PageLevels::default()
        };
        self.tasks.push(MeasurePage {
            data: page.data,
            level_data: page.level_data,
            scratch: self.scratch.reserve(scratch.expect("the plan has checked the encoding")),
            len: header.uncompressed_len - header.level_bytes() as u32,
            repetition_len,
            definition_len,
            entries: header.entries,
            encoding,
            max_repetition: leaf.max_repetition.into(),
            first_row: rows.start,
            end_row: rows.end,
            element_levels: leaf.element_levels,
            levels,
            values: PageValues {
                layout: leaf.layout,
                width: leaf.stored_width,
                ..PageValues::default()
            },
            ..MeasurePage::default()
        });
        self.tasks.last_mut().expect("it has just been added")
    }

    /// Allocates the scratch and runs the tasks. `failed` makes the error for a task's index.
    ///
    /// # Safety
    /// The tasks' pages, and the dictionaries that they were given, must stay loaded during the
    /// call.
    unsafe fn run(
        mut self,
        engine: &Engine,
        failed: impl Fn(usize, &str) -> Error,
    ) -> Result<(Vec<MeasurePage>, Buffer)> {
        let scratch = self.scratch.allocate(engine)?;
        for task in &mut self.tasks {
            let address = |offset: usize, max_level: u32| {
                if max_level > 0 { scratch.address() + offset } else { 0 }
            };
            task.scratch += scratch.address();
            task.levels.definitions = address(task.levels.definitions, task.levels.max_definition);
            task.levels.repetitions = address(task.levels.repetitions, task.max_repetition);
        }
        // SAFETY: the tasks' pages are loaded, as this function requires. Their levels and scratch
        // were just moved into `scratch`, where `add` reserved the sizes that they need.
        unsafe { engine.run(&mut self.tasks)? };
        match self.tasks.iter().position(|task| task.error != TaskError::NONE) {
            Some(task) => Err(failed(task, self.tasks[task].error.reason())),
            None => Ok((self.tasks, scratch)),
        }
    }
}

const ALL_ROWS: Range<i32> = -1..i32::MAX;

impl Plan {
    pub(super) fn damaged(&self, leaf: usize, reason: &str) -> Error {
        self.range.file.damaged(self.leaves[leaf].index, reason)
    }

    /// Finds which rows each page has, for columns of lists, where only the repetition levels tell.
    /// That loads those columns an extra time, in batches of `max_bytes` that the threads reading
    /// this row group share out.
    pub(super) fn count_rows(&self, engine: &Engine, max_bytes: usize) -> Result<()> {
        let chunks = self.chunks.iter().enumerate();
        for (leaf_id, chunk) in chunks.filter(|(_, chunk)| chunk.rows.get().is_none()) {
            let leaf = &self.leaves[leaf_id];
            let (runs, counts) = chunk.counting.get_or_init(|| {
                let (mut runs, mut bytes) = (Vec::<Range<usize>>::new(), 0);
                for (index, page) in chunk.pages.iter().enumerate() {
                    let size = load_bytes(leaf, page, true);
                    match runs.last_mut().filter(|_| bytes + size <= max_bytes) {
                        Some(run) => (run.end, bytes) = (index + 1, bytes + size),
                        None => (_, bytes) = (runs.push(index..index + 1), size),
                    }
                }
                let counts = LazyList::new(runs.len());
                (runs, counts)
            });
            let count = |run: usize| -> Result<Arc<[_]>> {
                let headers = chunk.pages[runs[run].clone()].iter();
                let stored = Vec::from_iter(headers.map(|&page| self.stored_page(leaf_id, page)));
                let loaded = load(engine, &stored)?;
                let mut tasks = MeasureTasks::default();
                for page in &loaded.pages {
                    tasks.add(leaf, page, ALL_ROWS, Encoding::LEVELS_ONLY);
                }
                // SAFETY: the tasks' pages must stay loaded, and `loaded` holds them until this
                // closure ends. The tasks have no dictionary.
                let (tasks, _) =
                    unsafe { tasks.run(engine, |_, reason| self.damaged(leaf_id, reason))? };
                Ok(tasks.iter().map(|task| (task.rows, task.first_repetition != 0)).collect())
            };
            let counts = counts.get(&Vec::from_iter(0..runs.len()), count)?;
            self.set_rows(leaf_id, counts.iter().flat_map(|run| run.iter().copied()))?;
        }
        Ok(())
    }

    /// Records which rows each of a leaf's pages has, and checks their total against the footer.
    fn set_rows(&self, leaf: usize, counts: impl Iterator<Item = (u32, bool)>) -> Result<()> {
        let pages =
            PageRows::of_counts(counts).ok_or_else(|| self.damaged(leaf, STARTS_MID_LIST))?;
        let (found, rows) =
            (pages.last().map_or(0, |last| last.first + last.count), self.range.group_rows());
        if found != rows {
            return Err(self.damaged(leaf, &wrong_row_count(found, rows)));
        }
        _ = self.chunks[leaf].rows.set(pages);
        Ok(())
    }
}

impl LoadedRanges {
    /// The plans must be able to merge. Each must cover a whole row group, or know the rows of its
    /// pages.
    pub(super) fn new(engine: &Engine, plans: Vec<Plan>) -> Result<Self> {
        let (mut stored, mut shapes) = (Vec::new(), Vec::new());
        for plan in &plans {
            for (leaf_id, chunk) in plan.chunks.iter().enumerate() {
                let needed = plan.pages_of(leaf_id, &plan.range.rows);
                let pages = &chunk.pages[needed.clone()];
                let has_values = matches!(plan.leaves[leaf_id].output, Output::Values { .. });
                let has_indices =
                    pages.iter().any(|page| page.encoding == Encoding::RLE_DICTIONARY);
                let dictionary = chunk.dictionary.filter(|_| has_values && has_indices);
                let headers = dictionary.iter().chain(pages);
                stored.extend(headers.map(|&header| plan.stored_page(leaf_id, header)));
                shapes.push((dictionary.is_some(), needed));
            }
        }
        let LoadedPages { pages, buffers } = load(engine, &stored)?;

        let (mut pages, mut shapes, mut chunks) =
            (pages.into_iter(), shapes.into_iter(), Vec::new());
        let (mut tasks, mut owners) = (MeasureTasks::default(), Vec::new());
        for (index, plan) in plans.iter().enumerate() {
            let mut loaded = Vec::new();
            for (leaf, (has_dictionary, needed)) in plan.leaves.iter().zip(&mut shapes) {
                for page in pages.by_ref().take(has_dictionary.into()) {
                    let flat = Leaf {
                        max_definition: 0,
                        max_repetition: 0,
                        output: Output::Nulls,
                        ..*leaf
                    };
                    tasks.add(&flat, &page, ALL_ROWS, Encoding::PLAIN);
                    owners.push((index, loaded.len()));
                }
                let pages = pages.by_ref().take(needed.len()).collect();
                loaded.push(LoadedChunk { dictionary: None, first_page: needed.start, pages });
            }
            chunks.push(loaded);
        }
        let failed =
            |task: usize, reason: &str| plans[owners[task].0].damaged(owners[task].1, reason);
        // SAFETY: the tasks' pages must stay loaded, and `buffers` holds them. The tasks are the
        // dictionaries themselves.
        let (dictionaries, scratch) = unsafe { tasks.run(engine, failed)? };
        for (dictionary, (plan, leaf)) in dictionaries.into_iter().zip(owners) {
            chunks[plan][leaf].dictionary = Some(dictionary);
        }
        Ok(LoadedRanges { plans, chunks, _buffers: buffers.into_iter().chain([scratch]).collect() })
    }

    pub(super) fn rows(&self) -> usize {
        self.plans.iter().map(|plan| plan.range.rows.len()).sum()
    }

    /// For each plan that has some of these rows: its index, and those rows counted within its row
    /// group.
    pub(super) fn parts_of(
        &self,
        rows: Range<usize>,
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        let mut before = 0;
        self.plans.iter().enumerate().filter_map(move |(index, plan)| {
            let (first, all) = (before, &plan.range.rows);
            before += all.len();
            let [start, end] =
                [rows.start, rows.end].map(|row| all.start + row.clamp(first, before) - first);
            (start < end).then_some((index, start..end))
        })
    }

    /// Measures the pages that hold these rows. If some page's rows are not yet known, `rows` must
    /// be all the rows, and this call finds them.
    pub(super) fn measure(&self, engine: &Engine, rows: Range<usize>) -> Result<MeasuredPages> {
        let parts = Vec::from_iter(self.parts_of(rows));
        let (mut tasks, mut plans, mut leaves, mut uncounted) =
            (MeasureTasks::default(), Vec::new(), Vec::new(), Vec::new());
        for (leaf_id, leaf) in self.plans[0].leaves.iter().enumerate() {
            let first = plans.len();
            for (index, rows) in &parts {
                let (plan, chunk, before) =
                    (&self.plans[*index], &self.chunks[*index][leaf_id], plans.len());
                let known = plan.chunks[leaf_id].rows.get();
                let pages =
                    known.map_or(0..chunk.pages.len(), |all| PageRows::overlapping(all, rows));
                for page in pages {
                    let within = |row: usize, span: PageRows| {
                        (row as i64 - span.first as i64).clamp(-1, i32::MAX.into()) as i32
                    };
                    let wanted = known.map_or(ALL_ROWS, |all| {
                        within(rows.start, all[page])..within(rows.end, all[page])
                    });
                    let page = &chunk.pages[page - chunk.first_page];
                    let is_null = leaf.output == Output::Nulls;
                    let encoding =
                        if is_null { Encoding::LEVELS_ONLY } else { page.header.encoding };
                    let task = tasks.add(leaf, page, wanted, encoding);
                    if let Some(entries) = &plan.dictionaries[leaf_id] {
                        (task.values.layout, task.dictionary_entries) =
                            (Layout::FIXED, entries.len() as u32);
                    } else if let (Some(dictionary), Encoding::RLE_DICTIONARY) =
                        (&chunk.dictionary, encoding)
                    {
                        (task.values, task.dictionary_entries) =
                            (dictionary.values, dictionary.entries);
                    }
                    plans.push(*index);
                }
                uncounted.extend(known.is_none().then_some((plan, leaf_id, before..plans.len())));
            }
            leaves.push(first..plans.len());
        }
        let failed = |task: usize, reason: &str| {
            self.plans[plans[task]]
                .damaged(leaves.partition_point(|range| range.end <= task), reason)
        };
        // SAFETY: the tasks' pages and dictionaries must stay loaded, and `self._buffers` holds
        // both.
        let (pages, scratch) = unsafe { tasks.run(engine, failed)? };
        for (plan, leaf, range) in uncounted {
            let counts = pages[range].iter().map(|page| (page.rows, page.first_repetition != 0));
            plan.set_rows(leaf, counts)?;
        }
        for (leaf, range) in self.plans[0].leaves.iter().zip(&leaves) {
            if let Some(page) = first_bad_continuation(&leaf.element_levels, &pages[range.clone()])
            {
                return Err(failed(range.start + page, TaskError::BAD_LEVELS.reason()));
            }
        }
        Ok(MeasuredPages { pages, plans, leaves, buffers: vec![scratch] })
    }
}

/// Finds the first of a leaf's pages that continues a list which the previous page does not end in.
fn first_bad_continuation(element_levels: &[u8], pages: &[MeasurePage]) -> Option<usize> {
    let mut definition = 0;
    pages.iter().position(|page| {
        let PageLevels { first, end, .. } = page.levels;
        let repetition = if first == 0 { page.first_repetition as usize } else { 0 };
        first < end
            && std::mem::replace(&mut definition, page.last_definition)
                < element_levels[repetition].into()
    })
}

impl MeasuredPages {
    /// Builds the strings of DELTA_BYTE_ARRAY pages, after which those pages decode like any
    /// others.
    ///
    /// # Safety
    /// The pages must still be loaded, and each must expand to under 4 GiB.
    pub(super) unsafe fn expand_prefixes(&mut self, engine: &Engine) -> Result<()> {
        let has_prefixes = |page: &&mut MeasurePage| {
            page.encoding == Encoding::DELTA_BYTE_ARRAY && page.values.count > 0
        };
        let (pages, mut arena) =
            (Vec::from_iter(self.pages.iter_mut().filter(has_prefixes)), Arena::default());
        if pages.is_empty() {
            return Ok(());
        }
        let offsets = Vec::from_iter(pages.iter().map(|page| arena.reserve(page.expanded_bytes)));
        let strings = arena.allocate(engine)?;
        let mut tasks = Vec::from_iter(pages.into_iter().zip(offsets).map(|(page, offset)| {
            let MeasurePage { prefixes, suffix_starts, suffixes, ref mut values, .. } = *page;
            (values.data, values.data_len) =
                (strings.address() + offset, page.expanded_bytes as u32);
            let (to, starts) = (values.data, values.starts);
            let (first, end) = (values.first as usize, (values.first + values.count) as usize);
            (values.starts, values.first) = (starts + 4 * first, 0);
            ExpandPrefixes { prefixes, suffix_starts, suffixes, starts, to, first, end }
        }));
        self.buffers.push(strings);
        // SAFETY: each task reads a loaded page and its measured scratch, and writes the
        // `expanded_bytes` that were reserved for it. It has at least one string, by the filter
        // above, and under 4 GiB, as this function requires.
        unsafe { engine.run(&mut tasks) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_may_only_continue_a_list_that_the_previous_page_ends_in() {
        let page = |(first_repetition, last_definition)| MeasurePage {
            first_repetition,
            last_definition,
            levels: PageLevels { end: 1, ..PageLevels::default() },
            ..MeasurePage::default()
        };
        let broken = |pages: [(u32, u32); 2]| first_bad_continuation(&[0, 2, 3], &pages.map(page));
        assert_eq!(broken([(0, 3), (2, 0)]), None);
        assert_eq!(broken([(0, 2), (1, 3)]), None);
        assert_eq!(broken([(0, 2), (2, 3)]), Some(1));
        assert_eq!(broken([(0, 0), (1, 3)]), Some(1));
    }
}
