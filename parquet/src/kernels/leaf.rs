//! Reads the values of an Arrow leaf array, and converts them to their Parquet physical type.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{array, little_endian, sign_extended, u32_enum};

u32_enum! {
    /// How an Arrow value becomes a value of its Parquet physical type.
    ToPhysical {
        SAME = 0,
        /// Sign-extended, or truncated to its low bytes.
        SIGNED = 1,
        UNSIGNED = 2,
        BIG_ENDIAN = 3,
        DAYS = 4,
        MONTHS_AS_INTERVAL = 5,
        DAY_TIME_AS_INTERVAL = 6,
        MONTH_DAY_NANO_AS_INTERVAL = 7,
        /// Booleans, for which `data` is a bit address.
        BITS = 8,
        STRINGS = 9,
        /// The null type.
        NOTHING = 10,
    }
}

/// The buffers of an Arrow array that has no children.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct Leaf {
    pub(crate) data: usize,
    pub(crate) offsets: usize,
    /// The offset that refers to the byte at `data`.
    pub(crate) first_offset: usize,
    /// The bytes of a value or an offset in Arrow.
    pub(crate) width: u32,
    /// The bytes of a value in Parquet. For a boolean it is 1, the size of its bounds.
    pub(crate) stored_width: u32,
    pub(crate) conversion: ToPhysical,
    /// The total bytes of its strings.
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

    /// The selected indices in the leaf.
    ///
    /// # Safety
    /// Unless `indices` is zero, it must point to `count` indices in host memory that stay
    /// unchanged while the iterator is used.
    #[inline(always)]
    pub(super) unsafe fn iter(self) -> impl ExactSizeIterator<Item = usize> + Clone {
        let (first, count) = (self.first as usize, self.count as usize);
        // SAFETY: a non-zero `indices` has `count` entries, which this function requires.
        let listed: &[u32] =
            unsafe { array(self.indices, if self.indices == 0 { 0 } else { count }) };
        (0..count)
            .map(move |value| listed.get(value).map_or(first + value, |&index| index as usize))
    }
}

/// Reads a list's or a string's offset, relative to the array's `first` offset.
///
/// # Safety
/// `offsets` must point to more than `index` aligned offsets of `width` bytes in host memory.
#[inline(always)]
pub(super) unsafe fn load_offset(offsets: usize, width: u32, first: usize, index: usize) -> usize {
    // SAFETY: the offset at `index` exists, as this function requires, and is read with its width.
    unsafe {
        match width {
            4 => array::<u32>(offsets + 4 * index, 1)[0] as usize - first,
            _ => array::<usize>(offsets + 8 * index, 1)[0] - first,
        }
    }
}

/// # Safety
/// `address` must be the bit address of a bit in host memory.
#[inline(always)]
pub(super) unsafe fn load_bit(address: usize) -> bool {
    // SAFETY: `address / 8` is the byte that holds the bit, which this function requires to exist.
    unsafe { array::<u8>(address / 8, 1)[0] >> (address % 8) & 1 == 1 }
}

