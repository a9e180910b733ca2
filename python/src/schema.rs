//! A schema, and the capsules of Arrow's PyCapsule protocols.

use std::ffi::CStr;

use arrow_schema::SchemaRef;
use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::ffi::import_schema;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::{Error, Result};

pub const SCHEMA: &CStr = c"arrow_schema";
pub const ARRAY: &CStr = c"arrow_array";
pub const DEVICE_ARRAY: &CStr = c"arrow_device_array";
pub const STREAM: &CStr = c"arrow_array_stream";
pub const DEVICE_STREAM: &CStr = c"arrow_device_array_stream";

#[pyclass(frozen)]
pub struct Schema(pub SchemaRef);

#[pymethods]
impl Schema {
    #[new]
    pub fn new(capsule: &Bound<'_, PyAny>) -> Result<Self> {
        // SAFETY: the protocol gives this name to that struct.
        Ok(Schema(import_schema(&unsafe { take(capsule, SCHEMA, FFI_ArrowSchema::empty())? })?))
    }

    #[getter]
    fn names(&self) -> Vec<String> {
        self.0.fields().iter().map(|field| field.name().clone()).collect()
    }

    pub fn capsule<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyCapsule>> {
        Ok(PyCapsule::new_with_value(py, FFI_ArrowSchema::try_from(&*self.0)?, SCHEMA)?)
    }
}

/// Moves a struct out of its capsule, and leaves a released one.
///
/// # Safety
/// A capsule of that name must hold a `T`.
pub unsafe fn take<T>(capsule: &Bound<'_, PyAny>, name: &CStr, released: T) -> Result<T> {
    let pointer = capsule.cast::<PyCapsule>().ok().and_then(|c| c.pointer_checked(Some(name)).ok());
    let refuse = || Error::invalid(format!("{capsule} is not a capsule named {name:?}"));
    // SAFETY: the caller's promise, and the GIL keeps other consumers out.
    Ok(unsafe { pointer.ok_or_else(refuse)?.cast::<T>().replace(released) })
}
