//! What is decided before a run: the ranks, their limits, their callers' steps and the faults.

use std::ops::Range;
use std::time::Duration;

use super::events::MaxDelays;
use crate::Rank;
use crate::protocol::message::{Channel, ExchangeKey, Terms};

pub(super) const KIB: usize = 1 << 10;
pub(super) const MIB: usize = 1 << 20;
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// Above the quota under any of the limits.
pub(super) const MAX_PARCEL_BYTES: usize = 300 * KIB;
pub(super) const MAX_LABEL_BYTES: usize = 20 * KIB;
/// How many offsets in the shared random bytes a parcel can start at.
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
    /// Whether each post is checked for pending work on the stream. The check runs that work
    /// earlier than it otherwise would.
    pub(super) checks_readiness: bool,
    /// Whether the transport reports a peer that has stopped, or just waits for it.
    pub(super) reports_stopped_peers: bool,
}

pub(super) struct RankPlan {
    pub(super) limits: Limits,
    /// Device memory that the caller holds throughout.
    pub(super) ballast_bytes: usize,
    pub(super) max_delays: MaxDelays,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Limits {
    pub(super) device: usize,
    /// On the CPU, this covers the device's memory too.
    pub(super) host: usize,
    pub(super) disk: usize,
}

pub(super) struct ExchangePlan {
    pub(super) key: ExchangeKey,
    /// The exchanges of the job scope that it belongs to, if any.
    pub(super) scope: Option<Range<usize>>,
    /// The rank that opens it on other terms.
    pub(super) mismatching_rank: Option<Rank>,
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
    ForceSpill,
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
    /// The transport stops without reporting an error.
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
            let limits = Limits { device: MIB, host: 2 * MIB, disk: PLENTY };
            RankPlan { limits, ballast_bytes: 0, max_delays: [10, 10, 50, 100, 1000], steps }
        };
        let parcels_to = |to| Rank::all(size).filter_map(|from| parcel(from, to)).collect();
        Scenario {
            ranks: Rank::all(size).map(rank).collect(),
            exchanges: vec![ExchangePlan {
                key: ExchangeKey { channel: Channel::Id(0), generation: 0 },
                scope: None,
                mismatching_rank: None,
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
        let RankPlan { limits, ballast_bytes, .. } = self.ranks[rank.index()];
        let (ring_and_slots, spill_under_way) = (limits.host / 4, MAX_PARCEL_BYTES);
        (limits.disk == PLENTY && limits.host >= limits.device + MIB)
            || ballast_bytes + self.bytes_through(rank) + ring_and_slots + spill_under_way
                <= limits.host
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
        let partitions = if self.mismatching_rank == Some(rank) { "9" } else { "8" };
        vec![("the hash".into(), "murmur3".into()), ("partitions".into(), partitions.into())]
    }
}
