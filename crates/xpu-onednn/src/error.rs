//! The crate's one error type.

use std::fmt;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A descriptor, memory, tag or setting is wrong. Nothing ran.
    InvalidInput,
    /// The request is valid, but this engine cannot serve it.
    Unsupported,
    /// The runtime or the driver failed: see [`Error::runtime`].
    Runtime,
}

/// What was attempted, and why it failed.
///
/// ```
/// use xpu_onednn::{DataType, ErrorKind, MemoryDesc};
///
/// let error = MemoryDesc::new([2, 3], DataType::F32, "nchw").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidInput);
/// ```
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Cause>);

#[derive(Clone, Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unsupported(String),
    #[error(transparent)]
    Runtime(xpu_core::Error),
}

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self(Box::new(Cause::Invalid(message.into())))
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self(Box::new(Cause::Unsupported(message.into())))
    }

    /// Puts `attempt: ` before the message. An error from `xpu-core` is left alone, since it
    /// already names the call that failed.
    pub(crate) fn context(mut self, attempt: impl fmt::Display) -> Self {
        if let Cause::Invalid(message) | Cause::Unsupported(message) = &mut *self.0 {
            *message = format!("{attempt}: {message}");
        }
        self
    }

    /// Whether the driver's compiler refused a program.
    pub(crate) fn is_of_a_build(&self) -> bool {
        self.runtime()
            .is_some_and(|error| error.kind() == xpu_core::ErrorKind::Build)
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        match *self.0 {
            Cause::Invalid(_) => ErrorKind::InvalidInput,
            Cause::Unsupported(_) => ErrorKind::Unsupported,
            Cause::Runtime(_) => ErrorKind::Runtime,
        }
    }

    /// The runtime's error, with the driver's status and the build log.
    pub fn runtime(&self) -> Option<&xpu_core::Error> {
        match &*self.0 {
            Cause::Runtime(error) => Some(error),
            Cause::Invalid(_) | Cause::Unsupported(_) => None,
        }
    }
}

impl From<xpu_core::Error> for Error {
    fn from(error: xpu_core::Error) -> Self {
        Self(Box::new(Cause::Runtime(error)))
    }
}

impl<T> From<xpu_core::CastError<T>> for Error {
    fn from(failed: xpu_core::CastError<T>) -> Self {
        xpu_core::Error::from(failed).into()
    }
}

impl<T> From<xpu_core::TransferError<T>> for Error {
    fn from(failed: xpu_core::TransferError<T>) -> Self {
        xpu_core::Error::from(failed).into()
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Returns an `InvalidInput` error with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Error::invalid(format!($($message)+)).into());
        }
    };
}
pub(crate) use ensure;
