//! Imports and exports numeric columns by DLPack, without a copy.

mod abi;
mod export;
mod import;

use arrow_schema::DataType::{self, *};

pub use self::export::column_to_dlpack;
pub use self::import::table_from_dlpack;

/// The types that both Arrow and DLPack have, with DLPack's type code and width in bits.
const TYPES: [(DataType, u8, u8); 11] = [
    (Int8, 0, 8),
    (Int16, 0, 16),
    (Int32, 0, 32),
    (Int64, 0, 64),
    (UInt8, 1, 8),
    (UInt16, 1, 16),
    (UInt32, 1, 32),
    (UInt64, 1, 64),
    (Float16, 2, 16),
    (Float32, 2, 32),
    (Float64, 2, 64),
];
