//! Tests tables that are shared with another library. The CPU runs the code that a GPU would.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, StructArray, make_array};
use arrow_buffer::{BooleanBufferBuilder, Buffer};
use arrow_data::{ArrayData, BufferSpec, layout};
use arrow_schema::{DataType, Field, Schema, SchemaRef, UnionMode};
use gpushuffle_memory::internal::deferred_stream;
use gpushuffle_memory::{Context, Event, Tier};
use gpushuffle_testing::oracle::assert_same;
use gpushuffle_testing::random::{self, Rng};
use gpushuffle_testing::{devices, gpu};

use crate::ffi::{ArrowDeviceArray, ExportedArray, import_batch};
use crate::internal::split_table;
use crate::{Error, PartitionId, Partitioner, Partitioning, Table};

fn contexts() -> impl Iterator<Item = Context> {
    devices().into_iter().map(|device| Context::new(device).unwrap())
}

/// An array with a random offset at every level, and `lead` elements of junk before its own.
/// `misalign` moves every fixed-width buffer that many bytes off its alignment.
fn scrambled(
    context: &Context,
    rng: &mut Rng,
    data: &ArrayData,
    lead: usize,
    misalign: usize,
) -> ExportedArray {
    let (offset, len) = (rng.usize(..20), lead + data.len());
    let (junk, wanted) = (offset + lead, layout(data.data_type()));
    let mut array = ExportedArray::upload(context, data).unwrap();
    let mut replace = |index: usize, bytes: &[u8], misalign: usize| {
        let copy = context.upload(misalign + bytes.len(), &[(misalign, bytes)]).unwrap();
        array.buffers[index] = copy.address() + misalign;
        array.owners.push(Arc::new(copy));
    };
    let shifted = |bytes: &[u8], first: usize| {
        let mut bits = BooleanBufferBuilder::new(0);
        bits.append_n(junk, true);
        bits.append_packed_range(first..first + data.len(), bytes);
        bits
    };
    if let Some(nulls) = data.nulls() {
        replace(0, shifted(nulls.validity(), nulls.offset()).as_slice(), misalign);
    }
    for (index, (spec, buffer)) in wanted.buffers.iter().zip(data.buffers()).enumerate() {
        let index = index + usize::from(wanted.can_contain_null_mask);
        match *spec {
            BufferSpec::BitMap => {
                replace(index, shifted(buffer, data.offset()).as_slice(), misalign)
            }
            BufferSpec::FixedWidth { byte_width: width, .. } => {
                let bytes = [&vec![0; junk * width], &buffer[data.offset() * width..]].concat();
                replace(index, &bytes, misalign);
            }
            _ => {}
        }
    }
    let mut children = data.child_data().to_vec();
    let child_lead = match data.data_type() {
        DataType::Struct(_) | DataType::Union(_, UnionMode::Sparse) => junk,
        DataType::FixedSizeList(_, size) => junk * *size as usize,
        DataType::RunEndEncoded(..) => {
            children[0] = later_ends(&children[0], junk);
            0
        }
        _ => 0,
    };
    let children =
        children.iter().map(|child| scrambled(context, rng, child, child_lead, misalign));
    match &mut array.dictionary {
        Some(values) => **values = children.last().unwrap(),
        None => array.children = children.collect(),
    }
    let own_offset = if array.buffers.is_empty() { data.offset() } else { 0 };
    let null_count = array.null_count.filter(|_| rng.bool() && !data.data_type().is_null());
    ExportedArray { len, offset: offset + own_offset, null_count, ..array }
}

fn later_ends(ends: &ArrayData, by: usize) -> ArrayData {
    let width = ends.data_type().primitive_width().unwrap();
    let entries = ends.buffers()[0][ends.offset() * width..].chunks(width).take(ends.len());
    let later =
        entries.flat_map(|end| (super::unsigned(end) + by).to_le_bytes().into_iter().take(width));
    let builder = ArrayData::builder(ends.data_type().clone()).len(ends.len());
    builder.add_buffer(Buffer::from_iter(later)).align_buffers(true).build().unwrap()
}

fn foreign(
    context: &Context,
    rng: &mut Rng,
    batch: &RecordBatch,
    misalign: usize,
) -> ExportedArray {
    scrambled(context, rng, &StructArray::from(batch.clone()).into_data(), 0, misalign)
}

