//! Exports a table's column as a DLPack tensor.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use gpushuffle::memory::{self, Stream};
use gpushuffle::partition::internal::{RawArray, RawData, raw_columns, table_from_raw};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::TYPES;
use super::abi::{self, Legacy, Tensor, Versioned};
use crate::calls::detached;
use crate::error::{Error, Result};
use crate::table::{Table, TableData};

/// The values of DLPack's `stream` argument that are not stream handles.
const NO_STREAM: isize = -1;
const DEFAULT_STREAM: isize = 1;
const PER_THREAD_STREAM: isize = 2;

/// Keeps an exported table alive. A consumer may delete its tensor while its work is still queued,
/// so dropping this orders the free after that work.
struct ExportedTable {
    table: gpushuffle::Table,
    /// The consumer's stream, if that is the default stream. Any other may be destroyed by then.
    default_stream: Option<Stream>,
}

impl Drop for ExportedTable {
    fn drop(&mut self) {
        let context = self.table.context();
        // A device that fails here has stopped, so it no longer uses the memory either.
        _ = match &self.default_stream {
            Some(stream) => context.stream().wait_for(stream),
            None => context.device().synchronize(),
        };
    }
}

#[pyfunction]
pub fn column_to_dlpack<'py>(
    py: Python<'py>,
    table: &Table,
    index: usize,
    stream: Option<isize>,
    is_versioned: bool,
) -> Result<Bound<'py, PyCapsule>> {
    let field = table.arrow_schema().field(index).clone();
    // DLPack's Python protocol requires a `BufferError`.
    let refuse = |reason: &str| {
        let message = format!("DLPack cannot hold column {:?}, which has {reason}", field.name());
        Error::from(PyBufferError::new_err(message))
    };
    let (code, bits) = type_of(field.data_type())
        .ok_or_else(|| refuse(&format!("the type {}", field.data_type())))?;
    let (data, nulls, owner): (_, _, Box<dyn Send>) = match &table.0 {
        TableData::Host(batch) => {
            let array = batch.column(index).to_data();
            let start = array.buffers()[0].as_ptr() as usize;
            (start + array.offset() * usize::from(bits / 8), array.null_count(), Box::new(array))
        }
        TableData::Gpu(table) => detached(py, || {
            let array = raw_columns(table).swap_remove(index);
            let RawData::Values { address, .. } = array.data else {
                unreachable!("a numeric column is one buffer of values")
            };
            let nulls = null_count(table, &field, array)?;
            let exported = export_on_stream(table, stream.unwrap_or(DEFAULT_STREAM))?;
            Ok((address, nulls, Box::new(exported) as Box<dyn Send>))
        })?,
    };
    if nulls > 0 {
        return Err(refuse("nulls"));
    }
    let (device_type, device_id) = table.gpu().map_or((abi::CPU, 0), |gpu| (abi::CUDA, gpu as i32));
    let (ndim, lanes, shape, strides, byte_offset) = (1, 1, null(), null(), 0);
    let tensor = Tensor {
        data,
        device_type,
        device_id,
        ndim,
        code,
        bits,
        lanes,
        shape,
        strides,
        byte_offset,
    };
    let capsule = if is_versioned { abi::capsule::<Versioned> } else { abi::capsule::<Legacy> };
    Ok(capsule(py, tensor, table.num_rows(), owner)?)
}

/// DLPack's type code and bits. Dates and times are exported as the integers that store them.
fn type_of(data_type: &DataType) -> Option<(u8, u8)> {
    use DataType::*;
    let stored = match data_type {
        Date32 | Time32(_) => &Int32,
        Date64 | Time64(_) | Timestamp(..) | Duration(_) => &Int64,
        other => other,
    };
    TYPES.into_iter().find(|known| known.0 == *stored).map(|(_, code, bits)| (code, bits))
}

fn null_count(table: &gpushuffle::Table, field: &Field, array: RawArray) -> Result<usize> {
    if array.validity.is_none() {
        return Ok(0);
    }
    let (schema, owner) = (Arc::new(Schema::new(vec![field.clone()])), Arc::new(table.clone()));
    // SAFETY: `array` is the column of `table` that `field` describes, so it is valid and ready on
    // the context's stream. `owner` is a clone of `table`, which keeps its memory.
    let column = unsafe { table_from_raw(table.context(), schema, array.len, &[array], owner)? };
    Ok(column.to_device_array()?.array.child(0).null_count())
}

/// Makes the consumer's stream wait until the table is ready.
fn export_on_stream(table: &gpushuffle::Table, stream: isize) -> memory::Result<ExportedTable> {
    let (producer, device) = (table.context().stream(), table.context().device());
    let mut default_stream = None;
    match stream {
        NO_STREAM => {}
        PER_THREAD_STREAM => producer.synchronize()?,
        0 | DEFAULT_STREAM => {
            // SAFETY: null is the default stream, which is never destroyed.
            let default = unsafe { device.borrow_stream(null_mut())? };
            default_stream.insert(default).wait_for(producer)?;
        }
        // SAFETY: the consumer's stream is live during its `__dlpack__` call, and the wrapper is
        // dropped on this line.
        handle => unsafe { device.borrow_stream(handle as _)? }.wait_for(producer)?,
    }
    Ok(ExportedTable { table: table.clone(), default_stream })
}
