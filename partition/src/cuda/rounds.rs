//! Packs in several passes, highest digit first.
//!
//! Every pass but the last writes one temporary part that carries the ids along, and the next sorts
//! each segment of that part by the next digit. To keep those parts small, the rows go through in
//! rounds. All are counted first, so that they fill the same parts and the host waits only once.

use std::ops::Range;

use gpushuffle_memory::Buffer;

use super::Cuda;
use super::pass::{Pass, Segments, Source, id_width};
use super::scatter::run_scratch_bytes;
use super::tables::{TableId, Tables, Uploaded};
use super::tuning::Digit;
use crate::Result;
use crate::assignment::Assignment;
use crate::backend::{Place, Placer, Plan};
use crate::layout::ROWS;
use crate::table::View;

/// Each round costs a few launches, so there are only enough to keep a large slice's scratch under
/// 30% of its rows.
const MAX_ROUNDS: usize = 7;
/// A smaller round's launches leave much of a large GPU idle.
const MIN_ROUND_BYTES: usize = 128 << 20;

/// One pass over one round.
struct Step<'a> {
    digit: &'a Digit,
    table: View,
    ids: usize,
    segments: Option<Segments<TableId>>,
    /// The places in a temporary part, and how far after its rows its ids begin.
    temporary: Option<(TableId, usize)>,
}

fn round_count(cuda: &Cuda, plan: &Plan, counts: &[usize]) -> usize {
    let least_bytes = if cuda.hardware.takes_small_steps { 1 << 10 } else { MIN_ROUND_BYTES };
    (temporary_bytes(plan, counts) / least_bytes).min(MAX_ROUNDS).min(counts[ROWS]).max(1)
}

fn temporary_bytes(plan: &Plan, counts: &[usize]) -> usize {
    plan.layout.packed.bytes(counts.iter().copied()) + counts[ROWS] * id_width(plan)
}

/// If the rounds are of even size. They have even rows, and one may have all the bytes.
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
/// As for [`Backend::pack`](crate::backend::Backend::pack).
pub(super) unsafe fn pack(
    cuda: &Cuda,
    plan: &Plan,
    (table, assignment): (&View, &Assignment),
    place: Placer<'_>,
) -> Result<()> {
    let (context, counts, rows) = (&plan.context, table.counts(), table.rows());
    let round_rows = rows.div_ceil(round_count(cuda, plan, &counts));
    let _host = context.reserve_host(4 * rows.div_ceil(round_rows) * plan.cells())?;

    // The first digit is counted for all rounds at once, with each as a segment.
    let cuts = (0..rows).step_by(round_rows).map(|at| at as u32..rows.min(at + round_rows) as u32);
    let mut groups = Tables::new(plan);
    let segments = Segments::new(cuda, &cuda.digits[0], &Vec::from_iter(cuts), &mut groups);
    let (groups, stored) = (groups.upload(plan)?, context.allocate(rows * id_width(plan))?);
    let segments = Some(segments.map(|id| groups.address(id)));
    let source = Source { table: table.clone(), ids: stored.address(), key_width: 0, segments };
    let whole = Pass::new(cuda, plan, &cuda.digits[0], &source)?;
    // SAFETY: the caller's promise.
    let tallies = unsafe {
        let are_rows_counted = whole.assign(assignment)?;
        whole.compose()?;
        let tallies = whole.tally(round_rows)?;
        whole.count(are_rows_counted, None)?;
        tallies
    };

    let mut ranges = Vec::from_iter(table.ranges.iter().map(|range| range.start..range.start));
    let rounds = Vec::from_iter(tallies.chunks(plan.cells()).map(|tally| {
        for (range, counts) in ranges.iter_mut().zip(tally.chunks(plan.partitions())) {
            *range = range.end..range.end + counts.iter().sum::<u32>() as usize;
        }
        (View { ranges: ranges.clone(), ..table.clone() }, tally)
    }));
    let largest =
        rounds.iter().map(|(table, _)| temporary_bytes(plan, &table.counts())).max().unwrap_or(0);
    let temporaries = cuda.digits[1..].iter().map(|_| context.allocate(largest));
    let temporaries = temporaries.collect::<Result<Vec<_>, _>>()?;
    let steps_of = |round: usize, tables: &mut Tables| {
        let ((table, tally), ids) =
            (&rounds[round], source.ids + round * round_rows * id_width(plan));
        steps_of(cuda, plan, (table.clone(), ids), tally, &temporaries, tables)
    };
    let mut placed = context.allocate(4 * plan.cells())?;
    placed.fill(0)?;
    let runner = Runner { whole: &whole, round_rows, placed: placed.address() };

    // The first passes need no parts, so they run while the host lays those out.
    let mut first_tables = Tables::new(plan);
    let mut first_steps = steps_of(0, &mut first_tables);
    let (first_tables, last_of_first) = (first_tables.upload(plan)?, first_steps.pop());
    for step in first_steps {
        // SAFETY: the temporaries were laid out from the rows' own tallies.
        unsafe { runner.run(0, step, &first_tables, None)? };
    }
    let mut totals = vec![0; plan.cells()];
    for (_, tally) in &rounds {
        totals.iter_mut().zip(*tally).for_each(|(total, count)| *total += count);
    }
    let mut tables = Tables::new(plan);
    let places = tables.push(&place(&totals)?);
    let later =
        Vec::from_iter((1..rounds.len()).map(|round| (round, steps_of(round, &mut tables))));
    let tables = tables.upload(plan)?;
    let parts = Some(tables.address(places));
    // SAFETY: the parts were laid out from those tallies too.
    unsafe {
        cuda.prepare(plan, &tables, places, (plan.partitions(), plan.partitions()), &counts)?;
        runner.run(0, last_of_first.expect("a round has steps"), &first_tables, parts)?;
        for (round, steps) in later {
            steps.into_iter().try_for_each(|step| runner.run(round, step, &tables, parts))?;
        }
    }
    Ok(())
}

