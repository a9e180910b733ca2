//! Runs the tasks of an unpack job on the CPU's threads.

use std::ptr::copy_nonoverlapping;

use super::bits::copy_bits;
use super::buffers::elements;
use crate::backend::Plan;
use crate::unpack::{CopyTask, JobBuffer, JobSection, SectionCopy, UnpackJob};
use gpushuffle_memory::internal::Workers;

/// Tasks are often tiny, so a thread takes several at once.
const BATCHES_PER_THREAD: usize = 8;

/// # Safety
/// The job must meet the conditions of [`crate::backend::Backend::unpack`], in host memory.
pub(super) unsafe fn run(plan: &Plan, job: &UnpackJob) {
    // SAFETY: a valid job has this many sections and tasks, and an entry for each of the layout's
    // buffers.
    let (sections, buffers, tasks) = unsafe {
        (
            elements::<JobSection>(job.sections as usize, 0..job.section_count),
            elements::<JobBuffer>(job.buffers as usize, plan.layout.buffer_ids()),
            elements::<CopyTask>(job.tasks as usize, 0..job.task_count),
        )
    };
    let (workers, copies) = (Workers::of(&plan.context), job.copies as usize);
    let batch = tasks.len().div_ceil(workers.threads() * BATCHES_PER_THREAD);
    workers.for_each(tasks.chunks(batch), |tasks| {
        for task in tasks {
            let first = task.copy as usize / sections.len() * sections.len();
            // SAFETY: the job has a copy for each section of each part, so `part` is in bounds.
            // `count` stays within the copy, and no other task has these elements.
            unsafe {
                let part = elements::<SectionCopy>(copies, first..first + sections.len());
                let copy = &part[task.copy as usize - first];
                let section = &sections[copy.section()];
                let count = section.elements_per_task.min(copy.count - task.first);
                let buffers = &buffers[section.first_buffer as usize..];
                for buffer in &buffers[..section.buffer_count as usize] {
                    copy_buffer(plan, buffer, part, copy, task.first as usize, count as usize);
                }
            }
        }
    });
}

/// Copies `count` elements of one column buffer, after the first `done` of `copy`.
///
/// # Safety
/// `copy` must be one of `part`, from a valid job, and have these elements. No other thread may
/// write them.
unsafe fn copy_buffer(
    plan: &Plan,
    buffer: &JobBuffer,
    part: &[SectionCopy],
    copy: &SectionCopy,
    done: usize,
    count: usize,
) {
    let (layout, section) = (&plan.layout, copy.section());
    let from = copy.part_section
        + buffer.in_part.at(layout.packed.extent(section, copy.part_count as usize));
    let to =
        copy.table_section + buffer.in_table.at(layout.unpacked.extent(section, copy.table_count));
    let (width, first) = (buffer.width as usize, copy.first + done);
    let skip = copy.skip as usize + done;
    // SAFETY: the caller guarantees that the part and the table have these elements, and that only
    // this task writes them. Bitmap words that tasks share are written atomically.
    unsafe {
        if width == 0 {
            return copy_bits::<false>(to * 8 + first, from * 8 + skip, count);
        }
        if buffer.child == 0 {
            let (from, to) = ((from + skip * width) as *const u8, (to + first * width) as *mut u8);
            return copy_nonoverlapping(from, to, count * width);
        }
        // Each element writes its end offset. The table's first part also writes the leading zero.
        let skip_zero = usize::from(!(copy.writes_zero() && done == 0));
        let offsets = elements::<u32>(from, skip + skip_zero..skip + count + 1).iter().enumerate();
        let child = &part[buffer.child as usize];
        let shift = child.first.wrapping_sub(child.skip as usize);
        if width == 4 {
            let to = (to as *mut u32).add(first + skip_zero);
            offsets.for_each(|(index, &offset)| {
                to.add(index).write(offset.wrapping_add(shift as u32))
            });
        } else {
            let to = (to as *mut usize).add(first + skip_zero);
            offsets.for_each(|(index, &offset)| {
                to.add(index).write(shift.wrapping_add(offset as usize))
            });
        }
    }
}
