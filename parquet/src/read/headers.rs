//! Reads the page headers of a column chunk, and refuses impossible sizes.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parquet::file::metadata::ColumnChunkMetaData;

use super::checked_file::SIZE_SLACK;
use super::estimate::clamp_count;
use super::footer::start_of;
use super::lazy_list::LazyList;
use crate::codec::Codec;
use crate::kernels::decode_page::Encoding;
use crate::source::OpenFile;
use crate::thrift::{FALSE, I32, Input, STRUCT, TRUE};

/// Enough for a header, unless it has long statistics.
const USUAL_HEADER_BYTES: usize = 512;
const MAX_HEADER_BYTES: usize = 16 << 20;
/// A chunk this small is read in one go.
const SMALL_CHUNK_BYTES: usize = 8 << 10;
const DAMAGED: &str = "a page's header is damaged";

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PageHeader {
    /// The file offset of the bytes after the header.
    pub(super) at: u64,
    pub(super) compressed_len: u32,
    /// Like `compressed_len`, this includes the levels of a version 2 page, which are never
    /// compressed.
    pub(super) uncompressed_len: u32,
    pub(super) checksum: Option<u32>,
    /// The header's `num_values`: a data page's values and nulls, or a dictionary page's entries.
    pub(super) entries: u32,
    pub(super) encoding: Encoding,
    /// For a version 2 page, the lengths of the repetition and definition levels at its start.
    pub(super) level_lens: Option<[u32; 2]>,
    pub(super) is_compressed: bool,
    /// Whether the repetition levels, and the definition levels, have the deprecated BIT_PACKED
    /// encoding.
    pub(super) has_bit_packed_levels: [bool; 2],
}

/// Which of a row group's rows a data page has.
#[derive(Clone, Copy, Debug)]
pub(super) struct PageRows {
    /// The first row that begins in the page, and how many rows begin in it.
    pub(super) first: usize,
    pub(super) count: usize,
    /// Whether the page starts with the rest of the previous row.
    pub(super) continues_row: bool,
}

/// The page headers of one column chunk.
pub(super) struct ChunkPages {
    /// `None` for a codec that only the `parquet` crate supports.
    pub(super) codec: Option<Codec>,
    pub(super) dictionary: Option<PageHeader>,
    pub(super) pages: Vec<PageHeader>,
    /// Each data page's rows. The headers give them if the column has no list. Otherwise they are
    /// set once the repetition levels have been decoded.
    pub(super) rows: OnceLock<Vec<PageRows>>,
    /// Batches of pages and their row counts, through which threads share the work of finding
    /// `rows`.
    pub(super) counting: OnceLock<(Vec<Range<usize>>, LazyList<RowCounts>)>,
}

/// For each of some pages, the rows that begin in it, and whether it continues one.
pub(super) type RowCounts = Arc<[(u32, bool)]>;

impl PageHeader {
    pub(super) fn level_bytes(&self) -> usize {
        self.level_lens
            .map_or(0, |[repetitions, definitions]| repetitions as usize + definitions as usize)
    }
}

impl PageRows {
    /// Builds the list from each page's row count and whether it continues a row. Returns `None` if
    /// a page continues a row before any has begun.
    pub(super) fn of_counts(counts: impl Iterator<Item = (u32, bool)>) -> Option<Vec<Self>> {
        let mut first = 0;
        let of_page = |(count, continues_row): (u32, bool)| {
            let rows = PageRows { first, count: count as usize, continues_row };
            first += rows.count;
            (rows.first > 0 || !continues_row).then_some(rows)
        };
        counts.map(of_page).collect()
    }

    /// The pages that hold any part of these rows.
    pub(super) fn overlapping(pages: &[Self], rows: &Range<usize>) -> Range<usize> {
        // A page that holds only the middle of a row has a `count` of zero.
        let start = pages.partition_point(|page| page.first + page.count <= rows.start);
        let end =
            pages.partition_point(|page| page.first - usize::from(page.continues_row) < rows.end);
        start..end.max(start)
    }
}

