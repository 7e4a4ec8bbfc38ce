//! Finds a model on this machine, or on the Hugging Face Hub.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use model_files::{download, download_if_present};

use crate::checkpoint::transformers::{self, INDEX, SINGLE_FILE};

/// A model that is small enough for any device.
pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// `model` if that is a folder or a file. Otherwise it is a name on the hub, as in `owner/name`, and
/// this downloads what the usual cache lacks of it.
///
/// # Errors
/// If it is neither, cannot be downloaded, or has settings that are not supported.
pub fn find_model(model: &Path) -> Result<PathBuf> {
    if model.exists() {
        return Ok(model.to_owned());
    }
    let name = model.to_string_lossy();
    ensure!(
        is_hub_name(&name),
        "there is no folder or file {name}, and a model on the hub is named as {DEFAULT_MODEL} is"
    );
    let cached = download(&name, &["config.json"])?;
    let result = download_the_rest(&name, &cached);
    // If the model has had a commit since its settings were cached, the rest went to another folder.
    let latest = download(&name, &["config.json"])?;
    if latest == cached {
        result?;
    } else {
        download_the_rest(&name, &latest)?;
    }
    Ok(latest)
}

/// Adds to the `folder` that has the model's settings.
fn download_the_rest(name: &str, folder: &Path) -> Result<()> {
    // A model that cannot run is refused before its weights are downloaded.
    transformers::config(folder)?;
    download(name, &["tokenizer.json", "tokenizer_config.json"])?;
    for file in ["generation_config.json", "chat_template.jinja"] {
        download_if_present(name, folder, file)?;
    }
    if !folder.join(SINGLE_FILE).exists() {
        download_if_present(name, folder, INDEX)?;
    }
    for file in transformers::weight_files(folder)? {
        download(name, &[&file])?;
    }
    Ok(())
}

fn is_hub_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && (part.chars()).all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let parts = name.split_once('/');
    !name.ends_with(".gguf") && parts.is_some_and(|(owner, name)| is_part(owner) && is_part(name))
}
