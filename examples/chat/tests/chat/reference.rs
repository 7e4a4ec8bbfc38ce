//! What other implementations give, as `scripts/references.py` recorded it.

use serde::de::DeserializeOwned;
use serde_json::Value;
use xpu_tests::Result;

/// The entry of `reference.json` that has this name.
pub(crate) fn reference<T: DeserializeOwned>(name: &str) -> Result<T> {
    let all: Value = serde_json::from_str(include_str!("reference.json"))?;
    Ok(T::deserialize(&all[name])?)
}

#[track_caller]
pub(crate) fn assert_close(got: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert!(got.len() == expected.len() && !got.is_empty(), "{what}");
    for (index, (a, b)) in got.iter().zip(expected).enumerate() {
        assert!(
            (a - b).abs() <= tolerance,
            "{what}, at {index}: {a} is not {b}"
        );
    }
}
