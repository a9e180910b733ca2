//! Catches SIGINT, SIGTERM and SIGHUP, so that an interrupted job can remove its files.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use gpushuffle::Communicator;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

static RECEIVED: AtomicI32 = AtomicI32::new(0);

/// Records those signals from now on. If SIGHUP is ignored, as under nohup, it stays ignored.
pub fn catch() {
    extern "C" fn record(signal: libc::c_int) {
        RECEIVED.store(signal, Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: a handler must be async-signal-safe, and this one only stores to an atomic.
        unsafe {
            let before = libc::signal(signal, record as *const () as libc::sighandler_t);
            if before == libc::SIG_IGN && signal == libc::SIGHUP {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

pub fn was_interrupted() -> bool {
    RECEIVED.load(Relaxed) != 0
}

/// Runs a job, and makes it fail on a signal by leaving the communicator. Once it has failed and
/// cleaned up, the process dies of that signal, which is what stops a shell's loop.
pub fn interruptible<T, E>(
    ranks: &Communicator,
    job: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    struct StopWatcher<'a>(&'a AtomicBool, thread::Thread);
    impl Drop for StopWatcher<'_> {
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
        // If the thread cannot start, signals are not caught, so one ends the process at once.
        let watcher = thread::Builder::new().spawn_scoped(scope, watch).inspect(|_| catch());
        let _stop = watcher.map(|handle| StopWatcher(&has_ended, handle.thread().clone()));
        job()
    });
    if outcome.is_err() && was_interrupted() {
        // SAFETY: `SIG_DFL` installs no handler of ours, and `raise` takes no pointer.
        unsafe {
            libc::signal(RECEIVED.load(Relaxed), libc::SIG_DFL);
            libc::raise(RECEIVED.load(Relaxed));
        }
    }
    outcome
}
