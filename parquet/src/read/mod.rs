//! From Parquet's bytes to tables.
//!
//! A [`Decoder`] plans by page headers, loads many pages at once, measures them, and then writes
//! their values into one allocation. Columns that the kernels do not read go to the Parquet crate.

mod assemble;
mod checked_pages;
mod decoder;
mod essentials;
mod estimate;
mod fallback;
mod file;
mod footer;
mod headers;
mod int96;
mod load;
mod mapping;
mod measure;
mod plan;
mod reader;
mod row_sizes;
mod shared;
mod types;
mod windows;

pub use self::decoder::{Batch, Decoder, ReadLimits, repeat};
pub use self::estimate::{DictionarySizes, RowGroupSize};
pub use self::file::{ParquetFile, Survey, Surveys, has_distant_int96};
pub use self::int96::Int96Needs;
pub use self::plan::{ColumnSource, RowRange};
pub use self::reader::{ReadOptions, Reader};
pub use self::windows::FooterWindow;
