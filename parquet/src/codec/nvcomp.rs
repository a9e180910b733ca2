//! NVIDIA's nvCOMP, if it is there at run time, for the codecs that have no kernels of ours.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::Library;

use super::{Codec, Direction, Transcoding};
use crate::Result;
use crate::engine::Engine;
use gpushuffle_memory::internal::{LibrarySearch, sleep_until_done, while_current};

/// Set to 1, it lets nvCOMP decompress gzip. Damaged input is undefined behaviour
/// there, and unlike LZ4 cannot be found without decompressing it.
const TRUST_VARIABLE: &str = "GPUSHUFFLE_TRUST_PAGES";
const SUCCESS: c_int = 0;
/// `NVCOMP_DECOMPRESS_BACKEND_CUDA`. The hardware engine of some GPUs checks nothing.
const CUDA_BACKEND: c_int = 2;

/// Every codec's options take 64 bytes, and begin with the back end if they are for decompressing.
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
    /// The file that it was loaded by.
    pub path: PathBuf,
}

/// Loads nvCOMP once. The error says where it was looked for.
pub fn nvcomp_info() -> Result<NvcompInfo, &'static str> {
    Nvcomp::get().map(|own| own.info.clone())
}

/// It is never unloaded.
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
        // SAFETY: nvCOMP is safe to load, and its header declares the function so.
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

    /// Whether it is there, and may be given this work.
    pub(crate) fn takes(codec: Codec, direction: Direction) -> bool {
        static TRUSTS_PAGES: OnceLock<bool> = OnceLock::new();
        let trusts = || {
            *TRUSTS_PAGES
                .get_or_init(|| std::env::var_os(TRUST_VARIABLE).is_some_and(|own| own == "1"))
        };
        (direction == Direction::Compress || codec == Codec::Lz4 || trusts()) && Self::get().is_ok()
    }

    /// # Safety
    /// `T` must be the type that nvCOMP's header gives the function.
    unsafe fn function<T: Copy>(codec: Codec, name: &str) -> Option<T> {
        let codec = match codec {
            Codec::Zstd => "Zstd",
            Codec::Lz4 => "LZ4",
            _ => "Gzip",
        };
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        unsafe {
            Self::get()
                .ok()?
                .library
                .get::<T>(format!("nvcompBatched{codec}{name}"))
                .ok()
                .map(|own| *own)
        }
    }

    /// The room that [`Nvcomp::compress`] needs for a page.
    pub(crate) fn most_compressed_bytes(codec: Codec, len: usize) -> Option<usize> {
        let mut bytes = 0;
        // SAFETY: the header declares it so, and the pointer is to a local.
        let status = unsafe {
            Self::function::<MaxOutput>(codec, "CompressGetMaxOutputChunkSize")?(
                len,
                COMPRESSING,
                &mut bytes,
            )
        };
        (status == SUCCESS).then_some(bytes)
    }

    /// Each page's compressed size, or `None` if the host has to compress them.
    ///
    /// # Safety
    /// The pages must be aligned to 16 bytes in the engine's memory, with the room that each needs.
    pub(crate) unsafe fn compress(
        engine: &Engine,
        codec: Codec,
        pages: &[Transcoding],
    ) -> Result<Option<Vec<usize>>> {
        // SAFETY: the caller vouches for the pages.
        Ok(unsafe { Self::run(engine, codec, Direction::Compress, pages)? }
            .and_then(|lens| lens.into_iter().collect()))
    }

    /// Whether each page gave exactly its length. `None` if the engine has now given nvCOMP up.
    ///
    /// # Safety
    /// As for [`Nvcomp::compress`], and it must [take](Nvcomp::takes) the work.
    pub(crate) unsafe fn decompress(
        engine: &Engine,
        codec: Codec,
        pages: &[Transcoding],
    ) -> Result<Option<Vec<bool>>> {
        // SAFETY: the caller vouches for the pages.
        let lens = unsafe { Self::run(engine, codec, Direction::Decompress, pages)? };
        if lens.is_none() {
            engine.give_up_nvcomp();
        }
        Ok(lens.map(|lens| {
            lens.iter().zip(pages).map(|(len, page)| *len == Some(page.to_len)).collect()
        }))
    }

    /// What each page gave. `None` if there is no room for its scratch, or it does not run on this GPU.
    unsafe fn run(
        engine: &Engine,
        codec: Codec,
        direction: Direction,
        pages: &[Transcoding],
    ) -> Result<Option<Vec<Option<usize>>>> {
        let (verb, options) = match direction {
            Direction::Compress => ("Compress", COMPRESSING),
            Direction::Decompress => ("Decompress", DECOMPRESSING),
        };
        // SAFETY: the header declares both so, with eight sizes and addresses before the options.
        let functions = unsafe {
            Self::function::<TempSize>(codec, &format!("{verb}GetTempSizeAsync"))
                .zip(Self::function::<Batched>(codec, &format!("{verb}Async")))
        };
        let Some((temp_size, batched)) = functions else { return Ok(None) };
        let plain_lens = pages
            .iter()
            .map(|page| if direction == Direction::Compress { page.from_len } else { page.to_len });
        let (count, largest, mut temp_bytes) =
            (pages.len(), plain_lens.clone().max().unwrap_or(0), 0);
        let (context, total) = (&engine.context, plain_lens.sum());
        // SAFETY: the pointer is to a local.
        let status = while_current(context.device(), || unsafe {
            temp_size(count, largest, options, &mut temp_bytes, total)
        })?;
        let fits = context.device_capacity().is_none_or(|capacity| temp_bytes <= capacity / 8);
        let Some(Ok(temp)) = (status == SUCCESS && fits).then(|| context.allocate(temp_bytes))
        else {
            return Ok(None);
        };

        let columns: [fn(&Transcoding) -> usize; 6] =
            [|own| own.from, |own| own.from_len, |own| own.to, |own| own.to_len, |_| 0, |_| 0];
        let table = engine
            .upload(&Vec::from_iter(columns.iter().flat_map(|column| pages.iter().map(column))))?;
        let [from, from_lens, to, rooms, to_lens, statuses] =
            std::array::from_fn(|column| table.address() + 8 * count * column);
        let status = engine.on_stream(|stream| {
            let (handle, temp) = (stream.cuda_handle().expect("it is a GPU's"), temp.address());
            // SAFETY: the arrays have an entry for each page, and outlive the work on the stream.
            let status = while_current(context.device(), || unsafe {
                match direction {
                    Direction::Compress => batched(
                        from, from_lens, largest, count, temp, temp_bytes, to, to_lens, options,
                        statuses, handle,
                    ),
                    Direction::Decompress => batched(
                        from, from_lens, rooms, to_lens, count, temp, temp_bytes, to, options,
                        statuses, handle,
                    ),
                }
            })?;
            sleep_until_done(stream)?;
            Ok(status)
        })?;
        let mut results = vec![0usize; 2 * count];
        // SAFETY: those are the table's last two columns, and the work on them is done.
        unsafe { engine.read(to_lens, &mut results)? };
        let (lens, statuses) = results.split_at(count);
        let outcome = |(&len, &status): (&usize, &c_int)| (status == SUCCESS).then_some(len);
        Ok((status == SUCCESS)
            .then(|| lens.iter().zip(bytemuck::cast_slice(statuses)).map(outcome).collect()))
    }
}
