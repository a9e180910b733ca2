//! Tests the Zstandard kernel against the reference library.

use std::io::Write;

use gpushuffle_testing::random::Rng;
use zstd::zstd_safe::CParameter;

use super::codecs::{decompress, sample, with_kernels};
use super::engines::seeds;
use crate::codec::Codec;
use crate::kernels::DecompressZstd;

/// Random bytes that make the compressor use each kind of block, literal and table.
fn content(rng: &mut Rng, max_len: usize) -> Vec<u8> {
    let (len, mut bytes) = (rng.usize(..=max_len >> rng.clone().usize(..6)), Vec::new());
    while bytes.len() < len {
        let (end, letters) = (bytes.len() + rng.usize(1..=len), u8::MAX >> rng.u8(..8));
        let letter = |rng: &mut Rng| rng.u8(..=letters).min(rng.u8(..=letters));
        let mut words = Vec::from_iter(
            (0..1 << rng.u8(..9)).map(|_| Vec::from_iter((0..rng.u8(3..12)).map(|_| letter(rng)))),
        );
        let (kind, fields) = (rng.u8(..6), rng.usize(1..4).min(words.len()));
        while bytes.len() < end {
            match kind {
                0 => bytes.extend(sample(rng)),
                1 => bytes.resize(end, letters),
                2 => bytes.push(letter(rng)),
                3 => bytes.extend(rng.choice(&words).unwrap()),
                4 => bytes.extend(rng.choice(&words).unwrap().iter().chain(b"~")),
                // Records that change a little repeat their offsets.
                _ => {
                    let record = &mut words[rng.usize(..fields)];
                    record[0] = letter(rng);
                    bytes.extend(&*record);
                }
            }
        }
        bytes.truncate(end.min(len));
    }
    bytes
}

/// One or two frames, with blocks of any size and any of the optional fields.
fn compress(rng: &mut Rng, bytes: &[u8], may_have_checksums: bool) -> Vec<u8> {
    let (first, second) =
        bytes.split_at(if rng.u8(..4) == 0 { rng.usize(..=bytes.len()) } else { 0 });
    let mut stream = Vec::new();
    for part in Some(first).filter(|bytes| !bytes.is_empty()).into_iter().chain([second]) {
        if rng.u8(..8) == 0 {
            stream.extend([0x50 + rng.u8(..16), 0x2A, 0x4D, 0x18, 2, 0, 0, 0, 7, 7]);
        }
        let level = rng.choice([-3, 1, 1, 3, 7, 16]).unwrap();
        let mut encoder = zstd::Encoder::new(&mut stream, level).unwrap();
        encoder.set_parameter(CParameter::HashLog(14)).unwrap();
        encoder.set_parameter(CParameter::ChainLog(14)).unwrap();
        encoder.include_checksum(may_have_checksums && rng.bool()).unwrap();
        encoder.set_pledged_src_size(rng.bool().then_some(part.len() as u64)).unwrap();
        for block in part.chunks(rng.choice([300, 5000, usize::MAX, usize::MAX]).unwrap()) {
            encoder.write_all(block).unwrap();
            encoder.flush().unwrap();
        }
        encoder.finish().unwrap();
    }
    stream
}

#[test]
fn frames_from_the_reference_library_are_decompressed() {
    for (name, engine) in with_kernels() {
        for seed in seeds(150) {
            let rng = &mut Rng::with_seed(seed);
            let bytes = content(rng, if seed % 5 == 0 { 400_000 } else { 20_000 });
            let (stream, len) = (compress(rng, &bytes, true), bytes.len());
            let found = |len| decompress::<DecompressZstd>(&engine, &stream, len);
            assert!(found(len) == Some(bytes), "seed {seed} on {name}");
            if seed % 5 == 1 {
                let other = if len > 0 && rng.bool() { len - 1 } else { len + 1 };
                assert!(found(other).is_none(), "seed {seed} on {name}");
            }
        }
    }
}

/// The library accepts some damage that the kernel refuses, such as bits left over in a stream of
/// literals.
#[test]
fn damaged_frames_are_refused_or_give_what_the_library_gives() {
    for (name, engine) in with_kernels() {
        let mut outcomes = [0; 2];
        for seed in seeds(1200) {
            let rng = &mut Rng::with_seed(seed);
            let mut bytes = content(rng, 6000);
            let mut stream = compress(rng, &bytes, seed % 4 == 0);
            // Most headers and tables are near the start.
            let reach = rng.choice([16, 80, usize::MAX]).unwrap();
            let at = rng.usize(..stream.len().min(reach));
            match rng.u8(..8) {
                0 => stream.truncate(at.max(1)),
                1 => stream.push(rng.u8(..)),
                2 => stream[at] = rng.choice([0, 0xFF]).unwrap(),
                3 => stream[at..].iter_mut().take(6).for_each(|byte| *byte = rng.u8(..)),
                _ => stream[at] ^= 1 << rng.u8(..8),
            }
            let found = decompress::<DecompressZstd>(&engine, &stream, bytes.len());
            outcomes[usize::from(found.is_some())] += 1;
            let expected = Codec::Zstd.decompress(&stream, &mut bytes).then_some(bytes);
            assert!(found.is_none() || found == expected, "seed {seed} on {name}");
        }
        assert!(outcomes.iter().all(|&count| count > 10), "{outcomes:?}");
    }
}

/// The library's compressor seldom makes such a block, so it is written out here.
#[test]
fn a_block_can_have_one_literal_one_symbol_in_each_table_and_over_32_511_sequences() {
    const SEQUENCES: usize = 0x7F00 + 5;
    let literals =
        [(SEQUENCES << 4) as u8 | 0b1101, (SEQUENCES >> 4) as u8, (SEQUENCES >> 12) as u8, b'x'];
    // Each is one literal, and three bytes at the latest offset.
    let sequences = [255, 5, 0, 0b0101_0100, 1, 0, 0, 1];
    let header = [0x28, 0xB5, 0x2F, 0xFD, 0, 7 << 3, 12 << 3 | 0b101, 0, 0];
    let (stream, mut expected) =
        ([&header[..], &literals, &sequences].concat(), vec![0; 4 * SEQUENCES]);
    assert!(Codec::Zstd.decompress(&stream, &mut expected));
    for (name, engine) in with_kernels() {
        let found = decompress::<DecompressZstd>(&engine, &stream, expected.len());
        assert!(found.as_ref() == Some(&expected), "on {name}");
    }
}
