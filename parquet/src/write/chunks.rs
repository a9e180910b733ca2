//! Encodes column chunks into plain pages, with one launch for each phase of all of them.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Zeroable;
use gpushuffle_memory::Buffer;
use parquet::basic::Type as Physical;

use super::bounds::{Cut, for_floats, shortened};
use super::dictionary::{Entries, LastDictionary};
use super::leaves::{LeafArrays, LeafType, Values};
use super::page::{EncodedChunk, MAX_PAGE_BYTES, Page};
use crate::Result;
use crate::engine::{Arena, Engine};
use crate::kernels::decode_page::Encoding;
use crate::kernels::encode_dictionary::EncodeDictionary;
use crate::kernels::encode_levels::{EncodeLevels, Node, Order};
use crate::kernels::encode_page::EncodePage;
use crate::kernels::fault::Fault;
use crate::kernels::leaf::{Leaf, Selection, Storing};
use crate::kernels::{NONE, bits_for};

/// The Parquet crate's own, at which readers can skip by the page index.
const MAX_PAGE_ROWS: usize = 20_000;
/// As other writers have it.
const MAX_DICTIONARY_BYTES: usize = 1 << 20;

/// One leaf of one table.
pub(super) struct Chunk<'a> {
    pub(super) leaf: &'a LeafType,
    pub(super) arrays: LeafArrays,
    pub(super) last_dictionary: &'a LastDictionary,
}

/// A chunk's dictionary page, and its values' codes.
struct Dictionary {
    entries: Selection,
    bytes: usize,
    /// Those of all its pages in turn. None for a whole dictionary: the pages' indices are their
    /// codes, and the host has its page.
    codes: usize,
}

/// Chunks on their way through the phases.
struct Encoded<'a> {
    engine: &'a Engine,
    chunks: &'a [Chunk<'a>],
    entries: Vec<Option<Arc<Entries>>>,
    pages: Vec<EncodeLevels>,
    /// Which of the pages each chunk has.
    page_ranges: Vec<Range<usize>>,
    dictionaries: Vec<Option<Dictionary>>,
    scratch: Vec<Buffer>,
}

impl Chunk<'_> {
    fn has_indices(&self) -> bool {
        self.leaf.descriptor.max_def_level() > 0
            || matches!(self.arrays.values, Values::Dictionary { .. })
    }

    /// Those of its pages, if no dictionary makes them fewer or is written out to more.
    pub(super) fn plain_bytes(&self) -> usize {
        self.leaf.plain_bytes(self.arrays.elements(), self.arrays.string_bytes())
            + self.arrays.most_entries() / 4
    }

    /// What encoding it takes beside its pages, or about that.
    pub(super) fn scratch_bytes(&self) -> usize {
        let descriptor = &self.leaf.descriptor;
        let levels = usize::from(descriptor.max_def_level() > 0)
            + usize::from(descriptor.max_rep_level() > 0);
        let words =
            usize::from(self.has_indices()) + usize::from(self.leaf.storing != Storing::BITS);
        let table = 5 * self.plain_bytes().min(MAX_DICTIONARY_BYTES);
        levels * self.arrays.most_entries() + 4 * words * self.arrays.elements() + table
    }
}

