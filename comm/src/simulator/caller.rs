//! A rank's caller, which takes its steps as a user of [`Exchange`](crate::Exchange) would.

use std::sync::{Arc, LazyLock};

use gpushuffle_memory::{Buffer, Context};

use super::checkers::Incident;
use super::events::{Component, Event};
use super::hardware::Hardware;
use super::scenario::{KIB, MAX_PARCEL_BYTES, PATTERNS, ParcelPlan, Scenario, Step};
use super::scopes::{ScopeCase, Scopes};
use super::simulation::Simulation;
use crate::protocol::message::ExchangeKey;
use crate::protocol::{Input, OutgoingParcel};
use crate::{Error, Parcel, Rank, Result};

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; PATTERNS + MAX_PARCEL_BYTES];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    noise
});

pub(super) struct Caller {
    next_step: usize,
    is_waiting: bool,
    /// By the exchange's index in the scenario.
    pub(super) exchanges: Vec<Progress>,
    pub(super) ballast: Option<Buffer>,
    pub(super) scopes: Option<Scopes>,
}

#[derive(Clone, Default)]
pub(super) struct Progress {
    pub(super) is_open: bool,
    pub(super) is_abandoned: bool,
    pub(super) unsent: usize,
    pub(super) outcome: Option<Result<()>>,
}

impl Caller {
    pub(super) fn new(scenario: &Scenario, rank: Rank, hardware: &Hardware) -> Self {
        let len = scenario.ranks[rank.index()].ballast_bytes;
        let ballast = (len > 0).then(|| as_caller(hardware, |context| context.allocate(len)));
        Caller {
            next_step: 0,
            is_waiting: false,
            exchanges: vec![Progress::default(); scenario.exchanges.len()],
            ballast: ballast.transpose().unwrap(),
            scopes: None,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.exchanges.iter().all(|exchange| exchange.outcome.is_some())
    }
}

impl Progress {
    fn is_under_way(&self) -> bool {
        self.is_open && self.outcome.is_none()
    }
}

impl ParcelPlan {
    pub(super) fn bytes(&self) -> &'static [u8] {
        &NOISE[self.pattern..][..self.len]
    }

    pub(super) fn label(&self) -> &'static [u8] {
        &NOISE[self.pattern + 1..][..self.label_len]
    }

    fn outgoing(&self, context: &Context) -> gpushuffle_memory::Result<OutgoingParcel> {
        let on_device = || context.spillable(context.upload(self.len, &[(0, self.bytes())])?);
        let data = (self.len > 0 || self.pattern.is_multiple_of(2))
            .then(|| on_device().or_else(|_| context.spillable_on_host(self.bytes())))
            .transpose()?;
        let memory = context.reserve_host(size_of::<OutgoingParcel>() + self.label_len)?;
        Ok(OutgoingParcel { label: self.label().to_vec(), data: data.map(Arc::new), memory })
    }
}

