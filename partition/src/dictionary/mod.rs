//! One dictionary for each dictionary column, merged from all that a partitioner has seen.
//!
//! Entries are only ever added, so indices that have been packed stay right.

mod merger;
mod remap;
pub(crate) mod wire;

use std::fmt;
use std::sync::Arc;

use arrow_array::ArrayRef;
use gpushuffle_memory::Context;
use parking_lot::Mutex;

use self::merger::Merger;
pub(crate) use self::merger::Seen;
pub(crate) use self::remap::{Indices, Remap, RemapTask, Remaps, remap_on_device, remap_on_host};
use crate::Result;
use crate::layout::Layout;

/// In a field's metadata, it refuses dictionaries whose order the merged one would not keep.
pub const ONE_ORDER_KEY: &str = "gpushuffle:one_order";

pub(crate) struct Dictionaries {
    context: Context,
    mergers: Vec<Mutex<Merger>>,
}

/// What the dictionary indices in another partitioner's packed bytes mean here. It comes from
/// [`Partitioner::merge_dictionaries`](crate::Partitioner::merge_dictionaries).
#[derive(Clone)]
pub struct Translation {
    /// What the indices point into, once they have been remapped.
    pub(crate) target: Arc<Dictionaries>,
    pub(crate) remaps: Remaps,
}

impl Dictionaries {
    pub(crate) fn new(context: &Context, layout: &Layout) -> Self {
        let strict = layout.columns.iter().zip(layout.schema.fields());
        let strict = strict.filter(|(_, field)| field.metadata().contains_key(ONE_ORDER_KEY));
        let strict = Vec::from_iter(strict.map(|(node, _)| node.lanes.clone()));
        let mergers = layout.dictionaries.iter().map(|own| {
            let needs_one_order = strict.iter().any(|lanes| lanes.contains(&own.indices));
            Mutex::new(Merger::new(context, own, needs_one_order))
        });
        Dictionaries { context: context.clone(), mergers: mergers.collect() }
    }

    /// Adds the entries that are new in a table's dictionaries.
    pub(crate) fn merge(&self, dictionaries: &[ArrayRef]) -> Result<Vec<Arc<Seen>>> {
        let pairs = self.mergers.iter().zip(dictionaries);
        pairs.map(|(merger, values)| merger.lock().merge(&self.context, values)).collect()
    }

    /// The entries so far. These are the same arrays until one is added.
    pub(crate) fn values(&self) -> Result<Vec<ArrayRef>> {
        (0..self.mergers.len()).map(|slot| self.values_of(slot)).collect()
    }

    pub(crate) fn values_of(&self, slot: usize) -> Result<ArrayRef> {
        self.mergers[slot].lock().values(&self.context)
    }
}

impl Translation {
    pub(crate) fn identity(target: &Arc<Dictionaries>) -> Self {
        Translation { target: target.clone(), remaps: Remaps::NONE }
    }

    /// The remaps that lead to `dictionaries`, which gain the entries that they lack.
    pub(crate) fn remaps_to(&self, dictionaries: &Arc<Dictionaries>) -> Result<Remaps> {
        if Arc::ptr_eq(&self.target, dictionaries) {
            return Ok(self.remaps.clone());
        }
        let onward = Remaps::of_seen(&dictionaries.merge(&self.target.values()?)?);
        self.remaps.followed_by(&dictionaries.context, &onward, dictionaries.mergers.len())
    }

    /// How many values the indices of a dictionary may take.
    pub(crate) fn entries(&self, slot: usize) -> usize {
        self.remaps.of(slot).map_or_else(|| self.target.mergers[slot].lock().len(), Remap::len)
    }
}

impl fmt::Debug for Translation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Translation(of {} dictionaries)", self.target.mergers.len())
    }
}
