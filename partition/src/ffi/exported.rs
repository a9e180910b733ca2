//! Exports arrays in a device's memory to another library, through Arrow's C structs.

use std::any::Any;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use arrow_array::ffi::FFI_ArrowArray;
use arrow_buffer::BooleanBufferBuilder;
use arrow_data::{ArrayData, layout};
use arrow_schema::{DataType, Schema};
use gpushuffle_memory::internal::{download_pieces, is_stream_of};
use gpushuffle_memory::{Context, Event, Stream};

use super::array::CArray;
use super::lease::Lease;
use super::{ArrowDeviceArray, DeviceType};
use crate::Result;
use crate::nested_types::child_types;
use crate::nulls::count_nulls;

/// Keeps buffers allocated.
pub(crate) type Owner = Arc<dyn Any + Send + Sync>;

/// An array to export.
#[derive(Default)]
pub(crate) struct ExportedArray {
    pub(crate) len: usize,
    pub(crate) offset: usize,
    pub(crate) null_count: Option<usize>,
    /// The buffers' addresses, with the validity bitmap's first if the type has one.
    pub(crate) buffers: Vec<usize>,
    pub(crate) children: Vec<ExportedArray>,
    pub(crate) dictionary: Option<Box<ExportedArray>>,
    pub(crate) owners: Vec<Owner>,
}

/// The `private_data` of an exported array, which owns all that its pointers point to.
struct PrivateData {
    buffers: Vec<usize>,
    /// The children, and then the dictionary. Dropping one releases it, unless it has been moved.
    _arrays: Vec<FFI_ArrowArray>,
    pointers: Vec<*mut CArray>,
    lease: Arc<Lease>,
}

/// An event, and the handle that `sync_event` points to.
struct SyncEvent {
    handle: usize,
    _event: Event,
}

impl ExportedArray {
    /// A copy on the device of an array on the host.
    pub(crate) fn upload(context: &Context, data: &ArrayData) -> Result<Self> {
        let (len, offset) = (data.len(), data.offset());
        let null_count = Some(if data.data_type().is_null() { len } else { data.null_count() });
        let mut array = ExportedArray { len, offset, null_count, ..ExportedArray::default() };
        let wanted = layout(data.data_type());
        match data.nulls() {
            Some(nulls) => {
                let mut bits = BooleanBufferBuilder::new(offset + len);
                bits.append_n(offset, false);
                bits.append_buffer(nulls.inner());
                array.push_copy(context, bits.as_slice())?;
            }
            None if wanted.can_contain_null_mask => array.buffers.push(0),
            None => {}
        }
        data.buffers().iter().try_for_each(|buffer| array.push_copy(context, buffer))?;
        if wanted.variadic {
            // Arrow C++ reads and writes these on the host, wherever the array is.
            let lens = Vec::from_iter(data.buffers()[1..].iter().map(|buffer| buffer.len()));
            array.buffers.push(lens.as_ptr() as usize);
            array.owners.push(Arc::new(lens));
        }
        let children = data.child_data().iter().map(|child| Self::upload(context, child));
        array.children = children.collect::<Result<_>>()?;
        if let DataType::Dictionary(..) = data.data_type() {
            array.dictionary = array.children.pop().map(Box::new);
        }
        Ok(array)
    }

    /// Another export of a checked array, which `owner` keeps from being released.
    pub(crate) fn alias(array: &FFI_ArrowArray, owner: &Owner) -> Self {
        let children = (0..array.num_children()).map(|index| array.child(index));
        ExportedArray {
            len: array.len(),
            offset: array.offset(),
            null_count: array.null_count_opt(),
            buffers: (0..array.num_buffers()).map(|index| array.buffer(index) as usize).collect(),
            children: children.map(|child| Self::alias(child, owner)).collect(),
            dictionary: array.dictionary().map(|values| Box::new(Self::alias(values, owner))),
            owners: vec![owner.clone()],
        }
    }

    /// Moves a table's own offset into its columns, and counts the nulls wherever the count is
    /// unknown. cuDF ignores a table's offset, and reads the -1 of an unknown count as a number of
    /// nulls.
    ///
    /// # Safety
    /// It must be a valid table of `schema`, which is ready in the order of the context's stream.
    pub(crate) unsafe fn make_explicit(
        &mut self,
        context: &Context,
        schema: &Schema,
    ) -> Result<()> {
        for (column, field) in self.children.iter_mut().zip(schema.fields()) {
            if column.len != self.len {
                (column.offset, column.len) = (column.offset + self.offset, self.len);
                column.null_count = column.null_count.filter(|&nulls| nulls == 0);
            }
            // SAFETY: a column of a valid, ready table is a valid, ready array of its field's type,
            // and the table's rows lie within it.
            unsafe { column.count_nulls(context, field.data_type())? };
        }
        (self.offset, self.null_count, self.buffers[0]) = (0, Some(0), 0);
        Ok(())
    }

