//! Catches the panics with which third-party decoders meet damaged input, without printing them.
//!
//! The first use wraps the process's panic hook. The wrapper passes every panic on to that hook,
//! except on a thread that is inside [`catch_silently`].

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local!(static IS_SILENT: Cell<bool> = const { Cell::new(false) });

/// Returns `None` if `decode` panics.
pub(crate) fn catch_silently<T>(decode: impl FnOnce() -> T) -> Option<T> {
    static HOOK: Once = Once::new();
    // A panic that aborts is never caught, and a thread that is panicking may not change the hook.
    if cfg!(panic = "unwind") && !std::thread::panicking() {
        HOOK.call_once(|| {
            let earlier = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if !IS_SILENT.get() {
                    earlier(info)
                }
            }));
        });
    }
    with_silence(true, || panic::catch_unwind(AssertUnwindSafe(decode)).ok())
}

/// Runs `work` with this thread's panics hidden from the earlier hook, or shown to it.
///
/// If `work` unwinds, the enclosing [`catch_silently`] restores the setting.
pub(crate) fn with_silence<T>(is_silent: bool, work: impl FnOnce() -> T) -> T {
    let was_silent = IS_SILENT.replace(is_silent);
    let result = work();
    IS_SILENT.set(was_silent);
    result
}
