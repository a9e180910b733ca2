//! Packs in several radix passes, highest digit first.
//!
//! Every pass but the last writes one temporary part that also holds the ids, and the next pass
//! sorts each segment of that part by the next digit. To keep those parts small, the rows go
//! through in *rounds*, each a range of rows. All rounds are counted first, so that they fill the
//! same parts and the host waits only once.

use gpushuffle_memory::Buffer;

use super::Cuda;
use super::arrays::{ArrayId, KernelArrays, UploadedArrays};
use super::pass::{Pass, PassInput, Segments, id_width};
use super::scatter::run_scratch_bytes;
use super::tuning::Digit;
use crate::Result;
use crate::assignment::Assignment;
use crate::backend::{Destinations, PartAllocator, Plan};
use crate::layout::ROWS;
use crate::table::TableView;

/// Each round costs a few launches, so there are only enough to keep a large slice's scratch under
/// 30% of its rows.
const MAX_ROUNDS: usize = 7;
/// A smaller round's launches leave much of a large GPU idle.
const MIN_ROUND_BYTES: usize = 128 << 20;

/// One pass over one round.
struct RoundPass<'a> {
    digit: &'a Digit,
    table: TableView,
    ids: usize,
    segments: Option<Segments<ArrayId>>,
    /// If the pass writes a temporary part: its destinations, and the byte offset of its ids from
    /// its first section.
    temporary: Option<(ArrayId, usize)>,
}

fn round_count(cuda: &Cuda, plan: &Plan, counts: &[usize]) -> usize {
    let least_bytes = if cuda.hardware.forces_rounds { 1 << 10 } else { MIN_ROUND_BYTES };
    (temporary_bytes(plan, counts) / least_bytes).min(MAX_ROUNDS).min(counts[ROWS]).max(1)
}

fn temporary_bytes(plan: &Plan, counts: &[usize]) -> usize {
    plan.layout.packed.bytes(counts.iter().copied()) + counts[ROWS] * id_width(plan)
}

/// The scratch memory if all rounds have equal bytes. This is an estimate: they have equal rows,
/// but one may have all the bytes.
pub(super) fn scratch_bytes(cuda: &Cuda, plan: &Plan, counts: &[usize]) -> usize {
    let rounds = round_count(cuda, plan, counts);
    let share = Vec::from_iter(counts.iter().map(|count| count.div_ceil(rounds)));
    let largest_pass =
        cuda.digits.iter().map(|digit| Pass::scratch_bytes(plan, digit, &share)).max();
    (cuda.digits.len() - 1) * temporary_bytes(plan, &share)
        + largest_pass.unwrap_or(0)
        + run_scratch_bytes(plan, &share)
        + 4 * rounds * plan.cells()
}

/// # Safety
/// The conditions of [`Backend::pack`](crate::backend::Backend::pack) must hold, and `cuda` must
/// have several digits.
pub(super) unsafe fn pack(
    cuda: &Cuda,
    plan: &Plan,
    (table, assignment): (&TableView, &Assignment),
    allocate_parts: PartAllocator<'_>,
) -> Result<()> {
    let (context, counts, rows) = (&plan.context, table.counts(), table.rows());
    let round_rows = rows.div_ceil(round_count(cuda, plan, &counts));
    let _host = context.reserve_host(4 * rows.div_ceil(round_rows) * plan.cells())?;

    // The first digit is counted for all rounds at once, with each as a segment.
    let cuts = (0..rows).step_by(round_rows).map(|at| at as u32..rows.min(at + round_rows) as u32);
    let mut groups = KernelArrays::new(plan);
    let segments = Segments::new(cuda, &cuda.digits[0], &Vec::from_iter(cuts), &mut groups);
    let (groups, stored) = (groups.upload(plan)?, context.allocate(rows * id_width(plan))?);
    let segments = Some(segments.map(|id| groups.address(id)));
    let input = PassInput { table: table.clone(), ids: stored.address(), key_width: 0, segments };
    let all_rounds = Pass::new(cuda, plan, &cuda.digits[0], &input)?;
    // SAFETY: the caller guarantees the table and the assignment, and `stored` has room for the
    // ids. The ids and the nested bounds are queued before the counts that read them.
    let round_counts = unsafe {
        let are_rows_counted = all_rounds.assign(assignment)?;
        all_rounds.find_nested_bounds()?;
        let round_counts = all_rounds.count_rounds(round_rows)?;
        all_rounds.count(are_rows_counted, None)?;
        round_counts
    };

    let mut ranges = Vec::from_iter(table.ranges.iter().map(|range| range.start..range.start));
    let rounds = Vec::from_iter(round_counts.chunks(plan.cells()).map(|histogram| {
        for (range, counts) in ranges.iter_mut().zip(histogram.chunks(plan.partitions())) {
            *range = range.end..range.end + counts.iter().sum::<u32>() as usize;
        }
        (TableView { ranges: ranges.clone(), ..table.clone() }, histogram)
    }));
    let largest =
        rounds.iter().map(|(table, _)| temporary_bytes(plan, &table.counts())).max().unwrap_or(0);
    let temporaries = cuda.digits[1..].iter().map(|_| context.allocate(largest));
    let temporaries = temporaries.collect::<Result<Vec<_>, _>>()?;
    let plan_passes = |round: usize, arrays: &mut KernelArrays| {
        let ((table, histogram), ids) =
            (&rounds[round], input.ids + round * round_rows * id_width(plan));
        plan_passes(cuda, plan, (table.clone(), ids), histogram, &temporaries, arrays)
    };
    let mut placed = context.allocate(4 * plan.cells())?;
    placed.fill(0)?;
    let runner = RoundRunner { all_rounds: &all_rounds, round_rows, placed: placed.address() };

    // The first passes need no parts, so they run while the host lays those out.
    let mut first_arrays = KernelArrays::new(plan);
    let mut first_passes = plan_passes(0, &mut first_arrays);
    let (first_arrays, last_of_first) = (first_arrays.upload(plan)?, first_passes.pop());
    for next in first_passes {
        // SAFETY: these are round 0's passes in order, with the arrays that they were planned in.
        // They write only temporary parts, which are sized for the largest round.
        unsafe { runner.run(0, next, &first_arrays, None)? };
    }
    let mut totals = vec![0; plan.cells()];
    for (_, histogram) in &rounds {
        totals.iter_mut().zip(*histogram).for_each(|(total, count)| *total += count);
    }
    let mut arrays = KernelArrays::new(plan);
    let Destinations { of_cells, parts: part_count } = allocate_parts(&totals)?;
    let destinations = arrays.push(&of_cells);
    let later =
        Vec::from_iter((1..rounds.len()).map(|round| (round, plan_passes(round, &mut arrays))));
    let arrays = arrays.upload(plan)?;
    let parts = Some(arrays.address(destinations));
    // SAFETY: the parts are sized for the sum of the rounds' counts, and are prepared first. The
    // remaining passes run in order, each with the arrays that it was planned in.
    unsafe {
        cuda.prepare(plan, &arrays, destinations, (plan.partitions(), part_count), &counts)?;
        runner.run(0, last_of_first.expect("a round has passes"), &first_arrays, parts)?;
        for (round, passes) in later {
            passes.into_iter().try_for_each(|next| runner.run(round, next, &arrays, parts))?;
        }
    }
    Ok(())
}