/// Each chunk's pages, and the buffer that they are in. Gives `None` if that would be over `max_bytes`.
///
/// # Safety
/// The chunks' tables must be alive and ready on the engine's device, with under 2^31 elements
/// and 4 GiB of strings in each leaf.
pub(super) unsafe fn encode(
    engine: &Engine,
    chunks: &[Chunk<'_>],
    page_bytes: usize,
    max_bytes: usize,
) -> Result<Option<(Vec<EncodedChunk>, Buffer)>> {
    let (entries, pages, page_ranges, dictionaries, scratch) = Default::default();
    let mut own = Encoded { engine, chunks, entries, pages, page_ranges, dictionaries, scratch };
    // SAFETY: the caller vouches for the tables, and each phase follows the one that it needs.
    unsafe {
        own.encode_levels(page_bytes)?;
        own.choose_dictionaries()?;
        own.encode_pages(max_bytes)
    }
}

// The safety of every method here is that of `encode`.
impl Encoded<'_> {
    unsafe fn encode_levels(&mut self, page_bytes: usize) -> Result<()> {
        // Offsets are made addresses once the buffers exist, so a first array keeps them above zero.
        let (mut arena, mut nodes) = (Arena::default(), Vec::<Node>::new());
        arena.reserve(1);
        for chunk @ Chunk { leaf, arrays, .. } in self.chunks {
            let mut task = EncodeLevels {
                order: leaf.order,
                nodes: nodes.len(),
                node_count: arrays.nodes.len() as u32,
                ..Zeroable::zeroed()
            };
            // SAFETY: the caller vouches for the table.
            self.entries.push(unsafe { self.set_values(chunk, &mut task)? });
            let mut reserve_if =
                |is_needed: bool, bytes| if is_needed { arena.reserve(bytes) } else { 0 };
            task.definitions =
                reserve_if(leaf.descriptor.max_def_level() > 0, arrays.most_entries());
            task.repetitions =
                reserve_if(leaf.descriptor.max_rep_level() > 0, arrays.most_entries());
            task.values.indices = reserve_if(chunk.has_indices(), 4 * arrays.elements());
            let has_ends = |node: &Node| node.offsets != 0 && self.engine.has_gpu_kernels();
            nodes.extend(
                arrays
                    .nodes
                    .iter()
                    .zip(&arrays.lens)
                    .map(|(node, len)| Node { ends: reserve_if(has_ends(node), 4 * len), ..*node }),
            );
            if let Some(greatest) = leaf.greatest_decimal {
                (task.least_decimal, task.greatest_decimal) =
                    ((-greatest).to_le_bytes(), greatest.to_le_bytes());
                task.checks_decimals = 1;
            }
            let (rows, first) = (arrays.lens[0], self.pages.len());
            let page_rows =
                rows.div_ceil(chunk.plain_bytes().div_ceil(page_bytes).max(1)).min(MAX_PAGE_ROWS);
            let page = |at: usize| EncodeLevels {
                first_row: at as u32,
                rows: page_rows.min(rows - at) as u32,
                ..task
            };
            self.pages.extend((0..rows).step_by(page_rows).map(page));
            self.page_ranges.push(first..self.pages.len());
        }
        let scratch = arena.allocate(self.engine)?;
        let place =
            |offset: &mut usize| *offset += if *offset == 0 { 0 } else { scratch.address() };
        nodes.iter_mut().for_each(|node| place(&mut node.ends));
        let nodes = self.engine.upload(&nodes)?;
        for page in &mut self.pages {
            page.nodes = nodes.address() + page.nodes * size_of::<Node>();
            [&mut page.definitions, &mut page.repetitions, &mut page.values.indices]
                .into_iter()
                .for_each(place);
        }
        // SAFETY: the caller vouches for the tables, and each leaf has the scratch that it needs.
        unsafe { self.engine.run(&mut self.pages)? };
        self.scratch.push(scratch);
        let Some(page) = self.pages.iter().position(|page| page.fault != Fault::NONE) else {
            return Ok(());
        };
        let leaf = self.chunks[self.page_ranges.partition_point(|own| own.end <= page)].leaf;
        Err(leaf.refuse(match self.pages[page].fault {
            Fault::BAD_DECIMAL => "a decimal with more digits than its precision",
            _ => "a null in a field that is not nullable",
        }))
    }

    unsafe fn set_values(
        &self,
        chunk: &Chunk<'_>,
        task: &mut EncodeLevels,
    ) -> Result<Option<Arc<Entries>>> {
        let (keys, width, values) = match chunk.arrays.values {
            Values::Plain(leaf) => {
                task.leaf = leaf;
                return Ok(None);
            }
            Values::Dictionary { keys, width, ref entries } => (keys, width, entries),
        };
        // SAFETY: a dictionary array has a key for each element.
        let entries = unsafe {
            chunk.last_dictionary.entries(
                (self.engine, chunk.leaf),
                values,
                (keys, width, chunk.arrays.elements()),
            )?
        };
        let (keys, width) = entries.keys.as_ref().map_or((keys, width), |own| (own.address(), 4));
        (task.leaf, task.keys, task.key_width) = (entries.leaf, keys, width as u32);
        (task.key_codes, task.key_count) =
            (entries.codes.address(), (entries.codes.len() / 4) as u32);
        Ok(Some(entries))
    }

    fn pages_of(&self, chunk: usize) -> &[EncodeLevels] {
        &self.pages[self.page_ranges[chunk].clone()]
    }

    /// A chunk's values, and their bytes if they are written plain.
    fn totals(&self, chunk: usize) -> (usize, usize) {
        let values = self.pages_of(chunk).iter().map(|page| page.values.count as usize).sum();
        let string_bytes = self.pages_of(chunk).iter().map(|page| page.string_bytes).sum();
        (values, self.chunks[chunk].leaf.plain_bytes(values, string_bytes))
    }

    /// Tries a dictionary for each chunk, and keeps those that are smaller than the plain values.
    unsafe fn choose_dictionaries(&mut self) -> Result<()> {
        let (mut arena, mut tasks, mut owners) = (Arena::default(), Vec::new(), Vec::new());
        for (index, Chunk { leaf, .. }) in self.chunks.iter().enumerate() {
            let whole = self.entries[index].as_ref().filter(|own| own.page.is_some());
            self.dictionaries.push(whole.map(|own| Dictionary {
                entries: Selection::of_range(0..own.count),
                bytes: 0,
                codes: 0,
            }));
            let (values, plain_bytes) = self.totals(index);
            if whole.is_some() || values == 0 || leaf.storing == Storing::BITS {
                continue;
            }
            // The codes of a dictionary that is larger take about all that it saves.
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
                .for_each(|own| *own += scratch.address());
        }
        // SAFETY: the pages select values of their leaves, and each task has the room that it needs.
        unsafe { self.engine.run(&mut tasks)? };
        for (task, index) in tasks.iter().zip(owners).filter(|(task, _)| task.entry_count != NONE) {
            let (values, plain_bytes) = self.totals(index);
            let (entries, bytes) = (
                Selection { indices: task.entries, first: 0, count: task.entry_count },
                task.entry_bytes as usize,
            );
            if bytes + values * code_bits(entries) as usize / 8 < plain_bytes {
                self.dictionaries[index] = Some(Dictionary { entries, bytes, codes: task.codes });
            }
        }
        self.scratch.push(scratch);
        Ok(())
    }

    unsafe fn encode_pages(self, max_bytes: usize) -> Result<Option<(Vec<EncodedChunk>, Buffer)>> {
        let (mut arena, mut tasks, mut chunks) = (Arena::default(), Vec::new(), Vec::new());
        for index in 0..self.chunks.len() {
            let (mut own, pages): (Vec<_>, Vec<_>) = self.plan_pages(index).unzip();
            if own.iter().any(|task| task.len > MAX_PAGE_BYTES) && max_bytes == usize::MAX {
                return Err(self.chunks[index].leaf.refuse("a value too long for a page"));
            }
            own.iter_mut().for_each(|task| task.to = arena.reserve(task.len));
            tasks.append(&mut own);
            let whole_dictionary = self.entries[index].as_ref().and_then(|own| own.page.clone());
            chunks.push(EncodedChunk { whole_dictionary, pages });
        }
        if arena.len() > max_bytes || tasks.iter().any(|task| task.len > MAX_PAGE_BYTES) {
            return Ok(None);
        }
        let buffer = arena.allocate(self.engine)?;
        tasks.iter_mut().for_each(|task| task.to += buffer.address());
        // SAFETY: the scratch still has the levels, indices and codes, and each page has the most
        // room that it can need.
        unsafe { self.engine.run(&mut tasks)? };
        for (page, task) in chunks.iter_mut().flat_map(|chunk| &mut chunk.pages).zip(tasks) {
            (page.address, page.len) = (task.to, task.len);
        }
        Ok(Some((chunks, buffer)))
    }

    /// Each task comes with the room that it needs.
    fn plan_pages(&self, chunk: usize) -> impl Iterator<Item = (EncodePage, Page)> {
        let (leaf_type, dictionary) = (self.chunks[chunk].leaf, self.dictionaries[chunk].as_ref());
        let leaf: Leaf = self.pages_of(chunk)[0].leaf;
        let cut = match leaf_type.descriptor.physical_type() {
            Physical::BYTE_ARRAY if leaf_type.is_text => Cut::BetweenCharacters,
            Physical::BYTE_ARRAY => Cut::Anywhere,
            _ => Cut::Never,
        };
        let first = dictionary.filter(|own| own.codes != 0).map(|own| {
            let page = Page {
                is_dictionary: true,
                entries: own.entries.count as usize,
                ..Page::default()
            };
            (
                EncodePage { leaf, values: own.entries, len: own.bytes, ..EncodePage::default() },
                page,
            )
        });
        let mut values_before = 0;
        first.into_iter().chain(self.pages_of(chunk).iter().map(move |found| {
            let values = found.values.count as usize;
            let codes = dictionary.map(|own| {
                if own.codes == 0 { found.values.indices } else { own.codes + 4 * values_before }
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
                code_bits: dictionary.map_or(0, |own| code_bits(own.entries)),
                ..EncodePage::default()
            };
            task.len = task.most_bytes(leaf_type.plain_bytes(values, found.string_bytes));
            let page = Page {
                encoding: if dictionary.is_some() {
                    Encoding::RLE_DICTIONARY
                } else {
                    Encoding::PLAIN
                },
                rows: found.rows as usize,
                entries: found.entries as usize,
                values,
                string_bytes: found.string_bytes,
                bounds: shortened(&found.bounds, cut).and_then(|own| match leaf_type.order {
                    Order::FLOAT => for_floats(own),
                    _ => Some(own),
                }),
                ..Page::default()
            };
            (task, page)
        }))
    }
}

fn code_bits(entries: Selection) -> u32 {
    bits_for(entries.count - 1).max(1)
}
