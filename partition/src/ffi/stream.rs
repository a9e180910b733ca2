//! Produces and reads streams of tables, through Arrow's C Stream and Device Stream interfaces.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{from_mut, null_mut};

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_schema::SchemaRef;
use arrow_schema::ffi::FFI_ArrowSchema;

use super::{ArrowDeviceArray, DeviceType, import_schema};
use crate::{Error, Result};

const EIO: c_int = 5;
const ENOMEM: c_int = 12;
const EINVAL: c_int = 22;

/// Arrow's `ArrowDeviceArrayStream`. Dropping it releases the stream.
///
/// ```
/// use arrow_array::record_batch;
/// use gpushuffle_partition::ffi::*;
///
/// let batch = record_batch!(("n", Int32, [1, 2, 3]))?;
/// let arrays = [Ok(ArrowDeviceArray::from_batch(&batch))];
/// let mut stream = ArrowDeviceArrayStream::new(DeviceType::CPU, batch.schema(), arrays);
/// let mut reader = StreamReader::of_device(&mut stream);
/// assert_eq!(reader.schema()?, batch.schema());
/// assert_eq!(reader.next_array()?.map(|table| table.array.len()), Some(3));
/// assert!(reader.next_array()?.is_none());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[repr(C)]
pub struct ArrowDeviceArrayStream {
    device_type: DeviceType,
    callbacks: Callbacks,
}

/// All the fields of an `ArrowArrayStream`, which a device stream has after its `device_type`. Each
/// callback takes its stream's address.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Callbacks {
    get_schema: Option<unsafe extern "C" fn(*mut c_void, *mut FFI_ArrowSchema) -> c_int>,
    get_next: Option<unsafe extern "C" fn(*mut c_void, *mut ArrowDeviceArray) -> c_int>,
    get_last_error: Option<unsafe extern "C" fn(*mut c_void) -> *const c_char>,
    release: Option<unsafe extern "C" fn(*mut c_void)>,
    private_data: *mut c_void,
}

// SAFETY: Arrow lets any thread call a stream, one at a time, and every call here needs `&mut`. The
// iterator of a stream from `new` is `Send`.
unsafe impl Send for ArrowDeviceArrayStream {}

struct Producer {
    schema: SchemaRef,
    arrays: Box<dyn Iterator<Item = io::Result<ArrowDeviceArray>> + Send>,
    last_error: CString,
}

impl ArrowDeviceArrayStream {
    /// A released stream, for a producer to write to.
    pub fn empty() -> Self {
        let (get_schema, get_next, get_last_error, release) = Default::default();
        let callbacks =
            Callbacks { get_schema, get_next, get_last_error, release, private_data: null_mut() };
        ArrowDeviceArrayStream { device_type: DeviceType::CPU, callbacks }
    }

    /// A stream of tables of `schema` in one kind of memory. For an error, the consumer gets its
    /// message and a code: `ENOMEM` if out of memory, `EINVAL` for invalid input, and otherwise
    /// `EIO`.
    pub fn new(
        device_type: DeviceType,
        schema: SchemaRef,
        arrays: impl IntoIterator<Item = io::Result<ArrowDeviceArray>, IntoIter: Send + 'static>,
    ) -> Self {
        let arrays = Box::new(arrays.into_iter());
        let producer = Box::new(Producer { schema, arrays, last_error: CString::default() });
        let callbacks = Callbacks {
            get_schema: Some(get_schema),
            get_next: Some(get_next),
            get_last_error: Some(get_last_error),
            release: Some(release),
            private_data: Box::into_raw(producer).cast(),
        };
        ArrowDeviceArrayStream { device_type, callbacks }
    }

    /// The kind of memory that its arrays are in.
    pub fn device_type(&self) -> DeviceType {
        self.device_type
    }
}

impl Drop for ArrowDeviceArrayStream {
    fn drop(&mut self) {
        if let Some(release) = self.callbacks.release {
            // SAFETY: `release` is set, so the stream has not been released, and it gets its own
            // stream's address.
            unsafe { release(from_mut(self).cast()) };
        }
    }
}

impl Producer {
    /// # Safety
    /// `stream` must be from [`ArrowDeviceArrayStream::new`], live, and used by no other thread.
    unsafe fn of<'a>(stream: *mut c_void) -> &'a mut Producer {
        // SAFETY: `new` boxed a `Producer` as `private_data`, and the caller guarantees that the
        // stream is not released and that no other thread uses it.
        unsafe { &mut *(*stream.cast::<ArrowDeviceArrayStream>()).callbacks.private_data.cast() }
    }

    /// # Safety
    /// `out` must be valid for writing a `T`.
    unsafe fn reply<T>(&mut self, out: *mut T, make: fn(&mut Self) -> io::Result<T>) -> c_int {
        let outcome = catch_unwind(AssertUnwindSafe(|| make(self)));
        let error = match outcome.unwrap_or_else(|_| Err(io::Error::other("the producer panicked")))
        {
            Ok(value) => {
                // SAFETY: the caller guarantees that `out` is writable, and `write` does not drop
                // its old contents.
                unsafe { out.write(value) };
                return 0;
            }
            Err(error) => error,
        };
        self.last_error = CString::new(error.to_string().replace('\0', "")).unwrap_or_default();
        match error.kind() {
            io::ErrorKind::OutOfMemory => ENOMEM,
            io::ErrorKind::InvalidInput => EINVAL,
            _ => EIO,
        }
    }
}

