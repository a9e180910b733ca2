//! Decides from a row group's page headers which columns the kernels decode, and how much memory
//! that takes.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::LargeBinaryBuilder;
use arrow_schema::{DataType, Schema};
use parquet::basic::Type as Physical;

use super::estimate::clamp_count;
use super::file::{ParquetFile, in_column};
use super::headers::{ChunkPages, PageHeader, PageRows};
use super::lazy_list::LazyList;
use super::load::{StoredPage, read_on_host};
use super::mapping::{ArrayNode, Leaf, Mapper, Output, Reason};
use crate::kernels::decode_page::{Encoding, MeasurePage};
use crate::kernels::task_error::TaskError;
use crate::{Result, convert};

/// Some rows of one row group.
#[derive(Clone)]
pub struct RowRange {
    /// The file that has them.
    pub file: Arc<ParquetFile>,
    /// The row group's index in the file.
    pub row_group: usize,
    /// Counted from the row group's first row.
    pub rows: Range<usize>,
    /// The source of each column of the table.
    pub columns: Arc<[ColumnSource]>,
}

/// Where a column of the table gets its values, for one file.
pub enum ColumnSource {
    /// This column of the file's schema.
    Stored(usize),
    /// The one element of this array, for every row.
    Constant(ArrayRef),
}

/// What decodes a column of the table.
#[derive(Clone, PartialEq)]
pub(super) enum DecodePath {
    Kernels(ArrayNode),
    /// The Parquet crate.
    Fallback(Reason),
    Constant,
}

/// How one row range is decoded.
#[derive(Clone)]
pub(super) struct Plan {
    pub(super) range: RowRange,
    pub(super) paths: Vec<DecodePath>,
    /// The leaves of the columns that the kernels decode. `chunks` has their page headers.
    pub(super) leaves: Vec<Leaf>,
    pub(super) chunks: Vec<Arc<ChunkPages>>,
    /// For each leaf that becomes a dictionary array, its entries.
    pub(super) dictionaries: Vec<Option<ArrayRef>>,
}

impl RowRange {
    pub(super) fn group_rows(&self) -> usize {
        clamp_count(self.file.groups()[self.row_group].num_rows())
    }

    pub(super) fn is_whole(&self) -> bool {
        self.rows.len() == self.group_rows()
    }

    /// Reads the leaves' page headers. The ranges of one row group share them, so that each is read
    /// once.
    fn headers(&self, leaves: &[usize]) -> Result<Vec<Arc<ChunkPages>>> {
        let RowRange { file, row_group, .. } = self;
        let group = &file.groups()[*row_group];
        let read = |leaf: usize| {
            let name = group.schema_descr().get_column_root(leaf).name();
            let pages = file.decode(group, || {
                ChunkPages::read(&file.file, group.column(leaf), self.group_rows())
            });
            pages.map(Arc::new).map_err(|error| in_column(name, error))
        };
        if self.is_whole() {
            return leaves.iter().copied().map(read).collect();
        }
        let new = || Arc::new(LazyList::new(group.num_columns()));
        let shared = file.split_groups.lock().entry(*row_group).or_insert_with(new).clone();
        shared.get(leaves, read)
    }
}

