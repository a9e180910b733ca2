//! Rows on their way into a shuffler.

use std::sync::atomic::Ordering::Relaxed;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::ffi::{
    ArrowDeviceArray, ArrowDeviceArrayStream, StreamReader, check_schema,
};

use super::shuffler::{Shuffle, gsh_shuffler};
use crate::boundary::{call_on, required, slice};
use crate::error::{Result, gsh_error, gsh_status};
use crate::table::{Rows, matching, taking};

impl Shuffle {
    fn insert_rows(&self, rows: Rows, offsets: Option<&[usize]>) -> Result<()> {
        Ok(match (&rows, offsets) {
            (Rows::OnHost(batch), None) => self.shuffler.insert(batch),
            (Rows::OnDevice(table), None) => self.shuffler.insert(table),
            (Rows::OnHost(batch), Some(offsets)) => self.shuffler.insert_split(batch, offsets),
            (Rows::OnDevice(table), Some(offsets)) => self.shuffler.insert_split(table, offsets),
        }?)
    }

    /// # Safety
    /// The array must be as Arrow says.
    unsafe fn insert_array(
        &self,
        schema: Option<&FFI_ArrowSchema>,
        array: Option<&mut ArrowDeviceArray>,
        offsets: Option<&[usize]>,
    ) -> Result<()> {
        let schema = matching(schema, self.shuffler.schema())?;
        // SAFETY: the caller's promise.
        unsafe { taking(&self.context, schema, array, |rows| self.insert_rows(rows, offsets)) }
    }

    /// # Safety
    /// The stream's arrays must be as Arrow says.
    unsafe fn insert_all(&self, mut reader: StreamReader) -> Result<()> {
        let schema = self.shuffler.schema();
        check_schema(&reader.schema()?, schema)?;
        if self.has_finished_inserting.load(Relaxed) {
            return Err(gpushuffle::Error::InsertAfterFinish.into());
        } else if self.needs_offsets {
            return Err(gsh_error::invalid("a stream has no offsets for GSH_SCHEME_BY_OFFSETS"));
        }
        let mut insert_next = || -> Result<bool> {
            let Some(array) = reader.next_array()? else { return Ok(false) };
            // SAFETY: the caller's promise.
            let rows = unsafe { Rows::import(&self.context, schema.clone(), array.into())? };
            self.insert_rows(rows, None).map(|()| true)
        };
        let mut index = 0u64;
        while insert_next().map_err(|error| error.at(format!("array {index} of the stream")))? {
            index += 1;
        }
        Ok(())
    }
}

/// Takes a table from the host or the device, which may be more than the device can hold. Its
/// schema must have the shuffler's names and types. A failure changes nothing, except that across
/// ranks one after the rows have been checked ends the shuffle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_shuffler_insert(
    shuffler: Option<&gsh_shuffler>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header's contract.
    call_on(shuffler, error, |shuffle| unsafe { shuffle.insert_array(schema, array, None) })
}

/// The same for `GSH_SCHEME_BY_OFFSETS`. `offsets` has the row at which each partition but the
/// first begins.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_shuffler_insert_split(
    shuffler: Option<&gsh_shuffler>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    offsets: *const usize,
    num_offsets: usize,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header's contract.
    call_on(shuffler, error, |shuffle| unsafe {
        shuffle.insert_array(schema, array, Some(slice(offsets, num_offsets, "offsets")?))
    })
}

/// Inserts every table of a stream, and then releases it. On failure the stream is still the
/// caller's. The message then says which array failed: that one has been released, and those
/// before it are in the shuffle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_shuffler_insert_stream(
    shuffler: Option<&gsh_shuffler>,
    stream: Option<&mut FFI_ArrowArrayStream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffle| {
        let stream = required(stream, "stream")?;
        // SAFETY: the header's contract.
        unsafe { shuffle.insert_all(StreamReader::of_host(stream))? };
        *stream = FFI_ArrowArrayStream::empty();
        Ok(())
    })
}

/// The same for a stream of device arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_shuffler_insert_device_stream(
    shuffler: Option<&gsh_shuffler>,
    stream: Option<&mut ArrowDeviceArrayStream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffle| {
        let stream = required(stream, "stream")?;
        // SAFETY: the header's contract.
        unsafe { shuffle.insert_all(StreamReader::of_device(stream))? };
        *stream = ArrowDeviceArrayStream::empty();
        Ok(())
    })
}
