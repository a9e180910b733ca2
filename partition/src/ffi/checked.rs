//! Checks the structs of another library's array against its type, without reading its buffers.

use std::ops::Range;

use arrow_data::{BufferSpec, layout};
use arrow_schema::{DataType, UnionMode};

use super::array::{ArrowDeviceArray, CArray};
use crate::layout::Layout;
use crate::nested_types::child_types;
use crate::{Error, Result};

/// No buffer is this long, so sums and products of lengths below it cannot overflow.
const MAX_BYTES: usize = 1 << 56;

/// An array that has the buffers and children of its type, and whose lengths are consistent.
pub(crate) struct CheckedArray<'a> {
    pub(crate) data_type: &'a DataType,
    pub(crate) len: usize,
    pub(crate) offset: usize,
    pub(crate) null_count: Option<usize>,
    /// The bitmap's address, unless there are known to be no nulls.
    pub(crate) validity: Option<usize>,
    /// The addresses of the other buffers.
    pub(crate) buffers: &'a [usize],
    /// A dictionary's values count as its child.
    pub(crate) children: Vec<CheckedArray<'a>>,
}

impl<'a> CheckedArray<'a> {
    /// Checks the struct array of a table, and its columns.
    ///
    /// # Safety
    /// At every depth, `buffers`, `children`, each child and `dictionary` must be null, or point to
    /// as many live values as the array says.
    pub(crate) unsafe fn table(array: &'a ArrowDeviceArray, layout: &'a Layout) -> Result<Self> {
        // The table needs no type: its columns are checked here, so that an error can name its
        // column.
        static UNTYPED: DataType = DataType::Null;
        let (raw, fields) = (CArray::of(&array.array), layout.schema.fields());
        let invalid = |reason| Error::InvalidArray { reason };
        // SAFETY: the caller guarantees the table's `buffers` and `children` while `array` is
        // borrowed.
        let (mut table, children) = unsafe { Self::own_fields(raw, &UNTYPED) }.map_err(invalid)?;
        if children.len() != fields.len() {
            let difference = format!("it has {} columns, not {}", children.len(), fields.len());
            return Err(Error::SchemaMismatch { difference });
        }
        table.take_validity(true, 0..=0).map_err(invalid)?;
        for (field, &child) in fields.iter().zip(children) {
            // SAFETY: `child` is from the table's `children`, so it is null or a live array with
            // valid pointers.
            let column = unsafe { Self::new(child, field.data_type(), table.offset + table.len) };
            table.children.push(column.map_err(|reason| Error::in_column(field, reason))?);
        }
        Ok(table)
    }

    /// Adds the array's offset to a range of its elements.
    pub(crate) fn in_buffers(&self, elements: Range<usize>) -> Range<usize> {
        self.offset + elements.start..self.offset + elements.end
    }

    /// # Safety
    /// `raw` must be null, or point for `'a` to an array that meets the conditions of
    /// [`CheckedArray::table`].
    unsafe fn new(
        raw: *const CArray,
        data_type: &'a DataType,
        least_len: usize,
    ) -> Result<Self, String> {
        // SAFETY: the caller guarantees that `raw` is null or live for `'a`.
        let raw = unsafe { raw.as_ref() }.ok_or("an array is null")?;
        // SAFETY: the caller guarantees this array's `buffers` and `children` for `'a`.
        let (mut array, children) = unsafe { Self::own_fields(raw, data_type)? };
        if array.len < least_len {
            return Err(format!("it has {} elements, and its parent needs {least_len}", array.len));
        }
        array.check_buffers()?;
        let (types, least_len) = (child_types(data_type), array.least_child_len()?);
        let dictionary = Some(raw.dictionary).filter(|values| !values.is_null());
        if dictionary.is_some() != matches!(data_type, DataType::Dictionary(..)) {
            return Err(format!(
                "only a dictionary type has a dictionary, and this is {data_type}"
            ));
        }
        let children = Vec::from_iter(children.iter().copied().chain(dictionary));
        if children.len() != types.len() {
            return Err(format!("{data_type} cannot have {} children", raw.n_children));
        }
        for (child, data_type) in children.into_iter().zip(types) {
            // SAFETY: `child` is this array's child or dictionary, so it is null or a live array
            // with valid pointers.
            array.children.push(unsafe { Self::new(child, data_type, least_len)? });
        }
        Ok(array)
    }