fn import(context: &Context, schema: SchemaRef, array: ExportedArray) -> crate::Result<Table> {
    let array = array.into_device_array(context).unwrap();
    // SAFETY: the tests upload real arrays to the context's device, so every buffer is as long as
    // the array says.
    unsafe { Table::import_in_place(context, schema, array.into()) }
}

/// On the CPU, arrow-rs is the consumer.
fn consume(context: &Context, schema: SchemaRef, array: ArrowDeviceArray) -> RecordBatch {
    if !array.is_on_host() {
        // SAFETY: the array is an export of a table of this schema.
        return unsafe { import_batch(context, schema, array.into()) }.unwrap();
    }
    let data_type = DataType::Struct(schema.fields().clone());
    // SAFETY: the array is an export of a table of this schema, and is on the host.
    let data = unsafe { arrow_array::ffi::from_ffi_and_data_type(array.array, data_type) }.unwrap();
    data.validate_full().unwrap();
    RecordBatch::try_new(schema, make_array(data).as_struct().columns().to_vec()).unwrap()
}

/// Packs and unpacks a table, so that the result shows what the kernels read.
fn repacked(context: &Context, table: &Table) -> Table {
    let rule = Partitioning::single();
    let partitioner = Partitioner::new(context, table.schema().clone(), &rule).unwrap();
    let packed = partitioner.pack(table).unwrap();
    let parts = packed.iter().flat_map(|packed| packed.part(PartitionId(0)).unwrap());
    partitioner.unpack(&Vec::from_iter(parts)).unwrap()
}

fn random_batch(rng: &mut Rng) -> RecordBatch {
    let (schema, rows) = (random::schema(rng, 1, 3), [0, 1, 70, 300][rng.usize(..4)]);
    random::batch(rng, &schema, rows)
}

#[test]
fn arrays_with_offsets_at_every_level_are_imported() {
    for context in contexts() {
        for seed in 0..200 {
            let (rng, case) = (&mut Rng::with_seed(seed), format!("seed {seed} in {context:?}"));
            let (batch, misalign) = (random_batch(rng), [0, 0, 0, 1, 8][seed as usize % 5]);
            let table = import(&context, batch.schema(), foreign(&context, rng, &batch, misalign));
            let table = table.unwrap_or_else(|error| panic!("{case}: {error}"));
            assert_same(&table.to_batch().unwrap(), &batch, &case);
            assert_same(&repacked(&context, &table).to_batch().unwrap(), &batch, &case);

            let by_hash = Partitioner::new(&context, batch.schema(), &Partitioning::hash([0], 3));
            let sizes = |packed: Vec<crate::Packed>| {
                let parts = packed.iter().flat_map(|packed| packed.parts(..).unwrap());
                Vec::from_iter(parts.map(|part| (part.partition(), part.num_rows())))
            };
            let by_hash = by_hash.unwrap();
            let expected = sizes(by_hash.pack(&batch).unwrap());
            assert_eq!(sizes(by_hash.pack(&table).unwrap()), expected, "{case}");

            let shared = table.export_in_place().unwrap();
            let nulls = |index| shared.array.child(index).null_count_opt();
            for (index, column) in batch.columns().iter().enumerate() {
                let count =
                    if column.data_type().is_null() { column.len() } else { column.null_count() };
                assert_eq!((shared.array.offset(), nulls(index)), (0, Some(count)), "{case}");
            }
            // SAFETY: the array is an export of a table of this schema.
            let again = unsafe { import_batch(&context, batch.schema(), shared.into()) };
            assert_same(&again.unwrap(), &batch, &case);
        }
    }
}

#[test]
fn exports_outlive_their_table_and_context() {
    for (device, reader) in devices().into_iter().zip(contexts()) {
        for seed in 0..100 {
            let (batch, case) = (random_batch(&mut Rng::with_seed(seed)), format!("seed {seed}"));
            let context = Context::builder(device.clone()).threads(1).host_limit(16 << 20);
            let context = context.build().unwrap();
            let sliced = Table::from_batch(&context, &batch).unwrap();
            let arrays =
                [repacked(&context, &sliced), sliced].map(|table| table.export_in_place().unwrap());
            drop(context);
            for array in arrays {
                assert_eq!(array.sync_event.is_null(), device.is_cpu());
                assert_same(&consume(&reader, batch.schema(), array), &batch, &case);
            }
        }
    }
}

