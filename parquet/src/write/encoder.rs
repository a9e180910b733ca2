//! Turns tables into row groups, as many at once as fit in an allowance of memory.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use arrow_schema::SchemaRef;
use gpushuffle_partition::internal::raw_columns;
use gpushuffle_partition::{Partitioner, Partitioning, Table};
use parking_lot::Mutex;

use super::chunks::{Chunk, encode};
use super::compress::compress_on_device;
use super::dictionary::LastDictionary;
use super::footer::FileMetadata;
use super::leaves::{LeafType, leaf_types};
use super::page::RowGroup;
use super::schema::{Columns, FileSchema};
use crate::codec::{Codec, Compression, Direction, Runner};
use crate::engine::Engine;
use crate::{Error, Result};

const MAX_ROW_GROUP_ROWS: usize = 1 << 20;
/// As other writers have it.
const PAGE_BYTES: usize = 1 << 20;
/// nvCOMP gives a page to one block, so it needs more of them to fill a GPU.
const NVCOMP_PAGE_BYTES: usize = 256 << 10;
/// Keeps the kernels' 32-bit counts in range.
const MAX_LEAF_SIZE: usize = i32::MAX as usize;

/// What all the files of one schema and codec have in common. Any number of threads may use it.
pub struct Encoder {
    pub(super) engine: Engine,
    pub(super) codec: Codec,
    pub(super) file: FileMetadata,
    pub(super) leaves: Vec<LeafType>,
    carried: SchemaRef,
    last_dictionaries: Vec<LastDictionary>,
}

impl Encoder {
    /// Refuses what Parquet cannot hold.
    pub fn new(engine: &Engine, columns: &Columns, compression: Compression) -> Result<Self> {
        let file = FileSchema::new(columns)?;
        let leaves = leaf_types(columns, &file)?;
        let file = FileMetadata::new(&file)?;
        let last_dictionaries =
            leaves.iter().map(|_| LastDictionary::new(compression.into())).collect();
        let (engine, carried) = (engine.clone(), columns.carried.clone());
        Ok(Encoder { engine, codec: compression.into(), file, leaves, carried, last_dictionaries })
    }

    /// Calls `emit(table's place, row group)` in the order of the rows. A table is one row group,
    /// or several if it has over 2^20 rows or would take more than `max_bytes` of device memory.
    pub fn encode<E: From<Error>>(
        &self,
        tables: Vec<Table>,
        max_bytes: usize,
        mut emit: impl FnMut(usize, RowGroup) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut waiting = VecDeque::from_iter(
            tables.into_iter().enumerate().filter(|(_, table)| table.num_rows() > 0),
        );
        waiting.iter().try_for_each(|(_, table)| self.admit(table))?;
        let mut most_tables = usize::MAX;
        while !waiting.is_empty() {
            let (count, chunks) = self.next_batch(&mut waiting, max_bytes, most_tables)?;
            let is_least = count == 1 && waiting[0].1.num_rows() == 1;
            // SAFETY: the tables are still waiting, have been admitted, and were cut to size.
            let groups = unsafe {
                self.encode_chunks(&chunks, if is_least { usize::MAX } else { max_bytes })?
            };
            // A dictionary array's strings took more than the estimate, once they were written out.
            let Some(mut groups) = groups else {
                most_tables = 1;
                if count == 1 {
                    split_first(&mut waiting, 2)?;
                }
                continue;
            };
            let places = Vec::from_iter(waiting.drain(..count).map(|(place, _)| place));
            compress_on_device(&self.engine, self.codec, &mut groups)?;
            places.into_iter().zip(groups).try_for_each(|(place, group)| emit(place, group))?;
        }
        Ok(())
    }

    fn admit(&self, table: &Table) -> Result<()> {
        let context = &self.engine.context;
        if table.context() != context || table.schema().fields() != self.carried.fields() {
            let difference = "it is not of the writer's context and schema".to_owned();
            return Err(gpushuffle_partition::Error::SchemaMismatch { difference }.into());
        }
        Ok(())
    }

