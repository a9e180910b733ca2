//! The C interface. `include/gpushuffle.h` is generated from this crate, doc comments included.
//!
//! Pointers that may be null and have a fixed size arrive as `Option`s of references. The others
//! are raw, and become references only in `boundary`. What a C caller must promise of its pointers
//! is stated once, in `conventions.h`, and is "the header's contract" in the comments here.

#![allow(non_camel_case_types, clippy::missing_safety_doc, clippy::too_many_arguments)]

mod boundary;
mod operator;

pub mod error;
pub mod version;
pub mod logging;
pub mod bytes;
pub mod memory;
pub mod table;
pub mod partition;
pub mod comm;
pub mod shuffle;
pub mod ops;
