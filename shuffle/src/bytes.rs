//! A shuffle of bytes that the caller has partitioned and packed itself.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use gpushuffle_comm::internal::JobScope;
use gpushuffle_comm::{Communicator, Parcel, Rank};
use gpushuffle_memory::{Context, Reservation, Spillable};
use gpushuffle_partition::{Ownership, PartitionId, Partitioning};

use crate::life_cycle::{LifeCycle, check_owner, owner_of, scope_across};
use crate::peers::{misrouted, terms_for_bytes};
use crate::state::Locked;
use crate::{Error, Result, memory, partition};

/// About what a message's handles and its place in the store take.
const MESSAGE_BYTES: usize = 384;

/// As a [`Shuffler`](crate::Shuffler), for engines with a format of their own. It moves and spills
/// their buffers without reading them.
///
/// ```
/// use gpushuffle::{ByteShuffler, Context, Device, PartitionId};
///
/// let context = Context::new(Device::cuda(0).unwrap_or(Device::cpu()))?;
/// let shuffler = ByteShuffler::new(&context, 2)?;
/// let data = context.spillable(context.upload(4, &[(0, b"rows")])?)?;
/// shuffler.insert(PartitionId(1), b"header", data.into())?;
/// shuffler.finish_inserting()?;
///
/// let messages = shuffler.extract(PartitionId(1))?;
/// let mut bytes = [0; 4];
/// messages[0].data.read(0, &mut bytes)?;
/// assert_eq!((&messages[0].label[..], &bytes), (&b"header"[..], b"rows"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct ByteShuffler {
    context: Context,
    rule: Partitioning,
    life_cycle: LifeCycle<Store>,
}

/// What one [`ByteShuffler::insert`] gave.
#[derive(Debug)]
#[non_exhaustive]
pub struct Message {
    /// The rank that inserted it.
    pub source: Rank,
    /// What that rank says about the bytes.
    pub label: Vec<u8>,
    /// The bytes, in whichever tier had room.
    pub data: Arc<Spillable>,
    _memory: Reservation,
}

/// The partitions that have not been extracted.
type Store = BTreeMap<PartitionId, Vec<Message>>;

impl ByteShuffler {
    /// A shuffle on one device.
    pub fn new(context: &Context, partitions: usize) -> Result<Self> {
        Self::begin(context, Partitioning::by_offsets(partitions), JobScope::local())
    }

    /// As [`Shuffler::across`](crate::Shuffler::across).
    pub fn across(
        communicator: &Communicator,
        id: u64,
        partitions: usize,
        ownership: Ownership,
    ) -> Result<Self> {
        let rule = Partitioning::by_offsets(partitions).with_owners(communicator.size());
        let rule = rule.with_ownership(ownership);
        Self::begin(communicator.context(), rule, scope_across(communicator, id, 1, Vec::new()))
    }

    fn begin(context: &Context, rule: Partitioning, scope: JobScope<Error>) -> Result<Self> {
        let (count, owner) = (rule.partitions(), scope.rank());
        let exchange = scope.exchange(terms_for_bytes(&rule));
        let (life_cycle, ()) = LifeCycle::begin(scope, exchange, || {
            if !(1..=Partitioning::MAX_PARTITIONS).contains(&count) {
                return Err(partition::Error::PartitionCount { count }.into());
            }
            let ids = rule.owned_by(owner.index());
            let memory =
                context.reserve_host(ids.len() * size_of::<(PartitionId, Vec<Message>)>())?;
            Ok((ids.map(|id| (id, Vec::new())).collect(), memory, ()))
        })?;
        Ok(ByteShuffler { context: context.clone(), rule, life_cycle })
    }

