//! Builds a random scenario from a seed.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::scenario::{
    ExchangePlan, Fault, KIB, Limits, MAX_LABEL_BYTES, MAX_PARCEL_BYTES, MIB, PATTERNS, PLENTY,
    ParcelPlan, RankPlan, SCOPE_ID, Scenario, ScopeStep, Step,
};
use crate::Rank;
use crate::protocol::message::{Channel, ExchangeKey};

/// What a rank holds from the start, under the least limits.
const RING_AND_SLOTS_BYTES: usize = 192 * KIB;

/// For each thread of a rank, steps whose order is fixed.
type Threads = [Vec<Step>; 3];

impl Scenario {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let size = pick(rng, [1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 8]);
        let is_tight = rng.u8(..3) == 0;
        let slowest = pick(rng, [10, 300, 10_000]);
        let mut scenario = Scenario {
            ranks: (0..size).map(|_| RankPlan::random(rng, is_tight, slowest)).collect(),
            exchanges: Vec::new(),
            faults: Vec::new(),
            leaves_when_done: rng.bool(),
            checks_readiness: rng.u8(..4) == 0,
            reports_stopped_peers: rng.bool(),
        };
        for _ in 0..pick(rng, [1, 1, 2]) {
            match rng.u8(..3) {
                0 => scenario.add_concurrent_scopes(rng),
                _ => scenario.add_concurrent_exchanges(rng),
            }
        }
        if rng.u8(..10) == 0 {
            scenario.leave_room_only_for_sends(rng);
        }
        for _ in 0..pick(rng, [0, 0, 0, 1, 1, 1, 2]) {
            let time = Duration::from_micros(rng.u64(..slowest * 4) * rng.u64(1..8));
            let fault = Fault::random(rng, scenario.exchanges.len());
            let victim = match fault {
                Fault::FailDiskAccesses(_) => scenario.make_busiest_rank_spill(),
                _ => Rank(rng.u32(..size)),
            };
            scenario.faults.push((time, victim, fault));
        }
        scenario
    }

    /// Ranks can then receive only once they have sent, so they may all wait for each other.
    fn leave_room_only_for_sends(&mut self, rng: &mut Rng) {
        for plan in &mut self.ranks {
            let bytes = |step: &Step| match step {
                Step::Send(_, parcel) => parcel.len + parcel.label_len + KIB / 2,
                _ => 0,
            };
            let room = plan.steps.iter().map(bytes).sum::<usize>() + rng.usize(..32 * KIB);
            plan.limits = Limits { device: MIB, host: MIB, disk: 0 };
            plan.ballast_bytes = (MIB - RING_AND_SLOTS_BYTES).saturating_sub(room);
        }
    }

    fn make_busiest_rank_spill(&mut self) -> Rank {
        let busiest = Rank::all(self.ranks.len()).max_by_key(|&rank| self.bytes_through(rank));
        let busiest = busiest.expect("there is a rank");
        let plan = &mut self.ranks[busiest.index()];
        (plan.limits, plan.ballast_bytes) =
            (Limits { device: MIB, host: MIB, disk: PLENTY }, MIB / 2);
        busiest
    }

    fn add_concurrent_exchanges(&mut self, rng: &mut Rng) {
        let mut threads = vec![Threads::default(); self.ranks.len()];
        for _ in 0..pick(rng, [1, 1, 2, 3]) {
            let thread = rng.usize(..3);
            let channel = [Channel::Collective, Channel::Id(0), Channel::Id(u64::MAX)][thread];
            let index = self.add_exchange(channel, None);
            self.add_steps(rng, (&mut threads, thread), Step::Open(index));
        }
        for (rank, threads) in self.ranks.iter_mut().zip(threads) {
            rank.interleave(rng, threads);
        }
    }

    /// The scopes share an id, so each rank opens their generations in an order of its own.
    fn add_concurrent_scopes(&mut self, rng: &mut Rng) {
        let (mut threads, mut firsts) = (vec![Threads::default(); self.ranks.len()], Vec::new());
        for thread in 0..pick(rng, [1, 2]) {
            let (first, used, unused) = (self.exchanges.len(), rng.usize(1..=3), rng.usize(..2));
            let members = first..first + used + unused;
            for member in members.clone() {
                let index = self.add_exchange(Channel::Id(SCOPE_ID), Some(members.clone()));
                if member < first + used {
                    self.add_steps(
                        rng,
                        (&mut threads, thread),
                        Step::Scope(index, ScopeStep::Open),
                    );
                }
            }
            let release = Step::Scope(first, ScopeStep::ReleaseUnopened);
            threads.iter_mut().for_each(|steps| steps[thread].push(release));
            firsts.push(first);
        }
        for (rank, threads) in self.ranks.iter_mut().zip(threads) {
            rank.steps.extend(firsts.iter().map(|&first| Step::Scope(first, ScopeStep::Begin)));
            rank.interleave(rng, threads);
            rank.steps.extend(firsts.iter().map(|&first| Step::Scope(first, ScopeStep::Drop)));
        }
    }

    /// Adds an exchange without parcels, and returns its index.
    fn add_exchange(&mut self, channel: Channel, scope: Option<Range<usize>>) -> usize {
        let earlier = self.exchanges.iter().filter(|other| other.key.channel == channel);
        let key = ExchangeKey { channel, generation: earlier.count() as u64 };
        let parcels = vec![Vec::new(); self.ranks.len()];
        self.exchanges.push(ExchangePlan { key, scope, mismatching_rank: None, parcels });
        self.exchanges.len() - 1
    }

    /// Makes one thread of every rank open the last exchange, send random parcels and finish.
    fn add_steps(&mut self, rng: &mut Rng, (threads, thread): (&mut [Threads], usize), open: Step) {
        let (size, index) = (self.ranks.len() as u32, self.exchanges.len() - 1);
        let ExchangePlan { mismatching_rank, parcels, .. } = &mut self.exchanges[index];
        *mismatching_rank = (size > 1 && rng.u8(..24) == 0).then(|| Rank(rng.u32(..size)));
        threads.iter_mut().for_each(|steps| steps[thread].push(open));
        for parcel in random_parcels(rng, size) {
            threads[parcel.from.index()][thread].push(Step::Send(index, parcel));
            parcels[parcel.to.index()].push(parcel);
        }
        threads.iter_mut().for_each(|steps| steps[thread].push(Step::Finish(index)));
        parcels.iter_mut().for_each(|parcels| parcels.sort_by_key(|parcel| parcel.from));
    }
}

