//! What is special about nested, encoded and extension types.

mod common;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int16Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, DictionaryArray, Int8Array, Int16Array, Int32Array, Int64Array, ListArray,
    RecordBatch, RunArray, StringArray, StructArray, new_empty_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema};
use common::{defaults, on_ranks};
use gpushuffle::memory::Tier;
use gpushuffle::partition::{self, HashFunction};
use gpushuffle::{Context, Device, Error, PartitionId, Partitioning, Shuffler, Table};
use gpushuffle_testing::random::{self, Rng};
use gpushuffle_testing::{devices, oracle};

fn batch_of(column: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([("c", Arc::new(column) as ArrayRef, true)]).unwrap()
}

fn shuffled(context: &Context, rule: &Partitioning, batches: &[RecordBatch]) -> Vec<RecordBatch> {
    let shuffler = Shuffler::new(context, batches[0].schema(), rule).unwrap();
    batches.iter().for_each(|batch| shuffler.insert(batch).unwrap());
    shuffler.finish_inserting().unwrap();
    shuffler.partitions().map(|id| shuffler.extract(id).unwrap()).collect()
}

fn assert_hashed_alike(batches: &[RecordBatch], case: &str) {
    let expected = oracle::partitions(&batches[0].schema(), batches, &[0], 0, 3);
    for device in devices() {
        let found = shuffled(&Context::new(device).unwrap(), &Partitioning::hash([0], 3), batches);
        found
            .iter()
            .zip(&expected)
            .for_each(|(found, expected)| oracle::assert_same(found, expected, case));
    }
}

fn words(entries: &[&str], indices: impl IntoIterator<Item = i8>) -> RecordBatch {
    let entries = Arc::new(StringArray::from(entries.to_vec()));
    batch_of(DictionaryArray::new(Int8Array::from_iter_values(indices), entries))
}

fn entries_of(batch: &RecordBatch) -> Vec<&str> {
    batch["c"].as_any_dictionary().values().as_string::<i32>().iter().flatten().collect()
}

fn words_of(batch: &RecordBatch) -> Vec<&str> {
    let words = batch["c"].as_dictionary::<Int8Type>().downcast_dict::<StringArray>().unwrap();
    words.into_iter().flatten().collect()
}

#[test]
fn equal_dictionaries_pass_through_unchanged() {
    let entries = ["z", "unused", "a", "z"];
    let batches = [words(&entries, [3, 2]), words(&entries, [0, 3]), words(&entries, [])];
    on_ranks(2, defaults, |rank| {
        let shuffler =
            Shuffler::across(rank, 0, batches[0].schema(), &Partitioning::round_robin(6)).unwrap();
        batches.iter().for_each(|batch| shuffler.insert(batch).unwrap());
        shuffler.finish_inserting().unwrap();
        while let Some((id, found)) = shuffler.extract_any::<RecordBatch>().unwrap() {
            let index = [3, 2, 0, 3].get(id.index()).map_or(vec![], |&index| vec![index; 2]);
            assert_eq!(found["c"].as_dictionary::<Int8Type>().keys().values()[..], index);
            assert_eq!(entries_of(&found), entries);
        }
    });
}

