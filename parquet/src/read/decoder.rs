//! Turns row ranges of any number of files into tables, within limits of memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt8Array};
use arrow_schema::{Schema, SchemaRef};
use gpushuffle_memory::Context;
use gpushuffle_partition::internal::raw_columns;
use gpushuffle_partition::internal::table_from_raw;
use gpushuffle_partition::{Rows, Table};

use super::assemble::Assembly;
use super::fallback::Fallback;
use super::measure::Loaded;
use super::plan::{ColumnSource, Maker, Plan, RowRange};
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
    /// What an insert takes.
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

/// The memory that one decoder may hold. A single row may pass the last two.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    /// Pages and their scratch, on the device.
    pub page_bytes: usize,
    /// A table on the device.
    pub table_bytes: usize,
    /// A batch of the columns that fall back to the host, by an estimate.
    pub host_batch_bytes: usize,
}

/// The rows of some ranges, in order. It ends after an error.
pub struct Decoder<I> {
    engine: Engine,
    schema: SchemaRef,
    limits: ReadLimits,
    ranges: I,
    /// What did not fit in the last load.
    waiting: Option<Plan>,
    current: Option<Load>,
    has_failed: bool,
}

/// Pages that are on the device, and how far their rows have been given out.
struct Load {
    loaded: Loaded,
    fallback: Option<Fallback>,
    /// The fallback's last batch, and the row at which it begins.
    fallen: Option<(usize, RecordBatch)>,
    /// The rows of the next tables. They end where `fallen` does, if there is a fallback.
    tables: VecDeque<Range<usize>>,
    rows_begun: usize,
}

