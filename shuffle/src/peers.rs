//! A shuffler's dealings with the other ranks.

use std::collections::VecDeque;
use std::time::Duration;

use arrow_schema::Schema;
use gpushuffle_comm::{Communicator, Exchange, Parcel, Rank};
use gpushuffle_partition::{Column, Packed, Packing, Partitioner, Partitioning};
use parking_lot::Mutex;

use crate::state::Shared;
use crate::{Error, Result};

pub(crate) struct Peers {
    pub(crate) exchange: Exchange,
    /// Whether every rank gets every row.
    pub(crate) gathers: bool,
    /// Those of a complete exchange that are not in the store yet.
    arrived: Mutex<VecDeque<Parcel>>,
}

impl Peers {
    pub(crate) fn open(
        communicator: &Communicator,
        id: u64,
        schema: &Schema,
        rule: Option<&Partitioning>,
    ) -> Self {
        let exchange = communicator.exchange(id, terms(schema, rule));
        Peers { exchange, gathers: rule.is_none(), arrived: Mutex::default() }
    }

    pub(crate) fn rank(&self) -> Rank {
        self.exchange.communicator().rank()
    }

    /// Sends each slice on its way before the next is packed. Rows that have left cannot be taken
    /// back, so a failure here is the whole shuffle's.
    pub(crate) fn distribute(&self, packing: Packing<'_>, state: &Shared) -> Result<()> {
        self.pack_and_send(packing, state).inspect_err(|error| {
            self.tell_of(error);
            state.end(error.clone());
        })
    }

    pub(crate) fn tell_of(&self, error: &Error) {
        match error {
            Error::Memory(error) => self.exchange.fail_for_memory(error.clone()),
            error => self.exchange.fail(error),
        }
    }

    fn pack_and_send(&self, mut packing: Packing<'_>, state: &Shared) -> Result<()> {
        while let Some(slice) = self.once_there_is_room(|| Ok(packing.next_slice()?))? {
            slice.into_iter().try_for_each(|packed| self.deliver(packed, state))?;
        }
        Ok(())
    }

    /// Repeats a step that runs out of memory for as long as queued rows keep leaving.
    fn once_there_is_room<T>(&self, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            self.exchange.check()?;
            let sent = self.exchange.parcels_sent();
            match step() {
                Err(error) if error.is_out_of_memory() && self.exchange.wait_for_sends(sent)? => {}
                outcome => return outcome,
            }
        }
    }

    fn deliver(&self, packed: Packed, state: &Shared) -> Result<()> {
        let owner = packed.owner() as u32;
        let ranks = if self.gathers {
            0..self.exchange.communicator().size() as u32
        } else {
            owner..owner + 1
        };
        for rank in ranks.map(Rank) {
            match rank == self.rank() {
                true => state.store()?.add(rank, vec![packed.clone()])?,
                false => self.once_there_is_room(|| {
                    Ok(self.exchange.send(
                        rank,
                        packed.index_bytes()?,
                        Some(packed.data().clone()),
                    )?)
                })?,
            }
        }
        Ok(())
    }

    /// Waits for the exchange, and moves what it brought into the store.
    pub(crate) fn collect(
        &self,
        partitioner: &Partitioner,
        state: &Shared,
        timeout: Duration,
    ) -> Result<()> {
        match self.exchange.wait(timeout).map_err(Error::from) {
            Err(timeout @ Error::Timeout { .. }) => return Err(timeout),
            outcome => outcome.unwrap_or_else(|error| state.end(error)),
        }
        let mut arrived = self.arrived.lock();
        arrived.extend(self.exchange.take_parcels());
        while let Some(Parcel { source, label, data, .. }) = arrived.front() {
            let misplaced = || {
                Error::from(gpushuffle_partition::Error::InvalidPacked {
                    reason: "it is not this rank's",
                })
            };
            #[allow(unsafe_code)]
            // SAFETY: a rank of this job packed it, on the terms that this one has.
            let packed =
                unsafe { partitioner.assemble(label, data.clone().ok_or_else(misplaced)?) }?;
            if !self.gathers && packed.owner() != self.rank().index() {
                return Err(misplaced());
            }
            state.store()?.add(*source, vec![packed])?;
            arrived.pop_front();
        }
        state.store().map(drop)
    }

    pub(crate) fn drop_arrived(&self) {
        drop((self.exchange.take_parcels(), std::mem::take(&mut *self.arrived.lock())));
    }
}

/// What all ranks must agree on, in words for the error if they do not.
fn terms(schema: &Schema, rule: Option<&Partitioning>) -> Vec<(String, String)> {
    let term = |name: &str, value: &dyn std::fmt::Display| (name.to_owned(), value.to_string());
    let mut terms =
        vec![term("the operation", &if rule.is_some() { "a shuffle" } else { "an all-gather" })];
    terms.push(term("the number of columns", &schema.fields().len()));
    for (index, field) in schema.fields().iter().enumerate() {
        let nulls = if field.is_nullable() { "nullable" } else { "not nullable" };
        terms.push(term(
            &format!("column {index}"),
            &format_args!("{:?} of {}, {nulls},", field.name(), field.data_type()),
        ));
    }
    if let Some(rule) = rule {
        let name = |key: &Column| {
            key.index_in(schema)
                .map_or(key.to_string(), |at| format!("{:?} ({at})", schema.field(at).name()))
        };
        terms.push(term("the key", &Vec::from_iter(rule.keys().iter().map(name)).join(", ")));
        terms.push(term("the hash", &format_args!("cudf with seed {}", rule.seed())));
        terms.push(term("the number of partitions", &rule.partitions()));
        terms.push(term("the ownership", &format_args!("{:?}", rule.ownership())));
    }
    terms
}
