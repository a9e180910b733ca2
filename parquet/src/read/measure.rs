//! Holds the loaded pages of some row ranges, and measures those that a table's rows need.

use std::ops::Range;
use std::sync::Arc;

use gpushuffle_memory::Buffer;

use super::headers::PageRows;
use super::load::{LoadedPage, LoadedPages, load};
use super::mapping::{Leaf, Output};
use super::plan::{Plan, load_bytes};
use super::shared::SharedList;
use crate::engine::{Arena, Engine};
use crate::kernels::decode_page::{Encoding, JoinPrefixes, MeasurePage};
use crate::kernels::decoded::{Layout, PageLevels, PageValues};
use crate::kernels::fault::Fault;
use crate::{Error, Result};

const CONTINUES_NOTHING: &str = "its first value is in the middle of a list";

/// Consecutive row ranges that can be one table, with all the pages that they need.
pub(super) struct Loaded {
    pub(super) plans: Vec<Plan>,
    /// By plan, and then by leaf.
    chunks: Vec<Vec<LoadedChunk>>,
    _buffers: Vec<Buffer>,
}

struct LoadedChunk {
    dictionary: Option<MeasurePage>,
    /// The place of the first among the chunk's.
    first_page: usize,
    pages: Vec<LoadedPage>,
}

/// Pages that have been measured for some rows.
pub(super) struct Measured {
    /// By leaf, and then in the order of their rows.
    pub(super) pages: Vec<MeasurePage>,
    /// The plan that each is from.
    pub(super) plans: Vec<usize>,
    /// Which of them each leaf has.
    pub(super) leaves: Vec<Range<usize>>,
    buffers: Vec<Buffer>,
}

/// Gives tasks their scratch, which is allocated once all are known.
#[derive(Default)]
struct Tasks {
    tasks: Vec<MeasurePage>,
    scratch: Arena,
}

impl Tasks {
    /// `rows` are the wanted ones, as [`MeasurePage`] counts them.
    fn add(
        &mut self,
        leaf: &Leaf,
        page: &LoadedPage,
        rows: Range<i32>,
        encoding: Encoding,
    ) -> &mut MeasurePage {
        let header = &page.header;
        let entries = if leaf.max_repetition > 0 {
            header.entries
        } else {
            header.entries.min(rows.end as u32)
        } as usize;
        let scratch = MeasurePage::scratch_bytes(encoding, leaf.layout, leaf.stored_width, entries);
        let [repetition_len, definition_len] = header.level_lens.unwrap_or_default();
        let mut levels =
            |greatest: u8| self.scratch.reserve(if greatest > 0 { entries } else { 0 });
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
            len: header.len - header.level_bytes() as u32,
            repetition_len,
            definition_len,
            entries: header.entries,
            encoding,
            max_repetition: leaf.max_repetition.into(),
            first_row: rows.start,
            end_row: rows.end,
            item_definitions: leaf.item_definitions,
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

    /// `failed` makes the error of a task, by its place.
    ///
    /// # Safety
    /// The tasks' pages, and the dictionaries that they were given, must still be loaded.
    unsafe fn run(
        mut self,
        engine: &Engine,
        failed: impl Fn(usize, &str) -> Error,
    ) -> Result<(Vec<MeasurePage>, Buffer)> {
        let scratch = self.scratch.allocate(engine)?;
        for task in &mut self.tasks {
            let address = |offset: usize, greatest: u32| {
                if greatest > 0 { scratch.address() + offset } else { 0 }
            };
            task.scratch += scratch.address();
            task.levels.definitions = address(task.levels.definitions, task.levels.max_definition);
            task.levels.repetitions = address(task.levels.repetitions, task.max_repetition);
        }
        // SAFETY: the caller vouches for the pages, and each task has the scratch that it needs.
        unsafe { engine.run(&mut self.tasks)? };
        match self.tasks.iter().position(|task| task.fault != Fault::NONE) {
            Some(place) => Err(failed(place, self.tasks[place].fault.reason())),
            None => Ok((self.tasks, scratch)),
        }
    }
}

const ALL_ROWS: Range<i32> = -1..i32::MAX;

impl Plan {
    pub(super) fn damaged(&self, leaf: usize, reason: &str) -> Error {
        self.range.file.damaged(self.leaves[leaf].index, reason)
    }

