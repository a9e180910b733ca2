//! Inserts tables and Arrow streams into a shuffler.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::ffi::{
    ArrowDeviceArray, ArrowDeviceArrayStream, StreamReader, check_schema,
};

use super::shuffler::{ShufflerState, gsh_shuffler};
use crate::boundary::{call_on, required, slice};
use crate::error::{Result, gsh_error, gsh_status};
use crate::table::{InputTable, consume_array, consume_table};

impl ShufflerState {
    fn insert_rows(&self, rows: InputTable, offsets: Option<&[usize]>) -> Result<()> {
        Ok(match offsets {
            None => self.shuffler.insert(rows.rows()),
            Some(offsets) => self.shuffler.insert_split(rows.rows(), offsets),
        }?)
    }

    /// # Safety
    /// `array` must be a valid Arrow array of `schema`.
    unsafe fn insert_array(
        &self,
        schema: Option<&FFI_ArrowSchema>,
        array: Option<&mut ArrowDeviceArray>,
        offsets: Option<&[usize]>,
    ) -> Result<()> {
        let insert = |rows| self.insert_rows(rows, offsets);
        // SAFETY: `array` is a valid Arrow array of `schema`, which this function requires.
        unsafe { consume_table(&self.context, self.shuffler.schema(), schema, array, insert) }
    }

    /// Inserts the stream's arrays. If one fails, it is left in `current`.
    ///
    /// # Safety
    /// The stream must give valid Arrow arrays of its schema.
    unsafe fn insert_all(
        &self,
        mut reader: StreamReader,
        current: &mut ArrowDeviceArray,
    ) -> Result<()> {
        let schema = self.shuffler.schema();
        check_schema(&reader.schema()?, schema)?;
        if self.has_finished_inserting.load(Relaxed) {
            return Err(gpushuffle::Error::InsertAfterFinish.into());
        } else if self.needs_offsets {
            return Err(gsh_error::invalid("a stream has no offsets for GSH_SCHEME_BY_OFFSETS"));
        }
        for index in 0u64.. {
            let locate = |error: gsh_error| error.at(format!("array {index} of the stream"));
            let next = reader.next_array().map_err(|error| locate(error.into()))?;
            let Some(array) = next else { break };
            *current = array;
            let insert = |rows| self.insert_rows(rows, None);
            // SAFETY: the stream gives valid arrays of its schema, which matches the shuffler's.
            unsafe { consume_array(&self.context, schema.clone(), Some(current), insert) }
                .map_err(locate)?;
        }
        Ok(())
    }
}

/// Gives `insert` a slot for the array that it is inserting. The slot is `refused` if the caller
/// passed that, so an array that fails ends up there.
fn with_array_slot(
    refused: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    insert: impl FnOnce(&mut ArrowDeviceArray) -> gsh_status,
) -> gsh_status {
    match refused {
        Some(refused) => insert(refused.write(ArrowDeviceArray::empty())),
        None => insert(&mut ArrowDeviceArray::empty()),
    }
}

/// Takes a table from the host or the device. It may be larger than the device's memory. Its schema
/// must have the shuffler's names and types. A failure changes nothing, with one exception: across
/// ranks, a failure after the table has passed its checks ends the shuffle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_shuffler_insert(
    shuffler: Option<&gsh_shuffler>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `array` to be a valid Arrow array of `schema`.
    call_on(shuffler, error, |shuffle| unsafe { shuffle.insert_array(schema, array, None) })
}

/// Like `gsh_shuffler_insert`, for `GSH_SCHEME_BY_OFFSETS`. `offsets` has the first row of each
/// partition except partition 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_shuffler_insert_split(
    shuffler: Option<&gsh_shuffler>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    offsets: *const usize,
    num_offsets: usize,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `array` to be a valid Arrow array of `schema`, and `offsets` to
    // point to `num_offsets` numbers.
    call_on(shuffler, error, |shuffle| unsafe {
        shuffle.insert_array(schema, array, Some(slice(offsets, num_offsets, "offsets")?))
    })
}

/// Inserts every table of a stream, and then releases the stream. On failure, the earlier tables
/// stay in the shuffle and the stream is still the caller's. Unless `refused` is null it is always
/// set: to the array that was read but not inserted, which the caller then owns, or to a released
/// array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_shuffler_insert_stream(
    shuffler: Option<&gsh_shuffler>,
    stream: Option<&mut FFI_ArrowArrayStream>,
    refused: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    with_array_slot(refused, |current| {
        call_on(shuffler, error, |shuffle| {
            let stream = required(stream, "stream")?;
            // SAFETY: the header requires `stream` to give valid Arrow arrays of its schema.
            unsafe { shuffle.insert_all(StreamReader::of_host(stream), current)? };
            *stream = FFI_ArrowArrayStream::empty();
            Ok(())
        })
    })
}

/// Like `gsh_shuffler_insert_stream`, for a stream of device arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_shuffler_insert_device_stream(
    shuffler: Option<&gsh_shuffler>,
    stream: Option<&mut ArrowDeviceArrayStream>,
    refused: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    with_array_slot(refused, |current| {
        call_on(shuffler, error, |shuffle| {
            let stream = required(stream, "stream")?;
            // SAFETY: the header requires `stream` to give valid Arrow arrays of its schema.
            unsafe { shuffle.insert_all(StreamReader::of_device(stream), current)? };
            *stream = ArrowDeviceArrayStream::empty();
            Ok(())
        })
    })
}
