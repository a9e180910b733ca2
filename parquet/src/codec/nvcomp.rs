//! Loads NVIDIA's nvCOMP at run time if it is installed, for the codecs that we have no kernels
//! for.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::Library;

use super::{Codec, CodecBuffers, Direction};
use crate::Result;
use crate::engine::Engine;
use gpushuffle_memory::internal::{LibrarySearch, sleep_until_done, while_current};

/// Setting this to 1 lets nvCOMP decompress gzip. Damaged input is undefined behaviour in nvCOMP,
/// and a gzip page, unlike an LZ4 page, cannot be checked without decompressing it.
const TRUST_VARIABLE: &str = "GPUSHUFFLE_TRUST_PAGES";
const SUCCESS: c_int = 0;
/// `NVCOMP_DECOMPRESS_BACKEND_CUDA`. The alternative, the hardware engine of some GPUs, does not
/// check its input.
const CUDA_BACKEND: c_int = 2;

/// nvCOMP's options struct. It has 64 bytes for every codec, and for decompression begins with the
/// back end.
#[repr(C)]
#[derive(Clone, Copy)]
struct Options([c_int; 16]);

const COMPRESSING: Options = Options([0; 16]);
const DECOMPRESSING: Options = Options([CUDA_BACKEND, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);

// Arrays on the device are passed as addresses.
type TempSize = unsafe extern "C" fn(usize, usize, Options, *mut usize, usize) -> c_int;
type MaxOutput = unsafe extern "C" fn(usize, Options, *mut usize) -> c_int;
type Batched = unsafe extern "C" fn(
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    Options,
    usize,
    *mut c_void,
) -> c_int;

/// The nvCOMP that would be used.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NvcompInfo {
    /// Major, minor and patch.
    pub version: (u32, u32, u32),
    /// The file that it was loaded from.
    pub path: PathBuf,
}

/// Loads nvCOMP once. The error says where it was looked for.
pub fn nvcomp_info() -> Result<NvcompInfo, &'static str> {
    Nvcomp::get().map(|nvcomp| nvcomp.info.clone())
}

/// The loaded library, which is never unloaded.
pub(crate) struct Nvcomp {
    library: Library,
    info: NvcompInfo,
}

impl Nvcomp {
    fn get() -> Result<&'static Self, &'static str> {
        static LOADED: OnceLock<Result<Nvcomp, String>> = OnceLock::new();
        let search = LibrarySearch {
            name: "libnvcomp.so.5",
            versions: "5.0 or later",
            variable: "GPUSHUFFLE_NVCOMP_LIBRARY",
            wheel_folder: "nvidia/libnvcomp/lib64",
        };
        LOADED.get_or_init(|| search.find(Self::open)).as_ref().map_err(String::as_str)
    }

    fn open(path: PathBuf) -> Result<Option<Self>, libloading::Error> {
        let mut properties = [0u32; 2];
        // SAFETY: loading runs the library's initializers, and nvCOMP's have no preconditions. The
        // signature must be that of its header, where `nvcompGetProperties` fills a struct of two
        // `uint32_t`.
        let library = unsafe {
            let library = Library::new(&path)?;
            library.get::<unsafe extern "C" fn(*mut [u32; 2]) -> c_int>("nvcompGetProperties")?(
                &mut properties,
            );
            library
        };
        let version = (properties[0] / 1000, properties[0] / 100 % 10, properties[0] % 100);
        Ok((version.0 == 5).then_some(Nvcomp { library, info: NvcompInfo { version, path } }))
    }

    /// Whether nvCOMP is installed and may be given this work.
    pub(crate) fn can_run(codec: Codec, direction: Direction) -> bool {
        static TRUSTS_PAGES: OnceLock<bool> = OnceLock::new();
        let trusts = || {
            *TRUSTS_PAGES
                .get_or_init(|| std::env::var_os(TRUST_VARIABLE).is_some_and(|value| value == "1"))
        };
        (direction == Direction::Compress || codec == Codec::Lz4 || trusts()) && Self::get().is_ok()
    }

    /// Looks up `nvcompBatched{codec}{name}`.
    ///
    /// # Safety
    /// `T` must be the function pointer type that nvCOMP's header declares for that symbol.
    unsafe fn function<T: Copy>(codec: Codec, name: &str) -> Option<T> {
        let codec = match codec {
            Codec::Zstd => "Zstd",
            Codec::Lz4 => "LZ4",
            _ => "Gzip",
        };
        // SAFETY: `T` must be the symbol's type, which this function requires. The copied pointer
        // stays valid because the library is never unloaded.
        unsafe {
            Self::get()
                .ok()?
                .library
                .get::<T>(format!("nvcompBatched{codec}{name}"))
                .ok()
                .map(|symbol| *symbol)
        }
    }

    /// The size of output that [`Nvcomp::compress`] needs for a page of `len` bytes.
    pub(crate) fn max_compressed_len(codec: Codec, len: usize) -> Option<usize> {
        let mut bytes = 0;
        // SAFETY: `MaxOutput` is the signature in nvCOMP's header, and the call writes only to
        // `bytes`.
        let status = unsafe {
            Self::function::<MaxOutput>(codec, "CompressGetMaxOutputChunkSize")?(
                len,
                COMPRESSING,
                &mut bytes,
            )
        };
        (status == SUCCESS).then_some(bytes)
    }

