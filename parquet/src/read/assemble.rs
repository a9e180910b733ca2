//! Lays out the arrays that measured pages make, and has the kernels fill them.

use gpushuffle_memory::Buffer;
use gpushuffle_partition::internal::{RawArray, RawData};

use super::mapping::{Node, Output, Shape};
use super::measure::{Loaded, Measured};
use super::plan::Maker;
use crate::Result;
use crate::engine::{Arena, Engine};
use crate::kernels::decode_page::MeasurePage;
use crate::kernels::decode_structure::DecodeStructure;
use crate::kernels::decode_values::{Conversion, DecodeValues};
use crate::kernels::decoded::PageValues;
use crate::kernels::fault::Fault;

/// The parts of the one buffer, by what they hold before the kernels run.
#[derive(Clone, Copy)]
enum Region {
    Ones,
    Zeros,
    Unset,
}

/// The columns that the kernels make, and the tasks that do so.
pub(super) struct Assembly<'a> {
    loaded: &'a Loaded,
    measured: &'a Measured,
    /// The address of each region, and what has been placed in it.
    regions: [(usize, Arena); 3],
    columns: Vec<RawArray>,
    structure: Vec<DecodeStructure>,
    values: Vec<DecodeValues>,
    /// The measured page of each task of the two kinds.
    pages: [Vec<usize>; 2],
}

impl<'a> Assembly<'a> {
    /// The bytes of each region. Fails if the leaves of a column disagree on its structure.
    pub(super) fn sizes(loaded: &'a Loaded, measured: &'a Measured) -> Result<[usize; 3]> {
        Ok(Self::at([0; 3], loaded, measured)?.regions.map(|(_, arena)| arena.len()))
    }

    /// The columns, and the buffer that they are in.
    ///
    /// # Safety
    /// `measured` must be of the pages of `loaded`, with its prefixes joined. `sizes` must be theirs.
    pub(super) unsafe fn run(
        engine: &Engine,
        (loaded, measured): (&'a Loaded, &'a Measured),
        sizes @ [ones, zeros, _]: [usize; 3],
    ) -> Result<(Vec<RawArray>, Buffer)> {
        let buffer = engine.context.allocate(sizes.iter().sum())?;
        let start = buffer.address();
        let mut own = Self::at([start, start + ones, start + ones + zeros], loaded, measured)?;
        // SAFETY: the regions are within the buffer, and each task has the room for what measuring
        // found in its page.
        unsafe {
            buffer.stream().fill(start, u8::MAX, ones)?;
            buffer.stream().fill(start + ones, 0, zeros)?;
            engine.run(&mut own.structure)?;
            engine.run(&mut own.values)?;
        }
        let faults = own
            .structure
            .iter()
            .map(|task| task.fault)
            .chain(own.values.iter().map(|task| task.fault));
        match faults.zip(own.pages.iter().flatten()).find(|(fault, _)| *fault != Fault::NONE) {
            Some((fault, &page)) => {
                let leaf = measured.leaves.partition_point(|own| own.end <= page);
                Err(loaded.plans[measured.plans[page]].damaged(leaf, fault.reason()))
            }
            None => Ok((own.columns, buffer)),
        }
    }

    fn at(addresses: [usize; 3], loaded: &'a Loaded, measured: &'a Measured) -> Result<Self> {
        let (regions, (columns, structure, values, pages)) =
            (addresses.map(|at| (at, Arena::default())), Default::default());
        let mut own = Assembly { loaded, measured, regions, columns, structure, values, pages };
        for maker in &loaded.plans[0].makers {
            if let Maker::Kernels(node) = maker {
                let column = own.array(node)?;
                own.columns.push(column);
            }
        }
        Ok(own)
    }

    fn place(&mut self, region: Region, bytes: usize) -> usize {
        let (address, arena) = &mut self.regions[region as usize];
        *address + arena.reserve(bytes)
    }

