//! Storage for spilled bytes that is read and written through the caller's callbacks.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::Arc;

use gpushuffle::memory::SpillStorage;

use super::custom_resource::gsh_destroy_callback;
use crate::boundary::{
    Handle, Poisonable, SizedIn, UserData, call_into, free, handle, required, sized_struct,
};
use crate::error::{gsh_error, gsh_status};

/// Storage that one context spills to in place of a file, addressed by byte offset. Any thread may
/// use it.
pub struct gsh_spill_storage(Poisonable<Arc<dyn SpillStorage>>);
handle!(gsh_spill_storage, Arc<dyn SpillStorage>, "storage");

/// The callbacks of a spill storage. Many threads read and write at once, in ranges that do not
/// overlap. The context chooses the ranges, keeps them within the disk limit, and checks what it
/// reads back.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_spill_storage_callbacks {
    /// The size of this struct.
    pub struct_size: usize,
    /// The first argument of each callback.
    pub user_data: *mut c_void,
    /// Stores all the bytes at `offset`, and returns zero or an `errno` value.
    pub write_at: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            offset: u64,
            bytes: *const c_void,
            len: usize,
        ) -> c_int,
    >,
    /// Fills all of `out` from `offset`, and returns zero or an `errno` value.
    pub read_at: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            offset: u64,
            out: *mut c_void,
            len: usize,
        ) -> c_int,
    >,
    /// Reports that a range will not be read before it is written again. It may be null.
    pub discard: Option<unsafe extern "C" fn(user_data: *mut c_void, offset: u64, len: u64)>,
    /// Called when the storage is no longer used. It may be null.
    pub destroy: gsh_destroy_callback,
}
sized_struct!(gsh_spill_storage_callbacks, first_size = 48);

/// Makes a storage for the `spill_storage` of `gsh_context_options`. The struct is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_spill_storage_new(
    callbacks: SizedIn<gsh_spill_storage_callbacks>,
    out: Option<&mut *mut gsh_spill_storage>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_into(out, error, || {
        let callbacks = callbacks.read_or_zeros()?;
        Ok(gsh_spill_storage::new(Arc::new(CallbackStorage {
            write_at: required(callbacks.write_at, "the write_at callback")?,
            read_at: required(callbacks.read_at, "the read_at callback")?,
            discard: callbacks.discard,
            // SAFETY: the header lets any thread call `destroy` once. Nothing after this can fail,
            // so it is not called for a storage that was never made.
            user_data: unsafe { UserData::new(callbacks.user_data, callbacks.destroy) },
        })))
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spill_storage_free(storage: Option<Box<gsh_spill_storage>>) {
    free(storage);
}

struct CallbackStorage {
    write_at: unsafe extern "C" fn(*mut c_void, u64, *const c_void, usize) -> c_int,
    read_at: unsafe extern "C" fn(*mut c_void, u64, *mut c_void, usize) -> c_int,
    discard: Option<unsafe extern "C" fn(*mut c_void, u64, u64)>,
    user_data: UserData,
}

fn io_result(errno: c_int) -> io::Result<()> {
    if errno == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
}

impl SpillStorage for CallbackStorage {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (start, len) = (bytes.as_ptr().cast(), bytes.len());
        // SAFETY: `start` points to `len` bytes, and `user_data` lives until `self` is dropped.
        io_result(unsafe { (self.write_at)(self.user_data.get(), offset, start, len) })
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let (start, len) = (out.as_mut_ptr().cast(), out.len());
        // SAFETY: `start` has room for `len` bytes, and `user_data` lives until `self` is dropped.
        io_result(unsafe { (self.read_at)(self.user_data.get(), offset, start, len) })
    }

    fn discard(&self, offset: u64, len: u64) {
        if let Some(discard) = self.discard {
            // SAFETY: `user_data` lives until `self` is dropped, and any thread may call back.
            unsafe { discard(self.user_data.get(), offset, len) };
        }
    }
}
