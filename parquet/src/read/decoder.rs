//! Decodes row ranges of any number of files into tables, within memory limits.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt8Array};
use arrow_schema::{Schema, SchemaRef};
use gpushuffle_memory::Context;
use gpushuffle_partition::internal::{raw_columns, table_from_raw};
use gpushuffle_partition::{Rows, Table};

use super::assemble::ArrayAssembler;
use super::fallback::Fallback;
use super::measure::LoadedRanges;
use super::plan::{ColumnSource, DecodePath, Plan, RowRange};
use crate::engine::Engine;
use crate::fields::least_row_bytes;
use crate::{Result, convert};

/// Keeps 32-bit offsets in range.
const MAX_TABLE_BYTES: usize = 1 << 30;
const MAX_ROW_BYTES: usize = i32::MAX as usize;
const TOO_LARGE: &str = "its pages are too large for the memory limit";

/// Rows on the host or on the device.
#[derive(Clone, Debug)]
pub enum Batch {
    /// On the host.
    Host(RecordBatch),
    /// In the memory of a context's device.
    Device(Table),
}

impl Batch {
    /// The rows, in the form that an insert takes.
    pub fn rows(&self) -> Rows<'_> {
        match self {
            Batch::Host(batch) => batch.into(),
            Batch::Device(table) => table.into(),
        }
    }

    /// The same rows on the context's device.
    pub fn into_table(self, context: &Context) -> Result<Table> {
        match self {
            Batch::Host(batch) => Ok(Table::from_batch(context, &batch)?),
            Batch::Device(table) => Ok(table),
        }
    }

    /// The same rows on the host.
    pub fn into_host(self) -> Result<RecordBatch> {
        match self {
            Batch::Host(batch) => Ok(batch),
            Batch::Device(table) => Ok(table.to_batch()?),
        }
    }
}

/// The memory that one decoder may hold. A single large row may exceed `table_bytes` and
/// `host_batch_bytes`.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    /// Pages and their scratch, on the device.
    pub page_bytes: usize,
    /// A table on the device.
    pub table_bytes: usize,
    /// A batch of the columns that fall back to the host. Its size is estimated.
    pub host_batch_bytes: usize,
}

/// Iterates over the rows of some ranges in order, as batches. It ends after an error.
pub struct Decoder<I> {
    engine: Engine,
    schema: SchemaRef,
    limits: ReadLimits,
    ranges: I,
    /// The plan, or the rest of one, that did not fit in the last load.
    waiting: Option<Plan>,
    current: Option<DecodeState>,
    has_failed: bool,
}

/// Row ranges whose pages are on the device, and which of their rows are still to be decoded.
struct DecodeState {
    loaded: LoadedRanges,
    fallback: Option<Fallback>,
    /// The fallback's last batch, and the row at which it begins.
    fallback_batch: Option<(usize, RecordBatch)>,
    /// The rows of each of the next tables. With a fallback, they end where `fallback_batch` does.
    pending: VecDeque<Range<usize>>,
    rows_queued: usize,
}

