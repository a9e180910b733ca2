//! Encodes Parquet's RLE/bit-packing hybrid, which holds levels and dictionary codes.

use super::measured_page::run_len;
use crate::thrift::write_varint;

/// Packed values go eight at a time, so that each group is whole bytes.
const GROUP: usize = 8;
/// The most groups in a packed run whose header is one byte.
const MAX_GROUPS: usize = 63;
/// Fewer repeats save less than the two headers that they cost.
const MIN_REPEATS: usize = 2 * GROUP;

/// Appends values that each fit in `bits`, which is 1 to 32.
pub(super) fn write_runs<T: Copy + PartialEq + Into<u32>>(
    mut values: &[T],
    bits: u32,
    out: &mut Vec<u8>,
) {
    while let Some(&first) = values.first() {
        let done;
        if begins_with_repeats(values) {
            done = run_len(first, values);
            write_varint(2 * done as u64, out);
            out.extend(&first.into().to_le_bytes()[..bits.div_ceil(8) as usize]);
        } else {
            let is_packed = |&group: &usize| {
                let rest = values.get(group * GROUP..).unwrap_or_default();
                !rest.is_empty() && !begins_with_repeats(rest)
            };
            let groups = (0..MAX_GROUPS).take_while(is_packed).count();
            done = values.len().min(groups * GROUP);
            out.push((2 * groups + 1) as u8);
            let (whole, rest) = values[..done].as_chunks();
            whole.iter().for_each(|group| pack(&group.map(T::into), bits, out));
            if !rest.is_empty() {
                let padded = std::array::from_fn(|at| rest.get(at).map_or(0, |&code| code.into()));
                pack(&padded, bits, out);
            }
        }
        values = &values[done..];
    }
}

fn begins_with_repeats<T: Copy + PartialEq>(values: &[T]) -> bool {
    // Without an early exit this is a few vector instructions, and no branch to mispredict.
    let repeats =
        |head: &[T; MIN_REPEATS]| head.iter().fold(true, |all, &next| all & (next == head[0]));
    values.first_chunk().is_some_and(repeats)
}

fn pack(group: &[u32; GROUP], bits: u32, out: &mut Vec<u8>) {
    let end = out.len() + bits as usize;
    if bits <= 16 {
        let join = |half: &[u32]| half.iter().rfold(0, |word, &v| word << bits | u64::from(v));
        let word = u128::from(join(&group[..4])) | u128::from(join(&group[4..])) << (4 * bits);
        out.extend_from_slice(&word.to_le_bytes());
    } else {
        let join = |half: &[u32]| half.iter().rfold(0, |word, &v| word << bits | u128::from(v));
        let (low, high) = (join(&group[..4]), join(&group[4..]));
        out.extend_from_slice(&(low | high.unbounded_shl(4 * bits)).to_le_bytes());
        out.extend_from_slice(&(high >> (128 - 4 * bits)).to_le_bytes());
    }
    out.truncate(end);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a bit at a time, as the format describes it.
    fn read(mut bytes: &[u8], bits: usize) -> Vec<u32> {
        let mut values = Vec::new();
        while let Some(last) = bytes.iter().position(|byte| byte & 0x80 == 0) {
            let (digits, rest) = bytes.split_at(last + 1);
            let header = digits.iter().rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7F));
            let bit = |at: usize| u32::from(rest[at / 8] >> (at % 8) & 1);
            let value = |index| (0..bits).map(|at| bit(index * bits + at) << at).sum::<u32>();
            if header & 1 == 1 {
                values.extend((0..header / 2 * 8).map(value));
                bytes = &rest[header / 2 * bits..];
            } else {
                values.extend(std::iter::repeat_n(value(0), header / 2));
                bytes = &rest[bits.div_ceil(8)..];
            }
        }
        values
    }

    #[test]
    fn any_mix_of_runs_is_read_back() {
        for seed in 0..640 {
            let (mut rng, bits) = (fastrand::Rng::with_seed(seed), seed as u32 % 32 + 1);
            let longest = [1, 3, 40, 300][rng.usize(..4)];
            let mut values = Vec::new();
            for _ in 0..rng.usize(..1200 / longest) {
                let value = rng.u32(..) >> (32 - bits);
                values.extend(std::iter::repeat_n(value, rng.usize(1..=longest)));
            }
            let mut bytes = Vec::new();
            write_runs(&values, bits, &mut bytes);
            let found = read(&bytes, bits as usize);
            assert!(found.starts_with(&values) && found.len() < values.len() + GROUP, "{seed}");
        }
    }
}
