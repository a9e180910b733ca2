//! Helpers that make random tables, write them with the `parquet` crate, and read files with that
//! crate or with this one.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use gpushuffle_testing::random::{self, Kinds, Rng};
use gpushuffle_testing::value::{Value, rows};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression as Codec, Encoding, Type};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};

use crate::engine::Engine;
use crate::fields::descend;
use crate::read::ReadLimits;
use crate::write::{Columns, Encoder};
use crate::{Compression, ReadOptions, Reader, Result};

pub(super) type Rows = Vec<Vec<Value>>;

/// A random table of types that Parquet can hold. Half of the tables repeat their rows, so that
/// they get dictionaries.
pub(super) fn random_batch(rng: &mut Rng, engine: &Engine, most_rows: usize) -> RecordBatch {
    let fields = (0..rng.usize(1..5)).map(|column| {
        loop {
            let depth = rng.usize(..4);
            let field =
                Field::new(format!("c{column}"), random::data_type(rng, Kinds::Any, depth), true);
            let hides_nulls =
                matches!(field.data_type(), DataType::Null | DataType::Dictionary(..));
            let field = Arc::new(field.with_nullable(hides_nulls || rng.u8(..4) > 0));
            // Random bytes would exceed a decimal's precision, so `decimals` makes those columns.
            let is_decimal = descend(&field).iter().any(|child| child.data_type().is_decimal());
            let alone = Columns::of(Arc::new(Schema::new([field.clone()])));
            if !is_decimal && Encoder::new(engine, &alone, Compression::None).is_ok() {
                break field;
            }
        }
    });
    let (schema, len) = (Arc::new(Schema::new(Vec::from_iter(fields))), rng.usize(1..most_rows));
    let (_, mut columns, _) = random::batch(rng, &schema, len).into_parts();
    let mut fields = schema.fields().to_vec();
    if rng.u8(..3) == 0 {
        columns.push(decimals(rng, len));
        fields.push(
            Field::new("decimal", columns[columns.len() - 1].data_type().clone(), true).into(),
        );
    }
    let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).unwrap();
    if rng.bool() {
        return batch;
    }
    let (distinct, longest_run, mut picks) =
        (rng.u32(1..=len.min(300) as u32), rng.usize(1..80), Vec::new());
    while picks.len() < len {
        picks.extend(std::iter::repeat_n(rng.u32(..distinct), rng.usize(1..=longest_run)));
    }
    arrow_select::take::take_record_batch(&batch, &UInt32Array::from(picks)).unwrap()
}

fn decimals(rng: &mut Rng, len: usize) -> arrow_array::ArrayRef {
    use DataType::*;
    let types = [
        Decimal32(7, 0),
        Decimal64(15, 0),
        Decimal128(9, 0),
        Decimal128(18, 0),
        Decimal128(27, 0),
        Decimal256(50, 0),
    ];
    let (data_type, digits) = rng.choice(types.into_iter().zip([7, 15, 9, 18, 27, 38])).unwrap();
    let limit = 10i128.pow(digits);
    let values = arrow_array::Decimal128Array::from_iter(
        (0..len).map(|_| (rng.u8(..9) > 0).then(|| rng.i128(1 - limit..limit))),
    );
    arrow_cast::cast(&values.with_precision_and_scale(38, 0).unwrap(), &data_type).unwrap()
}

/// Writes a file with a random version, encodings and page sizes. Returns `None` if the `parquet`
/// crate cannot write the rows.
pub(super) fn written_by_the_crate(
    rng: &mut Rng,
    batch: &RecordBatch,
    codecs: &[Codec],
) -> Option<Vec<u8>> {
    use Encoding::*;
    let mut properties = WriterProperties::builder()
        .set_writer_version(if rng.bool() {
            WriterVersion::PARQUET_1_0
        } else {
            WriterVersion::PARQUET_2_0
        })
        .set_compression(*rng.choice(codecs).unwrap())
        .set_max_row_group_row_count(Some(batch.num_rows().div_ceil(rng.usize(1..4))))
        .set_data_page_row_count_limit(batch.num_rows().div_ceil(rng.usize(1..9)))
        .set_dictionary_page_size_limit(1 << rng.usize(8..20))
        .set_write_batch_size(rng.usize(1..200));
    for column in ArrowSchemaConverter::new().convert(&batch.schema()).ok()?.columns() {
        let encodings: &[_] = match column.physical_type() {
            Type::BOOLEAN => &[PLAIN, RLE],
            Type::INT32 | Type::INT64 => &[PLAIN, DELTA_BINARY_PACKED, BYTE_STREAM_SPLIT],
            Type::BYTE_ARRAY => &[PLAIN, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY],
            Type::FIXED_LEN_BYTE_ARRAY => &[PLAIN, DELTA_BYTE_ARRAY, BYTE_STREAM_SPLIT],
            _ => &[PLAIN, BYTE_STREAM_SPLIT],
        };
        properties = properties
            .set_column_encoding(column.path().clone(), *rng.choice(encodings).unwrap())
            .set_column_dictionary_enabled(column.path().clone(), rng.u8(..3) == 0);
    }
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).ok()?;
    writer.write(batch).ok()?;
    writer.into_inner().ok()
}

pub(super) fn file_with(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

pub(super) fn read_by_the_crate(file: &[u8]) -> parquet::errors::Result<Rows> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::copy_from_slice(file))?.build()?;
    Ok(reader.collect::<Result<Vec<_>, _>>()?.iter().flat_map(rows).collect())
}

/// Reads a file with this crate, and checks that every table is valid Arrow data and within its
/// limit.
pub(super) fn read(engine: &Engine, file: &[u8], limits: Option<ReadLimits>) -> Result<Rows> {
    let (name, mut all) = (Path::new("the.parquet"), Vec::new());
    for table in Reader::with_engine(
        engine.clone(),
        name,
        Arc::new(file.to_vec()),
        &ReadOptions::new(),
        limits,
    )? {
        let table = table?;
        let is_within = limits.is_none_or(|max| table.num_bytes() <= max.table_bytes);
        assert!(is_within || table.num_rows() == 1 || !engine.statistics().fallbacks.is_empty());
        let batch = table.to_batch()?;
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        all.extend(rows(&batch));
    }
    Ok(all)
}

/// Compares rows, and prints only the first that differs.
#[track_caller]
pub(super) fn assert_rows(found: &Rows, expected: &Rows, case: &str) {
    if let Some(row) =
        (0..found.len().max(expected.len())).find(|&row| found.get(row) != expected.get(row))
    {
        panic!(
            "{case}, row {row}: {:.600} is not {:.600}",
            format!("{:?}", found.get(row)),
            format!("{:?}", expected.get(row))
        );
    }
}
