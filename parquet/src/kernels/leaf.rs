//! An Arrow array's values, as Parquet stores them.
//!
//! Every unsafe method here needs the array in host memory, and indices within it.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{array, codes, little_endian, sign_extended};

codes! {
    /// How one of Arrow's values becomes a stored one.
    Storing {
        SAME = 0,
        /// Made wider, or cut to its low bytes.
        SIGNED = 1,
        UNSIGNED = 2,
        BIG_ENDIAN = 3,
        DAYS = 4,
        MONTHS_AS_INTERVAL = 5,
        DAY_TIME_AS_INTERVAL = 6,
        MONTH_DAY_NANO_AS_INTERVAL = 7,
        /// `data` is the address of a bit.
        BITS = 8,
        STRINGS = 9,
        /// The null type.
        NOTHING = 10,
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct Leaf {
    pub(crate) data: usize,
    pub(crate) offsets: usize,
    /// The offset that stands for the byte at `data`.
    pub(crate) first_offset: usize,
    /// Of a value or an offset.
    pub(crate) width: u32,
    /// Of a value in Parquet. It is 1 for a boolean's bounds.
    pub(crate) stored_width: u32,
    pub(crate) storing: Storing,
    /// The bytes of all its strings.
    pub(crate) data_len: u32,
}

/// Which of a leaf's values a page holds: those that `indices` lists, or else `count` from `first` on.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct Selection {
    pub(crate) indices: usize,
    pub(crate) first: u32,
    pub(crate) count: u32,
}

impl Selection {
    pub(crate) fn of_range(range: Range<usize>) -> Self {
        Selection { indices: 0, first: range.start as u32, count: range.len() as u32 }
    }

    #[inline(always)]
    pub(super) unsafe fn iter(self) -> impl ExactSizeIterator<Item = usize> + Clone {
        let (first, count) = (self.first as usize, self.count as usize);
        // SAFETY: a list has `count` indices.
        let listed: &[u32] =
            unsafe { array(self.indices, if self.indices == 0 { 0 } else { count }) };
        (0..count)
            .map(move |value| listed.get(value).map_or(first + value, |&index| index as usize))
    }
}

/// A list's or a string's offset, counted from the first that the array covers.
#[inline(always)]
pub(super) unsafe fn load_offset(offsets: usize, width: u32, first: usize, index: usize) -> usize {
    // SAFETY: an array has one more offset than elements.
    unsafe {
        match width {
            4 => array::<u32>(offsets + 4 * index, 1)[0] as usize - first,
            _ => array::<usize>(offsets + 8 * index, 1)[0] - first,
        }
    }
}

#[inline(always)]
pub(super) unsafe fn load_bit(address: usize) -> bool {
    // SAFETY: the bit is within a bitmap.
    unsafe { array::<u8>(address / 8, 1)[0] >> (address % 8) & 1 == 1 }
}

impl Leaf {
    /// A string's length, and all the bytes from its first on.
    #[inline(always)]
    pub(super) unsafe fn string<'a>(&self, index: usize) -> (usize, &'a [u8]) {
        // SAFETY: the string is within the array, which has `data_len` bytes.
        unsafe {
            let [start, end] = [index, index + 1]
                .map(|at| load_offset(self.offsets, self.width, self.first_offset, at));
            (end - start, &array(self.data, self.data_len as usize)[start..])
        }
    }

    /// A value as Arrow has it.
    #[inline(always)]
    pub(super) unsafe fn bytes<'a>(&self, index: usize) -> &'a [u8] {
        // SAFETY: the value is within the array.
        unsafe {
            if self.storing != Storing::STRINGS {
                return array(self.data + index * self.width as usize, self.width as usize);
            }
            let (len, rest) = self.string(index);
            &rest[..len]
        }
    }

    /// Whether a stored value is a little-endian number of 4 or 8 bytes.
    pub(super) fn is_number(&self) -> bool {
        matches!(self.storing, Storing::SAME | Storing::SIGNED | Storing::UNSIGNED | Storing::DAYS)
            && matches!(self.stored_width, 4 | 8)
    }

    /// A stored value of up to 8 bytes that is not big-endian.
    #[inline(always)]
    pub(super) unsafe fn number(&self, index: usize) -> u64 {
        // SAFETY: the value is within the array.
        unsafe {
            if self.storing == Storing::BITS {
                return load_bit(self.data + index).into();
            }
            let low = little_endian(self.bytes(index));
            match self.storing {
                Storing::SIGNED => sign_extended(low, 8.min(self.width as usize)) as u64,
                Storing::DAYS => (low as i64 / 86_400_000) as u64,
                _ => low,
            }
        }
    }

    /// The stored values of a leaf of [numbers](Leaf::is_number) that have the size of `T`.
    pub(super) unsafe fn numbers<'a, T: Pod>(&self, values: Selection) -> Cow<'a, [T]> {
        let narrow =
            |number: u64| bytemuck::pod_read_unaligned(&number.to_le_bytes()[..size_of::<T>()]);
        // SAFETY: the values are within the array, which is aligned if it is borrowed.
        unsafe {
            if self.storing != Storing::SAME || !self.data.is_multiple_of(align_of::<T>()) {
                return values.iter().map(|index| narrow(self.number(index))).collect();
            }
            let address = |index: usize| self.data + index * size_of::<T>();
            match values.indices {
                0 => array(address(values.first as usize), values.count as usize).into(),
                _ => values.iter().map(|index| array::<T>(address(index), 1)[0]).collect(),
            }
        }
    }

    /// Writes as many of a stored value's first bytes as `out` has room for.
    #[inline(always)]
    pub(super) unsafe fn store(&self, index: usize, out: &mut [u8]) {
        // SAFETY: the value is within the array.
        let (bytes, number) = unsafe { (|| self.bytes(index), || self.number(index)) };
        let stored: u128 = match self.storing {
            Storing::SAME | Storing::STRINGS => return out.copy_from_slice(&bytes()[..out.len()]),
            Storing::BIG_ENDIAN => {
                let low = bytes()[..self.stored_width as usize].iter().rev();
                return out.iter_mut().zip(low).for_each(|(out, &byte)| *out = byte);
            }
            Storing::DAY_TIME_AS_INTERVAL => u128::from(number()) << 32,
            Storing::MONTH_DAY_NANO_AS_INTERVAL => {
                let milliseconds = little_endian(&bytes()[8..]) as i64 / 1_000_000;
                u128::from(number()) | (milliseconds as u128) << 64
            }
            _ => number().into(),
        };
        out.copy_from_slice(&stored.to_le_bytes()[..out.len()]);
    }
}