    /// # Safety
    /// It must be a valid array of this type, which is ready in the order of the context's stream.
    unsafe fn count_nulls(&mut self, context: &Context, data_type: &DataType) -> Result<()> {
        let has_bitmap = layout(data_type).can_contain_null_mask && self.buffers[0] != 0;
        self.null_count = Some(match self.null_count {
            _ if data_type.is_null() => self.len,
            Some(count) => count,
            None if !has_bitmap || self.len == 0 => 0,
            None => {
                let (start, end) = (self.offset / 8, (self.offset + self.len).div_ceil(8));
                let bytes = self.buffers[0] + start..self.buffers[0] + end;
                // SAFETY: a valid array's bitmap covers `offset + len` bits, and the caller
                // guarantees that it is ready. The bytes exactly fill the copy.
                let copy = unsafe { download_pieces(context, bytes.len(), &[(0, bytes)])? };
                let bits = copy.as_slice().expect("it is host memory");
                count_nulls(context, bits, self.offset % 8, self.len)
            }
        });
        let within = self.children.iter_mut().chain(self.dictionary.as_deref_mut());
        // SAFETY: the children of a valid, ready array are valid, ready arrays of its child types.
        within
            .zip(child_types(data_type))
            .try_for_each(|(child, of)| unsafe { child.count_nulls(context, of) })
    }

    fn push_copy(&mut self, context: &Context, bytes: &[u8]) -> Result<()> {
        let copy = context.upload(bytes.len(), &[(0, bytes)])?;
        self.buffers.push(copy.address());
        self.owners.push(Arc::new(copy));
        Ok(())
    }

    /// Exports this as a table's struct array, whose event follows the work now on the context's
    /// stream.
    pub(crate) fn into_device_array(mut self, context: &Context) -> Result<ArrowDeviceArray> {
        let (event, mut array) = (context.stream().record()?, ArrowDeviceArray::empty());
        if let Some(handle) = event.cuda_handle() {
            let event = Arc::new(SyncEvent { handle: handle as usize, _event: event });
            array.sync_event = (&raw const event.handle).cast_mut().cast();
            self.owners.push(event);
        }
        array.device_id = context.device().gpu_info().map_or(-1, |gpu| gpu.ordinal as i64);
        array.device_type = DeviceType::of(context.device());
        array.array = self.into_ffi(&Arc::new(Lease::new(context)));
        Ok(array)
    }

    fn into_ffi(self, lease: &Arc<Lease>) -> FFI_ArrowArray {
        let ExportedArray { len, offset, null_count, buffers, children, dictionary, owners } = self;
        lease.hold(owners);
        let n_children = children.len();
        let arrays = children.into_iter().chain(dictionary.map(|values| *values));
        let mut arrays = Vec::from_iter(arrays.map(|child| child.into_ffi(lease)));
        let first = arrays.as_mut_ptr().cast::<CArray>();
        let pointers = Vec::from_iter((0..arrays.len()).map(|index| first.wrapping_add(index)));
        let private =
            Box::new(PrivateData { buffers, _arrays: arrays, pointers, lease: lease.clone() });
        let raw = CArray {
            length: len as i64,
            null_count: null_count.map_or(-1, |count| count as i64),
            offset: offset as i64,
            n_buffers: private.buffers.len() as i64,
            n_children: n_children as i64,
            buffers: private.buffers.as_ptr(),
            children: private.pointers.as_ptr(),
            dictionary: private.pointers.get(n_children).copied().unwrap_or(null_mut()),
            release: Some(release),
            private_data: Box::into_raw(private).cast::<c_void>(),
        };
        // SAFETY: both types are `repr(C)` declarations of `ArrowArray`. The pointers point into
        // `private`, which lives until `release` frees it.
        unsafe { std::mem::transmute::<CArray, FFI_ArrowArray>(raw) }
    }
}

impl ArrowDeviceArray {
    /// Promises that all device work on a table that this library exported is queued on `stream`
    /// before the table is released. Its memory is then reused in that stream's order, and
    /// releasing it does not wait for the GPU.
    ///
    /// It fails for another library's array, or another GPU's stream, and does nothing on the host.
    pub fn set_consumer_stream(&self, stream: &Stream) -> Result<()> {
        set_owned_consumer_stream(self, stream, Arc::new(()))
    }
}

/// Like [`ArrowDeviceArray::set_consumer_stream`], for a borrowed stream that `owner` keeps alive.
/// The array holds `owner` until it is released.
pub fn set_owned_consumer_stream(
    array: &ArrowDeviceArray,
    stream: &Stream,
    owner: Owner,
) -> Result<()> {
    let option = "the consumer's stream";
    let refuse = |reason| Err(gpushuffle_memory::Error::InvalidOption { option, reason }.into());
    let raw = CArray::of(&array.array);
    let is_ours = |found| std::ptr::fn_addr_eq(found, release as unsafe extern "C" fn(*mut CArray));
    if !raw.release.is_some_and(is_ours) {
        return if array.is_on_host() { Ok(()) } else { refuse("another library made the array") };
    }
    // SAFETY: only `into_ffi` gives an array that callback, and this one has not been released.
    let lease = unsafe { &(*raw.private_data.cast::<PrivateData>()).lease };
    if !is_stream_of(stream, lease.context().device()) {
        return refuse("it is on another GPU than the array");
    }
    lease.hold([owner]);
    lease.set_consumer(stream);
    Ok(())
}

/// The release callback. It is never inlined, because its address identifies this library's arrays.
///
/// # Safety
/// `array` must point to an array from `into_ffi` that has not been released.
#[inline(never)]
unsafe extern "C" fn release(array: *mut CArray) {
    // SAFETY: `into_ffi` boxed a `PrivateData` as `private_data`. Clearing `release` marks the
    // array as released, so the box is freed only once.
    unsafe {
        drop(Box::from_raw((*array).private_data.cast::<PrivateData>()));
        (*array).release = None;
    }
}
