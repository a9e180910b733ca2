//! Lays out the Arrow arrays for measured pages in one buffer, and runs the kernels that fill them.

use gpushuffle_memory::Buffer;
use gpushuffle_partition::internal::{RawArray, RawData};

use super::mapping::{ArrayNode, Output, Shape};
use super::measure::{LoadedRanges, MeasuredPages};
use super::plan::DecodePath;
use crate::Result;
use crate::engine::{Arena, Engine};
use crate::kernels::decode_page::MeasurePage;
use crate::kernels::decode_structure::DecodeStructure;
use crate::kernels::decode_values::{Conversion, DecodeValues};
use crate::kernels::measured_page::PageValues;
use crate::kernels::task_error::TaskError;

/// The three parts of the output buffer, by what they are filled with before the kernels run.
#[derive(Clone, Copy)]
enum Prefill {
    Ones,
    Zeros,
    Unset,
}

/// The columns that the kernels decode, and the tasks that fill them.
pub(super) struct ArrayAssembler<'a> {
    loaded: &'a LoadedRanges,
    measured: &'a MeasuredPages,
    /// The address of each part of the buffer, and the arrays that have been reserved in it.
    parts: [(usize, Arena); 3],
    columns: Vec<RawArray>,
    structure: Vec<DecodeStructure>,
    values: Vec<DecodeValues>,
    /// For each task in `structure`, and then in `values`, the index of its measured page.
    pages: [Vec<usize>; 2],
}

impl<'a> ArrayAssembler<'a> {
    /// The bytes of each part of the buffer. Fails if a column's leaves disagree on its structure.
    pub(super) fn sizes(
        loaded: &'a LoadedRanges,
        measured: &'a MeasuredPages,
    ) -> Result<[usize; 3]> {
        Ok(Self::lay_out([0; 3], loaded, measured)?.parts.map(|(_, arena)| arena.len()))
    }

    /// Decodes the columns, and returns them with the buffer that holds them.
    ///
    /// # Safety
    /// `measured` must come from `loaded`, and have had its prefixes expanded. `sizes` must be what
    /// [`ArrayAssembler::sizes`] gives for the two.
    pub(super) unsafe fn run(
        engine: &Engine,
        (loaded, measured): (&'a LoadedRanges, &'a MeasuredPages),
        sizes @ [ones, zeros, _]: [usize; 3],
    ) -> Result<(Vec<RawArray>, Buffer)> {
        let buffer = engine.context.allocate(sizes.iter().sum())?;
        let start = buffer.address();
        let mut arrays =
            Self::lay_out([start, start + ones, start + ones + zeros], loaded, measured)?;
        // SAFETY: the fills must stay in `buffer`, whose length is the sum of `sizes`. The tasks
        // need room for what measuring counted in their pages, and `lay_out` reserved that within
        // the same `sizes`. Their inputs are kept alive by `loaded` and `measured`.
        unsafe {
            buffer.stream().fill(start, u8::MAX, ones)?;
            buffer.stream().fill(start + ones, 0, zeros)?;
            engine.run(&mut arrays.structure)?;
            engine.run(&mut arrays.values)?;
        }
        let errors = arrays.structure.iter().map(|task| task.error);
        let errors = errors.chain(arrays.values.iter().map(|task| task.error));
        let mut errors = errors.zip(arrays.pages.iter().flatten());
        match errors.find(|(error, _)| *error != TaskError::NONE) {
            Some((error, &page)) => {
                let leaf = measured.leaves.partition_point(|pages| pages.end <= page);
                Err(loaded.plans[measured.plans[page]].damaged(leaf, error.reason()))
            }
            None => Ok((arrays.columns, buffer)),
        }
    }

    fn lay_out(
        addresses: [usize; 3],
        loaded: &'a LoadedRanges,
        measured: &'a MeasuredPages,
    ) -> Result<Self> {
        let (parts, (columns, structure, values, pages)) =
            (addresses.map(|at| (at, Arena::default())), Default::default());
        let mut arrays =
            ArrayAssembler { loaded, measured, parts, columns, structure, values, pages };
        for path in &loaded.plans[0].paths {
            if let DecodePath::Kernels(node) = path {
                let column = arrays.array(node)?;
                arrays.columns.push(column);
            }
        }
        Ok(arrays)
    }

    fn reserve(&mut self, prefill: Prefill, bytes: usize) -> usize {
        let (address, arena) = &mut self.parts[prefill as usize];
        *address + arena.reserve(bytes)
    }

