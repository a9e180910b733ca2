//! Reduces a hash to a partition id, by taking its remainder.

/// Takes remainders with a multiplication, which unlike a division vectorises.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Modulus {
    divisor: u32,
    reciprocal: u32,
}

impl Modulus {
    pub(crate) fn new(divisor: u32) -> Self {
        let reciprocal = u32::try_from((1 << 32) / u64::from(divisor)).unwrap_or(u32::MAX);
        Modulus { divisor, reciprocal }
    }

    #[inline(always)]
    pub(crate) fn remainder(self, value: u32) -> u32 {
        // The quotient is right or one too small.
        let quotient = ((u64::from(value) * u64::from(self.reciprocal)) >> 32) as u32;
        let remainder = value - quotient * self.divisor;
        remainder.min(remainder.wrapping_sub(self.divisor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remainders_equal_the_division() {
        let mut rng = fastrand::Rng::with_seed(1);
        let random: Vec<u32> = (0..200).map(|_| rng.u32(1..=1 << 20)).collect();
        for divisor in [1, 2, 3, 7, 100_003, (1 << 20) - 1, 1 << 20].into_iter().chain(random) {
            let top = u32::MAX / divisor * divisor;
            let edges = [0, 1, divisor - 1, divisor, top - 1, top, u32::MAX];
            for value in edges.into_iter().chain((0..200).map(|_| rng.u32(..))) {
                assert_eq!(Modulus::new(divisor).remainder(value), value % divisor);
            }
        }
    }
}