    /// # Safety
    /// `raw.buffers` and `raw.children` must be null, or point to `n_buffers` and `n_children`
    /// entries for `'a`.
    unsafe fn own_fields(
        raw: &'a CArray,
        data_type: &'a DataType,
    ) -> Result<(Self, &'a [*mut CArray]), String> {
        if raw.release.is_none() {
            return Err("it has been released".into());
        }
        let (len, offset) = (count(raw.length, "length")?, count(raw.offset, "offset")?);
        let null_count = usize::try_from(raw.null_count).ok();
        if raw.null_count < -1 || raw.null_count > raw.length {
            return Err(format!("its null_count is {}, of {len} elements", raw.null_count));
        }
        // SAFETY: each pointer is passed with its own count, which the caller guarantees.
        let (buffers, raw_children) = unsafe {
            let buffers = list(raw.buffers, raw.n_buffers, "buffers")?;
            (buffers, list(raw.children, raw.n_children, "children")?)
        };
        let (validity, children) = (None, Vec::new());
        Ok((Self { data_type, len, offset, null_count, validity, buffers, children }, raw_children))
    }

    /// Moves the bitmap out of the buffers, and checks how many others there are.
    fn take_validity(
        &mut self,
        has_bitmap: bool,
        others: std::ops::RangeInclusive<usize>,
    ) -> Result<(), String> {
        let (count, skipped) = (self.buffers.len(), usize::from(has_bitmap));
        if !count.checked_sub(skipped).is_some_and(|count| others.contains(&count)) {
            return Err(format!("it has {count} buffers, not {}", skipped + others.start()));
        }
        if has_bitmap {
            self.validity =
                Some(self.buffers[0]).filter(|&at| at != 0 && self.null_count != Some(0));
            if self.validity.is_none() && self.null_count.is_some_and(|nulls| nulls > 0) {
                return Err("it has nulls and no validity bitmap".into());
            }
        }
        self.buffers = &self.buffers[skipped..];
        Ok(())
    }

    fn check_buffers(&mut self) -> Result<(), String> {
        let wanted = layout(self.data_type);
        let others = match wanted.buffers.len() {
            // Some producers give a null array a bitmap that is null.
            0 if self.data_type.is_null() => 0..=1,
            fixed if wanted.variadic => fixed + 1..=usize::MAX,
            fixed => fixed..=fixed,
        };
        self.take_validity(wanted.can_contain_null_mask, others)?;
        for (spec, &address) in wanted.buffers.iter().zip(self.buffers) {
            let width = match spec {
                BufferSpec::FixedWidth { byte_width, .. } => *byte_width,
                BufferSpec::BitMap => 1,
                _ => 0,
            };
            self.scaled_end(width)?;
            if address == 0 && width > 0 && self.len > 0 {
                return Err(format!("a buffer of {} is null", self.data_type));
            }
        }
        Ok(())
    }

    /// How many elements each child must have, whatever the buffers say.
    fn least_child_len(&self) -> Result<usize, String> {
        match self.data_type {
            DataType::FixedSizeList(_, size) => self.scaled_end(*size as usize),
            DataType::Struct(_) | DataType::Union(_, UnionMode::Sparse) => self.scaled_end(1),
            _ => Ok(0),
        }
    }

    fn scaled_end(&self, scale: usize) -> Result<usize, String> {
        let elements = self.offset + self.len;
        let end = elements.checked_mul(scale).filter(|&end| end < MAX_BYTES);
        end.ok_or_else(|| format!("its {elements} elements are too many to address"))
    }
}

fn count(number: i64, name: &str) -> Result<usize, String> {
    let count = usize::try_from(number).ok().filter(|&count| count < MAX_BYTES);
    count.ok_or_else(|| format!("its {name} is {number}"))
}

/// # Safety
/// Unless it is null, `start` must point to `len` values for `'a`.
unsafe fn list<'a, T>(start: *const T, len: i64, name: &str) -> Result<&'a [T], String> {
    match count(len, name).map_err(|_| format!("it has {len} {name}"))? {
        0 => Ok(&[]),
        _ if start.is_null() => Err(format!("its list of {name} is null")),
        // SAFETY: `start` is not null here, so the caller guarantees `len` values for `'a`.
        len => Ok(unsafe { std::slice::from_raw_parts(start, len) }),
    }
}
