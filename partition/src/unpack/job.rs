//! What a back end is told to copy.

use bytemuck::{Pod, Zeroable};

use crate::layout::Position;

/// The arrays that describe the copies, in device memory. `unpack.cuh` has the same structs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Job {
    pub(crate) sections: *const JobSection,
    pub(crate) lanes: *const JobLane,
    /// Every section of every part, part by part.
    pub(crate) pieces: *const Piece,
    pub(crate) tasks: *const Task,
    pub(crate) section_count: usize,
    pub(crate) task_count: usize,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct JobSection {
    pub(crate) first_lane: u32,
    pub(crate) lane_count: u32,
    /// What the unpacked geometry rounds the element count up to.
    pub(crate) granule: u32,
    pub(crate) elements_per_task: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct JobLane {
    pub(crate) in_part: Position,
    pub(crate) in_table: Position,
    /// Zero for bits.
    pub(crate) width: u32,
    /// The section that offsets point into. Zero for other lanes.
    pub(crate) child: u32,
}

/// Some elements of one section of one part, and where they go.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Piece {
    pub(crate) part_section: usize,
    pub(crate) table_section: usize,
    pub(crate) table_count: usize,
    /// The index in the table of the piece's first element.
    pub(crate) first: usize,
    pub(crate) part_count: u32,
    /// The part's elements before the piece.
    pub(crate) skip: u32,
    pub(crate) count: u32,
    /// The section, and [`Piece::LEADS`].
    pub(super) tag: u32,
}

impl Piece {
    pub(super) const LEADS: u32 = 1 << 31;

    pub(crate) fn section(&self) -> usize {
        (self.tag & !Self::LEADS) as usize
    }

    /// Whether the piece writes the table's leading offsets.
    pub(crate) fn leads(&self) -> bool {
        self.tag & Self::LEADS != 0
    }
}

/// Every lane of a piece's elements from `first` on, as many as its section puts in a task.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Task {
    pub(crate) piece: u32,
    pub(crate) first: u32,
}