#[test]
fn differing_dictionaries_merge_in_first_seen_order_for_any_ranks() {
    let many = |indices: &'static [i8]| indices.iter().copied().cycle().take(300_000);
    let batches = [
        words(&["b", "a", "unused"], [0, 1]),
        words(&["c", "a"], many(&[1, 0])),
        words(&["of no row"], []),
        words(&["a", "d", "b"], [2, 1, 0]),
        words(&["e", "d", "c"], many(&[2, 1, 0])),
        words(&["b", "a", "unused"], [1]),
    ];
    let all = Vec::from_iter(batches.iter().flat_map(words_of));
    let ids =
        Vec::from_iter(batches.iter().flat_map(|batch| oracle::partition_ids(batch, &[0], 0, 4)));
    for size in [1, 2, 3] {
        on_ranks(size, defaults, |rank| {
            let shuffler =
                Shuffler::across(rank, 0, batches[0].schema(), &Partitioning::hash([0], 4))
                    .unwrap();
            for (index, batch) in
                batches.chunks(6 / size).nth(rank.rank().index()).unwrap().iter().enumerate()
            {
                match index % 2 {
                    0 => {
                        shuffler.insert(&Table::from_batch(rank.context(), batch).unwrap()).unwrap()
                    }
                    _ => shuffler.insert(batch).unwrap(),
                }
            }
            shuffler.finish_inserting().unwrap();
            for id in shuffler.partitions() {
                let next = || shuffler.extract_piece::<RecordBatch>(id, 50_000).unwrap();
                let pieces = Vec::from_iter(std::iter::from_fn(next));
                let expected = all.iter().zip(&ids).filter(|(_, own)| **own == id.index());
                assert!(pieces.iter().flat_map(words_of).eq(expected.map(|(word, _)| *word)));
                for piece in &pieces {
                    assert_eq!(entries_of(piece), ["b", "a", "unused", "c", "of no row", "d", "e"]);
                    let [own, first] =
                        [piece, &pieces[0]].map(|batch| batch["c"].as_any_dictionary().values());
                    assert!(Arc::ptr_eq(own, first));
                }
            }
        });
    }
}

#[test]
fn an_index_overflow_names_the_column() {
    let numbered = |numbers: std::ops::Range<usize>| {
        let entries = Vec::from_iter(numbers.map(|number| number.to_string()));
        words(&Vec::from_iter(entries.iter().map(String::as_str)), [0])
    };
    let is_overflow = |error: Error| {
        let Error::Partition(partition::Error::DictionaryOverflow { column, entries, most }) =
            error
        else {
            panic!("{error}")
        };
        assert_eq!((&column[..], entries, most), ("c", 129, 128));
    };
    let (schema, rule) = (numbered(0..1).schema(), Partitioning::single());
    let shuffler =
        Shuffler::new(&Context::new(Device::cpu()).unwrap(), schema.clone(), &rule).unwrap();
    shuffler.insert(&numbered(0..100)).unwrap();
    is_overflow(shuffler.insert(&numbered(100..129)).unwrap_err());
    shuffler.insert(&numbered(200..228)).unwrap();
    shuffler.finish_inserting().unwrap();
    let found = shuffler.extract(PartitionId(0)).unwrap();
    assert_eq!((words_of(&found), entries_of(&found).len()), (vec!["0", "200"], 128));

    on_ranks(2, defaults, |rank| {
        let shuffler = Shuffler::across(rank, 0, schema.clone(), &rule).unwrap();
        shuffler.insert(&numbered([0..100, 100..129][rank.rank().index()].clone())).unwrap();
        shuffler.finish_inserting().unwrap();
        is_overflow(shuffler.wait(common::LONG).unwrap_err());
    });
}

#[test]
fn dictionaries_count_against_the_host_limit() {
    let context = Context::builder(Device::cpu()).host_limit(8 << 20).build().unwrap();
    let batch = |first: i64| {
        let entries = Arc::new(Int64Array::from_iter_values(first..first + 10_000));
        batch_of(DictionaryArray::new(Int32Array::from(vec![0]), entries))
    };
    let shuffler = Shuffler::new(&context, batch(0).schema(), &Partitioning::single()).unwrap();
    (0..50).for_each(|_| shuffler.insert(&batch(0)).unwrap());
    let error = (1..50).find_map(|index| shuffler.insert(&batch(10_000 * index)).err());
    assert!(error.unwrap().is_out_of_memory());
    drop(shuffler);
    context.release_unused();
    assert_eq!(context.usage(Tier::Host).held_bytes, 0);
}

