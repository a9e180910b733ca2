//! Reads a schema that another library has made.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use arrow_schema::ffi::FFI_ArrowSchema;
use arrow_schema::{Schema, SchemaRef};

use crate::layout::Layout;
use crate::{Error, Result};

/// This is deeper than a layout allows, so it serves only to stop a cycle of pointers.
const MAX_DEPTH: usize = 128;

/// The C struct `ArrowSchema`. arrow-rs keeps its fields private, and its accessors may panic.
#[repr(C)]
struct CSchema {
    format: *const c_char,
    name: *const c_char,
    metadata: *const c_char,
    flags: i64,
    n_children: i64,
    children: *const *const CSchema,
    dictionary: *const CSchema,
    release: *const c_void,
    private_data: *mut c_void,
}

/// Imports the schema of a table. One that is released or malformed is an error, where arrow-rs may
/// panic.
pub fn import_schema(schema: &FFI_ArrowSchema) -> Result<SchemaRef> {
    let invalid = |reason: String| Error::InvalidSchema { reason };
    // SAFETY: both types are `repr(C)` declarations of `ArrowSchema`. An `FFI_ArrowSchema` has
    // valid pointers unless it is released, since only unsafe code can fill one in by hand.
    let format = unsafe { check(std::ptr::from_ref(schema).cast(), 0) }.map_err(invalid)?;
    if format != "+s" {
        return Err(invalid(format!("a table has the format \"+s\" of a struct, not {format:?}")));
    }
    Schema::try_from(schema).map(Arc::new).map_err(|error| invalid(error.to_string()))
}

/// Checks that arrays of the schema `found` can be imported as `wanted`, by the rules for
/// [`Rows`](crate::Rows).
pub fn check_schema(found: &SchemaRef, wanted: &SchemaRef) -> Result<()> {
    if found.fields() == wanted.fields() {
        return Ok(());
    }
    Layout::new(wanted.clone())?.check_columns(found, |_| false)
}

/// Checks a schema and its children, and returns its format string.
///
/// # Safety
/// `schema` and each pointer below it must be null, or valid for `'a` under Arrow's C Data
/// Interface.
unsafe fn check<'a>(schema: *const CSchema, depth: usize) -> Result<&'a str, String> {
    // SAFETY: the caller guarantees that `schema` is null or live for `'a`.
    let schema = unsafe { schema.as_ref() }.ok_or("a child is null")?;
    if schema.release.is_null() {
        return Err("it has been released".into());
    } else if depth > MAX_DEPTH {
        return Err(format!("it is nested more than {MAX_DEPTH} deep"));
    }
    let text = |text: *const c_char| {
        // SAFETY: `text` is the name or format of a schema that is not released, so unless it is
        // null it is a C string.
        let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
        text.map(|text| text.to_str().map_err(|_| format!("{text:?} is not UTF-8"))).transpose()
    };
    let name = text(schema.name)?.unwrap_or_default();
    let format = text(schema.format)?.ok_or_else(|| format!("{name:?} has no format"))?;
    // SAFETY: the schema is not released, so its metadata is null or in Arrow's encoding.
    unsafe { check_metadata(schema.metadata) }
        .map_err(|what| format!("the metadata of {name:?} has {what}"))?;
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
    // SAFETY: `children` was checked not to be null, so it has `n_children` entries.
    let children = (0..count as usize).map(|index| unsafe { *schema.children.add(index) });
    for child in children.chain(Some(schema.dictionary).filter(|values| !values.is_null())) {
        // SAFETY: a live schema's children and dictionary are null or live schemas with valid
        // pointers.
        unsafe { check(child, depth + 1)? };
    }
    Ok(format)
}

/// Checks that metadata is UTF-8. Arrow allows any bytes there, but arrow-rs holds only text.
///
/// # Safety
/// `metadata` must be null, or in Arrow's encoding: a count of pairs, and then each key and value
/// after its length.
unsafe fn check_metadata(metadata: *const c_char) -> Result<(), String> {
    let at = Cell::new(metadata.cast::<u8>());
    // SAFETY: the loop below takes exactly the count, the lengths and the bytes that they announce,
    // which the caller guarantees are there, and takes nothing from a null pointer.
    let take =
        |len: usize| unsafe { std::slice::from_raw_parts(at.replace(at.get().add(len)), len) };
    let length = || {
        let length = i32::from_ne_bytes(take(4).try_into().expect("they are four"));
        usize::try_from(length).map_err(|_| format!("the length {length}"))
    };
    for _ in 0..if metadata.is_null() { 0 } else { length()? } {
        let (key, value) = (take(length()?), take(length()?));
        if str::from_utf8(key).and(str::from_utf8(value)).is_err() {
            let key = String::from_utf8_lossy(key);
            return Err(format!("bytes that are not UTF-8 under {key:?}: drop or encode them"));
        }
    }
    Ok(())
}
