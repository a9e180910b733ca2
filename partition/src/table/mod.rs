//! Holds Arrow tables in a device's memory, and copies them to and from the host.

mod arrays;
mod builder;
mod conform;
mod export;
mod export_device;
mod foreign;
mod import;
pub(crate) mod raw;
#[cfg(test)]
mod tests;
mod view;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use gpushuffle_memory::internal::download_pieces;
use gpushuffle_memory::{Buffer, Context};

pub(crate) use self::arrays::unsigned;
pub(crate) use self::builder::TableBuilder;
use self::export::BatchExporter;
use self::foreign::ForeignTable;
pub(crate) use self::import::{HostBatch, HostTable};
use self::raw::SharedTable;
pub(crate) use self::view::TableView;
use crate::Result;
use crate::layout::{BufferId, Layout, ROWS};

/// Uploaded buffers start at multiples of this.
const BUFFER_ALIGNMENT: usize = 64;

/// An Arrow table in the memory of a context's device. It never changes, and clones share it.
///
/// ```
/// use arrow_array::record_batch;
/// use gpushuffle_memory::{Context, Device};
/// use gpushuffle_partition::Table;
///
/// let context = Context::new(Device::cuda(0).unwrap_or(Device::cpu()))?;
/// let batch = record_batch!(("name", Utf8, [Some("a"), None]))?;
/// let table = Table::from_batch(&context, &batch)?;
/// assert_eq!(table.num_rows(), 2);
/// assert_eq!(table.to_batch()?, batch);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Table {
    pub(crate) context: Context,
    pub(crate) layout: Arc<Layout>,
    storage: Storage,
    /// The values of each of the layout's dictionaries, which stay on the host.
    pub(crate) dictionaries: Arc<[ArrayRef]>,
}

#[derive(Clone)]
enum Storage {
    /// In the layout's unpacked geometry, with these element counts.
    Unpacked(Arc<Buffer>, Box<[usize]>),
    Uploaded(Arc<Buffer>, TableView),
    /// A batch's own memory, which the CPU works on in place.
    Borrowed(Arc<HostTable>),
    /// Part of another table, or what the caller's own kernels made.
    Shared(Arc<SharedTable>),
    /// Another library's memory on the device.
    Foreign(Arc<ForeignTable>),
}

impl Table {
    /// Copies a batch to the device. On the CPU the table shares the batch's memory instead.
    pub fn from_batch(context: &Context, batch: &RecordBatch) -> Result<Self> {
        let layout = Arc::new(Layout::new(batch.schema())?);
        Table::from_checked(context, &layout, &HostBatch::new(&layout, batch)?)
    }

    pub(crate) fn from_checked(
        context: &Context,
        layout: &Arc<Layout>,
        batch: &HostBatch<'_>,
    ) -> Result<Self> {
        // List views that overlap can hold more items than a list of their width.
        layout.check_counts(&batch.counts(0..batch.rows()))?;
        let host = batch.borrow(context, 0..batch.rows())?;
        Table::from_host(context, layout, host, &batch.dictionaries)
    }

    /// Makes a table of a builder's rows. They are copies, so the table keeps no batch alive.
    pub(crate) fn from_builder(
        context: &Context,
        layout: &Arc<Layout>,
        builder: TableBuilder,
        dictionaries: &[ArrayRef],
    ) -> Result<Self> {
        Table::from_host(context, layout, HostTable::of_builder(layout, builder), dictionaries)
    }

    pub(crate) fn from_host(
        context: &Context,
        layout: &Arc<Layout>,
        host: HostTable,
        dictionaries: &[ArrayRef],
    ) -> Result<Self> {
        let storage = match context.device().is_cpu() {
            true => Storage::Borrowed(Arc::new(host)),
            false => upload(context, layout, &host)?,
        };
        let (context, layout) = (context.clone(), layout.clone());
        Ok(Table { context, layout, storage, dictionaries: dictionaries.into() })
    }

    /// A table that work on the context's stream writes to `buffer`.
    pub(crate) fn unpacked(
        context: &Context,
        layout: &Arc<Layout>,
        allocation: Arc<Buffer>,
        counts: &[usize],
        dictionaries: Arc<[ArrayRef]>,
    ) -> Self {
        let storage = Storage::Unpacked(allocation, counts.into());
        Table { context: context.clone(), layout: layout.clone(), storage, dictionaries }
    }

    /// Copies the table to the host, where it counts against the host limit while it lives.
    /// On the CPU the batch shares the table's memory instead.
    pub fn to_batch(&self) -> Result<RecordBatch> {
        let Table { context, layout, dictionaries, .. } = self;
        let mut view = self.view().into_owned();
        let owner: Arc<dyn arrow_buffer::alloc::Allocation> = match &self.storage {
            Storage::Borrowed(host) => host.clone(),
            Storage::Shared(shared) if context.device().is_cpu() => shared.clone(),
            Storage::Foreign(_) | Storage::Shared(_) => {
                let copy;
                (view, copy) = self.download(&Vec::from_iter(layout.buffer_ids()))?;
                Arc::new(copy)
            }
            Storage::Unpacked(allocation, _) | Storage::Uploaded(allocation, _) => {
                if allocation.as_slice().is_some() {
                    allocation.clone()
                } else {
                    let copy = context.download(allocation, 0..allocation.len())?;
                    let distance = copy.address().wrapping_sub(allocation.address());
                    (layout.buffer_ids()).for_each(|id| view.relocate(layout, id, distance));
                    Arc::new(copy)
                }
            }
        };
        // SAFETY: the view is of this valid table. Each arm above has left it pointing into host
        // memory that `owner` keeps, and that nothing changes.
        unsafe { BatchExporter::new(context, layout, &view, dictionaries, owner) }.batch()
    }