    fn pages_of(
        &self,
        node: &ArrayNode,
    ) -> impl Iterator<Item = (usize, &'a MeasurePage)> + use<'a> {
        let all = &self.measured.pages;
        self.measured.leaves[node.leaf].clone().map(|page| (page, &all[page]))
    }

    /// How many elements the pages of each plan give an array.
    fn counts(&self, node: &ArrayNode) -> Vec<usize> {
        let mut counts = vec![0; self.loaded.plans.len()];
        for (index, page) in self.pages_of(node) {
            counts[self.measured.plans[index]] += page.elements[usize::from(node.depth)] as usize;
        }
        counts
    }

    fn array(&mut self, node: &ArrayNode) -> Result<RawArray> {
        let counts = self.counts(node);
        let len: usize = counts.iter().sum();
        let may_have_null =
            |page: &MeasurePage| page.levels.min_definition < node.valid_level.into();
        let has_nulls = node.valid_level > node.element_level
            && self.pages_of(node).any(|(_, page)| may_have_null(page));
        let validity = has_nulls.then(|| self.reserve(Prefill::Ones, len.div_ceil(8)));
        let mut task = DecodeStructure {
            validity: validity.unwrap_or(0),
            depth: node.depth,
            element_level: node.element_level,
            valid_level: node.valid_level,
            ..DecodeStructure::default()
        };
        let data = match &node.shape {
            Shape::Leaf => self.leaf(node, len),
            Shape::Struct(fields) => {
                for field in &fields[1..] {
                    let field_counts = self.counts(field);
                    if let Some(plan) = field_counts.iter().zip(&counts).position(|(a, b)| a != b) {
                        let reason = "a struct's fields differ in length";
                        return Err(self.loaded.plans[plan].damaged(field.leaf, reason));
                    }
                }
                let fields = fields.iter().map(|field| self.array(field));
                RawData::Struct(fields.collect::<Result<_>>()?)
            }
            &Shape::List { offset_width: width, size, ref item } => {
                let offsets = self.reserve(Prefill::Unset, (len + 1) * width);
                (task.offsets, task.offset_width) = (offsets, width as u32);
                (task.list_size, task.item_level) = (size, item.element_level);
                RawData::List { offsets, width, first: 0, items: Box::new(self.array(item)?) }
            }
        };
        let (is_list, depth) = (matches!(node.shape, Shape::List { .. }), usize::from(node.depth));
        for (index, page) in self.pages_of(node) {
            if is_list || (has_nulls && may_have_null(page)) {
                let is_last = (index + 1 == self.measured.leaves[node.leaf].end).into();
                self.structure.push(DecodeStructure { levels: page.levels, is_last, ..task });
                self.pages[0].push(index);
            }
            task.first += page.elements[depth] as usize;
            task.first_item += if is_list { page.elements[depth + 1] as usize } else { 0 };
        }
        Ok(RawArray { len, validity: validity.map(|address| 8 * address), data })
    }

    fn leaf(&mut self, node: &ArrayNode, len: usize) -> RawData {
        let plan = &self.loaded.plans[0];
        let (conversion, source_width, width) = match &plan.leaves[node.leaf].output {
            Output::Nulls => return RawData::None,
            &Output::Values { conversion, source_width, width } => {
                (conversion, source_width, width)
            }
            Output::Keys(arrow_schema::DataType::Dictionary(key, _)) => {
                (Conversion::UNSIGNED, 4, key.primitive_width().expect("keys are integers"))
            }
            Output::Keys(_) => unreachable!("only a dictionary has keys"),
        };
        let (entries, mut bytes) = (&plan.dictionaries[node.leaf], 0);
        let (to, data) = match conversion {
            Conversion::BITS => {
                let to = self.reserve(Prefill::Zeros, len.div_ceil(8));
                (to, RawData::Bits(8 * to))
            }
            Conversion::BINARY | Conversion::TEXT => {
                let count = self.pages_of(node).map(|(_, page)| page.string_bytes).sum();
                let to = self.reserve(Prefill::Unset, (len + 1) * width);
                bytes = self.reserve(Prefill::Unset, count);
                let data = RawData::Values { address: bytes, width: 1 };
                let items = RawArray { len: count, validity: None, data };
                (to, RawData::List { offsets: to, width, first: 0, items: Box::new(items) })
            }
            _ => {
                let to = self.reserve(Prefill::Unset, len * width);
                let as_keys = |values| RawData::Dictionary { indices: to, width, values };
                (to, entries.clone().map_or(RawData::Values { address: to, width }, as_keys))
            }
        };
        let element_level = node.element_level.into();
        let mut task = DecodeValues {
            to,
            bytes,
            conversion,
            width: width as u32,
            source_width,
            element_level,
            ..Default::default()
        };
        for (index, page) in self.pages_of(node) {
            let values = match entries {
                Some(_) => {
                    PageValues { data: page.values.indices, indices: 0, width: 4, ..page.values }
                }
                None => page.values,
            };
            let is_last = (index + 1 == self.measured.leaves[node.leaf].end).into();
            let (levels, byte_count) = (page.levels, page.string_bytes);
            self.values.push(DecodeValues { levels, values, byte_count, is_last, ..task });
            self.pages[1].push(index);
            task.first += page.elements[usize::from(node.depth)] as usize;
            task.first_byte += page.string_bytes;
        }
        data
    }
}
