//! Gives a table's column to another library.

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
use crate::table::{Place, Table};

/// The protocol's numbers for streams that are not handles.
const NO_STREAM: isize = -1;
const DEFAULT_STREAM: isize = 1;
const PER_THREAD_STREAM: isize = 2;

/// A consumer lets go while its work is still queued, so the free must come after that work.
struct Lent {
    table: gpushuffle::Table,
    /// The consumer's, if it is the one that cannot have been destroyed since.
    default_stream: Option<Stream>,
}

impl Drop for Lent {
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
    // The protocol asks for this exception.
    let refuse = |reason: &str| {
        let message = format!("DLPack cannot hold column {:?}, which has {reason}", field.name());
        Error::from(PyBufferError::new_err(message))
    };
    let (code, bits) = type_of(field.data_type())
        .ok_or_else(|| refuse(&format!("the type {}", field.data_type())))?;
    let (data, nulls, owner): (_, _, Box<dyn Send>) = match &table.0 {
        Place::Host(batch) => {
            let array = batch.column(index).to_data();
            let start = array.buffers()[0].as_ptr() as usize;
            (start + array.offset() * usize::from(bits / 8), array.null_count(), Box::new(array))
        }
        Place::Gpu(table) => detached(py, || {
            let array = raw_columns(&table).swap_remove(index);
            let RawData::Values { address, .. } = array.data else {
                unreachable!("it has numbers")
            };
            let nulls = null_count(table, &field, array)?;
            let lent = lend(table, stream.unwrap_or(DEFAULT_STREAM))?;
            Ok((address, nulls, Box::new(lent) as Box<dyn Send>))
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

/// Dates and times go as the integers that they are stored as.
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
    // SAFETY: the array is the owner's own.
    let column = unsafe { table_from_raw(table.context(), schema, array.len, &[array], owner)? };
    Ok(column.to_device_array()?.array.child(0).null_count())
}

/// Makes the consumer's stream wait until the table is ready.
fn lend(table: &gpushuffle::Table, stream: isize) -> memory::Result<Lent> {
    let (own, device) = (table.context().stream(), table.context().device());
    let mut default_stream = None;
    match stream {
        NO_STREAM => {}
        PER_THREAD_STREAM => own.synchronize()?,
        0 | DEFAULT_STREAM => {
            // SAFETY: the default stream always lives.
            default_stream.insert(unsafe { device.borrow_stream(null_mut())? }).wait_for(own)?;
        }
        // SAFETY: the consumer's stream lives during its call.
        handle => unsafe { device.borrow_stream(handle as _)? }.wait_for(own)?,
    }
    Ok(Lent { table: table.clone(), default_stream })
}
