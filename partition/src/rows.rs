//! Accepts rows from the host or the device, and checks them against the expected schema.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch, RecordBatchOptions, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, SchemaRef};
use gpushuffle_memory::Context;

use crate::layout::Layout;
use crate::nested_types::child_types;
use crate::{Result, Table};

/// Rows to pack or insert. A reference to a batch or a table converts into this, as in the [crate's
/// example](crate).
///
/// Their columns must have the schema's names and types. The names of list items and map entries
/// may differ, and so may metadata. A field may be non-nullable where the schema's is nullable. A
/// top-level column may also be nullable where the schema's is not, if it holds no nulls.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Rows<'a> {
    /// On the host. They may be more than the device holds.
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
    /// How many rows there are.
    pub fn num_rows(self) -> usize {
        match self {
            Rows::Batch(batch) => batch.num_rows(),
            Rows::Table(table) => table.num_rows(),
        }
    }
}

/// Checks rows as a partitioner does, for a crate that works on them before it packs them.
#[derive(Debug)]
pub struct SchemaCheck(Arc<Layout>);

/// Rows that have passed a [`SchemaCheck`]. Unlike with [`Rows`], another crate can match on this
/// exhaustively.
#[derive(Clone, Copy, Debug)]
pub enum CheckedRows<'a> {
    /// On the host.
    Batch(&'a RecordBatch),
    /// On the device.
    Table(&'a Table),
}

impl<'a> From<CheckedRows<'a>> for Rows<'a> {
    fn from(rows: CheckedRows<'a>) -> Self {
        match rows {
            CheckedRows::Batch(batch) => Rows::Batch(batch),
            CheckedRows::Table(table) => Rows::Table(table),
        }
    }
}

impl SchemaCheck {
    /// Makes a check for rows of this schema.
    pub fn new(schema: SchemaRef) -> Result<Self> {
        Ok(SchemaCheck(Arc::new(Layout::new(schema)?)))
    }

    /// Checks the rows, and calls `visit` with the same rows under exactly the schema's fields.
    pub fn with_checked<T>(
        &self,
        context: &Context,
        rows: Rows<'_>,
        visit: impl FnOnce(CheckedRows<'_>) -> T,
    ) -> Result<T> {
        Ok(match rows {
            Rows::Batch(batch) => visit(CheckedRows::Batch(&*conformed(&self.0, batch)?)),
            Rows::Table(table) => visit(CheckedRows::Table(&*table.conformed(context, &self.0)?)),
        })
    }
}

/// Checks a batch, and returns the same rows under exactly the layout's fields.
pub(crate) fn conformed<'a>(
    layout: &Layout,
    batch: &'a RecordBatch,
) -> Result<Cow<'a, RecordBatch>> {
    let fields = layout.schema.fields();
    if batch.schema_ref().fields() == fields {
        return Ok(Cow::Borrowed(batch));
    }
    layout.check_columns(batch.schema_ref(), |index| batch.column(index).null_count() > 0)?;
    let columns = batch.columns().iter().zip(fields).map(|(column, field)| {
        match column.data_type() == field.data_type() {
            true => column.clone(),
            // SAFETY: `check_columns` has found that the column's type fits the field's.
            false => make_array(unsafe { retyped(column.to_data(), field.data_type()) }),
        }
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    let batch =
        RecordBatch::try_new_with_options(layout.schema.clone(), columns.collect(), &options);
    Ok(Cow::Owned(batch.expect("the columns have been checked")))
}

/// # Safety
/// The array's type must fit `to`, as [`Layout::check_columns`] checks.
pub(crate) unsafe fn retyped(data: ArrayData, to: &DataType) -> ArrayData {
    // SAFETY: types that fit have the same buffers and children, and allow the same values.
    unsafe {
        let children = data.child_data().iter().zip(child_types(to));
        let children = children.map(|(child, to)| retyped(child.clone(), to)).collect();
        data.into_builder().data_type(to.clone()).child_data(children).build_unchecked()
    }
}