impl<I: Iterator<Item = RowRange>> Decoder<I> {
    /// Each range must have a source for each column, whose type converts to the schema's.
    pub fn new(engine: &Engine, schema: SchemaRef, limits: ReadLimits, ranges: I) -> Self {
        let limits =
            ReadLimits { table_bytes: limits.table_bytes.clamp(1, MAX_TABLE_BYTES), ..limits };
        let engine = engine.clone();
        Decoder { engine, schema, limits, ranges, waiting: None, current: None, has_failed: false }
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(load) = &mut self.current
                && let Some(batch) =
                    load.next_batch(&self.engine, &self.schema, self.limits.table_bytes)?
            {
                // Frees the pages before the caller works on the last of their rows.
                self.current.take_if(|load| load.is_done());
                return Ok(Some(batch));
            }
            self.current = None;
            let plans = self.next_plans()?;
            if plans.is_empty() {
                return Ok(None);
            }
            self.current = Some(self.load(plans)?);
        }
    }

    fn next_plan(&mut self) -> Result<Option<Plan>> {
        if let Some(plan) = self.waiting.take() {
            return Ok(Some(plan));
        }
        let range = self.ranges.find(|range| !range.rows.is_empty());
        range.map(|range| Plan::new(range, &self.schema)).transpose()
    }

    /// The plans to load together: as many whole ranges as fit, or else the first rows of one.
    fn next_plans(&mut self) -> Result<Vec<Plan>> {
        let (limit, keeps_stored) = (self.limits.page_bytes, self.engine.has_gpu_kernels());
        let (mut plans, mut bytes) = (Vec::<Plan>::new(), 0);
        while let Some(mut plan) = self.next_plan()? {
            let is_small = |plan: &Plan| plan.load_bytes(&plan.range.rows, keeps_stored) <= limit;
            if !plan.range.is_whole() || !is_small(&plan) {
                if plan.largest_uncounted_page(keeps_stored) > limit {
                    plan.fall_back(TOO_LARGE);
                }
                plan.count_rows(&self.engine, limit)?;
            }
            bytes += plan.load_bytes(&plan.range.rows, keeps_stored);
            if plans.first().is_some_and(|first| bytes > limit || !first.can_merge(&plan)) {
                self.waiting = Some(plan);
                break;
            } else if bytes > limit {
                self.waiting = self.split(&mut plan);
                return Ok(vec![plan]);
            }
            plans.push(plan);
        }
        Ok(plans)
    }

    /// Shortens a plan to the rows whose pages fit the limit, and returns a plan for the rest.
    fn split(&self, plan: &mut Plan) -> Option<Plan> {
        let Range { start, end } = plan.range.rows;
        let bytes = |rows: usize| {
            plan.load_bytes(&(start..end.min(start + rows)), self.engine.has_gpu_kernels())
        };
        // If one row's pages take over half the limit, each page would be loaded many times. The
        // `parquet` crate streams its pages instead.
        if 2 * bytes(1) > self.limits.page_bytes {
            plan.fall_back(TOO_LARGE);
            return None;
        }
        let mut step = 1;
        while bytes(2 * step) <= self.limits.page_bytes {
            step *= 2;
        }
        let mut rows = step;
        while step > 1 {
            step /= 2;
            rows += if bytes(rows + step) <= self.limits.page_bytes { step } else { 0 };
        }
        let mut rest = plan.clone();
        (plan.range.rows.end, rest.range.rows.start) = (start + rows, start + rows);
        Some(rest)
    }

    fn load(&self, plans: Vec<Plan>) -> Result<DecodeState> {
        let mut columns = Vec::new();
        for (column, path) in plans[0].paths.iter().enumerate() {
            if let DecodePath::Fallback(reason) = path {
                self.engine.record_fallback(self.schema.field(column).name(), reason);
                columns.push(column);
            }
        }
        let (context, batch_bytes) = (&self.engine.context, self.limits.host_batch_bytes);
        let fallback = (!columns.is_empty()).then(|| {
            Fallback::new(context, &plans[0].range, (&self.schema, &columns), batch_bytes)
        });
        let (fallback, loaded) = (fallback.transpose()?, LoadedRanges::new(&self.engine, plans)?);
        let pending = VecDeque::new();
        Ok(DecodeState { loaded, fallback, fallback_batch: None, pending, rows_queued: 0 })
    }
}

impl<I: Iterator<Item = RowRange>> Iterator for Decoder<I> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = if self.has_failed { None } else { self.next_batch().transpose() };
        if let Some(Err(_)) = next {
            (self.has_failed, self.current, self.waiting) = (true, None, None);
        }
        next
    }
}

impl DecodeState {
    fn is_done(&self) -> bool {
        self.fallback.is_none() && self.pending.is_empty() && self.rows_queued == self.loaded.rows()
    }

    fn next_batch(
        &mut self,
        engine: &Engine,
        schema: &SchemaRef,
        max_bytes: usize,
    ) -> Result<Option<Batch>> {
        loop {
            if self.pending.is_empty() && !self.queue_more(engine)? {
                return Ok(None);
            }
            let rows = self.pending.pop_front().expect("rows are queued");
            let bytes = match self.decode(engine, schema, rows.clone(), max_bytes)? {
                Ok(batch) => return Ok(Some(batch)),
                Err(bytes) => bytes,
            };
            // The margin keeps rows of uneven size from splitting most tables again.
            let step = rows.len().div_ceil((bytes + bytes / 16).div_ceil(max_bytes).max(2));
            for at in rows.clone().step_by(step).rev() {
                self.pending.push_front(at..rows.end.min(at + step));
            }
        }
    }

    /// Queues all the rows, or with a fallback those of its next batch. Returns false if no row is
    /// left.
    fn queue_more(&mut self, engine: &Engine) -> Result<bool> {
        let (first, all) = (self.rows_queued, self.loaded.rows());
        self.rows_queued = all;
        if let Some(fallback) = &mut self.fallback {
            self.fallback_batch = None;
            self.fallback_batch = fallback.next_batch()?.map(|batch| (first, batch));
            self.rows_queued =
                first + self.fallback_batch.as_ref().map_or(0, |(_, batch)| batch.num_rows());
            // Before part of the rows can be measured, a pass over all of them must find which rows
            // each page has.
            if first == 0 && self.rows_queued < all {
                self.loaded.measure(engine, 0..all)?;
            }
        }
        self.pending.extend((first < self.rows_queued).then_some(first..self.rows_queued));
        Ok(!self.pending.is_empty())
    }