impl Leaf {
    /// Returns a string's length, and all of the leaf's bytes from its start on.
    ///
    /// # Safety
    /// The leaf must be an array of strings in host memory, and `index` within it.
    #[inline(always)]
    pub(super) unsafe fn string<'a>(&self, index: usize) -> (usize, &'a [u8]) {
        // SAFETY: an array has one more offset than strings, so `index + 1` has one. `data` has
        // `data_len` bytes.
        unsafe {
            let [start, end] = [index, index + 1]
                .map(|at| load_offset(self.offsets, self.width, self.first_offset, at));
            (end - start, &array(self.data, self.data_len as usize)[start..])
        }
    }

    /// A value's bytes in Arrow.
    ///
    /// # Safety
    /// The leaf must be in host memory and not boolean, and `index` within it.
    #[inline(always)]
    pub(super) unsafe fn bytes<'a>(&self, index: usize) -> &'a [u8] {
        // SAFETY: `index` is within the leaf, as this function requires, and `data` has `width`
        // bytes for each value. `string` is called only for strings.
        unsafe {
            if self.conversion != ToPhysical::STRINGS {
                return array(self.data + index * self.width as usize, self.width as usize);
            }
            let (len, rest) = self.string(index);
            &rest[..len]
        }
    }

    /// Whether a stored value is a little-endian number of 4 or 8 bytes.
    pub(super) fn is_number(&self) -> bool {
        matches!(
            self.conversion,
            ToPhysical::SAME | ToPhysical::SIGNED | ToPhysical::UNSIGNED | ToPhysical::DAYS
        ) && matches!(self.stored_width, 4 | 8)
    }

    /// The Parquet form of a little-endian value of up to 8 bytes.
    ///
    /// # Safety
    /// The leaf must be in host memory, and `index` within it.
    #[inline(always)]
    pub(super) unsafe fn number(&self, index: usize) -> u64 {
        // SAFETY: `index` is within the leaf, as this function requires. A boolean leaf is read as
        // a bit, and only others through `bytes`.
        unsafe {
            if self.conversion == ToPhysical::BITS {
                return load_bit(self.data + index).into();
            }
            let low = little_endian(self.bytes(index));
            match self.conversion {
                ToPhysical::SIGNED => sign_extended(low, 8.min(self.width as usize)) as u64,
                ToPhysical::DAYS => (low as i64 / 86_400_000) as u64,
                _ => low,
            }
        }
    }

    /// The Parquet form of the selected values. They are borrowed if they need no conversion.
    ///
    /// # Safety
    /// The leaf and the selection must be in host memory, and every selected index within the leaf.
    /// The stored width must be the size of `T`.
    pub(super) unsafe fn numbers<'a, T: Pod>(&self, values: Selection) -> Cow<'a, [T]> {
        let narrow =
            |number: u64| bytemuck::pod_read_unaligned(&number.to_le_bytes()[..size_of::<T>()]);
        // SAFETY: the indices are within the leaf, as this function requires. Values are read
        // directly as `T` only if they need no conversion, and so have its size, and `data` is
        // aligned for it.
        unsafe {
            if self.conversion != ToPhysical::SAME || !self.data.is_multiple_of(align_of::<T>()) {
                return values.iter().map(|index| narrow(self.number(index))).collect();
            }
            let address = |index: usize| self.data + index * size_of::<T>();
            match values.indices {
                0 => array(address(values.first as usize), values.count as usize).into(),
                _ => values.iter().map(|index| array::<T>(address(index), 1)[0]).collect(),
            }
        }
    }

    /// Fills `out` with the first bytes of a value's Parquet form.
    ///
    /// # Safety
    /// The leaf must be in host memory, and `index` within it.
    #[inline(always)]
    pub(super) unsafe fn store(&self, index: usize, out: &mut [u8]) {
        // SAFETY: both closures need `index` within the leaf, which this function requires. `bytes`
        // is not called for booleans.
        let (bytes, number) = unsafe { (|| self.bytes(index), || self.number(index)) };
        let stored: u128 = match self.conversion {
            ToPhysical::SAME | ToPhysical::STRINGS => {
                return out.copy_from_slice(&bytes()[..out.len()]);
            }
            ToPhysical::BIG_ENDIAN => {
                let low = bytes()[..self.stored_width as usize].iter().rev();
                return out.iter_mut().zip(low).for_each(|(out, &byte)| *out = byte);
            }
            ToPhysical::DAY_TIME_AS_INTERVAL => u128::from(number()) << 32,
            ToPhysical::MONTH_DAY_NANO_AS_INTERVAL => {
                let milliseconds = little_endian(&bytes()[8..]) as i64 / 1_000_000;
                u128::from(number()) | (milliseconds as u128) << 64
            }
            _ => number().into(),
        };
        out.copy_from_slice(&stored.to_le_bytes()[..out.len()]);
    }
}
