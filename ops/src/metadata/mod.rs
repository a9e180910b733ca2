//! Keeps a schema's metadata true of a result.
//!
//! Other libraries describe a table's rows there as well as its columns, and their readers trust
//! it. What is said of rows, order or bounds is dropped. Keys that we do not know are copied.

mod geo;
mod pandas;

use std::sync::Arc;

use arrow_schema::{Field, Metadata, Schema, SchemaRef};
use serde_json::{Map, Value};

pub use self::geo::Conflict;
pub use self::pandas::index_columns;

/// R keeps sort keys and attributes of single rows in a form that only R reads. The others are
/// Hudi's key filter and bounds, and Petastorm's counts and indexes of row groups.
const ABOUT_ROWS: [&str; 7] = [
    "r",
    "org.apache.hudi.bloomfilter",
    "hoodie_bloom_filter_type_code",
    "hoodie_min_record_key",
    "hoodie_max_record_key",
    "dataset-toolkit.num_row_groups_per_file.v1",
    "dataset-toolkit.rowgroups_index.v1",
];

type Object = Map<String, Value>;

/// The input column that a result's column is made of.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub(crate) schema: &'a Schema,
    pub(crate) column: usize,
    /// Whether the result may have nulls where the input has no row.
    pub(crate) is_padded: bool,
}

impl Origin<'_> {
    fn field(&self) -> &Field {
        self.schema.field(self.column)
    }
}

/// The schema for some of a table's rows, in another order or with others of the same columns.
pub fn for_other_rows(schema: &Schema) -> SchemaRef {
    let mut metadata = schema.metadata().clone();
    metadata.retain(|key, _| !ABOUT_ROWS.contains(&key.as_str()));
    update(&mut metadata, pandas::KEY, |own| pandas::for_other_rows(own, schema));
    update(&mut metadata, geo::KEY, |own| geo::for_other_rows(own, schema));
    // Hugging Face's cache would take the result for the input.
    update(&mut metadata, "huggingface", |own| _ = own.shift_remove("fingerprint"));
    Arc::new(schema.clone().with_metadata(metadata))
}

/// As [`for_other_rows`], for a schema from which columns have been removed.
pub fn for_fewer_columns(schema: &Schema) -> SchemaRef {
    let mut metadata = schema.metadata().clone();
    update(&mut metadata, pandas::KEY, |own| pandas::drop_missing(own, schema));
    for_other_rows(&schema.clone().with_metadata(metadata))
}

/// Makes the metadata of one table true of another with the same columns too.
pub fn merge(ours: &mut Metadata, theirs: &Metadata) -> Result<(), Conflict> {
    let differing = |key| (ours.get(key) != theirs.get(key)).then(|| parse(theirs, key)).flatten();
    let (their_pandas, their_geo, mut outcome) =
        (differing(pandas::KEY), differing(geo::KEY), Ok(()));
    their_pandas.inspect(|theirs| update(ours, pandas::KEY, |own| pandas::merge(own, theirs)));
    their_geo.inspect(|theirs| update(ours, geo::KEY, |own| outcome = geo::merge(own, theirs)));
    outcome
}

/// The schema of a join or a group-by, with what its inputs' metadata says of its columns.
pub(crate) fn derived(fields: Vec<Field>, origins: &[Option<Origin<'_>>]) -> SchemaRef {
    let pairs = fields.iter().zip(origins).filter_map(|(field, origin)| Some((field, (*origin)?)));
    let (pairs, mut metadata) = (Vec::from_iter(pairs), Metadata::default());
    for (key, made) in [(pandas::KEY, pandas::derived(&pairs)), (geo::KEY, geo::derived(&pairs))] {
        made.and_then(|made| metadata.insert(key, Value::Object(made).to_string()));
    }
    for_other_rows(&Schema::new_with_metadata(fields, metadata))
}

/// Each pair with its input's value for a key, which is parsed once for each run of one input.
fn with_parsed<'a>(
    pairs: &'a [(&'a Field, Origin<'a>)],
    key: &str,
    mut visit: impl FnMut(&Object, &Field, Origin<'_>),
) {
    for run in pairs.chunk_by(|left, right| std::ptr::eq(left.1.schema, right.1.schema)) {
        if let Some(parsed) = parse(run[0].1.schema.metadata(), key) {
            run.iter().for_each(|&(field, origin)| visit(&parsed, field, origin));
        }
    }
}

fn parse(metadata: &Metadata, key: &str) -> Option<Object> {
    serde_json::from_str(metadata.get(key)?).ok()
}

/// A value that does not change keeps its text.
fn update(metadata: &mut Metadata, key: &str, change: impl FnOnce(&mut Object)) {
    let Some(before) = parse(metadata, key) else { return };
    let mut after = before.clone();
    change(&mut after);
    if after.is_empty() {
        metadata.remove(key);
    } else if after != before {
        metadata.insert(key, Value::Object(after).to_string());
    }
}