    /// Finds which rows each page has, where only its levels say so. That loads those columns an
    /// extra time, in runs of `max_bytes` that the threads on this row group share.
    pub(super) fn count_rows(&self, engine: &Engine, max_bytes: usize) -> Result<()> {
        for (place, chunk) in
            self.chunks.iter().enumerate().filter(|(_, own)| own.rows.get().is_none())
        {
            let leaf = &self.leaves[place];
            let (runs, counts) = chunk.counting.get_or_init(|| {
                let (mut runs, mut bytes) = (Vec::<Range<usize>>::new(), 0);
                for (index, page) in chunk.pages.iter().enumerate() {
                    let own = load_bytes(leaf, page, true);
                    match runs.last_mut().filter(|_| bytes + own <= max_bytes) {
                        Some(run) => (run.end, bytes) = (index + 1, bytes + own),
                        None => (_, bytes) = (runs.push(index..index + 1), own),
                    }
                }
                let counts = SharedList::new(runs.len());
                (runs, counts)
            });
            let count = |run: usize| -> Result<Arc<[_]>> {
                let headers = chunk.pages[runs[run].clone()].iter();
                let loaded = load(
                    engine,
                    &Vec::from_iter(headers.map(|&page| self.stored_page(place, page))),
                )?;
                let mut tasks = Tasks::default();
                loaded
                    .pages
                    .iter()
                    .for_each(|page| _ = tasks.add(leaf, page, ALL_ROWS, Encoding::LEVELS_ONLY));
                // SAFETY: the pages stay loaded until this closure ends.
                let (tasks, _) =
                    unsafe { tasks.run(engine, |_, reason| self.damaged(place, reason))? };
                Ok(tasks.iter().map(|task| (task.rows, task.first_repetition != 0)).collect())
            };
            let counts = counts.get(&Vec::from_iter(0..runs.len()), count)?;
            self.set_rows(place, counts.iter().flat_map(|run| run.iter().copied()))?;
        }
        Ok(())
    }

    /// From the counts of all of a leaf's pages.
    fn set_rows(&self, leaf: usize, counts: impl Iterator<Item = (u32, bool)>) -> Result<()> {
        let pages =
            PageRows::of_counts(counts).ok_or_else(|| self.damaged(leaf, CONTINUES_NOTHING))?;
        let (found, rows) =
            (pages.last().map_or(0, |last| last.first + last.count), self.range.group_rows());
        if found != rows {
            return Err(self.damaged(leaf, &format!("a row group holds {found} rows, not {rows}")));
        }
        _ = self.chunks[leaf].rows.set(pages);
        Ok(())
    }
}

impl Loaded {
    /// The plans must join, and each be of a whole row group or know the rows of its pages.
    pub(super) fn new(engine: &Engine, plans: Vec<Plan>) -> Result<Self> {
        let (mut stored, mut shapes) = (Vec::new(), Vec::new());
        for plan in &plans {
            for (place, chunk) in plan.chunks.iter().enumerate() {
                let own = plan.pages_of(place, &plan.range.rows);
                let is_used = |_: &_| {
                    matches!(plan.leaves[place].output, Output::Values { .. })
                        && chunk.pages[own.clone()]
                            .iter()
                            .any(|page| page.encoding == Encoding::RLE_DICTIONARY)
                };
                let dictionary = chunk.dictionary.filter(is_used);
                let headers = dictionary.iter().chain(&chunk.pages[own.clone()]);
                stored.extend(headers.map(|&header| plan.stored_page(place, header)));
                shapes.push((dictionary.is_some(), own));
            }
        }
        let LoadedPages { pages, buffers } = load(engine, &stored)?;

        let (mut pages, mut shapes, mut chunks) =
            (pages.into_iter(), shapes.into_iter(), Vec::new());
        let (mut tasks, mut owners) = (Tasks::default(), Vec::new());
        for (index, plan) in plans.iter().enumerate() {
            let own = plan.leaves.iter().zip(&mut shapes).enumerate().map(
                |(place, (leaf, (has_dictionary, own)))| {
                    for page in pages.by_ref().take(has_dictionary.into()) {
                        let flat = Leaf {
                            max_definition: 0,
                            max_repetition: 0,
                            output: Output::Nulls,
                            ..*leaf
                        };
                        tasks.add(&flat, &page, ALL_ROWS, Encoding::PLAIN);
                        owners.push((index, place));
                    }
                    LoadedChunk {
                        dictionary: None,
                        first_page: own.start,
                        pages: pages.by_ref().take(own.len()).collect(),
                    }
                },
            );
            chunks.push(Vec::from_iter(own));
        }
        let failed =
            |task: usize, reason: &str| plans[owners[task].0].damaged(owners[task].1, reason);
        // SAFETY: the buffers hold the pages.
        let (dictionaries, scratch) = unsafe { tasks.run(engine, failed)? };
        for (dictionary, (plan, leaf)) in dictionaries.into_iter().zip(owners) {
            chunks[plan][leaf].dictionary = Some(dictionary);
        }
        Ok(Loaded { plans, chunks, _buffers: buffers.into_iter().chain([scratch]).collect() })
    }

    pub(super) fn rows(&self) -> usize {
        self.plans.iter().map(|plan| plan.range.rows.len()).sum()
    }

    /// The plans that have some of these rows, by their places, with those rows of their row groups.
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

