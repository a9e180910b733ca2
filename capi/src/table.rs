//! Tables on their way in and out.

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::memory::Tier;
use gpushuffle::partition::ffi::{ArrowDeviceArray, check_schema, import_batch, import_schema};
use gpushuffle::partition::{Packing, Partitioner};
use gpushuffle::{Context, Rows, Table};

use crate::boundary::{call_on, required};
use crate::error::{Result, gsh_error, gsh_status};
use crate::memory::context::gsh_context;
use crate::memory::stream::gsh_stream;
use crate::memory::{TIERS, gsh_tier};

/// A table that the caller has passed.
pub(crate) enum Given {
    OnHost(RecordBatch),
    OnDevice(Table),
}

/// Where the caller wants a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Device,
    Host,
}

impl Given {
    /// # Safety
    /// The array must be as Arrow says.
    pub(crate) unsafe fn import(
        context: &Context,
        schema: SchemaRef,
        array: Arc<ArrowDeviceArray>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(unsafe {
            match array.is_on_host() {
                true => Given::OnHost(import_batch(context, schema, array)?),
                false => Given::OnDevice(Table::from_device_array(context, schema, array)?),
            }
        })
    }

    pub(crate) fn rows(&self) -> Rows<'_> {
        match self {
            Given::OnHost(batch) => batch.into(),
            Given::OnDevice(table) => table.into(),
        }
    }

    pub(crate) fn packing<'a>(
        &'a self,
        partitioner: &'a Partitioner,
        offsets: Option<&[usize]>,
    ) -> Result<Packing<'a>> {
        let packing = partitioner.packing(self.rows())?;
        Ok(offsets.into_iter().try_fold(packing, Packing::split_at)?)
    }
}

impl Place {
    pub(crate) fn of(tier: gsh_tier) -> Result<Self> {
        match TIERS.value_of(tier)? {
            Tier::Device => Ok(Place::Device),
            Tier::Host => Ok(Place::Host),
            _ => Err(gsh_error::invalid("a table can be only on the device or the host")),
        }
    }

    pub(crate) fn export(self, table: &Table) -> Result<ArrowDeviceArray> {
        Ok(match self {
            Place::Device => table.to_device_array()?,
            Place::Host => ArrowDeviceArray::from_batch(&table.to_batch()?),
        })
    }
}

/// The array of an extraction to the host.
pub(crate) fn on_host(batch: RecordBatch) -> ArrowDeviceArray {
    ArrowDeviceArray::from_batch(&batch)
}

pub(crate) fn read_schema(schema: Option<&FFI_ArrowSchema>) -> Result<SchemaRef> {
    Ok(import_schema(required(schema, "schema")?)?)
}

/// Checks that a table's schema is that of the handle that it is for, and returns the latter.
pub(crate) fn matching(given: Option<&FFI_ArrowSchema>, own: &SchemaRef) -> Result<SchemaRef> {
    check_schema(&read_schema(given)?, own)?;
    Ok(own.clone())
}

pub(crate) fn write_schema(
    schema: &SchemaRef,
    out: Option<&mut MaybeUninit<FFI_ArrowSchema>>,
) -> Result<()> {
    required(out, "out")?.write((&**schema).try_into().map_err(gsh_error::invalid)?);
    Ok(())
}

/// Gives `work` the caller's array. That is moved if `work` succeeds, and else stays the caller's.
///
/// # Safety
/// The array must be as Arrow says.
pub(crate) unsafe fn taking<T>(
    context: &Context,
    schema: SchemaRef,
    array: Option<&mut ArrowDeviceArray>,
    work: impl FnOnce(Given) -> Result<T>,
) -> Result<T> {
    let callers = required(array, "array")?;
    // SAFETY: this is Arrow's move: a bitwise copy, and then the source is marked as released.
    let moved = Arc::new(unsafe {
        let copy = std::ptr::read(callers);
        callers.array.set_release(None);
        copy
    });
    // SAFETY: the caller's promise.
    let take = || unsafe { Given::import(context, schema, moved.clone()) }.and_then(work);
    let outcome = catch_unwind(AssertUnwindSafe(take));
    if !matches!(outcome, Ok(Ok(_))) {
        *callers = Arc::into_inner(moved).expect("a call that fails keeps none of its rows");
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Takes a table, and gives it back on the context's device or on the host, as `tier` says. `out`
/// may be `array`. The result may share the array's memory, which is then released with it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_context_move_table(
    context: Option<&gsh_context>,
    schema: Option<&FFI_ArrowSchema>,
    array: *mut ArrowDeviceArray,
    tier: gsh_tier,
    out: *mut ArrowDeviceArray,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(context, error, |context| {
        let (place, out) = (Place::of(tier)?, required(std::ptr::NonNull::new(out), "out")?);
        let export = |rows| match (rows, place) {
            (Given::OnHost(batch), Place::Host) => Ok(ArrowDeviceArray::from_batch(&batch)),
            (Given::OnHost(batch), _) => place.export(&Table::from_batch(context, &batch)?),
            (Given::OnDevice(table), _) => place.export(&table),
        };
        // SAFETY: the header's contract. The array is no longer borrowed when `out` is written.
        unsafe { out.write(taking(context, read_schema(schema)?, array.as_mut(), export)?) };
        Ok(())
    })
}

/// Promises that all device work on a table from this library is queued on `stream` before it is
/// released. Its memory is then reused in that stream's order, and releasing it does not wait for
/// the GPU. A borrowed stream must live until then. For a table on the host this does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_table_set_consumer_stream(
    table: Option<&ArrowDeviceArray>,
    stream: Option<&gsh_stream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(stream, error, |stream| Ok(required(table, "table")?.set_consumer_stream(stream)?))
}
