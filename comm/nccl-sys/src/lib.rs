//! The NCCL functions that gpushuffle uses, loaded at run time. Statuses are plain integers, since
//! NCCL adds new ones.
//!
//! This crate serves only `gpushuffle-comm`, and may change in any version.

use gpushuffle_memory::internal::LibrarySearch;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::Library;

/// Names the library's file, in place of the search.
pub const LIBRARY_VARIABLE: &str = "GPUSHUFFLE_NCCL_LIBRARY";
/// The oldest version that can be used, as [`Nccl::version`] gives it. Before it, the work of a
/// non-blocking group belongs to the thread that began it, so another thread cannot abort it safely.
pub const OLDEST_VERSION: c_int = 21_900;

/// `ncclResult_t`.
pub type Status = c_int;
/// `ncclSuccess`.
pub const SUCCESS: Status = 0;
/// `ncclInProgress`.
pub const IN_PROGRESS: Status = 7;
/// `ncclUint8`.
pub const UINT8: c_int = 1;

/// `ncclComm_t`.
pub type Comm = *mut c_void;

/// `ncclUniqueId`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

/// `ncclConfig_t` as of 2.18. Later versions take its size, and use defaults for what it lacks.
#[repr(C)]
pub struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    cluster_size_and_block_counts: [c_int; 3],
    network: *const c_char,
    split_share: c_int,
    /// Padding in 2.18, but within the size, so later versions read it.
    traffic_class: c_int,
}

impl Config {
    /// The defaults, except that no call blocks.
    pub fn non_blocking() -> Self {
        const UNSET: c_int = c_int::MIN;
        Config {
            size: size_of::<Config>(),
            magic: 0xcafe_beef,
            version: OLDEST_VERSION as c_uint,
            blocking: 0,
            cluster_size_and_block_counts: [UNSET; 3],
            network: std::ptr::null(),
            split_share: UNSET,
            traffic_class: UNSET,
        }
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        /// A loaded NCCL. It is never unloaded.
        #[allow(non_snake_case)]
        pub struct Nccl {
            /// The path or name that it was loaded from.
            pub path: PathBuf,
            $(#[doc = concat!("`", stringify!($name), "`.")] pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
            _library: Library,
        }

        impl Nccl {
            fn open(path: PathBuf) -> Result<Self, libloading::Error> {
                // SAFETY: NCCL's initializers have no preconditions, and each signature is that of
                // `nccl.h`. The pointers stay valid because `_library` is kept beside them.
                unsafe {
                    let library = Library::new(&path)?;
                    Ok(Nccl { $($name: *library.get(stringify!($name))?,)* path, _library: library })
                }
            }
        }
    };
}

functions! {
    ncclGetVersion(*mut c_int) -> Status;
    ncclGetUniqueId(*mut UniqueId) -> Status;
    ncclCommInitRankConfig(*mut Comm, c_int, UniqueId, c_int, *mut Config) -> Status;
    ncclCommGetAsyncError(Comm, *mut Status) -> Status;
    ncclCommCount(Comm, *mut c_int) -> Status;
    ncclCommAbort(Comm) -> Status;
    ncclGroupStart() -> Status;
    ncclGroupEnd() -> Status;
    ncclSend(*const c_void, usize, c_int, c_int, Comm, *mut c_void) -> Status;
    ncclRecv(*mut c_void, usize, c_int, c_int, Comm, *mut c_void) -> Status;
    ncclGetErrorString(Status) -> *const c_char;
    ncclGetLastError(Comm) -> *const c_char;
}

impl Nccl {
    /// Loads it once. The error says where it was looked for.
    pub fn get() -> Result<&'static Nccl, &'static str> {
        static LOADED: OnceLock<Result<Nccl, String>> = OnceLock::new();
        let search = LibrarySearch {
            name: "libnccl.so.2",
            versions: "2.19 or later",
            variable: LIBRARY_VARIABLE,
            wheel_folder: "nvidia/nccl/lib",
        };
        let is_new_enough = |nccl: &Nccl| nccl.version() >= OLDEST_VERSION;
        let open = |path| Nccl::open(path).map(|nccl| Some(nccl).filter(is_new_enough));
        LOADED.get_or_init(|| search.find(open)).as_ref().map_err(String::as_str)
    }

    /// `major * 10000 + minor * 100 + patch`.
    pub fn version(&self) -> c_int {
        let mut version = 0;
        // SAFETY: NCCL writes one `c_int`, to the local `version`.
        unsafe { (self.ncclGetVersion)(&mut version) };
        version
    }

    /// NCCL's text for a status, with the last warning that it logged.
    pub fn describe(&self, status: Status) -> String {
        // SAFETY: both return NUL-terminated strings in NCCL's static storage, and the second ignores
        // its argument, so that may be null.
        let [general, last] = unsafe {
            [(self.ncclGetErrorString)(status), (self.ncclGetLastError)(std::ptr::null_mut())]
                .map(|text| CStr::from_ptr(text).to_string_lossy())
        };
        if last.is_empty() { general.into_owned() } else { format!("{general}: {}", last.trim()) }
    }
}
