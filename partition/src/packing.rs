//! Packs a table or a batch slice by slice.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::ArrayRef;
use gpushuffle_memory::internal::retry_exclusively;
use gpushuffle_memory::{Buffer, Stream};

use crate::assignment::{Assignment, IdColumn, PartitionRun, runs_of_offsets};
use crate::backend::Plan;
use crate::dictionary::{Indices, Merged, Remaps, remap_on_device};
use crate::keys::Keys;
use crate::pack::pack_slice;
use crate::slices::slices;
use crate::table::{HostBatch, HostTable, TableView};
use crate::{Error, Packed, Partitioner, Result, Rows, Scheme, Table};

/// Rows that have been checked and cut into slices, from [`Partitioner::packing`]. Their
/// dictionaries have been merged into the partitioner's.
pub struct Packing<'a> {
    pub(crate) partitioner: &'a Partitioner,
    pub(crate) rows: Input<'a>,
    pub(crate) slices: VecDeque<Range<usize>>,
    /// The rows' merged dictionaries. Empty if their indices point into the partitioner's already.
    pub(crate) merged: Vec<Arc<Merged>>,
    runs: Option<Vec<PartitionRun>>,
}

pub(crate) enum Input<'a> {
    OnDevice(Cow<'a, Table>),
    OnHost(HostBatch<'a>),
    /// The rows of a backlog, which outlives the packing.
    Gathered(TableView),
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

    /// Counts the elements of each section in a range of the rows.
    pub(crate) fn counts(
        &self,
        partitioner: &Partitioner,
        rows: Range<usize>,
    ) -> Result<Vec<usize>> {
        Ok(match self {
            Input::OnDevice(table) => slice_of(partitioner, table, rows)?.counts(),
            Input::OnHost(batch) => batch.counts(rows),
            Input::Gathered(view) => slice_on_host(&partitioner.plan, view, rows)?.counts(),
        })
    }
}

/// Whether the packing is of a table, and not of a batch, and has rows left.
pub fn has_rows_on_device(packing: &Packing<'_>) -> bool {
    matches!(packing.rows, Input::OnDevice(_)) && !packing.slices.is_empty()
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
        runs: Option<Vec<PartitionRun>>,
    ) -> Result<Self> {
        let Partitioner { plan, backend, .. } = partitioner;
        let counts = |range| rows.counts(partitioner, range);
        let slices = slices(plan, &**backend, rows.len(), counts)?.into();
        let merged = plan.dictionaries.merge(rows.dictionaries())?;
        Ok(Packing { partitioner, rows, slices, merged, runs })
    }

    /// For [`Partitioning::by_offsets`](crate::Partitioning::by_offsets): the rows at which each
    /// partition but the first begins, in order.
    pub fn split_at(self, offsets: &[usize]) -> Result<Self> {
        let plan = &self.partitioner.plan;
        if plan.partitioning.scheme() != Scheme::ByOffsets {
            return Err(Error::MisplacedOption { option: "split offsets" });
        }
        let runs = runs_of_offsets(offsets, self.rows.len(), plan.partitions())?;
        Ok(self.with_runs(runs))
    }

    pub(crate) fn with_runs(self, runs: Vec<PartitionRun>) -> Self {
        Packing { runs: Some(runs), ..self }
    }

    /// Packs the next slice, if there is one. After an error, the next call tries the same again.
    pub fn next_slice(&mut self) -> Result<Option<Vec<Packed>>> {
        let Some(rows) = self.slices.front() else { return Ok(None) };
        let Partitioner { plan, rows_packed, .. } = self.partitioner;
        let before = rows_packed.fetch_add(rows.len() as u64, Relaxed);
        let pack = || self.pack(rows.clone(), before);
        let packed = retry_exclusively(&plan.context, pack, Error::is_out_of_memory)
            .inspect_err(|_| _ = rows_packed.fetch_sub(rows.len() as u64, Relaxed))?;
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
                    let undone = rows - rows_left(&self);
                    self.partitioner.rows_packed.fetch_sub(undone as u64, Relaxed);
                    return Err(error);
                }
            }
        }
    }

    pub(crate) fn runs(&self) -> Result<&[PartitionRun]> {
        let missing = || Error::InvalidOffsets { reason: "the rows came without any".to_owned() };
        self.runs.as_deref().ok_or_else(missing)
    }

    /// `before` is how many rows the partitioner has packed before these.
    fn pack(&self, rows: Range<usize>, before: u64) -> Result<Vec<Packed>> {
        let plan = &self.partitioner.plan;
        let pack = |table: &Table| {
            let (view, ranges) = (&*table.view(), self.find_ranges(table, before)?);
            let assignment = match &ranges {
                Some(ids) => Assignment::Column(IdColumn::of_ranges(plan, ids)),
                None => self.assignment(view, rows.clone(), before)?,
            };
            // SAFETY: `view` is of a table of the plan's layout that is ready on the plan's stream,
            // and is freed only after that stream's work. `slices` made ranges that have a row and
            // fit in a part, and the assignment is for the same view.
            unsafe { self.remap_and_pack(view, &assignment) }
        };
        let host = match &self.rows {
            Input::OnHost(batch) => batch.borrow(&plan.context, rows.clone())?,
            // SAFETY: the view is of a backlog's rows in host memory, and the packing borrows the
            // backlog, so they outlive the table that is dropped below.
            Input::Gathered(view) => unsafe {
                HostTable::unowned(slice_on_host(plan, view, rows.clone())?)
            },
            Input::OnDevice(table) => {
                let packed =
                    pack(&table.with_view(slice_of(self.partitioner, table, rows.clone())?));
                // The table is freed in its own stream's order, so that stream must wait for this
                // work.
                let ours = plan.context.stream();
                table.context.stream().wait_for(ours).or_else(|_| ours.synchronize())?;
                return packed;
            }
        };
        pack(&Table::from_host(&plan.context, &plan.layout, host, self.rows.dictionaries())?)
    }

    /// Rows that are packed again come with their partitions, whatever the scheme is.
    fn has_runs(&self) -> bool {
        self.runs.as_ref().is_some_and(|runs| !runs.is_empty())
    }

    fn find_ranges(&self, table: &Table, before: u64) -> Result<Option<Buffer>> {
        let Partitioner { plan, range_finder, .. } = self.partitioner;
        let Some(find) = range_finder.as_ref().filter(|_| !self.has_runs()) else {
            return Ok(None);
        };
        let ids = find(table, plan.partitioning.start() + before)?;
        assert!(ids.len() == 4 * table.num_rows() && ids.stream() == plan.context.stream());
        Ok(Some(ids))
    }

    fn assignment(&self, view: &TableView, rows: Range<usize>, before: u64) -> Result<Assignment> {
        let plan = &self.partitioner.plan;
        let (rule, count) = (&plan.partitioning, plan.partitions() as u64);
        Ok(match if self.has_runs() { Scheme::ByOffsets } else { rule.scheme() } {
            Scheme::Hash(function) => {
                Assignment::Hash(Keys::of(plan, function, view, &|id| self.dictionary(id))?)
            }
            Scheme::RoundRobin => {
                Assignment::RoundRobin(((rule.start() % count + before % count) % count) as u32)
            }
            Scheme::ByColumn => Assignment::Column(IdColumn::new(plan, view, plan.keys[0].column)?),
            Scheme::Range => return Err(Error::RangeNeedsShuffler),
            Scheme::ByOffsets => {
                let runs = self.runs()?;
                let [first, last] = [rows.start, rows.end - 1]
                    .map(|row| runs.partition_point(|run| run.end <= row));
                let within =
                    |run: &PartitionRun| PartitionRun { end: run.end - rows.start, ..*run };
                Assignment::Runs(runs[first..=last].iter().map(within).collect())
            }
        })
    }

    /// The dictionary that the rows' indices point into before remapping, on the device.
    fn dictionary(&self, dict_id: usize) -> Result<Table> {
        let plan = &self.partitioner.plan;
        let layout = &plan.layout.dictionaries[dict_id].values;
        if let Some(merged) = self.merged.get(dict_id) {
            return merged.on_device(&plan.context, layout, &self.rows.dictionaries()[dict_id]);
        }
        let values = plan.dictionaries.values_of(dict_id)?;
        Table::from_checked(&plan.context, layout, &HostBatch::of_values(layout, &values))
    }

    /// # Safety
    /// `view` and `assignment` must meet the conditions of
    /// [`Backend::pack`](crate::backend::Backend::pack).
    unsafe fn remap_and_pack(
        &self,
        view: &TableView,
        assignment: &Assignment,
    ) -> Result<Vec<Packed>> {
        let Partitioner { plan, backend, .. } = self.partitioner;
        let (layout, remaps) = (&*plan.layout, Remaps::of_merged(&self.merged));
        let (mut remapped, mut indices, mut copies) = (view.clone(), Vec::new(), Vec::new());
        for (dict_id, dictionary) in layout.dictionaries.iter().enumerate() {
            let Some(remap) = remaps.shared(dict_id).cloned() else { continue };
            let (buffer, width) = (dictionary.indices, layout.width(dictionary.indices));
            let old = view.bytes(layout, buffer).expect("only validity can be absent");
            let copy = plan.context.allocate(old.len())?;
            remapped.relocate(layout, buffer, copy.address().wrapping_sub(old.start));
            let count = old.len() / width;
            indices.push(Indices { remap, from: old.start, to: copy.address(), count, width });
            copies.push(copy);
        }
        // SAFETY: the caller guarantees `view`, from which `remapped` differs only in the new
        // copies of the indices. They are written before they are packed, and freed in the stream's
        // order.
        unsafe {
            remap_on_device(plan, &**backend, &indices)?;
            pack_slice(plan, &**backend, &remapped, assignment)
        }
    }
}

fn slice_of(partitioner: &Partitioner, table: &Table, rows: Range<usize>) -> Result<TableView> {
    // SAFETY: the table is borrowed, `Packing::of` made this stream wait for it, and `rows` is a
    // slice of it.
    unsafe { table.view().slice(&table.layout, partitioner.context().stream(), rows) }
}

fn slice_on_host(plan: &Plan, view: &TableView, rows: Range<usize>) -> Result<TableView> {
    // SAFETY: the packing borrows the backlog, whose rows are in host memory, and `rows` is a slice
    // of them.
    unsafe { view.slice(&plan.layout, &Stream::host(), rows) }
}

impl std::fmt::Debug for Packing<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Packing").finish_non_exhaustive()
    }
}
