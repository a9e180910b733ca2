//! Converts between tables and the device addresses of their columns, for other crates' kernels.

use std::any::Any;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::SchemaRef;
use gpushuffle_memory::Context;

use super::view::TableView;
use super::{Storage, Table};
use crate::ffi::Owner;
use crate::layout::{BufferId, Layout, Node, ROWS, Shape};
use crate::{Error, Result};

/// Where one array of a [`Table`] is on the device. It owns nothing there.
///
/// Each address is that of the first element. The address of a bit is eight times that of its byte,
/// plus its place in the byte.
#[derive(Clone, Debug)]
pub struct RawArray {
    /// How many elements there are.
    pub len: usize,
    /// The bit address of the validity bitmap, or `None` if no element is null.
    pub validity: Option<usize>,
    /// The values and the children.
    pub data: RawData,
}

impl RawArray {
    /// Values of a fixed width, without nulls.
    pub fn values(len: usize, address: usize, width: usize) -> Self {
        RawArray { len, validity: None, data: RawData::Values { address, width } }
    }
}

/// The few forms that all of Arrow's types have on the device. A run-end encoded array has the form
/// of its values, with one for each element.
#[derive(Clone, Debug)]
pub enum RawData {
    /// The null type, and binaries of no bytes.
    None,
    /// Booleans, by the bit address of the first.
    Bits(usize),
    /// Any type of a fixed width.
    Values {
        /// The address of the first value.
        address: usize,
        /// The bytes of each value.
        width: usize,
    },
    /// Every kind of list, maps, and strings and binaries as lists of bytes.
    List {
        /// The address of the offsets, which ascend. There is one more than there are elements.
        offsets: usize,
        /// The bytes of each offset: 8 for the large types, string views and fixed-size lists, and
        /// otherwise 4.
        width: usize,
        /// The value of the first offset, which stands for element 0 of `items`.
        first: usize,
        /// Exactly the items that the offsets cover.
        items: Box<RawArray>,
    },
    /// A struct's fields. A union has its type ids and then its fields, which in a dense one are
    /// lists of one item or none.
    Struct(Vec<RawArray>),
    /// A dictionary array.
    Dictionary {
        /// The address of the first index.
        indices: usize,
        /// The bytes of each index.
        width: usize,
        /// The entries, on the host.
        values: ArrayRef,
    },
}

/// Column buffers in device memory that `_owner` keeps allocated.
pub(super) struct SharedTable {
    pub(super) view: TableView,
    pub(super) _owner: Owner,
}

// arrow-rs needs this of a buffer's owner. It holds because the table never changes.
impl std::panic::RefUnwindSafe for SharedTable {}

impl Table {
    fn raw_array(&self, view: &TableView, node: &Node) -> RawArray {
        let layout = &*self.layout;
        let start = |id: BufferId| view.start(layout, id).expect("only validity can be absent");
        let len_of = |id: BufferId| view.ranges[layout.section_of(id)].len();
        let plain = |id: BufferId, data| RawArray { len: len_of(id), validity: None, data };
        let values = |id: BufferId| RawData::Values { address: start(id), width: layout.width(id) };
        let list = |id: BufferId, items: RawArray| {
            let (width, child) = layout.offsets(id);
            let (first, items) = (view.ranges[child].start, Box::new(items));
            RawData::List { offsets: start(id), width, first, items }
        };
        let union = |type_ids: BufferId, mut fields: Vec<RawArray>| {
            fields.insert(0, plain(type_ids, values(type_ids)));
            RawData::Struct(fields)
        };
        let children = || node.children().iter().map(|child| self.raw_array(view, child));
        let data = match &node.shape {
            Shape::Empty => RawData::None,
            Shape::Bits(id) => RawData::Bits(start(*id)),
            Shape::Values(id) => values(*id),
            Shape::Bytes { offsets, bytes } | Shape::Views { offsets, bytes } => {
                list(*offsets, plain(*bytes, values(*bytes)))
            }
            Shape::List { offsets, item }
            | Shape::FixedList { offsets, item, .. }
            | Shape::ListView { offsets, item } => list(*offsets, self.raw_array(view, item)),
            Shape::Struct(_) => RawData::Struct(children().collect()),
            Shape::SparseUnion { type_ids, .. } => union(*type_ids, children().collect()),
            Shape::DenseUnion { type_ids, offsets, .. } => {
                let fields = offsets.iter().zip(children());
                union(*type_ids, fields.map(|(&id, items)| plain(id, list(id, items))).collect())
            }
            Shape::RunEnds(values) => return self.raw_array(view, values),
            &Shape::Dictionary { indices, dict_id } => RawData::Dictionary {
                indices: start(indices),
                width: layout.width(indices),
                values: self.dictionaries[dict_id].clone(),
            },
        };
        let validity = node.validity.and_then(|id| view.start(layout, id));
        RawArray { len: view.ranges[node.section].len(), validity, data }
    }

    /// A table of some of the rows, in the same memory. With strings or lists, this waits for the
    /// device.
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
        // SAFETY: the table is borrowed and ready on its own stream, and `rows` was checked above.
        let view = unsafe { self.view().slice(&self.layout, self.context.stream(), rows)? };
        Ok(self.with_view(view))
    }

    /// `view` must be of a valid table without dictionaries, in memory that `owner` keeps, and that is ready
    /// and freed in the order of the context's stream.
    pub(crate) fn shared(
        context: &Context,
        layout: &Arc<Layout>,
        view: TableView,
        owner: Owner,
    ) -> Self {
        let storage = Storage::Shared(Arc::new(SharedTable { view, _owner: owner }));
        Table { context: context.clone(), layout: layout.clone(), storage, dictionaries: [].into() }
    }

    /// `view` must be a slice of the table's own.
    pub(crate) fn with_view(&self, view: TableView) -> Table {
        let storage =
            Storage::Shared(Arc::new(SharedTable { view, _owner: Arc::new(self.storage.clone()) }));
        Table { storage, ..self.clone() }
    }
}

