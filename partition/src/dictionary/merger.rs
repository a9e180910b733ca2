//! Merges the dictionaries of one column, in the order that their entries are first seen.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use arrow_array::{Array, ArrayRef};
use gpushuffle_memory::{Context, Reservation};
use parking_lot::Mutex;

use super::{Dictionaries, Remap, Remaps};
use crate::layout::{DictionaryLayout, Layout};
use crate::table::{HostBatch, TableBuilder, batch_of};
use crate::{Error, Result, Table};

/// The bytes that an entry takes in the map and the lists, with their spare capacity, beyond its
/// serialized value.
const ENTRY_BYTES: usize = 96;

pub(super) struct Merger {
    layout: Arc<Layout>,
    max_index: usize,
    needs_one_order: bool,
    entries: TableBuilder,
    /// The dictionaries nested inside the entries.
    nested: Dictionaries,
    /// The first position of each entry, by its serialized value.
    positions: HashMap<Box<[u8]>, u32>,
    /// For each position, the first one with the same value, since the first dictionary may hold a
    /// value twice.
    first_positions: Vec<u32>,
    memory: ReservedMemory,
    last: Option<Arc<Merged>>,
    values: Option<ArrayRef>,
}

/// An input dictionary that has been merged. Batches often share one, which is then merged only
/// once.
pub(crate) struct Merged {
    /// Weak, so that the caller's memory is not kept.
    identity: Weak<dyn Array>,
    /// `None` if the indices stay as they are.
    pub(super) remap: Option<Arc<Remap>>,
    on_device: Mutex<Option<Table>>,
}

#[derive(Default)]
struct ReservedMemory {
    used: usize,
    held: usize,
    reservations: Vec<Reservation>,
}

impl Merger {
    pub(super) fn new(
        context: &Context,
        dictionary: &DictionaryLayout,
        needs_one_order: bool,
    ) -> Self {
        let layout = dictionary.values.clone();
        Merger {
            max_index: dictionary.max_index,
            needs_one_order,
            entries: TableBuilder::new(&layout),
            nested: Dictionaries::new(context, &layout),
            positions: HashMap::new(),
            first_positions: Vec::new(),
            memory: ReservedMemory::default(),
            last: None,
            values: None,
            layout,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.first_positions.len()
    }

    pub(super) fn merge(&mut self, context: &Context, values: &ArrayRef) -> Result<Arc<Merged>> {
        let identity = Arc::downgrade(values);
        if let Some(last) = self.last.as_ref().filter(|last| last.identity.ptr_eq(&identity)) {
            return Ok(last.clone());
        }
        let (len, used) = (self.len(), self.memory.used);
        let remap = self.add(context, values).inspect_err(|_| {
            self.positions.retain(|_, &mut position| (position as usize) < len);
            self.first_positions.truncate(len);
            self.memory.used = used;
        })?;
        let merged = Merged { identity, remap, on_device: Mutex::new(None) };
        Ok(self.last.insert(Arc::new(merged)).clone())
    }

    fn add(&mut self, context: &Context, values: &ArrayRef) -> Result<Option<Arc<Remap>>> {
        let layout = self.layout.clone();
        // Batches from another library bring the same entries in a new array each time.
        let is_flat = layout.columns[0].children().is_empty() && layout.dictionaries.is_empty();
        if is_flat && values.len() == self.len() && *self.values(context)? == **values {
            return Ok(None);
        }
        let batch = HostBatch::of_values(&layout, values);
        let nested = Remaps::of_merged(&self.nested.merge(&batch.dictionaries)?);
        let _lists = context.reserve_host(batch.rows() * (4 + size_of::<Range<usize>>()))?;
        let (mapping, new_ranges) = self.assign_positions(context, &batch, &nested)?;

        if self.needs_one_order && !mapping.is_sorted() {
            return Err(Error::DictionaryOrder { column: layout.schema.field(0).name().clone() });
        }
        let is_identity = mapping.iter().enumerate().all(|(index, &to)| to as usize == index);
        let mut reachable = mapping.iter().take(self.max_index + 1);
        if reachable.any(|&new_index| new_index as usize > self.max_index) {
            return Err(self.overflow());
        }
        let remap = (!is_identity).then(|| Remap::new(context, &mapping)).transpose()?;
        if !new_ranges.is_empty() {
            let mut counts = batch.counts_in(&new_ranges);
            for (count, held) in counts.iter_mut().zip(&self.entries.counts) {
                *count = count.saturating_add(*held);
            }
            layout.check_counts(&counts)?;
            batch.append_to(context, &mut self.entries, Some(&new_ranges), &nested)?;
            self.values = None;
        }
        Ok(remap)
    }

    /// Returns the merged position of each of the batch's entries, and the ranges of the new ones.
    fn assign_positions(
        &mut self,
        context: &Context,
        batch: &HostBatch<'_>,
        nested: &Remaps,
    ) -> Result<(Vec<u32>, Vec<Range<usize>>)> {
        let (source, is_first) = (batch.sources().next().expect("one column"), self.len() == 0);
        let (mut mapping, mut new_ranges) = (Vec::new(), Vec::<Range<usize>>::new());
        let mut serialized = Vec::new();
        for index in 0..batch.rows() {
            serialized.clear();
            source.serialize(index, nested, &mut serialized);
            let known = self.positions.get(&serialized[..]).copied();
            if let Some(first) = known.filter(|_| !is_first) {
                let stays = self.first_positions.get(index) == Some(&first);
                mapping.push(if stays { index as u32 } else { first });
                continue;
            }
            let position = u32::try_from(self.len()).map_err(|_| self.overflow())?;
            self.memory.grow(context, serialized.len() + ENTRY_BYTES)?;
            let first = self.positions.entry(serialized[..].into()).or_insert(position);
            self.first_positions.push(*first);
            mapping.push(position);
            match new_ranges.last_mut().filter(|range| range.end == index) {
                Some(range) => range.end += 1,
                None => new_ranges.push(index..index + 1),
            }
        }
        Ok((mapping, new_ranges))
    }

    pub(super) fn values(&mut self, context: &Context) -> Result<ArrayRef> {
        if let Some(values) = &self.values {
            return Ok(values.clone());
        }
        let (copy, nested) = (self.entries.copy(context, &self.layout)?, self.nested.values()?);
        let batch = batch_of(context, &self.layout, copy, &nested)?;
        Ok(self.values.insert(batch.column(0).clone()).clone())
    }

    fn overflow(&self) -> Error {
        let column = self.layout.schema.field(0).name().clone();
        Error::DictionaryOverflow { column, entries: self.len(), most: self.max_index + 1 }
    }
}

impl Merged {
    /// The input dictionary's values as a device table, for hashing keys. It is uploaded once.
    pub(crate) fn on_device(
        &self,
        context: &Context,
        layout: &Arc<Layout>,
        values: &ArrayRef,
    ) -> Result<Table> {
        if let Some(table) = &*self.on_device.lock() {
            return Ok(table.clone());
        }
        let (batch, mut copy) = (HostBatch::of_values(layout, values), TableBuilder::new(layout));
        batch.append_to(context, &mut copy, None, &Remaps::NONE)?;
        let table = Table::from_builder(context, layout, copy, &batch.dictionaries)?;
        Ok(self.on_device.lock().insert(table).clone())
    }
}

impl ReservedMemory {
    fn grow(&mut self, context: &Context, bytes: usize) -> Result<()> {
        if self.used + bytes > self.held {
            let more = bytes + self.used / 8;
            self.reservations.push(context.reserve_host(more)?);
            self.held += more;
        }
        self.used += bytes;
        Ok(())
    }
}
