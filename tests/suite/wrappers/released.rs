//! The wrapper that release 0.1.0 generated, and the one that today's code makes of the same graph.
//!
//! A wrapper holds its own kernels and constants, so the stored one shows only that today's runtime
//! and primitives still serve it. The comparisons show that the generator still writes its format.

#[path = "../../released/0.1.0/wrapper/graph.rs"]
mod source;

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, anyhow, ensure};
use rspirv::spirv::Op;
use xpu_codegen::{Artifacts, Wrapper};
use xpu_core::{AsView, Device};
use xpu_tests::{Case, Result, cases};
use xpu_wrapper_tests::{regenerated, stored};

use crate::assert_close;
use crate::graphs::wave;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../released/0.1.0/wrapper");
const ROWS: usize = 5;

pub(crate) fn cases() -> Vec<Case> {
    cases![
        the_stored_wrapper_matches_the_host,
        the_regenerated_wrapper_serves_the_same_caller,
        sources_keep_their_names_and_first_line,
        kernels_keep_their_calling_convention,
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

type Files = BTreeMap<String, Vec<u8>>;

fn regenerate() -> Result<Artifacts> {
    Ok(Wrapper::new("model").rust(&source::graph())?)
}

/// The stored files, and today's.
fn both_versions() -> Result<[Files; 2]> {
    let mut stored = Files::new();
    for entry in fs::read_dir(FOLDER)? {
        let entry = entry?;
        let name = entry.file_name().display().to_string();
        stored.insert(name, fs::read(entry.path())?);
    }
    stored.remove("graph.rs");
    let artifacts = regenerate()?;
    let owned = |(name, contents): (&str, &[u8])| (name.to_owned(), contents.to_vec());
    Ok([stored, artifacts.files().map(owned).collect()])
}

fn sources_keep_their_names_and_first_line(_: &Device) -> Result<()> {
    let [stored, today] = both_versions()?;
    assert_eq!(Vec::from_iter(today.keys()), Vec::from_iter(stored.keys()));
    let folder = tempfile::tempdir()?;
    for name in ["model.rs", "model.cl", "model.general.cl"] {
        let first_line = |files: &Files| {
            let text = String::from_utf8_lossy(&files[name]);
            text.lines().next().map(str::to_owned)
        };
        assert_eq!(first_line(&today), first_line(&stored), "{name}");
        fs::write(folder.path().join(name), &stored[name])?;
    }
    // `write` refuses to replace a source that it does not recognise as generated.
    Ok(regenerate()?.write(&folder)?)
}

/// For each kernel of a SPIR-V module, a letter for each parameter: `p` for a pointer, `i` for a
/// 64-bit integer, and `?` for anything else.
fn signatures(spirv: &[u8]) -> Result<Vec<String>> {
    let module = rspirv::dr::load_bytes(spirv).map_err(|error| anyhow!("{error}"))?;
    let letter = |parameter: &rspirv::dr::Instruction| {
        let mut types = module.types_global_values.iter();
        let declared = types.find(|declared| declared.result_id == parameter.result_type);
        match declared.map(|declared| (declared.class.opcode, &declared.operands[..])) {
            Some((Op::TypePointer, _)) => 'p',
            Some((Op::TypeInt, [rspirv::dr::Operand::LiteralBit32(64), _])) => 'i',
            _ => '?',
        }
    };
    let signature = |entry: &rspirv::dr::Instruction| {
        let id = entry.operands[1].id_ref_any();
        let kernel = module.functions.iter().find(|kernel| kernel.def_id() == id);
        let parameters = &kernel.context("an entry point has no function")?.parameters;
        Ok(parameters.iter().map(letter).collect())
    };
    module.entry_points.iter().map(signature).collect()
}

/// Better fusion may change the kernels, but each takes a pointer and an offset for each buffer,
/// and then its symbols.
fn kernels_keep_their_calling_convention(_: &Device) -> Result<()> {
    for files in both_versions()? {
        for name in ["model.spv", "model.general.spv"] {
            let signatures = signatures(&files[name])?;
            ensure!(!signatures.is_empty(), "{name} has no kernel");
            for signature in signatures {
                let symbols = signature.trim_start_matches("pi");
                ensure!(
                    signature.starts_with("pi") && symbols.chars().all(|letter| letter == 'i'),
                    "a kernel of {name} takes `{signature}`"
                );
            }
        }
    }
    Ok(())
}

/// The order of the constants is the plan's, so it may change.
fn constants_keep_their_layout(_: &Device) -> Result<()> {
    let constants: [Vec<u8>; 5] =
        source::constants().map(|values| values.into_iter().flat_map(f32::to_le_bytes).collect());
    for files in both_versions()? {
        let rest = files["model.constants"].strip_prefix(b"xpu constants 1\n");
        let mut rest = rest.context("the constants have another first line")?;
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
