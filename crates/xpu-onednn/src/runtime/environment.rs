//! Settings from environment variables.

use std::fmt;
use std::io::Write;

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