/// Runs the passes of each round, with the state that they share.
struct RoundRunner<'a> {
    /// The pass that has counted the first digit of all the rounds.
    all_rounds: &'a Pass<'a>,
    round_rows: usize,
    /// The address of the counts that the rounds so far have written to each section and partition.
    placed: usize,
}

impl RoundRunner<'_> {
    /// `parts` is the address of the final parts' destinations, which a round's last pass needs.
    ///
    /// # Safety
    /// Passes must run in order, each with the arrays that it was planned in, and with destinations
    /// that are sized for its rows.
    unsafe fn run(
        &self,
        round: usize,
        next: RoundPass<'_>,
        arrays: &UploadedArrays,
        parts: Option<usize>,
    ) -> Result<()> {
        let (&Pass { cuda, plan, .. }, RoundPass { digit, table, ids, segments, temporary }) =
            (self.all_rounds, next);
        let segments = segments.map(|segments| segments.map(|id| arrays.address(id)));
        let input = PassInput { table, ids, key_width: 0, segments };
        let mut pass = Pass::new(cuda, plan, digit, &input)?;
        // SAFETY: passes run in order, so the input is the table or the part that the previous pass
        // wrote. The pass has its counts, and a temporary part with offsets or bitmaps is prepared,
        // before the scatter.
        unsafe {
            pass.find_nested_bounds()?;
            match segments {
                None => pass.share_counts(self.all_rounds, round, self.round_rows),
                Some(_) => pass.count(false, temporary.is_none().then_some(self.placed))?,
            }
            let Some((destinations, ids)) = temporary else {
                return pass.scatter(parts.expect("the last pass is given the parts"), None);
            };
            let sections = plan.layout.packed.sections.iter();
            if sections.map(|each| each.offset_buffers + each.bitmap_buffers).sum::<usize>() > 0 {
                cuda.prepare(
                    plan,
                    arrays,
                    destinations,
                    (digit.all_bins, 1),
                    &input.table.counts(),
                )?;
            }
            pass.scatter(arrays.address(destinations), Some(ids))
        }
    }
}

fn plan_passes<'a>(
    cuda: &'a Cuda,
    plan: &Plan,
    (table, ids): (TableView, usize),
    histogram: &[u32],
    temporaries: &[Buffer],
    arrays: &mut KernelArrays,
) -> Vec<RoundPass<'a>> {
    let (geometry, counts) = (&plan.layout.packed, table.counts());
    let part_bytes = geometry.bytes(counts.iter().copied());
    let mut passes =
        vec![RoundPass { digit: &cuda.digits[0], table, ids, segments: None, temporary: None }];
    for (digits, memory) in cuda.digits.windows(2).zip(temporaries) {
        let bins =
            histogram.chunks(plan.partitions()).flat_map(|all| all.chunks(1 << digits[0].shift));
        let totals = Vec::from_iter(bins.map(|bin| bin.iter().sum::<u32>()));
        let destinations = Destinations::sharing(&plan.layout, memory.address(), &totals).of_cells;
        let of_rows = destinations.iter().zip(&totals).take(digits[0].all_bins);
        let segments = Vec::from_iter(of_rows.map(|(to, count)| to.first..to.first + count));
        let last = passes.last_mut().expect("there is a first pass");
        last.temporary = Some((arrays.push(&destinations), part_bytes - geometry.header_bytes));
        passes.push(RoundPass {
            digit: &digits[1],
            table: TableView::of_part(&plan.layout, memory.address(), &counts),
            ids: memory.address() + part_bytes,
            segments: Some(Segments::new(cuda, &digits[1], &segments, arrays)),
            temporary: None,
        });
    }
    passes
}
