//! What is decided before a run: the ranks, their budgets, their callers' steps and the faults.

use std::ops::Range;
use std::time::Duration;

use super::agenda::Pace;
use crate::Rank;
use crate::protocol::message::{Channel, Key, Terms};

pub(super) const KIB: usize = 1 << 10;
pub(super) const MIB: usize = 1 << 20;
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// Above the quota of every budget.
pub(super) const MAX_PARCEL_BYTES: usize = 300 * KIB;
pub(super) const MAX_LABEL_BYTES: usize = 20 * KIB;
/// How many places in the noise a parcel's bytes can start at.
pub(super) const PATTERNS: usize = 64 * KIB;
/// The id of all job scopes, which no other exchange has.
pub(super) const SCOPE_ID: u64 = 7;
/// More than any scenario sends.
pub(super) const PLENTY: usize = 256 * MIB;

pub(super) struct Scenario {
    pub(super) ranks: Vec<RankPlan>,
    pub(super) exchanges: Vec<ExchangePlan>,
    pub(super) faults: Vec<(Duration, Rank, Fault)>,
    /// Whether a rank leaves the job as soon as all its exchanges are over.
    pub(super) leaves_when_done: bool,
    /// Whether each post is checked against the stream, which makes the device less late.
    pub(super) checks_readiness: bool,
    /// Whether the transport reports a peer that has stopped, or just waits for it.
    pub(super) reports_stopped_peers: bool,
}

pub(super) struct RankPlan {
    pub(super) budget: Budget,
    /// Device memory that the caller holds throughout.
    pub(super) hogged_bytes: usize,
    pub(super) pace: Pace,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Budget {
    pub(super) device: usize,
    /// On the CPU, this covers the device's memory too.
    pub(super) host: usize,
    pub(super) disk: usize,
}

pub(super) struct ExchangePlan {
    pub(super) key: Key,
    /// The exchanges of the job scope that it belongs to, if any.
    pub(super) scope: Option<Range<usize>>,
    /// The rank that opens it on other terms.
    pub(super) dissenter: Option<Rank>,
    /// By destination, and then in the order that they must arrive in.
    pub(super) parcels: Vec<Vec<ParcelPlan>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ParcelPlan {
    pub(super) from: Rank,
    pub(super) to: Rank,
    pub(super) len: usize,
    pub(super) label_len: usize,
    pub(super) pattern: usize,
}

/// Exchanges are named by their index in the scenario.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Open(usize),
    Send(usize, ParcelPlan),
    Finish(usize),
    /// On the job scope that the exchange belongs to.
    Scope(usize, ScopeStep),
    WaitForAll,
    Sleep(Duration),
    /// Allocates and frees all the device memory that transfers may not keep, which spills.
    Squeeze,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum ScopeStep {
    Begin,
    Open,
    ReleaseUnopened,
    Drop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Drop(usize),
    Cancel(usize),
    Kill,
    Leave,
    /// For longer than the timeout.
    Freeze,
    /// For so short a time that it must do no harm.
    Pause,
    BreakTransport,
    /// The transport stops without a word.
    StallTransport,
    FailAllocations(usize),
    FailDiskAccesses(usize),
}

impl Scenario {
    /// One exchange in which every rank sends `len` bytes to every other.
    pub(super) fn all_to_all(size: usize, len: usize) -> Self {
        let parcel = |from: Rank, to: Rank| {
            let pattern = (from.index() * size + to.index()) % PATTERNS;
            (from != to).then_some(ParcelPlan { from, to, len, label_len: 16, pattern })
        };
        let rank = |from| {
            let sends = Rank::all(size).filter_map(|to| Some(Step::Send(0, parcel(from, to)?)));
            let steps = [Step::Open(0)].into_iter().chain(sends).chain([Step::Finish(0)]).collect();
            let budget = Budget { device: MIB, host: 2 * MIB, disk: PLENTY };
            RankPlan { budget, hogged_bytes: 0, pace: [10, 10, 50, 100, 1000], steps }
        };
        let parcels_to = |to| Rank::all(size).filter_map(|from| parcel(from, to)).collect();
        Scenario {
            ranks: Rank::all(size).map(rank).collect(),
            exchanges: vec![ExchangePlan {
                key: Key { channel: Channel::Id(0), generation: 0 },
                scope: None,
                dissenter: None,
                parcels: Rank::all(size).map(parcels_to).collect(),
            }],
            faults: Vec::new(),
            leaves_when_done: false,
            checks_readiness: false,
            reports_stopped_peers: false,
        }
    }

    /// Whether a rank can hold all that it sends and receives, whatever the timing.
    pub(super) fn has_room(&self, rank: Rank) -> bool {
        let RankPlan { budget, hogged_bytes, .. } = self.ranks[rank.index()];
        let (ring_and_slots, spill_under_way) = (budget.host / 4, MAX_PARCEL_BYTES);
        (budget.disk == PLENTY && budget.host >= budget.device + MIB)
            || hogged_bytes + self.bytes_through(rank) + ring_and_slots + spill_under_way
                <= budget.host
    }

    /// What a rank sends and receives, with room for the bookkeeping.
    pub(super) fn bytes_through(&self, rank: Rank) -> usize {
        let parcels = self.exchanges.iter().flat_map(|exchange| exchange.parcels.iter().flatten());
        let own = parcels.filter(|parcel| parcel.from == rank || parcel.to == rank);
        own.map(|parcel| parcel.len + parcel.label_len + KIB).sum()
    }
}

impl ExchangePlan {
    pub(super) fn terms(&self, rank: Rank) -> Terms {
        let partitions = if self.dissenter == Some(rank) { "9" } else { "8" };
        vec![("the hash".into(), "murmur3".into()), ("partitions".into(), partitions.into())]
    }
}