    /// Returns each page's compressed size, or `None` if the host has to compress the pages.
    ///
    /// # Safety
    /// Each page's input and output must be allocated on the engine's device, aligned to 16 bytes.
    /// Each output must have [`Nvcomp::max_compressed_len`] bytes.
    pub(crate) unsafe fn compress(
        engine: &Engine,
        codec: Codec,
        pages: &[CodecBuffers],
    ) -> Result<Option<Vec<usize>>> {
        // SAFETY: `run` needs allocated, aligned pages with outputs of that size, which this
        // function requires.
        Ok(unsafe { Self::run(engine, codec, Direction::Compress, pages)? }
            .and_then(|lens| lens.into_iter().collect()))
    }

    /// Returns whether each page decompressed to exactly its length. If nvCOMP cannot run, this
    /// disables it for the engine and returns `None`.
    ///
    /// # Safety
    /// Each page's input and output must be allocated on the engine's device, aligned to 16 bytes.
    /// Each input must be a valid stream, since nvCOMP follows a damaged one out of bounds.
    pub(crate) unsafe fn decompress(
        engine: &Engine,
        codec: Codec,
        pages: &[CodecBuffers],
    ) -> Result<Option<Vec<bool>>> {
        // SAFETY: `run` needs allocated, aligned pages with valid streams, which this function
        // requires.
        let lens = unsafe { Self::run(engine, codec, Direction::Decompress, pages)? };
        if lens.is_none() {
            engine.disable_nvcomp();
        }
        Ok(lens.map(|lens| {
            lens.iter().zip(pages).map(|(len, page)| *len == Some(page.to_len)).collect()
        }))
    }

    /// Returns each page's output length, with `None` for a page that failed. The whole result is
    /// `None` if nvCOMP's scratch does not fit, or it does not run on this GPU.
    ///
    /// # Safety
    /// The pages must meet the conditions of [`Nvcomp::compress`] or [`Nvcomp::decompress`],
    /// whichever `direction` names.
    unsafe fn run(
        engine: &Engine,
        codec: Codec,
        direction: Direction,
        pages: &[CodecBuffers],
    ) -> Result<Option<Vec<Option<usize>>>> {
        let (verb, options) = match direction {
            Direction::Compress => ("Compress", COMPRESSING),
            Direction::Decompress => ("Decompress", DECOMPRESSING),
        };
        // SAFETY: `TempSize` and `Batched` are the signatures in nvCOMP's header. In both
        // directions the batched call takes eight sizes and addresses before the options.
        let functions = unsafe {
            Self::function::<TempSize>(codec, &format!("{verb}GetTempSizeAsync"))
                .zip(Self::function::<Batched>(codec, &format!("{verb}Async")))
        };
        let Some((temp_size, batched)) = functions else { return Ok(None) };
        let full_lens = pages
            .iter()
            .map(|page| if direction == Direction::Compress { page.from_len } else { page.to_len });
        let (count, largest, mut temp_bytes) =
            (pages.len(), full_lens.clone().max().unwrap_or(0), 0);
        let (context, total) = (&engine.context, full_lens.sum());
        // SAFETY: the call takes only sizes, and writes only to `temp_bytes`.
        let status = while_current(context.device(), || unsafe {
            temp_size(count, largest, options, &mut temp_bytes, total)
        })?;
        let fits = context.device_capacity().is_none_or(|capacity| temp_bytes <= capacity / 8);
        let Some(Ok(temp)) = (status == SUCCESS && fits).then(|| context.allocate(temp_bytes))
        else {
            return Ok(None);
        };

        let columns: [fn(&CodecBuffers) -> usize; 6] =
            [|job| job.from, |job| job.from_len, |job| job.to, |job| job.to_len, |_| 0, |_| 0];
        let table = engine
            .upload(&Vec::from_iter(columns.iter().flat_map(|column| pages.iter().map(column))))?;
        let [from, from_lens, to, limits, to_lens, statuses] =
            std::array::from_fn(|column| table.address() + 8 * count * column);
        let status = engine.on_stream(|stream| {
            let (handle, temp) =
                (stream.cuda_handle().expect("nvCOMP runs on a GPU"), temp.address());
            // SAFETY: nvCOMP needs arrays of `count` entries and `temp_bytes` of scratch. `table`
            // and `temp` have those sizes, and outlive the work because `on_stream` waits for it.
            // The pages themselves are valid, as this function requires.
            let status = while_current(context.device(), || unsafe {
                match direction {
                    Direction::Compress => batched(
                        from, from_lens, largest, count, temp, temp_bytes, to, to_lens, options,
                        statuses, handle,
                    ),
                    Direction::Decompress => batched(
                        from, from_lens, limits, to_lens, count, temp, temp_bytes, to, options,
                        statuses, handle,
                    ),
                }
            })?;
            sleep_until_done(stream)?;
            Ok(status)
        })?;
        let mut results = vec![0usize; 2 * count];
        // SAFETY: the range must be ready device memory. `to_lens` and `statuses` are the last `2 *
        // count` words of `table`, and `on_stream` has waited for nvCOMP to write them.
        unsafe { engine.read(to_lens, &mut results)? };
        let (lens, statuses) = results.split_at(count);
        let outcome = |(&len, &status): (&usize, &c_int)| (status == SUCCESS).then_some(len);
        Ok((status == SUCCESS)
            .then(|| lens.iter().zip(bytemuck::cast_slice(statuses)).map(outcome).collect()))
    }
}
