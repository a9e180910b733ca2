//! Extracts a shuffler's partition as an Arrow stream.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::sync::Arc;

use arrow_array::RecordBatchIterator;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_schema::ArrowError;
use gpushuffle::partition::ffi::{ArrowDeviceArrayStream, DeviceType};
use gpushuffle::{PartitionId, TableForm};

use super::shuffler::{ShufflerState, gsh_shuffler};
use crate::boundary::{call_on, catch, required};
use crate::error::{GSH_INVALID_ARGUMENT, GSH_OUT_OF_MEMORY, Result, gsh_error, gsh_status};

/// A stream of a partition's pieces on the host, each as `gsh_shuffler_extract_piece` gives it. It
/// keeps the shuffler alive. `ENOMEM` loses no rows, and `get_next` may be called again.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_extract_stream(
    shuffler: Option<&gsh_shuffler>,
    partition: u32,
    max_bytes: usize,
    out: Option<&mut MaybeUninit<FFI_ArrowArrayStream>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffle| {
        let out = required(out, "out")?;
        let pieces = pieces(shuffle, partition, max_bytes)?;
        let batches = pieces.map(|piece| piece.map_err(arrow_error));
        let reader = RecordBatchIterator::new(batches, shuffle.shuffler.schema().clone());
        out.write(FFI_ArrowArrayStream::new(Box::new(reader)));
        Ok(())
    })
}

/// Like `gsh_shuffler_extract_stream`, with the pieces on the device.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_extract_device_stream(
    shuffler: Option<&gsh_shuffler>,
    partition: u32,
    max_bytes: usize,
    out: Option<&mut MaybeUninit<ArrowDeviceArrayStream>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffle| {
        let out = required(out, "out")?;
        let pieces = pieces(shuffle, partition, max_bytes)?;
        let (device, schema) = (shuffle.context.device(), shuffle.shuffler.schema().clone());
        out.write(ArrowDeviceArrayStream::new(DeviceType::of(device), schema, pieces));
        Ok(())
    })
}

/// Iterates over a partition's pieces. After an error, the next item retries the same piece.
fn pieces<T: TableForm>(
    shuffle: &Arc<ShufflerState>,
    partition: u32,
    max_bytes: usize,
) -> Result<impl Iterator<Item = io::Result<T>> + use<T>> {
    let (shuffle, id) = (shuffle.clone(), PartitionId(partition));
    // Refuses another rank's partition now, while the error can still be a status.
    shuffle.shuffler.size(id)?;
    let mut is_poisoned = false;
    Ok(std::iter::from_fn(move || {
        let piece = match is_poisoned {
            true => Err(gsh_error::internal("an earlier call on the stream panicked: release it")),
            false => catch(|| Ok(shuffle.shuffler.extract_piece(id, max_bytes)?)),
        };
        is_poisoned = piece.is_err();
        piece.flatten().map_err(io_error).transpose()
    }))
}

fn io_error(error: gsh_error) -> io::Error {
    let kind = match error.status {
        GSH_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        GSH_INVALID_ARGUMENT => ErrorKind::InvalidInput,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, error.message.to_string_lossy())
}

/// Picks the variant that arrow-rs turns into the same `errno` value as a device stream returns.
fn arrow_error(error: io::Error) -> ArrowError {
    match error.kind() {
        ErrorKind::OutOfMemory => ArrowError::MemoryError(error.to_string()),
        ErrorKind::InvalidInput => ArrowError::InvalidArgumentError(error.to_string()),
        _ => error.into(),
    }
}
