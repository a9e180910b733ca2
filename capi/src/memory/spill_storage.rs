//! The caller's own place for spilled bytes.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::Arc;

use gpushuffle::memory::SpillStorage;

use super::custom_resource::gsh_destroy_callback;
use crate::boundary::{
    Guarded, Handle, UserData, free, handle, make, read_sized, required, sized_struct,
};
use crate::error::{gsh_error, gsh_status};

/// A flat range of bytes for one context to spill to, in place of a file. Any thread may use it.
pub struct gsh_spill_storage(Guarded<Arc<dyn SpillStorage>>);
handle!(gsh_spill_storage, Arc<dyn SpillStorage>, "storage");

/// A store that many threads read and write at once, in separate places. The context chooses the
/// places, keeps them within the disk limit, and checks what it reads.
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
    /// Is told that a range will not be read before it is written again. It may be null.
    pub discard: Option<unsafe extern "C" fn(user_data: *mut c_void, offset: u64, len: u64)>,
    /// Is called when the storage is no longer used. It may be null.
    pub destroy: gsh_destroy_callback,
}
sized_struct!(gsh_spill_storage_callbacks, first_size = 48);

/// A storage for `gsh_context_options`. The struct is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_spill_storage_new(
    callbacks: *const gsh_spill_storage_callbacks,
    out: Option<&mut *mut gsh_spill_storage>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make(out, error, || {
        // SAFETY: the header's contract.
        let callbacks = unsafe { read_sized(callbacks)? };
        Ok(gsh_spill_storage::new(Arc::new(Custom {
            write_at: required(callbacks.write_at, "the write_at callback")?,
            read_at: required(callbacks.read_at, "the read_at callback")?,
            discard: callbacks.discard,
            // SAFETY: the header's contract for callbacks. Nothing fails after this.
            user_data: unsafe { UserData::new(callbacks.user_data, callbacks.destroy) },
        })))
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spill_storage_free(storage: Option<Box<gsh_spill_storage>>) {
    free(storage);
}

struct Custom {
    write_at: unsafe extern "C" fn(*mut c_void, u64, *const c_void, usize) -> c_int,
    read_at: unsafe extern "C" fn(*mut c_void, u64, *mut c_void, usize) -> c_int,
    discard: Option<unsafe extern "C" fn(*mut c_void, u64, u64)>,
    user_data: UserData,
}

fn check(errno: c_int) -> io::Result<()> {
    if errno == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
}

impl SpillStorage for Custom {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (start, len) = (bytes.as_ptr().cast(), bytes.len());
        // SAFETY: the header's contract for callbacks.
        check(unsafe { (self.write_at)(self.user_data.get(), offset, start, len) })
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let (start, len) = (out.as_mut_ptr().cast(), out.len());
        // SAFETY: the header's contract for callbacks.
        check(unsafe { (self.read_at)(self.user_data.get(), offset, start, len) })
    }

    fn discard(&self, offset: u64, len: u64) {
        if let Some(discard) = self.discard {
            // SAFETY: the header's contract for callbacks.
            unsafe { discard(self.user_data.get(), offset, len) };
        }
    }
}