impl Plan {
    pub(super) fn new(range: RowRange, schema: &Schema) -> Result<Self> {
        let file = &*range.file;
        let mut plan = Plan {
            range: range.clone(),
            paths: vec![],
            leaves: vec![],
            chunks: vec![],
            dictionaries: vec![],
        };
        let all_leaves = Vec::from_iter(file.leaves.iter().cloned().flatten());
        let headers = range.headers(&all_leaves)?;
        for (source, wanted) in range.columns.iter().zip(schema.fields()) {
            let &ColumnSource::Stored(column) = source else {
                plan.paths.push(DecodePath::Constant);
                continue;
            };
            let (before, span) = (plan.leaves.len(), file.leaves[column].clone());
            let descriptor = file.metadata.metadata().file_metadata().schema_descr();
            let mut mapper =
                Mapper { file: descriptor, next: span.start, leaves: &mut plan.leaves };
            let chunks =
                &headers[all_leaves.partition_point(|&leaf| leaf < span.start)..][..span.len()];
            let node =
                mapper.column(file.schema().field(column), wanted.data_type()).and_then(|node| {
                    let mut pairs = plan.leaves[before..].iter().zip(chunks);
                    pairs
                        .try_for_each(|(leaf, chunk)| check_pages(&range, leaf, chunk))
                        .map(|()| node)
                });
            match node {
                Ok(_) => plan.chunks.extend_from_slice(chunks),
                Err(_) => plan.leaves.truncate(before),
            }
            plan.paths.push(node.map_or_else(DecodePath::Fallback, DecodePath::Kernels));
        }
        plan.dictionaries =
            (0..plan.leaves.len()).map(|leaf| plan.dictionary(leaf)).collect::<Result<_>>()?;
        Ok(plan)
    }

    /// Makes every column but the constants fall back to the `parquet` crate.
    pub(super) fn fall_back(&mut self, reason: Reason) {
        let on_kernels =
            self.paths.iter_mut().filter(|path| matches!(path, DecodePath::Kernels(_)));
        on_kernels.for_each(|path| *path = DecodePath::Fallback(reason));
        (self.leaves, self.chunks, self.dictionaries) = Default::default();
    }

    pub(super) fn has_fallback(&self) -> bool {
        self.paths.iter().any(|path| matches!(path, DecodePath::Fallback(_)))
    }

    /// Whether one table can hold the rows of both.
    pub(super) fn can_merge(&self, other: &Plan) -> bool {
        !self.has_fallback()
            && (&self.paths, &self.leaves) == (&other.paths, &other.leaves)
            && self.dictionaries == other.dictionaries
    }

    /// The data pages of a leaf that these rows need. While the pages' rows are unknown, that is
    /// all of them.
    pub(super) fn pages_of(&self, leaf: usize, rows: &Range<usize>) -> Range<usize> {
        let chunk = &self.chunks[leaf];
        chunk.rows.get().map_or(0..chunk.pages.len(), |pages| PageRows::overlapping(pages, rows))
    }

    /// The device memory that these rows' pages take, from loading them to measuring them.
    pub(super) fn load_bytes(&self, rows: &Range<usize>, keeps_stored: bool) -> usize {
        let of_leaf = |(index, (leaf, chunk)): (usize, (&Leaf, &Arc<ChunkPages>))| -> usize {
            let pages = chunk.dictionary.iter().chain(&chunk.pages[self.pages_of(index, rows)]);
            pages.map(|page| load_bytes(leaf, page, keeps_stored)).sum()
        };
        self.leaves.iter().zip(&self.chunks).enumerate().map(of_leaf).sum()
    }

    /// The memory for the largest page that must be loaded to find which rows it has.
    pub(super) fn largest_uncounted_page(&self, keeps_stored: bool) -> usize {
        let uncounted =
            self.leaves.iter().zip(&self.chunks).filter(|(_, chunk)| chunk.rows.get().is_none());
        let sizes = uncounted.flat_map(|(leaf, chunk)| {
            chunk.pages.iter().map(move |page| load_bytes(leaf, page, keeps_stored))
        });
        sizes.max().unwrap_or(0)
    }

