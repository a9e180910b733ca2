//! Imports DLPack tensors as the columns of a table.

use std::panic::RefUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::{RecordBatch, make_array};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::{Field, Schema};
use gpushuffle::memory::Stream;
use gpushuffle::partition::internal::{RawArray, RawData, table_from_raw};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::TYPES;
use super::abi::{self, Legacy, Owned, Tensor, Versioned};
use crate::context::{Context, gpu_of};
use crate::error::{Error, Result};
use crate::table::Table;

type Owner = Box<dyn Send + Sync + RefUnwindSafe>;

struct Column {
    field: Field,
    address: usize,
    len: usize,
    width: usize,
    is_on_host: bool,
    owner: Owner,
}

/// Keeps imported tensors alive. A producer may reuse a deleted tensor's memory at once, so
/// dropping this first waits for the context's stream.
struct ImportedTensors {
    stream: Stream,
    _columns: Vec<Column>,
}

impl Drop for ImportedTensors {
    fn drop(&mut self) {
        // A stream that fails here has stopped, so it no longer uses the memory either.
        _ = self.stream.synchronize();
    }
}

/// Capsules of GPU tensors must have been made for the context's stream.
#[pyfunction]
pub fn table_from_dlpack(
    context: &Context,
    capsules: Vec<(String, Bound<'_, PyCapsule>)>,
) -> Result<Table> {
    let columns = capsules.iter().map(|(name, capsule)| {
        Column::take(&context.0, name, capsule)
            .map_err(|reason| Error::invalid(format!("column {name:?} {reason}")))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let first = columns.first().ok_or_else(|| Error::invalid("a table needs a column"))?;
    let (rows, is_on_host) = (first.len, first.is_on_host);
    if let Some(other) = columns.iter().find(|c| (c.len, c.is_on_host) != (rows, is_on_host)) {
        let what = if other.len == rows { "device" } else { "length" };
        let (first, other) = (first.field.name(), other.field.name());
        return Err(Error::invalid(format!("columns {first:?} and {other:?} differ in {what}")));
    }
    let schema = Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|c| c.field.clone()))));
    if is_on_host {
        let arrays = columns.into_iter().map(|column| column.into_array().map(make_array));
        return Ok(RecordBatch::try_new(schema, arrays.collect::<Result<_>>()?)?.into());
    }
    let arrays = Vec::from_iter(columns.iter().map(|&Column { address, len, width, .. }| {
        RawArray { len, validity: None, data: RawData::Values { address, width } }
    }));
    let owner = Arc::new(ImportedTensors { stream: context.0.stream().clone(), _columns: columns });
    // SAFETY: `Column::take` has checked that each array is aligned, contiguous numbers. The
    // producers made them ready on the context's stream, and `owner` keeps them.
    Table::of(unsafe { table_from_raw(&context.0, schema, rows, &arrays, owner)? })
}

impl Column {
    /// An error is the rest of a sentence that begins with the column's name.
    fn take(
        context: &gpushuffle::Context,
        name: &str,
        capsule: &Bound<'_, PyCapsule>,
    ) -> Result<Self, String> {
        let (tensor, owner): (Tensor, Owner) = match Owned::<Versioned>::take(capsule) {
            Some((tensor, owned)) => (tensor, Box::new(owned)),
            None => {
                let (tensor, owned) =
                    Owned::<Legacy>::take(capsule).ok_or("is not a DLPack tensor")?;
                (tensor, Box::new(owned))
            }
        };
        let Tensor { ndim, code, bits, lanes, device_id, .. } = tensor;
        if ndim != 1 {
            return Err(format!("has {ndim} dimensions, and must have one"));
        }
        let known = TYPES.into_iter().find(|known| (known.1, known.2, 1) == (code, bits, lanes));
        let (data_type, ..) = known.ok_or("must be of integers or IEEE floats")?;
        // SAFETY: `ndim` is 1, so by DLPack `shape` has one entry, and `strides` has one or is
        // null. `owner` keeps both.
        let (len, stride) = unsafe { (*tensor.shape as usize, tensor.strides.as_ref().copied()) };
        let (address, width) = (tensor.data + tensor.byte_offset as usize, usize::from(bits / 8));
        if len > 1 && stride.is_some_and(|stride| stride != 1) || !address.is_multiple_of(width) {
            return Err("must be contiguous and aligned".into());
        }
        let is_on_host = match (tensor.device_type, gpu_of(context)) {
            (abi::CPU | abi::CUDA_HOST, _) => true,
            (abi::CUDA, Some(gpu)) if gpu == device_id as usize => false,
            (abi::CUDA_MANAGED, Some(_)) => false,
            _ => return Err(format!("is on a device other than {}", context.device())),
        };
        let field = Field::new(name, data_type, false);
        Ok(Column { field, address, len, width, is_on_host, owner })
    }

    fn into_array(self) -> Result<ArrayData> {
        let Some(start) = NonNull::new(self.address as *mut u8).filter(|_| self.len > 0) else {
            return Ok(ArrayData::new_empty(self.field.data_type()));
        };
        let (bytes, owner) = (self.len * self.width, Arc::new(self.owner));
        // SAFETY: `start` points to `len` contiguous values in host memory, which `owner` keeps.
        let values = unsafe { Buffer::from_custom_allocation(start, bytes, owner) };
        let builder = ArrayData::builder(self.field.data_type().clone());
        Ok(builder.len(self.len).add_buffer(values).build()?)
    }
}
