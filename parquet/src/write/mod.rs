//! Writes tables as Parquet.
//!
//! An [`Encoder`] turns many tables into [`RowGroup`]s at once. Each phase runs on all their pages:
//! levels and bounds, dictionaries, page encoding, and compression. A [`FileWriter`] appends row
//! groups to a file, and ends it with the page index and the footer.

mod bounds;
mod chunks;
mod compress;
pub(crate) mod dictionary;
mod encoder;
mod file;
mod footer;
mod leaves;
mod metadata;
mod page;
mod schema;
mod writer;

pub use self::encoder::{Encoder, Joiner};
pub use self::file::FileWriter;
pub use self::page::RowGroup;
pub use self::schema::Columns;
pub use self::writer::{WriteOptions, Writer};
