//! What each fault does to a rank.

use super::agenda::{Event, Part};
use super::checkers::Cause;
use super::scenario::{Fault, TIMEOUT};
use super::transport::Health;
use super::world::World;
use crate::{Error, Rank};

impl World<'_> {
    pub(super) fn inject(&mut self, rank: Rank, fault: Fault) {
        let (now, node) = (self.agenda.now, &mut self.nodes[rank.index()]);
        match fault {
            Fault::Drop(index) => self.drop_exchange(rank, index),
            Fault::Cancel(index) => self.abandon(rank, index, Error::Cancelled { rank }),
            Fault::Leave => self.leave(rank),
            Fault::Kill => {
                self.causes.push((rank, Cause::Lost(now)));
                self.hang_up(rank, false);
                self.stop(rank);
            }
            Fault::Freeze => {
                self.causes.push((rank, Cause::Lost(now)));
                node.backlog = Some(Vec::new());
                self.agenda.at(now + 2 * TIMEOUT, rank, Event::Thaw);
            }
            Fault::Pause => {
                node.backlog = Some(Vec::new());
                self.agenda.at(now + TIMEOUT / 5, rank, Event::Thaw);
            }
            Fault::BreakTransport if node.port.health == Health::Working => {
                self.causes.push((rank, Cause::Transport));
                node.port.health = Health::Broken;
                self.agenda.after(Part::Transport, rank, Event::Move);
            }
            Fault::StallTransport if node.port.health == Health::Working => {
                // Only the root can tell, and it cannot tell which rank is at fault.
                self.causes.push((Rank::ROOT, Cause::Transport));
                node.port.health = Health::Stalled;
            }
            Fault::BreakTransport | Fault::StallTransport => {}
            Fault::FailAllocations(count) => {
                self.causes.push((rank, Cause::Allocations));
                node.hardware.allocation_faults.fail(0..count);
            }
            Fault::FailDiskAccesses(count) => {
                self.causes.push((rank, Cause::Disk));
                node.hardware.disk.0.lock().failures_left = count;
            }
        }
    }

    pub(super) fn thaw(&mut self, rank: Rank) {
        for event in self.node(rank).backlog.take().into_iter().flatten() {
            self.happen(rank, event);
        }
        self.agenda.after(Part::Transport, rank, Event::Move);
    }
}
