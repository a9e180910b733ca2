//! Uploads the dictionary of an Arrow dictionary array, which a table keeps on the host, for the
//! kernels to read.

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

/// Every row group repeats a dictionary that is written whole, so a larger one is written whole
/// only if it is ordered.
pub const MAX_KEPT_DICTIONARY_BYTES: usize = 256 << 10;

/// A dictionary's distinct non-null entries, on the device.
pub(super) struct DeviceDictionary {
    pub(super) leaf: Leaf,
    pub(super) count: usize,
    /// For each key, the index of its entry, or `NONE` for a null.
    pub(super) codes: Buffer,
    /// If only the entries that one table uses were uploaded, that table's renumbered keys.
    pub(super) keys: Option<Buffer>,
    /// If the whole dictionary was uploaded, its page. That keeps its order and its unused entries
    /// in the file.
    pub(super) page: Option<Arc<DictionaryPage>>,
    _values: Table,
}

/// Caches the last whole dictionary that was uploaded for a leaf, since all the tables from a
/// shuffle share one.
pub(super) struct DictionaryCache {
    codec: Codec,
    last: Mutex<Option<(ArrayRef, Arc<DeviceDictionary>)>>,
}

impl DictionaryCache {
    pub(super) fn new(codec: Codec) -> Self {
        DictionaryCache { codec, last: Mutex::default() }
    }

    /// Uploads the dictionary `values` whole if it is small or ordered, and otherwise only the
    /// entries that the keys use.
    ///
    /// # Safety
    /// `keys` must point to `count` keys of `width` bytes, ready on the engine's device.
    pub(super) unsafe fn get(
        &self,
        (engine, leaf): (&Engine, &LeafType),
        values: &ArrayRef,
        (keys, width, count): (usize, usize, usize),
    ) -> Result<Arc<DeviceDictionary>> {
        let (mut last, mut all) =
            (self.last.lock(), (0..values.len()).map(|key| entry(values, key)));
        if let Some((_, entries)) = last.as_ref().filter(|(cached, _)| Arc::ptr_eq(cached, values))
        {
            return Ok(entries.clone());
        }
        let add = |bytes: usize, value: Option<&[u8]>| {
            Some(bytes + 4 + value.map_or(0, <[u8]>::len))
                .filter(|&sum| sum <= MAX_KEPT_DICTIONARY_BYTES)
        };
        let is_small = || leaf.is_top_level() && all.clone().try_fold(0, add).is_some();
        if leaf.has_ordered_dictionary || is_small() {
            let (mut entries, distinct) = DeviceDictionary::new(engine, leaf, &mut all)?;
            if entries.count > 0 {
                entries.page = Some(Arc::new(page_of(&distinct, leaf, self.codec)?));
            }
            let entries = Arc::new(entries);
            return Ok(last.insert((values.clone(), entries)).1.clone());
        }
        drop(last);

        let (mut new_keys, mut used) = (FxHashMap::default(), Vec::new());
        let mut renumber = |key: &[u8]| {
            let key = key.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte));
            *new_keys.entry(key).or_insert_with(|| (used.len() as u32, used.push(key)).0)
        };
        // SAFETY: the range must be ready device memory. It is exactly the keys that this function
        // requires.
        let keys = unsafe {
            engine.read_with(keys..keys + count * width, |all| {
                Ok(Vec::from_iter(all.chunks(width).map(&mut renumber)))
            })?
        };
        let mut used = used.into_iter().map(|key| entry(values, key));
        let (entries, _) = DeviceDictionary::new(engine, leaf, &mut used)?;
        Ok(Arc::new(DeviceDictionary { keys: Some(engine.upload(&keys)?), ..entries }))
    }
}

impl DeviceDictionary {
    /// Uploads the distinct entries, and also returns them as an array on the host.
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
            return Err(leaf.cannot_hold("a dictionary of 4 GiB or more"));
        }
        let batch =
            RecordBatch::try_from_iter([("entries", Arc::new(distinct.clone()) as ArrayRef)]);
        let values = Table::from_batch(&engine.context, &batch.expect("it has one column"))?;
        let leaf = leaf.leaf(&raw_columns(&values)[0].data);
        let (count, keys, page) = (seen.len(), None, None);
        Ok((DeviceDictionary { leaf, count, codes, keys, page, _values: values }, distinct))
    }
}

fn page_of(entries: &LargeBinaryArray, leaf: &LeafType, codec: Codec) -> Result<DictionaryPage> {
    let len = leaf.plain_bytes(entries.len(), entries.values().len());
    if len > MAX_PAGE_BYTES {
        return Err(leaf.cannot_hold("a dictionary too large for a page"));
    }
    let mut body = Vec::with_capacity(len);
    for entry in entries.iter().flatten() {
        body.extend((entry.len() as u32).to_le_bytes());
        body.extend(entry);
    }
    if codec != Codec::None {
        let input = std::mem::replace(&mut body, vec![0; codec.max_compressed_len(len)]);
        let compressed_len = codec.compress(None, &input, &mut body)?;
        body.truncate(compressed_len);
    }
    let mut page = Page { uncompressed_len: len, ..Page::dictionary(entries.len()) };
    let mut stored = Vec::new();
    page.write_header(body.len(), &mut stored);
    stored.extend(body);
    Ok(DictionaryPage { page, stored })
}

/// Returns `None` for a null entry, and for a key that is out of range, as a null's key may be.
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
