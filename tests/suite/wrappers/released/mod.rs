//! The wrapper that each release generated, and the one that today's code makes of the same graph.
//!
//! A wrapper holds its own kernels and constants, so the stored one shows only that today's runtime
//! and primitives still serve it. The comparisons show that the generator still writes its format.

mod v0_1_0;
mod v0_1_1;

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, anyhow, ensure};
use rspirv::spirv::Op;
use xpu_codegen::{Artifacts, Graph, Wrapper};
use xpu_core::Device;
use xpu_tests::{Case, Result, cases};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../released");
const RELEASES: [Release; 2] = [v0_1_0::RELEASE, v0_1_1::RELEASE];

pub(crate) fn cases() -> Vec<Case> {
    let mut cases = cases![
        sources_keep_their_names_and_first_line,
        kernels_keep_their_calling_convention,
    ];
    cases.extend(v0_1_0::cases());
    cases.extend(v0_1_1::cases());
    cases
}

struct Release {
    version: &'static str,
    graph: fn() -> Graph,
}

type Files = BTreeMap<String, Vec<u8>>;

impl Release {
    fn regenerate(&self) -> Result<Artifacts> {
        Ok(Wrapper::new("model").rust(&(self.graph)())?)
    }

    /// The stored files, and today's.
    fn both_versions(&self) -> Result<[Files; 2]> {
        let mut stored = Files::new();
        for entry in fs::read_dir(format!("{FOLDER}/{}/wrapper", self.version))? {
            let entry = entry?;
            let name = entry.file_name().display().to_string();
            stored.insert(name, fs::read(entry.path())?);
        }
        stored.remove("graph.rs");
        let artifacts = self.regenerate()?;
        let owned = |(name, contents): (&str, &[u8])| (name.to_owned(), contents.to_vec());
        Ok([stored, artifacts.files().map(owned).collect()])
    }

    /// What follows the first line of the stored constants file, and of today's.
    fn constants(&self) -> Result<Vec<Vec<u8>>> {
        let rest = |files: &Files| {
            let rest = files["model.constants"].strip_prefix(b"xpu constants 1\n");
            Ok(rest
                .context("the constants have another first line")?
                .to_vec())
        };
        self.both_versions()?.iter().map(rest).collect()
    }
}

fn sources_keep_their_names_and_first_line(_: &Device) -> Result<()> {
    for release in RELEASES {
        let [stored, today] = release.both_versions()?;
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
        release.regenerate()?.write(&folder)?;
    }
    Ok(())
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
    let versions: Result<Vec<_>> = RELEASES.iter().map(Release::both_versions).collect();
    for files in versions?.iter().flatten() {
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
