//! The kinds of value that each field of JSON objects has had, and the Arrow types that hold them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef};

use super::MAX_FIELDS;
use crate::{Error, Result};

/// A position in the input. The order is that of reading, whichever thread gets there first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) file: usize,
    pub(super) line: u64,
    /// Orders the places within a line.
    pub(super) byte: usize,
}

/// What a value is. An integer is also each of the kinds after `Integer` that applies to it.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Boolean,
    String,
    Object,
    Array,
    Float,
    Integer,
    Negative,
    BeyondInt64,
    Beyond64Bits,
    BeyondDecimal,
    BeyondDouble,
}

/// An index into [`Shapes::nodes`].
pub(super) type NodeId = usize;
/// Stands for every value whose type is not wanted.
pub(super) const IGNORED: NodeId = 0;
/// The objects that the lines hold.
pub(super) const ROOT: NodeId = 1;

/// One field, or the items of one array.
#[derive(Default)]
pub(super) struct Node {
    first_seen: Place,
    /// Where each kind was first seen.
    kinds: [Option<Place>; Kind::BeyondDouble as usize + 1],
    fields: HashMap<String, NodeId>,
    items: Option<NodeId>,
}

/// A tree of nodes. Each thread builds one for a chunk, and they may be merged in any order.
pub(super) struct Shapes {
    nodes: Vec<Node>,
    fields: usize,
}

pub(super) fn too_many_fields() -> String {
    format!(
        "there are more than {MAX_FIELDS} different fields: if some column's keys are data, pass a --schema that makes it a map, or leave that column out with --columns"
    )
}

impl Shapes {
    pub(super) fn new() -> Self {
        Shapes { nodes: vec![Node::default(), Node::default()], fields: 0 }
    }

    pub(super) fn has_too_many_fields(&self) -> bool {
        self.fields > MAX_FIELDS
    }

    #[inline]
    pub(super) fn record(&mut self, node: NodeId, kind: Kind, place: Place) {
        self.nodes[node].kinds[kind as usize].get_or_insert(place);
    }

    fn add(&mut self, first_seen: Place) -> NodeId {
        self.nodes.push(Node { first_seen, ..Node::default() });
        self.nodes.len() - 1
    }

    pub(super) fn field(&mut self, object: NodeId, name: &str, place: Place) -> NodeId {
        self.nodes[object].fields.get(name).copied().unwrap_or_else(|| {
            let new = self.add(place);
            self.fields += 1;
            self.nodes[object].fields.insert(name.to_owned(), new);
            new
        })
    }

    pub(super) fn items(&mut self, array: NodeId) -> NodeId {
        let known = self.nodes[array].items.or((array == IGNORED).then_some(IGNORED));
        known.unwrap_or_else(|| {
            let new = self.add(Place::default());
            *self.nodes[array].items.insert(new)
        })
    }

    pub(super) fn has_column(&self, name: &str) -> bool {
        self.nodes[ROOT].fields.contains_key(name)
    }

    pub(super) fn merge(&mut self, other: &Shapes) {
        self.merge_node(ROOT, other, ROOT);
    }

    fn merge_node(&mut self, id: NodeId, other: &Shapes, other_id: NodeId) {
        let (ours, theirs) = (&mut self.nodes[id], &other.nodes[other_id]);
        ours.first_seen = ours.first_seen.min(theirs.first_seen);
        for (our, their) in ours.kinds.iter_mut().zip(theirs.kinds) {
            *our = our.iter().copied().chain(their).min();
        }
        for (name, &field) in &theirs.fields {
            let own = self.field(id, name, other.nodes[field].first_seen);
            self.merge_node(own, other, field);
        }
        if let Some(items) = theirs.items {
            let own = self.items(id);
            self.merge_node(own, other, items);
        }
    }

    /// The columns in the order first seen. `paths` are the files that places refer to.
    pub(super) fn columns(&self, paths: &[&Path]) -> Result<Vec<FieldRef>> {
        self.fields_of(ROOT, "", paths)
    }

