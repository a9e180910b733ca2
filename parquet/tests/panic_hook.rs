//! Tests that the program's panic hook gets every panic but a decoder's. The hook belongs to the
//! whole process, so this is a test program of its own.

use std::io;
use std::panic::{catch_unwind, set_hook, take_hook};
use std::sync::Mutex;

use gpushuffle_memory::{Context, Device};
use gpushuffle_parquet::{ReadAt, ReadOptions, Reader};
use parquet::data_type::{Int96, Int96Type};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataWriter};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

/// The `parquet` crate scans INT96 columns, and panics on a column chunk of negative size.
fn damaged_file() -> Vec<u8> {
    let schema = parse_message_type("message m { required int96 time; }").unwrap().into();
    let mut file = Vec::new();
    let mut writer = SerializedFileWriter::new(&mut file, schema, Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<Int96Type>().write_batch(&[Int96::new()], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let footer = writer.close().unwrap();

    let mut group = footer.row_group(0).clone();
    let chunk = group.column(0).clone().into_builder().set_total_compressed_size(-1);
    group.columns_mut()[0] = chunk.build().unwrap();
    let footer = ParquetMetaData::new(footer.file_metadata().clone(), vec![group]);
    ParquetMetaDataWriter::new(&mut file, &footer).finish().unwrap();
    file
}

/// Gives the file's last 8 bytes, and then panics while the footer is being decoded.
struct FaultySource(Vec<u8>);

impl ReadAt for FaultySource {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_exact_at(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        assert!(out.len() <= 8, "in the source");
        self.0.read_exact_at(out, offset)
    }
}

#[test]
fn only_a_decoders_panic_is_kept_from_the_hook() {
    static SEEN: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let (context, options) = (Context::new(Device::cpu()).unwrap(), ReadOptions::new());
    let file = damaged_file();

    set_hook(Box::new(|panic| SEEN.lock().unwrap().push(panic.to_string())));
    let damaged = Reader::new(&context, "in", file.clone(), &options);
    let faulty = Reader::new(&context, "in", FaultySource(file), &options);
    let later = catch_unwind(|| panic!("in the program"));
    drop(take_hook());

    let expected = r#"cannot read in: in column "time": its data is damaged"#;
    assert_eq!(damaged.unwrap_err().to_string(), expected);
    assert!(faulty.is_err() && later.is_err());
    let seen = SEEN.lock().unwrap();
    let messages = Vec::from_iter(seen.iter().flat_map(|panic| panic.lines().last()));
    assert_eq!(messages, ["in the source", "in the program"]);
}
