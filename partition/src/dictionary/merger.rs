//! Merges the dictionaries of one column, in the order that their entries are first seen.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use arrow_array::{Array, ArrayRef};
use gpushuffle_memory::{Context, Reservation};
use parking_lot::Mutex;

use super::{Dictionaries, Remap, Remaps};
use crate::layout::{DictionaryLayout, Layout};
use crate::table::{Builder, HostBatch, batch_of};
use crate::{Error, Result, Table};

/// What an entry takes in the map and the lists beyond its description, with their spare room.
const ENTRY_BYTES: usize = 96;

pub(super) struct Merger {
    layout: Arc<Layout>,
    max_index: usize,
    needs_one_order: bool,
    entries: Builder,
    /// Those within the entries.
    nested: Dictionaries,
    /// The first position of each entry, by its description.
    positions: HashMap<Box<[u8]>, u32>,
    /// The same by position, since the first dictionary may hold a value twice.
    firsts: Vec<u32>,
    memory: Memory,
    last: Option<Arc<Seen>>,
    values: Option<ArrayRef>,
}

/// A dictionary that has been merged. Batches often share one, which then costs nothing again.
pub(crate) struct Seen {
    /// Weak, so that the caller's memory is not kept.
    identity: Weak<dyn Array>,
    /// None if the indices stay as they are.
    pub(super) remap: Option<Arc<Remap>>,
    on_device: Mutex<Option<Table>>,
}

#[derive(Default)]
struct Memory {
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
            entries: Builder::new(&layout),
            nested: Dictionaries::new(context, &layout),
            positions: HashMap::new(),
            firsts: Vec::new(),
            memory: Memory::default(),
            last: None,
            values: None,
            layout,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.firsts.len()
    }

    pub(super) fn merge(&mut self, context: &Context, values: &ArrayRef) -> Result<Arc<Seen>> {
        let identity = Arc::downgrade(values);
        if let Some(last) = self.last.as_ref().filter(|last| last.identity.ptr_eq(&identity)) {
            return Ok(last.clone());
        }
        let (len, used) = (self.len(), self.memory.used);
        let remap = self.add(context, values).inspect_err(|_| {
            self.positions.retain(|_, &mut position| (position as usize) < len);
            self.firsts.truncate(len);
            self.memory.used = used;
        })?;
        let seen = Seen { identity, remap, on_device: Mutex::new(None) };
        Ok(self.last.insert(Arc::new(seen)).clone())
    }

    fn add(&mut self, context: &Context, values: &ArrayRef) -> Result<Option<Arc<Remap>>> {
        let layout = self.layout.clone();
        // Batches from another library bring the same entries in a new array each time.
        let is_flat = layout.columns[0].children().is_empty() && layout.dictionaries.is_empty();
        if is_flat && values.len() == self.len() && *self.values(context)? == **values {
            return Ok(None);
        }
        let batch = HostBatch::of_values(&layout, values);
        let nested = Remaps::of_seen(&self.nested.merge(&batch.dictionaries)?);
        let _lists = context.reserve_host(batch.rows() * (4 + size_of::<Range<usize>>()))?;
        let (targets, fresh) = self.place(context, &batch, &nested)?;

        if self.needs_one_order && !targets.is_sorted() {
            return Err(Error::DictionaryOrder { column: layout.schema.field(0).name().clone() });
        }
        let is_identity = targets.iter().enumerate().all(|(index, &to)| to as usize == index);
        let mut reachable = targets.iter().take(self.max_index + 1);
        if reachable.any(|&target| target as usize > self.max_index) {
            return Err(self.overflow());
        }
        let remap = (!is_identity).then(|| Remap::new(context, &targets)).transpose()?;
        if !fresh.is_empty() {
            let mut counts = batch.counts_in(&fresh);
            counts
                .iter_mut()
                .zip(&self.entries.counts)
                .for_each(|(count, own)| *count = count.saturating_add(*own));
            layout.check_counts(&counts)?;
            batch.append_to(context, &mut self.entries, &fresh, &nested)?;
            self.values = None;
        }
        Ok(remap)
    }

    /// The position of each entry, and the ranges of those that are new.
    fn place(
        &mut self,
        context: &Context,
        batch: &HostBatch<'_>,
        nested: &Remaps,
    ) -> Result<(Vec<u32>, Vec<Range<usize>>)> {
        let (source, is_first) = (batch.sources().next().expect("one column"), self.len() == 0);
        let (mut targets, mut fresh) = (Vec::new(), Vec::<Range<usize>>::new());
        let mut description = Vec::new();
        for index in 0..batch.rows() {
            description.clear();
            source.describe(index, nested, &mut description);
            let known = self.positions.get(&description[..]).copied();
            if let Some(first) = known.filter(|_| !is_first) {
                let stays = self.firsts.get(index) == Some(&first);
                targets.push(if stays { index as u32 } else { first });
                continue;
            }
            let position = u32::try_from(self.len()).map_err(|_| self.overflow())?;
            self.memory.take(context, description.len() + ENTRY_BYTES)?;
            self.firsts.push(*self.positions.entry(description[..].into()).or_insert(position));
            targets.push(position);
            match fresh.last_mut().filter(|range| range.end == index) {
                Some(range) => range.end += 1,
                None => fresh.push(index..index + 1),
            }
        }
        Ok((targets, fresh))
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

impl Seen {
    /// The dictionary that was merged, as a table for hashing keys.
    pub(crate) fn on_device(
        &self,
        context: &Context,
        layout: &Arc<Layout>,
        values: &ArrayRef,
    ) -> Result<Table> {
        if let Some(table) = &*self.on_device.lock() {
            return Ok(table.clone());
        }
        let (batch, mut copy) = (HostBatch::of_values(layout, values), Builder::new(layout));
        batch.append_to(
            context,
            &mut copy,
            std::slice::from_ref(&(0..batch.rows())),
            &Remaps::NONE,
        )?;
        let table = Table::from_builder(context, layout, copy, &batch.dictionaries)?;
        Ok(self.on_device.lock().insert(table).clone())
    }
}

impl Memory {
    fn take(&mut self, context: &Context, bytes: usize) -> Result<()> {
        if self.used + bytes > self.held {
            let more = bytes + self.used / 8;
            self.reservations.push(context.reserve_host(more)?);
            self.held += more;
        }
        self.used += bytes;
        Ok(())
    }
}
