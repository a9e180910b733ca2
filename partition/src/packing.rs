//! Packs a table or a batch slice by slice.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::ArrayRef;
use gpushuffle_memory::Stream;
use gpushuffle_memory::internal::retry_exclusively;

use crate::assignment::{Assignment, IdColumn, Run, runs_of_offsets};
use crate::backend::Plan;
use crate::dictionary::{Indices, Remaps, Seen, remap_on_device};
use crate::keys::Keys;
use crate::pack::pack_slice;
use crate::slices::slices;
use crate::table::{HostBatch, HostTable, View};
use crate::{Error, Packed, Partitioner, Result, Rows, Scheme, Table};

/// Rows that have been checked and cut into slices, from [`Partitioner::packing`]. Their
/// dictionaries have been merged into the partitioner's.
pub struct Packing<'a> {
    pub(crate) partitioner: &'a Partitioner,
    pub(crate) rows: Input<'a>,
    pub(crate) slices: VecDeque<Range<usize>>,
    /// One for each dictionary, unless the indices are the partitioner's already.
    pub(crate) seen: Vec<Arc<Seen>>,
    runs: Option<Vec<Run>>,
}

pub(crate) enum Input<'a> {
    OnDevice(Cow<'a, Table>),
    OnHost(HostBatch<'a>),
    /// Those of a backlog that outlives the packing.
    Gathered(View),
}

impl Input<'_> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Input::OnDevice(table) => table.num_rows(),
            Input::OnHost(batch) => batch.rows(),
            Input::Gathered(view) => view.rows(),
        }
    }

    fn dictionaries(&self) -> &[ArrayRef] {
        match self {
            Input::OnDevice(table) => &table.dictionaries,
            Input::OnHost(batch) => &batch.dictionaries,
            Input::Gathered(_) => &[],
        }
    }

    /// The elements of each section in a range of the rows.
    pub(crate) fn counts(
        &self,
        partitioner: &Partitioner,
        rows: Range<usize>,
    ) -> Result<Vec<usize>> {
        Ok(match self {
            Input::OnDevice(table) => slice_of(partitioner, table, rows)?.counts(),
            Input::OnHost(batch) => batch.counts(rows),
            Input::Gathered(view) => slice_on_host(partitioner, view, rows)?.counts(),
        })
    }
}

impl<'a> Packing<'a> {
    pub(crate) fn of(partitioner: &'a Partitioner, rows: Rows<'a>) -> Result<Self> {
        let Plan { context, layout, .. } = &partitioner.plan;
        let input = match rows {
            Rows::Batch(batch) => Input::OnHost(HostBatch::new(layout, batch)?),
            Rows::Table(table) => {
                let table = table.conformed(context, layout)?;
                context.stream().wait_for(table.context.stream())?;
                Input::OnDevice(table)
            }
        };
        Self::new(partitioner, input, None)
    }

    pub(crate) fn new(
        partitioner: &'a Partitioner,
        rows: Input<'a>,
        runs: Option<Vec<Run>>,
    ) -> Result<Self> {
        let Partitioner { plan, backend, .. } = partitioner;
        let counts = |range| rows.counts(partitioner, range);
        let slices = slices(plan, &**backend, rows.len(), counts)?.into();
        let seen = plan.dictionaries.merge(rows.dictionaries())?;
        Ok(Packing { partitioner, rows, slices, seen, runs })
    }

    /// For [`Partitioning::by_offsets`](crate::Partitioning::by_offsets): the rows at which each
    /// partition but the first begins, in order.
    pub fn split_at(self, offsets: &[usize]) -> Result<Self> {
        let plan = &self.partitioner.plan;
        if plan.partitioning.scheme() != Scheme::ByOffsets {
            return Err(Error::MisplacedOption { option: "split offsets" });
        }
        Ok(Packing {
            runs: Some(runs_of_offsets(offsets, self.rows.len(), plan.partitions())?),
            ..self
        })
    }

    pub(crate) fn with_runs(self, runs: Vec<Run>) -> Self {
        Packing { runs: Some(runs), ..self }
    }

    /// Packs the next slice, if there is one. After an error, the next call tries the same again.
    pub fn next_slice(&mut self) -> Result<Option<Vec<Packed>>> {
        let Some(rows) = self.slices.front() else { return Ok(None) };
        let Partitioner { plan, rows_dealt, .. } = self.partitioner;
        let before = rows_dealt.fetch_add(rows.len() as u64, Relaxed);
        let packed = retry_exclusively(
            &plan.context,
            || self.pack(rows.clone(), before),
            Error::is_out_of_memory,
        )
        .inspect_err(|_| _ = rows_dealt.fetch_sub(rows.len() as u64, Relaxed))?;
        self.slices.pop_front();
        Ok(Some(packed))
    }

    /// Packs all the slices that are left, or none.
    pub fn finish(mut self) -> Result<Vec<Packed>> {
        let rows_left = |packing: &Self| packing.slices.iter().map(Range::len).sum::<usize>();
        let (mut packed, rows) = (Vec::new(), rows_left(&self));
        loop {
            match self.next_slice() {
                Ok(Some(slice)) => packed.extend(slice),
                Ok(None) => return Ok(packed),
                Err(error) => {
                    self.partitioner
                        .rows_dealt
                        .fetch_sub((rows - rows_left(&self)) as u64, Relaxed);
                    return Err(error);
                }
            }
        }
    }

