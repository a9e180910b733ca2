//! Scans INT96 timestamps, to choose a 64-bit time unit that holds them.

use std::sync::Arc;

use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{Int96, Int96Type};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::checked_file::CheckedFile;

/// The range and the precision that a column's INT96 timestamps need.
#[derive(Clone, Copy, Default)]
pub struct Int96Needs {
    /// Some lie outside the years 1677 to 2262.
    pub range: bool,
    /// Some are not whole microseconds.
    pub nanoseconds: bool,
}

impl Int96Needs {
    pub(super) fn add(
        &mut self,
        file: &Arc<CheckedFile>,
        chunk: &ColumnChunkMetaData,
        rows: usize,
    ) -> Result<()> {
        let pages = SerializedPageReader::new(file.clone(), chunk, rows, None)?;
        let mut reader =
            ColumnReaderImpl::<Int96Type>::new(chunk.column_descr_ptr(), Box::new(pages));
        let (mut values, mut levels) = (Vec::<Int96>::new(), [Vec::new(), Vec::new()]);
        loop {
            let [definitions, repetitions] = &mut levels;
            if reader.read_records(1 << 14, Some(definitions), Some(repetitions), &mut values)?.0
                == 0
            {
                return Ok(());
            }
            for value in values.drain(..) {
                self.range |= value.to_nanos().div_euclid(1000) != value.to_micros();
                let nanoseconds_of_day =
                    u64::from(value.data()[0]) | u64::from(value.data()[1]) << 32;
                self.nanoseconds |= nanoseconds_of_day as i64 % 1000 != 0;
            }
            levels.iter_mut().for_each(Vec::clear);
        }
    }
}
