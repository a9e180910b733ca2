//! Runs long calls without the GIL, and lets Ctrl-C end them.
//!
//! Python runs signal handlers only on its main thread, and only when that thread checks for
//! signals. So a call from the main thread runs on a new thread, while the main thread keeps
//! checking.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use gpushuffle::ErrorKind;
use pyo3::prelude::*;

use crate::error::{Error, Result};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Runs short work without the GIL. Ctrl-C takes effect only after it.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    py.detach(|| catch_panic(work))
}

/// Runs work without the GIL. If a signal handler raises an exception, this calls `cancel`, waits
/// for the work to end, and returns the exception.
pub fn cancellable<T: Send>(
    py: Python<'_>,
    cancel: impl FnOnce() + Send,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    if !is_main_thread(py)? {
        return detached(py, work);
    }
    serving(py, cancel, |_| work())
}

type Request = Box<dyn FnOnce(Python<'_>) -> PyResult<()> + Send>;

/// Lets the work of [`serving`] run code on the thread that called it.
#[derive(Clone)]
pub struct Caller(Sender<Option<Request>>);

impl Caller {
    /// After one request has raised an exception, the others are dropped and not run.
    pub fn request(&self, run: impl FnOnce(Python<'_>) -> PyResult<()> + Send + 'static) {
        _ = self.0.send(Some(Box::new(run)));
    }
}

/// As [`cancellable`], and it runs the work's requests meanwhile. It returns the exception of one that
/// fails, once the work has ended.
pub fn serving<T: Send>(
    py: Python<'_>,
    cancel: impl FnOnce() + Send,
    work: impl FnOnce(&Caller) -> Result<T> + Send,
) -> Result<T> {
    py.detach(|| {
        thread::scope(|scope| {
            let (sender, requests) = channel();
            let run = move || {
                let caller = Caller(sender);
                let outcome = catch_panic(|| work(&caller));
                _ = caller.0.send(None);
                outcome
            };
            let worker = thread_builder().spawn_scoped(scope, run).map_err(spawn_error)?;
            loop {
                match receive_checking_signals(&requests) {
                    Ok(Some(request)) => Python::attach(request)?,
                    Ok(None) => return worker.join().expect("panics in the work are caught"),
                    Err(error) => return Err(error).inspect_err(|_| cancel()),
                }
            }
        })
    })
}

/// Runs work that cannot be cancelled, but has its own timeout. If a signal handler raises an
/// exception, this returns at once and the work goes on in the background.
pub fn abandonable<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    py.detach(|| {
        let (sender, outcome) = channel();
        thread_builder().spawn(move || _ = sender.send(catch_panic(work))).map_err(spawn_error)?;
        receive_checking_signals(&outcome)?
    })
}

fn receive_checking_signals<T>(outcome: &Receiver<T>) -> Result<T> {
    loop {
        match outcome.recv_timeout(SIGNAL_INTERVAL) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Timeout) => {
                Python::try_attach(|py| py.check_signals()).transpose()?;
            }
            Err(RecvTimeoutError::Disconnected) => unreachable!("panics in the work are caught"),
        }
    }
}

pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref().copied()).unwrap_or("a panic");
        Err(Error::new(ErrorKind::Internal, format!("internal error in gpushuffle: {text}")))
    })
}

fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    let threading = py.import("threading")?;
    let main = threading.call_method0("main_thread")?.getattr("ident")?;
    main.eq(threading.call_method0("get_ident")?)
}

/// The stack is as large as a main thread's, because deeply nested types recurse.
fn thread_builder() -> thread::Builder {
    thread::Builder::new().name("gpushuffle-call".into()).stack_size(8 << 20)
}

fn spawn_error(error: std::io::Error) -> Error {
    gpushuffle::memory::Error::Thread { message: error.to_string() }.into()
}

/// `None` is no timeout.
pub fn duration(seconds: Option<f64>) -> Result<Duration> {
    match seconds {
        Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
            Err(Error::invalid(format!("a timeout cannot be {seconds} seconds")))
        }
        _ => Ok(seconds.and_then(|s| Duration::try_from_secs_f64(s).ok()).unwrap_or(Duration::MAX)),
    }
}
