//! Imports and exports tables as Arrow C structs.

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

/// A table that the caller has passed in, imported where its buffers are.
pub(crate) enum InputTable {
    OnHost(RecordBatch),
    OnDevice(Table),
}

/// The tiers that a table can be returned in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Location {
    Device,
    Host,
}

impl InputTable {
    /// # Safety
    /// `array` must be a valid Arrow array of `schema`.
    pub(crate) unsafe fn import(
        context: &Context,
        schema: SchemaRef,
        array: Arc<ArrowDeviceArray>,
    ) -> Result<Self> {
        // SAFETY: both imports need a valid Arrow array of `schema`, which this function requires.
        Ok(unsafe {
            match array.is_on_host() {
                true => InputTable::OnHost(import_batch(context, schema, array)?),
                false => InputTable::OnDevice(Table::from_device_array(context, schema, array)?),
            }
        })
    }

    pub(crate) fn rows(&self) -> Rows<'_> {
        match self {
            InputTable::OnHost(batch) => batch.into(),
            InputTable::OnDevice(table) => table.into(),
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

impl Location {
    pub(crate) fn from_tier(tier: gsh_tier) -> Result<Self> {
        match TIERS.value_of(tier)? {
            Tier::Device => Ok(Location::Device),
            Tier::Host => Ok(Location::Host),
            _ => Err(gsh_error::invalid("a table can be only on the device or the host")),
        }
    }

    pub(crate) fn export(self, table: &Table) -> Result<ArrowDeviceArray> {
        Ok(match self {
            Location::Device => table.to_device_array()?,
            Location::Host => ArrowDeviceArray::from_batch(&table.to_batch()?),
        })
    }
}

/// Exports a batch that was extracted to the host.
pub(crate) fn host_array(batch: RecordBatch) -> ArrowDeviceArray {
    ArrowDeviceArray::from_batch(&batch)
}

pub(crate) fn read_schema(schema: Option<&FFI_ArrowSchema>) -> Result<SchemaRef> {
    Ok(import_schema(required(schema, "schema")?)?)
}

pub(crate) fn write_schema(
    schema: &SchemaRef,
    out: Option<&mut MaybeUninit<FFI_ArrowSchema>>,
) -> Result<()> {
    required(out, "out")?.write((&**schema).try_into().map_err(gsh_error::invalid)?);
    Ok(())
}

/// Imports the caller's array and passes it to `work`. The array is moved only if `work` succeeds.
///
/// # Safety
/// `array` must be a valid Arrow array of `schema`.
pub(crate) unsafe fn consume_array<T>(
    context: &Context,
    schema: SchemaRef,
    array: Option<&mut ArrowDeviceArray>,
    work: impl FnOnce(InputTable) -> Result<T>,
) -> Result<T> {
    let original = required(array, "array")?;
    // SAFETY: `original` is a valid reference. It is marked as released right after the bitwise
    // copy, so only the copy owns the buffers. That is how Arrow moves an array.
    let moved = Arc::new(unsafe {
        let copy = std::ptr::read(original);
        original.array.set_release(None);
        copy
    });
    // SAFETY: `moved` is `array`, which this function requires to be valid for `schema`.
    let take = || unsafe { InputTable::import(context, schema, moved.clone()) }.and_then(work);
    let outcome = catch_unwind(AssertUnwindSafe(take));
    if !matches!(outcome, Ok(Ok(_))) {
        *original = Arc::into_inner(moved).expect("a failed call keeps no reference to the array");
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Like [`consume_array`], once `schema` has been checked to match the handle's, `expected`.
///
/// # Safety
/// `array` must be a valid Arrow array of `schema`.
pub(crate) unsafe fn consume_table<T>(
    context: &Context,
    expected: &SchemaRef,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    work: impl FnOnce(InputTable) -> Result<T>,
) -> Result<T> {
    check_schema(&read_schema(schema)?, expected)?;
    // SAFETY: `array` is valid for `schema`, and `expected` has the same types.
    unsafe { consume_array(context, expected.clone(), array, work) }
}

/// Takes a table, and returns it on the context's device or on the host, as `tier` says. `out` may
/// be `array`. The result may share the array's memory, which is then released with the result.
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
        let location = Location::from_tier(tier)?;
        let out = required(std::ptr::NonNull::new(out), "out")?;
        let export = |rows| match (rows, location) {
            (InputTable::OnHost(batch), Location::Host) => Ok(ArrowDeviceArray::from_batch(&batch)),
            (InputTable::OnHost(batch), _) => location.export(&Table::from_batch(context, &batch)?),
            (InputTable::OnDevice(table), _) => location.export(&table),
        };
        // SAFETY: the header requires `array` to be a valid Arrow array of `schema`, and `out` to
        // have room for one. They may be the same, so `out` is written only after the borrow of
        // `array` has ended.
        unsafe { out.write(consume_array(context, read_schema(schema)?, array.as_mut(), export)?) };
        Ok(())
    })
}

/// Declares that the caller queues all its device work on `table` on `stream`, before it releases
/// the table. The memory is then reused in that stream's order, and the release does not wait for
/// the GPU. The table must come from this library, and a borrowed stream must live until the
/// release. For a table on the host this does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_table_set_consumer_stream(
    table: Option<&ArrowDeviceArray>,
    stream: Option<&gsh_stream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(stream, error, |stream| Ok(required(table, "table")?.set_consumer_stream(stream)?))
}