/// # Safety
/// `stream` must meet the conditions of [`Producer::of`], and `out` must be writable.
unsafe extern "C" fn get_schema(stream: *mut c_void, out: *mut FFI_ArrowSchema) -> c_int {
    let export = |this: &mut Producer| (&*this.schema).try_into().map_err(io::Error::other);
    // SAFETY: Arrow requires the consumer to pass this live stream, from one thread at a time, and
    // a writable schema.
    unsafe { Producer::of(stream).reply(out, export) }
}

/// # Safety
/// `stream` must meet the conditions of [`Producer::of`], and `out` must be writable.
unsafe extern "C" fn get_next(stream: *mut c_void, out: *mut ArrowDeviceArray) -> c_int {
    let next = |this: &mut Producer| this.arrays.next().unwrap_or(Ok(ArrowDeviceArray::empty()));
    // SAFETY: Arrow requires the consumer to pass this live stream, from one thread at a time, and
    // a writable array.
    unsafe { Producer::of(stream).reply(out, next) }
}

/// # Safety
/// `stream` must meet the conditions of [`Producer::of`].
unsafe extern "C" fn get_last_error(stream: *mut c_void) -> *const c_char {
    // SAFETY: Arrow requires the consumer to pass this live stream, from one thread at a time.
    unsafe { Producer::of(stream) }.last_error.as_ptr()
}

/// # Safety
/// `stream` must meet the conditions of [`Producer::of`].
unsafe extern "C" fn release(stream: *mut c_void) {
    // SAFETY: `new` boxed a `Producer` as `private_data`. Clearing `release` marks the stream as
    // released, so the box is freed only once.
    unsafe {
        let callbacks = &mut (*stream.cast::<ArrowDeviceArrayStream>()).callbacks;
        drop(Box::from_raw(callbacks.private_data.cast::<Producer>()));
        callbacks.release = None;
    }
}

/// Reads a host or device stream, without taking it over or releasing it. The arrays are not
/// checked.
pub struct StreamReader<'a>(Source<'a>);

enum Source<'a> {
    Host(&'a mut FFI_ArrowArrayStream),
    Device(&'a mut ArrowDeviceArrayStream),
}

impl<'a> StreamReader<'a> {
    /// A reader of the C Stream Interface.
    pub fn of_host(stream: &'a mut FFI_ArrowArrayStream) -> Self {
        StreamReader(Source::Host(stream))
    }

    /// A reader of the Device Stream Interface.
    pub fn of_device(stream: &'a mut ArrowDeviceArrayStream) -> Self {
        StreamReader(Source::Device(stream))
    }

    /// The schema of its tables.
    pub fn schema(&mut self) -> Result<SchemaRef> {
        let mut schema = FFI_ArrowSchema::empty();
        let (stream, callbacks) = self.callbacks();
        // SAFETY: the callbacks were just read from this stream, which is borrowed mutably, and
        // `schema` is a writable `ArrowSchema`.
        unsafe { callbacks.get(stream, callbacks.get_schema, &raw mut schema)? };
        import_schema(&schema)
    }

    /// The next table, or `None` at the end.
    pub fn next_array(&mut self) -> Result<Option<ArrowDeviceArray>> {
        // A host stream writes only an `ArrowArray`, which is the first field of a device array.
        let mut array = ArrowDeviceArray::empty();
        let (stream, callbacks) = self.callbacks();
        // SAFETY: the callbacks were just read from this stream, which is borrowed mutably, and
        // `array` has room for either kind of array.
        unsafe { callbacks.get(stream, callbacks.get_next, &raw mut array)? };
        Ok((!array.array.is_released()).then_some(array))
    }

    /// The stream's address, and a copy of its callbacks.
    fn callbacks(&mut self) -> (*mut c_void, Callbacks) {
        match &mut self.0 {
            Source::Host(stream) => {
                let stream = from_mut(*stream);
                // SAFETY: `Callbacks` has the layout of `ArrowArrayStream`. They differ only in
                // what the callbacks' pointers point to.
                (stream.cast(), unsafe { stream.cast::<Callbacks>().read() })
            }
            Source::Device(stream) => {
                let callbacks = stream.callbacks;
                (from_mut(*stream).cast(), callbacks)
            }
        }
    }
}

impl Callbacks {
    /// # Safety
    /// These must be the callbacks of `stream`, and `out` must have room for what `get` gives.
    unsafe fn get<T>(
        &self,
        stream: *mut c_void,
        get: Option<unsafe extern "C" fn(*mut c_void, *mut T) -> c_int>,
        out: *mut T,
    ) -> Result<()> {
        let invalid = |reason: &str| Error::InvalidArray { reason: reason.to_owned() };
        self.release.ok_or_else(|| invalid("its stream has been released"))?;
        let get = get.ok_or_else(|| invalid("its stream lacks a callback"))?;
        // SAFETY: the stream is not released, `get` is its own callback, and `out` has room for the
        // result.
        let code = unsafe { get(stream, out) };
        if code == 0 {
            return Ok(());
        }
        // SAFETY: after a failure, `get_last_error` returns null, or a C string that lasts until
        // the next call. It is copied here.
        let message = unsafe {
            let text = self.get_last_error.map(|get| get(stream)).filter(|text| !text.is_null());
            text.map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        let message = message.unwrap_or_else(|| io::Error::from_raw_os_error(code).to_string());
        Err(Error::StreamFailed { code, message })
    }
}

impl std::fmt::Debug for StreamReader<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StreamReader").finish_non_exhaustive()
    }
}
