//! Structs that begin with `struct_size`, so that they can grow.

use super::required;
use crate::error::{Result, gsh_error};

/// No version of a struct will be this large, so such a size was never set.
const MAX_SIZE: usize = 4096;
const SIZE_FIELD: usize = size_of::<usize>();

/// # Safety
/// The type must begin with a `usize`, have no padding, and be valid when its bytes are zero.
pub(crate) unsafe trait SizedStruct: Copy {
    const NAME: &str;
    /// Its size in the first release that had it. This never changes.
    const FIRST_SIZE: usize;

    fn zeroed() -> Self {
        // SAFETY: the implementer's promise.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! sized_struct {
    ($name:ident, first_size = $size:literal) => {
        const _: () = assert!(std::mem::offset_of!($name, struct_size) == 0);
        const _: () = assert!(size_of::<$name>() >= $size);

        // SAFETY: the fields are numbers and nullable pointers, and a test compiles the header
        // with `-Wpadded`.
        unsafe impl $crate::boundary::SizedStruct for $name {
            const NAME: &str = stringify!($name);
            const FIRST_SIZE: usize = $size;
        }
    };
}
pub(crate) use sized_struct;

/// # Safety
/// `given` must point to at least its first field.
unsafe fn stated_size<T: SizedStruct>(given: *const T) -> Result<usize> {
    // SAFETY: the caller's promise.
    let size = unsafe { given.cast::<usize>().read() };
    if (T::FIRST_SIZE..=MAX_SIZE).contains(&size) && size.is_multiple_of(SIZE_FIELD) {
        return Ok(size);
    }
    let name = T::NAME;
    Err(gsh_error::invalid(format!(
        "struct_size is {size}, which no version of {name} has: set it to sizeof({name})"
    )))
}

/// The caller's struct, with zeros for the fields that it lacks. Null is all zeros.
///
/// # Safety
/// `given` must be null, or have as many bytes as it says.
pub(crate) unsafe fn read_sized<T: SizedStruct>(given: *const T) -> Result<T> {
    let mut value = T::zeroed();
    if given.is_null() {
        return Ok(value);
    }
    // SAFETY: the caller's promise.
    let bytes = unsafe { std::slice::from_raw_parts(given.cast::<u8>(), stated_size(given)?) };
    let (known, unknown) = bytes.split_at(bytes.len().min(size_of::<T>()));
    if unknown.iter().any(|&byte| byte != 0) {
        return Err(gsh_error::invalid(format!(
            "this {} sets a field past its first {} bytes, which gpushuffle {} does not know",
            T::NAME,
            known.len(),
            env!("CARGO_PKG_VERSION")
        )));
    }
    // SAFETY: the bytes fit, and are the leading fields of the same struct.
    unsafe { (&raw mut value).cast::<u8>().copy_from_nonoverlapping(known.as_ptr(), known.len()) };
    Ok(value)
}

/// Writes the fields that the caller's struct has, and zeros for those that we lack.
///
/// # Safety
/// As for [`read_sized`].
pub(super) unsafe fn write_sized<T: SizedStruct>(
    out: *mut T,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    required((!out.is_null()).then_some(()), "out")?;
    // SAFETY: the caller's promise.
    let size = unsafe { stated_size(out)? };
    let (value, out) = (make()?, out.cast::<u8>());
    // SAFETY: both ranges lie within the stated size, and the second within `value`.
    unsafe {
        out.add(SIZE_FIELD).write_bytes(0, size - SIZE_FIELD);
        let fields = (&raw const value).cast::<u8>().add(SIZE_FIELD);
        out.add(SIZE_FIELD).copy_from_nonoverlapping(fields, size.min(size_of::<T>()) - SIZE_FIELD);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Grown {
        struct_size: usize,
        old: usize,
        new: usize,
    }
    sized_struct!(Grown, first_size = 16);

    #[test]
    fn a_caller_from_before_a_field_neither_gives_nor_gets_it() {
        let mut older = [16usize, 1, 99];
        // SAFETY: the array has more than the 16 bytes that it states.
        let read = unsafe { read_sized(older.as_ptr().cast::<Grown>()) }.unwrap();
        assert_eq!((read.old, read.new), (1, 0));
        let value = Grown { struct_size: 0, old: 2, new: 3 };
        // SAFETY: as above.
        unsafe { write_sized(older.as_mut_ptr().cast(), || Ok(value)) }.unwrap();
        assert_eq!(older, [16, 2, 99]);
    }
}
