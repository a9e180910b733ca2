//! Runs the tasks of an unpack job.

use std::ptr::copy_nonoverlapping;

use super::bits::copy_bits;
use super::lanes::elements;
use crate::backend::Plan;
use crate::unpack::{Job, JobLane, JobSection, Piece, Task};
use gpushuffle_memory::internal::Workers;

/// Tasks are often tiny, so a thread takes several at once.
const BATCHES_PER_THREAD: usize = 8;

/// # Safety
/// As for [`crate::backend::Backend::unpack`].
pub(super) unsafe fn run(plan: &Plan, job: &Job) {
    // SAFETY: the job's arrays have these lengths.
    let (sections, lanes, tasks) = unsafe {
        (
            elements::<JobSection>(job.sections as usize, 0..job.section_count),
            elements::<JobLane>(job.lanes as usize, 0..plan.layout.lanes.len()),
            elements::<Task>(job.tasks as usize, 0..job.task_count),
        )
    };
    let (workers, pieces) = (Workers::of(&plan.context), job.pieces as usize);
    let batch = tasks.len().div_ceil(workers.threads() * BATCHES_PER_THREAD);
    workers.for_each(tasks.chunks(batch), |tasks| {
        for task in tasks {
            let first = task.piece as usize / sections.len() * sections.len();
            // SAFETY: a part has a piece for each section, and the rest is the caller's promise.
            unsafe {
                let part = elements::<Piece>(pieces, first..first + sections.len());
                let piece = &part[task.piece as usize - first];
                let section = &sections[piece.section()];
                let count = section.elements_per_task.min(piece.count - task.first);
                for lane in &lanes[section.first_lane as usize..][..section.lane_count as usize] {
                    copy_lane(plan, lane, part, piece, task.first as usize, count as usize);
                }
            }
        }
    });
}

/// Copies `count` of the piece's elements after the first `done`.
unsafe fn copy_lane(
    plan: &Plan,
    lane: &JobLane,
    part: &[Piece],
    piece: &Piece,
    done: usize,
    count: usize,
) {
    let (layout, section) = (&plan.layout, piece.section());
    let from = piece.part_section
        + lane.in_part.at(layout.packed.extent(section, piece.part_count as usize));
    let to =
        piece.table_section + lane.in_table.at(layout.unpacked.extent(section, piece.table_count));
    let (width, first) = (lane.width as usize, piece.first + done);
    let skip = piece.skip as usize + done;
    // SAFETY: the elements are the task's own, in both the part and the table.
    unsafe {
        if width == 0 {
            return copy_bits::<false>(to * 8 + first, from * 8 + skip, count);
        }
        if lane.child == 0 {
            let (from, to) = ((from + skip * width) as *const u8, (to + first * width) as *mut u8);
            return copy_nonoverlapping(from, to, count * width);
        }
        // An element's task writes its end. The table's leading zero falls to its first part.
        let lead = usize::from(!(piece.leads() && done == 0));
        let offsets = elements::<u32>(from, skip + lead..skip + count + 1).iter().enumerate();
        let child = &part[lane.child as usize];
        let shift = child.first.wrapping_sub(child.skip as usize);
        if width == 4 {
            let to = (to as *mut u32).add(first + lead);
            offsets.for_each(|(index, &offset)| {
                to.add(index).write(offset.wrapping_add(shift as u32))
            });
        } else {
            let to = (to as *mut usize).add(first + lead);
            offsets.for_each(|(index, &offset)| {
                to.add(index).write(shift.wrapping_add(offset as usize))
            });
        }
    }
}
