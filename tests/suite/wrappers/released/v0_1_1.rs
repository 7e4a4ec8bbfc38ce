//! Release 0.1.1's wrapper, against the compiled graph. Other suites check each routine's values.

#[path = "../../../released/0.1.1/wrapper/graph.rs"]
mod source;

use anyhow::ensure;
use xpu_codegen::Inputs;
use xpu_core::{AsView, Device};
use xpu_tests::{Case, Result, cases};
use xpu_wrapper_tests::{regenerated_0_1_1 as regenerated, stored_0_1_1 as stored};

use super::Release;
use crate::assert_close;
use crate::graphs::wave;

pub(super) const RELEASE: Release = Release {
    version: "0.1.1",
    graph: source::graph,
};
const ROWS: usize = 3;

pub(super) fn cases() -> Vec<Case> {
    cases![
        both_wrappers_match_the_compiled_graph
            .costly()
            .slow_to_simulate(),
        integer_constants_keep_their_layout,
    ]
}

fn both_wrappers_match_the_compiled_graph(device: &Device) -> Result<()> {
    let stream = device.current_stream()?;
    let (x, seed) = (stream.upload(&wave(ROWS * 32, 9))?, stream.upload(&[5i64])?);
    // The window leaves out the first two of seven keys, and the pages are not in order.
    let (length, pages) = (stream.upload(&[7])?, stream.upload(&[2, 0])?);
    let (bytes, words) = (stream.upload(&[-2i8; 4])?, stream.upload(&[3u32; 4])?);
    let inputs = Inputs::new()
        .symbol("rows", ROWS)
        .tensor("x", &x)
        .tensor("seed", &seed)
        .tensor("length", &length)
        .tensor("pages", &pages)
        .tensor("bytes", &bytes)
        .tensor("words", &words);
    let mut compiled = source::graph().compile(device)?.run(&stream, &inputs)?;
    let mut expected = Vec::new();
    for name in ["sampled", "upsampled", "states", "attended"] {
        let values = stream.download(&compiled.take::<f32>(name)?)?;
        ensure!(values.iter().any(|value| value.abs() > 0.1), "{name}");
        expected.push(values);
    }

    // One caller serves both wrappers, so that a change to the generated interface cannot compile.
    macro_rules! check {
        ($wrapper:ident) => {
            assert_eq!($wrapper::FORMAT_VERSION, 1);
            let inputs = $wrapper::Inputs {
                x: x.as_view(),
                seed: seed.as_view(),
                length: length.as_view(),
                pages: pages.as_view(),
                bytes: bytes.as_view(),
                words: words.as_view(),
                rows: ROWS,
            };
            let got: $wrapper::Outputs = $wrapper::Model::new(device)?.run(&stream, inputs)?;
            let floats = [got.sampled, got.upsampled, got.states, got.attended];
            for (actual, expected) in floats.iter().zip(&expected) {
                assert_close(&stream.download(actual)?, expected, 1e-5);
            }
            let halved = source::BYTE_OFFSETS.map(|offset| (offset - 2) >> 1);
            assert_eq!(stream.download(&got.bytes)?, halved);
            let halved = source::WORD_OFFSETS.map(|offset| offset.wrapping_add(3) >> 1);
            assert_eq!(stream.download(&got.words)?, halved);
        };
    }
    check!(stored);
    check!(regenerated);
    Ok(())
}

fn integer_constants_keep_their_layout(_: &Device) -> Result<()> {
    let bytes = source::BYTE_OFFSETS.map(i8::to_le_bytes).concat();
    let words = source::WORD_OFFSETS.map(u32::to_le_bytes).concat();
    for constants in RELEASE.constants()? {
        for wanted in [&bytes, &words] {
            ensure!(
                constants.windows(wanted.len()).any(|own| own == wanted),
                "the constants lack {wanted:?}"
            );
        }
    }
    Ok(())
}
