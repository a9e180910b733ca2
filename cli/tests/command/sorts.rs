//! `gpushuffle sort`, `shuffle --sort-by` and `shuffle --random`.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, DictionaryArray, Int64Array, RecordBatch, StringArray, StructArray};
use arrow_schema::{Field, Schema};
use gpushuffle::{Communicator, Context, Device};
use gpushuffle_files::{FileSort, Manifest, StoredScheme};
use gpushuffle_testing::order::{self, Key};
use gpushuffle_testing::random::{Rng, pairs};
use gpushuffle_testing::{oracle, value};
use parquet::file::metadata::ParquetMetaDataReader;
use serde_json::{Value, json};

use crate::support::{Scratch, back_ends, integers, ipc_file, table};
use crate::verify::{edit_manifest, swap};

/// The flights, and the keys with these names and directions.
fn flights(scratch: &Scratch, keys: &[(&str, bool, bool)]) -> (RecordBatch, Vec<Key>) {
    let batch = scratch.read("flights.parquet");
    let keys =
        keys.iter().map(|key| (batch.schema().index_of(key.0).unwrap(), key.1, key.2)).collect();
    (batch, keys)
}

/// What each row group of a file declares.
fn sorting_columns(scratch: &Scratch, name: &str) -> Vec<Vec<Key>> {
    let footer = ParquetMetaDataReader::new()
        .parse_and_finish(&File::open(scratch.path(name)).unwrap())
        .unwrap();
    let declared = footer.row_groups().iter().map(|group| {
        let columns = group.sorting_columns().into_iter().flatten();
        columns
            .map(|column| (column.column_idx as usize, column.descending, column.nulls_first))
            .collect()
    });
    declared.collect()
}

#[test]
fn the_files_in_order_of_their_names_are_the_sorted_input() {
    let scratch = Scratch::new();
    let (input, keys) = flights(&scratch, &[("dest", false, true), ("dep_delay", true, true)]);
    let expected = order::sorted(&input, &keys);
    let mut manifests = Vec::new();
    for (device, ranks) in back_ends().into_iter().flat_map(|device| [(device, 1), (device, 3)]) {
        scratch.succeeds(&format!(
            "sort flights.parquet --on dest,dep_delay --descending dep_delay --nulls first --partitions 12 --row-group-size 1000 --device {device} --ranks {ranks} --out out --overwrite"
        ));
        oracle::assert_same(&scratch.rows_of("out"), &expected, device);
        assert!(scratch.succeeds("verify out").contains("every row is in order"));
        let files = Manifest::read(scratch.path("out")).unwrap().files;
        assert!(files.iter().map(|file| &file.name).eq(&scratch.names("out")[1..]));
        assert_eq!(sorting_columns(&scratch, "out/part.00011.parquet"), vec![keys.clone(); 3]);
        manifests.push(Vec::from_iter(files.into_iter().map(|file| (file.rows, file.bounds))));
    }
    assert!(manifests.iter().all(|own| *own == manifests[0]));
    let manifest = scratch.json("out/_manifest.json");
    assert_eq!((&manifest["format_version"], &manifest["scheme"]), (&json!(2), &json!("range")));
    assert_eq!(
        manifest["order"][1],
        json!({"key": "dep_delay", "descending": true, "nulls_first": true})
    );
    assert_eq!(manifest["files"][0]["bounds"]["first"][0], "ALB");
    assert_eq!(manifest["files"][11]["bounds"]["last"][0], "XNA");
}