    fn fields_of(&self, object: NodeId, prefix: &str, paths: &[&Path]) -> Result<Vec<FieldRef>> {
        let mut fields = Vec::from_iter(&self.nodes[object].fields);
        fields.sort_by_key(|&(_, &id)| self.nodes[id].first_seen);
        let field = |(name, &id): (&String, &NodeId)| {
            let data_type = self.type_of(id, &format!("{prefix}{name}"), paths)?;
            Ok(Arc::new(Field::new(name, data_type, true)))
        };
        fields.into_iter().map(field).collect()
    }

    fn type_of(&self, id: NodeId, name: &str, paths: &[&Path]) -> Result<DataType> {
        let node = &self.nodes[id];
        node.check(name, paths)?;
        let has = |kind: Kind| node.kinds[kind as usize].is_some();
        Ok(if has(Kind::Boolean) {
            DataType::Boolean
        } else if has(Kind::String) {
            DataType::Utf8
        } else if has(Kind::Object) && node.fields.is_empty() {
            // Parquet cannot hold a struct without fields.
            let key = Field::new("key", DataType::Utf8, false);
            let value = Field::new("value", DataType::Null, true);
            Field::new_map("", "entries", key, value, false, true).data_type().clone()
        } else if has(Kind::Object) {
            DataType::Struct(self.fields_of(id, &format!("{name}."), paths)?.into())
        } else if let Some(items) = node.items {
            DataType::new_list(self.type_of(items, &format!("{name}[]"), paths)?, true)
        } else if has(Kind::Float) {
            DataType::Float64
        } else if has(Kind::Beyond64Bits) || (has(Kind::BeyondInt64) && has(Kind::Negative)) {
            DataType::Decimal128(38, 0)
        } else if has(Kind::BeyondInt64) {
            DataType::UInt64
        } else if has(Kind::Integer) {
            DataType::Int64
        } else {
            DataType::Null
        })
    }
}

impl Node {
    /// Fails if no one type holds all the values exactly.
    fn check(&self, name: &str, paths: &[&Path]) -> Result<()> {
        let first = |kind: Kind| self.kinds[kind as usize];
        let fail = |place: Place, what: String| {
            let reason = format!("line {}: field {name:?} {what}", place.line);
            Err(Error::Unreadable { path: paths[place.file].to_owned(), reason })
        };
        let conflict = |mut two: [(Place, &str); 2], advice: &str| {
            two.sort();
            let [(earlier, before), (place, now)] = two;
            let file = (earlier.file != place.file).then(|| paths[earlier.file].display());
            let file = file.map_or(String::new(), |file| format!(" of {file}"));
            fail(place, format!("is {now}, but {before} on line {}{file}: {advice}", earlier.line))
        };
        let number = first(Kind::Float).into_iter().chain(first(Kind::Integer)).min();
        let kinds = [
            (first(Kind::Boolean), "a boolean"),
            (first(Kind::String), "a string"),
            (number, "a number"),
            (first(Kind::Object), "an object"),
            (first(Kind::Array), "an array"),
        ];
        let mut seen = Vec::from_iter(kinds.into_iter().filter_map(|(at, is)| Some((at?, is))));
        seen.sort();
        let is_nested = first(Kind::Object).or(first(Kind::Array)).is_some();
        match (&seen[..], first(Kind::Float), first(Kind::BeyondDouble), first(Kind::BeyondDecimal))
        {
            (&[a, b, ..], ..) if is_nested => conflict([a, b], "leave it out with --columns"),
            (&[a, b, ..], ..) => conflict([a, b], "pass a --schema that makes it a string"),
            (_, Some(float), Some(integer), _) => conflict(
                [(float, "a float"), (integer, "an integer that a float would round")],
                "choose its type with --schema",
            ),
            (_, None, _, Some(place)) => {
                fail(place, "is an integer of over 38 digits: choose its type with --schema".into())
            }
            _ => Ok(()),
        }
    }
}
