//! Barrier, broadcast and all-gather of host bytes. Every rank must call them in the same order.

use std::sync::Arc;
use std::time::Duration;

use crate::protocol::message::Channel;
use crate::{Communicator, Error, Exchange, Parcel, Rank, Result};

/// Up to this many bytes travel as a label, in a control message, and so skip the transport.
const MAX_INLINE_BYTES: usize = 16 << 10;

impl Communicator {
    /// Waits until every rank has called this.
    pub fn barrier(&self) -> Result<()> {
        self.collective("a barrier".into(), None).map(drop)
    }

    /// Returns the bytes that `root` passed, on every rank. The other ranks' are ignored.
    pub fn broadcast(&self, root: Rank, bytes: &[u8]) -> Result<Vec<u8>> {
        if root.index() >= self.size() {
            return Err(Error::invalid(format!("there is no rank {root} among {}", self.size())));
        }
        let mut all = self.collective(
            format!("a broadcast from rank {root}"),
            (root == self.rank()).then_some(bytes),
        )?;
        Ok(all.swap_remove(root.index()))
    }

    /// Returns the bytes that each rank passed, in rank order, on every rank.
    pub fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.collective("an all-gather".into(), Some(bytes))
    }

    fn collective(&self, call: String, own: Option<&[u8]>) -> Result<Vec<Vec<u8>>> {
        let status = &self.reserve(Channel::Collective, 1)[0];
        all_gather_on(&self.open(status, vec![("the call".into(), call)]), own)
    }
}

/// Runs an all-gather on an unused exchange. Returns the bytes that each rank gave, in rank order.
pub fn all_gather_on(exchange: &Exchange, own: Option<&[u8]>) -> Result<Vec<Vec<u8>>> {
    let ranks = exchange.communicator();
    let send = |bytes: &[u8]| {
        let (label, data) = match bytes.len() <= MAX_INLINE_BYTES {
            true => (bytes, None),
            false => (&[][..], Some(Arc::new(ranks.context().spillable_on_host(bytes)?))),
        };
        let mut others = Rank::all(ranks.size()).filter(|&rank| rank != ranks.rank());
        others.try_for_each(|rank| exchange.send(rank, label.to_vec(), data.clone()))
    };
    // Any other error means that the exchange has failed, which the wait reports.
    if let Some(Err(error @ Error::Memory(_))) = own.filter(|_| ranks.size() > 1).map(send) {
        exchange.abandon(error);
    }
    exchange.finish();
    exchange.wait(Duration::MAX)?;

    let mut all = vec![Vec::new(); ranks.size()];
    all[ranks.rank().index()] = own.unwrap_or_default().to_vec();
    for Parcel { source, label, data, .. } in exchange.take_parcels() {
        let bytes = &mut all[source.index()];
        *bytes = data.as_ref().map_or(label, |data| vec![0; data.len()]);
        data.map_or(Ok(()), |data| data.read(0, bytes))?;
    }
    Ok(all)
}