/// Every common layout but those that need an allocation: fixed-size lists and dictionaries.
fn common_batch(rng: &mut Rng, rows: usize) -> RecordBatch {
    let field = |name, data_type| Field::new(name, data_type, true);
    let (key, value) =
        (Field::new("key", DataType::Int16, false), field("value", DataType::Binary));
    let schema = Schema::new(vec![
        Field::new("id", DataType::Int64, false),
        field("flag", DataType::Boolean),
        field("text", DataType::LargeUtf8),
        Field::new_list("list", field("item", DataType::Utf8), true),
        Field::new_struct("struct", vec![field("price", DataType::Decimal128(9, 2))], true),
        Field::new_map("map", "entries", key, value, false, true),
    ]);
    random::batch(rng, &Arc::new(schema), rows)
}

#[test]
fn common_layouts_cross_without_a_copy() {
    for context in contexts() {
        let rng = &mut Rng::with_seed(1);
        let batch = common_batch(rng, 5000);
        let array = foreign(&context, rng, &batch, 0);
        let allocations = context.scope(Tier::Device);
        let table = import(&context, batch.schema(), array).unwrap();
        drop(table.export_in_place().unwrap());
        assert_eq!(allocations.counters().total_count, 0);

        let table = repacked(&context, &table);
        let allocations = context.scope(Tier::Device);
        let array = table.export_in_place().unwrap();
        assert!(allocations.counters().total_bytes <= 256, "only a GPU's counts of nulls");
        let nulls = (0..batch.num_columns()).map(|index| array.array.child(index).null_count());
        assert!(nulls.eq(batch.columns().iter().map(Array::null_count)));
    }
}

#[test]
fn exported_bitmaps_are_aligned_words() {
    let flags = BooleanArray::from_iter((0..200).map(|row| (row % 3 > 0).then_some(row % 5 > 0)));
    let batch = RecordBatch::try_from_iter([("flag", Arc::new(flags) as ArrayRef)]).unwrap();
    for context in contexts() {
        let table = repacked(&context, &Table::from_batch(&context, &batch).unwrap());
        for first in (0..=64).step_by(8) {
            let array = table.slice(first..200).unwrap().export_in_place().unwrap();
            assert!((0..2).all(|at| array.array.child(0).buffer(at).cast::<u32>().is_aligned()));
            let found = consume(&context, batch.schema(), array);
            assert_same(&found, &batch.slice(first, 200 - first), &first.to_string());
        }
    }
}

#[test]
fn a_slice_is_exported_without_a_copy_on_the_host() {
    for context in contexts() {
        let batch = common_batch(&mut Rng::with_seed(3), 100_000);
        let table = repacked(&context, &Table::from_batch(&context, &batch).unwrap());
        for rows in [0..70_001, 3..99_999, 40_000..100_000, 17..17, 21..23] {
            let (slice, expected) =
                (table.slice(rows.clone()).unwrap(), batch.slice(rows.start, rows.len()));
            let on_host = context.scope(Tier::Host);
            let array = slice.export_in_place().unwrap();
            assert!(context.device().is_cpu() || on_host.counters().total_bytes < 10_000);
            let nulls = (0..batch.num_columns()).map(|index| array.array.child(index).null_count());
            assert!(nulls.eq(expected.columns().iter().map(Array::null_count)), "{rows:?}");
            assert_same(&consume(&context, batch.schema(), array), &expected, &format!("{rows:?}"));
        }
    }
}

