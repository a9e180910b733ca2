//! Reads Parquet into tables.
//!
//! A [`Decoder`] plans from page headers, loads many pages at once, measures them, and then decodes
//! their values into one allocation. Columns that the kernels cannot read fall back to the
//! `parquet` crate.

mod assemble;
mod checked_file;
mod decoder;
mod estimate;
mod fallback;
mod file;
mod footer;
mod headers;
mod int96;
mod lazy_list;
mod load;
mod mapping;
mod measure;
mod plan;
mod reader;
mod row_sizes;
mod strip_footer;
mod types;
mod windows;

pub use self::decoder::{Batch, Decoder, ReadLimits, repeat};
pub use self::estimate::{DictionarySizes, RowGroupSize};
pub use self::file::{ParquetFile, Survey, Surveys, has_distant_int96};
pub use self::int96::Int96Needs;
pub use self::plan::{ColumnSource, RowRange};
pub use self::reader::{ReadOptions, Reader};
pub use self::windows::FooterWindow;
