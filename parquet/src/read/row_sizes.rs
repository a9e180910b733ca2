//! Chooses the rows of a fallback's batches by measuring strings and lists, since a run of rows may
//! be far above their mean size.

use std::ops::Range;

use parquet::basic::Type;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::DataType;
use parquet::errors::Result;
use parquet::file::serialized_reader::SerializedPageReader;

use super::plan::RowRange;

/// Rows are measured in blocks of this many.
const BLOCK_ROWS: usize = 16;
/// An entry's two levels, and its offset or its null flag.
const BYTES_PER_LEVEL: usize = 8;

/// Halves `rows` until no batch of that many rows has over `max_bytes` in these leaves. It decodes
/// the leaves whose rows vary in size.
pub(super) fn fitting_rows(
    range: &RowRange,
    leaves: impl Iterator<Item = usize>,
    mut rows: usize,
    max_bytes: usize,
) -> Result<usize> {
    let RowRange { file, row_group, rows: wanted, .. } = range;
    let all_rows = super::estimate::clamp_count(file.groups()[*row_group].num_rows());
    let mut blocks = Vec::new();
    for chunk in leaves.map(|leaf| file.chunk(*row_group, leaf)) {
        if chunk.column_type() != Type::BYTE_ARRAY && chunk.column_descr().max_rep_level() == 0 {
            continue;
        }
        let pages = SerializedPageReader::new(file.pages.clone(), chunk, all_rows, None)?;
        let blocks = &mut blocks;
        match get_column_reader(chunk.column_descr_ptr(), Box::new(pages)) {
            ColumnReader::BoolColumnReader(typed) => add(typed, wanted, blocks, |_| 1),
            ColumnReader::Int32ColumnReader(typed) => add(typed, wanted, blocks, |_| 4),
            ColumnReader::Int64ColumnReader(typed) => add(typed, wanted, blocks, |_| 8),
            ColumnReader::Int96ColumnReader(typed) => add(typed, wanted, blocks, |_| 12),
            ColumnReader::FloatColumnReader(typed) => add(typed, wanted, blocks, |_| 4),
            ColumnReader::DoubleColumnReader(typed) => add(typed, wanted, blocks, |_| 8),
            ColumnReader::ByteArrayColumnReader(typed) => {
                add(typed, wanted, blocks, |text| text.len())
            }
            ColumnReader::FixedLenByteArrayColumnReader(typed) => {
                add(typed, wanted, blocks, |bytes| bytes.len())
            }
        }?;
    }
    let largest = |rows: usize| {
        let batches = blocks.chunks(rows.div_ceil(BLOCK_ROWS));
        let bytes = batches.map(|batch| batch.iter().sum::<usize>()).max().unwrap_or(0);
        bytes / BLOCK_ROWS * rows.min(BLOCK_ROWS)
    };
    while rows > 1 && largest(rows) > max_bytes {
        rows /= 2;
    }
    Ok(rows)
}

/// Adds a leaf's bytes to those of each block of the rows.
fn add<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    rows: &Range<usize>,
    blocks: &mut Vec<usize>,
    bytes_of: impl Fn(&T::T) -> usize,
) -> Result<()> {
    reader.skip_records(rows.start)?;
    let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for block in 0..rows.len().div_ceil(BLOCK_ROWS) {
        let (found, _, levels) = reader.read_records(
            BLOCK_ROWS,
            Some(&mut definitions),
            Some(&mut repetitions),
            &mut values,
        )?;
        if found == 0 {
            break;
        }
        blocks.resize(blocks.len().max(block + 1), 0);
        blocks[block] += levels * BYTES_PER_LEVEL + values.iter().map(&bytes_of).sum::<usize>();
        definitions.clear();
        repetitions.clear();
        values.clear();
    }
    Ok(())
}
