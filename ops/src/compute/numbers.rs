//! Arrays of u32 on the device, and their prefix sums.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use gpushuffle::memory::Buffer;

use super::Engine;
use crate::Result;
use crate::kernels::gather::Gather;
use crate::kernels::prefix::{Spread, TERMS_PER_ROUND, Term, Terms, Total};

/// Enough to fill a GPU, and few enough for each to add up those before it.
const MAX_STRETCHES: usize = 1024;

/// Mostly row numbers. Clones share them.
#[derive(Clone)]
pub(crate) struct Numbers {
    buffer: Arc<Buffer>,
    range: Range<usize>,
}

impl Numbers {
    /// They hold anything until a kernel writes them.
    pub(crate) fn new(engine: &Engine, len: usize) -> Result<Self> {
        Ok(Numbers { buffer: Arc::new(engine.context.allocate(4 * len)?), range: 0..len })
    }

    pub(crate) fn filled(engine: &Engine, len: usize, byte: u8) -> Result<Self> {
        let mut buffer = engine.context.allocate(4 * len)?;
        buffer.fill(byte)?;
        Ok(Numbers { buffer: Arc::new(buffer), range: 0..len })
    }

    /// From zero up.
    pub(crate) fn counting(engine: &Engine, len: usize) -> Result<Self> {
        Numbers::filled(engine, len, u8::MAX)?.select(engine, Term::IsMissing)
    }

    pub(crate) fn address(&self) -> usize {
        self.buffer.address() + 4 * self.range.start
    }

    pub(crate) fn len(&self) -> usize {
        self.range.len()
    }

    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.end <= self.len());
        Numbers {
            buffer: self.buffer.clone(),
            range: self.range.start + range.start..self.range.start + range.end,
        }
    }

    pub(crate) fn copy(&self, engine: &Engine) -> Result<Self> {
        let mut buffer = engine.context.allocate(4 * self.len())?;
        buffer.copy_from(0, &self.buffer, 4 * self.range.start..4 * self.range.end)?;
        Ok(Numbers { buffer: Arc::new(buffer), range: 0..self.len() })
    }

    /// Waits for one.
    pub(crate) fn read(&self, index: usize) -> Result<u32> {
        let mut bytes = [0; 4];
        self.buffer.read(4 * (self.range.start + index), &mut bytes)?;
        Ok(u32::from_le_bytes(bytes))
    }

    pub(crate) unsafe fn gather(&self, engine: &Engine, indices: &Numbers) -> Result<Numbers> {
        let (out, from, count) =
            (Numbers::new(engine, indices.len())?, self.address(), indices.len());
        let gather = Gather {
            from,
            indices: indices.address(),
            out: out.address(),
            count,
            width: 4,
            unit: 4,
        };
        // SAFETY: the caller vouches for the indices.
        unsafe { engine.kernels.run(&gather) }.map(|()| out)
    }

    /// The indices of those for which a term is one, in order.
    pub(crate) fn select(&self, engine: &Engine, term: Term) -> Result<Numbers> {
        Prefix::new(engine, self, term)?.select(engine)
    }

    /// The indices and the values of those that are found. The device is waited for once, and that
    /// also brings the first number of `rider`.
    pub(crate) fn select_found(
        &self,
        engine: &Engine,
        rider: &Numbers,
    ) -> Result<([Numbers; 2], u32)> {
        assert!(rider.len() > 0);
        let both = [Numbers::new(engine, self.len())?, Numbers::new(engine, self.len())?];
        // SAFETY: these terms read only the values, and there is room even if all are found.
        let Prefix { terms, sums, .. } = unsafe {
            let prefix = Prefix::of(engine, self, Term::IsFound, (0, 0), rider.address())?;
            let [out, values_out] = both.each_ref().map(Numbers::address);
            engine.kernels.run(&Spread {
                terms: prefix.terms,
                sums: prefix.sums.address(),
                out,
                width: 0,
                values_out,
            })?;
            prefix
        };
        let mut all = vec![0usize; terms.stretches() + 1];
        sums.read(0, cast_slice_mut(&mut all))?;
        let (rider, count) = (all.pop().expect("it comes last") as u32, all.into_iter().sum());
        Ok((both.map(|numbers| numbers.slice(0..count)), rider))
    }
}

/// Terms whose stretches have been added up.
pub(crate) struct Prefix {
    terms: Terms,
    sums: Buffer,
    _values: Numbers,
}

impl Prefix {
    pub(crate) fn new(engine: &Engine, values: &Numbers, kind: Term) -> Result<Self> {
        assert!(kind != Term::Length);
        // SAFETY: the other terms read only the values.
        unsafe { Self::of(engine, values, kind, (0, 0), 0) }
    }

    /// The lengths of chosen lists, whose offsets must also outlive the result.
    pub(crate) unsafe fn of_lengths(
        engine: &Engine,
        chosen: &Numbers,
        offsets: usize,
        width: usize,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::of(engine, chosen, Term::Length, (offsets, width as u32), 0) }
    }

    unsafe fn of(
        engine: &Engine,
        values: &Numbers,
        kind: Term,
        (offsets, width): (usize, u32),
        rider: usize,
    ) -> Result<Self> {
        let per_stretch =
            values.len().div_ceil(MAX_STRETCHES).max(1).next_multiple_of(TERMS_PER_ROUND);
        let (count, per_stretch) = (values.len() as u32, per_stretch as u32);
        let terms = Terms { values: values.address(), offsets, count, per_stretch, width, kind };
        let sums = engine.context.allocate(8 * (terms.stretches() + 1))?;
        // SAFETY: the caller's promise, and there is a sum for each stretch.
        unsafe { engine.kernels.run(&Total { terms, sums: sums.address(), rider })? };
        Ok(Prefix { terms, sums, _values: values.clone() })
    }

    /// Waits for the sum of all.
    pub(crate) fn total(&self) -> Result<usize> {
        let mut sums = vec![0usize; self.terms.stretches()];
        self.sums.read(0, cast_slice_mut(&mut sums))?;
        Ok(sums.into_iter().sum())
    }

    /// # Safety
    /// `out` must have room for one more entry of 4 or 8 bytes than there are terms.
    pub(crate) unsafe fn write(&self, engine: &Engine, out: usize, width: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            engine.kernels.run(&Spread {
                terms: self.terms,
                sums: self.sums.address(),
                out,
                width,
                values_out: 0,
            })
        }
    }

    /// The sum before each term, and that of all.
    pub(crate) fn sums(&self, engine: &Engine) -> Result<Numbers> {
        let out = Numbers::new(engine, self.terms.count as usize + 1)?;
        // SAFETY: it has that room.
        unsafe { self.write(engine, out.address(), 4) }.map(|()| out)
    }

    pub(crate) fn select(&self, engine: &Engine) -> Result<Numbers> {
        let out = Numbers::new(engine, self.total()?)?;
        // SAFETY: with no width, an entry is written for each term that counts in the total.
        unsafe { self.write(engine, out.address(), 0) }.map(|()| out)
    }
}
