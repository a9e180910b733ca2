//! What each fault does to a rank.

use super::checkers::Incident;
use super::events::{Component, Event};
use super::scenario::{Fault, TIMEOUT};
use super::simulation::Simulation;
use super::transport::Health;
use crate::{Error, Rank};

impl Simulation<'_> {
    pub(super) fn inject(&mut self, rank: Rank, fault: Fault) {
        let (now, node) = (self.events.now, &mut self.nodes[rank.index()]);
        match fault {
            Fault::Drop(index) => self.drop_exchange(rank, index),
            Fault::Cancel(index) => self.abandon(rank, index, Error::Cancelled { rank }),
            Fault::Leave => self.leave(rank),
            Fault::Kill => {
                self.incidents.push((rank, Incident::Lost(now)));
                self.disconnect(rank, false);
                self.stop(rank);
            }
            Fault::Freeze => {
                self.incidents.push((rank, Incident::Lost(now)));
                node.paused_events = Some(Vec::new());
                self.events.at(now + 2 * TIMEOUT, rank, Event::Resume);
            }
            Fault::Pause => {
                node.paused_events = Some(Vec::new());
                self.events.at(now + TIMEOUT / 5, rank, Event::Resume);
            }
            Fault::BreakTransport if node.endpoint.health == Health::Working => {
                self.incidents.push((rank, Incident::Transport));
                node.endpoint.health = Health::Broken;
                self.events.after(Component::Transport, rank, Event::Move);
            }
            Fault::StallTransport if node.endpoint.health == Health::Working => {
                // Only the root can tell, and it cannot tell which rank is at fault.
                self.incidents.push((Rank::ROOT, Incident::Transport));
                node.endpoint.health = Health::Stalled;
            }
            Fault::BreakTransport | Fault::StallTransport => {}
            Fault::FailAllocations(count) => {
                self.incidents.push((rank, Incident::Allocations));
                node.hardware.allocation_faults.fail(0..count);
            }
            Fault::FailDiskAccesses(count) => {
                self.incidents.push((rank, Incident::Disk));
                node.hardware.disk.0.lock().failures_left = count;
            }
        }
    }

    pub(super) fn resume(&mut self, rank: Rank) {
        for event in self.node(rank).paused_events.take().into_iter().flatten() {
            self.dispatch(rank, event);
        }
        self.events.after(Component::Transport, rank, Event::Move);
    }
}