    fn pages_of(&self, node: &Node) -> impl Iterator<Item = (usize, &'a MeasurePage)> + use<'a> {
        let all = &self.measured.pages;
        self.measured.leaves[node.leaf].clone().map(|page| (page, &all[page]))
    }

    /// How many elements each plan's pages give an array.
    fn counts(&self, node: &Node) -> Vec<usize> {
        let mut counts = vec![0; self.loaded.plans.len()];
        for (index, page) in self.pages_of(node) {
            counts[self.measured.plans[index]] += page.elements[usize::from(node.depth)] as usize;
        }
        counts
    }

    fn array(&mut self, node: &Node) -> Result<RawArray> {
        let counts = self.counts(node);
        let len: usize = counts.iter().sum();
        let has_nulls = node.valid_from > node.exists_from
            && self
                .pages_of(node)
                .any(|(_, page)| page.levels.least_definition < node.valid_from.into());
        let validity = has_nulls.then(|| self.place(Region::Ones, len.div_ceil(8)));
        let mut task = DecodeStructure {
            validity: validity.unwrap_or(0),
            depth: node.depth,
            exists_from: node.exists_from,
            valid_from: node.valid_from,
            ..DecodeStructure::default()
        };
        let data = match &node.shape {
            Shape::Leaf => self.leaf(node, len),
            Shape::Struct(fields) => {
                for field in &fields[1..] {
                    if let Some(plan) =
                        self.counts(field).iter().zip(&counts).position(|(a, b)| a != b)
                    {
                        return Err(self.loaded.plans[plan]
                            .damaged(field.leaf, "its fields have different lengths"));
                    }
                }
                RawData::Struct(
                    fields.iter().map(|field| self.array(field)).collect::<Result<_>>()?,
                )
            }
            &Shape::List { offset_width: width, size, ref item } => {
                let offsets = self.place(Region::Unset, (len + 1) * width);
                (task.offsets, task.offset_width) = (offsets, width as u32);
                (task.list_size, task.item_from) = (size, item.exists_from);
                RawData::List { offsets, width, first: 0, items: Box::new(self.array(item)?) }
            }
        };
        let (is_list, depth) = (matches!(node.shape, Shape::List { .. }), usize::from(node.depth));
        for (index, page) in self.pages_of(node) {
            if is_list || (has_nulls && page.levels.least_definition < node.valid_from.into()) {
                let is_last = (index + 1 == self.measured.leaves[node.leaf].end).into();
                self.structure.push(DecodeStructure { levels: page.levels, is_last, ..task });
                self.pages[0].push(index);
            }
            task.first += page.elements[depth] as usize;
            task.first_item += if is_list { page.elements[depth + 1] as usize } else { 0 };
        }
        Ok(RawArray { len, validity: validity.map(|address| 8 * address), data })
    }

    fn leaf(&mut self, node: &Node, len: usize) -> RawData {
        let plan = &self.loaded.plans[0];
        let (conversion, source_width, width) = match &plan.leaves[node.leaf].output {
            Output::Nulls => return RawData::None,
            &Output::Values { conversion, source_width, width } => {
                (conversion, source_width, width)
            }
            Output::Keys(arrow_schema::DataType::Dictionary(key, _)) => {
                (Conversion::UNSIGNED, 4, key.primitive_width().expect("it is an integer"))
            }
            Output::Keys(_) => unreachable!("only a dictionary has keys"),
        };
        let (entries, mut bytes) = (&plan.dictionaries[node.leaf], 0);
        let (to, data) = match conversion {
            Conversion::BITS => {
                let to = self.place(Region::Zeros, len.div_ceil(8));
                (to, RawData::Bits(8 * to))
            }
            Conversion::BINARY | Conversion::TEXT => {
                let count = self.pages_of(node).map(|(_, page)| page.string_bytes).sum();
                let to = self.place(Region::Unset, (len + 1) * width);
                bytes = self.place(Region::Unset, count);
                let items = RawArray {
                    len: count,
                    validity: None,
                    data: RawData::Values { address: bytes, width: 1 },
                };
                (to, RawData::List { offsets: to, width, first: 0, items: Box::new(items) })
            }
            _ => {
                let to = self.place(Region::Unset, len * width);
                let keys = entries.clone().map(|values| RawData::Dictionary {
                    indices: to,
                    width,
                    values,
                });
                (to, keys.unwrap_or(RawData::Values { address: to, width }))
            }
        };
        let exists_from = node.exists_from.into();
        let mut task = DecodeValues {
            to,
            bytes,
            conversion,
            width: width as u32,
            source_width,
            exists_from,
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
            self.values.push(DecodeValues {
                levels: page.levels,
                values,
                byte_count: page.string_bytes,
                is_last,
                ..task
            });
            self.pages[1].push(index);
            task.first += page.elements[usize::from(node.depth)] as usize;
            task.first_byte += page.string_bytes;
        }
        data
    }
}