    pub(crate) fn runs(&self) -> Result<&[Run]> {
        let missing = || Error::InvalidOffsets { reason: "the rows came without any".to_owned() };
        self.runs.as_deref().ok_or_else(missing)
    }

    fn pack(&self, rows: Range<usize>, rows_dealt: u64) -> Result<Vec<Packed>> {
        let plan = &self.partitioner.plan;
        let pack = |view: &View| {
            let assignment = self.assignment(view, rows.clone(), rows_dealt)?;
            // SAFETY: the table is live and ready on this stream. A slice has a row and fits in a part.
            unsafe { self.remap_and_pack(view, &assignment) }
        };
        let host = match &self.rows {
            Input::OnHost(batch) => batch.borrow(&plan.context, rows.clone())?,
            // SAFETY: the backlog outlives this call.
            Input::Gathered(view) => unsafe {
                HostTable::unowned(slice_on_host(self.partitioner, view, rows.clone())?)
            },
            Input::OnDevice(table) => {
                let packed = pack(&slice_of(self.partitioner, table, rows.clone())?);
                // The table is freed in its own stream's order.
                let ours = plan.context.stream();
                table.context.stream().wait_for(ours).or_else(|_| ours.synchronize())?;
                return packed;
            }
        };
        pack(&Table::from_host(&plan.context, &plan.layout, host, &[])?.view())
    }

    fn assignment(&self, view: &View, rows: Range<usize>, rows_dealt: u64) -> Result<Assignment> {
        let plan = &self.partitioner.plan;
        let (rule, count) = (&plan.partitioning, plan.partitions() as u64);
        // Rows that are packed again come with their partitions, whatever the scheme is.
        let has_runs = self.runs.as_ref().is_some_and(|runs| !runs.is_empty());
        Ok(match if has_runs { Scheme::ByOffsets } else { rule.scheme() } {
            Scheme::Hash(function) => {
                let (mut keys, tables) =
                    (Keys::new(function, rule.seed()), |slot| self.dictionary(slot));
                for &column in &plan.keys {
                    keys.push(
                        &plan.context,
                        (&plan.layout, view),
                        &plan.layout.columns[column],
                        &tables,
                    )?;
                }
                Assignment::Hash(keys)
            }
            Scheme::RoundRobin => {
                Assignment::RoundRobin(((rule.start() % count + rows_dealt % count) % count) as u32)
            }
            Scheme::ByColumn => Assignment::Column(IdColumn::new(plan, view, plan.keys[0])?),
            Scheme::ByOffsets => {
                let runs = self.runs()?;
                let [first, last] = [rows.start, rows.end - 1]
                    .map(|row| runs.partition_point(|run| run.end <= row));
                let within = |run: &Run| Run { end: run.end - rows.start, ..*run };
                Assignment::Runs(runs[first..=last].iter().map(within).collect())
            }
        })
    }

    /// What the rows' own indices point into, on the device.
    fn dictionary(&self, slot: usize) -> Result<Table> {
        let plan = &self.partitioner.plan;
        let layout = &plan.layout.dictionaries[slot].values;
        if let Some(seen) = self.seen.get(slot) {
            return seen.on_device(&plan.context, layout, &self.rows.dictionaries()[slot]);
        }
        let values = plan.dictionaries.values_of(slot)?;
        Table::from_checked(&plan.context, layout, &HostBatch::of_values(layout, &values))
    }

    /// # Safety
    /// As for [`pack_slice`].
    unsafe fn remap_and_pack(&self, view: &View, assignment: &Assignment) -> Result<Vec<Packed>> {
        let Partitioner { plan, backend, .. } = self.partitioner;
        let (layout, remaps) = (&*plan.layout, Remaps::of_seen(&self.seen));
        let (mut remapped, mut indices, mut copies) = (view.clone(), Vec::new(), Vec::new());
        for (slot, dictionary) in layout.dictionaries.iter().enumerate() {
            let Some(remap) = remaps.shared(slot).cloned() else { continue };
            let (lane, width) = (dictionary.indices, layout.width(dictionary.indices));
            let old = view.bytes(layout, lane).expect("only validity can be absent");
            let copy = plan.context.allocate(old.len())?;
            remapped.relocate(layout, lane, copy.address().wrapping_sub(old.start));
            let count = old.len() / width;
            indices.push(Indices { remap, from: old.start, to: copy.address(), count, width });
            copies.push(copy);
        }
        // SAFETY: the caller vouches for the table, and the copies are freed in the stream's order.
        unsafe {
            remap_on_device(plan, &**backend, &indices)?;
            pack_slice(plan, &**backend, &remapped, assignment)
        }
    }
}

fn slice_of(partitioner: &Partitioner, table: &Table, rows: Range<usize>) -> Result<View> {
    // SAFETY: the table is borrowed, the stream has waited for it, and slices lie within it.
    unsafe { table.view().slice(&table.layout, partitioner.context().stream(), rows) }
}

fn slice_on_host(partitioner: &Partitioner, view: &View, rows: Range<usize>) -> Result<View> {
    // SAFETY: the backlog outlives the packing, and slices lie within it.
    unsafe { view.slice(&partitioner.plan.layout, &Stream::host(), rows) }
}

impl std::fmt::Debug for Packing<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Packing").finish_non_exhaustive()
    }
}
