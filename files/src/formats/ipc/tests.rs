//! Tests that any range of rows, decoded in batches of any size, equals the rows that were written.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int16Type;
use arrow_array::{
    Array, ArrayRef, DictionaryArray, FixedSizeListArray, Int16Array, ListViewArray, RecordBatch,
    RunArray, StringViewArray, UInt32Array, UnionArray,
};
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_ipc::{CompressionType, MetadataVersion};
use arrow_schema::{Field, UnionFields};
use gpushuffle_testing::random::{self, Rng};

use super::{BatchSize, IpcFile};

fn open(path: &std::path::Path) -> Arc<IpcFile> {
    let file = crate::storage::Storages::default().open(path).unwrap();
    let is_file = file.read_array(0) == Some(*b"ARROW1");
    if is_file { IpcFile::open_file(file) } else { IpcFile::open_stream(file) }
        .unwrap()
        .select(&|_| true)
}

const ROWS: usize = 300;

/// A batch with the layouts whose rows may point anywhere in their children.
fn indirect_layouts(rng: &mut Rng) -> RecordBatch {
    let texts = (0..2 * ROWS).map(|n| (n % 7 > 0).then(|| n.to_string().repeat(n % 40)));
    let texts = StringViewArray::from_iter(texts);
    let picks = UInt32Array::from_iter_values((0..2 * ROWS).map(|_| rng.u32(..2 * ROWS as u32)));
    let texts = arrow_select::take::take(&texts, &picks, None).unwrap();
    let item = Arc::new(Field::new("item", texts.data_type().clone(), true));
    let [starts, sizes] = [ROWS as i32, 4].map(|end| (0..ROWS).map(|_| rng.i32(0..end)).collect());
    let ends =
        Int16Array::from_iter_values((1..=ROWS as i16).filter(|&n| n % 100 == 0 || rng.bool()));
    let union = |is_dense: bool| -> ArrayRef {
        let fields = UnionFields::try_new([5, 2], [item.clone(), item.clone()]).unwrap();
        let ids = (0..ROWS).map(|row| if row % 3 == 0 { 5 } else { 2 }).collect();
        let children = vec![texts.slice(0, ROWS), texts.slice(ROWS, ROWS)];
        let offsets = is_dense.then(|| (0..ROWS as i32).collect());
        Arc::new(UnionArray::try_new(fields, ids, offsets, children).unwrap())
    };
    let columns: [ArrayRef; 6] = [
        texts.slice(1, ROWS),
        Arc::new(ListViewArray::new(item.clone(), starts, sizes, texts.clone(), None)),
        Arc::new(FixedSizeListArray::new(item.clone(), 2, texts.clone(), None)),
        Arc::new(RunArray::<Int16Type>::try_new(&ends, &texts.slice(0, ends.len())).unwrap()),
        union(true),
        union(false),
    ];
    RecordBatch::try_from_iter(columns.map(|column| ("column", column))).unwrap()
}

#[test]
fn ranges_equal_slices_of_the_whole() {
    let (rng, file) = (&mut Rng::with_seed(1), tempfile::NamedTempFile::new().unwrap());
    let codecs = [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)];
    for (round, codec) in codecs.into_iter().cycle().take(60).enumerate() {
        let schema = random::schema(rng, 0, 4);
        let whole =
            if round % 4 == 0 { indirect_layouts(rng) } else { random::batch(rng, &schema, ROWS) };
        let is_old = codec.is_none() && round % 8 < 4;
        let version = if is_old { MetadataVersion::V4 } else { MetadataVersion::V5 };
        let options = IpcWriteOptions::try_new(8, is_old, version).unwrap();
        let options = options.try_with_compression(codec).unwrap();
        let writer = StreamWriter::try_new_with_options(Vec::new(), &whole.schema(), options);
        // IPC has no dictionaries of dictionaries.
        let Ok(mut writer) = writer else { continue };
        writer.write(&whole).unwrap();
        std::fs::write(&file, writer.into_inner().unwrap()).unwrap();

        let source = open(file.path());
        let (mut row, end) = (rng.usize(..100), rng.usize(200..=ROWS));
        let size = BatchSize {
            rows: rng.usize(1..70),
            bytes: 1 << rng.usize(8..16),
            max_row_bytes: 1 << 20,
            caches_view_data: rng.bool(),
        };
        for batch in source.batches(0, row..end, size).map(Result::unwrap) {
            assert!(batch.num_rows() <= size.rows);
            assert_eq!(batch, whole.slice(row, batch.num_rows()), "round {round}, row {row}");
            row += batch.num_rows();
        }
        assert_eq!(row, end);
    }
}

#[test]
fn batches_share_their_dictionary() {
    let labels: ArrayRef = Arc::new(DictionaryArray::<Int16Type>::from_iter(["a", "b"]));
    let rows = RecordBatch::try_from_iter([("label", labels)]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = StreamWriter::try_new(file.as_file(), &rows.schema()).unwrap();
    (0..2).for_each(|_| writer.write(&rows).unwrap());

    let source = open(file.path());
    let size = BatchSize { rows: 2, bytes: 99, max_row_bytes: 99, caches_view_data: false };
    let batches = Vec::from_iter(source.batches(0, 0..4, size).map(Result::unwrap));
    let [first, second] = [0, 1].map(|index| batches[index]["label"].as_any_dictionary().values());
    assert!(Arc::ptr_eq(first, second));
}
