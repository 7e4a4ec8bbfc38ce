//! Failures, as the C API reports them.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ort::sys::{OrtErrorCode, OrtStatusPtr, stub};

use crate::{Error, ErrorKind};

pub(super) type Result<T> = std::result::Result<T, Status>;

pub(super) struct Status {
    code: OrtErrorCode,
    message: String,
}

impl Status {
    pub(super) fn failed(message: impl Into<String>) -> Self {
        Self {
            code: OrtErrorCode::ORT_FAIL,
            message: message.into(),
        }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self {
            code: OrtErrorCode::ORT_INVALID_ARGUMENT,
            message: message.into(),
        }
    }

    pub(super) fn not_implemented(what: impl Display) -> Self {
        Self {
            code: OrtErrorCode::ORT_NOT_IMPLEMENTED,
            message: format!("xpu-onnx does not implement {what}"),
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidModel => OrtErrorCode::ORT_INVALID_GRAPH,
            ErrorKind::Unsupported => OrtErrorCode::ORT_NOT_IMPLEMENTED,
            ErrorKind::InvalidInput | ErrorKind::TooLarge => OrtErrorCode::ORT_INVALID_ARGUMENT,
            ErrorKind::Runtime => OrtErrorCode::ORT_EP_FAIL,
            _ => OrtErrorCode::ORT_FAIL,
        };
        let message = error.to_string();
        Self { code, message }
    }
}

/// Does the work of one call. A panic becomes a status, since it must not unwind into the caller.
pub(super) fn report(work: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
    let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = (payload.downcast_ref::<&str>().copied())
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        let text = text.unwrap_or("no message");
        Err(Status::failed(format!("xpu-onnx panicked: {text}")))
    });
    match result {
        Ok(()) => OrtStatusPtr::default(),
        // A message may quote the model, and the stub panics on a NUL.
        Err(Status { code, message }) => stub::Error::new_sys(code, message.replace('\0', "\\0")),
    }
}
