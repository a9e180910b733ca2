//! Encodes tables into row groups, as many at once as fit in a memory budget.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use arrow_schema::SchemaRef;
use gpushuffle_partition::internal::{FieldPath, pack_parts, raw_columns};
use gpushuffle_partition::{Partitioner, Partitioning, SortKey, Table};
use parking_lot::Mutex;

use super::chunks::{Chunk, encode};
use super::compress::compress_on_device;
use super::dictionary::DictionaryCache;
use super::footer::FileMetadata;
use super::leaves::{LeafType, leaf_types};
use super::page::RowGroup;
use super::schema::{Columns, FileSchema};
use crate::codec::{Codec, Compression, Direction, Runner};
use crate::engine::Engine;
use crate::{Error, Result};

const DEFAULT_ROW_GROUP_ROWS: usize = 1 << 20;
/// The default of other writers.
const PAGE_BYTES: usize = 1 << 20;
/// nvCOMP gives each page to one thread block, so it needs more and smaller pages to fill a GPU.
const NVCOMP_PAGE_BYTES: usize = 256 << 10;
/// Keeps the kernels' 32-bit counts in range.
const MAX_LEAF_SIZE: usize = i32::MAX as usize;

/// Encodes row groups for all the files of one schema and codec. Any number of threads may use it.
pub struct Encoder {
    pub(super) engine: Engine,
    pub(super) codec: Codec,
    /// Zstandard's level. nvCOMP has no levels, so with one the host compresses.
    pub(super) level: Option<i32>,
    row_group_rows: usize,
    pub(super) file: FileMetadata,
    pub(super) leaves: Vec<LeafType>,
    /// The keys that every row group is sorted by, each with its leaf's index.
    pub(super) sorted_by: Vec<(usize, SortKey)>,
    carried: SchemaRef,
    dictionary_caches: Vec<DictionaryCache>,
}

impl Encoder {
    /// Fails if Parquet cannot hold the columns.
    pub fn new(engine: &Engine, columns: &Columns, compression: Compression) -> Result<Self> {
        let file = FileSchema::new(columns)?;
        let leaves = leaf_types(columns, &file)?;
        let file = FileMetadata::new(&file)?;
        let dictionary_caches =
            leaves.iter().map(|_| DictionaryCache::new(compression.into())).collect();
        let (engine, carried) = (engine.clone(), columns.carried.clone());
        let (codec, level, row_group_rows) = (compression.into(), None, DEFAULT_ROW_GROUP_ROWS);
        Ok(Encoder {
            engine,
            codec,
            level,
            row_group_rows,
            file,
            leaves,
            sorted_by: Vec::new(),
            carried,
            dictionary_caches,
        })
    }

    /// Sets Zstandard's level, and the most rows in a row group, where they are given.
    pub fn with_options(self, level: Option<i32>, row_group_rows: Option<usize>) -> Self {
        Encoder { level, row_group_rows: row_group_rows.unwrap_or(self.row_group_rows), ..self }
    }

