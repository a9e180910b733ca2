//! An insert in two steps, so that many threads can pack while rows still go in in a set order.

use gpushuffle_memory::internal::NvtxRange;

use crate::{Result, Rows, Shuffler};

/// Whether packing rows gives the same result whatever was packed before them.
pub fn packs_in_any_order(shuffler: &Shuffler) -> bool {
    gpushuffle_partition::internal::packs_in_any_order(&shuffler.partitioner)
}

/// Packs rows for a shuffler that [packs in any order](packs_in_any_order), and returns the step that
/// inserts them. Until that runs they can be spilled, and have no place in the order.
pub fn prepack<'a>(
    shuffler: &'a Shuffler,
    rows: Rows<'_>,
) -> Result<impl FnOnce() -> Result<()> + Send + use<'a>> {
    let _range = NvtxRange::new(c"gpushuffle::insert");
    let (mut packing, mut packed) = (shuffler.partitioner.packing(rows)?, Vec::new());
    let mut next = || match &shuffler.life_cycle.peers {
        Some(peers) => peers.retry_after_sends(|| Ok(packing.next_slice()?)),
        None => Ok(packing.next_slice()?),
    };
    while let Some(slice) = next()? {
        packed.extend(slice);
    }
    Ok(move || shuffler.life_cycle.inserting(|| shuffler.insert_packed(packed)))
}
