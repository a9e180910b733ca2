//! Arrow IPC files and streams as inputs.

use std::sync::Arc;

use arrow_array::{Decimal128Array, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_ipc::{CompressionType, MetadataVersion};
use arrow_schema::Schema;
use gpushuffle_testing::random::{self, Rng};

use crate::support::{Scratch, back_ends, ipc_file, ipc_stream, table};

fn compressed(codec: CompressionType) -> IpcWriteOptions {
    IpcWriteOptions::default().try_with_compression(Some(codec)).unwrap()
}

#[test]
fn every_framing_is_detected_by_its_content_and_shared_among_ranks() {
    let (scratch, rng) = (Scratch::new(), &mut Rng::with_seed(1));
    let legacy = IpcWriteOptions::try_new(8, true, MetadataVersion::V4).unwrap();
    let framings = [
        Default::default(),
        legacy,
        compressed(CompressionType::LZ4_FRAME),
        compressed(CompressionType::ZSTD),
    ];
    let rows = scratch.read("flights.parquet").slice(0, 900);
    for (index, options) in framings.into_iter().enumerate() {
        let mut batches = |first| {
            let cut = rng.usize(..100);
            [rows.slice(first, cut), rows.slice(0, 0), rows.slice(first + cut, 100 - cut)]
        };
        scratch.write_bytes(
            &format!("in/{index}a.parquet"),
            ipc_file(&batches(200 * index), options.clone()),
        );
        scratch.write_bytes(
            &format!("in/{index}b.csv"),
            ipc_stream(&batches(200 * index + 100), options),
        );
    }
    scratch.write("in/last.arrow", &rows.slice(800, 100), 30);
    for (ranks, format) in [(1, "arrow"), (3, "arrow"), (7, "parquet")] {
        scratch.succeeds(&format!(
            "shuffle in --round-robin --partitions 4 --format {format} --ranks {ranks} --device cpu --out out --overwrite"
        ));
        scratch.assert_round_robin("out", &rows, 4);
    }
}

#[test]
fn any_schema_comes_out_as_it_went_in() {
    let (scratch, rng) = (Scratch::new(), &mut Rng::with_seed(2));
    for _ in 0..8 {
        let mut fields = random::schema(rng, 0, 8).fields().to_vec();
        fields.retain(|field| {
            StreamWriter::try_new(Vec::new(), &Schema::new([field.clone()])).is_ok()
        });
        let schema = Schema::new(fields).with_metadata([("origin", "test")]);
        let rows = random::batch(rng, &schema.into(), 100);
        scratch.write_ipc("in", &rows);
        for device in back_ends() {
            scratch.succeeds(&format!(
                "shuffle in --round-robin --partitions 3 --format arrow --device {device} --out out --overwrite"
            ));
            scratch.assert_round_robin("out", &rows, 3);
        }
    }
}

#[test]
fn tiny_batches_and_one_larger_than_the_host_limit_are_read() {
    let (scratch, rows) = (Scratch::new(), random::pairs(&mut Rng::with_seed(3), 0, 1_500_000));
    let tiny = Vec::from_iter((0..5000).map(|index| rows.slice(2 * index, 2)));
    let huge = [rows.slice(10_000, 1_490_000)];
    scratch.write_bytes("in/a", ipc_stream(&tiny, Default::default()));
    for options in [Default::default(), compressed(CompressionType::ZSTD)] {
        scratch.write_bytes("in/b", ipc_file(&huge, options));
        assert_eq!(scratch.read_inputs("in --host-limit 16MiB --device cpu"), rows);
    }
}

#[test]
fn a_row_that_the_host_limit_cannot_hold_is_named() {
    let scratch = Scratch::new();
    let long = "x".repeat(9 << 20);
    let texts = (0..1000).map(|row| if row == 500 { &long } else { "short" });
    let rows = table([("text", Arc::new(StringArray::from_iter_values(texts)))]);
    scratch.write_ipc("in", &rows);
    let shuffle =
        "shuffle in --round-robin --partitions 1 --out out --device cpu --host-limit 8MiB";
    scratch.fails(shuffle, "cannot read in: it has a row that is too large for the host limit");
    assert_eq!(scratch.read_inputs("in"), rows);
}

#[test]
fn a_stream_that_is_truncated_or_has_trailing_bytes_is_refused() {
    let (scratch, rows) = (Scratch::new(), [random::pairs(&mut Rng::with_seed(4), 0, 100)]);
    let (stream, file) =
        (ipc_stream(&rows, Default::default()), ipc_file(&rows, Default::default()));
    for (bytes, cause) in [
        (&stream[..stream.len() - 100], "in: it is cut short"),
        (&stream[..6], "in: it is cut short"),
        (&file[..file.len() - 1], "in: it is cut short"),
        (&stream.repeat(2), "more after the end"),
    ] {
        scratch.write_bytes("in", bytes);
        scratch.fails("shuffle in --on key --partitions 2 --out out", cause);
    }
    // The marker at the end is optional.
    scratch.write_bytes("in", &stream[..stream.len() - 8]);
    assert_eq!(scratch.read_inputs("in"), rows[0]);
}

#[test]
fn a_big_endian_stream_is_read() {
    let rows = |swap: bool| {
        let number = if swap { 258i32.swap_bytes() } else { 258 };
        let decimal = if swap { (-5i128).swap_bytes() } else { -5 };
        table([
            ("number", Arc::new(Int32Array::from(vec![None, Some(number)]))),
            ("decimal", Arc::new(Decimal128Array::from(vec![decimal, 0]))),
            ("text", Arc::new(StringArray::from(vec!["abc", "defg"]))),
        ])
    };
    let mut stream = ipc_stream(&[rows(true)], Default::default());
    let offsets = [0, 3, 7].map(i32::to_le_bytes).concat();
    let at = stream.windows(12).rposition(|some| some == offsets).unwrap();
    stream[at..at + 12].copy_from_slice(&[0, 3, 7].map(i32::to_be_bytes).concat());
    let schema_end = 8 + u32::from_le_bytes(stream[4..8].try_into().unwrap()) as usize;
    stream.splice(..schema_end, big_endian_schema(&rows(true)));

    let scratch = Scratch::new();
    scratch.write_bytes("in", stream);
    assert_eq!(scratch.read_inputs("in"), rows(false));
}

/// Arrow's writer has no such option, so this puts its list of fields into a schema of our own.
fn big_endian_schema(rows: &RecordBatch) -> Vec<u8> {
    use arrow_ipc::{Endianness, Message, MessageArgs, MessageHeader, Schema, SchemaArgs};
    let mut builder = flatbuffers::FlatBufferBuilder::new();
    let own = arrow_ipc::convert::IpcSchemaEncoder::new()
        .schema_to_fb_offset(&mut builder, &rows.schema());
    // Offsets count back from the end, and a table's slot gives its field's place from the table.
    let (bytes, table_from_end) = (builder.unfinished_data(), own.value() as usize);
    let word = |at: usize| i32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as isize;
    let table = bytes.len() - table_from_end;
    let slot = table.wrapping_add_signed(-word(table)) + usize::from(Schema::VT_FIELDS);
    let field = table + usize::from(bytes[slot]);
    let fields = flatbuffers::WIPOffset::new((bytes.len() - field - word(field) as usize) as u32);

    let schema =
        SchemaArgs { endianness: Endianness::Big, fields: Some(fields), ..Default::default() };
    let header = Some(Schema::create(&mut builder, &schema).as_union_value());
    let (version, header_type) = (MetadataVersion::V5, MessageHeader::Schema);
    let message = Message::create(
        &mut builder,
        &MessageArgs { version, header_type, header, ..Default::default() },
    );
    builder.finish(message, None);
    framed(builder.finished_data())
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&[0xFF; 4], &(message.len() as u32).to_le_bytes(), message].concat()
}

