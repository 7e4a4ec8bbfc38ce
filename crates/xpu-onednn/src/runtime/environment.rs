//! Settings from environment variables.

use std::fmt;
use std::io::Write;

/// The variable `name`, which is 0 or 1.
pub(crate) fn switch(name: &str) -> Option<bool> {
    setting(name, |text| match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" => Ok(true),
        "0" | "off" | "false" => Ok(false),
        _ => Err("expected 0 or 1"),
    })
}

/// Parses the variable `name`. An empty value counts as unset. So does a bad one, which is
/// reported on standard error because settings are read lazily, where no error can be returned.
pub(crate) fn setting<T, E: fmt::Display>(
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Option<T> {
    let value = std::env::var_os(name)?;
    let value = value.to_string_lossy();
    let parsed = parse(Some(value.trim()).filter(|text| !text.is_empty())?);
    parsed
        .inspect_err(|error| drop(writeln!(std::io::stderr(), "ignoring {name}: {error}")))
        .ok()
}
