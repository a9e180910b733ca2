//! Hands the library's log to the caller.

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::RwLock;

use crate::boundary::{Constants, UserData, call};
use crate::error::{GSH_UNAVAILABLE, c_string, gsh_error, gsh_status};

/// How much a log message matters.
pub type gsh_log_level = i32;

/// A bug in the library.
pub const GSH_LOG_ERROR: gsh_log_level = 1;
/// An exchange failed, or something slower than was asked for is used.
pub const GSH_LOG_WARN: gsh_log_level = 2;
/// A context is made, or a rank joins or leaves.
pub const GSH_LOG_INFO: gsh_log_level = 3;
/// A buffer is spilled for room.
pub const GSH_LOG_DEBUG: gsh_log_level = 4;

const LEVELS: Constants<Level> = Constants {
    type_name: "gsh_log_level",
    pairs: &[
        (GSH_LOG_ERROR, Level::Error),
        (GSH_LOG_WARN, Level::Warn),
        (GSH_LOG_INFO, Level::Info),
        (GSH_LOG_DEBUG, Level::Debug),
    ],
};

/// Gets one message, which lives until it returns. It should be quick.
pub type gsh_log_callback = Option<
    unsafe extern "C" fn(user_data: *mut c_void, level: gsh_log_level, message: *const c_char),
>;

struct Logger(RwLock<(gsh_log_callback, Option<UserData>)>);

static LOGGER: Logger = Logger(RwLock::new((None, None)));

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("gpushuffle")
    }

    fn log(&self, record: &Record) {
        if let (Some(callback), Some(user_data)) = &*self.0.read()
            && let Ok(level) = LEVELS.constant_of(record.level())
            && self.enabled(record.metadata())
        {
            // SAFETY: the header's contract, which lasts until the callback is replaced.
            unsafe { callback(user_data.get(), level, c_string(record.args()).as_ptr()) };
        }
    }

    fn flush(&self) {}
}

/// Sends the whole process's messages of `level` and graver to `callback`, or nowhere if that is
/// null. The callback that this replaces is not running, and is never called, once this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_log_set_callback(
    level: gsh_log_level,
    callback: gsh_log_callback,
    user_data: *mut c_void,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
    call(error, || {
        let filter = match callback {
            Some(_) => LEVELS.value_of(level)?.to_level_filter(),
            None => LevelFilter::Off,
        };
        if !IS_INSTALLED.get_or_init(|| log::set_logger(&LOGGER).is_ok()) {
            let message = "other Rust code in this program has set a logger, which gets the log";
            return Err(gsh_error::new(GSH_UNAVAILABLE, message));
        }
        let mut current = LOGGER.0.write();
        // SAFETY: there is nothing to destroy.
        *current = (callback, Some(unsafe { UserData::new(user_data, None) }));
        log::set_max_level(filter);
        Ok(())
    })
}