#[test]
fn types_nested_as_deep_as_the_shuffler_takes_are_read() {
    let mut column: arrow_array::ArrayRef = Arc::new(Int64Array::from(vec![1, 2]));
    for _ in 0..62 {
        column = Arc::new(arrow_array::StructArray::from(table([("in", column)])));
    }
    let scratch = Scratch::new();
    let rows = table([("deep", column)]);
    scratch.write_ipc("in", &rows);
    let shuffle = "shuffle in --round-robin --partitions 1 --out out";
    scratch.fails(shuffle, r#"nested this deep, which column "deep" has"#);
    scratch.succeeds(&format!("{shuffle} --format arrow"));
    let file = std::fs::File::open(scratch.path("out/part.0.arrow")).unwrap();
    let reader =
        arrow_ipc::reader::FileReaderBuilder::new().with_max_footer_fb_depth(200).build(file);
    assert_eq!(reader.unwrap().next().unwrap().unwrap(), rows);
}

#[test]
fn the_compression_of_arrow_0_17_is_read() {
    use arrow_ipc::{KeyValue, KeyValueArgs, Message, MessageArgs, MessageHeader, RecordBatchArgs};
    let rows = table([("n", Arc::new(Int64Array::from(vec![7; 500])))]);
    let mut stream =
        ipc_stream(std::slice::from_ref(&rows), compressed(CompressionType::LZ4_FRAME));
    let end_of = |at: usize| {
        at + 8 + u32::from_le_bytes(stream[at + 4..at + 8].try_into().unwrap()) as usize
    };
    let header = end_of(0)..end_of(end_of(0));
    let new = arrow_ipc::root_as_message(&stream[header.start + 8..header.end]).unwrap();
    let batch = new.header_as_record_batch().unwrap();

    let mut builder = flatbuffers::FlatBufferBuilder::new();
    let nodes =
        Some(builder.create_vector(&Vec::from_iter(batch.nodes().unwrap().iter().copied())));
    let buffers =
        Some(builder.create_vector(&Vec::from_iter(batch.buffers().unwrap().iter().copied())));
    let batch = RecordBatchArgs { length: 500, nodes, buffers, ..Default::default() };
    let [key, value] =
        ["ARROW:experimental_compression", "LZ4"].map(|text| Some(builder.create_string(text)));
    let pair = KeyValue::create(&mut builder, &KeyValueArgs { key, value });
    let old = MessageArgs {
        version: MetadataVersion::V4,
        header_type: MessageHeader::RecordBatch,
        header: Some(arrow_ipc::RecordBatch::create(&mut builder, &batch).as_union_value()),
        bodyLength: new.bodyLength(),
        custom_metadata: Some(builder.create_vector(&[pair])),
    };
    let old = Message::create(&mut builder, &old);
    builder.finish(old, None);
    stream.splice(header, framed(builder.finished_data()));

    let scratch = Scratch::new();
    scratch.write_bytes("in", stream);
    assert_eq!(scratch.read_inputs("in"), rows);
}