    /// How many of the first tables to encode together, and their chunks.
    fn next_batch(
        &self,
        waiting: &mut VecDeque<(usize, Table)>,
        max_bytes: usize,
        most_tables: usize,
    ) -> Result<(usize, Vec<Chunk<'_>>)> {
        let (mut count, mut chunks, mut bytes) = (0, Vec::new(), 0);
        while let Some((_, table)) = waiting.get(count).filter(|_| count < most_tables) {
            let (columns, rows) = (raw_columns(&table), table.num_rows());
            let pairs = self.leaves.iter().zip(&self.last_dictionaries);
            let mut own = Vec::from_iter(pairs.map(|(leaf, last_dictionary)| Chunk {
                leaf,
                arrays: leaf.arrays_in(&columns),
                last_dictionary,
            }));
            let size =
                |chunk: &Chunk<'_>| chunk.arrays.most_entries().max(chunk.arrays.string_bytes());
            let largest = own.iter().max_by_key(|chunk| size(chunk)).expect("there is a column");
            if rows == 1 && size(largest) > MAX_LEAF_SIZE {
                return Err(largest.leaf.refuse("a value too long for a page"));
            }
            let cost = if size(largest) > MAX_LEAF_SIZE { usize::MAX / 2 } else { self.cost(&own) };
            let ways =
                if size(largest) > MAX_LEAF_SIZE { 2 } else { cost.div_ceil(max_bytes.max(1)) };
            let ways = ways.max(rows.div_ceil(MAX_ROW_GROUP_ROWS)).min(rows);
            match (count, ways) {
                (0, 2..) => split_first(waiting, ways)?,
                (1.., _) if ways > 1 || bytes + cost > max_bytes => break,
                _ => {
                    (count, bytes) = (count + 1, bytes + cost);
                    chunks.append(&mut own);
                }
            }
        }
        Ok((count, chunks))
    }

    /// The most device memory that encoding a table's chunks holds at once, or about that.
    fn cost(&self, chunks: &[Chunk<'_>]) -> usize {
        let (plain, scratch) = (
            chunks.iter().map(Chunk::plain_bytes).sum::<usize>(),
            chunks.iter().map(Chunk::scratch_bytes),
        );
        match self.engine.has_gpu_kernels() {
            true => plain + scratch.sum::<usize>().max(plain + plain / 8),
            false => plain + scratch.max().unwrap_or(0),
        }
    }

    /// A GPU takes all the chunks at once. The CPU takes one at a time, which keeps it in the cache.
    ///
    /// # Safety
    /// As for [`encode`], and the chunks must be all those of some tables, in order.
    unsafe fn encode_chunks(
        &self,
        chunks: &[Chunk<'_>],
        max_bytes: usize,
    ) -> Result<Option<Vec<RowGroup>>> {
        let is_for_nvcomp = self.engine.runner(self.codec, Direction::Compress) == Runner::Nvcomp;
        let page_bytes = if is_for_nvcomp { NVCOMP_PAGE_BYTES } else { PAGE_BYTES };
        let at_once = if self.engine.has_gpu_kernels() { chunks.len() } else { 1 };
        let (mut results, room) =
            (Vec::from_iter(chunks.chunks(at_once).map(|_| None)), Mutex::new(max_bytes));
        self.engine.try_for_each(chunks.chunks(at_once).zip(&mut results), |(own, result)| {
            let left = *room.lock();
            // SAFETY: the caller vouches for the tables.
            *result = unsafe { encode(&self.engine, own, page_bytes, left)? }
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
        let group = |own: &[Chunk<'_>]| {
            let (chunks, buffers) = encoded.by_ref().take(own.len()).unzip();
            RowGroup { rows: own[0].arrays.lens[0], chunks, stored: None, buffers }
        };
        Ok(Some(chunks.chunks(self.leaves.len()).map(group).collect()))
    }
}

fn split_first(waiting: &mut VecDeque<(usize, Table)>, ways: usize) -> Result<()> {
    let (place, table) = waiting.pop_front().expect("there is one");
    let (rows, step) = (table.num_rows(), table.num_rows().div_ceil(ways));
    for start in (0..rows).step_by(step).rev() {
        waiting.push_front((place, table.slice(start..rows.min(start + step))?));
    }
    Ok(())
}

/// Joins small tables, which would each be a small row group.
#[derive(Default)]
pub struct Joiner(OnceLock<Partitioner>);

impl Joiner {
    /// The rows of all, in order. There must be one or more, and all that it is ever given must
    /// have one context and schema. Their dictionaries are merged.
    pub fn join(&self, mut tables: Vec<Table>) -> Result<Table> {
        if tables.len() == 1 {
            return Ok(tables.remove(0));
        }
        let partitioner = match self.0.get() {
            Some(partitioner) => partitioner,
            None => {
                let new = Partitioner::new(
                    tables[0].context(),
                    tables[0].schema().clone(),
                    &Partitioning::single(),
                )?;
                self.0.get_or_init(|| new)
            }
        };
        let mut parts = Vec::new();
        for table in tables {
            for packed in partitioner.pack(&table)? {
                parts.extend(packed.parts(..)?);
            }
        }
        Ok(partitioner.unpack(&parts)?)
    }
}
