//! The C interface. `include/gpushuffle.h` is generated from this crate, doc comments included.
//!
//! `header/conventions.h` and each function's doc comment state what a C caller must guarantee.
//! Together they are "the header" in `SAFETY` comments, and stand for the exported functions'
//! `# Safety` sections. Pointers arrive in these forms:
//!
//! | Pointer to | Rust type |
//! |---|---|
//! | A handle or a value of fixed size | `Option<&T>`, `Option<&mut T>` or `Option<Box<T>>` |
//! | A struct that begins with `struct_size` | `SizedIn<T>` or `SizedOut<T>` |
//! | A C string | `StringIn` |
//! | An array whose length is another argument | A raw pointer, read in an `unsafe` block |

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
