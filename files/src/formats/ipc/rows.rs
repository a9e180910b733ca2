//! Reads rows from an IPC file in batches of the reader's size, whatever size they are stored in.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, FieldRef};

use super::BatchSize;
use super::decode::{Decoder, TooLarge};
use super::index::{Current, Entry};
use super::message::{Content, Message};
use super::node::{self, Node};
use super::{IpcFile, Outcome, dictionary_id};
use gpushuffle_parquet::internal::descend;

pub(super) struct Rows {
    file: Arc<IpcFile>,
    size: BatchSize,
    /// The stored batches that are left, and the rows to take from each.
    batches: std::vec::IntoIter<(usize, Range<usize>)>,
    /// The one that is being read, and what is left of its rows.
    columns: Vec<Node>,
    rows: Range<usize>,
    /// How many rows to try for next.
    step: usize,
    dictionaries: Dictionaries,
}

/// The dictionaries that have been read, by id.
#[derive(Default)]
struct Dictionaries {
    values: HashMap<i64, ArrayRef>,
    versions: BTreeMap<i64, usize>,
}

impl Rows {
    pub(super) fn new(
        file: Arc<IpcFile>,
        batches: Vec<(usize, Range<usize>)>,
        size: BatchSize,
    ) -> Self {
        let (batches, dictionaries) = (batches.into_iter(), Dictionaries::default());
        Rows { file, size, batches, columns: Vec::new(), rows: 0..0, step: size.rows, dictionaries }
    }

    /// A stored batch without rows gives an empty one, which has its dictionaries.
    pub(super) fn next_batch(&mut self) -> Outcome<Option<RecordBatch>> {
        let (file, fields) = (&*self.file, self.file.schema.fields());
        if self.rows.is_empty() {
            let Some((batch, rows)) = self.batches.next() else { return Ok(None) };
            let entry = &file.index.batches[batch];
            self.dictionaries.load(file, fields, &entry.dictionaries)?;
            let all = file.columns(entry, file.index.schema.fields())?.into_iter().enumerate();
            let read = all.filter(|(at, _)| file.places.binary_search(at).is_ok());
            (self.columns, self.rows) = (read.map(|(_, node)| node).collect(), rows);
        }
        loop {
            let len = self.step.min(self.rows.len());
            let allowed = if len > 1 { 2 * self.size.bytes } else { self.size.max_row_bytes };
            let mut decoder = self.dictionaries.decoder(file, allowed);
            decoder.keeps_strings = self.size.keeps_scattered;
            let rows = self.rows.start..self.rows.start + len;
            let columns = self.columns.iter_mut().map(|node| decoder.array(node, rows.clone()));
            match columns.collect::<Outcome<Vec<_>>>() {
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
    /// No rows, but the file's dictionaries.
    pub(super) fn empty_batch(&self) -> Outcome<RecordBatch> {
        let (fields, mut dictionaries) = (self.schema.fields(), Dictionaries::default());
        dictionaries.load(self, fields, self.index.last_dictionaries())?;
        let columns = fields.iter().map(|field| dictionaries.empty(field));
        dictionaries.batch(self, columns.collect::<Outcome<_>>()?, 0)
    }

    fn columns(&self, entry: &Entry, fields: &[FieldRef]) -> Outcome<Vec<Node>> {
        match Message::read(&self.file, entry.at)?.content {
            Content::Batch(body) | Content::Dictionary { values: body, .. } => {
                node::columns(&self.file, &body, fields)
            }
            _ => Err("it has changed since the start".into()),
        }
    }
}

impl Dictionaries {
    /// Reads those that `fields` use, unless it has them.
    fn load(&mut self, file: &IpcFile, fields: &[FieldRef], current: &Current) -> Outcome<()> {
        if current.is_empty() {
            return Ok(());
        }
        for id in fields.iter().flat_map(descend).filter_map(|field| dictionary_id(&field)) {
            let Some(&version) = current.get(&id) else { continue };
            if self.versions.insert(id, version) == Some(version) {
                continue;
            }
            let (dictionary, mut pieces) = (&file.index.dictionaries[version], Vec::new());
            let values = std::slice::from_ref(&dictionary.values);
            // Those nested in it are as they were when it was sent.
            let mut nested = Dictionaries::default();
            for piece in &dictionary.pieces {
                nested.load(file, values, &piece.dictionaries)?;
                let node = &mut file.columns(piece, values)?[0];
                pieces
                    .push(make_array(nested.decoder(file, usize::MAX).array(node, 0..piece.rows)?));
            }
            let pieces = Vec::from_iter(pieces.iter().map(|piece| piece as &dyn Array));
            self.values.insert(id, arrow_select::concat::concat(&pieces)?);
        }
        Ok(())
    }

    fn decoder(&self, file: &IpcFile, bytes_left: usize) -> Decoder<'_> {
        Decoder {
            is_big_endian: file.index.is_big_endian,
            dictionaries: &self.values,
            bytes_left,
            keeps_strings: false,
        }
    }

    /// Batches get the very same dictionary, by which the shuffler knows that it has merged it.
    fn batch(&self, file: &IpcFile, columns: Vec<ArrayData>, rows: usize) -> Outcome<RecordBatch> {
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

    fn empty(&self, field: &FieldRef) -> Outcome<ArrayData> {
        let empty = ArrayData::new_empty(field.data_type());
        let below = match (field.data_type(), dictionary_id(field)) {
            (DataType::Dictionary(..), id) => match id.and_then(|id| self.values.get(&id)) {
                Some(values) => vec![values.to_data()],
                None => return Ok(empty),
            },
            (other, _) => {
                let below = gpushuffle::partition::internal::children(other);
                below.iter().map(|child| self.empty(child)).collect::<Outcome<_>>()?
            }
        };
        Ok(empty.into_builder().child_data(below).build()?)
    }
}
