//! Turns failures into the exceptions of `gpushuffle.errors`, which follow the C library's statuses.

use std::fmt::Display;

use gpushuffle::{Rank, comm, memory, partition};
use pyo3::prelude::*;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Can be made without the interpreter.
pub enum Error {
    Own { kind: Kind, message: String, rank: Option<Rank> },
    Python(PyErr),
}

/// Each is a class's name, less `Error`.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    InvalidArgument,
    OutOfMemory,
    PeerFailed,
    Timeout,
    Cancelled,
    Io,
    Cuda,
    Nccl,
    Unavailable,
    Internal,
}

impl Error {
    pub fn new(kind: Kind, message: impl Display) -> Self {
        Self::of_rank((kind, None), message)
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(Kind::InvalidArgument, message)
    }

    fn of_rank((kind, rank): (Kind, Option<Rank>), message: impl Display) -> Self {
        Error::Own { kind, message: message.to_string(), rank }
    }
}

/// The value that `word` stands for, or an error that lists the words.
pub fn choose<T: Copy>(option: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).ok_or_else(|| {
        let words = Vec::from_iter(choices.iter().map(|choice| choice.0)).join(", ");
        Error::invalid(format!("{option} cannot be {word:?}: it is one of {words}"))
    })
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Python(error) => error,
            Error::Own { kind, message, rank } => Python::attach(|py| {
                let make = || {
                    let class =
                        py.import("gpushuffle.errors")?.getattr(format!("{kind:?}Error"))?;
                    let exception = class.call1((message,))?;
                    exception.setattr("rank", rank.map(|rank| rank.0)).map(|()| exception)
                };
                make().map_or_else(|error| error, PyErr::from_value)
            }),
        }
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Error::Python(error)
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::invalid(error)
    }
}

impl From<memory::Error> for Error {
    fn from(error: memory::Error) -> Self {
        use memory::Error::*;
        let kind = match error {
            OutOfMemory { .. } => Kind::OutOfMemory,
            Unavailable(_) | Thread { .. } => Kind::Unavailable,
            Cuda { .. } => Kind::Cuda,
            Io { .. } | CorruptSpill { .. } => Kind::Io,
            _ => Kind::InvalidArgument,
        };
        Self::new(kind, error)
    }
}

impl From<partition::Error> for Error {
    fn from(error: partition::Error) -> Self {
        match error {
            partition::Error::Memory(error) => error.into(),
            partition::Error::StreamFailed { .. } => Self::new(Kind::Io, error),
            _ => Self::invalid(error),
        }
    }
}

impl From<comm::Error> for Error {
    fn from(error: comm::Error) -> Self {
        use comm::Error::*;
        let cause = match error {
            Memory(error) => return error.into(),
            PeerOutOfMemory { rank, .. } => (Kind::OutOfMemory, Some(rank)),
            PeerFailed { rank, .. } | PeerLost { rank, .. } => (Kind::PeerFailed, Some(rank)),
            Cancelled { rank } => (Kind::Cancelled, Some(rank)),
            Transport { ref message } if message.starts_with("NCCL") => (Kind::Nccl, None),
            Transport { .. } | Join { .. } => (Kind::Io, None),
            MissingRanks { ref ranks, .. } => (Kind::Timeout, ranks.first().copied()),
            Timeout { .. } => (Kind::Timeout, None),
            _ => (Kind::InvalidArgument, None),
        };
        Self::of_rank(cause, error)
    }
}

impl From<gpushuffle::Error> for Error {
    fn from(error: gpushuffle::Error) -> Self {
        use gpushuffle::Error::*;
        let cause = match error {
            Memory(error) => return error.into(),
            Partition(error) => return error.into(),
            Comm(error) => return error.into(),
            Cancelled { rank } => (Kind::Cancelled, Some(rank)),
            ShutDown => (Kind::Cancelled, None),
            Timeout { .. } => (Kind::Timeout, None),
            NotOwned { owner, .. } => (Kind::InvalidArgument, Some(owner)),
            _ => (Kind::InvalidArgument, None),
        };
        Self::of_rank(cause, error)
    }
}

impl From<gpushuffle_ops::Error> for Error {
    fn from(error: gpushuffle_ops::Error) -> Self {
        match error {
            gpushuffle_ops::Error::Shuffle(error) => error.into(),
            _ => Self::invalid(error),
        }
    }
}

impl From<gpushuffle_files::Error> for Error {
    fn from(error: gpushuffle_files::Error) -> Self {
        use gpushuffle_files::Error::*;
        match error {
            Shuffle(error) => error.into(),
            Io { .. } | Unreadable { .. } | Unwritable { .. } | OutputInUse { .. } => {
                Self::new(Kind::Io, error)
            }
            _ => Self::invalid(error),
        }
    }
}
