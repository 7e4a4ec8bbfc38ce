//! Rows, as JSON and as a table.

use serde::Serialize;

/// How a time becomes the figure that is shown.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    /// Floating-point operations, shown as TFLOP/s.
    Flops(f64),
    /// Bytes moved, shown as GB/s.
    Bytes(usize),
    /// A language model's tokens, shown as tokens/s.
    Tokens(usize),
    /// The time itself, in this unit per second: `Time("ms", 1e3)`.
    Time(&'static str, f64),
}

impl Work {
    pub(crate) const MILLISECONDS: Self = Self::Time("ms", 1e3);
    pub(crate) const MICROSECONDS: Self = Self::Time("µs", 1e6);

    fn unit(self) -> &'static str {
        match self {
            Self::Flops(_) => "TFLOP/s",
            Self::Bytes(_) => "GB/s",
            Self::Tokens(_) => "tokens/s",
            Self::Time(unit, _) => unit,
        }
    }

    fn figure(self, seconds: f64) -> f64 {
        match self {
            Self::Flops(flops) => flops / seconds / 1e12,
            Self::Bytes(bytes) => bytes as f64 / seconds / 1e9,
            Self::Tokens(count) => count as f64 / seconds,
            Self::Time(_, per_second) => seconds * per_second,
        }
    }
}

/// A missing peer has no figure and no ratio. A ratio above 1 means that we are faster.
#[derive(Serialize)]
pub(crate) struct Row {
    name: String,
    device: String,
    ours: f64,
    peer: Option<f64>,
    peer_name: String,
    unit: &'static str,
    ratio: Option<f64>,
}

impl Row {
    /// From the seconds that each side took.
    pub(crate) fn new(
        name: &str,
        device: &str,
        work: Work,
        ours: f64,
        peer_name: &str,
        peer: Option<f64>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            device: device.to_owned(),
            ours: work.figure(ours),
            peer: peer.map(|seconds| work.figure(seconds)),
            peer_name: peer_name.to_owned(),
            unit: work.unit(),
            ratio: peer.map(|seconds| seconds / ours),
        }
    }
}

/// To three significant digits, or to a whole number.
fn rounded(figure: f64) -> String {
    let decimals = (2.0 - figure.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{figure:.decimals$}")
}

pub(crate) fn table(rows: &[Row]) -> String {
    let width = rows.iter().map(|row| row.name.len()).fold(4, usize::max);
    let line = |[name, ours, peer, unit, ratio, peer_name]: [&str; 6]| {
        format!("{name:width$} {ours:>9} {peer:>9} {unit:8} {ratio:>7}  {peer_name}\n")
    };
    let body = rows.iter().map(|row| {
        let peer = row.peer.map_or("missing".to_owned(), rounded);
        let ratio = row
            .ratio
            .map(|ratio| format!("{ratio:.2}x"))
            .unwrap_or_default();
        line([
            &row.name,
            &rounded(row.ours),
            &peer,
            row.unit,
            &ratio,
            &row.peer_name,
        ])
    });
    line(["name", "ours", "peer", "unit", "ratio", "peer's name"]) + &body.collect::<String>()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_ratio_above_one_is_faster_in_every_unit() {
        let time = Row::new("a", "d", Work::Time("ms", 1e3), 0.5, "p", Some(1.0));
        let expected = json!({"name": "a", "device": "d", "ours": 500.0, "peer": 1000.0, "peer_name": "p", "unit": "ms", "ratio": 2.0});
        assert_eq!(json!(time), expected);
        let rate = Row::new("a", "d", Work::Bytes(1_000_000_000), 0.5, "p", Some(1.0));
        assert_eq!(
            (rate.ours, rate.peer, rate.ratio),
            (2.0, Some(1.0), Some(2.0))
        );
    }

    #[test]
    fn a_missing_peer_is_shown_as_missing() {
        let row = Row::new("a", "d", Work::Flops(1e12), 1.0, "p", None);
        assert!(json!(row)["peer"].is_null() && json!(row)["ratio"].is_null());
        assert!(table(&[row]).contains("missing"));
    }
}
