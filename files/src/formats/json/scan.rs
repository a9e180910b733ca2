//! Checks the syntax of a chunk of lines, counts its rows, and records its fields' kinds.
//!
//! Every line of the input passes through here before any is decoded, so this builds no values.
//! It is also stricter than `arrow-json`, which takes missing commas and several rows on a line.

use rustc_hash::FxHashMap;

use super::MAX_DEPTH;
use super::chunks::{BYTE_ORDER_MARK, Chunk};
use super::shape::{IGNORED, Kind, NodeId, Place, ROOT, Shapes, too_many_fields};
use super::tokens::{self, KeyText};

/// What a chunk holds.
pub(super) struct Scanned {
    pub(super) shapes: Shapes,
    pub(super) rows: usize,
    /// Values at any depth, and those of them that are in arrays.
    pub(super) values: usize,
    pub(super) items: usize,
    pub(super) string_bytes: usize,
}

/// A line's number, and what is wrong with it.
pub(super) type BadLine = (u64, String);

/// The error is boxed to keep the result in registers.
type Step<T> = Result<T, Box<BadLine>>;

/// A key that has been seen. Most objects have the same keys in the same order, so comparing with
/// the key that came next last time saves parsing and hashing it.
#[derive(Default)]
struct Key<'a> {
    text: KeyText<'a>,
    /// The node for its values.
    values: NodeId,
    /// The key that last followed it, and the first key of the last object that was its value.
    next: Option<NodeId>,
    first: Option<NodeId>,
}

struct Scanner<'a> {
    text: &'a [u8],
    is_inferred: &'a dyn Fn(&str) -> bool,
    /// The current line, and where it starts.
    place: Place,
    /// One for each node.
    keys: Vec<Key<'a>>,
    /// The node of each object's keys, as they were written.
    seen: FxHashMap<(NodeId, &'a [u8]), NodeId>,
    found: Scanned,
}

/// `is_inferred` picks the columns whose types are wanted. Of the others, only names are recorded.
pub(super) fn scan(
    chunk: &Chunk,
    file: usize,
    is_inferred: &dyn Fn(&str) -> bool,
) -> Result<Scanned, BadLine> {
    let valid = simdutf8::compat::from_utf8(&chunk.text).err().map(|error| error.valid_up_to());
    let found = Scanned { shapes: Shapes::new(), rows: 0, values: 0, items: 0, string_bytes: 0 };
    let place = Place { file, line: chunk.first_line, byte: 0 };
    let keys = vec![Key::default(), Key::default()];
    let mut scanner =
        Scanner { text: &chunk.text, is_inferred, place, keys, seen: FxHashMap::default(), found };
    while scanner.place.byte < chunk.text.len() {
        let end = scanner.line().map_err(|bad| *bad)?;
        if let Some(at) = valid.filter(|&at| at < end) {
            return Err(*scanner.bad(at, NOT_UTF8));
        }
        (scanner.place.byte, scanner.place.line) = (end + 1, scanner.place.line + 1);
    }
    Ok(scanner.found)
}

const NOT_UTF8: &str = "it is not UTF-8: convert the file, as with iconv -f WINDOWS-1252 -t UTF-8";

// Each method takes an offset in the text, and returns the offset after what it read. None reads
// past a newline, and the text ends in one.
impl<'a> Scanner<'a> {
    fn line(&mut self) -> Step<usize> {
        // Files that were concatenated have a mark at the start of each.
        let has_mark = self.text[self.place.byte..].starts_with(BYTE_ORDER_MARK);
        let at =
            self.skip_space(self.place.byte + if has_mark { BYTE_ORDER_MARK.len() } else { 0 });
        match self.text[at] {
            b'\n' => return Ok(at),
            b'{' => self.found.rows += 1,
            _ => return Err(self.bad(at, "each line must be a JSON object")),
        }
        let end = self.object(at, ROOT, 1)?;
        let at = self.skip_space(end);
        match self.text[at] {
            b'\n' => Ok(at),
            _ if self.text[end..at].contains(&b'\r') => {
                Err(self.bad(end, "lines must end in LF or CRLF, and this has only CR"))
            }
            _ => Err(self.bad(at, "there is more text after the line's object")),
        }
    }

    #[inline(always)]
    fn skip_space(&self, at: usize) -> usize {
        tokens::skip_space(self.text, at)
    }

    #[inline(always)]
    fn value(&mut self, at: usize, node: NodeId, depth: usize) -> Step<usize> {
        self.found.values += 1;
        let (end, kind) = match self.text[at] {
            b'"' => {
                let end = self.string(at)?;
                self.found.string_bytes += end - at - 2;
                (end, Kind::String)
            }
            b'-' | b'0'..=b'9' => return self.number(at, node),
            b'{' => (self.object(at, node, depth + 1)?, Kind::Object),
            b'[' => (self.array(at, node, depth + 1)?, Kind::Array),
            b'n' => return self.word(at, b"null"),
            b't' => (self.word(at, b"true")?, Kind::Boolean),
            b'f' => (self.word(at, b"false")?, Kind::Boolean),
            // These are not JSON, but Python writes them.
            b'N' => (self.word(at, b"NaN")?, Kind::Float),
            _ => (self.word(at, b"Infinity")?, Kind::Float),
        };
        self.found.shapes.record(node, kind, self.place);
        Ok(end)
    }

