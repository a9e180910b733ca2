//! Hard limits, and reservations against them.

use gpushuffle::memory::{Budget, Reservation};

use super::{TIERS, gsh_tier, limit_from_c, limit_to_c};
use crate::boundary::{Guarded, Handle, fill_from, free, handle, make, make_from, sized_struct};
use crate::error::{gsh_error, gsh_status};

/// A count of bytes that never passes its limit. Any threads may use it at once.
pub struct gsh_budget(Guarded<Budget>);
handle!(gsh_budget, Budget, "budget");

/// Bytes set aside until this is freed, which any thread may do.
pub struct gsh_reservation(Guarded<Reservation>);
handle!(gsh_reservation, Reservation, "reservation");

/// The state of a budget.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_budget_info {
    /// The size of this struct.
    pub struct_size: usize,
    /// The most bytes that can be reserved at once, or `GSH_NO_LIMIT`.
    pub limit: usize,
    /// The bytes reserved now.
    pub used: usize,
    /// The most bytes that were ever reserved at once.
    pub peak: usize,
}
sized_struct!(gsh_budget_info, first_size = 32);

/// A budget whose errors name `tier`. With `GSH_NO_LIMIT` it only counts.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_budget_new(
    tier: gsh_tier,
    limit: usize,
    out: Option<&mut *mut gsh_budget>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make(out, error, || {
        Ok(gsh_budget::new(Budget::new(TIERS.value_of(tier)?, limit_from_c(limit))))
    })
}

/// Sets bytes aside, or fails with `GSH_OUT_OF_MEMORY`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_budget_reserve(
    budget: Option<&gsh_budget>,
    bytes: usize,
    out: Option<&mut *mut gsh_reservation>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(budget, out, error, |budget| Ok(gsh_reservation::new(budget.reserve(bytes)?)))
}

/// The limit, and what is and has been reserved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_budget_get_info(
    budget: Option<&gsh_budget>,
    out: *mut gsh_budget_info,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    let describe = |budget: &Budget| {
        let limit = limit_to_c(budget.limit());
        Ok(gsh_budget_info { struct_size: 0, limit, used: budget.used(), peak: budget.peak() })
    };
    // SAFETY: the header's contract.
    unsafe { fill_from(budget, out, error, describe) }
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_budget_free(budget: Option<Box<gsh_budget>>) {
    free(budget);
}

/// Gives the bytes back.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_reservation_free(reservation: Option<Box<gsh_reservation>>) {
    free(reservation);
}
