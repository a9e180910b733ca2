//! Packing tables of one schema by one partitioning.

use std::mem::MaybeUninit;
use std::sync::Arc;

use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::Partitioner;
use gpushuffle::partition::ffi::ArrowDeviceArray;

use super::packed::gsh_packed_list;
use super::partitioning::{gsh_partitioning, read_partitioning};
use crate::boundary::{
    Handle, Poisonable, SizedIn, call_on, call_on_into, free, handle, sized_struct, slice,
};
use crate::error::{Result, gsh_error, gsh_status};
use crate::memory::context::gsh_context;
use crate::table::{InputTable, consume_table, read_schema, write_schema};

/// Packs tables of one schema by one partitioning, and unpacks the parts. Thread-safe.
pub struct gsh_partitioner(Poisonable<Arc<Partitioner>>);
handle!(gsh_partitioner, Arc<Partitioner>, "partitioner");

/// The options of a partitioner.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_partitioner_options {
    /// The size of this struct.
    pub struct_size: usize,
    /// Keeps parts small enough to be unpacked in this much device memory, for a rank that has
    /// less.
    pub capacity: usize,
}
sized_struct!(gsh_partitioner_options, first_size = 16);

/// Makes a partitioner. This checks the schema, the partitioning and the context's limits, and
/// loads the kernels. `options` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_partitioner_new(
    context: Option<&gsh_context>,
    schema: Option<&FFI_ArrowSchema>,
    partitioning: SizedIn<gsh_partitioning>,
    options: SizedIn<gsh_partitioner_options>,
    out: Option<&mut *mut gsh_partitioner>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        let (rule, options) = (read_partitioning(partitioning)?, options.read_or_zeros()?);
        let partitioner = Partitioner::new(context, read_schema(schema)?, &rule)?;
        Ok(gsh_partitioner::new(Arc::new(match options.capacity {
            0 => partitioner,
            bytes => partitioner.for_capacity(bytes),
        })))
    })
}

/// The schema of the tables that the partitioner packs and unpacks.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_partitioner_schema(
    partitioner: Option<&gsh_partitioner>,
    out: Option<&mut MaybeUninit<FFI_ArrowSchema>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(partitioner, error, |partitioner| write_schema(partitioner.schema(), out))
}

/// # Safety
/// `array` must be a valid Arrow array of `schema`.
unsafe fn pack(
    partitioner: &Partitioner,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    offsets: Option<&[usize]>,
) -> Result<*mut gsh_packed_list> {
    let (context, expected) = (partitioner.context(), partitioner.schema());
    let pack = |rows: InputTable| Ok(rows.packing(partitioner, offsets)?.finish()?);
    // SAFETY: `array` is a valid Arrow array of `schema`, which this function requires.
    Ok(gsh_packed_list::new(unsafe { consume_table(context, expected, schema, array, pack)? }))
}

/// Takes a table from the host or the device, and partitions and packs it. A large table is packed
/// in slices, so an owner may get several buffers, in row order. An owner with no rows gets none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_partitioner_pack(
    partitioner: Option<&gsh_partitioner>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    out: Option<&mut *mut gsh_packed_list>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `array` to be a valid Arrow array of `schema`.
    call_on_into(partitioner, out, error, |partitioner| unsafe {
        pack(partitioner, schema, array, None)
    })
}

/// Like `gsh_partitioner_pack`, for `GSH_SCHEME_BY_OFFSETS`. `offsets` has the first row of each
/// partition except partition 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_partitioner_pack_split(
    partitioner: Option<&gsh_partitioner>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    offsets: *const usize,
    num_offsets: usize,
    out: Option<&mut *mut gsh_packed_list>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `array` to be a valid Arrow array of `schema`, and `offsets` to
    // point to `num_offsets` numbers.
    call_on_into(partitioner, out, error, |partitioner| unsafe {
        pack(partitioner, schema, array, Some(slice(offsets, num_offsets, "offsets")?))
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_partitioner_free(partitioner: Option<Box<gsh_partitioner>>) {
    free(partitioner);
}
