//! Barrier, broadcast and all-gather of host bytes. Every rank must call them in the same order.

use std::sync::Arc;
use std::time::Duration;

use crate::protocol::message::Channel;
use crate::{Communicator, Error, Parcel, Rank, Result};

/// Up to this many bytes travel as a label, which takes no round.
const MAX_INLINE_BYTES: usize = 16 << 10;

impl Communicator {
    /// Waits until every rank has called this.
    pub fn barrier(&self) -> Result<()> {
        self.share("a barrier".into(), None).map(drop)
    }

    /// Returns the bytes that `root` passed, on every rank. The other ranks' are ignored.
    pub fn broadcast(&self, root: Rank, bytes: &[u8]) -> Result<Vec<u8>> {
        if root.index() >= self.size() {
            return Err(Error::invalid(format!("there is no rank {root} among {}", self.size())));
        }
        let mut all = self.share(
            format!("a broadcast from rank {root}"),
            (root == self.rank()).then_some(bytes),
        )?;
        Ok(all.swap_remove(root.index()))
    }

    /// Returns the bytes that each rank passed, in rank order, on every rank.
    pub fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.share("an all-gather".into(), Some(bytes))
    }

    fn share(&self, call: String, own: Option<&[u8]>) -> Result<Vec<Vec<u8>>> {
        let exchange = self.open(Channel::Collective, vec![("the call".into(), call)]);
        let send = |bytes: &[u8]| {
            let (label, data) = match bytes.len() <= MAX_INLINE_BYTES {
                true => (bytes, None),
                false => (&[][..], Some(Arc::new(self.context().spillable_on_host(bytes)?))),
            };
            let mut others = Rank::all(self.size()).filter(|&rank| rank != self.rank());
            others.try_for_each(|rank| exchange.send(rank, label.to_vec(), data.clone()))
        };
        if let Some(Err(Error::Memory(error))) = own.map(send) {
            exchange.fail_for_memory(error);
        }
        exchange.finish();
        exchange.wait(Duration::MAX)?;

        let mut all = vec![Vec::new(); self.size()];
        all[self.rank().index()] = own.unwrap_or_default().to_vec();
        for Parcel { source, label, data, .. } in exchange.take_parcels() {
            let bytes = &mut all[source.index()];
            *bytes = data.as_ref().map_or(label, |data| vec![0; data.len()]);
            data.map_or(Ok(()), |data| data.read(0, bytes))?;
        }
        Ok(all)
    }
}
