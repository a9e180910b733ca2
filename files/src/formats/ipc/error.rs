//! The errors of decoding an IPC file, before its path is added to them.

/// The text of the error becomes the reason in an [`Error::Unreadable`](crate::Error::Unreadable).
pub(super) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The rows that were asked for take more bytes than the decoder may read.
#[derive(Debug, thiserror::Error)]
#[error("it has a row that is too large for the host limit")]
pub(super) struct TooLarge;

/// The reason to give for a file in which `what` is out of range or inconsistent.
pub(super) fn damaged(what: &str) -> String {
    format!("it is damaged: {what} is not valid")
}
