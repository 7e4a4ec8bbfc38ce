//! Reads environment variables.

use std::env::{self, VarError};

use crate::error::{Error, Result};

/// The variable's text without surrounding space. An empty one counts as unset.
pub(crate) fn text(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(error) => Err(Error::invalid(format!("{name}: {error}"))),
    }
}

pub(crate) fn switch(name: &str) -> Result<Option<bool>> {
    let parse = |value: String| match value.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Ok(true),
        "0" | "off" | "false" | "no" => Ok(false),
        _ => Err(Error::invalid(format!(
            "{name} is {value:?}, but must be 0 or 1"
        ))),
    };
    text(name)?.map(parse).transpose()
}

pub(crate) fn command_buffers() -> Result<Option<bool>> {
    switch("XPU_COMMAND_BUFFERS")
}

pub(crate) fn copy_engine() -> Result<Option<bool>> {
    switch("XPU_COPY_ENGINE")
}

pub(crate) fn number(name: &str) -> Result<Option<u64>> {
    let parse = |value: String| {
        value
            .parse()
            .map_err(|_| Error::invalid(format!("{name} is {value:?}, but must be a whole number")))
    };
    text(name)?.map(parse).transpose()
}
