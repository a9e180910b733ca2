//! Brings parts to the device, and launches their copies.

use std::ops::Range;

use bytemuck::cast_slice;
use gpushuffle_memory::Spillable;
use gpushuffle_memory::internal::upload_into;
use rustc_hash::FxHashMap;

use super::{Job, Piece, Task, Unpacker};
use crate::Result;
use crate::backend::{Backend, Plan};

/// Spilled parts pass through the device a few at a time.
const FETCHES_PER_DEVICE: usize = 12;

/// Parts that follow each other. Their pieces' `part_section` counts from the first.
pub(super) struct Source<'a> {
    pub data: &'a Spillable,
    pub bytes: Range<usize>,
    pub pieces: usize,
}

/// # Safety
/// The pieces must be those of the sources in order, which are of the plan's layout, and their
/// tables ours to write in the order of the plan's stream. The tasks must be theirs, in order.
pub(super) unsafe fn launch_all(
    unpacker: &Unpacker,
    plan: &Plan,
    backend: &dyn Backend,
    mut sources: &[Source<'_>],
    (mut pieces, mut tasks): (&mut [Piece], &mut [Task]),
) -> Result<()> {
    let most =
        plan.context.device_capacity().map_or(usize::MAX, |bytes| bytes / FETCHES_PER_DEVICE);
    let mut pieces_done = 0;
    while !sources.is_empty() {
        let fetch = Fetch::leading(sources, most);
        sources = &sources[fetch.places.len()..];
        let count: usize = fetch.places.iter().map(|place| place.pieces).sum();
        let end = tasks.partition_point(|task| (task.piece as usize) < pieces_done + count);
        let own_tasks = tasks.split_off_mut(..end).expect("it is within them");
        own_tasks.iter_mut().for_each(|task| task.piece -= pieces_done as u32);
        let own_pieces = pieces.split_off_mut(..count).expect("each source has its pieces");
        if !own_tasks.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { launch(unpacker, plan, backend, &fetch, (own_pieces, own_tasks))? };
        }
        pieces_done += count;
    }
    Ok(())
}

/// # Safety
/// As for [`launch_all`].
unsafe fn launch(
    Unpacker { sections, lanes }: &Unpacker,
    plan: &Plan,
    backend: &dyn Backend,
    fetch: &Fetch<'_>,
    (pieces, tasks): (&mut [Piece], &[Task]),
) -> Result<()> {
    let sizes = [
        size_of_val(&sections[..]),
        size_of_val(&lanes[..]),
        size_of_val(pieces),
        size_of_val(tasks),
    ];
    let starts = [0, 1, 2, 3].map(|index| sizes[..index].iter().sum::<usize>());
    // Allocated first, because what has been fetched cannot be spilled to make room.
    let mut arrays = plan.context.allocate(sizes.iter().sum())?;
    let fetched = plan.context.fetch(&fetch.ranges)?;
    let mut rest = &mut *pieces;
    for place in &fetch.places {
        let address = fetched.addresses()[place.range] + place.offset;
        let own = rest.split_off_mut(..place.pieces).expect("each source has its pieces");
        own.iter_mut().for_each(|piece| piece.part_section += address);
    }
    let contents = [
        (starts[0], cast_slice(sections)),
        (starts[1], cast_slice(lanes)),
        (starts[2], cast_slice(pieces)),
        (starts[3], cast_slice(tasks)),
    ];
    upload_into(&plan.context, &mut arrays, &contents)?;
    let job = Job {
        sections: (arrays.address() + starts[0]) as _,
        lanes: (arrays.address() + starts[1]) as _,
        pieces: (arrays.address() + starts[2]) as _,
        tasks: (arrays.address() + starts[3]) as _,
        section_count: sections.len(),
        task_count: tasks.len(),
    };
    // SAFETY: the parts are fetched, the caller vouches for the rest, and all of it is freed in the
    // stream's order.
    unsafe { backend.unpack(plan, &job) }
}

/// What to fetch for one launch.
struct Fetch<'a> {
    /// Sources that follow each other share a range, and so one copy or disk read.
    ranges: Vec<(&'a Spillable, Range<usize>)>,
    /// One for each source.
    places: Vec<Place>,
}

struct Place {
    range: usize,
    /// The bytes before the source in that range.
    offset: usize,
    pieces: usize,
}

impl<'a> Fetch<'a> {
    /// For as many of `sources` as fit in `max_bytes`, and at least one.
    fn leading(sources: &[Source<'a>], max_bytes: usize) -> Self {
        let (mut ranges, mut places) = (Vec::<(_, Range<usize>)>::new(), Vec::new());
        let (mut last_range, mut total) = (FxHashMap::default(), 0);
        for &Source { data, ref bytes, pieces } in sources {
            total += bytes.len();
            if total > max_bytes && !places.is_empty() {
                break;
            }
            let last = last_range.entry(std::ptr::from_ref(data)).or_insert(usize::MAX);
            if ranges.get(*last).is_none_or(|(_, range)| range.end != bytes.start) {
                *last = ranges.len();
                ranges.push((data, bytes.start..bytes.start));
            }
            ranges[*last].1.end = bytes.end;
            places.push(Place {
                range: *last,
                offset: bytes.start - ranges[*last].1.start,
                pieces,
            });
        }
        Fetch { ranges, places }
    }
}
