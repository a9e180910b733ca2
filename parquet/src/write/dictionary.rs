//! Puts the entries of a dictionary array, which a table keeps on the host, where the kernels read them.

use std::sync::Arc;

use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeBinaryArray, RecordBatch};
use gpushuffle_memory::Buffer;
use gpushuffle_partition::Table;
use gpushuffle_partition::internal::raw_columns;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::leaves::LeafType;
use super::page::{DictionaryPage, MAX_PAGE_BYTES, Page};
use crate::Result;
use crate::codec::Codec;
use crate::engine::Engine;
use crate::kernels::NONE;
use crate::kernels::leaf::Leaf;

/// Every row group repeats the dictionary, so a larger one is kept whole only if it is ordered.
const MAX_UNORDERED_BYTES: usize = 256 << 10;

/// Distinct entries that are not null, on the device.
pub(super) struct Entries {
    pub(super) leaf: Leaf,
    pub(super) count: usize,
    /// For each key, its place among them or `NONE`.
    pub(super) codes: Buffer,
    /// If they are only what one table uses, the keys that replace its own.
    pub(super) keys: Option<Buffer>,
    /// If they are the whole dictionary, which goes into files with its order and its unused entries.
    pub(super) page: Option<Arc<DictionaryPage>>,
    _values: Table,
}

/// The last whole dictionary of a leaf. All the pieces of a shuffle have the same.
pub(super) struct LastDictionary {
    codec: Codec,
    last: Mutex<Option<(ArrayRef, Arc<Entries>)>>,
}

impl LastDictionary {
    pub(super) fn new(codec: Codec) -> Self {
        LastDictionary { codec, last: Mutex::default() }
    }

    /// # Safety
    /// `count` keys of `width` bytes must be at `keys`, ready on the engine's device.
    pub(super) unsafe fn entries(
        &self,
        (engine, leaf): (&Engine, &LeafType),
        values: &ArrayRef,
        (keys, width, count): (usize, usize, usize),
    ) -> Result<Arc<Entries>> {
        let (mut last, mut all) =
            (self.last.lock(), (0..values.len()).map(|key| entry(values, key)));
        if let Some((_, entries)) = last.as_ref().filter(|(own, _)| Arc::ptr_eq(own, values)) {
            return Ok(entries.clone());
        }
        let add = |bytes: usize, own: Option<&[u8]>| {
            Some(bytes + 4 + own.map_or(0, <[u8]>::len)).filter(|&sum| sum <= MAX_UNORDERED_BYTES)
        };
        let is_small = || leaf.is_top_level() && all.clone().try_fold(0, add).is_some();
        if leaf.has_ordered_dictionary || is_small() {
            let (mut entries, distinct) = Entries::new(engine, leaf, &mut all)?;
            if entries.count > 0 {
                entries.page = Some(Arc::new(page_of(&distinct, leaf, self.codec)?));
            }
            let entries = Arc::new(entries);
            return Ok(last.insert((values.clone(), entries)).1.clone());
        }
        drop(last);

        let (mut places, mut used) = (FxHashMap::default(), Vec::new());
        let mut renumber = |key: &[u8]| {
            let key = key.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte));
            *places.entry(key).or_insert_with(|| (used.len() as u32, used.push(key)).0)
        };
        // SAFETY: the caller vouches for the keys.
        let keys = unsafe {
            engine.read_with(keys..keys + count * width, |all| {
                Ok(Vec::from_iter(all.chunks(width).map(&mut renumber)))
            })?
        };
        let mut used = used.into_iter().map(|key| entry(values, key));
        let (entries, _) = Entries::new(engine, leaf, &mut used)?;
        Ok(Arc::new(Entries { keys: Some(engine.upload(&keys)?), ..entries }))
    }
}

impl Entries {
    /// Also gives them on the host.
    fn new(
        engine: &Engine,
        leaf: &LeafType,
        entries: &mut dyn Iterator<Item = Option<&[u8]>>,
    ) -> Result<(Self, LargeBinaryArray)> {
        let (mut seen, mut distinct) = (FxHashMap::default(), LargeBinaryBuilder::new());
        let mut code_of = |entry| {
            let next = seen.len() as u32;
            *seen.entry(entry).or_insert_with(|| (next, distinct.append_value(entry)).0)
        };
        let codes = engine
            .upload(&Vec::from_iter(entries.map(|entry| entry.map_or(NONE, &mut code_of))))?;
        let distinct = distinct.finish();
        if u32::try_from(distinct.values().len()).is_err() {
            return Err(leaf.refuse("a dictionary of 4 GiB or more"));
        }
        let batch =
            RecordBatch::try_from_iter([("entries", Arc::new(distinct.clone()) as ArrayRef)]);
        let values = Table::from_batch(&engine.context, &batch.expect("it has one column"))?;
        let leaf = leaf.leaf(&raw_columns(&values)[0].data);
        Ok((
            Entries { leaf, count: seen.len(), codes, keys: None, page: None, _values: values },
            distinct,
        ))
    }
}

fn page_of(entries: &LargeBinaryArray, leaf: &LeafType, codec: Codec) -> Result<DictionaryPage> {
    let len = leaf.plain_bytes(entries.len(), entries.values().len());
    if len > MAX_PAGE_BYTES {
        return Err(leaf.refuse("a dictionary too large for a page"));
    }
    let mut body = Vec::with_capacity(len);
    for entry in entries.iter().flatten() {
        body.extend((entry.len() as u32).to_le_bytes());
        body.extend(entry);
    }
    if codec != Codec::None {
        let plain = std::mem::replace(&mut body, vec![0; codec.most_compressed_bytes(len)]);
        let stored_len = codec.compress(&plain, &mut body)?;
        body.truncate(stored_len);
    }
    let mut page = Page { is_dictionary: true, entries: entries.len(), len, ..Page::default() };
    let mut stored = Vec::new();
    page.write_header(body.len(), &mut stored);
    stored.extend(body);
    Ok(DictionaryPage { page, stored })
}

/// `None` for a null, and for what a null's key may be.
fn entry(values: &dyn Array, key: usize) -> Option<&[u8]> {
    use arrow_schema::DataType::*;
    (key < values.len() && values.is_valid(key)).then(|| match values.data_type() {
        Utf8 => values.as_string::<i32>().value(key).as_bytes(),
        LargeUtf8 => values.as_string::<i64>().value(key).as_bytes(),
        Utf8View => values.as_string_view().value(key).as_bytes(),
        Binary => values.as_binary::<i32>().value(key),
        LargeBinary => values.as_binary::<i64>().value(key),
        _ => values.as_binary_view().value(key),
    })
}
