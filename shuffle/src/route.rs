//! Takes inserted rows to the store of the rank that owns them.

use std::collections::VecDeque;
use std::sync::Arc;

use gpushuffle_comm::{Parcel, Rank};
use gpushuffle_partition::{Backlog, Packed, Packing, Partitioner, Translation};
use parking_lot::Mutex;

use crate::peers::{Peers, misplaced};
use crate::{Result, Shuffler};

/// The dictionaries of all ranks. Each rank sends its own last, in a parcel without a label.
pub(crate) struct JobDictionaries {
    /// It packs nothing, so it sees the ranks' entries in the same order on every rank.
    pub(crate) unpacker: Partitioner,
    /// By rank.
    pub(crate) translations: Mutex<Vec<Translation>>,
}

impl Shuffler {
    pub(crate) fn admit(&self, packing: Packing<'_>) -> Result<()> {
        let mut backlog = self.backlog.lock();
        if backlog.is_full() {
            self.flush(&mut backlog)?;
        }
        match backlog.try_add(&packing) {
            Ok(true) => return Ok(()),
            // Packing at once needs less host memory.
            Err(error) if !error.is_out_of_memory() => return Err(error.into()),
            _ => self.flush(&mut backlog)?,
        }
        drop(backlog);
        self.distribute(packing)
    }

    pub(crate) fn admit_packed(&self, packed: Vec<Packed>) -> Result<()> {
        self.flush(&mut self.backlog.lock())?;
        match &self.life.peers {
            Some(peers) => self
                .life
                .or_end_everywhere(packed.iter().try_for_each(|own| self.deliver(peers, own))),
            None => Ok(self.life.state.store()?.add(Rank::ROOT, packed)?),
        }
    }

    /// What is left to do once the last insert has ended.
    pub(crate) fn send_the_rest(&self) -> Result<()> {
        self.flush(&mut self.backlog.lock())?;
        let (Some(peers), Some(_)) = (&self.life.peers, &self.dictionaries) else { return Ok(()) };
        let send = || {
            let data = Arc::new(peers.once_there_is_room(|| {
                let bytes = self.partitioner.dictionary_bytes()?;
                Ok(self.partitioner.context().spillable_on_host(&bytes)?)
            })?);
            let mut others = peers.all_ranks().filter(|&rank| rank != peers.rank());
            others.try_for_each(|rank| peers.send(rank, || Ok(Vec::new()), &data))
        };
        self.life.or_end_everywhere(send())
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
        let Some(peers) = &self.life.peers else {
            let packed = packing.finish()?;
            return Ok(self.life.state.store()?.add(Rank::ROOT, packed)?);
        };
        let mut pack_and_send = || {
            while let Some(slice) = peers.once_there_is_room(|| Ok(packing.next_slice()?))? {
                slice.iter().try_for_each(|packed| self.deliver(peers, packed))?;
            }
            Ok(())
        };
        self.life.or_end_everywhere(pack_and_send())
    }

    fn deliver(&self, peers: &Peers, packed: &Packed) -> Result<()> {
        for rank in peers.all_ranks().filter(|rank| self.gathers || rank.index() == packed.owner())
        {
            match rank == peers.rank() {
                true => self.life.state.store()?.add(rank, vec![packed.clone()])?,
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
            let data = data.clone().ok_or_else(misplaced)?;
            #[allow(unsafe_code)]
            // SAFETY: the exchange is a trusted one, so a shuffler of this schema packed it.
            let packed = unsafe { self.unpacker().assemble(label, data, translation) }?;
            if packed.owner() != self.owner().index() {
                return Err(misplaced());
            }
            self.life.state.store()?.add(*source, vec![packed])?;
            arrived.pop_front();
        }
        Ok(())
    }

    fn merge_dictionaries(
        &self,
        rank: Rank,
        arrived: &mut VecDeque<Parcel>,
    ) -> Result<Translation> {
        if rank == self.life.rank() {
            return Ok(self
                .unpacker()
                .merge_dictionaries(&self.partitioner.dictionary_bytes()?)?);
        }
        let last = arrived.partition_point(|parcel| parcel.source <= rank).wrapping_sub(1);
        let parcel = arrived.get(last).filter(|last| last.source == rank && last.label.is_empty());
        let data = parcel.and_then(|parcel| parcel.data.as_ref()).ok_or_else(misplaced)?;
        let _memory = self.partitioner.context().reserve_host(data.len())?;
        let mut bytes = vec![0; data.len()];
        data.read(0, &mut bytes)?;
        let translation = self.unpacker().merge_dictionaries(&bytes)?;
        arrived.remove(last);
        Ok(translation)
    }
}
