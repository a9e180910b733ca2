//! Hard limits, and reservations against them.

use gpushuffle::memory::{Budget, Reservation};

use super::{TIERS, gsh_tier, limit_from_c, limit_to_c};
use crate::boundary::{
    Handle, Poisonable, SizedOut, call_into, call_on_into, free, handle, sized_struct,
};
use crate::error::{gsh_error, gsh_status};

/// A count of reserved bytes, with a hard limit. Thread-safe.
pub struct gsh_budget(Poisonable<Budget>);
handle!(gsh_budget, Budget, "budget");

/// Bytes that stay reserved until this is freed. Any thread may free it.
pub struct gsh_reservation(Poisonable<Reservation>);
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

/// Makes a budget. `tier` is only named in its errors. With `GSH_NO_LIMIT` it only counts.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_budget_new(
    tier: gsh_tier,
    limit: usize,
    out: Option<&mut *mut gsh_budget>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_into(out, error, || {
        Ok(gsh_budget::new(Budget::new(TIERS.value_of(tier)?, limit_from_c(limit))))
    })
}

/// Reserves bytes, or fails with `GSH_OUT_OF_MEMORY`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_budget_reserve(
    budget: Option<&gsh_budget>,
    bytes: usize,
    out: Option<&mut *mut gsh_reservation>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(budget, out, error, |budget| Ok(gsh_reservation::new(budget.reserve(bytes)?)))
}

/// The budget's limit, and its current and peak use.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_budget_get_info(
    budget: Option<&gsh_budget>,
    out: SizedOut<gsh_budget_info>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(budget, out, error, |budget| {
        let limit = limit_to_c(budget.limit());
        Ok(gsh_budget_info { struct_size: 0, limit, used: budget.used(), peak: budget.peak() })
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_budget_free(budget: Option<Box<gsh_budget>>) {
    free(budget);
}

/// Frees the handle, and returns its bytes to the budget.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_reservation_free(reservation: Option<Box<gsh_reservation>>) {
    free(reservation);
}