    pub(super) fn stored_page(&self, leaf: usize, header: PageHeader) -> StoredPage<'_> {
        let codec = self.chunks[leaf].codec.expect("the plan has checked the codec");
        StoredPage { file: &self.range.file, leaf: self.leaves[leaf].index, codec, header }
    }

    /// Decodes the dictionary of a leaf that becomes a dictionary array. That is done on the host,
    /// where a table keeps its dictionaries.
    fn dictionary(&self, leaf: usize) -> Result<Option<ArrayRef>> {
        let (Output::Keys(DataType::Dictionary(key, wanted)), Some(header)) =
            (&self.leaves[leaf].output, self.chunks[leaf].dictionary)
        else {
            return Ok(None);
        };
        let page = self.stored_page(leaf, header);
        let damaged = |reason: &str| page.file.damaged(page.leaf, reason);
        let key_bits = 8 * key.primitive_width().expect("keys are integers")
            - usize::from(key.is_signed_integer());
        if u128::from(header.entries) > 1 << key_bits {
            return Err(damaged(&format!("{} entries overflow a {key} index", header.entries)));
        }
        let (bytes, mut entries) = (read_on_host(&page)?, LargeBinaryBuilder::new());
        let mut rest = &bytes[..];
        for _ in 0..header.entries {
            let len = rest
                .split_off(..4)
                .map(|len| u32::from_le_bytes(len.try_into().expect("4 bytes were split off")));
            let entry = len.and_then(|len| rest.split_off(..len as usize));
            entries.append_value(entry.ok_or_else(|| damaged(TaskError::BAD_VALUES.reason()))?);
        }
        let entries: ArrayRef = Arc::new(entries.finish());
        convert::array(&entries, wanted).map(Some).map_err(|error| damaged(&error.to_string()))
    }
}

/// The device memory that a page takes until it is measured. `keeps_stored` adds its compressed
/// bytes.
pub(super) fn load_bytes(leaf: &Leaf, page: &PageHeader, keeps_stored: bool) -> usize {
    let entries = page.entries as usize;
    let levels = usize::from(leaf.max_definition > 0) + usize::from(leaf.max_repetition > 0);
    let scratch =
        MeasurePage::scratch_bytes(page.encoding, leaf.layout, leaf.stored_width, entries);
    let stored = if keeps_stored && page.is_compressed { page.compressed_len } else { 0 };
    page.uncompressed_len as usize
        + stored as usize
        + levels * entries
        + scratch.unwrap_or(0)
        + size_of::<MeasurePage>()
}

/// Fails with the reason if the kernels cannot decode a column chunk's pages.
fn check_pages(range: &RowRange, leaf: &Leaf, chunk: &ChunkPages) -> Result<(), Reason> {
    let is_readable = |page: &PageHeader| {
        let is_integer = matches!(leaf.physical, Physical::INT32 | Physical::INT64);
        MeasurePage::scratch_bytes(page.encoding, leaf.layout, leaf.stored_width, 0).is_some()
            && (page.encoding != Encoding::DELTA_BINARY_PACKED || is_integer)
    };
    let has_old_levels = |page: &PageHeader| {
        let [repetitions, definitions] = page.has_bit_packed_levels;
        (repetitions && leaf.max_repetition > 0) || (definitions && leaf.max_definition > 0)
    };
    let has_only_indices = || {
        chunk.dictionary.is_some()
            && chunk.pages.iter().all(|page| page.encoding == Encoding::RLE_DICTIONARY)
    };
    let values = clamp_count(range.file.chunk(range.row_group, leaf.index).num_values());
    let checks = [
        (chunk.codec.is_none(), "its codec is Brotli, LZO or the old LZ4"),
        (!chunk.pages.iter().all(is_readable), "it has an encoding that the kernels lack"),
        (
            chunk.dictionary.is_some_and(|page| page.encoding != Encoding::PLAIN),
            "it has an encoding that the kernels lack",
        ),
        (chunk.pages.iter().any(has_old_levels), "its levels have the old BIT_PACKED encoding"),
        (
            matches!(leaf.output, Output::Keys(_)) && !has_only_indices(),
            "it is a dictionary in Arrow, but some of its pages are not dictionary-encoded",
        ),
        (
            leaf.list_size > 0
                && Some(values) != range.group_rows().checked_mul(leaf.list_size as usize),
            "it has fixed-size lists that are null",
        ),
    ];
    checks.into_iter().find(|check| check.0).map_or(Ok(()), |check| Err(check.1))
}