    /// The context whose device it is on, and whose stream it is ready and freed on.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The names and types of the columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.layout.schema
    }

    /// How many rows there are.
    pub fn num_rows(&self) -> usize {
        match &self.storage {
            Storage::Unpacked(_, counts) => counts[ROWS],
            _ => self.view().rows(),
        }
    }

    /// The bytes of the values, offsets and bitmaps, without padding or the values of dictionaries.
    pub fn num_bytes(&self) -> usize {
        let view = self.view();
        let buffers = self.layout.buffer_ids();
        buffers.filter_map(|buffer| view.bytes(&self.layout, buffer)).map(|bytes| bytes.len()).sum()
    }

    pub(crate) fn view(&self) -> Cow<'_, TableView> {
        match &self.storage {
            Storage::Unpacked(allocation, counts) => {
                Cow::Owned(TableView::of_table(&self.layout, allocation.address(), counts))
            }
            Storage::Uploaded(_, view) => Cow::Borrowed(view),
            Storage::Borrowed(host) => Cow::Borrowed(&host.view),
            Storage::Shared(shared) => Cow::Borrowed(&shared.view),
            Storage::Foreign(foreign) => Cow::Borrowed(&foreign.view),
        }
    }

    /// Copies some column buffers to the host, and returns a view that points to the copies.
    fn download(&self, buffers: &[BufferId]) -> Result<(TableView, Buffer)> {
        let (layout, mut view) = (&*self.layout, self.view().into_owned());
        let (mut pieces, mut distances, mut len) = (Vec::new(), Vec::new(), 0usize);
        for &buffer in buffers {
            let Some(bytes) = view.bytes(layout, buffer) else { continue };
            distances.push((buffer, len.wrapping_sub(bytes.start)));
            pieces.push((len, bytes.clone()));
            len = (len + bytes.len()).next_multiple_of(BUFFER_ALIGNMENT);
        }
        // SAFETY: the buffers are ready on the context's stream, a table never changes, and `len`
        // has room for each at its offset.
        let copy = unsafe { download_pieces(&self.context, len, &pieces)? };
        for (buffer, distance) in distances {
            view.relocate(layout, buffer, distance.wrapping_add(copy.address()));
        }
        Ok((view, copy))
    }
}

/// The values of a table's dictionaries.
pub fn dictionaries_of(table: &Table) -> &[ArrayRef] {
    &table.dictionaries
}

/// An upper bound on the [`Table::num_bytes`] of a table made from `batch`, without making it.
pub fn device_bytes_of(batch: &RecordBatch) -> Result<usize> {
    let layout = Layout::new(batch.schema())?;
    let counts = HostBatch::new(&layout, batch)?.counts(0..batch.num_rows());
    let bytes =
        layout.buffer_ids().map(|id| layout.buffer_bytes(id, counts[layout.section_of(id)]));
    Ok(bytes.fold(0, usize::saturating_add))
}

/// The rows of a builder, as Arrow arrays that own it.
pub(crate) fn batch_of(
    context: &Context,
    layout: &Layout,
    builder: TableBuilder,
    dictionaries: &[ArrayRef],
) -> Result<RecordBatch> {
    let view = builder.view(layout);
    // SAFETY: a builder holds copies of valid arrays, and this one can no longer be changed.
    unsafe { BatchExporter::new(context, layout, &view, dictionaries, Arc::new(builder)) }.batch()
}

fn upload(context: &Context, layout: &Layout, host: &HostTable) -> Result<Storage> {
    let (mut pieces, mut buffers, mut len) = (Vec::new(), Vec::new(), 0usize);
    for buffer in layout.buffer_ids() {
        let Some(bytes) = host.view.bytes(layout, buffer) else { continue };
        if !bytes.is_empty() {
            // SAFETY: the bytes belong to the arrays or allocations that `host` keeps, and `host`
            // is borrowed until the upload has returned.
            pieces
                .push((len, unsafe { std::slice::from_raw_parts(bytes.start as _, bytes.len()) }));
        }
        buffers.push((buffer, len.wrapping_sub(bytes.start)));
        len = (len + bytes.len()).next_multiple_of(BUFFER_ALIGNMENT);
    }
    let allocation = context.upload(len, &pieces)?;
    let mut view = host.view.clone();
    for (buffer, distance) in buffers {
        view.relocate(layout, buffer, distance.wrapping_add(allocation.address()));
    }
    Ok(Storage::Uploaded(Arc::new(allocation), view))
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, columns) = (self.num_rows(), self.layout.columns.len());
        write!(f, "Table({rows} rows of {columns} columns on {})", self.context.device())
    }
}
