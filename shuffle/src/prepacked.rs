//! An insert in two steps, so that many threads can pack while rows still go in in a set order.

use std::sync::Arc;

use gpushuffle_memory::internal::NvtxRange;
use gpushuffle_partition::Packed;
use gpushuffle_partition::internal::packs_in_any_order;

use crate::{Result, Rows, Shuffler};

/// Rows that have been packed for a shuffler, and can be spilled while they wait.
#[derive(Debug)]
#[must_use = "the rows are not in the shuffle yet"]
pub struct Prepacked {
    shuffler: Arc<Shuffler>,
    packed: Vec<Packed>,
}

impl Shuffler {
    /// Whether packing rows gives the same whatever was packed before them.
    #[doc(hidden)]
    pub fn packs_in_any_order(&self) -> bool {
        packs_in_any_order(&self.partitioner)
    }

    /// The first step, for a shuffler that [packs in any order](Shuffler::packs_in_any_order).
    #[doc(hidden)]
    pub fn prepack(self: &Arc<Self>, rows: Rows<'_>) -> Result<Prepacked> {
        let _range = NvtxRange::new(c"gpushuffle::insert");
        let (mut packing, mut packed) = (self.partitioner.packing(rows)?, Vec::new());
        let mut next = || match &self.life.peers {
            Some(peers) => peers.once_there_is_room(|| Ok(packing.next_slice()?)),
            None => Ok(packing.next_slice()?),
        };
        while let Some(slice) = next()? {
            packed.extend(slice);
        }
        Ok(Prepacked { shuffler: self.clone(), packed })
    }
}

impl Prepacked {
    /// The second step, which gives the rows their place in the order.
    pub fn insert(self) -> Result<()> {
        self.shuffler.life.inserting(|| self.shuffler.admit_packed(self.packed))
    }
}