#[test]
fn a_table_is_split_into_any_number_of_slices() {
    for (context, seed) in contexts().flat_map(|own| (0..12).map(move |seed| (own.clone(), seed))) {
        let rng = &mut Rng::with_seed(seed);
        let batch = if seed < 3 { common_batch(rng, 2000) } else { random_batch(rng) };
        let uploaded = Table::from_batch(&context, &batch).unwrap();
        let count = [1, 255, 600][seed as usize % 3];
        let mut ends = Vec::from_iter((0..count).map(|_| rng.usize(..=batch.num_rows())));
        ends.sort();
        for table in [repacked(&context, &uploaded), uploaded] {
            let (slices, mut start) = (split_table(&table, &ends).unwrap(), 0);
            assert_eq!(slices.len(), count);
            for (slice, &end) in slices.iter().zip(&ends) {
                let expected = batch.slice(start, end - start);
                assert_same(&slice.to_batch().unwrap(), &expected, &format!("{seed}: to {end}"));
                start = end;
            }
        }
    }
}

#[test]
fn the_items_of_fixed_size_lists_and_dictionary_indices_stay_in_place() {
    let indices = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let schema = Arc::new(Schema::new(vec![
        Field::new_fixed_size_list("vector", Field::new("item", DataType::Int64, false), 4, false),
        Field::new("city", indices, false),
    ]));
    for context in contexts() {
        let rng = &mut Rng::with_seed(2);
        let batch = random::batch(rng, &schema, 1000);
        let array = foreign(&context, rng, &batch, 0);
        let allocations = context.scope(Tier::Device);
        let _table = import(&context, batch.schema(), array).unwrap();
        assert_eq!(allocations.counters().total_bytes, 8 * 1001, "only the list's offsets");
    }
}

