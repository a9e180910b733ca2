//! Decodes DELTA_BINARY_PACKED, which also holds the lengths in the other two delta encodings.

use super::little_endian;
use crate::thrift::Input;

/// Fills `out` with the first numbers of a stream that may have at most `max_count`, and consumes
/// the whole stream.
pub(super) fn decode_deltas<T>(
    stream: &mut Input<'_>,
    max_count: usize,
    out: &mut [T],
    narrow: impl Fn(u64) -> T,
) -> Option<()> {
    let [per_block, miniblocks, count] = [(); 3].map(|()| stream.varint().map(|n| n as usize));
    let (per_block, miniblocks, count, mut last) =
        (per_block?, miniblocks?, count?, zigzag(stream)?);
    let per_miniblock = per_block.checked_div(miniblocks)?;
    let is_valid = (1..=u32::MAX as usize).contains(&per_block)
        && per_block.is_multiple_of(128)
        && per_block.is_multiple_of(miniblocks)
        && per_miniblock.is_multiple_of(32);
    (is_valid && (out.len()..=max_count).contains(&count)).then_some(())?;

    let (mut out, mut widths, mut min_delta) = (out.iter_mut(), &[][..], 0);
    out.next().into_iter().for_each(|first| *first = narrow(last));
    for first in (1..count).step_by(per_miniblock) {
        if widths.is_empty() {
            (min_delta, widths) = (zigzag(stream)?, stream.0.split_off(..miniblocks)?);
        }
        // DuckDB gives 33 bits to the deltas of 32-bit numbers.
        let width = Some(usize::from(*widths.split_off_first()?)).filter(|&bits| bits <= 64)?;
        // The padding of the last miniblock may be missing.
        let (len, bytes) = (per_miniblock.min(count - first), stream.0);
        let padded = (per_miniblock / 8 * width).min(bytes.len());
        stream.0.split_off(..padded.max((len * width).div_ceil(8)))?;
        let mask = u64::MAX.unbounded_shr(64 - width as u32);
        for (index, out) in out.by_ref().take(len).enumerate() {
            let (byte, skip) = (index * width / 8, index * width % 8);
            let mut delta = little_endian(&bytes[byte..]) >> skip;
            if skip + width > 64 {
                delta |= u64::from(bytes[byte + 8]) << (64 - skip);
            }
            last = last.wrapping_add(delta & mask).wrapping_add(min_delta);
            *out = narrow(last);
        }
    }
    Some(())
}

fn zigzag(stream: &mut Input<'_>) -> Option<u64> {
    stream.varint().map(|number| number >> 1 ^ (number & 1).wrapping_neg())
}
