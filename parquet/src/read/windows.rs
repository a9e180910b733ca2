//! Splits a file with very many row groups into windows. Each is read as a file whose footer has
//! only some of the row groups.
//!
//! A decoded footer takes several times its size in the file, so a whole one can exceed any memory
//! limit.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::footer::{locate, omits_dictionary_headers};
use crate::source::{OpenFile, ReadAt};
use crate::thrift::{BINARY, Input, LIST, STRUCT, write_varint};

/// The footer bytes for one window's row groups, unless one row group or the schema takes more.
const WINDOW_BYTES: u64 = 512 << 10;
/// The numbers and tags of `row_groups` and `created_by` in Thrift's `FileMetaData`.
const ROW_GROUPS_FIELD: (u64, u8) = (4, LIST);
const WRITER_FIELD: (u64, u8) = (6, BINARY);

/// Consecutive row groups of a file, as the byte ranges that their footer is built from.
#[derive(Clone, Debug)]
pub struct FooterWindow {
    /// The fields before the list of row groups, and those after it.
    head: Range<u64>,
    tail: Range<u64>,
    row_groups: Range<u64>,
    count: u64,
}

impl FooterWindow {
    /// Windows that cover a file in order. Returns `None` if the file is best read whole. That
    /// includes a damaged footer, which then gets its error from the normal path.
    pub fn all_of(file: &OpenFile) -> Option<Vec<Self>> {
        let Range { start, end } = locate(file).ok()?;
        let length = Some(end - start).filter(|&length| length > 2 * WINDOW_BYTES)?;
        let mut footer = FooterScanner { file, left: start..end, buffer: Vec::new(), used: 0 };

        let mut field = (0, 0);
        while field != ROW_GROUPS_FIELD {
            field = footer.take(|input| {
                let next @ (_, tag) = input.field_header(field.0)??;
                (next == ROW_GROUPS_FIELD || input.skip_field(tag).is_some()).then_some(next)
            })?;
        }
        let head = start..footer.left.start;
        let (count, STRUCT) = footer.take(|input| input.list())? else { return None };
        let mut windows = Vec::<Self>::new();
        for _ in 0..count {
            let at = footer.left.start;
            footer.take(|input| input.skip_field(STRUCT).map(drop))?;
            let has_room =
                |last: &&mut Self| at - last.row_groups.start < WINDOW_BYTES.max(head.end - start);
            match windows.last_mut().filter(has_room) {
                Some(last) => {
                    (last.row_groups.end, last.count) = (footer.left.start, last.count + 1)
                }
                None => {
                    let (head, row_groups) = (head.clone(), at..footer.left.start);
                    windows.push(FooterWindow { head, tail: 0..0, row_groups, count: 1 });
                }
            }
        }
        let tail = footer.left.clone();
        // Every window repeats the tail, so a large one defeats the purpose.
        let is_worth_it = windows.len() > 1 && tail.end - tail.start < length / 4;
        if !is_worth_it || footer.take(needs_whole_footer)? {
            return None;
        }
        windows.iter_mut().for_each(|window| window.tail = tail.clone());
        Some(windows)
    }

    /// Opens the window as a file: the same pages, with a footer of only its row groups.
    pub fn of(&self, file: &OpenFile) -> io::Result<OpenFile> {
        let read = |bytes: &Range<u64>| file.read(bytes.start, (bytes.end - bytes.start) as usize);
        let mut footer = read(&self.head)?;
        footer.push(0xF0 | STRUCT);
        write_varint(self.count, &mut footer);
        footer.extend(read(&self.row_groups)?);
        footer.extend(read(&self.tail)?);
        footer.extend((footer.len() as u32).to_le_bytes());
        footer.extend(b"PAR1");
        let bytes = ReplacedFooter { pages: file.bytes(), pages_end: self.head.start, footer };
        OpenFile::new(file.name(), Arc::new(bytes))
    }
}

/// Whether `created_by` names the old writer whose chunk sizes are corrected from the next row
/// group's offsets.
fn needs_whole_footer(tail: &mut Input<'_>) -> Option<bool> {
    let mut previous = ROW_GROUPS_FIELD.0;
    while let Some(field @ (number, tag)) = tail.field_header(previous)? {
        previous = number;
        let mut value = Input(tail.skip_field(tag)?);
        if field == WRITER_FIELD {
            value.varint()?;
            return Some(omits_dictionary_headers(&String::from_utf8_lossy(value.0)));
        }
    }
    Some(false)
}

/// Scans a footer through a buffer, without holding all of it.
struct FooterScanner<'a> {
    file: &'a OpenFile,
    /// The part of the file that is still to be scanned. It begins `used` bytes into the buffer.
    left: Range<u64>,
    buffer: Vec<u8>,
    used: usize,
}

impl FooterScanner<'_> {
    /// Runs `read`, and retries with a larger buffer until it succeeds or has seen the rest of the
    /// footer.
    fn take<T>(&mut self, read: impl Fn(&mut Input<'_>) -> Option<T>) -> Option<T> {
        loop {
            let held = &self.buffer[self.used..];
            let mut input = Input(held);
            if let Some(value) = read(&mut input) {
                let taken = held.len() - input.0.len();
                (self.used, self.left.start) = (self.used + taken, self.left.start + taken as u64);
                return Some(value);
            }
            let wanted =
                (2 * held.len() as u64).max(WINDOW_BYTES).min(self.left.end - self.left.start);
            if wanted == held.len() as u64 {
                return None;
            }
            (self.buffer, self.used) = (self.file.read(self.left.start, wanted as usize).ok()?, 0);
        }
    }
}

/// A file's pages, followed by another footer.
struct ReplacedFooter {
    pages: Arc<dyn ReadAt>,
    pages_end: u64,
    footer: Vec<u8>,
}

impl ReadAt for ReplacedFooter {
    fn size(&self) -> io::Result<u64> {
        Ok(self.pages_end + self.footer.len() as u64)
    }

    fn prefetch(&self, ranges: &[Range<u64>]) -> Option<Box<dyn crate::Prefetch>> {
        self.pages.prefetch(ranges)
    }

    fn read_exact_at(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        let in_pages = self.pages_end.saturating_sub(offset).min(out.len() as u64);
        let (pages, footer) = out.split_at_mut(in_pages as usize);
        self.pages.read_exact_at(pages, offset)?;
        self.footer.read_exact_at(footer, offset.saturating_sub(self.pages_end))
    }
}