impl<I: Iterator<Item = RowRange>> Decoder<I> {
    /// Each range must have a source for each column, whose type converts to the schema's.
    pub fn new(engine: &Engine, schema: SchemaRef, limits: ReadLimits, ranges: I) -> Self {
        let limits =
            ReadLimits { table_bytes: limits.table_bytes.clamp(1, MAX_TABLE_BYTES), ..limits };
        Decoder {
            engine: engine.clone(),
            schema,
            limits,
            ranges,
            waiting: None,
            current: None,
            has_failed: false,
        }
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(load) = &mut self.current
                && let Some(batch) =
                    load.next_batch(&self.engine, &self.schema, self.limits.table_bytes)?
            {
                // The pages need not stay while the caller works on the last of their rows.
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

    /// As many whole ranges as fit, or else the leading rows of one.
    fn next_plans(&mut self) -> Result<Vec<Plan>> {
        let (most, keeps_stored) = (self.limits.page_bytes, self.engine.has_gpu_kernels());
        let (mut plans, mut bytes) = (Vec::<Plan>::new(), 0);
        while let Some(mut plan) = self.next_plan()? {
            let is_small = |plan: &Plan| plan.load_bytes(&plan.range.rows, keeps_stored) <= most;
            if !plan.range.is_whole() || !is_small(&plan) {
                if plan.largest_uncounted_page(keeps_stored) > most {
                    plan.fall_back(TOO_LARGE);
                }
                plan.count_rows(&self.engine, most)?;
            }
            bytes += plan.load_bytes(&plan.range.rows, keeps_stored);
            if plans.first().is_some_and(|first| bytes > most || !first.joins(&plan)) {
                self.waiting = Some(plan);
                break;
            } else if bytes > most {
                self.waiting = self.split(&mut plan);
                return Ok(vec![plan]);
            }
            plans.push(plan);
        }
        Ok(plans)
    }

    /// Cuts a plan down to the rows whose pages fit, and returns the rest.
    fn split(&self, plan: &mut Plan) -> Option<Plan> {
        let Range { start, end } = plan.range.rows;
        let bytes = |rows: usize| {
            plan.load_bytes(&(start..end.min(start + rows)), self.engine.has_gpu_kernels())
        };
        // With less room, each page would be loaded many times over. The Parquet crate streams.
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

    fn load(&self, plans: Vec<Plan>) -> Result<Load> {
        let mut fallen = Vec::new();
        for (column, maker) in plans[0].makers.iter().enumerate() {
            if let Maker::Fallback(reason) = maker {
                self.engine.note_fallback(self.schema.field(column).name(), reason);
                fallen.push(column);
            }
        }
        let (context, batch_bytes) = (&self.engine.context, self.limits.host_batch_bytes);
        let fallback = (!fallen.is_empty())
            .then(|| Fallback::new(context, &plans[0].range, (&self.schema, &fallen), batch_bytes));
        let (fallback, loaded) = (fallback.transpose()?, Loaded::new(&self.engine, plans)?);
        Ok(Load { loaded, fallback, fallen: None, tables: VecDeque::new(), rows_begun: 0 })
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

impl Load {
    fn is_done(&self) -> bool {
        self.fallback.is_none() && self.tables.is_empty() && self.rows_begun == self.loaded.rows()
    }

    fn next_batch(
        &mut self,
        engine: &Engine,
        schema: &SchemaRef,
        max_bytes: usize,
    ) -> Result<Option<Batch>> {
        loop {
            if self.tables.is_empty() && !self.begin_more(engine)? {
                return Ok(None);
            }
            let rows = self.tables.pop_front().expect("there is one");
            let bytes = match self.decode(engine, schema, rows.clone(), max_bytes)? {
                Ok(batch) => return Ok(Some(batch)),
                Err(bytes) => bytes,
            };
            // The margin keeps rows of uneven size from splitting most tables again.
            let step = rows.len().div_ceil((bytes + bytes / 16).div_ceil(max_bytes).max(2));
            rows.clone()
                .step_by(step)
                .rev()
                .for_each(|at| self.tables.push_front(at..rows.end.min(at + step)));
        }
    }

    /// Takes all the rows, or those of the fallback's next batch. Returns false if none is left.
    fn begin_more(&mut self, engine: &Engine) -> Result<bool> {
        let (first, all) = (self.rows_begun, self.loaded.rows());
        self.rows_begun = all;
        if let Some(fallback) = &mut self.fallback {
            self.fallen = None;
            self.fallen = fallback.next_batch()?.map(|batch| (first, batch));
            self.rows_begun = first + self.fallen.as_ref().map_or(0, |(_, batch)| batch.num_rows());
            // Measuring all the rows is what tells which of them each page has.
            if first == 0 && self.rows_begun < all {
                self.loaded.measure(engine, 0..all)?;
            }
        }
        self.tables.extend((first < self.rows_begun).then_some(first..self.rows_begun));
        Ok(!self.tables.is_empty())
    }

    /// Gives the bytes that the rows would take, if those are too many.
    fn decode(
        &self,
        engine: &Engine,
        schema: &SchemaRef,
        rows: Range<usize>,
        max_bytes: usize,
    ) -> Result<Result<Batch, usize>> {
        let makers = &self.loaded.plans[0].makers;
        let on_host = Vec::from_iter(
            (0..makers.len()).filter(|&at| !matches!(makers[at], Maker::Kernels(_))),
        );
        let host_schema = Arc::new(schema.project(&on_host).expect("they are its places"));
        let mut measured = self.loaded.measure(engine, rows.clone())?;
        let sizes = Assembly::sizes(&self.loaded, &measured)?;
        let bytes = sizes
            .iter()
            .sum::<usize>()
            .saturating_add(self.constant_bytes(&host_schema).saturating_mul(rows.len()));
        let joined = measured.pages.iter().map(|page| page.joined_bytes).sum::<usize>();
        if bytes.saturating_add(joined) > max_bytes && rows.len() > 1 {
            return Ok(Err(bytes.saturating_add(joined)));
        } else if bytes.max(joined) > MAX_ROW_BYTES {
            let (plan, _) = self.loaded.parts_of(rows).next().expect("there is a row");
            let file = &self.loaded.plans[plan].range.file.file;
            return Err(file.unreadable("it has a row of 2 GiB or more".to_owned()));
        } else if on_host.len() == makers.len() {
            return Ok(Ok(Batch::Host(self.host_columns(schema, rows)?)));
        }
        // SAFETY: the pages are loaded, and these sizes are those that were measured.
        let (decoded, buffer) = unsafe {
            measured.join_prefixes(engine)?;
            Assembly::run(engine, (&self.loaded, &measured), sizes)?
        };
        let others = (!on_host.is_empty()).then(|| -> Result<_> {
            Ok(Table::from_batch(&engine.context, &self.host_columns(&host_schema, rows.clone())?)?)
        });
        let others = others.transpose()?;
        let mut sources =
            [decoded, others.as_ref().map(raw_columns).unwrap_or_default()].map(Vec::into_iter);
        let columns = makers
            .iter()
            .flat_map(|maker| sources[usize::from(!matches!(maker, Maker::Kernels(_)))].next());
        let (columns, owner) = (Vec::from_iter(columns), Arc::new((buffer, others)));
        // SAFETY: the kernels have checked the levels, the indices and the text, and their work is
        // done. The owner frees both kinds of columns on the context's stream.
        Ok(Ok(Batch::Device(unsafe {
            table_from_raw(&engine.context, schema.clone(), rows.len(), &columns, owner)?
        })))
    }

    /// What a row of the host's columns takes at least, with the strings of constants written out.
    fn constant_bytes(&self, host_schema: &Schema) -> usize {
        let of_source = |source: &ColumnSource| match source {
            ColumnSource::Constant(value) => value.to_data().get_slice_memory_size().unwrap_or(0),
            ColumnSource::Stored(_) => 0,
        };
        let of_plans =
            self.loaded.plans.iter().map(|plan| plan.range.columns.iter().map(of_source).sum());
        of_plans.max().unwrap_or(0).max(least_row_bytes(host_schema.fields()))
    }

    /// The columns that the kernels do not make, which are those of `schema`.
    fn host_columns(&self, schema: &SchemaRef, rows: Range<usize>) -> Result<RecordBatch> {
        let mut batches = Vec::new();
        for (plan, own) in self.loaded.parts_of(rows.clone()) {
            let Plan { range, makers, .. } = &self.loaded.plans[plan];
            let fallen = self
                .fallen
                .iter()
                .map(|(first, batch)| batch.slice(rows.start - first, rows.len()));
            let mut fallen = fallen.flat_map(|batch| batch.into_parts().1);
            let column = |(maker, source): (&Maker, &ColumnSource)| -> Option<ArrayRef> {
                match (maker, source) {
                    (Maker::Kernels(_), _) => None,
                    (_, ColumnSource::Stored(_)) => fallen.next(),
                    (_, ColumnSource::Constant(value)) => Some(repeat(value, own.len())),
                }
            };
            let columns = Vec::from_iter(makers.iter().zip(&*range.columns).filter_map(column));
            batches.push(
                convert::batch(&columns, own.len(), schema)
                    .map_err(|reason| range.file.file.unreadable(reason))?,
            );
        }
        let joined = match schema.fields().is_empty() {
            true => RecordBatch::try_new_with_options(
                schema.clone(),
                vec![],
                &RecordBatchOptions::new().with_row_count(Some(rows.len())),
            ),
            false => arrow_select::concat::concat_batches(schema, &batches),
        };
        joined.map_err(|error| self.loaded.plans[0].range.file.file.unreadable(error.to_string()))
    }
}

/// An array's first element, so many times.
pub fn repeat(value: &dyn Array, count: usize) -> ArrayRef {
    arrow_select::take::take(value, &UInt8Array::from_value(0, count), None)
        .expect("it has a first")
}