    /// Unless every page's rows are known, these must be all the rows, after which they are.
    pub(super) fn measure(&self, engine: &Engine, rows: Range<usize>) -> Result<Measured> {
        let parts = Vec::from_iter(self.parts_of(rows));
        let (mut tasks, mut plans, mut leaves, mut uncounted) =
            (Tasks::default(), Vec::new(), Vec::new(), Vec::new());
        for (place, leaf) in self.plans[0].leaves.iter().enumerate() {
            let first = plans.len();
            for (index, rows) in &parts {
                let (plan, chunk, before) =
                    (&self.plans[*index], &self.chunks[*index][place], plans.len());
                let known = plan.chunks[place].rows.get();
                let pages =
                    known.map_or(0..chunk.pages.len(), |all| PageRows::overlapping(all, rows));
                for page in pages {
                    let within = |row: usize, own: PageRows| {
                        (row as i64 - own.first as i64).clamp(-1, i32::MAX.into()) as i32
                    };
                    let wanted = known.map_or(ALL_ROWS, |all| {
                        within(rows.start, all[page])..within(rows.end, all[page])
                    });
                    let page = &chunk.pages[page - chunk.first_page];
                    let encoding = if leaf.output == Output::Nulls {
                        Encoding::LEVELS_ONLY
                    } else {
                        page.header.encoding
                    };
                    let task = tasks.add(leaf, page, wanted, encoding);
                    if let Some(entries) = &plan.dictionaries[place] {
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
                uncounted.extend(known.is_none().then_some((plan, place, before..plans.len())));
            }
            leaves.push(first..plans.len());
        }
        let failed = |task: usize, reason: &str| {
            self.plans[plans[task]].damaged(leaves.partition_point(|own| own.end <= task), reason)
        };
        // SAFETY: the pages and dictionaries stay loaded while `self` lives.
        let (pages, scratch) = unsafe { tasks.run(engine, failed)? };
        for (plan, leaf, own) in uncounted {
            plan.set_rows(
                leaf,
                pages[own].iter().map(|page| (page.rows, page.first_repetition != 0)),
            )?;
        }
        for (leaf, own) in self.plans[0].leaves.iter().zip(&leaves) {
            if let Some(page) = first_orphan(&leaf.item_definitions, &pages[own.clone()]) {
                return Err(failed(own.start + page, Fault::BAD_LEVELS.reason()));
            }
        }
        Ok(Measured { pages, plans, leaves, buffers: vec![scratch] })
    }
}

/// The first of a leaf's pages that adds to a list which the page before does not end in.
fn first_orphan(item_definitions: &[u8], pages: &[MeasurePage]) -> Option<usize> {
    let mut definition = 0;
    pages.iter().position(|page| {
        let PageLevels { first, end, .. } = page.levels;
        let repetition = if first == 0 { page.first_repetition as usize } else { 0 };
        first < end
            && std::mem::replace(&mut definition, page.last_definition)
                < item_definitions[repetition].into()
    })
}

impl Measured {
    /// Rebuilds the strings of DELTA_BYTE_ARRAY pages, after which they are like any others.
    ///
    /// # Safety
    /// The pages must still be loaded, and each have under 4 GiB of strings to join.
    pub(super) unsafe fn join_prefixes(&mut self, engine: &Engine) -> Result<()> {
        let has_prefixes = |page: &&mut MeasurePage| {
            page.encoding == Encoding::DELTA_BYTE_ARRAY && page.values.count > 0
        };
        let (pages, mut arena) =
            (Vec::from_iter(self.pages.iter_mut().filter(has_prefixes)), Arena::default());
        if pages.is_empty() {
            return Ok(());
        }
        let offsets = Vec::from_iter(pages.iter().map(|page| arena.reserve(page.joined_bytes)));
        let joined = arena.allocate(engine)?;
        let mut tasks = Vec::from_iter(pages.into_iter().zip(offsets).map(|(page, offset)| {
            let MeasurePage { prefixes, suffix_starts, suffixes, values, .. } = page;
            (values.data, values.data_len) = (joined.address() + offset, page.joined_bytes as u32);
            let (to, starts) = (values.data, values.starts);
            let (first, end) = (values.first as usize, (values.first + values.count) as usize);
            (values.starts, values.first) = (starts + 4 * first, 0);
            JoinPrefixes {
                prefixes: *prefixes,
                suffix_starts: *suffix_starts,
                suffixes: *suffixes,
                starts,
                to,
                first,
                end,
            }
        }));
        self.buffers.push(joined);
        // SAFETY: measuring has checked the lengths, and each task has room for their sum.
        unsafe { engine.run(&mut tasks) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_may_only_add_to_a_list_that_the_page_before_ends_in() {
        let page = |(first_repetition, last_definition)| MeasurePage {
            first_repetition,
            last_definition,
            levels: PageLevels { end: 1, ..PageLevels::default() },
            ..MeasurePage::default()
        };
        let orphan = |pages: [(u32, u32); 2]| first_orphan(&[0, 2, 3], &pages.map(page));
        assert_eq!(orphan([(0, 3), (2, 0)]), None);
        assert_eq!(orphan([(0, 2), (1, 3)]), None);
        assert_eq!(orphan([(0, 2), (2, 3)]), Some(1));
        assert_eq!(orphan([(0, 0), (1, 3)]), Some(1));
    }
}
