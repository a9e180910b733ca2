//! Reads partitions without taking them out: to read them twice, or so that work on them can fail and lose no rows.

use std::collections::VecDeque;

use gpushuffle_partition::internal::part_run;
use gpushuffle_partition::{Part, PartitionId, Table};

use crate::store::{ChunkId, Progress, Status, Store};
use crate::{Result, Shuffler};

/// Unpacks consecutive partitions of this rank into one table, and leaves them in the shuffler. They must be
/// complete, and nothing may extract them before or meanwhile.
pub fn peek(shuffler: &Shuffler, first: PartitionId, last: PartitionId) -> Result<Table> {
    if let Some(table) = shuffler.only_insert.lock().in_place(first, last) {
        return Ok(table);
    }
    shuffler.pack_only_insert()?;
    let (chunks, mut parts) =
        (shuffler.life_cycle.state.store()?.chunks(ChunkId::default(), usize::MAX), Vec::new());
    for (_, packed) in chunks {
        parts.extend(packed.parts(first..=last)?);
    }
    parts.sort_by_key(Part::partition);
    Ok(shuffler.unpacker().unpack(&parts)?)
}

/// Unpacks a complete partition as tables of at most `max_bytes` or else of one row, and leaves it in the
/// shuffler. Nothing may extract it meanwhile.
pub fn peek_pieces(
    shuffler: &Shuffler,
    id: PartitionId,
    max_bytes: usize,
) -> Result<impl Iterator<Item = Result<Table>>> {
    shuffler.pack_only_insert()?;
    let (unpacker, mut left) =
        (shuffler.unpacker(), VecDeque::from(shuffler.parts_left(id, usize::MAX)?.1));
    let unpack_next = move |left: &mut VecDeque<Part>| {
        let mut taken = unpacker.leading_parts(left.make_contiguous(), max_bytes)?;
        let offered = left.drain(..taken.len()).next_back();
        if let Some((offered, last)) = offered.zip(taken.last_mut())
            && last.num_rows() < offered.num_rows()
        {
            let rest;
            (*last, rest) = unpacker.restore(&offered)?.split_at(last.num_rows());
            left.push_front(rest);
        }
        Ok(unpacker.unpack(&taken)?)
    };
    Ok(std::iter::from_fn(move || (!left.is_empty()).then(|| unpack_next(&mut left))))
}

/// Frees the partitions of a [`peek`], as if they had been extracted. `ids` are all of them, in order.
pub fn discard(shuffler: &Shuffler, ids: &[PartitionId]) -> Result<()> {
    // This comes first, so that a chunk that is packed from it has either none of them or is found below.
    shuffler.only_insert.lock().discard(ids);
    let chunks = shuffler.life_cycle.state.store()?.chunks(ChunkId::default(), usize::MAX);
    let mut progress = Vec::from_iter(ids.iter().map(|_| Progress::default()));
    for (chunk, packed) in chunks {
        for (id, bytes) in part_run(&packed, ids[0]..=ids[ids.len() - 1])?.sizes() {
            progress[ids.partition_point(|&other| other < id)].finish(chunk, bytes);
        }
    }
    // Another partition's extraction may be unpacking these ahead.
    let are_idle = |store: &Store| ids.iter().all(|&id| store.partition(id).status != Status::Busy);
    let mut store = shuffler.life_cycle.state.store_when(are_idle)?;
    for (&id, progress) in ids.iter().zip(&progress) {
        store.take_unpacked(id);
        store.advance(id, progress);
    }
    Ok(())
}
