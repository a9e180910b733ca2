//! SIGINT, SIGTERM and SIGHUP, which stop a job so that it can remove its files.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use gpushuffle::Communicator;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

static RECEIVED: AtomicI32 = AtomicI32::new(0);

/// Notes those signals from now on. One that is ignored, as SIGHUP is under nohup, stays so.
pub fn catch() {
    extern "C" fn note(signal: libc::c_int) {
        RECEIVED.store(signal, Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores a number.
        unsafe {
            let before = libc::signal(signal, note as *const () as libc::sighandler_t);
            if before == libc::SIG_IGN && signal == libc::SIGHUP {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

pub fn was_interrupted() -> bool {
    RECEIVED.load(Relaxed) != 0
}

/// Runs a job that a signal fails, by leaving its ranks. If it does fail, the process then dies of
/// that signal, as a shell's loop needs to see.
pub fn interruptible<T, E>(
    ranks: &Communicator,
    job: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    struct Ending<'a>(&'a AtomicBool, thread::Thread);
    impl Drop for Ending<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
            self.1.unpark();
        }
    }
    let has_ended = AtomicBool::new(false);
    let watch = || {
        while !has_ended.load(Relaxed) {
            if was_interrupted() {
                return ranks.leave();
            }
            thread::park_timeout(POLL_INTERVAL);
        }
    };
    let outcome = thread::scope(|scope| {
        // Without the thread, a signal ends the process at once.
        let watcher = thread::Builder::new().spawn_scoped(scope, watch).inspect(|_| catch());
        let _ending = watcher.map(|own| Ending(&has_ended, own.thread().clone()));
        job()
    });
    if outcome.is_err() && was_interrupted() {
        // SAFETY: these only restore the default action and send the signal.
        unsafe {
            libc::signal(RECEIVED.load(Relaxed), libc::SIG_DFL);
            libc::raise(RECEIVED.load(Relaxed));
        }
    }
    outcome
}