/// [`Table::slice`] for consecutive rows that end at `ends`, with fewer waits. It panics unless they are in
/// order and within the table.
pub fn split_table(table: &Table, ends: &[usize]) -> Result<Vec<Table>> {
    assert!(ends.is_sorted() && ends.last() <= Some(&table.num_rows()));
    if table.num_rows() == 0 {
        return Ok(vec![table.clone(); ends.len()]);
    }
    // SAFETY: the table is borrowed and ready on its own stream, and `ends` was checked above.
    let views = unsafe { table.view().split(&table.layout, &table.context, ends)? };
    Ok(views.into_iter().map(|view| table.with_view(view)).collect())
}

/// The same table without the bitmaps of columns that have no nulls. It waits for the device if there is a bitmap.
pub fn without_unused_bitmaps(table: &Table) -> Result<Table> {
    let (nulls, mut view) = (table.null_counts()?, table.view().into_owned());
    for buffer in table.layout.columns.iter().filter_map(|column| column.validity) {
        view.bases[buffer] = view.bases[buffer].filter(|_| nulls[buffer] > 0);
    }
    Ok(table.with_view(view))
}

/// The addresses of the table's columns, which are valid for as long as it lives. They are ready in
/// the order of its context's stream, and are freed in that order.
pub fn raw_columns(table: &Table) -> Vec<RawArray> {
    let view = table.view();
    table.layout.columns.iter().map(|node| table.raw_array(&view, node)).collect()
}

/// Makes a table of `columns`, whose memory `owner` keeps allocated. Arrays of the wrong form or
/// length are refused, and the validity of a column that is not nullable is ignored.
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
    let mut importer =
        RawImporter { layout: &layout, view: TableView::empty(&layout), dictionaries: Vec::new() };
    importer.view.ranges[ROWS] = 0..rows;
    if importer.import_all(&layout.columns, columns).is_none() {
        let difference = "the arrays' forms or lengths do not suit its types".to_owned();
        return Err(Error::SchemaMismatch { difference });
    }
    let RawImporter { view, dictionaries, .. } = importer;
    layout.check_counts(&view.counts())?;
    let storage = Storage::Shared(Arc::new(SharedTable { view, _owner: owner }));
    Ok(Table { context: context.clone(), layout, storage, dictionaries: dictionaries.into() })
}

struct RawImporter<'a> {
    layout: &'a Layout,
    view: TableView,
    dictionaries: Vec<ArrayRef>,
}

/// Each method points the view at an array, and returns `None` if that does not match its node.
impl RawImporter<'_> {
    fn import_all(&mut self, nodes: &[Node], arrays: &[RawArray]) -> Option<()> {
        (nodes.len() == arrays.len()).then_some(())?;
        nodes.iter().zip(arrays).try_for_each(|(node, array)| self.import(node, array))
    }

    fn import(&mut self, node: &Node, array: &RawArray) -> Option<()> {
        let node = node.decoded();
        (array.len == self.view.ranges[node.section].len()).then_some(())?;
        if let (Some(buffer), Some(bits)) = (node.validity, array.validity) {
            self.set(buffer, bits, 0)?;
        }
        match (&node.shape, &array.data) {
            (Shape::Empty, RawData::None) => Some(()),
            (Shape::Bits(buffer), RawData::Bits(bits)) => self.set(*buffer, *bits, 0),
            (Shape::Values(buffer), _) => self.values(*buffer, array),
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
                self.import(item, items)
            }
            (Shape::Struct(fields), RawData::Struct(arrays)) => self.import_all(fields, arrays),
            (Shape::SparseUnion { type_ids, fields }, RawData::Struct(arrays)) => {
                self.values(*type_ids, arrays.first()?)?;
                self.import_all(fields, &arrays[1..])
            }
            (Shape::DenseUnion { type_ids, offsets, fields }, RawData::Struct(arrays))
                if arrays.len() == fields.len() + 1 =>
            {
                self.values(*type_ids, &arrays[0])?;
                for ((buffer, field), array) in offsets.iter().zip(fields).zip(&arrays[1..]) {
                    let items = self.list(*buffer, array)?;
                    self.import(field, items)?;
                }
                Some(())
            }
            (
                Shape::Dictionary { indices: buffer, dict_id },
                RawData::Dictionary { indices, width, values },
            ) => {
                let expected = &self.layout.dictionaries[*dict_id].values.columns[0].data_type;
                (values.data_type() == expected).then_some(())?;
                self.dictionaries.push(values.clone());
                self.set(*buffer, *indices, *width)
            }
            _ => None,
        }
    }

    fn values(&mut self, buffer: BufferId, array: &RawArray) -> Option<()> {
        let RawData::Values { address, width } = array.data else { return None };
        self.set(buffer, address, width)
    }

    /// Also returns the list's items.
    fn list<'r>(&mut self, buffer: BufferId, array: &'r RawArray) -> Option<&'r RawArray> {
        let RawData::List { offsets, width, first, ref items } = array.data else { return None };
        self.view.ranges[self.layout.offsets(buffer).1] = first..first.checked_add(items.len)?;
        self.set(buffer, offsets, width).map(|()| &**items)
    }

    fn set(&mut self, buffer: BufferId, start: usize, width: usize) -> Option<()> {
        let before = self.view.ranges[self.layout.section_of(buffer)].start;
        self.view.bases[buffer] =
            Some(start.wrapping_sub(before * self.view.stride(self.layout, buffer)));
        (width == self.layout.width(buffer)).then_some(())
    }
}
