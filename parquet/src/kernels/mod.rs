//! The kernels' argument structs, called tasks, and the CPU's code for them. The CUDA source is in
//! the crate's `kernels/` folder.
//!
//! A task covers one page or one column chunk, and holds both the kernel's inputs and its outputs.
//! It refers to arrays by their device addresses, with zero for an absent array.
//!
//! An *entry* is one position in a page's levels: a value, a null or an empty list. An *element* is
//! one position in an Arrow array. The *wanted* rows are those of the table that is being decoded,
//! which may begin and end inside a page.

mod decode_deltas;
pub(crate) mod decode_page;
mod decode_runs;
pub(crate) mod decode_structure;
pub(crate) mod decode_values;
mod encode_bounds;
pub(crate) mod encode_dictionary;
pub(crate) mod encode_levels;
pub(crate) mod encode_page;
mod encode_runs;
pub(crate) mod leaf;
pub(crate) mod measured_page;
pub(crate) mod task_error;

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};

use self::task_error::TaskError;

/// Stands for an absent index or length.
pub(crate) const NONE: u32 = u32::MAX;

/// A task that has a CUDA kernel, which runs with one block of `THREADS` threads for each task.
pub(crate) trait GpuTask: Pod + Send {
    const NAME: &'static CStr;
    const THREADS: u32;
}

/// A task that can also run on the CPU.
pub(crate) trait Task: GpuTask {
    /// # Safety
    /// The task's addresses must point to the arrays that its type documents, aligned and in host
    /// memory. No other task may use the parts that it writes, except bitmaps, which are atomic.
    unsafe fn run_on_cpu(&mut self);
}

/// Repeats the table at the end of `kernels.cu`, so that each compiler checks its structs against
/// the same sizes.
macro_rules! kernels {
    ($($name:literal, $task:ty, $threads:literal, $bytes:literal;)*) => {
        pub(crate) const NAMES: [&CStr; [$($name),*].len()] = [$($name),*];
        $(
            const _: () = assert!(size_of::<$task>() == $bytes);
            impl GpuTask for $task {
                const NAME: &'static CStr = $name;
                const THREADS: u32 = $threads;
            }
        )*
    };
}

kernels! {
    c"check_page", CheckPage, 256, 24;
    c"decompress_snappy", DecompressSnappy, 256, 32;
    c"decompress_zstd", DecompressZstd, 256, 32;
    c"check_lz4", CheckLz4, 32, 24;
    c"measure_page", decode_page::MeasurePage, 256, 240;
    c"expand_prefixes", decode_page::ExpandPrefixes, 256, 56;
    c"decode_structure", decode_structure::DecodeStructure, 256, 88;
    c"decode_values", decode_values::DecodeValues, 256, 144;
    c"encode_levels", encode_levels::EncodeLevels, 256, 352;
    c"encode_dictionary", encode_dictionary::EncodeDictionary, 1024, 96;
    c"encode_page", encode_page::EncodePage, 256, 112;
    c"compress_snappy", CompressSnappy, 256, 24;
    c"copy_range", CopyRange, 256, 24;
}

/// Compares the CRC-32 of `len` bytes with the one that is expected.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct CheckPage {
    pub(crate) data: usize,
    pub(crate) len: u32,
    pub(crate) expected: u32,
    pub(crate) error: TaskError,
    pub(crate) padding: u32,
}

impl Task for CheckPage {
    unsafe fn run_on_cpu(&mut self) {
        // SAFETY: `data` must have `len` bytes in host memory, which `run_on_cpu` requires.
        if crc32fast::hash(unsafe { array(self.data, self.len as usize) }) != self.expected {
            self.error = TaskError::BAD_CHECKSUM;
        }
    }
}

/// Decompresses one page, and fails unless it gives exactly `to_len` bytes. Both lengths are under
/// 2 GiB.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct Decompression {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) from_len: u32,
    pub(crate) to_len: u32,
    pub(crate) error: TaskError,
    pub(crate) padding: u32,
}

#[repr(transparent)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct DecompressSnappy(Decompression);

#[repr(transparent)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct DecompressZstd(Decompression);

/// Fails unless an LZ4 block would give exactly `to_len` bytes, with every match within them.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct CheckLz4 {
    pub(crate) from: usize,
    pub(crate) from_len: u32,
    pub(crate) to_len: u32,
    pub(crate) error: TaskError,
    pub(crate) padding: u32,
}

/// Compresses one block into Snappy's tags, without the length that begins a stream, and sets
/// `to_len`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct CompressSnappy {
    pub(crate) from: usize,
    /// Has room for [`CompressSnappy::max_len`].
    pub(crate) to: usize,
    pub(crate) from_len: u32,
    pub(crate) to_len: u32,
}

impl CompressSnappy {
    pub(crate) const BLOCK_BYTES: usize = 64 << 10;

    /// An upper bound on the output. A copy saves at least a byte, which pays for the header of a
    /// literal of up to 60 bytes.
    pub(crate) fn max_len(len: usize) -> usize {
        len + len / 30 + 8
    }
}

/// Copies `len` bytes on the device.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct CopyRange {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) len: usize,
}

/// # Safety
/// Unless `len` is zero, `address` must point to `len` aligned values in host memory. While the
/// result is used, they must stay allocated and only atomics may change.
#[inline(always)]
unsafe fn array<'a, T>(address: usize, len: usize) -> &'a [T] {
    // SAFETY: `from_raw_parts` needs `len` aligned, live, unchanging values, which this function
    // requires. An empty slice skips it, so its address may be zero.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(address as _, len) } }
}

/// # Safety
/// Unless `len` is zero, `address` must have room for `len` aligned values in host memory, which
/// stays allocated and nothing else uses while the result is used.
#[inline(always)]
unsafe fn array_mut<'a, T>(address: usize, len: usize) -> &'a mut [T] {
    // SAFETY: `from_raw_parts_mut` needs sole use of `len` aligned values, which this function
    // requires. An empty slice skips it, so its address may be zero.
    if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(address as _, len) } }
}

/// Copies the first `len` bytes of `from`. A short string is copied with the bytes after it, which
/// is faster than calling `memcpy`, so what follows it in `to` must be written later.
#[inline(always)]
fn copy_string(to: &mut [u8], from: &[u8], len: usize) {
    const SHORT: usize = 48;
    match (to.first_chunk_mut::<SHORT>(), from.first_chunk()) {
        (Some(to), Some(from)) if len <= SHORT => *to = *from,
        _ => to[..len].copy_from_slice(&from[..len]),
    }
}

/// Reads up to the first 8 bytes as a little-endian number.
#[inline(always)]
fn little_endian(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(&word) => u64::from_le_bytes(word),
        None => bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)),
    }
}

fn sign_extended(number: u64, bytes: usize) -> i64 {
    (number << (64 - 8 * bytes)) as i64 >> (64 - 8 * bytes)
}

/// The bit width that holds every number up to `max`.
pub(crate) fn bits_for(max: u32) -> u32 {
    u32::BITS - max.leading_zeros()
}

/// Declares an enum that is a plain `u32` in a task. The CUDA source numbers its values the same
/// way.
macro_rules! u32_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $code:ident = $number:expr,)* }) => {
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
        pub(crate) struct $name(pub(crate) u32);

        impl $name {
            $($(#[$each])* pub(crate) const $code: Self = Self($number);)*
        }
    };
}
use u32_enum;