/// Sorts a random table into each format, and returns how many formats could hold it.
fn formats_verified(seed: u64) -> usize {
    let (scratch, mut verified) = (Scratch::new(), 0);
    let (batch, keys) = order::random_keys(seed, 400);
    let keys = Vec::from_iter(keys.iter().map(|key| (key.0, key.1, keys[0].2)));
    scratch.write_ipc("in", &batch);
    let names = |keys: &mut dyn Iterator<Item = &Key>| {
        Vec::from_iter(keys.map(|key| format!("k{}", key.0))).join(",")
    };
    let mut flags = format!(
        "--on {} --nulls {}",
        names(&mut keys.iter()),
        if keys[0].2 { "first" } else { "last" }
    );
    if keys.iter().any(|key| key.1) {
        flags += &format!(" --descending {}", names(&mut keys.iter().filter(|key| key.1)));
    }
    for format in ["arrow", "parquet", "jsonl"] {
        let job =
            |verb: &str| format!("{verb} --partitions 3 --format {format} --out out --overwrite");
        let sorted = scratch.command(&job(&format!("sort in {flags}"))).output().unwrap();
        if !sorted.status.success() {
            let shuffled = scratch.command(&job("shuffle in --round-robin")).output().unwrap();
            assert!(format != "arrow" && !shuffled.status.success(), "seed {seed}: {sorted:?}");
            continue;
        }
        let verdict = scratch.command("verify out").output().unwrap();
        assert!(verdict.status.success(), "seed {seed}, {format}, {}: {verdict:?}", batch.schema());
        verified += 1;
        if format == "arrow" {
            let files = Manifest::read(scratch.path("out")).unwrap().files;
            let found = files
                .iter()
                .flat_map(|file| value::rows(&scratch.read(format!("out/{}", file.name))));
            assert!(found.eq(value::rows(&order::sorted(&batch, &keys))), "seed {seed}");
        }
    }
    verified
}

#[test]
fn every_key_type_verifies_in_every_format_that_holds_it() {
    // Each of some 360 commands starts the GPU, which takes too long one after another.
    let threads = [0, 10, 20, 30, 40, 50].map(|first| {
        std::thread::spawn(move || (first..first + 10).map(formats_verified).sum::<usize>())
    });
    let verified: usize = threads.into_iter().map(|thread| thread.join().unwrap()).sum();
    assert!(verified > 140, "{verified}");
}

#[test]
fn files_of_a_limited_size_and_in_directories_are_sorted_and_have_bounds() {
    let scratch = Scratch::new();
    let (input, keys) = flights(&scratch, &[("tailnum", false, false)]);
    for format in ["parquet", "arrow", "jsonl"] {
        scratch.succeeds(&format!("sort flights.parquet --on tailnum --partitions 2 --max-file-size 100KB --format {format} --out out --overwrite"));
        assert!(scratch.names("out").contains(&format!("part.00001.0000001.{format}")));
        scratch.succeeds("verify out");
        assert_eq!(
            integers(&scratch.read_inputs("out")["flight"]),
            integers(&order::sorted(&input, &keys)["flight"])
        );
    }
    scratch.succeeds("sort flights.parquet --on dest,origin,flight --partition-by origin --partitions 3 --out out --overwrite");
    scratch.succeeds("verify out");
    let order = Manifest::read(scratch.path("out")).unwrap().order;
    assert!(order.iter().map(|key| &key.key).eq(["dest", "flight"]));
    let stored = scratch.read("out/origin=JFK/part.00002.parquet").schema();
    let declared = ["dest", "flight"].map(|name| (stored.index_of(name).unwrap(), false, false));
    assert_eq!(sorting_columns(&scratch, "out/origin=JFK/part.00002.parquet"), [declared]);
}