    /// The partitions that can be extracted here, in order.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = PartitionId> + use<> {
        self.rule.owned_by(self.life_cycle.rank().index())
    }

    /// Adds a buffer of the shuffle's context to a partition, without copying it. The label stays
    /// in host memory, and across ranks it is at most 62 MiB. A call that fails changes nothing.
    pub fn insert(&self, partition: PartitionId, label: &[u8], data: Arc<Spillable>) -> Result<()> {
        let owner = owner_of(&self.rule, partition)?;
        if data.context() != &self.context {
            let reason = "it is not of the shuffle's context";
            return Err(memory::Error::InvalidOption { option: "the buffer", reason }.into());
        }
        self.life_cycle.inserting(|| {
            match self.life_cycle.peers.as_ref().filter(|peers| peers.rank() != owner) {
                Some(peers) => {
                    peers.send(owner, || Ok([&partition.0.to_le_bytes(), label].concat()), &data)
                }
                None => self.store(owner, partition, label, data),
            }
        })
    }

    /// Says that no more inserts will begin, and waits for those under way. Saying it again does nothing.
    pub fn finish_inserting(&self) -> Result<()> {
        self.life_cycle.finish_inserting(|| Ok(()))
    }

    /// As [`Shuffler::wait`](crate::Shuffler::wait).
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        self.life_cycle.wait(timeout, |_, arrived| self.receive(arrived))
    }

    /// Takes out a partition's messages, by source rank and then as they were inserted.
    ///
    /// Inserting must have been finished. The call waits until the partitions are complete.
    pub fn extract(&self, partition: PartitionId) -> Result<Vec<Message>> {
        check_owner(&self.rule, partition, self.life_cycle.rank())?;
        let messages = self.complete_store()?.remove(&partition);
        messages.map(in_order).ok_or(Error::AlreadyExtracted { partition })
    }

    /// As [`ByteShuffler::extract`], for the first partition that is left.
    pub fn extract_any(&self) -> Result<Option<(PartitionId, Vec<Message>)>> {
        Ok(self.complete_store()?.pop_first().map(|(id, messages)| (id, in_order(messages))))
    }

    /// Whether every partition has been extracted.
    pub fn is_drained(&self) -> bool {
        self.life_cycle.state.store().is_ok_and(|store| store.is_empty())
    }

    /// As [`Shuffler::shut_down`](crate::Shuffler::shut_down).
    pub fn shut_down(&self) {
        self.life_cycle.shut_down();
    }

    /// As [`Shuffler::cancel`](crate::Shuffler::cancel).
    pub fn cancel(&self) {
        self.life_cycle.cancel();
    }

    fn store(
        &self,
        source: Rank,
        partition: PartitionId,
        label: &[u8],
        data: Arc<Spillable>,
    ) -> Result<()> {
        let _memory = self.context.reserve_host(MESSAGE_BYTES + label.len())?;
        let message = Message { source, label: label.to_vec(), data, _memory };
        self.life_cycle.state.store()?.get_mut(&partition).ok_or_else(misrouted)?.push(message);
        Ok(())
    }

    fn receive(&self, arrived: &mut VecDeque<Parcel>) -> Result<()> {
        while let Some(Parcel { source, label, data, .. }) = arrived.front() {
            let (id, label) = label.split_first_chunk().ok_or_else(misrouted)?;
            let data = match data {
                Some(data) => data.clone(),
                None => Arc::new(self.context.spillable_on_host(&[])?),
            };
            self.store(*source, PartitionId(u32::from_le_bytes(*id)), label, data)?;
            arrived.pop_front();
        }
        Ok(())
    }

    fn complete_store(&self) -> Result<Locked<'_, Store>> {
        self.life_cycle.check_finished()?;
        self.wait(Duration::MAX)?;
        self.life_cycle.state.store()
    }
}

/// Sorts by source rank, since this rank's own messages were stored before the others arrived.
fn in_order(mut messages: Vec<Message>) -> Vec<Message> {
    messages.sort_by_key(|message| message.source);
    messages
}

impl Drop for ByteShuffler {
    fn drop(&mut self) {
        self.life_cycle.close(Store::is_empty);
    }
}

impl fmt::Debug for ByteShuffler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ByteShuffler({} partitions in {:?})", self.rule.partitions(), self.context)
    }
}
