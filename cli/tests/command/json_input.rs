//! JSON Lines input: its lines, its compression, and files that are not JSON Lines after all.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{Int64Array, RecordBatch, StringArray};
use gpushuffle_testing::random::Rng;

use crate::support::{Scratch, integers, table};

pub const READ: &str = "--round-robin --partitions 1 --out out";

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn zstd(text: &[u8]) -> Vec<u8> {
    zstd::encode_all(text, 1).unwrap()
}

#[test]
fn lines_as_people_save_them_give_the_same_rows() {
    let scratch = Scratch::new();
    let (a, b) = (r#"{"n":1,"s":"é"}"#, r#" { "s" : "\ud83d\ude00" , "\u006e" : -2 } "#);
    let expected = table([
        ("n", Arc::new(Int64Array::from(vec![1, -2]))),
        ("s", Arc::new(StringArray::from(vec!["é", "😀"]))),
    ]);
    let clean = format!("{a}\n{b}\n").into_bytes();
    let skippable = b"\x50\x2a\x4d\x18\x02\0\0\0ab".to_vec();
    for bytes in [
        format!("{a}\n{b}").into_bytes(),
        format!("\u{feff}{a}\r\n{b}\r\n").into_bytes(),
        format!("\n\n{a}\n \t\r\n{b}\n\n ").into_bytes(),
        format!("\u{feff}{a}\n\u{feff}{b}\n").into_bytes(),
        [gzip(&clean[..7]), gzip(b""), gzip(&clean[7..])].concat(),
        [skippable.clone(), zstd(&clean[..7]), skippable, zstd(&clean[7..])].concat(),
    ] {
        scratch.write_bytes("lines", &bytes);
        assert_eq!(scratch.read_inputs("lines"), expected, "{bytes:?}");
    }
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    let scratch = Scratch::new();
    let deep = format!("{{\"d\":{}", "[".repeat(100_000));
    let keys = Vec::from_iter((0..10_001).map(|key| format!("\"{key}\":1")));
    let wide = format!("{{\"m\":{{{}}}}}", keys.join(","));
    for (line, cause) in [
        (&br#"{"a":1"#[..], "line 3 ends inside its object"),
        (br#"{"s":"cut"#, "line 3 ends inside its object"),
        (br#"{"a":1 "b":2}"#, "line 3, byte 8: expected ',' or '}'"),
        (br#"{"a":1}{"a":2}"#, "line 3, byte 8: there is more text"),
        (b"{\"a\":1}\r{\"a\":2}", "has only CR"),
        (br#"{"a":007}"#, "line 3, byte 6: the number is not valid"),
        (br#"{'a':1}"#, "expected a key in double quotes"),
        (br#"{"a":1,}"#, "JSON allows no comma before '}'"),
        (br#"{"a":None}"#, "expected a value"),
        (br#"[1]"#, "line 3, byte 1: each line must be a JSON object"),
        (b"{\"s\":\"caf\xe9\"}", "line 3, byte 10: it is not UTF-8"),
        (br#"{"s":"\ud83d"}"#, "half of a UTF-16 surrogate pair"),
        (br#"{"a":1,"a":2}"#, r#"line 3: the key "a" appears twice"#),
        (br#"{"o":[{"b":null,"\u0062":2}]}"#, r#"line 3: in field "o": the key "b" appears"#),
        (br#"{"a":"1"}"#, r#"line 3: field "a" is a string, but a number on line 1"#),
        (br#"{"o":[{"b":[]},{"b":true}]}"#, r#"line 3: field "o[].b" is"#),
        (br#"{"a":1e999}"#, r#"line 3: in field "a": expected a number that fits Float64"#),
        (deep.as_bytes(), "line 3, byte 55: it nests deeper than the limit of 50"),
        (wide.as_bytes(), "more than 10000 different fields"),
    ] {
        scratch.write_bytes("in.jsonl", [b"{\"a\":0}\n\n", line, b"\n{\"a\":4}\n"].concat());
        let message = scratch.fails(&format!("shuffle in.jsonl {READ}"), cause);
        assert!(message.starts_with("error: cannot read in.jsonl: line 3"), "{message}");
    }
}

#[test]
fn a_file_that_is_not_json_lines_is_named_with_its_cause() {
    let scratch = Scratch::new();
    let text = "{\"a\":1}\n".repeat(1000);
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let cut = |bytes: Vec<u8>| bytes[..bytes.len() - 3].to_vec();
    let endless = [zstd(b"{\"a\":1}\n{\"s\":\""), zstd(&[b'x'; 1 << 20]).repeat(1000)].concat();
    for (name, bytes, cause) in [
        ("a.json", b"[\n{\"a\":1}\n]".to_vec(), "it starts a JSON array"),
        ("b.json", b"{\r\n  \"a\": 1\r\n}".to_vec(), "cut short or pretty-printed"),
        ("c.jsonl", [&[0xff, 0xfe], &utf16[..]].concat(), "it is UTF-16"),
        ("d.jsonl.gz", gzip(&utf16), "it is UTF-16"),
        ("e.jsonl.gz", cut(gzip(text.as_bytes())), "its gzip data is cut short or damaged"),
        ("f.jsonl.zst", cut(zstd(text.as_bytes())), "its Zstandard data is cut short"),
        ("g.jsonl.bz2", b"BZh91AY".to_vec(), "it is compressed with bzip2"),
        ("h.jsonl", Vec::new(), "it is empty"),
        ("i.csv.gz", gzip(b"a,b\n1,2\n"), "CSV does not say its types"),
        ("j.parquet", b"{\"error\":\"not found\"}".to_vec(), "its name says Parquet"),
        ("k.jsonl.zst", endless, "line 2 is longer than the limit of 64 MiB"),
    ] {
        scratch.write_bytes(name, bytes);
        assert!(scratch.fails(&format!("shuffle {name} {READ}"), cause).contains(name));
    }
}

/// Over 8 MiB of lines of uneven lengths, so several segments. Only the last has the field `late`.
fn many_lines() -> (String, RecordBatch) {
    let (rng, rows) = (&mut Rng::with_seed(1), 12_000);
    let length = |row| if row == 5000 { 600_000 } else { rng.usize(..1400) };
    let texts = Vec::from_iter((0..rows).map(length).map(|length| "x".repeat(length)));
    let line = |(row, text): (usize, &String)| match row {
        11_999 => format!("{{\"n\":{row},\"s\":\"{text}\",\"late\":7}}"),
        _ if row % 100 == 0 => format!("{{\"n\":{row},\"s\":\"{text}\"}}\n\n"),
        _ => format!("{{\"n\":{row},\"s\":\"{text}\"}}\n"),
    };
    let late = Int64Array::from_iter((1..=rows).map(|row| (row == rows).then_some(7)));
    let rows = table([
        ("n", Arc::new(Int64Array::from_iter_values(0..rows))),
        ("s", Arc::new(StringArray::from(texts.clone()))),
        ("late", Arc::new(late)),
    ]);
    (texts.iter().enumerate().map(line).collect(), rows)
}

#[test]
fn any_ranks_and_limits_give_the_same_rows_and_the_same_first_error() {
    let (scratch, (text, rows)) = (Scratch::new(), many_lines());
    scratch.write_bytes("plain", &text);
    scratch.write_bytes("packed", zstd(text.as_bytes()));
    let job = "--round-robin --partitions 3 --format arrow --out out --overwrite";
    for flags in ["plain", "packed", "plain --ranks 3 --host-limit 24MiB", "packed --ranks 2"] {
        scratch.succeeds(&format!("shuffle {flags} {job}"));
        scratch.assert_round_robin("out", &rows, 3);
    }
    // Each hundredth row is followed by a blank line.
    for (damage, cause) in [("\"n\":0,", "line 11921: the key"), (",", "line 11921, byte 12")] {
        let damaged = ["11801", "11990"].iter().fold(text.clone(), |text, row| {
            text.replace(&format!("\"n\":{row},"), &format!("\"n\":{row},{damage}"))
        });
        scratch.write_bytes("plain", damaged);
        scratch.fails(&format!("shuffle plain {job}"), cause);
    }
}

#[test]
fn sparse_objects_keep_the_host_limit() {
    let scratch = Scratch::new();
    // As arrays, these 60 KB of lines take 32 MB.
    let keys = Vec::from_iter((0..200).map(|key| format!("\"{key}\":1")));
    let empty = format!("{{\"l\":[{}{{}}]}}\n", "{},".repeat(999));
    scratch.write_bytes("in", format!("{{\"l\":[{{{}}}]}}\n{}", keys.join(","), empty.repeat(20)));
    scratch.succeeds(
        "shuffle in --round-robin --partitions 1 --format arrow --host-limit 64MiB --out all",
    );
    let lists = scratch.read("all/part.0.arrow").column(0).to_data();
    assert_eq!((lists.len(), lists.child_data()[0].len()), (21, 20_001));
    scratch.write_bytes("more", format!("{{\"l\":[{}{{}}]}}\n", "{},".repeat(50_000)));
    let cause = "more: line 1: its row is too large for the host limit";
    scratch.fails(&format!("shuffle in more {READ} --format arrow --host-limit 64MiB"), cause);
}

#[test]
fn the_files_of_an_input_are_inferred_together() {
    let scratch = Scratch::new();
    scratch.write_bytes("in/day=1/a.jsonl", r#"{"a":1,"bad":[{"x":"}"}]}"#);
    scratch.write_bytes("in/day=2/b.json.gz", gzip(br#"{"b":2,"day":9,"bad":"]"}"#));
    scratch.write_bytes("in/day=3/c.json.gz", gzip(b""));
    let cause = r#"b.json.gz: line 1: field "bad" is a string, but an array on line 1 of in/day=1"#;
    scratch.fails(&format!("shuffle in {READ}"), cause);
    let rows = scratch.read_inputs("in --columns day,b,a");
    let found = Vec::from_iter(rows.columns().iter().map(integers));
    assert_eq!(found, [[Some(1), Some(9)], [None, Some(2)], [Some(1), None]]);

    scratch.succeeds("group-by in --on day --agg sum:b --partitions 1 --out sums");
    assert_eq!(integers(scratch.verified_rows("sums").column(1)), [None, Some(2)]);
}
