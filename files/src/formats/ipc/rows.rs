//! Reads rows from an IPC file in batches of a requested size, whatever size they are stored in.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, FieldRef};

use super::decode::Decoder;
use super::error::{Result, TooLarge};
use super::index::{Block, DictionaryVersions};
use super::message::{Content, Message};
use super::node::{self, Node};
use super::{BatchSize, IpcFile, dictionary_id};
use gpushuffle_parquet::internal::descend;

pub(super) struct RowReader {
    file: Arc<IpcFile>,
    size: BatchSize,
    /// The stored batches that are left, and the rows to take from each.
    batches: std::vec::IntoIter<(usize, Range<usize>)>,
    /// The columns of the stored batch that is being read, and its remaining rows.
    columns: Vec<Node>,
    rows: Range<usize>,
    /// How many rows to try for the next batch. It is halved when they are too large, and doubled
    /// again when they are small.
    step: usize,
    dictionaries: Dictionaries,
}

/// The dictionaries that have been read, by id.
#[derive(Default)]
struct Dictionaries {
    values: HashMap<i64, ArrayRef>,
    versions: BTreeMap<i64, usize>,
}

impl RowReader {
    pub(super) fn new(
        file: Arc<IpcFile>,
        batches: Vec<(usize, Range<usize>)>,
        size: BatchSize,
    ) -> Self {
        let (batches, dictionaries) = (batches.into_iter(), Dictionaries::default());
        Self { file, size, batches, columns: Vec::new(), rows: 0..0, step: size.rows, dictionaries }
    }

    /// Decodes the next batch. A stored batch without rows gives an empty batch with its
    /// dictionaries.
    pub(super) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (file, fields) = (&*self.file, self.file.schema.fields());
        if self.rows.is_empty() {
            let Some((batch, rows)) = self.batches.next() else { return Ok(None) };
            let entry = &file.index.batches[batch];
            self.dictionaries.load(file, fields, &entry.dictionaries)?;
            let all = file.columns(entry, file.index.schema.fields())?.into_iter().enumerate();
            let read = all.filter(|(at, _)| file.selected.binary_search(at).is_ok());
            (self.columns, self.rows) = (read.map(|(_, node)| node).collect(), rows);
        }
        loop {
            let len = self.step.min(self.rows.len());
            let allowed = if len > 1 { 2 * self.size.bytes } else { self.size.max_row_bytes };
            let mut decoder = self.dictionaries.decoder(file, allowed);
            decoder.caches_view_data = self.size.caches_view_data;
            let rows = self.rows.start..self.rows.start + len;
            let columns = self.columns.iter_mut().map(|node| decoder.array(node, rows.clone()));
            match columns.collect::<Result<Vec<_>>>() {
                Err(error) if error.is::<TooLarge>() && len > 1 => self.step = len / 2,
                columns => {
                    if allowed - decoder.bytes_left < self.size.bytes / 2 {
                        self.step = self.size.rows.min(2 * self.step);
                    }
                    self.rows.start += len;
                    return self.dictionaries.batch(file, columns?, len).map(Some);
                }
            }
        }
    }
}

impl IpcFile {
    /// An empty batch that has the file's dictionaries.
    pub(super) fn empty_batch(&self) -> Result<RecordBatch> {
        let (fields, mut dictionaries) = (self.schema.fields(), Dictionaries::default());
        dictionaries.load(self, fields, self.index.last_dictionaries())?;
        let columns = fields.iter().map(|field| dictionaries.empty(field));
        dictionaries.batch(self, columns.collect::<Result<_>>()?, 0)
    }

    fn columns(&self, entry: &Block, fields: &[FieldRef]) -> Result<Vec<Node>> {
        match Message::read(&self.file, entry.at)?.content {
            Content::Batch(body) | Content::Dictionary { values: body, .. } => {
                node::columns(&self.file, &body, fields)
            }
            _ => Err("it has changed since the job began".into()),
        }
    }
}

impl Dictionaries {
    /// Reads the dictionaries that `fields` use, unless those versions are already loaded.
    fn load(
        &mut self,
        file: &IpcFile,
        fields: &[FieldRef],
        current: &DictionaryVersions,
    ) -> Result<()> {
        if current.is_empty() {
            return Ok(());
        }
        for id in fields.iter().flat_map(descend).filter_map(|field| dictionary_id(&field)) {
            let Some(&version) = current.get(&id) else { continue };
            if self.versions.insert(id, version) == Some(version) {
                continue;
            }
            let (dictionary, mut arrays) = (&file.index.dictionaries[version], Vec::new());
            let values = std::slice::from_ref(&dictionary.values);
            // Nested dictionaries take the versions that were in force when this one was written.
            let mut nested = Dictionaries::default();
            for message in &dictionary.messages {
                nested.load(file, values, &message.dictionaries)?;
                let node = &mut file.columns(message, values)?[0];
                let mut decoder = nested.decoder(file, usize::MAX);
                arrays.push(make_array(decoder.array(node, 0..message.rows)?));
            }
            let arrays = Vec::from_iter(arrays.iter().map(|array| array as &dyn Array));
            self.values.insert(id, arrow_select::concat::concat(&arrays)?);
        }
        Ok(())
    }

    fn decoder(&self, file: &IpcFile, bytes_left: usize) -> Decoder<'_> {
        Decoder {
            is_big_endian: file.index.is_big_endian,
            dictionaries: &self.values,
            bytes_left,
            caches_view_data: false,
        }
    }

    /// Builds a batch. All batches share one `Arc` for each dictionary, by which the shuffler sees
    /// that it has merged that dictionary already.
    fn batch(&self, file: &IpcFile, columns: Vec<ArrayData>, rows: usize) -> Result<RecordBatch> {
        let schema = file.schema.clone();
        let columns = columns.into_iter().map(make_array).zip(schema.fields());
        let columns = columns.map(|(column, field)| {
            match dictionary_id(field).and_then(|id| self.values.get(&id)) {
                Some(values) => column.as_any_dictionary().with_values(values.clone()),
                None => column,
            }
        });
        let (columns, options) =
            (columns.collect(), RecordBatchOptions::new().with_row_count(Some(rows)));
        Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
    }

    fn empty(&self, field: &FieldRef) -> Result<ArrayData> {
        let empty = ArrayData::new_empty(field.data_type());
        let children = match (field.data_type(), dictionary_id(field)) {
            (DataType::Dictionary(..), id) => match id.and_then(|id| self.values.get(&id)) {
                Some(values) => vec![values.to_data()],
                None => return Ok(empty),
            },
            (other, _) => {
                let children = gpushuffle::partition::internal::children(other);
                children.iter().map(|child| self.empty(child)).collect::<Result<_>>()?
            }
        };
        Ok(empty.into_builder().child_data(children).build()?)
    }
}
