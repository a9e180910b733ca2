//! Encodes column chunks into uncompressed pages in three phases: levels, dictionaries and pages.
//! Each phase is one launch for all the chunks.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Zeroable;
use gpushuffle_memory::Buffer;
use parquet::basic::Type as Physical;

use super::bounds::{Truncation, for_floats, truncated};
use super::dictionary::{DeviceDictionary, DictionaryCache};
use super::leaves::{LeafArrays, LeafType, Values};
use super::page::{EncodedChunk, MAX_PAGE_BYTES, Page};
use crate::Result;
use crate::engine::{Arena, Engine};
use crate::kernels::decode_page::Encoding;
use crate::kernels::encode_dictionary::EncodeDictionary;
use crate::kernels::encode_levels::{EncodeLevels, Node, Order};
use crate::kernels::encode_page::EncodePage;
use crate::kernels::leaf::{Leaf, Selection, ToPhysical};
use crate::kernels::task_error::TaskError;
use crate::kernels::{NONE, bits_for};

/// The `parquet` crate's default. Pages this small let readers skip rows by the page index.
const MAX_PAGE_ROWS: usize = 20_000;
/// The default of other writers.
const MAX_DICTIONARY_BYTES: usize = 1 << 20;

/// The input for one column chunk: one leaf of one table.
pub(super) struct Chunk<'a> {
    pub(super) leaf: &'a LeafType,
    pub(super) arrays: LeafArrays,
    pub(super) dictionary_cache: &'a DictionaryCache,
}

/// A column chunk's dictionary page, and its values' codes.
struct Dictionary {
    entries: Selection,
    bytes: usize,
    /// The address of the codes of all its pages, in order. It is zero if an Arrow dictionary is
    /// written whole: then the pages' indices are the codes, and the host has the dictionary page.
    codes: usize,
}

/// The state of some column chunks between the phases of encoding.
struct ChunkEncoder<'a> {
    engine: &'a Engine,
    chunks: &'a [Chunk<'a>],
    entries: Vec<Option<Arc<DeviceDictionary>>>,
    pages: Vec<EncodeLevels>,
    /// For each chunk, its range of `pages`.
    page_ranges: Vec<Range<usize>>,
    dictionaries: Vec<Option<Dictionary>>,
    scratch: Vec<Buffer>,
}

impl Chunk<'_> {
    fn has_indices(&self) -> bool {
        self.leaf.descriptor.max_def_level() > 0
            || matches!(self.arrays.values, Values::Dictionary { .. })
    }

    /// Estimates the bytes of its pages as PLAIN. Dictionary encoding can make them fewer, and
    /// expanding an Arrow dictionary more.
    pub(super) fn plain_bytes(&self) -> usize {
        self.leaf.plain_bytes(self.arrays.elements(), self.arrays.string_bytes())
            + self.arrays.max_entries() / 4
    }

    /// Estimates the memory that encoding it takes besides its pages.
    pub(super) fn scratch_bytes(&self) -> usize {
        let descriptor = &self.leaf.descriptor;
        let levels = usize::from(descriptor.max_def_level() > 0)
            + usize::from(descriptor.max_rep_level() > 0);
        let words =
            usize::from(self.has_indices()) + usize::from(self.leaf.conversion != ToPhysical::BITS);
        let table = 5 * self.plain_bytes().min(MAX_DICTIONARY_BYTES);
        levels * self.arrays.max_entries() + 4 * words * self.arrays.elements() + table
    }
}