    /// Decodes the rows as one batch. If that would take over `max_bytes`, the inner `Err` has the
    /// bytes that it needs.
    fn decode(
        &self,
        engine: &Engine,
        schema: &SchemaRef,
        rows: Range<usize>,
        max_bytes: usize,
    ) -> Result<Result<Batch, usize>> {
        let paths = &self.loaded.plans[0].paths;
        let is_on_host = |path: &DecodePath| !matches!(path, DecodePath::Kernels(_));
        let on_host = Vec::from_iter((0..paths.len()).filter(|&at| is_on_host(&paths[at])));
        let host_schema = Arc::new(schema.project(&on_host).expect("the indices are in range"));
        let mut measured = self.loaded.measure(engine, rows.clone())?;
        let sizes = ArrayAssembler::sizes(&self.loaded, &measured)?;
        let host_bytes = self.constant_bytes(&host_schema).saturating_mul(rows.len());
        let bytes = host_bytes.saturating_add(sizes.iter().sum());
        let expanded = measured.pages.iter().map(|page| page.expanded_bytes).sum::<usize>();
        if bytes.saturating_add(expanded) > max_bytes && rows.len() > 1 {
            return Ok(Err(bytes.saturating_add(expanded)));
        } else if bytes.max(expanded) > MAX_ROW_BYTES {
            let (plan, _) = self.loaded.parts_of(rows).next().expect("there is a row");
            let file = &self.loaded.plans[plan].range.file.file;
            return Err(file.unreadable("it has a row of 2 GiB or more".to_owned()));
        } else if on_host.len() == paths.len() {
            return Ok(Ok(Batch::Host(self.host_columns(schema, rows)?)));
        }
        // SAFETY: `expand_prefixes` needs loaded pages with under 4 GiB of strings: `self.loaded`
        // holds them, and `MAX_ROW_BYTES` or `max_bytes` has bounded `expanded` above. `measured`
        // and `sizes` both come from `self.loaded`, as `run` needs.
        let (decoded, buffer) = unsafe {
            measured.expand_prefixes(engine)?;
            ArrayAssembler::run(engine, (&self.loaded, &measured), sizes)?
        };
        let others = (!on_host.is_empty()).then(|| -> Result<_> {
            Ok(Table::from_batch(&engine.context, &self.host_columns(&host_schema, rows.clone())?)?)
        });
        let others = others.transpose()?;
        let mut sources =
            [decoded, others.as_ref().map(raw_columns).unwrap_or_default()].map(Vec::into_iter);
        let columns = paths.iter().flat_map(|path| sources[usize::from(is_on_host(path))].next());
        let (columns, owner) = (Vec::from_iter(columns), Arc::new((buffer, others)));
        // SAFETY: the arrays must be valid Arrow data, ready, and live as long as `owner`. The
        // kernels have checked the levels, dictionary indices and UTF-8, and have finished. `owner`
        // holds the decoded buffer and the uploaded host columns, and frees both on the context's
        // stream.
        Ok(Ok(Batch::Device(unsafe {
            table_from_raw(&engine.context, schema.clone(), rows.len(), &columns, owner)?
        })))
    }

    /// A lower bound on a row's bytes in the host's columns, counting a constant's string in every
    /// row.
    fn constant_bytes(&self, host_schema: &Schema) -> usize {
        let of_source = |source: &ColumnSource| match source {
            ColumnSource::Constant(value) => value.to_data().get_slice_memory_size().unwrap_or(0),
            ColumnSource::Stored(_) => 0,
        };
        let of_plans =
            self.loaded.plans.iter().map(|plan| plan.range.columns.iter().map(of_source).sum());
        of_plans.max().unwrap_or(0).max(least_row_bytes(host_schema.fields()))
    }

    /// Builds the columns that the kernels do not decode: constants and fallbacks. `schema` has
    /// only those.
    fn host_columns(&self, schema: &SchemaRef, rows: Range<usize>) -> Result<RecordBatch> {
        let mut batches = Vec::new();
        for (plan, part) in self.loaded.parts_of(rows.clone()) {
            let Plan { range, paths, .. } = &self.loaded.plans[plan];
            let slice =
                |(first, batch): &(usize, RecordBatch)| batch.slice(rows.start - first, rows.len());
            let slices = self.fallback_batch.iter().map(slice);
            let mut decoded = slices.flat_map(|batch| batch.into_parts().1);
            let column = |(path, source): (&DecodePath, &ColumnSource)| -> Option<ArrayRef> {
                match (path, source) {
                    (DecodePath::Kernels(_), _) => None,
                    (_, ColumnSource::Stored(_)) => decoded.next(),
                    (_, ColumnSource::Constant(value)) => Some(repeat(value, part.len())),
                }
            };
            let columns = Vec::from_iter(paths.iter().zip(&*range.columns).filter_map(column));
            let batch = convert::batch(&columns, part.len(), schema);
            batches.push(batch.map_err(|reason| range.file.file.unreadable(reason))?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let batch = match schema.fields().is_empty() {
            true => RecordBatch::try_new_with_options(schema.clone(), vec![], &options),
            false => arrow_select::concat::concat_batches(schema, &batches),
        };
        batch.map_err(|error| self.loaded.plans[0].range.file.file.unreadable(error.to_string()))
    }
}

/// An array of `count` copies of the first element of `value`.
pub fn repeat(value: &dyn Array, count: usize) -> ArrayRef {
    arrow_select::take::take(value, &UInt8Array::from_value(0, count), None)
        .expect("the array is not empty")
}