    /// Declares that the rows are sorted. Parquet can say so only of the keys before the first that is
    /// nested or that it would order differently.
    pub fn with_order<'a>(self, keys: impl Iterator<Item = (&'a FieldPath, &'a SortKey)>) -> Self {
        let leaf_of = |path| self.leaves.iter().position(|leaf| leaf.is_sort_key(path));
        let sorted_by = keys.map_while(|(path, key)| Some((leaf_of(path)?, key.clone()))).collect();
        Encoder { sorted_by, ..self }
    }

    fn compressor(&self) -> Runner {
        match self.level {
            Some(_) => Runner::Host,
            None => self.engine.runner(self.codec, Direction::Compress),
        }
    }

    /// Calls `emit(table's index, row group)` in the order of the rows. A table becomes one row
    /// group, or several if it has too many rows or would take more than `max_bytes` of device
    /// memory.
    pub fn encode<E: From<Error>>(
        &self,
        tables: Vec<Table>,
        max_bytes: usize,
        mut emit: impl FnMut(usize, RowGroup) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut waiting = VecDeque::from_iter(
            tables.into_iter().enumerate().filter(|(_, table)| table.num_rows() > 0),
        );
        waiting.iter().try_for_each(|(_, table)| self.check_table(table))?;
        let mut max_tables = usize::MAX;
        while !waiting.is_empty() {
            let (count, chunks) = self.next_batch(&mut waiting, max_bytes, max_tables)?;
            let is_one_row = count == 1 && waiting[0].1.num_rows() == 1;
            // SAFETY: the chunks' tables must be live, on this device and within the size limits.
            // `waiting` still holds them, `check_table` has checked their context and schema, and
            // `next_batch` has split any with a leaf over `MAX_LEAF_SIZE`.
            let groups = unsafe {
                self.encode_chunks(&chunks, if is_one_row { usize::MAX } else { max_bytes })?
            };
            // The pages were larger than estimated, as when a dictionary array's strings are
            // expanded. Retry with less.
            let Some(mut groups) = groups else {
                max_tables = 1;
                if count == 1 {
                    split_first(&mut waiting, 2)?;
                }
                continue;
            };
            let indices = Vec::from_iter(waiting.drain(..count).map(|(index, _)| index));
            compress_on_device(&self.engine, (self.codec, self.compressor()), &mut groups)?;
            indices.into_iter().zip(groups).try_for_each(|(index, group)| emit(index, group))?;
        }
        Ok(())
    }

    fn check_table(&self, table: &Table) -> Result<()> {
        let context = &self.engine.context;
        if table.context() != context || table.schema().fields() != self.carried.fields() {
            let difference = "its context or schema differs from the writer's".to_owned();
            return Err(gpushuffle_partition::Error::SchemaMismatch { difference }.into());
        }
        Ok(())
    }

    /// Returns how many of the first tables to encode together, and their chunks. A table that is
    /// too large is split first.
    fn next_batch(
        &self,
        waiting: &mut VecDeque<(usize, Table)>,
        max_bytes: usize,
        max_tables: usize,
    ) -> Result<(usize, Vec<Chunk<'_>>)> {
        let (mut count, mut chunks, mut bytes) = (0, Vec::new(), 0);
        while let Some((_, table)) = waiting.get(count).filter(|_| count < max_tables) {
            let (columns, rows) = (raw_columns(table), table.num_rows());
            let pairs = self.leaves.iter().zip(&self.dictionary_caches);
            let mut added = Vec::from_iter(pairs.map(|(leaf, dictionary_cache)| Chunk {
                leaf,
                arrays: leaf.arrays_in(&columns),
                dictionary_cache,
            }));
            let size =
                |chunk: &Chunk<'_>| chunk.arrays.max_entries().max(chunk.arrays.string_bytes());
            let largest = added.iter().max_by_key(|chunk| size(chunk)).expect("there is a column");
            if rows == 1 && size(largest) > MAX_LEAF_SIZE {
                return Err(largest.leaf.cannot_hold("a value too long for a page"));
            }
            let memory_needed = if size(largest) > MAX_LEAF_SIZE {
                usize::MAX / 2
            } else {
                self.memory_needed(&added)
            };
            let ways = if size(largest) > MAX_LEAF_SIZE {
                2
            } else {
                memory_needed.div_ceil(max_bytes.max(1))
            };
            let ways = ways.max(rows.div_ceil(self.row_group_rows)).min(rows);
            match (count, ways) {
                (0, 2..) => split_first(waiting, ways)?,
                (1.., _) if ways > 1 || bytes + memory_needed > max_bytes => break,
                _ => {
                    (count, bytes) = (count + 1, bytes + memory_needed);
                    chunks.append(&mut added);
                }
            }
        }
        Ok((count, chunks))
    }

    /// Estimates the peak device memory for encoding a table's chunks.
    fn memory_needed(&self, chunks: &[Chunk<'_>]) -> usize {
        let plain: usize = chunks.iter().map(Chunk::plain_bytes).sum();
        let scratch = chunks.iter().map(Chunk::scratch_bytes);
        match self.engine.has_gpu_kernels() {
            true => plain + scratch.sum::<usize>().max(plain + plain / 8),
            false => plain + scratch.max().unwrap_or(0),
        }
    }

    /// A GPU encodes all the chunks at once. The CPU encodes one at a time, which keeps it in the
    /// cache. `chunks` must be all the chunks of some tables, in order.
    ///
    /// # Safety
    /// The chunks' tables must be ready on the engine's device and stay alive during the call. Each
    /// leaf must have under 2^31 elements and 4 GiB of strings.
    unsafe fn encode_chunks(
        &self,
        chunks: &[Chunk<'_>],
        max_bytes: usize,
    ) -> Result<Option<Vec<RowGroup>>> {
        let is_for_nvcomp = self.compressor() == Runner::Nvcomp;
        let page_bytes = if is_for_nvcomp { NVCOMP_PAGE_BYTES } else { PAGE_BYTES };
        let at_once = if self.engine.has_gpu_kernels() { chunks.len() } else { 1 };
        let (mut results, room) =
            (Vec::from_iter(chunks.chunks(at_once).map(|_| None)), Mutex::new(max_bytes));
        self.engine.try_for_each(chunks.chunks(at_once).zip(&mut results), |(some, result)| {
            let left = *room.lock();
            // SAFETY: `encode` needs live tables within the size limits, which this function
            // requires of all of `chunks`.
            *result = unsafe { encode(&self.engine, some, page_bytes, left)? }
                .map(|(pages, buffer)| (pages, Arc::new(buffer)));
            if max_bytes != usize::MAX {
                let room = &mut *room.lock();
                *room = result.as_ref().map_or(0, |(_, buffer)| room.saturating_sub(buffer.len()));
            }
            Ok(())
        })?;
        let Some(results) = results.into_iter().collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let mut encoded = results
            .into_iter()
            .flat_map(|(all, buffer)| all.into_iter().map(move |pages| (pages, buffer.clone())));
        let group = |inputs: &[Chunk<'_>]| {
            let (chunks, buffers) = encoded.by_ref().take(inputs.len()).unzip();
            let (context, rows) = (self.engine.context.clone(), inputs[0].arrays.lens[0]);
            RowGroup { context, rows, chunks, stored: None, buffers }
        };
        Ok(Some(chunks.chunks(self.leaves.len()).map(group).collect()))
    }
}

fn split_first(waiting: &mut VecDeque<(usize, Table)>, ways: usize) -> Result<()> {
    let (index, table) = waiting.pop_front().expect("a table is waiting");
    let (rows, step) = (table.num_rows(), table.num_rows().div_ceil(ways));
    for start in (0..rows).step_by(step).rev() {
        waiting.push_front((index, table.slice(start..rows.min(start + step))?));
    }
    Ok(())
}

/// Concatenates small tables, which would each be a small row group.
#[derive(Default)]
pub struct Joiner(OnceLock<Partitioner>);

impl Joiner {
    /// Returns the rows of all the tables in order, with their dictionaries merged. There must be
    /// at least one table, and all that it is ever given must have the same context and schema.
    pub fn join(&self, mut tables: Vec<Table>) -> Result<Table> {
        if tables.len() == 1 {
            return Ok(tables.remove(0));
        }
        let (context, schema) = (tables[0].context(), tables[0].schema().clone());
        if self.0.get().is_none() {
            _ = self.0.set(Partitioner::new(context, schema, &Partitioning::single())?);
        }
        let partitioner = self.0.get().expect("it was set above");
        let mut parts = Vec::new();
        for table in tables {
            parts.extend(pack_parts(partitioner, &table)?);
        }
        Ok(partitioner.unpack(&parts)?)
    }
}