#[test]
fn only_keys_that_parquet_orders_alike_are_declared() {
    let scratch = Scratch::new();
    scratch.write_bytes("in", r#"{"tags": ["b"], "meta": {"a": 1, "url": "x"}, "n": 1}"#);
    for (on, declared) in
        [("n,meta.url", vec![3, 2]), ("n,tags,meta.a", vec![3]), ("meta,n", vec![])]
    {
        scratch.succeeds(&format!("sort in --on {on} --out out --overwrite"));
        scratch.succeeds("verify out");
        assert!(
            sorting_columns(&scratch, "out/part.00000.parquet")[0]
                .iter()
                .map(|key| key.0)
                .eq(declared),
            "{on}"
        );
    }
}

#[test]
fn long_keys_have_short_bounds() {
    let scratch = Scratch::new();
    let keys = StringArray::from_iter([Some(format!("a{}", "é".repeat(9000))), None]);
    scratch.write("in", &table([("k", Arc::new(keys))]), 9);
    scratch.succeeds("sort in --on k --out out");
    scratch.succeeds("verify out");
    let bounds = json!({"first": [format!("a{}", "é".repeat(63))], "last": [null]});
    assert_eq!(scratch.json("out/_manifest.json")["files"][0]["bounds"], bounds);
}

#[test]
fn verify_finds_disorder_and_wrong_bounds() {
    let scratch = Scratch::new();
    scratch.write("in", &table([("k", Arc::new(Int64Array::from_iter_values((0..90).rev())))]), 50);
    let sort = || scratch.succeeds("sort in --on k --partitions 3 --out out --overwrite");
    sort();
    edit_manifest(&scratch, |manifest| manifest["files"][1]["bounds"]["last"][0] = json!("58"));
    scratch.fails(
        "verify out",
        r#"part.00001.parquet has changed (its bounds are {"first":["30"],"last":["59"]}, not"#,
    );
    sort();
    edit_manifest(&scratch, |manifest| manifest["order"][0]["descending"] = json!(true));
    scratch.fails(
        "verify out",
        "part.00000.parquet is misplaced (its row 1 sorts before the one above it)",
    );
    sort();
    swap(&scratch, "part.00001.parquet", "part.00002.parquet");
    edit_manifest(&scratch, |manifest| {
        manifest["files"].as_array_mut().unwrap().swap(1, 2);
        for id in [1, 2] {
            (manifest["files"][id]["name"], manifest["files"][id]["partition"]) =
                (json!(format!("part.0000{id}.parquet")), json!(id));
        }
    });
    scratch.fails("verify out", "part.00002.parquet is misplaced (its first row sorts before the last of part.00001.parquet)");
    sort();
    edit_manifest(&scratch, |manifest| manifest["order"][0]["by_dictionary"] = json!(true));
    scratch.fails("verify out", r#"its key "k" is not an ordered dictionary"#);
    edit_manifest(&scratch, |manifest| manifest["order"] = json!([]));
    scratch.fails("verify out", "its files have bounds, and it has no order");
}

#[test]
fn sort_by_sorts_each_hash_partition_and_keeps_its_name() {
    let scratch = Scratch::new();
    let (input, keys) = flights(&scratch, &[("arr_delay", true, false)]);
    for ranks in [1, 3] {
        scratch.succeeds(&format!(
            "shuffle flights.parquet --on tailnum --sort-by arr_delay --descending arr_delay --partitions 5 --ranks {ranks} --out out --overwrite"
        ));
        scratch.assert_shuffled("out", &[order::sorted(&input, &keys)], &["tailnum"], 0, 5);
        assert!(
            scratch
                .succeeds("verify out")
                .contains("right partition, and each partition is sorted")
        );
        assert_eq!(sorting_columns(&scratch, "out/part.4.parquet"), std::slice::from_ref(&keys));
    }
    edit_manifest(&scratch, |manifest| manifest["order"][0]["nulls_first"] = json!(true));
    scratch.fails("verify out", "sorts before the one above it");
}

#[test]
fn a_drawn_seed_is_recorded_and_gives_the_same_order_again() {
    let scratch = Scratch::new();
    scratch.write("in", &pairs(&mut Rng::with_seed(0), 0, 5000), 700);
    let printed = scratch.succeeds("shuffle in --random --partitions 11 --ranks 3 --out drawn");
    let StoredScheme::Random { seed } = Manifest::read(scratch.path("drawn")).unwrap().scheme
    else {
        panic!()
    };
    assert!(
        printed.contains(&seed.to_string()) && scratch.path("drawn/part.00010.parquet").exists()
    );
    let mut drawn = integers(&scratch.verified_rows("drawn")["value"]);
    for device in back_ends() {
        scratch.succeeds(&format!(
            "shuffle in --random --seed {seed} --device {device} --out again --overwrite"
        ));
        assert_eq!(integers(&scratch.rows_of("again")["value"]), drawn);
    }
    scratch.succeeds("shuffle in --random --out again --overwrite");
    assert_ne!(integers(&scratch.rows_of("again")["value"]), drawn);
    drawn.sort();
    assert!(drawn.into_iter().eq((0..5000).map(Some)));
}

#[test]
fn a_partition_larger_than_the_limits_is_sorted() {
    let (scratch, input) = (Scratch::new(), pairs(&mut Rng::with_seed(0), 0, 1_200_000));
    scratch.write_ipc("in", &input);
    let mut keys = integers(&input["key"]);
    keys.sort();
    scratch.succeeds("sort in --on key --partitions 1 --format arrow --device-limit 4MiB --host-limit 12MiB --stats-json stats --out out");
    assert!(scratch.json("stats")["ranks"][0]["tiers"]["disk"]["spilled_bytes"] != 0);
    assert!(integers(&scratch.verified_rows("out")["key"]) == keys);
}

/// 20 MB of rows, whose keys are narrow and repeat a lot.
fn rows_with_narrow_keys() -> RecordBatch {
    let (rng, rows) = (&mut Rng::with_seed(4), 60_000);
    let hot = Int64Array::from_iter((0..rows).map(|_| rng.bool().then(|| rng.i64(-9..50).max(0))));
    let words =
        DictionaryArray::<Int32Type>::from_iter((0..rows).map(|_| ["z", "a", "m"][rng.usize(..3)]));
    let field = Arc::new(Field::new("n", hot.data_type().clone(), true));
    let nested = StructArray::from(vec![(field, Arc::new(hot.clone()) as _)]);
    let text = StringArray::from_iter_values((0..rows).map(|row| format!("{row:>300}")));
    table([
        ("hot", Arc::new(hot)),
        ("word", Arc::new(words)),
        ("meta", Arc::new(nested)),
        ("text", Arc::new(text)),
    ])
}

#[test]
fn rows_spill_once_if_their_keys_can_be_read_first() {
    let (scratch, input) = (Scratch::new(), rows_with_narrow_keys());
    scratch.write("in", &input, 1000);
    for (on, keys) in [("meta.n", &[0][..]), ("word,hot", &[1, 0])] {
        let expected =
            order::sorted(&input, &Vec::from_iter(keys.iter().map(|&at| (at, false, false))));
        let sort = |flags: &str| {
            scratch.succeeds(&format!(
                "sort in --on {on} --partitions 50 --stats-json stats --out out --overwrite {flags}"
            ));
            assert_eq!(&scratch.verified_rows("out")["text"], &expected["text"], "{on} {flags}");
            let files = Manifest::read(scratch.path("out")).unwrap().files;
            Vec::from_iter(files.into_iter().map(|file| (file.rows, file.bounds)))
        };
        let in_memory = sort("--device cpu");
        for (device, ranks) in back_ends().into_iter().flat_map(|own| [(own, 1), (own, 3)]) {
            assert_eq!(
                sort(&format!("--device {device} --ranks {ranks} --device-limit 6MiB")),
                in_memory
            );
            let stats = scratch.json("stats");
            let sum = |of: fn(&Value) -> &Value| -> u64 {
                stats["ranks"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|rank| of(rank).as_u64().unwrap())
                    .sum()
            };
            assert_eq!(sum(|rank| &rank["rows_read"]), 60_000);
            let spilled = sum(|rank| &rank["tiers"]["host"]["spilled_bytes"]);
            assert!(ranks > 1 || (10_000_000..28_000_000).contains(&spilled), "{spilled}");
        }
    }
}

#[test]
fn keys_that_are_read_first_may_be_in_folder_names() {
    let (scratch, input) = (Scratch::new(), rows_with_narrow_keys());
    for (at, day) in [10, 9].into_iter().enumerate() {
        scratch.write(&format!("in/day={day}/rows"), &input.slice(30_000 * at, 30_000), 1000);
    }
    scratch.succeeds("sort in --on day --partitions 9 --device cpu --device-limit 6MiB --out out");
    let found = scratch.verified_rows("out");
    assert_eq!(&found["text"].slice(0, 30_000), &input["text"].slice(30_000, 30_000));
    assert_eq!(&found["text"].slice(30_000, 30_000), &input["text"].slice(0, 30_000));
}

#[test]
fn ranks_agree_on_whether_keys_are_read_first() {
    let (scratch, input) = (Scratch::new(), rows_with_narrow_keys());
    // With two row groups, one of three ranks has no rows.
    scratch.write("in", &input, 30_000);
    let expected = order::sorted(&input, &[(0, false, false)]);
    for limits in [[6, 6, 6], [6, 500, 6]] {
        let limited = |mib: usize| Context::builder(Device::cpu()).device_limit(mib << 20).build();
        let ranks = Communicator::in_process(&limits.map(|mib| limited(mib).unwrap())).unwrap();
        let job =
            FileSort::new([scratch.path("in")], scratch.path("out"), ["hot"], 7).overwrite(true);
        std::thread::scope(|scope| {
            for rank in &ranks {
                scope.spawn(|| job.run_across(rank).unwrap());
            }
        });
        assert_eq!(&scratch.verified_rows("out")["text"], &expected["text"]);
    }
}

#[test]
fn a_damaged_page_of_keys_ends_the_job_on_every_rank() {
    let scratch = Scratch::new();
    scratch.write("in", &rows_with_narrow_keys(), 1000);
    let mut bytes = std::fs::read(scratch.path("in")).unwrap();
    let footer =
        ParquetMetaDataReader::new().parse_and_finish(&File::open(scratch.path("in")).unwrap());
    let page = footer.unwrap().row_group(59).column(0).data_page_offset() as usize;
    bytes[page..page + 20].fill(0xff);
    scratch.write_bytes("in", bytes);
    let sort = "sort in --on hot --partitions 9 --device cpu --device-limit 6MiB --out out";
    for ranks in [1, 3] {
        scratch.fails(&format!("{sort} --ranks {ranks}"), "hot");
        assert!(!scratch.path("out").exists());
    }
}

#[test]
fn long_keys_are_sorted_through_the_disk() {
    let (scratch, tail) = (Scratch::new(), "p".repeat(100_000));
    let keys = Vec::from_iter((0..500).map(|row| format!("{:03}{tail}", row * 7 % 500)));
    let input = table([("k", Arc::new(StringArray::from_iter_values(&keys)))]);
    let batches = Vec::from_iter((0..100).map(|at| input.slice(5 * at, 5)));
    scratch.write_bytes("in", ipc_file(&batches, Default::default()));
    let sort = "sort in --on k --device cpu --format arrow --host-limit 20MiB --out out";
    scratch.fails(&format!("{sort} --partitions 400"), "raise --host-limit");
    scratch.succeeds(&format!("{sort} --partitions 1"));
    let found = scratch.verified_rows("out");
    let numbers = found["k"].as_string::<i32>().iter().map(|key| key.unwrap()[..3].parse());
    assert!(numbers.eq((0..500).map(Ok::<usize, _>)));
}

#[test]
fn verify_says_that_json_lines_cannot_show_a_dictionarys_order() {
    let (scratch, sizes) = (Scratch::new(), DictionaryArray::<Int32Type>::from_iter(["lo", "hi"]));
    let field = Field::new("k", sizes.data_type().clone(), true).with_dict_is_ordered(true);
    let input = RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![Arc::new(sizes)]);
    scratch.write_ipc("in", &input.unwrap());
    scratch.succeeds("sort in --on k --format jsonl --out out");
    assert!(scratch.succeeds("verify out").contains(r#"in order by the keys before "k", whose"#));
}

#[test]
fn an_input_without_rows_gives_empty_files() {
    let scratch = Scratch::new();
    scratch.write("in", &pairs(&mut Rng::with_seed(0), 0, 0), 9);
    for job in ["sort in --on key", "shuffle in --random", "shuffle in --on key --sort-by value"] {
        scratch.succeeds(&format!("{job} --partitions 2 --ranks 3 --out out --overwrite"));
        assert_eq!(scratch.verified_rows("out").num_rows(), 0);
    }
}

#[test]
fn bad_keys_and_flags_are_refused_before_any_work() {
    let scratch = Scratch::new();
    let spans = arrow_array::IntervalYearMonthArray::from(vec![1]);
    scratch.write_ipc(
        "in",
        &table([("span", Arc::new(spans)), ("n", Arc::new(Int64Array::from(vec![1])))]),
    );
    for (job, cause) in [
        ("sort in --on span", "no order"),
        ("shuffle in --on n --sort-by span", "no order"),
        ("sort in --on m", "no column \"m\""),
        ("sort in --on n --descending span", "--descending names \"span\", which is not in --on"),
        ("sort in --on n --layout spark", "--layout spark needs --hash spark"),
        ("shuffle in --on n --seed 4294967296", "--seed is 0 to 4294967295 for a hash"),
    ] {
        scratch.fails(&format!("{job} --out out"), cause);
    }
    for flags in
        ["--random --on n", "--random --sort-by n", "--on n --descending n", "--on n --nulls first"]
    {
        assert_eq!(
            scratch
                .command(&format!("shuffle in {flags} --out out"))
                .output()
                .unwrap()
                .status
                .code(),
            Some(2),
            "{flags}"
        );
    }
}
