//! Decodes Parquet's RLE/bit-packing hybrid, which holds levels and dictionary indices.

use super::little_endian;
use crate::thrift::Input;

pub(super) enum Run<'a> {
    Repeated(u32),
    Packed(&'a [u8]),
}

/// Reads the next run, and returns it with its count of values, up to `wanted`. The last bit-packed
/// run may be truncated after those.
#[inline(always)]
pub(super) fn next_run<'a>(
    stream: &mut Input<'a>,
    bits: u32,
    wanted: usize,
) -> Option<(usize, Run<'a>)> {
    let (header, bits) = (stream.varint()?, bits as usize);
    let size = (header >> 1).min(u32::MAX.into()) as usize;
    let count = wanted.min(if header & 1 == 1 { 8 * size } else { size });
    let run = match header & 1 {
        0 => Run::Repeated(little_endian(stream.0.split_off(..bits.div_ceil(8))?) as u32),
        _ => {
            // The slice goes past the run, so that unpacking can use whole-word loads up to its
            // end.
            let rest = stream.0;
            stream.0.split_off(..(count * bits).div_ceil(8))?;
            Run::Packed(rest)
        }
    };
    (count > 0).then_some((count, run))
}

/// An integer type that bit-packed runs can be unpacked to.
pub(super) trait Unpacked: Copy + Ord + Default + TryFrom<u32> {
    fn unpack(bytes: &[u8], bits: u32, out: &mut [Self]);
}

macro_rules! unpacked {
    ($number:ty: $($bits:literal)*) => {
        impl Unpacked for $number {
            fn unpack(bytes: &[u8], bits: u32, out: &mut [Self]) {
                match bits {
                    $($bits => unpack::<$bits, _>(bytes, out, |value| value as $number),)*
                    _ => out.fill(0),
                }
            }
        }
    };
}

unpacked!(u8: 1 2 3 4 5 6 7 8);
unpacked!(u32: 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);

fn unpack<const BITS: usize, T>(bytes: &[u8], out: &mut [T], narrow: impl Fn(u64) -> T) {
    let value = |bytes: &[u8], index: usize| {
        narrow(little_endian(&bytes[index * BITS / 8..]) >> (index * BITS % 8) & ((1 << BITS) - 1))
    };
    let whole_groups = (out.len() / 8).min(bytes.len().saturating_sub(8) / BITS);
    for (group, out) in out.as_chunks_mut::<8>().0[..whole_groups].iter_mut().enumerate() {
        let bytes = &bytes[group * BITS..][..BITS + 8];
        *out = std::array::from_fn(|index| value(bytes, index));
    }
    for (index, out) in out.iter_mut().enumerate().skip(8 * whole_groups) {
        *out = value(bytes, index);
    }
}

/// Fills `out` and returns its largest value, or `None` if the runs have too few. `bits` must fit
/// `T`.
pub(super) fn expand_runs<T: Unpacked>(runs: &[u8], bits: u32, mut out: &mut [T]) -> Option<T> {
    let (mut stream, mut max) = (Input(runs), T::default());
    while !out.is_empty() {
        let (count, run) = next_run(&mut stream, bits, out.len())?;
        let part = out.split_off_mut(..count)?;
        match run {
            Run::Repeated(value) => {
                part.fill(value.try_into().ok()?);
                max = max.max(part[0]);
            }
            Run::Packed(bytes) => {
                T::unpack(bytes, bits, part);
                max = part.iter().fold(max, |max, &value| max.max(value));
            }
        }
    }
    Some(max)
}
