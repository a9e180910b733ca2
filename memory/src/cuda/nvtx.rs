//! Named ranges for profilers, by NVTX's injection protocol.
//!
//! NVTX has no library of its own to load. A tool names its library in a variable, and that library
//! writes its functions into tables that the program owns.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Acquire};

const TOOL_VARIABLE: &str = "NVTX_INJECTION64_PATH";
const VERSION: u32 = 3;
/// The length of each module's table, from module 1 on. A table's entry 0 is not used.
const TABLE_LENGTHS: [usize; 6] = [16, 9, 15, 7, 16, 7];
/// The length of the longest table, plus a terminating null.
const SLOTS: usize = 17;
/// `nvtxRangePushA` and `nvtxRangePop`, in the first module.
const PUSH: usize = 9;
const POP: usize = 11;

type Slot = AtomicPtr<c_void>;
type Push = unsafe extern "C" fn(*const c_char) -> c_int;
type Pop = unsafe extern "C" fn() -> c_int;

static FUNCTIONS: [[Slot; SLOTS]; 6] = [const { [const { Slot::new(null_mut()) }; SLOTS] }; 6];

/// Shows as a range on this thread in Nsight Systems, until it is dropped. Without a profiler it
/// does nothing. It works on the CPU too.
///
/// ```
/// let _range = gpushuffle_memory::internal::NvtxRange::new(c"decode");
/// ```
#[must_use]
#[derive(Debug)]
pub struct NvtxRange {
    pop: Option<Pop>,
    /// Each thread has its own stack of ranges.
    on_this_thread: PhantomData<*const ()>,
}

impl NvtxRange {
    /// Begins a range, inside those that this thread has open.
    pub fn new(name: &CStr) -> Self {
        static IS_ATTACHED: OnceLock<bool> = OnceLock::new();
        let pop = IS_ATTACHED.get_or_init(|| attach().is_some()).then(|| push(name)).flatten();
        NvtxRange { pop, on_this_thread: PhantomData }
    }
}

impl Drop for NvtxRange {
    fn drop(&mut self) {
        // SAFETY: `pop` is the profiler's `nvtxRangePop`, and its library is never unloaded.
        self.pop.map(|pop| unsafe { pop() });
    }
}

/// Begins a range, and returns the function that ends it. The slots are read on every call, since a
/// profiler may fill them at any time, or never.
fn push(name: &CStr) -> Option<Pop> {
    let [push, pop] = [PUSH, POP].map(|slot| FUNCTIONS[0][slot].load(Acquire));
    // SAFETY: by NVTX's protocol each slot is null, which becomes `None`, or holds a function of
    // this signature. `nvtxRangePushA` only reads `name`, a C string.
    unsafe {
        let pop = std::mem::transmute::<*mut c_void, Option<Pop>>(pop)?;
        std::mem::transmute::<*mut c_void, Option<Push>>(push)?(name.as_ptr());
        Some(pop)
    }
}

fn attach() -> Option<()> {
    type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
    let path = std::env::var_os(TOOL_VARIABLE).filter(|path| !path.is_empty())?;
    // SAFETY: loading a library runs its code, which the user asks for by setting the variable.
    // NVTX's protocol gives `InitializeInjectionNvtx2` this signature.
    unsafe {
        // Never unloaded: the tool may leave threads and hooks behind, even if it fails to
        // initialise.
        let tool = std::mem::ManuallyDrop::new(libloading::Library::new(path).ok()?);
        let initialize = tool.get::<Initialize>("InitializeInjectionNvtx2").ok()?;
        (initialize(export_table) != 0).then_some(())
    }
}

extern "C" fn export_table(id: u32) -> *const c_void {
    #[repr(C)]
    struct Callbacks(usize, unsafe extern "C" fn(u32, *mut *const Table, *mut c_uint) -> c_int);
    #[repr(C)]
    struct Version(usize, u32, u32, extern "C" fn(u32));
    extern "C" fn ignore_tool_version(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks(size_of::<Callbacks>(), module_table);
    static VERSION_INFO: Version = Version(size_of::<Version>(), VERSION, 0, ignore_tool_version);
    match id {
        1 => (&raw const CALLBACKS).cast(),
        3 => (&raw const VERSION_INFO).cast(),
        _ => null(),
    }
}

/// Pointers to the slots in which the tool stores one NVTX module's functions.
type Table = [Option<&'static Slot>; SLOTS];

/// NVTX's `GetModuleFunctionTable`, which the tool calls. Returns 0 for an unknown module.
///
/// # Safety
/// Each pointer must be null or writable.
unsafe extern "C" fn module_table(
    module: u32,
    table: *mut *const Table,
    len: *mut c_uint,
) -> c_int {
    use std::array::from_fn;
    static TABLES: OnceLock<[Table; 6]> = OnceLock::new();
    let slot = |module: usize, at| {
        (1..TABLE_LENGTHS[module]).contains(&at).then(|| &FUNCTIONS[module][at])
    };
    let tables = TABLES.get_or_init(|| from_fn(|module| from_fn(|at| slot(module, at))));
    let index = (module as usize).wrapping_sub(1);
    let Some(slots) = tables.get(index) else { return 0 };
    // SAFETY: the tool passes pointers that are null or writable, and null ones are skipped.
    unsafe {
        if !table.is_null() {
            table.write(slots);
        }
        if !len.is_null() {
            len.write(TABLE_LENGTHS[index] as c_uint);
        }
    }
    1
}
