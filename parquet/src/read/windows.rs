//! Reads a file with very many row groups as several files, each with a footer of some of them.
//!
//! A decoded footer takes several times its bytes, so a whole one can pass any limit.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::footer::omits_dictionary_headers;
use crate::source::{OpenFile, ReadAt};
use crate::thrift::{BINARY, Input, LIST, STOP, STRUCT, write_varint};

/// The footer's bytes for one window's row groups, unless one row group or the schema has more.
const WINDOW_BYTES: u64 = 512 << 10;
const ROW_GROUPS_FIELD: u64 = 4;
const WRITER_FIELD: u64 = 6;

/// Consecutive row groups of a file, by where the parts of their footer lie.
#[derive(Clone, Debug)]
pub struct FooterWindow {
    /// The fields before the list of row groups, and those after it.
    head: Range<u64>,
    tail: Range<u64>,
    row_groups: Range<u64>,
    count: u64,
}

impl FooterWindow {
    /// Windows that cover a file in order. `None` if it is best read whole, which is also how damage
    /// gets its error.
    pub fn all_of(file: &OpenFile) -> Option<Vec<Self>> {
        let [length @ .., b'P', b'A', b'R', b'1'] =
            file.read_array::<8>(file.len.checked_sub(8)?)?
        else {
            return None;
        };
        let (length, end) = (u64::from(u32::from_le_bytes(length)), file.len - 8);
        let start = end.checked_sub(length).filter(|_| length > 2 * WINDOW_BYTES)?;
        let mut footer = Skimmer { file, left: start..end, buffer: Vec::new(), used: 0 };

        let mut number = 0;
        loop {
            let is_list = footer.take(|input| {
                let (next, tag) = field_header(input, number)?;
                let is_list = (next, tag) == (ROW_GROUPS_FIELD, LIST);
                (is_list || input.skip_field(tag).is_some()).then_some((next, is_list))
            })?;
            number = is_list.0;
            if is_list.1 {
                break;
            }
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
                    let row_groups = at..footer.left.start;
                    windows.push(FooterWindow {
                        head: head.clone(),
                        tail: 0..0,
                        row_groups,
                        count: 1,
                    });
                }
            }
        }
        let tail = footer.left.clone();
        // Every window repeats the metadata. One old writer's sizes are mended by the next row group's.
        let is_worth_it = windows.len() > 1 && tail.end - tail.start < length / 4;
        if !is_worth_it || footer.take(needs_whole_footer)? {
            return None;
        }
        windows.iter_mut().for_each(|window| window.tail = tail.clone());
        Some(windows)
    }

    /// The same bytes, but with the window's own footer.
    pub fn of(&self, file: &OpenFile) -> io::Result<OpenFile> {
        let read = |bytes: &Range<u64>| file.read(bytes.start, (bytes.end - bytes.start) as usize);
        let mut footer = read(&self.head)?;
        footer.push(0xF0 | STRUCT);
        write_varint(self.count, &mut footer);
        footer.extend(read(&self.row_groups)?);
        footer.extend(read(&self.tail)?);
        footer.extend((footer.len() as u32).to_le_bytes());
        footer.extend(b"PAR1");
        let pages = file.bytes();
        OpenFile::new(
            file.name(),
            Arc::new(WithFooter { pages, pages_end: self.head.start, footer }),
        )
    }
}

/// A field's number and tag. `None` at the struct's end.
fn field_header(input: &mut Input<'_>, number_before: u64) -> Option<(u64, u8)> {
    let head = *input.0.split_off_first().filter(|&&head| head != STOP)?;
    let number =
        if head >> 4 == 0 { input.varint()? / 2 } else { number_before + u64::from(head >> 4) };
    Some((number, head & 15))
}

fn needs_whole_footer(tail: &mut Input<'_>) -> Option<bool> {
    let mut number = ROW_GROUPS_FIELD;
    while *tail.0.first()? != STOP {
        let tag;
        (number, tag) = field_header(tail, number)?;
        let mut value = Input(tail.skip_field(tag)?);
        if (number, tag) == (WRITER_FIELD, BINARY) {
            value.varint()?;
            return Some(omits_dictionary_headers(&String::from_utf8_lossy(value.0)));
        }
    }
    Some(false)
}

/// Walks a footer, and holds only a stretch of it.
struct Skimmer<'a> {
    file: &'a OpenFile,
    /// What has not been taken. It begins `used` bytes into the buffer.
    left: Range<u64>,
    buffer: Vec<u8>,
    used: usize,
}

impl Skimmer<'_> {
    /// Tries `read` on ever more bytes, until it has enough or has had all.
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

struct WithFooter {
    pages: Arc<dyn ReadAt>,
    pages_end: u64,
    footer: Vec<u8>,
}

impl ReadAt for WithFooter {
    fn size(&self) -> io::Result<u64> {
        Ok(self.pages_end + self.footer.len() as u64)
    }

    fn read_exact_at(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        let in_pages = self.pages_end.saturating_sub(offset).min(out.len() as u64);
        let (pages, footer) = out.split_at_mut(in_pages as usize);
        self.pages.read_exact_at(pages, offset)?;
        self.footer.read_exact_at(footer, offset.saturating_sub(self.pages_end))
    }
}
