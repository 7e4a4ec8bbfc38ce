//! The chat example, on every device. Only the cases of `smol` need the network.
//!
//! `scripts/references.py` makes `reference.json`. It reads the files of the made-up models, which
//! this program writes when it is run with `--write-models FOLDER`.

mod blocks;
mod conversation;
mod engine;
mod families;
mod gguf;
mod hub;
mod mistakes;
mod reference;
mod sampling;
mod smol;
mod text;
mod tiny;
mod vocabulary;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use xpu_tests::{CountingHeap, Result};

#[global_allocator]
static ALLOCATOR: CountingHeap = CountingHeap;

const PROGRAM: &str = env!("CARGO_BIN_EXE_xpu-chat");

fn write_models(folder: &Path) -> Result<()> {
    for model in tiny::ALL.map(tiny::Model::named) {
        model.write_folder(&folder.join(model.name))?;
        model
            .gguf()
            .write(&folder.join(format!("{}.gguf", model.name)))?;
    }
    for kind in vocabulary::KINDS {
        text::model_with(kind).write(&folder.join(format!("vocabulary-{kind}.gguf")))?;
    }
    std::fs::write(folder.join("sample.txt"), vocabulary::SAMPLE)?;
    Ok(())
}

fn main() -> Result<ExitCode> {
    if let [_, flag, folder] = &env::args().collect::<Vec<_>>()[..]
        && flag == "--write-models"
    {
        return write_models(folder.as_ref()).map(|()| ExitCode::SUCCESS);
    }
    let groups = [
        blocks::cases(),
        conversation::cases(),
        engine::cases(),
        families::cases(),
        hub::cases(),
        mistakes::cases(),
        sampling::cases(),
        smol::cases(),
        text::cases(),
    ];
    Ok(xpu_tests::run(groups))
}