#[test]
fn arrays_that_contradict_themselves_are_refused() {
    type Damage = fn(&mut ExportedArray);
    let cases: [(&str, Damage); 8] = [
        ("\"id\" cannot hold nulls", |table| {
            let flags = &table.children[1];
            (table.children[0].buffers[0], table.children[0].null_count) = (flags.buffers[0], None);
        }),
        ("rows that are null", |table| {
            (table.buffers[0], table.null_count) = (table.children[1].buffers[0], None);
        }),
        ("has 5 columns, not 6", |table| drop(table.children.pop())),
        ("\"flag\", it has 3 elements", |table| {
            (table.children[1].len, table.children[1].null_count) = (3, None);
        }),
        ("\"text\", it has 2 buffers, not 3", |table| _ = table.children[2].buffers.pop()),
        ("\"text\", the offsets run from", |table| table.children[2].buffers[2] = 0),
        ("\"list\", the offsets run from", |table| {
            (table.children[3].children[0].len, table.children[3].children[0].null_count) =
                (1, None);
        }),
        ("\"id\", a buffer of Int64 is null", |table| table.children[0].buffers[1] = 0),
    ];
    for context in contexts() {
        let batch = common_batch(&mut Rng::with_seed(1), 5000);
        for (cause, damage) in cases {
            let mut array =
                ExportedArray::upload(&context, &StructArray::from(batch.clone()).into_data())
                    .unwrap();
            damage(&mut array);
            let error = import(&context, batch.schema(), array).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}

#[test]
fn an_array_on_another_gpu_is_refused_and_stays_the_callers() {
    for context in contexts() {
        let batch = random::pairs(&mut Rng::with_seed(3), 0, 10);
        let mut array = ArrowDeviceArray::from_batch(&batch);
        (array.device_type, array.device_id) = (crate::ffi::DeviceType::CUDA, 7);
        let array = Arc::new(array);
        // SAFETY: the array is refused before a buffer is read.
        let outcome = unsafe { Table::from_device_array(&context, batch.schema(), array.clone()) };
        assert!(matches!(outcome, Err(Error::WrongDevice { table, .. }) if table == "GPU 7"));
        assert!(!Arc::into_inner(array).unwrap().array.is_released());
    }
}

/// Keeps a stream busy for tens of milliseconds.
fn stall(context: &Context) {
    let mut scratch = context.allocate(1 << 30).unwrap();
    (0..100).for_each(|value| scratch.fill(value).unwrap());
}

/// Repeats a trial until it says that the stall outlasted its setup. A test beside it may free
/// memory, which holds up every thread until the GPU is idle.
fn until_stalled(mut trial: impl FnMut() -> bool) {
    assert!((0..200).any(|_| trial()), "something always waits for the stream");
}

#[test]
fn work_waits_for_the_producers_event() {
    let Some(device) = gpu() else { return };
    let [producer, consumer] = [(); 2].map(|()| Context::new(device.clone()).unwrap());
    let batch = random::pairs(&mut Rng::with_seed(4), 0, 1 << 16);
    // Loading the kernels and growing the pool could hide a missing wait.
    repacked(&consumer, &Table::from_batch(&consumer, &batch).unwrap());
    let keys = batch.column(0).to_data().buffers()[0].clone();
    let source = producer.upload(keys.len(), &[(0, &keys)]).unwrap();
    until_stalled(|| {
        let mut late = producer.upload(keys.len(), &[]).unwrap();
        let mut array =
            ExportedArray::upload(&producer, &StructArray::from(batch.clone()).into_data())
                .unwrap();
        array.children[0].buffers[1] = late.address();
        stall(&producer);
        late.copy_from(0, &source, 0..keys.len()).unwrap();
        let written = producer.stream().record().unwrap();
        let array = array.into_device_array(&producer).unwrap();
        // SAFETY: the array is valid once its event is complete, and `late` outlives the table.
        let table = unsafe { Table::from_device_array(&consumer, batch.schema(), array.into()) };
        let was_pending = !written.is_complete().unwrap();
        assert_same(&repacked(&consumer, &table.unwrap()).to_batch().unwrap(), &batch, "late keys");
        was_pending
    });
}

#[test]
fn an_array_is_released_only_after_our_work_on_it() {
    struct Witness(Arc<parking_lot::Mutex<Event>>, Arc<AtomicBool>);
    impl Drop for Witness {
        fn drop(&mut self) {
            self.1.store(self.0.lock().is_complete().unwrap(), Relaxed);
        }
    }
    let Some(device) = gpu() else { return };
    let (context, rng) = (Context::new(device).unwrap(), &mut Rng::with_seed(5));
    let batch = random::pairs(rng, 0, 1000);
    until_stalled(|| {
        let (work, was_done) = (Arc::new(Event::complete().into()), Arc::<AtomicBool>::default());
        let mut array = foreign(&context, rng, &batch, 0);
        array.owners.push(Arc::new(Witness(Arc::clone(&work), was_done.clone())));
        let table = import(&context, batch.schema(), array).unwrap();
        stall(&context);
        *work.lock() = context.stream().record().unwrap();
        let was_pending = !work.lock().is_complete().unwrap();
        drop(table);
        assert!(was_done.load(Relaxed));
        was_pending
    });
}

/// The consumer queues a copy of a column behind other work, and releases the array at once.
#[test]
fn memory_is_not_reused_while_a_consumer_reads_it() {
    const BYTES: usize = 8 << 20;
    for context in contexts() {
        let device = context.device();
        // The CPU defers work only on a stream that the consumer names, so it has just that case.
        for names_stream in [true, false].into_iter().filter(|&named| named || !device.is_cpu()) {
            let consumer =
                if device.is_cpu() { deferred_stream() } else { device.new_stream().unwrap() };
            let sevens = Arc::new(arrow_array::UInt8Array::from(vec![7; BYTES]));
            let batch = RecordBatch::try_from_iter([("n", sevens as _)]).unwrap();
            let array = repacked(&context, &Table::from_batch(&context, &batch).unwrap())
                .export_in_place()
                .unwrap();
            let (copy, column) =
                (context.allocate(BYTES).unwrap(), array.array.child(0).buffer(1) as usize);
            context.stream().synchronize().unwrap();
            if names_stream {
                array.set_consumer_stream(&consumer).unwrap();
            }
            // SAFETY: both buffers have that size, and live until the stream has been waited for.
            unsafe {
                for _ in 0..if device.is_cpu() { 0 } else { 500 } {
                    consumer.copy(copy.address(), column, BYTES).unwrap();
                }
                consumer.copy(copy.address(), column, BYTES).unwrap();
            }
            drop(array);
            let mut later = [(); 4].map(|()| context.allocate(BYTES).unwrap());
            later.iter_mut().for_each(|next| next.fill(0).unwrap());
            assert!(
                later.iter().any(|next| next.address().abs_diff(column) < BYTES),
                "it is reused"
            );
            consumer.synchronize().unwrap();
            assert!(copy.to_vec().unwrap() == vec![7; BYTES], "{names_stream} on {device}");
        }
    }
}
