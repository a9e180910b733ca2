//! Takes one writer thread's rows out of the operator, as tables that are ready to be encoded.
//!
//! A *target* is a partition, or with Hive directories the rows of a partition in one directory. All the
//! rows of a target come together, so a thread needs only one open file.

use std::sync::Arc;

use gpushuffle::memory::Tier;
use gpushuffle::partition::internal::{dictionaries_of, split_until_accepted};
use gpushuffle::{PartitionId, Table};
use gpushuffle_ops::internal::{Cluster, Clusterer};
use gpushuffle_parquet::internal::{Joiner, MAX_KEPT_DICTIONARY_BYTES};
use parking_lot::Mutex;

use super::budget::CONCURRENT_EXTRACTIONS;
use super::write::Writers;
use crate::formats::FormatEncoder;
use crate::output::OutputOptions;
use crate::{Error, Format, Result};

/// How many targets are encoded together at most, since each table takes host memory too.
const MAX_TARGETS_AT_ONCE: usize = 256;
/// A file that has a size limit takes at least this many tables, so that it gets most of the way there.
const MIN_TABLES_PER_FILE: usize = 4;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Target {
    pub(super) partition: PartitionId,
    /// Its directories, each with a slash after it.
    pub(super) folder: String,
}

/// One target's entry in a list of tables that are encoded together.
pub(super) struct Entry {
    pub(super) target: Target,
    /// The index after its last table in that list.
    pub(super) tables_end: usize,
    /// Whether the target has no more rows, so that its file can be closed.
    pub(super) is_last: bool,
}

/// What the writer threads share of the extraction.
pub(super) struct Partitions<'a> {
    writers: &'a Writers<'a>,
    /// Those that no thread has taken yet.
    ids: Mutex<Box<dyn ExactSizeIterator<Item = PartitionId> + Send>>,
    locks: [Mutex<()>; CONCURRENT_EXTRACTIONS],
    clusterer: Option<Arc<Clusterer>>,
    joiner: Joiner,
    piece_bytes: usize,
}

impl<'a> Partitions<'a> {
    pub(super) fn new(writers: &'a Writers<'a>) -> Result<Self> {
        let Writers { context, operator, options, output, budget, .. } = *writers;
        // Clustering and filling row groups both hold a piece beside the one that is being extracted.
        let steps = u32::from(!output.folders.keys.is_empty())
            + u32::from(options.row_group_size.is_some());
        let piece_bytes = (budget.piece_bytes >> steps).max(1);
        let clusterer = (!output.folders.keys.is_empty()).then(|| {
            let keys = (operator.schema(), output.folders.keys.clone());
            Clusterer::new(context, keys, output.columns.carried.clone(), piece_bytes)
        });
        let (ids, (locks, joiner)) = (Mutex::new(operator.partitions()), Default::default());
        Ok(Partitions {
            writers,
            ids,
            locks,
            clusterer: clusterer.transpose()?,
            joiner,
            piece_bytes,
        })
    }

    /// The next partition's tables, each with its directories.
    fn take_next(&'a self, thread: usize) -> Option<Cursor<'a>> {
        let (Writers { context, operator, output, .. }, partition) =
            (self.writers, self.ids.lock().next()?);
        let pieces = std::iter::from_fn(move || {
            let has_spilled =
                [Tier::Host, Tier::Disk].iter().any(|&tier| context.usage(tier).spilled_bytes > 0);
            let _guard = has_spilled.then(|| self.locks[thread % CONCURRENT_EXTRACTIONS].lock());
            operator.extract_piece(partition, self.piece_bytes).transpose()
        });
        let tables: Box<dyn Iterator<Item = _>> = match &self.clusterer {
            None => Box::new(pieces.map(|piece| Ok((String::new(), piece?)))),
            Some(clusterer) => Box::new(clusterer.cluster(pieces).map(|cluster| {
                let Cluster { key, rows } = cluster?;
                Ok((output.folders.path_of(&key)?, rows))
            })),
        };
        Some(Cursor { partition, tables, folder: None, held: None })
    }
}

/// A partition that is partly extracted.
struct Cursor<'a> {
    partition: PartitionId,
    tables: Box<dyn Iterator<Item = Result<(String, Table)>> + 'a>,
    /// That of the last table, once there has been one.
    folder: Option<String>,
    /// Rows of that folder that are extracted, and that come before the next table.
    held: Option<Table>,
}

/// Why a target's tables stopped coming.
enum Stop {
    EnoughBytes,
    NextFolder(String, Table),
    EndOfPartition,
}

/// One thread's side of the extraction.
pub(super) struct Extractor<'a> {
    partitions: &'a Partitions<'a>,
    thread: usize,
    current: Option<Cursor<'a>>,
}

impl<'a> Extractor<'a> {
    pub(super) fn new(partitions: &'a Partitions<'a>, thread: usize) -> Self {
        Extractor { partitions, thread, current: None }
    }