impl Simulation<'_> {
    pub(super) fn call(&mut self, rank: Rank) {
        let (scenario, caller) = (self.scenario, &mut self.nodes[rank.index()].caller);
        let Some(&step) = scenario.ranks[rank.index()].steps.get(caller.next_step) else {
            if scenario.leaves_when_done {
                self.leave(rank);
            }
            return;
        };
        let mut next_call = self.events.next_time(rank, Component::Caller);
        caller.is_waiting =
            matches!(step, Step::WaitForAll) && caller.exchanges.iter().any(Progress::is_under_way);
        if caller.is_waiting {
            return;
        }
        caller.next_step += 1;
        match step {
            Step::Open(index) => {
                caller.exchanges[index].is_open = true;
                let exchange = &scenario.exchanges[index];
                self.handle(rank, Input::Open(exchange.key, exchange.terms(rank)));
            }
            Step::Send(index, parcel) => self.send_parcel(index, parcel),
            Step::Finish(index) => self.handle(rank, Input::Finish(scenario.exchanges[index].key)),
            Step::Scope(index, step) => self.step_scope(rank, index, step),
            Step::WaitForAll => {}
            Step::Sleep(time) => next_call += time,
            Step::ForceSpill => self.force_spill(rank),
        }
        self.events.at(next_call, rank, Event::Call);
    }

    fn send_parcel(&mut self, index: usize, parcel: ParcelPlan) {
        let node = self.node(parcel.from);
        let progress = &mut node.caller.exchanges[index];
        if progress.is_abandoned || progress.outcome.is_some() {
            return;
        }
        match as_caller(&node.hardware, |context| parcel.outgoing(context)) {
            Ok(outgoing) => {
                progress.unsent += 1;
                let key = self.scenario.exchanges[index].key;
                self.handle(parcel.from, Input::Send(key, parcel.to, outgoing));
            }
            Err(error) => self.abandon(parcel.from, index, error.into()),
        }
    }

    fn force_spill(&mut self, rank: Rank) {
        const PADDING: usize = 32 * KIB;
        let (node, plan) = (&self.nodes[rank.index()], &self.scenario.ranks[rank.index()]);
        let kept = plan.ballast_bytes + node.slot_bytes + 2 * node.quota + PADDING;
        let len = plan.limits.device.saturating_sub(kept);
        if len > 0 {
            self.check_forced_spill(rank, node.hardware.context.allocate(len).map(drop));
        }
    }

    pub(super) fn abandon(&mut self, rank: Rank, index: usize, error: Error) {
        if self.scenario.exchanges[index].scope.is_some() {
            return self.abandon_scope(rank, index, error);
        }
        let progress = &mut self.node(rank).caller.exchanges[index];
        if progress.is_under_way() && !std::mem::replace(&mut progress.is_abandoned, true) {
            match error {
                Error::Cancelled { .. } => self.incidents.push((rank, Incident::Cancelled(index))),
                Error::PeerFailed { .. } => self.incidents.push((rank, Incident::Dropped(index))),
                _ => {}
            }
            self.handle(rank, Input::Abandon(self.scenario.exchanges[index].key, error));
        }
    }

    pub(super) fn drop_exchange(&mut self, rank: Rank, index: usize) {
        self.abandon(rank, index, Error::PeerFailed { rank, message: "it dropped it".into() });
    }

    pub(super) fn leave(&mut self, rank: Rank) {
        let caller = &self.node(rank).caller;
        if !caller.is_done() || caller.exchanges.iter().any(|exchange| exchange.is_abandoned) {
            self.incidents.push((rank, Incident::Lost(self.events.now)));
        }
        (0..self.scenario.exchanges.len()).for_each(|index| self.drop_exchange(rank, index));
        self.handle(rank, Input::Close);
        self.poll(rank);
        self.disconnect(rank, true);
        self.stop(rank);
    }

    pub(super) fn count_sent(&mut self, rank: Rank, key: ExchangeKey) {
        let unsent = &mut self.progress(rank, key).1.unsent;
        *unsent = unsent.checked_sub(1).expect("more parcels were sent than queued");
    }

    pub(super) fn resolve(&mut self, rank: Rank, key: ExchangeKey, outcome: Result<Vec<Parcel>>) {
        let (index, progress) = self.progress(rank, key);
        assert!(progress.is_under_way(), "{key:?} was resolved twice, or before it was opened");
        progress.outcome = Some(outcome.as_ref().map(drop).map_err(Error::clone));
        self.check_outcome(rank, index, &outcome);
        if outcome.is_ok() && self.scenario.exchanges[index].scope.is_some() {
            self.scope_cases.insert(ScopeCase::Completed);
        }
        match outcome {
            Ok(parcels) => self.events.after(Component::Caller, rank, Event::Release(parcels)),
            Err(error) => self.fail_scope(rank, index, error),
        }
        // Dropping an exchange abandons it even when it is over.
        self.events.after(
            Component::Caller,
            rank,
            Event::Input(Input::Abandon(key, Error::invalid("it was over already"))),
        );
        if std::mem::take(&mut self.node(rank).caller.is_waiting) {
            self.events.after(Component::Caller, rank, Event::Call);
        }
    }

    pub(super) fn progress(&mut self, rank: Rank, key: ExchangeKey) -> (usize, &mut Progress) {
        let index = self.scenario.exchanges.iter().position(|exchange| exchange.key == key);
        let index = index.expect("an exchange that nobody has opened");
        (index, &mut self.node(rank).caller.exchanges[index])
    }
}

fn as_caller<T>(hardware: &Hardware, work: impl FnOnce(&Context) -> T) -> T {
    hardware.device.0.lock().serves_caller = true;
    let outcome = work(&hardware.context);
    hardware.device.0.lock().serves_caller = false;
    outcome
}
