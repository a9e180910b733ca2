//! Describes key columns as a list of steps, which both back ends follow to hash a row.

use arrow_schema::{DataType, TimeUnit};
use bytemuck::{NoUninit, Zeroable};
use gpushuffle_memory::Context;

use crate::backend::Plan;
use crate::field_path::FieldPath;
use crate::layout::{Layout, Node, Shape};
use crate::table::{HostBatch, TableView};
use crate::{Error, HashFunction, Result, Table};

/// How deep lists and dictionaries may be nested in a key. It is the size of a GPU thread's stack.
pub(crate) const MAX_KEY_DEPTH: usize = 32;

/// One array of a key. Its children's steps follow it. `row_hash.cuh` has the same struct.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub(crate) struct KeyStep {
    /// The base address of its values, bits, offsets or indices.
    pub(crate) values: usize,
    /// The base address of its validity, or zero if it has no nulls.
    pub(crate) validity: usize,
    /// For a string, the base address of its bytes. For [`KeyKind::AsInt64`], the multiplier.
    pub(crate) operand: usize,
    /// The index of the first step after its children's.
    pub(crate) end: usize,
    pub(crate) kind: KeyKind,
    /// The bytes of a value, an offset or an index.
    pub(crate) width: u32,
}

/// How an array's elements are hashed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, Zeroable)]
#[repr(u32)]
pub(crate) enum KeyKind {
    /// Every element is null.
    #[default]
    Null,
    Bool,
    /// The stored bytes.
    Fixed,
    /// The stored bytes, with one form each for zero and NaN.
    Float,
    String,
    /// Sign-extended to 4 bytes.
    AsInt32,
    /// Sign-extended or cut to 8 bytes, and multiplied.
    AsInt64,
    /// The shortest big-endian form of the low 16 bytes.
    WideDecimal,
    Struct,
    List,
    Dictionary,
    /// A struct around the key. It adds nothing to the hash, but where it is null, so is the key.
    Parent,
}

/// The steps for one table, and the dictionaries that they point into.
pub(crate) struct Keys {
    pub(crate) steps: Vec<KeyStep>,
    pub(crate) function: HashFunction,
    pub(crate) seed: u32,
    /// The total bytes of the keys' strings.
    pub(crate) string_bytes: usize,
    tables: Vec<Table>,
}

/// Returns the values of a table's dictionary on the device, by its `dict_id`.
pub(crate) type DictionaryTables<'a> = &'a dyn Fn(usize) -> Result<Table>;

impl Keys {
    /// The plan's keys in a table of its layout.
    pub(crate) fn of(
        Plan { context, layout, keys: paths, partitioning, .. }: &Plan,
        function: HashFunction,
        table: &TableView,
        dictionaries: DictionaryTables<'_>,
    ) -> Result<Self> {
        let (steps, seed) = (Vec::new(), partitioning.seed());
        let mut keys = Keys { steps, function, seed, string_bytes: 0, tables: Vec::new() };
        for path in paths {
            keys.push_key(context, (layout, table), path, dictionaries)?;
        }
        Ok(keys)
    }

    /// Whether the keys can be hashed a column at a time.
    pub(crate) fn are_flat(&self) -> bool {
        use KeyKind::*;
        let is_leaf = |step: &KeyStep| !matches!(step.kind, Struct | List | Dictionary | Parent);
        self.function == HashFunction::Cudf && self.steps.iter().all(is_leaf)
    }

    /// Adds the steps of a key that [`check_key`] has accepted.
    fn push_key(
        &mut self,
        context: &Context,
        (layout, table): (&Layout, &TableView),
        path: &FieldPath,
        dictionaries: DictionaryTables<'_>,
    ) -> Result<()> {
        let (first, mut node) = (self.steps.len(), &layout.columns[path.column]);
        for &field in &path.fields {
            // Without nulls it needs no step, which leaves a flat key on the faster path.
            if let Some(validity) = node.validity.and_then(|buffer| table.bases[buffer]) {
                let kind = KeyKind::Parent;
                self.steps.push(KeyStep {
                    values: 0,
                    validity,
                    operand: 0,
                    end: 0,
                    kind,
                    width: 0,
                });
            }
            node = &node.children()[field];
        }
        let parents = first..self.steps.len();
        self.push(context, (layout, table), node, dictionaries)?;
        let end = self.steps.len();
        self.steps[parents].iter_mut().for_each(|parent| parent.end = end);
        Ok(())
    }