    /// About one piece of rows, from several targets if they are small. `None` once no partition is left.
    pub(super) fn next(
        &mut self,
        encoder: &impl FormatEncoder,
    ) -> Result<Option<(Vec<Entry>, Vec<Table>)>> {
        let Partitions {
            writers: Writers { operator, budget, .. }, clusterer, piece_bytes, ..
        } = self.partitions;
        let (mut entries, mut tables, mut room, mut finished) =
            (Vec::new(), Vec::new(), piece_bytes / 2 + 1, 0);
        while room > 0
            && finished < budget.partitions_at_once
            && entries.len() < MAX_TARGETS_AT_ONCE
        {
            let next = self.current.take().or_else(|| self.partitions.take_next(self.thread));
            let Some(mut cursor) = next else { break };
            let (mut pieces, stop) = cursor.take_tables(&mut room)?;
            // An empty partition gets a file, unless files are in directories.
            let folder = cursor.folder.clone().or(clusterer.is_none().then(String::new));
            if cursor.folder.is_none() && folder.is_some() && encoder.needs_empty_table() {
                pieces.push(operator.empty_table()?);
            }
            let is_last = !matches!(stop, Stop::EnoughBytes);
            cursor.held = self.cut(encoder.coalesce(pieces)?, is_last, &mut tables)?;
            let target = folder.map(|folder| Target { partition: cursor.partition, folder });
            entries.extend(target.map(|target| Entry {
                target,
                tables_end: tables.len(),
                is_last,
            }));
            match stop {
                Stop::EnoughBytes => self.current = Some(cursor),
                Stop::NextFolder(folder, table) => {
                    self.current =
                        Some(Cursor { folder: Some(folder), held: Some(table), ..cursor });
                }
                Stop::EndOfPartition => finished += 1,
            }
        }
        Ok((finished > 0 || !entries.is_empty()).then_some((entries, tables)))
    }

    /// Adds one target's `pieces` to `out`, cut to the sizes of row groups and files. Unless they are its
    /// last, it returns the rows after the last whole row group, to start the next one.
    fn cut(
        &self,
        mut pieces: Vec<Table>,
        is_last: bool,
        out: &mut Vec<Table>,
    ) -> Result<Option<Table>> {
        let (Partitions { writers: Writers { options, .. }, joiner, .. }, mut rest) =
            (self.partitions, None);
        if let Some(size) = options.row_group_size.filter(|_| !pieces.is_empty()) {
            let all = joiner.join(pieces)?;
            // Fewer rows than a group's are all that there is memory for, so they become one.
            let end = match all.num_rows() / size * size {
                whole @ 1.. if !is_last && whole < all.num_rows() => whole,
                _ => all.num_rows(),
            };
            if end < all.num_rows() {
                // Joining copies the rows, which would otherwise keep the whole table's memory.
                rest = Some(joiner.join(vec![all.slice(end..all.num_rows())?, all.slice(0..0)?])?);
            }
            let starts = (0..end.max(1)).step_by(size);
            pieces = starts
                .map(|start| all.slice(start..end.min(start.saturating_add(size))))
                .collect::<Result<_, _>>()?;
        }
        for piece in pieces {
            let (max_bytes, max_rows) = table_limits(&piece, options);
            split_until_accepted(0..piece.num_rows(), |rows| {
                let slice = piece.slice(rows)?;
                match slice
                    .num_bytes()
                    .div_ceil(max_bytes)
                    .max(slice.num_rows().div_ceil(max_rows))
                    .min(slice.num_rows())
                {
                    ..=1 => Ok::<_, Error>(None).inspect(|_| out.push(slice)),
                    ways => Ok(Some(ways)),
                }
            })?;
        }
        Ok(rest)
    }
}

/// The most bytes and rows that a slice of `table` may have, so that it fits a file with its dictionaries.
fn table_limits(table: &Table, options: &OutputOptions) -> (usize, usize) {
    let Some(max) = options.max_file_size.map(|max| max as usize) else {
        return (usize::MAX, usize::MAX);
    };
    let fields = table.schema().flattened_fields();
    let may_rebuild = options.format != Format::Arrow
        && fields.iter().all(|field| field.dict_is_ordered() != Some(true));
    let (mut kept_bytes, mut bytes_per_row) = (0, 0);
    for values in dictionaries_of(table) {
        match values.to_data().get_slice_memory_size().unwrap_or(0) {
            bytes if may_rebuild && bytes > MAX_KEPT_DICTIONARY_BYTES => {
                bytes_per_row += bytes / values.len().max(1)
            }
            bytes => kept_bytes += bytes,
        }
    }
    // If the dictionaries leave next to no room, smaller tables would only repeat them in more files.
    let room = Some(max.saturating_sub(kept_bytes)).filter(|&room| room > max / 16).unwrap_or(max);
    let max_bytes = (room / MIN_TABLES_PER_FILE).max(1);
    (max_bytes, max_bytes.checked_div(bytes_per_row).map_or(usize::MAX, |rows| rows.max(1)))
}

impl Cursor<'_> {
    /// Takes the tables of one folder while there is `room` for them, and at least one new table.
    fn take_tables(&mut self, room: &mut usize) -> Result<(Vec<Table>, Stop)> {
        let mut tables = Vec::new();
        // Count a minimum, since rows may have no bytes (nulls, or no columns), and each table costs host memory.
        let mut add = |table: Table| {
            *room = room.saturating_sub(table.num_bytes().max(table.num_rows() / 8).max(1 << 10));
            tables.push(table);
            *room
        };
        self.held.take().map(&mut add);
        let stop = loop {
            let Some((folder, table)) = self.tables.next().transpose()? else {
                break Stop::EndOfPartition;
            };
            if *self.folder.get_or_insert_with(|| folder.clone()) != folder {
                break Stop::NextFolder(folder, table);
            }
            if add(table) == 0 {
                break Stop::EnoughBytes;
            }
        };
        Ok((tables, stop))
    }
}