#[test]
fn lists_of_nothing_come_back() {
    let (item, nulls) = (
        Field::new("item", DataType::Utf8, true),
        NullBuffer::from_iter((0..50).map(|row| row % 3 > 0)),
    );
    let lists = ListArray::new(
        item.into(),
        OffsetBuffer::new_zeroed(50),
        new_empty_array(&DataType::Utf8),
        Some(nulls),
    );
    assert_hashed_alike(&[batch_of(lists.clone()), batch_of(lists.slice(3, 9))], "[] and null");
}

#[test]
fn a_required_field_may_be_null_under_a_null() {
    let no_words =
        DictionaryArray::<Int8Type>::new(Int8Array::new_null(9), new_empty_array(&DataType::Utf8));
    let mut column: ArrayRef = Arc::new(no_words);
    for _ in 0..2 {
        let field = Field::new("required", column.data_type().clone(), false);
        column = Arc::new(StructArray::new(
            vec![field].into(),
            vec![column],
            Some(NullBuffer::new_null(9)),
        ));
    }
    assert_hashed_alike(&[batch_of(column)], "no valid index");
}

#[test]
fn runs_are_joined_again_and_fit_their_ends() {
    let runs = RunArray::<Int16Type>::try_new(
        &Int16Array::from(vec![10_000, 30_000]),
        &Int64Array::from(vec![1, 2]),
    );
    let batch = batch_of(runs.unwrap());
    for device in devices() {
        let shuffler =
            Shuffler::new(&Context::new(device).unwrap(), batch.schema(), &Partitioning::single())
                .unwrap();
        (0..3).for_each(|_| shuffler.insert(&batch).unwrap());
        shuffler.finish_inserting().unwrap();
        let error = shuffler.extract::<Table>(PartitionId(0)).unwrap_err();
        assert!(error.to_string().contains("column \"c\" would hold 90000"), "{error}");
        let mut found = Vec::new();
        while let Some(piece) =
            shuffler.extract_piece::<RecordBatch>(PartitionId(0), usize::MAX).unwrap()
        {
            let runs = piece["c"].as_run::<Int16Type>();
            assert!(runs.values().len() <= 4);
            found.extend(
                runs.downcast::<arrow_array::PrimitiveArray<Int64Type>>()
                    .unwrap()
                    .into_iter()
                    .flatten(),
            );
        }
        assert!(found.into_iter().eq((0..90_000).map(|row| if row % 30_000 < 10_000 {
            1
        } else {
            2
        })));
    }
}

#[test]
fn names_and_metadata_come_out_as_they_went_in() {
    let notes = |name: &str| HashMap::from([("ARROW:extension:name".to_owned(), name.to_owned())]);
    let item = Field::new("точка", "Timestamp(ms, \"+09:00\")".parse().unwrap(), false)
        .with_metadata(notes("inner"));
    let fields = vec![
        Field::new("id", DataType::FixedSizeBinary(16), false).with_metadata(notes("arrow.uuid")),
        Field::new("a b", DataType::FixedSizeList(item.into(), 2), true),
        Field::new_dictionary("a b", DataType::UInt8, DataType::Utf8, true)
            .with_dict_is_ordered(true),
    ];
    let schema = Arc::new(Schema::new(fields).with_metadata(notes("of the table")));
    let batch = random::batch(&mut Rng::with_seed(1), &schema, 40);
    assert_hashed_alike(std::slice::from_ref(&batch), "metadata");
    let found = shuffled(&Context::new(Device::cpu()).unwrap(), &Partitioning::single(), &[batch]);
    assert_eq!(found[0].schema().field(2).dict_is_ordered(), Some(true));
}

/// `depth` lists of one item, around some numbers.
fn nested(depth: usize) -> RecordBatch {
    let wrap = |items: ArrayRef, _| -> ArrayRef {
        let item = Field::new("item", items.data_type().clone(), true);
        Arc::new(ListArray::new(item.into(), OffsetBuffer::from_lengths([1; 20]), items, None))
    };
    batch_of((0..depth).fold(Arc::new(Int32Array::from_iter_values(0..20)) as ArrayRef, wrap))
}