    #[inline(always)]
    fn word(&self, at: usize, word: &[u8]) -> Step<usize> {
        match self.text[at..].starts_with(word) {
            true => Ok(at + word.len()),
            false => Err(self.bad(at, "expected a value")),
        }
    }

    #[inline(always)]
    fn string(&self, at: usize) -> Step<usize> {
        let found = tokens::string_end(self.text, at);
        found.map(|(end, _)| end).map_err(|(at, reason)| self.bad(at, reason))
    }

    #[inline(always)]
    fn number(&mut self, at: usize, node: NodeId) -> Step<usize> {
        let (end, is_integer) = tokens::number_end(self.text, at)
            .ok_or_else(|| self.bad(at, "the number is not valid"))?;
        let (shapes, place) = (&mut self.found.shapes, self.place);
        shapes.record(node, if is_integer { Kind::Integer } else { Kind::Float }, place);
        if is_integer {
            tokens::integer_kinds(&self.text[at..end], |kind| shapes.record(node, kind, place));
        }
        Ok(end)
    }

    fn object(&mut self, start: usize, node: NodeId, depth: usize) -> Step<usize> {
        self.check_depth(start, depth)?;
        let (mut at, mut previous) = (self.skip_space(start + 1), None);
        if self.text[at] == b'}' {
            return Ok(at + 1);
        }
        loop {
            let likely = previous.map_or(self.keys[node].first, |key: NodeId| self.keys[key].next);
            let (key, end) = match likely {
                Some(key) if self.keys[key].text.is_at(self.text, at) => {
                    (key, at + self.keys[key].text.len())
                }
                _ => self.unexpected_key(at, node, previous)?,
            };
            at = self.skip_space(end);
            if self.text[at] != b':' {
                return Err(self.bad(at, "expected ':'"));
            }
            at = self.value(self.skip_space(at + 1), self.keys[key].values, depth)?;
            at = self.skip_space(at);
            match self.text[at] {
                b',' => (at, previous) = (self.skip_space(at + 1), Some(key)),
                b'}' => return Ok(at + 1),
                _ => return Err(self.bad(at, "expected ',' or '}'")),
            }
        }
    }

    /// Parses and looks up a key. Returns its node too.
    fn unexpected_key(
        &mut self,
        at: usize,
        object: NodeId,
        previous: Option<NodeId>,
    ) -> Step<(NodeId, usize)> {
        let end = match self.text[at] {
            b'"' => self.string(at)?,
            b'}' => return Err(self.bad(at, "JSON allows no comma before '}'")),
            _ => return Err(self.bad(at, "expected a key in double quotes")),
        };
        if object == IGNORED {
            return Ok((IGNORED, end));
        }
        let text = &self.text[at..end];
        let key = match self.seen.get(&(object, text)) {
            Some(&key) => key,
            None => self.add_key(at, text, object)?,
        };
        match previous {
            Some(previous) => self.keys[previous].next = Some(key),
            None => self.keys[object].first = Some(key),
        }
        Ok((key, end))
    }

    fn add_key(&mut self, at: usize, text: &'a [u8], object: NodeId) -> Step<NodeId> {
        let name = tokens::unquote(text).ok_or_else(|| self.bad(at, NOT_UTF8))?;
        let key = self.found.shapes.field(object, &name, Place { byte: at, ..self.place });
        // The node is not new if the name was escaped in another way before.
        if key == self.keys.len() {
            let values = if object != ROOT || (self.is_inferred)(&name) { key } else { IGNORED };
            self.keys.push(Key { text: KeyText::new(text), values, ..Key::default() });
        }
        self.seen.insert((object, text), key);
        match self.found.shapes.has_too_many_fields() {
            true => Err(self.bad(at, &too_many_fields())),
            false => Ok(key),
        }
    }

    fn array(&mut self, start: usize, node: NodeId, depth: usize) -> Step<usize> {
        self.check_depth(start, depth)?;
        let (items, mut at) = (self.found.shapes.items(node), self.skip_space(start + 1));
        if items == self.keys.len() {
            self.keys.push(Key::default());
        }
        if self.text[at] == b']' {
            return Ok(at + 1);
        }
        loop {
            self.found.items += 1;
            at = self.value(at, items, depth)?;
            at = self.skip_space(at);
            match self.text[at] {
                b',' => at = self.skip_space(at + 1),
                b']' => return Ok(at + 1),
                _ => return Err(self.bad(at, "expected ',' or ']'")),
            }
        }
    }

    #[inline(always)]
    fn check_depth(&self, at: usize, depth: usize) -> Step<()> {
        if depth > MAX_DEPTH {
            return Err(self.bad(at, &format!("it nests deeper than the limit of {MAX_DEPTH}")));
        }
        Ok(())
    }

    #[cold]
    fn bad(&self, at: usize, reason: &str) -> Box<BadLine> {
        let (line, byte) = (self.place.line, at - self.place.byte + 1);
        let message = match &self.text[at..] {
            [b'\n', ..] | [b'\r', b'\n', ..] => format!(
                "line {line} ends inside its object, so it is cut short or pretty-printed: JSON Lines has one object on each line, as jq -c writes"
            ),
            _ => format!("line {line}, byte {byte}: {reason}"),
        };
        Box::new((line, message))
    }
}
