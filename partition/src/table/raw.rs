//! A table's columns as addresses, for the kernels of other crates.

use std::any::Any;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::SchemaRef;
use gpushuffle_memory::Context;

use super::view::View;
use super::{Storage, Table};
use crate::layout::{LaneId, Layout, Node, ROWS, Shape};
use crate::{Error, Result};

/// Where one array of a [`Table`] is on the device. It owns nothing there.
///
/// Each address is that of the first element. The address of a bit is eight times that of its byte,
/// plus its place in the byte.
#[derive(Clone, Debug)]
pub struct RawArray {
    /// How many elements there are.
    pub len: usize,
    /// A bit for each, which is set unless it is null. Without these, none is.
    pub validity: Option<usize>,
    /// The rest.
    pub data: RawData,
}

/// The few forms that all of Arrow's types have on the device. A run-end encoded array has the form
/// of its values, with one for each element.
#[derive(Clone, Debug)]
pub enum RawData {
    /// The null type, and binaries of no bytes.
    None,
    /// Booleans.
    Bits(usize),
    /// Any type of a fixed width.
    Values {
        /// The first value.
        address: usize,
        /// The bytes of each.
        width: usize,
    },
    /// Every kind of list, maps, and strings and binaries as lists of bytes.
    List {
        /// One more than there are elements, in order.
        offsets: usize,
        /// The bytes of each: 8 for the large types, string views and fixed-size lists, and otherwise 4.
        width: usize,
        /// The first of them, which stands for the first of the items.
        first: usize,
        /// Exactly those that the offsets cover.
        items: Box<RawArray>,
    },
    /// A struct's fields. A union has its type ids and then its fields, which in a dense one are
    /// lists of one item or none.
    Struct(Vec<RawArray>),
    /// A dictionary array.
    Dictionary {
        /// The first index.
        indices: usize,
        /// The bytes of each.
        width: usize,
        /// The entries, on the host.
        values: ArrayRef,
    },
}

/// Lanes that something else keeps in the device's memory.
pub(super) struct SharedTable {
    pub(super) view: View,
    pub(super) _owner: Arc<dyn Any + Send + Sync>,
}

// Nothing changes it once it is made, and Arrow asks this of the owner of its memory.
impl std::panic::RefUnwindSafe for SharedTable {}

impl Table {
    fn describe(&self, view: &View, node: &Node) -> RawArray {
        let layout = &*self.layout;
        let start = |lane: LaneId| view.start(layout, lane).expect("only validity can be absent");
        let len_of = |lane: LaneId| view.ranges[layout.lanes[lane].section].len();
        let plain = |lane: LaneId, data| RawArray { len: len_of(lane), validity: None, data };
        let values =
            |lane: LaneId| RawData::Values { address: start(lane), width: layout.width(lane) };
        let list = |lane: LaneId, items: RawArray| {
            let (width, child) = layout.offsets(lane);
            RawData::List {
                offsets: start(lane),
                width,
                first: view.ranges[child].start,
                items: Box::new(items),
            }
        };
        let children = || node.children().iter().map(|child| self.describe(view, child));
        let data = match &node.shape {
            Shape::Empty => RawData::None,
            Shape::Bits(lane) => RawData::Bits(start(*lane)),
            Shape::Values(lane) => values(*lane),
            Shape::Bytes { offsets, bytes } | Shape::Views { offsets, bytes } => {
                list(*offsets, plain(*bytes, values(*bytes)))
            }
            Shape::List { offsets, item }
            | Shape::FixedList { offsets, item, .. }
            | Shape::ListView { offsets, item } => list(*offsets, self.describe(view, item)),
            Shape::Struct(_) => RawData::Struct(children().collect()),
            Shape::SparseUnion { type_ids, .. } => RawData::Struct(
                [plain(*type_ids, values(*type_ids))].into_iter().chain(children()).collect(),
            ),
            Shape::DenseUnion { type_ids, offsets, .. } => {
                let fields = offsets
                    .iter()
                    .zip(children())
                    .map(|(&lane, items)| plain(lane, list(lane, items)));
                RawData::Struct(
                    [plain(*type_ids, values(*type_ids))].into_iter().chain(fields).collect(),
                )
            }
            Shape::RunEnds(values) => return self.describe(view, values),
            &Shape::Dictionary { indices, slot } => RawData::Dictionary {
                indices: start(indices),
                width: layout.width(indices),
                values: self.dictionaries[slot].clone(),
            },
        };
        let validity = node.validity.and_then(|lane| view.start(layout, lane));
        RawArray { len: view.ranges[node.section].len(), validity, data }
    }

    /// Some of the rows, in the same memory. With strings or lists, this waits for the device.
    ///
    /// # Panics
    /// If the rows are not within the table.
    pub fn slice(&self, rows: std::ops::Range<usize>) -> Result<Table> {
        assert!(
            rows.start <= rows.end && rows.end <= self.num_rows(),
            "{rows:?} is not within {self:?}"
        );
        if rows.len() == self.num_rows() {
            return Ok(self.clone());
        }
        // SAFETY: the table is ready on its own stream, and has these rows.
        let view = unsafe { self.view().slice(&self.layout, self.context.stream(), rows)? };
        let storage =
            Storage::Shared(Arc::new(SharedTable { view, _owner: Arc::new(self.storage.clone()) }));
        Ok(Table { storage, ..self.clone() })
    }
}