/// What all the steps share.
struct Runner<'a> {
    /// It has counted the first digit.
    whole: &'a Pass<'a>,
    round_rows: usize,
    /// How many elements of each section and partition the rounds so far have placed.
    placed: usize,
}

impl Runner<'_> {
    /// `parts` is the address of the parts' places, which a round's last step needs.
    ///
    /// # Safety
    /// Steps must run in order, each with the tables that it was made in, and with places that were
    /// laid out for its rows.
    unsafe fn run(
        &self,
        round: usize,
        step: Step<'_>,
        tables: &Uploaded,
        parts: Option<usize>,
    ) -> Result<()> {
        let (&Pass { cuda, plan, .. }, Step { digit, table, ids, segments, temporary }) =
            (self.whole, step);
        let segments = segments.map(|own| own.map(|id| tables.address(id)));
        let source = Source { table, ids, key_width: 0, segments };
        let mut pass = Pass::new(cuda, plan, digit, &source)?;
        // SAFETY: the caller's promise.
        unsafe {
            pass.compose()?;
            match segments {
                None => pass.share_counts(self.whole, round, self.round_rows),
                Some(_) => pass.count(false, temporary.is_none().then_some(self.placed))?,
            }
            let Some((places, ids)) = temporary else {
                return pass.scatter(parts.expect("the last step is given them"), None);
            };
            let outlines = plan.layout.packed.outlines.iter();
            if outlines.map(|own| own.offset_lanes + own.bitmap_lanes).sum::<usize>() > 0 {
                cuda.prepare(plan, tables, places, (digit.targets, 1), &source.table.counts())?;
            }
            pass.scatter(tables.address(places), Some(ids))
        }
    }
}

fn steps_of<'a>(
    cuda: &'a Cuda,
    plan: &Plan,
    (table, ids): (View, usize),
    tally: &[u32],
    temporaries: &[Buffer],
    tables: &mut Tables,
) -> Vec<Step<'a>> {
    let (geometry, counts) = (&plan.layout.packed, table.counts());
    let part_bytes = geometry.bytes(counts.iter().copied());
    let mut steps =
        vec![Step { digit: &cuda.digits[0], table, ids, segments: None, temporary: None }];
    for (digits, memory) in cuda.digits.windows(2).zip(temporaries) {
        let (mut places, mut segments) = (Vec::new(), Vec::<Range<u32>>::new());
        let mut address = memory.address() + geometry.header_bytes;
        for (section, tally) in tally.chunks(plan.partitions()).enumerate() {
            let mut first = 0;
            for count in tally.chunks(1 << digits[0].shift).map(|target| target.iter().sum::<u32>())
            {
                places.push(Place { address, count: counts[section] as u32, first });
                segments.extend((section == ROWS).then_some(first..first + count));
                first += count;
            }
            address += geometry.section_bytes(section, counts[section]);
        }
        let last = steps.last_mut().expect("there is a first step");
        last.temporary = Some((tables.push(&places), part_bytes - geometry.header_bytes));
        steps.push(Step {
            digit: &digits[1],
            table: View::of_part(&plan.layout, memory.address(), &counts),
            ids: memory.address() + part_bytes,
            segments: Some(Segments::new(cuda, &digits[1], &segments, tables)),
            temporary: None,
        });
    }
    steps
}
