//! Reads a schema that another library has made.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use arrow_schema::ffi::FFI_ArrowSchema;
use arrow_schema::{Schema, SchemaRef};

use crate::layout::Layout;
use crate::{Error, Result};

/// More than a layout allows, so that this only stops a cycle.
const MAX_DEPTH: usize = 128;

/// `ArrowSchema`, whose fields arrow-rs keeps private, and reads only by calls that may panic.
#[repr(C)]
struct RawSchema {
    format: *const c_char,
    name: *const c_char,
    metadata: *const c_char,
    flags: i64,
    n_children: i64,
    children: *const *const RawSchema,
    dictionary: *const RawSchema,
    release: *const c_void,
    private_data: *mut c_void,
}

/// The schema of a table. One that is released or malformed is an error, where arrow-rs may panic.
pub fn import_schema(schema: &FFI_ArrowSchema) -> Result<SchemaRef> {
    let invalid = |reason: String| Error::InvalidSchema { reason };
    // SAFETY: both are the same C struct, and whoever made it vouched for its pointers.
    let format = unsafe { check(std::ptr::from_ref(schema).cast(), 0) }.map_err(invalid)?;
    if format != "+s" {
        return Err(invalid(format!("a table has the format \"+s\" of a struct, not {format:?}")));
    }
    Schema::try_from(schema).map(Arc::new).map_err(|error| invalid(error.to_string()))
}

/// Checks that the arrays of `found` can be imported as `wanted`: they have its names and types.
/// Whether columns are nullable matters only where an array holds nulls.
pub fn check_schema(found: &SchemaRef, wanted: &SchemaRef) -> Result<()> {
    if found.fields() == wanted.fields() {
        return Ok(());
    }
    Layout::new(wanted.clone())?.check_columns(found, |_| false)
}

/// Returns the format.
///
/// # Safety
/// Each pointer in the tree must be null, or as Arrow says for `'a`.
unsafe fn check<'a>(schema: *const RawSchema, depth: usize) -> Result<&'a str, String> {
    // SAFETY: the caller's promise.
    let schema = unsafe { schema.as_ref() }.ok_or("a child is null")?;
    if schema.release.is_null() {
        return Err("it has been released".into());
    } else if depth > MAX_DEPTH {
        return Err(format!("it is nested more than {MAX_DEPTH} deep"));
    }
    let text = |text: *const c_char| {
        // SAFETY: as above.
        let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
        text.map(|text| text.to_str().map_err(|_| format!("{text:?} is not UTF-8"))).transpose()
    };
    let name = text(schema.name)?.unwrap_or_default();
    let format = text(schema.format)?.ok_or_else(|| format!("{name:?} has no format"))?;
    let count = schema.n_children;
    let has_right_count = match format.split(':').next() {
        Some("+s" | "+ud" | "+us") => count >= 0,
        Some("+r") => count == 2,
        _ => count == i64::from(format.starts_with('+')),
    };
    if !has_right_count {
        return Err(format!("{name:?} of the format {format:?} cannot have {count} children"));
    } else if count > 0 && schema.children.is_null() {
        return Err(format!("the children of {name:?} are null"));
    }
    // SAFETY: as above.
    let children = (0..count as usize).map(|index| unsafe { *schema.children.add(index) });
    for child in children.chain(Some(schema.dictionary).filter(|values| !values.is_null())) {
        // SAFETY: as above.
        unsafe { check(child, depth + 1)? };
    }
    Ok(format)
}
