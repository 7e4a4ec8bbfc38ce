//! The crate's error type.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An operation was given shapes, types or names that do not fit it.
    InvalidGraph,
    /// A run was given inputs or symbol values that do not fit the graph.
    InvalidInput,
    /// A graph or a tensor is past one of the stated limits.
    TooLarge,
    /// The device or the wrapper cannot do what was asked.
    Unsupported,
    /// The runtime or the driver failed: see [`Error::runtime`].
    Runtime,
    /// A file could not be written, or a [lazy constant](crate::Graph::lazy_constant) read.
    Io,
}

/// Why a graph could not be built, compiled or run.
///
/// ```
/// use xpu_codegen::{DataType, ErrorKind, Graph};
///
/// let graph = Graph::new();
/// let _ = graph.input("x", DataType::F32, [3]) + graph.input("y", DataType::F32, [2]);
/// let error = graph.check().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidGraph);
/// assert!(error.location().is_some() && error.runtime().is_none());
/// ```
#[derive(Clone, thiserror::Error)]
#[error("{message}{}", .location.map(|at| format!(" (at {at})")).unwrap_or_default())]
pub struct Error {
    kind: ErrorKind,
    message: String,
    location: Option<&'static Location<'static>>,
    runtime: Option<xpu_core::Error>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            location: None,
            runtime: None,
        }
    }

    pub(crate) fn graph(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidGraph, message)
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn too_large(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::TooLarge, message)
    }

    /// Blames an operation in the user's source.
    pub(crate) fn at(self, operation: &str, location: &'static Location<'static>) -> Self {
        let message = format!("{operation}: {}", self.message);
        Self {
            message,
            location: Some(location),
            ..self
        }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What went wrong, without the [line](Self::location). That suits a graph that is not written by
    /// hand.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The line that wrote the operation at fault, if one is.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.location
    }

    /// The runtime's error, with its own kind, the driver's status and the build log.
    pub fn runtime(&self) -> Option<&xpu_core::Error> {
        self.runtime.as_ref()
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<xpu_core::Error> for Error {
    fn from(error: xpu_core::Error) -> Self {
        let message = error.to_string();
        Self {
            runtime: Some(error),
            ..Self::new(ErrorKind::Runtime, message)
        }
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

impl From<xpu_onednn::Error> for Error {
    fn from(error: xpu_onednn::Error) -> Self {
        match (error.runtime(), error.kind()) {
            (Some(runtime), _) => runtime.clone().into(),
            (None, xpu_onednn::ErrorKind::InvalidInput) => Self::input(error.to_string()),
            (None, _) => Self::new(ErrorKind::Unsupported, error.to_string()),
        }
    }
}

/// The most characters of a user's name that a message shows.
const MAX_SHOWN_NAME: usize = 96;

/// A user's name for a message. A very long one loses its middle.
pub(crate) fn shorten(name: &str) -> Cow<'_, str> {
    let starts = || name.char_indices().map(|(start, _)| start);
    let half = MAX_SHOWN_NAME / 2;
    match (starts().nth(half), starts().nth_back(half - 1)) {
        (Some(head), Some(tail)) if head < tail => {
            format!("{}...{}", &name[..head], &name[tail..]).into()
        }
        _ => name.into(),
    }
}

/// Returns an [`ErrorKind::InvalidGraph`] error with the message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::Error::graph(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_of_the_lower_crates_keep_their_kind_and_are_told_once() {
        let runtime = xpu_core::check_spirv(&[]).unwrap_err();
        let wrapped = xpu_onednn::Error::from(runtime.clone());
        for error in [Error::from(runtime.clone()), Error::from(wrapped)] {
            assert_eq!(error.kind(), ErrorKind::Runtime);
            assert_eq!(error.runtime().map(|e| e.kind()), Some(runtime.kind()));
            assert_eq!(error.to_string(), runtime.to_string());
            assert!(std::error::Error::source(&error).is_none());
        }
        let invalid = "f0".parse::<xpu_onednn::DataType>().unwrap_err();
        assert_eq!(Error::from(invalid).kind(), ErrorKind::InvalidInput);
    }
}
