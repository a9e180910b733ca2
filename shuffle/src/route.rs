//! Takes inserted rows to the store of the rank that owns them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gpushuffle_comm::{Parcel, Rank};
use gpushuffle_partition::internal::has_rows_on_device;
use gpushuffle_partition::{Backlog, Packed, Packing, Partitioner, Translation};
use parking_lot::Mutex;

use crate::peers::{Peers, misrouted};
use crate::{Result, Shuffler};

/// The backlog takes a table by way of the host, which pays only for a great many small ones. So it gets
/// none until the tables so far, times the partitions, are this many.
const PARTS_BEFORE_BACKLOG: usize = 1 << 14;

/// The dictionaries of all ranks. Each rank sends its own last, in a parcel without a label.
pub(crate) struct JobDictionaries {
    /// Merges the ranks' dictionaries in rank order. It packs no rows, so it ends up the same on every rank.
    pub(crate) unpacker: Partitioner,
    /// From each rank's indices to the merged ones.
    pub(crate) translations: Mutex<Vec<Translation>>,
}

impl Shuffler {
    /// Adds rows to the backlog if they are few, and otherwise packs them after the backlog's.
    pub(crate) fn insert_packing(&self, packing: Packing<'_>) -> Result<()> {
        self.pack_only_insert()?;
        let stays_on_device = has_rows_on_device(&packing)
            && self.tables_inserted.fetch_add(1, Relaxed)
                < PARTS_BEFORE_BACKLOG / self.partitioner.partitioning().partitions();
        let mut backlog = self.backlog.lock();
        if backlog.is_full() {
            self.flush(&mut backlog)?;
        }
        match if stays_on_device { Ok(false) } else { backlog.try_add(&packing) } {
            Ok(true) => return Ok(()),
            // Packing at once needs less host memory.
            Err(error) if !error.is_out_of_memory() => return Err(error.into()),
            _ => self.flush(&mut backlog)?,
        }
        drop(backlog);
        self.distribute(packing)
    }

    pub(crate) fn insert_packed(&self, packed: Vec<Packed>) -> Result<()> {
        self.pack_only_insert()?;
        self.flush(&mut self.backlog.lock())?;
        match &self.life_cycle.peers {
            Some(peers) => self
                .life_cycle
                .fail_job_on_error(packed.iter().try_for_each(|own| self.deliver(peers, own))),
            None => Ok(self.life_cycle.state.store()?.add(Rank::ROOT, packed)?),
        }
    }

    /// Runs once, after the last insert.
    pub(crate) fn flush_and_send_dictionaries(&self) -> Result<()> {
        self.flush(&mut self.backlog.lock())?;
        let (Some(peers), Some(_)) = (&self.life_cycle.peers, &self.dictionaries) else {
            return Ok(());
        };
        let send = || {
            let data = Arc::new(peers.retry_after_sends(|| {
                let bytes = self.partitioner.dictionary_bytes()?;
                Ok(self.partitioner.context().spillable_on_host(&bytes)?)
            })?);
            let mut others = peers.all_ranks().filter(|&rank| rank != peers.rank());
            others.try_for_each(|rank| peers.send(rank, || Ok(Vec::new()), &data))
        };
        self.life_cycle.fail_job_on_error(send())
    }

    fn flush(&self, backlog: &mut Backlog) -> Result<()> {
        if backlog.num_rows() > 0 {
            self.distribute(backlog.packing(&self.partitioner)?)?;
            backlog.clear();
        }
        Ok(())
    }

    /// Across ranks, each slice is on its way before the next is packed.
    fn distribute(&self, mut packing: Packing<'_>) -> Result<()> {
        let Some(peers) = &self.life_cycle.peers else {
            let packed = packing.finish()?;
            return Ok(self.life_cycle.state.store()?.add(Rank::ROOT, packed)?);
        };
        let mut pack_and_send = || {
            while let Some(slice) = peers.retry_after_sends(|| Ok(packing.next_slice()?))? {
                slice.iter().try_for_each(|packed| self.deliver(peers, packed))?;
            }
            Ok(())
        };
        self.life_cycle.fail_job_on_error(pack_and_send())
    }

    fn deliver(&self, peers: &Peers, packed: &Packed) -> Result<()> {
        for rank in
            peers.all_ranks().filter(|rank| self.is_all_gather || rank.index() == packed.owner())
        {
            match rank == peers.rank() {
                true => self.life_cycle.state.store()?.add(rank, vec![packed.clone()])?,
                false => peers.send(rank, || Ok(packed.index_bytes()?), packed.data())?,
            }
        }
        Ok(())
    }

    /// Moves what the other ranks sent into the store.
    pub(crate) fn receive(&self, peers: &Peers, arrived: &mut VecDeque<Parcel>) -> Result<()> {
        let mut translations = self.dictionaries.as_ref().map(|all| all.translations.lock());
        if let Some(translations) = &mut translations {
            for rank in peers.all_ranks().skip(translations.len()) {
                translations.push(self.merge_dictionaries(rank, arrived)?);
            }
        }
        while let Some(Parcel { source, label, data, .. }) = arrived.front() {
            let translation = translations.as_ref().map(|all| &all[source.index()]);
            let data = data.clone().ok_or_else(misrouted)?;
            #[allow(unsafe_code)]
            // SAFETY: the label and data must be what a partitioner of this schema packed. The exchange is
            // a trusted one, so only such a shuffler can have sent them, and `translation` is that rank's.
            let packed = unsafe { self.unpacker().assemble(label, data, translation) }?;
            if packed.owner() != self.owner().index() {
                return Err(misrouted());
            }
            self.life_cycle.state.store()?.add(*source, vec![packed])?;
            arrived.pop_front();
        }
        Ok(())
    }

    fn merge_dictionaries(
        &self,
        rank: Rank,
        arrived: &mut VecDeque<Parcel>,
    ) -> Result<Translation> {
        if rank == self.life_cycle.rank() {
            return Ok(self
                .unpacker()
                .merge_dictionaries(&self.partitioner.dictionary_bytes()?)?);
        }
        let last = arrived.partition_point(|parcel| parcel.source <= rank).wrapping_sub(1);
        let parcel = arrived.get(last).filter(|last| last.source == rank && last.label.is_empty());
        let data = parcel.and_then(|parcel| parcel.data.as_ref()).ok_or_else(misrouted)?;
        let _memory = self.partitioner.context().reserve_host(data.len())?;
        let mut bytes = vec![0; data.len()];
        data.read(0, &mut bytes)?;
        let translation = self.unpacker().merge_dictionaries(&bytes)?;
        arrived.remove(last);
        Ok(translation)
    }
}