impl RankPlan {
    fn random(rng: &mut Rng, is_tight: bool, slowest: u64) -> Self {
        let device = pick(rng, [MIB, MIB, MIB, 2 * MIB]);
        let (host, disk) = match is_tight && rng.u8(..4) > 0 {
            true => (pick(rng, [MIB, MIB, 3 * MIB / 2]), pick(rng, [0, 0, 256 * KIB, PLENTY])),
            false => pick(rng, [(device + MIB, PLENTY), (8 * MIB, 0)]),
        };
        let free = (device - device / 16).min(host - 256 * KIB);
        let some = rng.usize(..free);
        RankPlan {
            limits: Limits { device, host, disk },
            ballast_bytes: pick(rng, [0, 0, some, free - some / 8, free]),
            max_delays: [(); 5].map(|()| slowest / pick(rng, [1, 1, 4, 50])),
            steps: Vec::new(),
        }
    }

    fn interleave(&mut self, rng: &mut Rng, threads: Threads) {
        let mut turns = Vec::from_iter((0..3).flat_map(|turn| vec![turn; threads[turn].len()]));
        rng.shuffle(&mut turns);
        let mut threads = threads.map(Vec::into_iter);
        for turn in turns {
            match rng.u8(..200) {
                0 => self.steps.push(Step::Sleep(Duration::from_millis(rng.u64(..6000)))),
                1..10 => self.steps.push(Step::ForceSpill),
                _ => {}
            }
            self.steps.extend(threads[turn].next());
        }
        self.steps.push(Step::WaitForAll);
    }
}

impl Fault {
    fn random(rng: &mut Rng, exchanges: usize) -> Self {
        let (exchange, count) = (rng.usize(..exchanges), pick(rng, [1, 3, 1000]));
        match rng.u8(..13) {
            0 | 1 => Fault::Drop(exchange),
            2 | 3 => Fault::Cancel(exchange),
            4 | 5 => Fault::Kill,
            6 => Fault::Leave,
            7 => Fault::Freeze,
            8 => Fault::Pause,
            9 => pick(rng, [Fault::BreakTransport, Fault::BreakTransport, Fault::StallTransport]),
            10 => Fault::FailAllocations(count),
            _ => Fault::FailDiskAccesses(count),
        }
    }
}

/// Skewed towards one sender, one receiver, both or neither.
fn random_parcels(rng: &mut Rng, size: u32) -> Vec<ParcelPlan> {
    let [hot_sender, hot_receiver] = [(); 2].map(|()| rng.bool().then(|| rng.u32(..size)));
    let (count, longest) =
        pick(rng, [(3, 200), (60, 200), (40, 20 * KIB), (16, 128 * KIB), (10, MAX_PARCEL_BYTES)]);
    let count = rng.usize(..=count);
    let parcel = |_| {
        let [from, to] = [hot_sender, hot_receiver]
            .map(|hot| Rank(hot.filter(|_| rng.u8(..8) > 0).unwrap_or_else(|| rng.u32(..size))));
        let len = match rng.u8(..8) {
            0 => 0,
            1 => rng.usize(..=longest) / (16 * KIB) * (16 * KIB),
            _ => rng.usize(..=longest),
        };
        let longest_label = if rng.u8(..32) == 0 { MAX_LABEL_BYTES } else { 40 };
        let (label_len, pattern) = (rng.usize(..=longest_label), rng.usize(..PATTERNS));
        (from != to).then_some(ParcelPlan { from, to, len, label_len, pattern })
    };
    (0..count).filter_map(parcel).collect()
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}
