//! The crate's error type.

use std::fmt;

use xpu_codegen::xpu_core;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The file is no ONNX model, or breaks the format's rules.
    InvalidModel,
    /// The model has an operator, a type or an attribute that this crate lacks.
    Unsupported,
    /// The model or a tensor is past one of the stated limits.
    TooLarge,
    /// The inputs or the options do not fit the model.
    InvalidInput,
    /// A file could not be read.
    Io,
    /// The runtime or the driver failed: see [`Error::runtime`].
    Runtime,
}

/// Why a model could not be loaded, compiled or run.
///
/// ```
/// use xpu_onnx::{ErrorKind, Model};
///
/// let error = Model::from_bytes(b"not a model").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidModel);
/// ```
#[derive(Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    runtime: Option<xpu_core::Error>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            runtime: None,
        }
    }

    /// Puts the place of the fault, such as a node, before the message.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        let message = format!("{place}: {}", self.message);
        Self { message, ..self }
    }

    /// For a fault of the model that only some inputs show.
    pub(crate) fn blame_inputs(mut self) -> Self {
        if self.kind == ErrorKind::InvalidModel {
            self.kind = ErrorKind::InvalidInput;
        }
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The runtime's error, with its own kind, the driver's status and the build log.
    pub fn runtime(&self) -> Option<&xpu_core::Error> {
        self.runtime.as_ref()
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<xpu_codegen::Error> for Error {
    fn from(error: xpu_codegen::Error) -> Self {
        use xpu_codegen::ErrorKind as Theirs;
        let kind = match error.kind() {
            Theirs::InvalidGraph => ErrorKind::InvalidModel,
            Theirs::InvalidInput => ErrorKind::InvalidInput,
            Theirs::TooLarge => ErrorKind::TooLarge,
            Theirs::Unsupported => ErrorKind::Unsupported,
            Theirs::Io => ErrorKind::Io,
            _ => ErrorKind::Runtime,
        };
        Self {
            runtime: error.runtime().cloned(),
            ..Self::new(kind, error.message())
        }
    }
}

impl From<xpu_core::Error> for Error {
    fn from(error: xpu_core::Error) -> Self {
        xpu_codegen::Error::from(error).into()
    }
}

/// A name from a file, quoted for a message. A very long one loses its end.
pub(crate) fn quoted(name: &str) -> String {
    const MAX_SHOWN: usize = 120;
    match name.char_indices().nth(MAX_SHOWN) {
        Some((end, _)) => format!("{:?}...", &name[..end]),
        None => format!("{name:?}"),
    }
}

/// Makes an [`Error`] of a kind, with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an error unless the condition holds. Its kind is `InvalidModel`, unless one is named.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($kind, $($message)+).into());
        }
    };
    ($condition:expr, $($message:tt)+) => {
        $crate::error::ensure!($condition, InvalidModel, $($message)+)
    };
}
pub(crate) use {ensure, error};