/// Where the columns are, for as long as the table lives. They are ready in the order of its
/// context's stream, and are freed in that order.
pub fn raw_columns(table: &Table) -> Vec<RawArray> {
    let view = table.view();
    table.layout.columns.iter().map(|node| table.describe(&view, node)).collect()
}

/// A table of memory that `owner` keeps. Arrays of the wrong form or length are refused, and the
/// validity of a column that is not nullable is left out.
///
/// # Safety
/// The arrays must hold valid Arrow data of the schema's types, aligned as Arrow asks. They must be
/// ready in the order of the context's stream, and stay unchanged until `owner` is dropped and the
/// work on that stream until then is done.
pub unsafe fn table_from_raw(
    context: &Context,
    schema: SchemaRef,
    rows: usize,
    columns: &[RawArray],
    owner: Arc<dyn Any + Send + Sync>,
) -> Result<Table> {
    let layout = Arc::new(Layout::new(schema)?);
    let mut placer =
        Placer { layout: &layout, view: View::empty(&layout), dictionaries: Vec::new() };
    placer.view.ranges[ROWS] = 0..rows;
    if placer.place_all(&layout.columns, columns).is_none() {
        let difference = "the arrays do not have the forms and lengths of its types".to_owned();
        return Err(Error::SchemaMismatch { difference });
    }
    let Placer { view, dictionaries, .. } = placer;
    layout.check_counts(&view.counts())?;
    let storage = Storage::Shared(Arc::new(SharedTable { view, _owner: owner }));
    Ok(Table { context: context.clone(), layout, storage, dictionaries: dictionaries.into() })
}

struct Placer<'a> {
    layout: &'a Layout,
    view: View,
    dictionaries: Vec<ArrayRef>,
}

/// Each gives `None` if an array does not fit its node.
impl Placer<'_> {
    fn place_all(&mut self, nodes: &[Node], arrays: &[RawArray]) -> Option<()> {
        (nodes.len() == arrays.len()).then_some(())?;
        nodes.iter().zip(arrays).try_for_each(|(node, array)| self.place(node, array))
    }

    fn place(&mut self, node: &Node, array: &RawArray) -> Option<()> {
        let node = node.decoded();
        (array.len == self.view.ranges[node.section].len()).then_some(())?;
        if let (Some(lane), Some(bits)) = (node.validity, array.validity) {
            self.set(lane, bits, 0)?;
        }
        match (&node.shape, &array.data) {
            (Shape::Empty, RawData::None) => Some(()),
            (Shape::Bits(lane), RawData::Bits(bits)) => self.set(*lane, *bits, 0),
            (Shape::Values(lane), _) => self.values(*lane, array),
            (Shape::Bytes { offsets, bytes } | Shape::Views { offsets, bytes }, _) => {
                let items = self.list(*offsets, array)?;
                self.values(*bytes, items)
            }
            (
                Shape::List { offsets, item }
                | Shape::FixedList { offsets, item, .. }
                | Shape::ListView { offsets, item },
                _,
            ) => {
                let items = self.list(*offsets, array)?;
                self.place(item, items)
            }
            (Shape::Struct(fields), RawData::Struct(arrays)) => self.place_all(fields, arrays),
            (Shape::SparseUnion { type_ids, fields }, RawData::Struct(arrays)) => {
                self.values(*type_ids, arrays.first()?)?;
                self.place_all(fields, &arrays[1..])
            }
            (Shape::DenseUnion { type_ids, offsets, fields }, RawData::Struct(arrays))
                if arrays.len() == fields.len() + 1 =>
            {
                self.values(*type_ids, &arrays[0])?;
                offsets.iter().zip(fields).zip(&arrays[1..]).try_for_each(
                    |((lane, field), array)| {
                        let items = self.list(*lane, array)?;
                        self.place(field, items)
                    },
                )
            }
            (
                Shape::Dictionary { indices: lane, slot },
                RawData::Dictionary { indices, width, values },
            ) => {
                (*values.data_type()
                    == self.layout.dictionaries[*slot].values.columns[0].data_type)
                    .then_some(())?;
                self.dictionaries.push(values.clone());
                self.set(*lane, *indices, *width)
            }
            _ => None,
        }
    }

    fn values(&mut self, lane: LaneId, array: &RawArray) -> Option<()> {
        let RawData::Values { address, width } = array.data else { return None };
        self.set(lane, address, width)
    }

    /// Returns the items.
    fn list<'r>(&mut self, lane: LaneId, array: &'r RawArray) -> Option<&'r RawArray> {
        let RawData::List { offsets, width, first, ref items } = array.data else { return None };
        self.view.ranges[self.layout.offsets(lane).1] = first..first.checked_add(items.len)?;
        self.set(lane, offsets, width).map(|()| &**items)
    }

    fn set(&mut self, lane: LaneId, start: usize, width: usize) -> Option<()> {
        let before = self.view.ranges[self.layout.lanes[lane].section].start;
        self.view.origins[lane] =
            Some(start.wrapping_sub(before * self.view.stride(self.layout, lane)));
        (width == self.layout.width(lane)).then_some(())
    }
}
