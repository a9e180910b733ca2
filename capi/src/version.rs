//! The version of the header and of the library.

use std::ffi::c_char;

/// The header's major version.
pub const GSH_VERSION_MAJOR: u32 = 0;
/// The header's minor version.
pub const GSH_VERSION_MINOR: u32 = 1;
/// The header's patch version.
pub const GSH_VERSION_PATCH: u32 = 0;
/// The header's version as one number, to compare with `gsh_version_number`.
pub const GSH_VERSION_NUMBER: u32 =
    GSH_VERSION_MAJOR * 1_000_000 + GSH_VERSION_MINOR * 1000 + GSH_VERSION_PATCH;

/// The library's version, like "0.1.0". The string is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The `GSH_VERSION_NUMBER` that the library was built with.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_version_number() -> u32 {
    GSH_VERSION_NUMBER
}
