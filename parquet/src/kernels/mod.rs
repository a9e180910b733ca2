//! The kernels' tasks, most of them with the same work for the CPU. `kernels/` has the CUDA side.
//!
//! A task is one page, or one column chunk. It holds both what a kernel is told and what it finds.
//! Arrays are given by their addresses on the device, and zero stands for none.

mod decode_deltas;
pub(crate) mod decode_page;
mod decode_runs;
pub(crate) mod decode_structure;
pub(crate) mod decode_values;
pub(crate) mod decoded;
mod encode_bounds;
pub(crate) mod encode_dictionary;
pub(crate) mod encode_levels;
pub(crate) mod encode_page;
mod encode_runs;
pub(crate) mod fault;
pub(crate) mod leaf;

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};

use self::fault::Fault;

/// No index, or no length.
pub(crate) const NONE: u32 = u32::MAX;

pub(crate) trait GpuTask: Pod + Send {
    const NAME: &'static CStr;
    const THREADS: u32;
}

pub(crate) trait Task: GpuTask {
    /// # Safety
    /// Its addresses must be as its type describes them, in host memory.
    unsafe fn run_on_cpu(&mut self);
}

/// The same table as at the end of `kernels.cu`, so the compilers hold both sides to one size.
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
    c"join_prefixes", decode_page::JoinPrefixes, 256, 56;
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
    pub(crate) fault: Fault,
    pub(crate) padding: u32,
}

impl Task for CheckPage {
    unsafe fn run_on_cpu(&mut self) {
        // SAFETY: the task gives that many bytes there.
        if crc32fast::hash(unsafe { array(self.data, self.len as usize) }) != self.expected {
            self.fault = Fault::BAD_CHECKSUM;
        }
    }
}

/// Fails unless the stream gives exactly `to_len` bytes. Both lengths are under 2 GiB.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct Decompression {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) from_len: u32,
    pub(crate) to_len: u32,
    pub(crate) fault: Fault,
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
    pub(crate) fault: Fault,
    pub(crate) padding: u32,
}

/// Writes the tags for one block, without the length that begins a stream, and sets `to_len`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct CompressSnappy {
    pub(crate) from: usize,
    /// Has room for [`CompressSnappy::most_bytes`].
    pub(crate) to: usize,
    pub(crate) from_len: u32,
    pub(crate) to_len: u32,
}

impl CompressSnappy {
    pub(crate) const BLOCK_BYTES: usize = 64 << 10;

    /// A copy saves a byte or more, which pays for the header of a literal of up to 60.
    pub(crate) fn most_bytes(len: usize) -> usize {
        len + len / 30 + 8
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct CopyRange {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) len: usize,
}

/// # Safety
/// So many aligned values must be there, and nothing may write them while the result is used.
#[inline(always)]
unsafe fn array<'a, T>(address: usize, len: usize) -> &'a [T] {
    // SAFETY: those are the conditions of a slice, and an empty one needs no address.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(address as _, len) } }
}

/// # Safety
/// There must be room for so many aligned values, which nothing else uses while the result is used.
#[inline(always)]
unsafe fn array_mut<'a, T>(address: usize, len: usize) -> &'a mut [T] {
    // SAFETY: those are the conditions of a slice, and an empty one needs no address.
    if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(address as _, len) } }
}

/// Copies the first `len` bytes of `from`. A short string is copied with the bytes after it, which
/// is faster than a call, so what follows in `to` must be written later.
#[inline(always)]
fn copy_string(to: &mut [u8], from: &[u8], len: usize) {
    const SHORT: usize = 48;
    match (to.first_chunk_mut::<SHORT>(), from.first_chunk()) {
        (Some(to), Some(from)) if len <= SHORT => *to = *from,
        _ => to[..len].copy_from_slice(&from[..len]),
    }
}

/// Up to 8 bytes, little-endian.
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

/// The bits that hold every number up to this one.
pub(crate) fn bits_for(greatest: u32) -> u32 {
    u32::BITS - greatest.leading_zeros()
}

/// Declares a 32-bit field's type with its values, which `kernels/` numbers alike.
macro_rules! codes {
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
use codes;
