//! Rows on their way in, and the schemas that they may stand for.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch, RecordBatchOptions, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, SchemaRef};
use gpushuffle_memory::Context;

use crate::layout::Layout;
use crate::nested_types::child_types;
use crate::{Result, Table};

/// Rows to pack or insert. A reference to either kind turns into this, as in the
/// [crate's example](crate).
///
/// Their columns must have the schema's names and types, but for the names of list items and map
/// entries, and for metadata. They may be less nullable than the schema's, and more at the top level
/// if they hold no nulls.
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
    /// How many there are.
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

/// Rows that have passed a [`SchemaCheck`]. Unlike [`Rows`], another crate can match on all its kinds.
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
    /// One for rows of this schema.
    pub fn new(schema: SchemaRef) -> Result<Self> {
        Ok(SchemaCheck(Arc::new(Layout::new(schema)?)))
    }

    /// Gives `visit` the same rows with exactly the schema's fields, unless they are refused.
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

/// The same rows with exactly the layout's fields.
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
            // SAFETY: the check has found that the type fits.
            false => make_array(unsafe { retyped(column.to_data(), field.data_type()) }),
        }
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    let batch =
        RecordBatch::try_new_with_options(layout.schema.clone(), columns.collect(), &options);
    Ok(Cow::Owned(batch.expect("the columns have been checked")))
}

/// # Safety
/// The array's type must fit the new one.
pub(crate) unsafe fn retyped(data: ArrayData, to: &DataType) -> ArrayData {
    // SAFETY: types that fit have the same buffers and children, and allow the same values.
    unsafe {
        let children = data.child_data().iter().zip(child_types(to));
        let children = children.map(|(child, to)| retyped(child.clone(), to)).collect();
        data.into_builder().data_type(to.clone()).child_data(children).build_unchecked()
    }
}