#[test]
fn columns_nest_64_deep_and_keys_32() {
    assert_hashed_alike(&[nested(32)], "a deep key");
    for device in devices() {
        let context = Context::new(device).unwrap();
        oracle::assert_same(
            &shuffled(&context, &Partitioning::single(), &[nested(64)])[0],
            &nested(64),
            "deep",
        );
        let refusal = |depth, rule| {
            Shuffler::new(&context, nested(depth).schema(), &rule).unwrap_err().to_string()
        };
        assert_eq!(refusal(65, Partitioning::single()), "column \"c\" is nested more than 64 deep");
        assert!(
            refusal(33, Partitioning::hash([0], 2)).ends_with("cannot be a key of the cudf hash")
        );
    }
}

#[test]
fn other_keys_are_refused_by_column_and_type() {
    let context = Context::new(Device::cpu()).unwrap();
    let for_both =
        ["Interval(DayTime)", "List(Interval(YearMonth))", "Union(Dense, 0: (\"a\": Int8))"];
    let for_spark = ["UInt8", "Float16", "Date64", "Timestamp(ns)", "Duration(s)", "Time32(s)"];
    let within = ["Decimal256(39, 0)", "Dictionary(Int8, UInt64)", "Struct(\"a\": UInt32)"];
    for name in for_both.iter().chain(&for_spark).chain(&within) {
        let field = Field::new("key", name.parse().unwrap(), true);
        for function in [HashFunction::Cudf, HashFunction::Spark] {
            let rule = Partitioning::hash(["key"], 2).with_hash(function);
            let error =
                Shuffler::new(&context, Schema::new(vec![field.clone()]).into(), &rule).err();
            let expected = format!(
                "column \"key\" has the type {}, which cannot be a key of the {function} hash",
                field.data_type()
            );
            let is_refused = function == HashFunction::Spark || for_both.contains(name);
            assert_eq!(error.map(|error| error.to_string()), is_refused.then_some(expected));
        }
    }
}

#[test]
fn a_dictionary_may_be_larger_than_the_device() {
    let entries = StringArray::from_iter_values((0..3000).map(|entry| format!("{entry:2000}")));
    let batch = batch_of(DictionaryArray::new(Int16Array::from(vec![2999, 7]), Arc::new(entries)));
    on_ranks(
        2,
        |_, options| options.device_limit(4 << 20),
        |rank| {
            let shuffler = Shuffler::all_gather(rank, 0, batch.schema()).unwrap();
            shuffler.insert(&batch).and_then(|()| shuffler.finish_inserting()).unwrap();
            let found: RecordBatch = shuffler.extract(PartitionId(0)).unwrap();
            oracle::assert_same(&found.slice(2, 2), &batch, "a large dictionary");
        },
    );
}

#[test]
fn small_batches_do_not_overflow_their_offsets_together() {
    let (item, items) = (Field::new("item", DataType::Null, true), 1 << 30);
    let nothing = Arc::new(arrow_array::NullArray::new(items));
    let batch =
        batch_of(ListArray::new(item.into(), OffsetBuffer::from_lengths([items]), nothing, None));
    let shuffler = Shuffler::new(
        &Context::new(Device::cpu()).unwrap(),
        batch.schema(),
        &Partitioning::single(),
    )
    .unwrap();
    (0..5).for_each(|_| shuffler.insert(&batch).unwrap());
    shuffler.finish_inserting().unwrap();
    let next = || shuffler.extract_piece::<RecordBatch>(PartitionId(0), usize::MAX).unwrap();
    let lengths =
        std::iter::from_fn(next).map(|piece| piece["c"].as_list::<i32>().value_length(0) as usize);
    assert_eq!(Vec::from_iter(lengths), [items; 5]);
}
