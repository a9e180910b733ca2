//! A caller that gets its exchanges from the shipped [`JobScope`].
//!
//! It behaves as an operator does: any failure of an exchange fails the scope, after which it opens
//! nothing more. The checkers then accept only that failure as a cause on the other ranks.

use std::ops::Range;
use std::sync::mpsc::Receiver;

use super::checkers::Incident;
use super::scenario::{SCOPE_ID, Scenario, ScopeStep};
use super::simulation::Simulation;
use crate::protocol::Input;
use crate::scope::JobScope;
use crate::{Communicator, Error, Exchange, Rank};

/// What the default seeds must each reach, or else the simulator does not cover the scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ScopeCase {
    Completed,
    OpenedOutOfOrder,
    ReleasedUnopened,
    FailedWithUnopened,
    DroppedWithUnopened,
}

impl ScopeCase {
    pub(super) const COUNT: usize = 5;
}

pub(super) struct Scopes {
    communicator: Communicator,
    inputs: Receiver<Input>,
    /// By the index of each scope's first exchange, from its start until it is dropped.
    live: Vec<(usize, JobScope<Error>, Vec<Exchange>)>,
}

impl Scenario {
    /// The exchanges that fail together with this one.
    pub(super) fn failing_with(&self, index: usize) -> Range<usize> {
        self.exchanges[index].scope.clone().unwrap_or(index..index + 1)
    }
}

impl Simulation<'_> {
    /// `index` is that of any exchange of the scope.
    pub(super) fn step_scope(&mut self, rank: Rank, index: usize, step: ScopeStep) {
        let (scenario, size) = (self.scenario, self.nodes.len());
        let (members, node) = (scenario.failing_with(index), self.node(rank));
        let Scopes { communicator, live, .. } = node.caller.scopes.get_or_insert_with(|| {
            let (communicator, inputs) =
                Communicator::simulated(&node.hardware.context, rank, size);
            Scopes { communicator, inputs, live: Vec::new() }
        });
        let own = live.iter_mut().find(|(first, ..)| *first == members.start);
        match (step, own.filter(|(_, scope, _)| scope.check().is_ok())) {
            (ScopeStep::Begin, _) => {
                // The first exchange's terms go to the scope, so that ranks can differ in those too.
                let terms = scenario.exchanges[members.start].terms(rank);
                let scope = JobScope::across(communicator, SCOPE_ID, members.len() as u64, terms);
                live.push((members.start, scope, Vec::new()));
            }
            (ScopeStep::Open, Some((_, scope, opened))) => {
                let terms = (index != members.start).then(|| scenario.exchanges[index].terms(rank));
                opened.extend(scope.exchange(terms.unwrap_or_default()));
            }
            (ScopeStep::ReleaseUnopened, Some((_, scope, _))) => scope.release_unopened(),
            (ScopeStep::Drop, _) => live.retain(|(first, ..)| *first != members.start),
            (ScopeStep::Open | ScopeStep::ReleaseUnopened, None) => {}
        }
        self.forward_inputs(rank, Some(step));
    }

    /// Fails the scope of an exchange, if it is live.
    pub(super) fn fail_scope(&mut self, rank: Rank, index: usize, error: Error) {
        let first = self.scenario.failing_with(index).start;
        let mut live = self.nodes[rank.index()].caller.scopes.iter().flat_map(|all| &all.live);
        let Some((_, scope, _)) = live.find(|own| own.0 == first) else { return };
        let expected = scope.check().err().unwrap_or(error.clone()).to_string();
        assert_eq!(scope.fail(error).to_string(), expected, "the first cause has not stayed");
        self.forward_inputs(rank, None);
    }

    /// Cancels or drops the scope of an exchange, or fails it for another error.
    pub(super) fn abandon_scope(&mut self, rank: Rank, index: usize, error: Error) {
        if let Error::PeerFailed { .. } = error {
            self.incidents.push((rank, Incident::Dropped(index)));
            return self.step_scope(rank, index, ScopeStep::Drop);
        } else if let Error::Cancelled { .. } = error {
            self.incidents.push((rank, Incident::Cancelled(index)));
        }
        self.fail_scope(rank, index, error);
    }

    /// Hands the protocol what the scope has sent during `step`, or during its failure if that is None.
    fn forward_inputs(&mut self, rank: Rank, step: Option<ScopeStep>) {
        while let Some(Ok(input)) =
            self.node(rank).caller.scopes.as_ref().map(|all| all.inputs.try_recv())
        {
            let case = self.case_of(rank, step, &input);
            self.scope_cases.extend(case);
            match &input {
                Input::Open(key, _) => self.progress(rank, *key).1.is_open = true,
                Input::Abandon(key, _) => {
                    let progress = self.progress(rank, *key).1;
                    progress.is_abandoned |= progress.outcome.is_none();
                }
                _ => {}
            }
            self.handle(rank, input);
        }
    }

    fn case_of(&mut self, rank: Rank, step: Option<ScopeStep>, input: &Input) -> Option<ScopeCase> {
        let (Input::Open(key, _) | Input::Abandon(key, _)) = *input else { return None };
        let (index, progress) = self.progress(rank, key);
        if progress.is_open || progress.is_abandoned {
            return None;
        }
        let all = self.scenario.exchanges.iter().zip(&self.nodes[rank.index()].caller.exchanges);
        let is_late = all.skip(index).any(|(plan, own)| plan.scope.is_some() && own.is_open);
        match step {
            Some(ScopeStep::Begin) => None,
            Some(ScopeStep::Open) => is_late.then_some(ScopeCase::OpenedOutOfOrder),
            Some(ScopeStep::ReleaseUnopened) => Some(ScopeCase::ReleasedUnopened),
            Some(ScopeStep::Drop) => Some(ScopeCase::DroppedWithUnopened),
            None => Some(ScopeCase::FailedWithUnopened),
        }
    }
}
