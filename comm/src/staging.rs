//! Staging: the allocations, copies and frees that the protocol asks for. They may block, so they run
//! on another thread than the transport.

use std::ops::Range;
use std::sync::Arc;

use gpushuffle_memory::{Buffer, Context, Reservation, Resident, Result, SpillWriter, Spillable};
use parking_lot::Mutex;

use crate::protocol::Settings;
use crate::protocol::message::{ExchangeKey, ParcelId};
use crate::protocol::receiving::IncomingId;
use crate::{Parcel, Rank};

/// A slot is a device buffer that spilled parcels pass through. Each direction has two, so that one
/// is filled or drained while the other is in a round.
const SLOTS: usize = 2;
const SLOT_DEVICE_DIVISOR: usize = 64;
const MAX_SLOT_BYTES: usize = 32 << 20;
const QUOTA_DEVICE_DIVISOR: usize = 8;

/// Tasks run in the order that they were queued.
pub(crate) enum Task {
    /// Keeps a parcel from being spilled, if it is on the device.
    KeepResident {
        parcel: ParcelId,
        data: Arc<Spillable>,
    },
    FillSlot {
        parcel: ParcelId,
        data: Arc<Spillable>,
        range: Range<usize>,
        slot: Buffer,
    },
    Allocate {
        id: IncomingId,
        len: usize,
        label_len: usize,
        may_use_device: bool,
    },
    DrainSlot {
        key: ExchangeKey,
        writer: Arc<Mutex<SpillWriter>>,
        slot: Buffer,
        len: usize,
    },
    BuildParcel {
        key: ExchangeKey,
        id: IncomingId,
        label: Vec<u8>,
        memory: ReceiveMemory,
    },
    Discard(Box<dyn Send>),
}

pub(crate) enum Outcome {
    Send(SendOutcome),
    Receive(ReceiveOutcome),
}

pub(crate) enum SendOutcome {
    KeptResident {
        parcel: ParcelId,
        resident: Option<Resident>,
    },
    /// `outcome` is the number of bytes in the slot.
    SlotFilled {
        parcel: ParcelId,
        slot: Buffer,
        outcome: Result<usize>,
    },
}

pub(crate) enum ReceiveOutcome {
    Allocated { id: IncomingId, outcome: Result<ReceiveMemory> },
    SlotDrained { key: ExchangeKey, slot: Buffer, outcome: Result<()> },
    ParcelBuilt { key: ExchangeKey, id: ParcelId, outcome: Result<Parcel> },
}

pub(crate) struct ReceiveMemory {
    pub(crate) destination: Destination,
    label_memory: Reservation,
}

pub(crate) enum Destination {
    /// For a parcel that is only a label.
    None,
    Device(Buffer),
    Spilled(Arc<Mutex<SpillWriter>>),
}

/// Allocates a rank's slots, and works out its quota.
pub(crate) fn settings(
    context: &Context,
    rank: Rank,
    size: usize,
    timeout: std::time::Duration,
) -> Result<Settings> {
    let capacity = context.device_capacity().unwrap_or(usize::MAX);
    let slot_bytes = (capacity / SLOT_DEVICE_DIVISOR)
        .min(MAX_SLOT_BYTES)
        .next_multiple_of(SpillWriter::PIECE_MULTIPLE);
    let slots = || {
        (0..if size > 1 { SLOTS } else { 0 })
            .map(|_| context.allocate(slot_bytes))
            .collect::<Result<_>>()
    };
    let (send_slots, receive_slots) = (slots()?, slots()?);
    context.stream().synchronize()?;
    let quota = capacity / QUOTA_DEVICE_DIVISOR;
    Ok(Settings { rank, size, timeout, quota, send_slots, receive_slots })
}

/// Runs tasks, and waits for their device work. So a transport may use their memory on any stream,
/// and its kernels never wait for this rank's other work.
pub(crate) fn run(
    context: &Context,
    tasks: impl Iterator<Item = Task>,
) -> (Vec<Outcome>, Result<()>) {
    let outcomes = Vec::from_iter(tasks.filter_map(|task| run_one(context, task)));
    let is_built_parcel =
        |outcome: &Outcome| matches!(outcome, Outcome::Receive(ReceiveOutcome::ParcelBuilt { .. }));
    let waited =
        if outcomes.iter().all(is_built_parcel) { Ok(()) } else { context.stream().synchronize() };
    (outcomes, waited)
}

fn run_one(context: &Context, task: Task) -> Option<Outcome> {
    Some(match task {
        Task::KeepResident { parcel, data } => {
            Outcome::Send(SendOutcome::KeptResident { parcel, resident: data.keep_resident() })
        }
        Task::FillSlot { parcel, data, range, mut slot } => {
            let outcome = data.copy_to(range.clone(), &mut slot).map(|()| range.len());
            Outcome::Send(SendOutcome::SlotFilled { parcel, slot, outcome })
        }
        Task::Allocate { id, len, label_len, may_use_device } => {
            let outcome = allocate(context, len, label_len, may_use_device);
            Outcome::Receive(ReceiveOutcome::Allocated { id, outcome })
        }
        Task::DrainSlot { key, writer, slot, len } => {
            let outcome = writer.lock().append(&slot, len);
            Outcome::Receive(ReceiveOutcome::SlotDrained { key, slot, outcome })
        }
        Task::BuildParcel { key, id: (source, id), label, memory } => {
            let ReceiveMemory { destination, label_memory } = memory;
            let data = match destination {
                Destination::None => Ok(None),
                Destination::Device(buffer) => context.spillable(buffer).map(Some),
                Destination::Spilled(writer) => Arc::into_inner(writer)
                    .expect("its drains have run")
                    .into_inner()
                    .finish()
                    .map(Some),
            };
            let outcome = data.map(|data| Parcel {
                source,
                label,
                data: data.map(Arc::new),
                _memory: label_memory,
            });
            Outcome::Receive(ReceiveOutcome::ParcelBuilt { key, id, outcome })
        }
        Task::Discard(memory) => {
            drop(memory);
            return None;
        }
    })
}

fn allocate(
    context: &Context,
    len: usize,
    label_len: usize,
    may_use_device: bool,
) -> Result<ReceiveMemory> {
    let label_memory = context.reserve_host(size_of::<Parcel>() + label_len)?;
    let destination = match (len > 0 && may_use_device).then(|| context.allocate(len)) {
        None if len == 0 => Destination::None,
        Some(Ok(buffer)) => Destination::Device(buffer),
        Some(Err(error)) if !error.is_out_of_memory() => return Err(error),
        _ => Destination::Spilled(Arc::new(Mutex::new(context.spill_writer(len)?))),
    };
    Ok(ReceiveMemory { destination, label_memory })
}
