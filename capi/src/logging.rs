//! Passes the library's log messages to a callback.

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::RwLock;

use crate::boundary::{Constants, UserData, call};
use crate::error::{GSH_UNAVAILABLE, c_string, gsh_error, gsh_status};

/// The severity of a log message.
pub type gsh_log_level = i32;

/// A bug in the library.
pub const GSH_LOG_ERROR: gsh_log_level = 1;
/// An exchange failed, or the library fell back to something slower than was requested.
pub const GSH_LOG_WARN: gsh_log_level = 2;
/// A context is made, or a rank joins or leaves.
pub const GSH_LOG_INFO: gsh_log_level = 3;
/// A buffer is spilled to make room.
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

/// Receives one message, which is valid until the callback returns. It should return quickly.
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
            // SAFETY: the header requires `callback` and `user_data` to be valid until they are
            // replaced, which the read lock prevents. The message is a C string that outlives the
            // call.
            unsafe { callback(user_data.get(), level, c_string(record.args()).as_ptr()) };
        }
    }

    fn flush(&self) {}
}

/// Sends the whole process's messages of `level` or more severe to `callback`. Null turns the log
/// off. The callback and `user_data` must stay valid until they are replaced. Once this returns,
/// the previous callback is not running and is never called again.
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
        // SAFETY: `UserData::new` only has a condition on `destroy`, and there is none.
        *current = (callback, Some(unsafe { UserData::new(user_data, None) }));
        log::set_max_level(filter);
        Ok(())
    })
}
