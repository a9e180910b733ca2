//! Keeps panics from unwinding into C, and from printing to the calling program's stderr.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::error::{Result, gsh_error};

thread_local!(static IS_IN_CALL: Cell<bool> = const { Cell::new(false) });

pub(crate) fn catch<T>(work: impl FnOnce() -> T) -> Result<T> {
    static HOOK: Once = Once::new();
    if !std::thread::panicking() {
        HOOK.call_once(install_panic_hook);
    }
    let was_in_call = IS_IN_CALL.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_IN_CALL.set(was_in_call);
    outcome.map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        gsh_error::internal(text.or(payload.downcast_ref().copied()).unwrap_or("a panic"))
    })
}

/// Sends this library's panics to the log. Other statically linked Rust code shares the hook, so
/// its panics still go to the earlier one.
fn install_panic_hook() {
    let earlier = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let is_ours = |name: &str| name.starts_with("gpushuffle-");
        if IS_IN_CALL.get() || std::thread::current().name().is_some_and(is_ours) {
            log::error!("{info}");
        } else {
            earlier(info);
        }
    }));
}
