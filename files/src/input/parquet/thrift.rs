//! Cuts a footer down to what reading needs.
//!
//! Some writers have put fields of their own under numbers that the format later gave a meaning.
//! Thrift's readers skip a field of the wrong type, but the Parquet crate's fails on it.

/// The compact protocol's type tags.
const STOP: u8 = 0;
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
const STRUCT: u8 = 12;
const MAX_DEPTH: usize = 32;

/// Which fields of a struct to keep, by number, and what to keep of each.
#[derive(Clone, Copy)]
enum Keep {
    All,
    Only(&'static [(u64, Keep)]),
}

use Keep::{All, Only};

/// Type, encodings, path, codec, the three counts, and where its pages and its dictionary are.
const CHUNK_FACTS: Keep = Only(&[
    (1, All),
    (2, All),
    (3, All),
    (4, All),
    (5, All),
    (6, All),
    (7, All),
    (9, All),
    (11, All),
]);
const CHUNK: Keep = Only(&[(1, All), (2, All), (3, CHUNK_FACTS)]);
const ROW_GROUP: Keep = Only(&[(1, CHUNK), (2, All), (3, All)]);
/// Version, schema, rows, row groups, metadata and writer.
const FOOTER: Keep = Only(&[(1, All), (2, All), (3, All), (4, ROW_GROUP), (5, All), (6, All)]);

/// `None` if it is not Thrift.
pub(super) fn essentials(footer: &[u8]) -> Option<Vec<u8>> {
    let mut copier = Copier { rest: footer, out: Vec::new() };
    copier.value(STRUCT, FOOTER, 0)?;
    Some(copier.out)
}

struct Copier<'a> {
    rest: &'a [u8],
    out: Vec<u8>,
}

impl Copier<'_> {
    fn value(&mut self, tag: u8, keep: Keep, depth: usize) -> Option<()> {
        let depth = Some(depth + 1).filter(|&depth| depth < MAX_DEPTH)?;
        match tag {
            TRUE | FALSE | BYTE => self.bytes(1).map(drop),
            I16..=I64 => self.number().map(drop),
            DOUBLE => self.bytes(8).map(drop),
            BINARY => self.number().and_then(|len| self.bytes(len as usize).map(drop)),
            LIST | SET => {
                let head = self.bytes(1)?[0];
                let len = if head >> 4 == 15 { self.number()? } else { u64::from(head >> 4) };
                (0..len).try_for_each(|_| self.value(head & 15, keep, depth))
            }
            MAP => {
                let len = self.number()?;
                let tags = if len > 0 { self.bytes(1)?[0] } else { 0 };
                let mut each = (0..len).flat_map(|_| [tags >> 4, tags & 15]);
                each.try_for_each(|tag| self.value(tag, All, depth))
            }
            STRUCT => self.fields(keep, depth),
            _ => None,
        }
    }

    fn fields(&mut self, keep: Keep, depth: usize) -> Option<()> {
        let mut number = 0u64;
        loop {
            let (start, head) = (self.out.len(), self.bytes(1)?[0]);
            let (step, tag) = (u64::from(head >> 4), head & 15);
            if head == STOP {
                return Some(());
            }
            number = if step == 0 { self.number()? / 2 } else { number + step };
            let inner = match keep {
                All => Some(All),
                Only(kept) => {
                    // Its number is written out, since the field before it may be gone.
                    self.out.truncate(start);
                    self.out.extend([tag, (2 * number) as u8]);
                    kept.iter().find(|field| field.0 == number).map(|field| field.1)
                }
            };
            // A boolean field's tag is its value.
            if !matches!(tag, TRUE | FALSE) {
                self.value(tag, inner.unwrap_or(All), depth)?;
            }
            if inner.is_none() {
                self.out.truncate(start);
            }
        }
    }

    fn number(&mut self) -> Option<u64> {
        let len = self.rest.iter().take(10).position(|digit| digit & 0x80 == 0)? + 1;
        Some(self.bytes(len)?.iter().rfold(0, |sum, digit| sum << 7 | u64::from(digit & 0x7F)))
    }

    fn bytes(&mut self, len: usize) -> Option<&[u8]> {
        let bytes = self.rest.split_off(..len)?;
        self.out.extend(bytes);
        Some(bytes)
    }
}
