//! Release 0.1.0's wrapper, against the host.

#[path = "../../../released/0.1.0/wrapper/graph.rs"]
mod source;

use anyhow::ensure;
use xpu_core::{AsView, Device};
use xpu_tests::{Case, Result, cases};
use xpu_wrapper_tests::{regenerated_0_1_0 as regenerated, stored_0_1_0 as stored};

use super::Release;
use crate::assert_close;
use crate::graphs::wave;

pub(super) const RELEASE: Release = Release {
    version: "0.1.0",
    graph: source::graph,
};
const ROWS: usize = 5;

pub(super) fn cases() -> Vec<Case> {
    cases![
        the_stored_wrapper_matches_the_host,
        the_regenerated_wrapper_serves_the_same_caller,
        constants_keep_their_layout,
    ]
}

/// Writes one caller for both wrappers, so that a change to the generated interface cannot compile.
macro_rules! caller {
    ($name:ident, $wrapper:ident) => {
        fn $name(device: &Device) -> Result<()> {
            assert_eq!($wrapper::FORMAT_VERSION, 1);
            let (model, stream) = ($wrapper::Model::new(device)?, device.current_stream()?);
            // An input that starts at element 1 is not aligned, and so gets the general kernels.
            for offset in [0, 1] {
                let (x, mask) = (wave(offset + ROWS * 8, 1), wave(ROWS, 2));
                let (x_buffer, mask_buffer) = (stream.upload(&x)?, stream.upload(&mask)?);
                let inputs = $wrapper::Inputs {
                    x: x_buffer.slice(offset..)?,
                    mask: mask_buffer.as_view(),
                    rows: ROWS,
                };
                let outputs: $wrapper::Outputs = model.run(&stream, inputs)?;

                let x = &x[offset..];
                let halves = stream.download(&outputs.normed)?;
                let widened: Vec<_> = halves.into_iter().map(f32::from).collect();
                assert_close(&widened, &normed(x), 1e-3);
                for (actual, expected) in [
                    (&outputs.hidden, hidden(x)),
                    (&outputs.attended, attended(x, &mask)),
                    (&outputs.features, features(x)),
                ] {
                    assert_close(&stream.download(actual)?, &expected, 1e-5);
                }

                let too_long = model.run(&stream, $wrapper::Inputs { rows: 1, ..inputs });
                assert!(matches!(too_long, Err($wrapper::Error::InvalidInput(_))));
            }
            Ok(())
        }
    };
}

caller!(the_stored_wrapper_matches_the_host, stored);
caller!(the_regenerated_wrapper_serves_the_same_caller, regenerated);

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn normed(x: &[f32]) -> Vec<f32> {
    let [scale, ..] = source::constants();
    let element = |at: usize| {
        let row = &x[at / 8 * 8..][..8];
        x[at] / (dot(row, row) / 8.0 + 1e-5).sqrt() * scale[at % 8].exp()
    };
    (0..x.len()).map(element).collect()
}

fn hidden(x: &[f32]) -> Vec<f32> {
    let [_, weights, bias, ..] = source::constants();
    let element = |at: usize| {
        let product = dot(&x[at / 8 * 8..][..8], &weights[at % 8 * 8..][..8]);
        (product + bias[at % 8]).tanh() * 0.5 + x[at]
    };
    (0..x.len()).map(element).collect()
}

fn attended(x: &[f32], mask: &[f32]) -> Vec<f32> {
    let queries = hidden(x);
    let element = |at: usize| {
        let (head, row, column) = (at / 4 / ROWS, at / 4 % ROWS, at % 4);
        let query = &queries[row * 8 + head * 4..][..4];
        let (mut sum, mut total) = (0.0, 0.0);
        for (key, mask) in x.chunks(8).zip(mask).take(row + 1) {
            let key = &key[head * 4..][..4];
            let weight = (dot(query, key) * 0.25 + mask).exp();
            sum += weight * key[column];
            total += weight;
        }
        sum / total
    };
    (0..x.len()).map(element).collect()
}

fn features(x: &[f32]) -> Vec<f32> {
    let [.., filters, bias] = source::constants();
    let height = ROWS.div_ceil(2);
    let element = |at: usize| {
        let (filter, row, column) = (at / 2 / height, at / 2 % height, at % 2);
        let channel = &x[filter / 2 * ROWS * 4..][..ROWS * 4];
        let term = |tap: usize| {
            let row = (row * 2 + tap / 2).checked_sub(1)?;
            Some(channel.get(row * 4 + column + tap % 2 * 2)? * filters[filter * 6 + tap])
        };
        ((0..6).filter_map(term).sum::<f32>() + bias[filter]).max(0.0)
    };
    (0..4 * height * 2).map(element).collect()
}

/// The order of the constants is the plan's, so it may change.
fn constants_keep_their_layout(_: &Device) -> Result<()> {
    let constants: [Vec<u8>; 5] =
        source::constants().map(|values| values.into_iter().flat_map(f32::to_le_bytes).collect());
    for file in RELEASE.constants()? {
        let mut rest = &file[..];
        let mut missing = constants.to_vec();
        while let Some(next) = missing.iter().position(|bytes| rest.starts_with(bytes)) {
            rest = &rest[missing.remove(next).len()..];
        }
        ensure!(
            missing.is_empty() && rest.is_empty(),
            "the file is not the graph's constants, one after the other"
        );
    }
    Ok(())
}
