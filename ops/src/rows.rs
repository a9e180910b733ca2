//! Takes the caller's rows in.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use gpushuffle::{Shuffler, Table, partition};

use crate::compute::{Engine, Frame};
use crate::share::cost;
use crate::site::Site;
use crate::{Error, Result};

/// Rows to insert. A reference to either kind turns into this.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Rows<'a> {
    /// On the host.
    Batch(&'a RecordBatch),
    /// On the device.
    Table(&'a Table),
}

impl<'a> From<&'a RecordBatch> for Rows<'a> {
    fn from(batch: &'a RecordBatch) -> Self {
        Rows::Batch(batch)
    }
}

impl<'a> From<&'a Table> for Rows<'a> {
    fn from(table: &'a Table) -> Self {
        Rows::Table(table)
    }
}

impl Rows<'_> {
    pub(crate) fn len(self) -> usize {
        match self {
            Rows::Batch(batch) => batch.num_rows(),
            Rows::Table(table) => table.num_rows(),
        }
    }
}

/// The columns that an operation uses of its input, in the types that it wants.
pub(crate) struct Intake {
    declared: SchemaRef,
    columns: Vec<usize>,
    pub(crate) schema: SchemaRef,
    converts: bool,
}

impl Intake {
    /// Each new field must have a type that its column can be [converted](crate::compute::Work::convert) to.
    pub(crate) fn new(declared: &SchemaRef, columns: impl Iterator<Item = (usize, Field)>) -> Self {
        let (columns, fields): (Vec<_>, Vec<_>) = columns.unzip();
        let mut pairs = columns.iter().zip(&fields);
        let converts =
            pairs.any(|(&column, new)| declared.field(column).data_type() != new.data_type());
        let schema = Arc::new(Schema::new_with_metadata(fields, declared.metadata().clone()));
        Intake { declared: declared.clone(), columns, schema, converts }
    }

    pub(crate) fn check(&self, site: &Site, rows: Rows<'_>) -> Result<()> {
        let (ours, theirs) = match rows {
            Rows::Batch(batch) => (self.declared.fields(), batch.schema_ref().fields()),
            Rows::Table(table) => {
                Frame::new(&site.engine, table)?;
                (self.declared.fields(), table.schema().fields())
            }
        };
        let difference = |(index, (ours, theirs)): (usize, (&Arc<Field>, &Arc<Field>))| {
            let (name, wanted, found) = (ours.name(), ours.data_type(), theirs.data_type());
            let has_nulls = match rows {
                Rows::Batch(batch) => batch.column(index).null_count() > 0,
                Rows::Table(_) => theirs.is_nullable(),
            };
            if theirs.name() != name {
                Some(format!("column {index} is {:?}, not {name:?}", theirs.name()))
            } else if found != wanted {
                Some(format!("column {name:?} is {found}, not {wanted}"))
            } else {
                (has_nulls && !ours.is_nullable())
                    .then(|| format!("column {name:?} cannot hold nulls"))
            }
        };
        let difference = match ours.len() == theirs.len() {
            true => ours.iter().zip(theirs).enumerate().find_map(difference),
            false => Some(format!("it has {} columns, not {}", theirs.len(), ours.len())),
        };
        difference.map_or(Ok(()), |difference| {
            Err(partition::Error::SchemaMismatch { difference }.into())
        })
    }

    /// # Safety
    /// The rows must have been checked.
    pub(crate) unsafe fn insert(
        &self,
        site: &Site,
        rows: Rows<'_>,
        shuffler: &Shuffler,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match rows {
                _ if self.converts => self
                    .for_each_slice(site, rows, usize::MAX, |table| Ok(shuffler.insert(&table)?)),
                Rows::Batch(batch) => Ok(shuffler.insert(&self.project(batch))?),
                Rows::Table(table)
                    if *table.schema() == self.schema && self.columns.is_sorted() =>
                {
                    Ok(shuffler.insert(table)?)
                }
                Rows::Table(table) => Ok(shuffler.insert(&self.convert(
                    &site.engine,
                    table,
                    &self.columns,
                    usize::MAX,
                )?)?),
            }
        }
    }

    /// Calls `visit` at least once, with the rows in order as tables that fit a piece.
    ///
    /// # Safety
    /// The rows must have been checked.
    pub(crate) unsafe fn for_each_slice(
        &self,
        site: &Site,
        rows: Rows<'_>,
        max_rows: usize,
        mut visit: impl FnMut(Table) -> Result<()>,
    ) -> Result<()> {
        let (engine, in_order) = (&site.engine, Vec::from_iter(0..self.columns.len()));
        let mut waiting: Vec<Range<usize>> = Vec::from_iter(Some(0..rows.len()));
        while let Some(range) = waiting.pop() {
            let ways = |bytes: usize| {
                let by_size = cost(range.len(), bytes).div_ceil(site.piece_bytes());
                by_size.max(range.len().div_ceil(max_rows)).min(range.len())
            };
            let (ways, slice) = match rows {
                Rows::Batch(batch) => {
                    let slice = self.project(batch).slice(range.start, range.len());
                    let ways = ways(Table::bytes_of(&slice)?);
                    (
                        ways,
                        (ways <= 1)
                            .then(|| Table::from_batch(&engine.context, &slice))
                            .transpose()?,
                    )
                }
                Rows::Table(table) => {
                    let slice = table.slice(range.clone())?;
                    (ways(slice.num_bytes()), Some(slice))
                }
            };
            let at = if let Rows::Batch(_) = rows { &in_order } else { &self.columns };
            // Decoding a dictionary can take far more than its indices did.
            let allowance = if range.len() > 1 { site.piece_bytes() } else { usize::MAX };
            // SAFETY: the caller's promise.
            let converted = slice
                .filter(|_| ways <= 1)
                .map(|slice| unsafe { self.convert(engine, &slice, at, allowance) });
            let is_too_large = |error: &Error| range.len() > 1 && error.wants_fewer_rows();
            if let Some(table) = converted.filter(|made| !made.as_ref().is_err_and(is_too_large)) {
                visit(table?)?;
            } else {
                let step = range.len().div_ceil(ways.max(2));
                waiting.extend(
                    range.clone().step_by(step).rev().map(|at| at..range.end.min(at + step)),
                );
            }
        }
        Ok(())
    }

    fn project(&self, batch: &RecordBatch) -> RecordBatch {
        batch.project(&self.columns).expect("the batch has been checked")
    }

    /// `at` has the place of each wanted column in the table.
    unsafe fn convert(
        &self,
        engine: &Engine,
        table: &Table,
        at: &[usize],
        allowance: usize,
    ) -> Result<Table> {
        let (frame, mut work) = (Frame::new(engine, table)?, engine.work().within(allowance));
        work.keep(&frame);
        // SAFETY: the table has the declared types, which convert to those of the schema.
        unsafe {
            let column = |(&at, new): (&usize, &Arc<Field>)| {
                work.convert(
                    &frame.columns[at],
                    table.schema().field(at).data_type(),
                    new.data_type(),
                )
            };
            let columns = at.iter().zip(self.schema.fields()).map(column).collect::<Result<_>>()?;
            work.finish(columns, frame.rows).into_table(engine, &self.schema)
        }
    }
}
