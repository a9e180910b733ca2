//! Tests the Snappy, LZ4 and checksum kernels against the host's crates.

use gpushuffle_testing::random::Rng;

use super::engines::{engines, seeds};
use crate::engine::Engine;
use crate::kernels::task_error::TaskError;
use crate::kernels::{
    CheckLz4, CheckPage, CompressSnappy, DecompressSnappy, Decompression, GpuTask,
};
use crate::thrift::write_varint;

/// Random bytes that mix noise, runs, and repeats at short and long distances.
pub(super) fn sample(rng: &mut Rng) -> Vec<u8> {
    let (len, longest) = (rng.usize(..1 << rng.clone().usize(..18)), 1 << rng.usize(2..12));
    let mut bytes = Vec::new();
    while bytes.len() < len {
        let count = rng.usize(1..=longest);
        if bytes.is_empty() || rng.u8(..3) == 0 {
            bytes.extend((0..count).map(|_| rng.u8(..)));
        } else {
            let reach = 1 << rng.usize(..17);
            let distance = rng.usize(1..=bytes.len().min(reach));
            (0..count).for_each(|_| bytes.push(bytes[bytes.len() - distance]));
        }
    }
    bytes.truncate(len);
    bytes
}

/// Decompresses into a buffer at an odd address, to test unaligned output.
pub(super) fn decompress<Kernel: GpuTask>(
    engine: &Engine,
    stream: &[u8],
    len: usize,
) -> Option<Vec<u8>> {
    let (from, to) = (engine.upload(stream).unwrap(), engine.context().allocate(len + 3).unwrap());
    let (from_len, to_len) = (stream.len() as u32, len as u32);
    let mut tasks = [Decompression {
        from: from.address(),
        to: to.address() + 3,
        from_len,
        to_len,
        ..Default::default()
    }];
    // SAFETY: `from` has the stream's `from_len` bytes, and `to` has `to_len` after its first 3.
    unsafe { engine.run_on_gpu::<Kernel>(bytemuck::cast_slice_mut(&mut tasks)).unwrap() };
    (tasks[0].error == TaskError::NONE).then(|| to.to_vec().unwrap().split_off(3))
}

fn compress(engine: &Engine, bytes: &[u8]) -> Vec<u8> {
    let mut stream = Vec::new();
    write_varint(bytes.len() as u64, &mut stream);
    for block in bytes.chunks(CompressSnappy::BLOCK_BYTES) {
        let max_len = CompressSnappy::max_len(block.len());
        let (from, to) =
            (engine.upload(block).unwrap(), engine.context().allocate(max_len).unwrap());
        let mut tasks = [CompressSnappy {
            from: from.address(),
            to: to.address(),
            from_len: block.len() as u32,
            to_len: 0,
        }];
        // SAFETY: `from` has the block, and `to` has the `max_len` bytes that the task may write.
        unsafe { engine.run_on_gpu(&mut tasks).unwrap() };
        stream.extend(&to.to_vec().unwrap()[..tasks[0].to_len as usize]);
    }
    stream
}

pub(super) fn with_kernels() -> impl Iterator<Item = (&'static str, Engine)> {
    engines().into_iter().filter(|(_, engine)| engine.has_gpu_kernels())
}

#[test]
fn snappy_round_trips_between_the_kernels_and_the_snap_crate() {
    for (name, engine) in with_kernels() {
        let mut sizes = [0; 2];
        for seed in seeds(120) {
            let bytes = sample(&mut Rng::with_seed(seed));
            let streams = [
                compress(&engine, &bytes),
                snap::raw::Encoder::new().compress_vec(&bytes).unwrap(),
            ];
            assert!(
                snap::raw::Decoder::new().decompress_vec(&streams[0]).unwrap() == bytes,
                "seed {seed} on {name}"
            );
            for (stream, size) in streams.iter().zip(&mut sizes) {
                assert!(
                    decompress::<DecompressSnappy>(&engine, stream, bytes.len())
                        == Some(bytes.clone()),
                    "seed {seed} on {name}"
                );
                *size += stream.len();
            }
        }
        assert!(sizes[0] < sizes[1] + sizes[1] / 5, "{sizes:?}");
    }
}

