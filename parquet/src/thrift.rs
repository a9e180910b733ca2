//! The parts of Thrift's compact protocol that page headers and footers need.

/// The type tags.
pub(crate) const STOP: u8 = 0;
pub(crate) const TRUE: u8 = 1;
pub(crate) const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
pub(crate) const I32: u8 = 5;
pub(crate) const I64: u8 = 6;
const DOUBLE: u8 = 7;
pub(crate) const BINARY: u8 = 8;
pub(crate) const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
pub(crate) const STRUCT: u8 = 12;
const MAX_DEPTH: usize = 32;

/// Reads values from the front of a slice. Each call returns `None` if the bytes are not valid
/// Thrift or end too soon.
pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl<'a> Input<'a> {
    /// Calls `read(self, number, tag)` for each field of a struct. `read` must consume the field's
    /// value.
    pub(crate) fn fields(
        &mut self,
        mut read: impl FnMut(&mut Self, u64, u8) -> Option<()>,
    ) -> Option<()> {
        let mut number = 0;
        while let Some((next, tag)) = self.field_header(number)? {
            number = next;
            read(self, number, tag)?;
        }
        Some(())
    }

    /// Reads the number and tag of the field after `previous`, or `Some(None)` at the struct's end.
    pub(crate) fn field_header(&mut self, previous: u64) -> Option<Option<(u64, u8)>> {
        let head = *self.0.split_off_first()?;
        let number = match (head, head >> 4) {
            (STOP, _) => return Some(None),
            (_, 0) => self.varint()? / 2,
            (_, step) => previous.checked_add(step.into())?,
        };
        Some(Some((number, head & 15)))
    }

    /// Reads a list's header: its length, and the tag of its items.
    pub(crate) fn list(&mut self) -> Option<(u64, u8)> {
        let head = *self.0.split_off_first()?;
        Some((if head >> 4 == 15 { self.varint()? } else { u64::from(head >> 4) }, head & 15))
    }

    pub(crate) fn i32(&mut self) -> Option<i32> {
        let zigzag = u32::try_from(self.varint()?).ok()?;
        Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }

    pub(crate) fn varint(&mut self) -> Option<u64> {
        let len = self.0.iter().take(10).position(|digit| digit & 0x80 == 0)? + 1;
        let digits = self.0.split_off(..len)?;
        Some(digits.iter().rfold(0, |sum, digit| sum << 7 | u64::from(digit & 0x7F)))
    }

    /// Skips a field's value, and returns its bytes.
    pub(crate) fn skip_field(&mut self, tag: u8) -> Option<&'a [u8]> {
        self.bytes_of(|input| input.skip_field_within(tag, 0))
    }

    /// Runs `read`, and returns the bytes that it consumed.
    pub(crate) fn bytes_of<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<&'a [u8]> {
        let before = self.0;
        read(self)?;
        Some(&before[..before.len() - self.0.len()])
    }

    /// A boolean field's tag is its value.
    fn skip_field_within(&mut self, tag: u8, depth: usize) -> Option<()> {
        if matches!(tag, TRUE | FALSE) { Some(()) } else { self.skip(tag, depth) }
    }

    fn skip(&mut self, tag: u8, depth: usize) -> Option<()> {
        let depth = Some(depth + 1).filter(|&depth| depth < MAX_DEPTH)?;
        match tag {
            TRUE | FALSE | BYTE => self.0.split_off(..1).map(drop),
            I16..=I64 => self.varint().map(drop),
            DOUBLE => self.0.split_off(..8).map(drop),
            BINARY => self.varint().and_then(|len| self.0.split_off(..len as usize).map(drop)),
            LIST | SET => {
                let (len, tag) = self.list()?;
                (0..len).try_for_each(|_| self.skip(tag, depth))
            }
            MAP => {
                let len = self.varint()?;
                let tags = if len > 0 { *self.0.split_off_first()? } else { 0 };
                let mut each = (0..len).flat_map(|_| [tags >> 4, tags & 15]);
                each.try_for_each(|tag| self.skip(tag, depth))
            }
            STRUCT => self.fields(|input, _, tag| input.skip_field_within(tag, depth)),
            _ => None,
        }
    }
}

/// Appends a ULEB128 varint. Snappy's lengths and the headers of RLE runs have this form too.
pub(crate) fn write_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Appends the fields of a struct, whose numbers must rise by at most 15 at a time.
pub(crate) struct Output<'a> {
    out: &'a mut Vec<u8>,
    last_field: u8,
}

impl<'a> Output<'a> {
    /// Continues a struct whose fields up to `last_field` have been written. With 0 it begins a
    /// struct.
    pub(crate) fn after(last_field: u8, out: &'a mut Vec<u8>) -> Self {
        Output { out, last_field }
    }

    pub(crate) fn end(&mut self) {
        self.out.push(STOP);
    }

    /// Writes a field's header. The caller must append the value, unless it is a boolean.
    pub(crate) fn field(&mut self, number: u8, tag: u8) -> &mut Vec<u8> {
        self.out.push((number - std::mem::replace(&mut self.last_field, number)) << 4 | tag);
        self.out
    }

    pub(crate) fn i32(&mut self, number: u8, value: u32) -> &mut Self {
        write_integer(value as usize, self.field(number, I32));
        self
    }

    pub(crate) fn i64(&mut self, number: u8, value: usize) -> &mut Self {
        write_integer(value, self.field(number, I64));
        self
    }

    pub(crate) fn bool(&mut self, number: u8, value: bool) -> &mut Self {
        self.field(number, if value { TRUE } else { FALSE });
        self
    }

    pub(crate) fn binary(&mut self, number: u8, value: &[u8]) -> &mut Self {
        write_binary(value, self.field(number, BINARY));
        self
    }

    pub(crate) fn structure(&mut self, number: u8) -> Output<'_> {
        Output::after(0, self.field(number, STRUCT))
    }

    /// Writes the header of a list field. The caller must append the items.
    pub(crate) fn list_header(&mut self, number: u8, tag: u8, len: usize) -> &mut Vec<u8> {
        let out = self.field(number, LIST);
        out.push((len.min(15) as u8) << 4 | tag);
        if len >= 15 {
            write_varint(len as u64, out);
        }
        out
    }

    pub(crate) fn list<T>(
        &mut self,
        (number, tag): (u8, u8),
        items: &[T],
        mut write: impl FnMut(&T, &mut Vec<u8>),
    ) -> &mut Self {
        let out = self.list_header(number, tag, items.len());
        items.iter().for_each(|item| write(item, out));
        self
    }
}

/// Appends a non-negative integer of any width, as a zigzag varint.
pub(crate) fn write_integer(value: usize, out: &mut Vec<u8>) {
    write_varint(2 * value as u64, out);
}

pub(crate) fn write_binary(value: &[u8], out: &mut Vec<u8>) {
    write_varint(value.len() as u64, out);
    out.extend(value);
}