    fn push(
        &mut self,
        context: &Context,
        (layout, table): (&Layout, &TableView),
        node: &Node,
        dictionaries: DictionaryTables<'_>,
    ) -> Result<()> {
        let (node, at) = (node.decoded(), self.steps.len());
        let (kind, mut operand) = kind_of(node, self.function).expect("the key has been checked");
        if let Shape::Bytes { bytes, .. } | Shape::Views { bytes, .. } = node.shape {
            operand = table.base(bytes);
            self.string_bytes += table.ranges[layout.section_of(bytes)].len();
        }
        let buffer = node.first_buffer();
        self.steps.push(KeyStep {
            values: buffer.map_or(0, |buffer| table.base(buffer)),
            validity: node.validity.and_then(|buffer| table.bases[buffer]).unwrap_or(0),
            width: buffer.map_or(0, |buffer| table.stride(layout, buffer) as u32),
            end: 0,
            operand,
            kind,
        });
        for child in node.children() {
            self.push(context, (layout, table), child, dictionaries)?;
        }
        if let Shape::Dictionary { dict_id, .. } = node.shape {
            let values = dictionaries(dict_id)?;
            let within = |dict_id: usize| {
                let layout = &values.layout.dictionaries[dict_id].values;
                let batch = HostBatch::of_values(layout, &values.dictionaries[dict_id]);
                Table::from_checked(context, layout, &batch)
            };
            let layout = &*values.layout;
            self.push(context, (layout, &values.view()), &layout.columns[0], &within)?;
            self.tables.push(values);
        }
        self.steps[at].end = self.steps.len();
        Ok(())
    }
}

pub(crate) fn check_key(layout: &Layout, path: &FieldPath, function: HashFunction) -> Result<()> {
    fn has_hash(layout: &Layout, node: &Node, function: HashFunction, depth: usize) -> bool {
        let node = node.decoded();
        let Some((kind, _)) = kind_of(node, function) else { return false };
        let depth = depth + usize::from(matches!(kind, KeyKind::List | KeyKind::Dictionary));
        let (layout, children) = match node.shape {
            Shape::Dictionary { dict_id, .. } => {
                let values = &*layout.dictionaries[dict_id].values;
                (values, &values.columns[..])
            }
            _ => (layout, node.children()),
        };
        depth <= MAX_KEY_DEPTH
            && children.iter().all(|child| has_hash(layout, child, function, depth))
    }
    let node =
        path.fields.iter().fold(&layout.columns[path.column], |node, &at| &node.children()[at]);
    if has_hash(layout, node, function, 0) {
        return Ok(());
    }
    let field = path.field_in(&layout.schema);
    let (column, data_type) = (field.name().clone(), field.data_type().clone());
    Err(Error::UnsupportedKey { column, data_type, function })
}

/// How `function` hashes the node, and the multiplier of an integer. `None` if it has no hash for
/// the type.
fn kind_of(node: &Node, function: HashFunction) -> Option<(KeyKind, usize)> {
    use DataType::*;
    let kind = match (&node.shape, &node.data_type, function) {
        (_, Union(..) | Interval(_), _) => return None,
        (_, Null, _) => KeyKind::Null,
        (Shape::Bits(_), ..) => KeyKind::Bool,
        (Shape::Bytes { .. } | Shape::Views { .. }, ..) => KeyKind::String,
        (Shape::Struct(_), ..) => KeyKind::Struct,
        (Shape::List { .. } | Shape::FixedList { .. } | Shape::ListView { .. }, ..) => {
            KeyKind::List
        }
        (Shape::Dictionary { .. }, ..) => KeyKind::Dictionary,
        (_, Float32 | Float64, _) | (_, Float16, HashFunction::Cudf) => KeyKind::Float,
        (_, _, HashFunction::Cudf) => KeyKind::Fixed,
        (_, data_type, HashFunction::Spark) => match *data_type {
            Int8 | Int16 => KeyKind::AsInt32,
            Int32 | Date32 | Int64 | Timestamp(TimeUnit::Microsecond, _) | FixedSizeBinary(_) => {
                KeyKind::Fixed
            }
            Timestamp(TimeUnit::Second, _) => return Some((KeyKind::AsInt64, 1_000_000)),
            Timestamp(TimeUnit::Millisecond, _) => return Some((KeyKind::AsInt64, 1000)),
            Decimal32(..) | Decimal64(..) | Decimal128(..=18, _) | Decimal256(..=18, _) => {
                KeyKind::AsInt64
            }
            Decimal128(..) | Decimal256(..=38, _) => KeyKind::WideDecimal,
            _ => return None,
        },
    };
    Some((kind, 1))
}