impl ChunkPages {
    /// Reads all of a chunk's page headers. The error is the reason for an
    /// [`Error::Unreadable`](crate::Error::Unreadable).
    pub(super) fn read(
        file: &OpenFile,
        chunk: &ColumnChunkMetaData,
        rows: usize,
    ) -> Result<Self, String> {
        let start =
            u64::try_from(start_of(chunk)).map_err(|_| "a column chunk's offset is negative")?;
        let (mut at, end) =
            (start, start.saturating_add(clamp_count(chunk.compressed_size()) as u64));
        let (codec, values) = (Codec::of(chunk.compression()), clamp_count(chunk.num_values()));
        let max_len = clamp_count(chunk.uncompressed_size().saturating_add(SIZE_SLACK));
        let (mut dictionary, mut pages, mut entries) = (None, Vec::new(), 0);
        let mut reader = HeaderReader { file, end: end.min(file.len), at, bytes: Vec::new() };
        while at < end {
            let (kind, mut header) = reader.header_at(at)?;
            at = header.at + u64::from(header.compressed_len);
            if at > reader.end {
                return Err("a page is cut short".to_owned());
            }
            let (stored_len, len) =
                (header.compressed_len as usize, header.uncompressed_len as usize);
            let used = codec.map(|codec| if header.is_compressed { codec } else { Codec::None });
            if len > max_len || used.is_some_and(|used| len > used.max_decompressed_len(stored_len))
            {
                return Err(format!("{DAMAGED}: it claims that {stored_len} bytes hold {len}"));
            }
            if codec == Some(Codec::None) || !header.is_compressed {
                (header.uncompressed_len, header.is_compressed) = (header.compressed_len, false);
            }
            let len = header.uncompressed_len;
            match kind {
                _ if header.level_bytes() > stored_len.min(len as usize) => Err(DAMAGED)?,
                Kind::Dictionary if dictionary.is_some() || !pages.is_empty() => {
                    Err("a dictionary page is not its chunk's first page")?
                }
                Kind::Dictionary if header.entries > len.max(8) => Err(DAMAGED)?,
                Kind::Dictionary => dictionary = Some(header),
                Kind::Data if header.entries > 0 => {
                    entries += header.entries as usize;
                    pages.push(header);
                }
                _ => {}
            }
        }
        let is_flat = chunk.column_descr().max_rep_level() == 0;
        if is_flat && entries != rows {
            return Err(wrong_row_count(entries, rows));
        } else if !is_flat && (entries != values || entries < rows) {
            return Err(format!(
                "its pages hold {entries} values, and its footer says {values} in {rows} rows"
            ));
        }
        let flat_rows = PageRows::of_counts(pages.iter().map(|page| (page.entries, false)));
        let rows = flat_rows.filter(|_| is_flat).map_or_else(OnceLock::new, OnceLock::from);
        Ok(ChunkPages { codec, dictionary, pages, rows, counting: OnceLock::new() })
    }
}

pub(super) fn wrong_row_count(found: usize, expected: usize) -> String {
    format!("its pages hold {found} rows, and its footer says {expected}")
}

/// Reads a column chunk's page headers through a buffer.
struct HeaderReader<'a> {
    file: &'a OpenFile,
    end: u64,
    at: u64,
    bytes: Vec<u8>,
}

impl HeaderReader<'_> {
    fn header_at(&mut self, at: u64) -> Result<(Kind, PageHeader), String> {
        let left = self.end.saturating_sub(at) as usize;
        let mut wanted = if left <= SMALL_CHUNK_BYTES { left } else { USUAL_HEADER_BYTES };
        loop {
            let held = self.bytes.get((at - self.at) as usize..).unwrap_or_default();
            let mut input = Input(held);
            if let Some((kind, header)) = parse(&mut input) {
                let at = at + (held.len() - input.0.len()) as u64;
                return Ok((kind, PageHeader { at, ..header }));
            } else if held.len() >= left.min(MAX_HEADER_BYTES) {
                return Err(DAMAGED.to_owned());
            }
            wanted = wanted.max(8 * held.len()).min(left);
            (self.at, self.bytes) =
                (at, self.file.read(at, wanted).map_err(|error| error.to_string())?);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Data,
    Dictionary,
    /// An index page, which readers skip.
    Index,
}

/// A Thrift struct's i32 and boolean fields by number, with 1 and 0 for booleans.
type Numbers = [Option<i32>; 8];

fn read_number(input: &mut Input<'_>, number: u64, tag: u8, numbers: &mut Numbers) -> Option<()> {
    match (numbers.get_mut(number as usize), tag) {
        (Some(field), I32) => *field = Some(input.i32()?),
        (Some(field), TRUE | FALSE) => *field = Some((tag == TRUE).into()),
        _ => _ = input.skip_field(tag)?,
    }
    Some(())
}

fn parse(input: &mut Input<'_>) -> Option<(Kind, PageHeader)> {
    const RLE: i32 = 3;
    // The structs for each type of page are fields 5 to 8, in the order of the types' numbers.
    let (mut outer, mut by_type): (Numbers, [Numbers; 4]) = Default::default();
    input.fields(|input, number, tag| {
        match (by_type.get_mut((number as usize).wrapping_sub(5)), tag) {
            (Some(inner), STRUCT) => {
                input.fields(|input, number, tag| read_number(input, number, tag, inner))
            }
            _ => read_number(input, number, tag, &mut outer),
        }
    })?;
    let size = |field: Option<i32>| u32::try_from(field?).ok();
    let page_type = size(outer[1])?;
    let inner = by_type.get(page_type as usize)?;
    let mut header = PageHeader {
        uncompressed_len: size(outer[2])?,
        compressed_len: size(outer[3])?,
        checksum: outer[4].map(|sum| sum as u32),
        is_compressed: true,
        ..PageHeader::default()
    };
    let (kind, encoding) = match page_type {
        0 => {
            header.has_bit_packed_levels =
                [inner[4], inner[3]].map(|encoding| encoding != Some(RLE));
            (Kind::Data, inner[2])
        }
        1 => return Some((Kind::Index, header)),
        2 => (Kind::Dictionary, inner[2]),
        _ => {
            (header.level_lens, header.is_compressed) =
                (Some([size(inner[6])?, size(inner[5])?]), inner[7] != Some(0));
            (Kind::Data, inner[4])
        }
    };
    header.entries = size(inner[1])?;
    header.encoding = match (Encoding(size(encoding)?), kind) {
        (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, Kind::Dictionary) => {
            Encoding::PLAIN
        }
        (Encoding::PLAIN_DICTIONARY, _) => Encoding::RLE_DICTIONARY,
        (other, _) => other,
    };
    Some((kind, header))
}