/// Returns each chunk's pages and the buffer that holds them, or `None` if that would be over
/// `max_bytes`.
///
/// # Safety
/// The chunks' tables must be ready on the engine's device and stay alive during the call. Each
/// leaf must have under 2^31 elements and 4 GiB of strings.
pub(super) unsafe fn encode(
    engine: &Engine,
    chunks: &[Chunk<'_>],
    page_bytes: usize,
    max_bytes: usize,
) -> Result<Option<(Vec<EncodedChunk>, Buffer)>> {
    let (entries, pages, page_ranges, dictionaries, scratch) = Default::default();
    let mut state =
        ChunkEncoder { engine, chunks, entries, pages, page_ranges, dictionaries, scratch };
    // SAFETY: each phase needs the live tables that this function requires, and the phases before
    // it to have succeeded, which the order and `?` ensure.
    unsafe {
        state.encode_levels(page_bytes)?;
        state.choose_dictionaries()?;
        state.encode_pages(max_bytes)
    }
}

impl ChunkEncoder<'_> {
    /// Splits each chunk into pages, and computes their levels, values and bounds.
    ///
    /// # Safety
    /// The chunks' tables must be live and ready on the engine's device, within the sizes that
    /// [`encode`] allows.
    unsafe fn encode_levels(&mut self, page_bytes: usize) -> Result<()> {
        // Offsets become addresses once the buffer exists. Zero means an absent array, so a dummy
        // array takes that offset.
        let (mut arena, mut nodes) = (Arena::default(), Vec::<Node>::new());
        arena.reserve(1);
        for chunk @ Chunk { leaf, arrays, .. } in self.chunks {
            let mut task = EncodeLevels {
                order: leaf.order,
                nodes: nodes.len(),
                node_count: arrays.nodes.len() as u32,
                ..Zeroable::zeroed()
            };
            // SAFETY: `set_values` needs the chunk's table to be live and ready, which this
            // function requires.
            self.entries.push(unsafe { self.set_values(chunk, &mut task)? });
            let mut reserve_if =
                |is_needed: bool, bytes| if is_needed { arena.reserve(bytes) } else { 0 };
            task.definitions =
                reserve_if(leaf.descriptor.max_def_level() > 0, arrays.max_entries());
            task.repetitions =
                reserve_if(leaf.descriptor.max_rep_level() > 0, arrays.max_entries());
            task.values.indices = reserve_if(chunk.has_indices(), 4 * arrays.elements());
            let has_ends = |node: &Node| node.offsets != 0 && self.engine.has_gpu_kernels();
            for (node, len) in arrays.nodes.iter().zip(&arrays.lens) {
                nodes.push(Node { ends: reserve_if(has_ends(node), 4 * len), ..*node });
            }
            if let Some(max) = leaf.max_decimal {
                (task.min_decimal, task.max_decimal) = ((-max).to_le_bytes(), max.to_le_bytes());
                task.checks_decimals = 1;
            }
            let (rows, first) = (arrays.lens[0], self.pages.len());
            let page_rows =
                rows.div_ceil(chunk.plain_bytes().div_ceil(page_bytes).max(1)).min(MAX_PAGE_ROWS);
            for at in (0..rows).step_by(page_rows) {
                let rows = page_rows.min(rows - at) as u32;
                self.pages.push(EncodeLevels { first_row: at as u32, rows, ..task });
            }
            self.page_ranges.push(first..self.pages.len());
        }
        let scratch = arena.allocate(self.engine)?;
        let to_address =
            |offset: &mut usize| *offset += if *offset == 0 { 0 } else { scratch.address() };
        nodes.iter_mut().for_each(|node| to_address(&mut node.ends));
        let nodes = self.engine.upload(&nodes)?;
        for page in &mut self.pages {
            page.nodes = nodes.address() + page.nodes * size_of::<Node>();
            [&mut page.definitions, &mut page.repetitions, &mut page.values.indices]
                .into_iter()
                .for_each(to_address);
        }
        // SAFETY: the leaves and nodes point into tables that this function requires to be live.
        // `nodes` is uploaded, and `scratch` has the levels, indices and list ends that were
        // reserved above for each leaf.
        unsafe { self.engine.run(&mut self.pages)? };
        self.scratch.push(scratch);
        let Some(page) = self.pages.iter().position(|page| page.error != TaskError::NONE) else {
            return Ok(());
        };
        let leaf = self.chunks[self.page_ranges.partition_point(|pages| pages.end <= page)].leaf;
        Err(leaf.cannot_hold(match self.pages[page].error {
            TaskError::BAD_DECIMAL => "a decimal with more digits than its precision",
            _ => "a null in a field that is not nullable",
        }))
    }

    /// Points `task` at the chunk's values. For an Arrow dictionary array, this uploads the
    /// dictionary and returns it.
    ///
    /// # Safety
    /// The chunk's table must be live and ready on the engine's device.
    unsafe fn set_values(
        &self,
        chunk: &Chunk<'_>,
        task: &mut EncodeLevels,
    ) -> Result<Option<Arc<DeviceDictionary>>> {
        let (keys, width, values) = match chunk.arrays.values {
            Values::Plain(leaf) => {
                task.leaf = leaf;
                return Ok(None);
            }
            Values::Dictionary { keys, width, ref entries } => (keys, width, entries),
        };
        let all_keys = (keys, width, chunk.arrays.elements());
        // SAFETY: `get` needs that many keys ready on the device. The table is live, as this
        // function requires, and a dictionary array has a key for each element.
        let entries =
            unsafe { chunk.dictionary_cache.get((self.engine, chunk.leaf), values, all_keys)? };
        let (keys, width) = entries.keys.as_ref().map_or((keys, width), |new| (new.address(), 4));
        (task.leaf, task.keys, task.key_width) = (entries.leaf, keys, width as u32);
        (task.key_codes, task.key_count) =
            (entries.codes.address(), (entries.codes.len() / 4) as u32);
        Ok(Some(entries))
    }

    fn pages_of(&self, chunk: usize) -> &[EncodeLevels] {
        &self.pages[self.page_ranges[chunk].clone()]
    }

    /// A chunk's count of non-null values, and their size as PLAIN.
    fn totals(&self, chunk: usize) -> (usize, usize) {
        let values = self.pages_of(chunk).iter().map(|page| page.values.count as usize).sum();
        let string_bytes = self.pages_of(chunk).iter().map(|page| page.string_bytes).sum();
        (values, self.chunks[chunk].leaf.plain_bytes(values, string_bytes))
    }

    /// Tries a dictionary for each chunk, and keeps those that are smaller than the values as
    /// PLAIN.
    ///
    /// # Safety
    /// `encode_levels` must have succeeded, and the chunks' tables must still be live.
    unsafe fn choose_dictionaries(&mut self) -> Result<()> {
        let (mut arena, mut tasks, mut owners) = (Arena::default(), Vec::new(), Vec::new());
        for (index, Chunk { leaf, .. }) in self.chunks.iter().enumerate() {
            let whole = self.entries[index].as_ref().filter(|arrow| arrow.page.is_some());
            self.dictionaries.push(whole.map(|arrow| Dictionary {
                entries: Selection::of_range(0..arrow.count),
                bytes: 0,
                codes: 0,
            }));
            let (values, plain_bytes) = self.totals(index);
            if whole.is_some() || values == 0 || leaf.conversion == ToPhysical::BITS {
                continue;
            }
            // With a larger dictionary, the codes would take about all that it saves.
            let max_bytes = MAX_DICTIONARY_BYTES.min(plain_bytes - plain_bytes / 4);
            let max_entries = values.min(max_bytes / leaf.plain_bytes(1, 0) + 1);
            let slots = if self.engine.has_gpu_kernels() {
                EncodeDictionary::slots_for(max_entries)
            } else {
                0
            };
            owners.push(index);
            tasks.push(EncodeDictionary {
                leaf: self.pages_of(index)[0].leaf,
                pages: self.page_ranges[index].start * size_of::<Selection>(),
                codes: arena.reserve(4 * values),
                slots: arena.reserve(4 * slots),
                entries: arena.reserve(4 * max_entries),
                page_count: self.page_ranges[index].len() as u32,
                slot_count: slots as u32,
                max_entries: max_entries as u32,
                max_bytes: max_bytes as u32,
                entry_count: NONE,
                entry_bytes: 0,
            });
        }
        let scratch = arena.allocate(self.engine)?;
        let pages =
            self.engine.upload(&Vec::from_iter(self.pages.iter().map(|page| page.values)))?;
        for task in &mut tasks {
            task.pages += pages.address();
            [&mut task.codes, &mut task.slots, &mut task.entries]
                .into_iter()
                .for_each(|at| *at += scratch.address());
        }
        // SAFETY: the uploaded selections come from `encode_levels`, so they lie within their live
        // leaves. `scratch` has the codes, slots and entries that were reserved above for each
        // task.
        unsafe { self.engine.run(&mut tasks)? };
        for (task, index) in tasks.iter().zip(owners).filter(|(task, _)| task.entry_count != NONE) {
            let (values, plain_bytes) = self.totals(index);
            let entries = Selection { indices: task.entries, first: 0, count: task.entry_count };
            let bytes = task.entry_bytes as usize;
            if bytes + values * code_bits(entries) as usize / 8 < plain_bytes {
                self.dictionaries[index] = Some(Dictionary { entries, bytes, codes: task.codes });
            }
        }
        self.scratch.push(scratch);
        Ok(())
    }

    /// Writes the pages. Returns `None` if they would take over `max_bytes`.
    ///
    /// # Safety
    /// `encode_levels` and `choose_dictionaries` must have succeeded, and the chunks' tables must
    /// still be live.
    unsafe fn encode_pages(self, max_bytes: usize) -> Result<Option<(Vec<EncodedChunk>, Buffer)>> {
        let (mut arena, mut tasks, mut chunks) = (Arena::default(), Vec::new(), Vec::new());
        for index in 0..self.chunks.len() {
            let (mut planned, pages): (Vec<_>, Vec<_>) = self.plan_pages(index).unzip();
            if planned.iter().any(|task| task.len > MAX_PAGE_BYTES) && max_bytes == usize::MAX {
                return Err(self.chunks[index].leaf.cannot_hold("a value too long for a page"));
            }
            planned.iter_mut().for_each(|task| task.to = arena.reserve(task.len));
            tasks.append(&mut planned);
            let whole_dictionary =
                self.entries[index].as_ref().and_then(|arrow| arrow.page.clone());
            chunks.push(EncodedChunk { whole_dictionary, pages });
        }
        if arena.len() > max_bytes || tasks.iter().any(|task| task.len > MAX_PAGE_BYTES) {
            return Ok(None);
        }
        let buffer = arena.allocate(self.engine)?;
        tasks.iter_mut().for_each(|task| task.to += buffer.address());
        // SAFETY: the tasks read the live tables, and the levels, indices and codes that
        // `self.scratch` still holds. Each writes at most its `len`, which was reserved for it in
        // `buffer`.
        unsafe { self.engine.run(&mut tasks)? };
        for (page, task) in chunks.iter_mut().flat_map(|chunk| &mut chunk.pages).zip(tasks) {
            (page.address, page.uncompressed_len) = (task.to, task.len);
        }
        Ok(Some((chunks, buffer)))
    }

    /// A task and a description for each of a chunk's pages. Each task's `len` is the room that it
    /// needs.
    fn plan_pages(&self, chunk: usize) -> impl Iterator<Item = (EncodePage, Page)> {
        let (leaf_type, dictionary) = (self.chunks[chunk].leaf, self.dictionaries[chunk].as_ref());
        let leaf: Leaf = self.pages_of(chunk)[0].leaf;
        let truncation = match leaf_type.descriptor.physical_type() {
            Physical::BYTE_ARRAY if leaf_type.is_text => Truncation::BetweenCharacters,
            Physical::BYTE_ARRAY => Truncation::Anywhere,
            _ => Truncation::Never,
        };
        let first = dictionary.filter(|dict| dict.codes != 0).map(|dict| {
            let task =
                EncodePage { leaf, values: dict.entries, len: dict.bytes, ..Default::default() };
            (task, Page::dictionary(dict.entries.count as usize))
        });
        let encoding =
            if dictionary.is_some() { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN };
        let mut values_before = 0;
        first.into_iter().chain(self.pages_of(chunk).iter().map(move |found| {
            let values = found.values.count as usize;
            let codes = dictionary.map(|dict| {
                if dict.codes == 0 { found.values.indices } else { dict.codes + 4 * values_before }
            });
            values_before += values;
            let mut task = EncodePage {
                leaf,
                values: found.values,
                definitions: found.definitions,
                repetitions: found.repetitions,
                codes: codes.unwrap_or(0),
                entries: found.entries,
                definition_bits: bits_for(leaf_type.descriptor.max_def_level() as u32),
                repetition_bits: bits_for(leaf_type.descriptor.max_rep_level() as u32),
                code_bits: dictionary.map_or(0, |dict| code_bits(dict.entries)),
                ..EncodePage::default()
            };
            task.len = task.max_len(leaf_type.plain_bytes(values, found.string_bytes));
            let bounds = truncated(&found.bounds, truncation);
            let page = Page {
                encoding,
                rows: found.rows as usize,
                entries: found.entries as usize,
                values,
                string_bytes: found.string_bytes,
                bounds: if leaf_type.order == Order::FLOAT {
                    bounds.and_then(for_floats)
                } else {
                    bounds
                },
                ..Page::default()
            };
            (task, page)
        }))
    }
}

fn code_bits(entries: Selection) -> u32 {
    bits_for(entries.count - 1).max(1)
}