#[test]
fn a_damaged_stream_is_refused_exactly_where_the_crate_refuses_it() {
    for (name, engine) in with_kernels() {
        for seed in seeds(300) {
            let rng = &mut Rng::with_seed(seed);
            let mut bytes = sample(rng);
            bytes.truncate(9000);
            let mut stream = snap::raw::Encoder::new().compress_vec(&bytes).unwrap();
            let at = rng.usize(..stream.len());
            match rng.u8(..4) {
                0 => stream.truncate(at.max(1)),
                1 => stream.extend([rng.u8(..), rng.u8(..)]),
                // The longest literals, and the copies with four bytes of distance.
                2 => {
                    _ = stream.splice(
                        at..at,
                        [
                            rng.choice([0xFC, 0xF8, 0xFF, 3]).unwrap(),
                            rng.u8(..),
                            0,
                            0,
                            rng.u8(..2) * 0xFF,
                        ],
                    )
                }
                _ => stream[at] = rng.u8(..),
            }
            let mut expected = vec![0; bytes.len()];
            let is_valid = crate::codec::Codec::Snappy.decompress(&stream, &mut expected);
            assert!(
                decompress::<DecompressSnappy>(&engine, &stream, bytes.len())
                    == is_valid.then_some(expected),
                "seed {seed} on {name}"
            );
        }
    }
}

#[test]
fn an_lz4_block_passes_exactly_where_the_crate_decompresses_it() {
    for (name, engine) in with_kernels() {
        for seed in seeds(600) {
            let rng = &mut Rng::with_seed(seed);
            let mut bytes = sample(rng);
            bytes.truncate(9000);
            let mut block = lz4_flex::block::compress(&bytes);
            let at = rng.usize(..block.len());
            match rng.u8(..4) {
                0 => block.truncate(at.max(1)),
                1 => block[at] = rng.choice([0, 0xF0, 0xFF]).unwrap(),
                2 => block[at] = rng.u8(..),
                _ => {}
            }
            let from = engine.upload(&block).unwrap();
            let (from_len, to_len) = (block.len() as u32, bytes.len() as u32);
            let mut tasks =
                [CheckLz4 { from: from.address(), from_len, to_len, ..Default::default() }];
            // SAFETY: the task only reads `from`, which has the block's `from_len` bytes.
            unsafe { engine.run_on_gpu(&mut tasks).unwrap() };
            let is_valid = crate::codec::Codec::Lz4.decompress(&block, &mut bytes);
            assert_eq!(tasks[0].error == TaskError::NONE, is_valid, "seed {seed} on {name}");
        }
    }
}

#[test]
fn a_checksum_matches_only_its_own_bytes() {
    for (name, engine) in engines() {
        for seed in seeds(30) {
            let bytes = sample(&mut Rng::with_seed(seed));
            let (buffer, skip) = (engine.upload(&bytes).unwrap(), bytes.len().min(5));
            let (data, len, sum) = (
                buffer.address() + skip,
                (bytes.len() - skip) as u32,
                crc32fast::hash(&bytes[skip..]),
            );
            let mut tasks = [sum, sum ^ 1 << (seed % 32)].map(|expected| CheckPage {
                data,
                len,
                expected,
                ..Default::default()
            });
            // SAFETY: the tasks only read `buffer`, which has `len` bytes after its first `skip`.
            unsafe { engine.run(&mut tasks).unwrap() };
            assert_eq!(
                tasks.map(|task| task.error),
                [TaskError::NONE, TaskError::BAD_CHECKSUM],
                "seed {seed} on {name}"
            );
        }
    }
}
