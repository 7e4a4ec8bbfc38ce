//! Fetches a model from the Hugging Face Hub into its usual cache.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use hf_hub::{
    Cache, Repo,
    api::sync::{ApiBuilder, ApiError},
};

/// The folder with a model's `files`, downloading those that the cache lacks.
///
/// `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_TOKEN` and `HF_HUB_OFFLINE` are honoured.
///
/// # Errors
/// If a file is not in the cache and cannot be downloaded.
pub fn download(model: &str, files: &[&str]) -> Result<PathBuf> {
    let cache = cache();
    let mut path = PathBuf::new();
    for file in files {
        path = match cache.model(model.into()).get(file) {
            Some(path) => path,
            None => fetch(&cache, model, file).with_context(|| {
                format!("cannot download {file} of {model}; --model DIR reads a local copy")
            })?,
        };
    }
    path.pop();
    Ok(path)
}

/// Adds a file that only some models have to the `folder` that [`download`] gave, and says whether
/// this one has it. The cache remembers a missing file, so the hub is asked once.
///
/// # Errors
/// If the hub cannot be asked, unless `HF_HUB_OFFLINE` is set.
pub fn download_if_present(model: &str, folder: &Path, file: &str) -> Result<bool> {
    let cache = cache();
    // Python's client leaves the same mark.
    let mark = (cache.path())
        .join(Repo::model(model.into()).folder_name())
        .join(".no_exist")
        .join(folder.file_name().unwrap_or_default());
    if folder.join(file).exists() || mark.join(file).exists() || is_offline() {
        return Ok(folder.join(file).exists());
    }
    match download(model, &[file]) {
        Err(error) if is_not_found(&error) => {
            // A cache that is read-only costs this question again, and no more.
            let _ = fs::create_dir_all(&mark).and_then(|()| fs::write(mark.join(file), ""));
            Ok(false)
        }
        result => result.map(|_| true),
    }
}

fn is_not_found(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(ApiError::RequestError(cause)) => Some(&**cause),
        _ => error.downcast_ref(),
    };
    matches!(cause, Some(ureq::Error::Status(404, _)))
}

fn cache() -> Cache {
    env::var_os("HF_HUB_CACHE").map_or_else(Cache::from_env, |path| Cache::new(path.into()))
}

fn is_offline() -> bool {
    let offline = env::var("HF_HUB_OFFLINE").unwrap_or_default();
    ["1", "on", "true", "yes"].contains(&offline.to_lowercase().trim())
}

fn fetch(cache: &Cache, model: &str, file: &str) -> Result<PathBuf> {
    ensure!(!is_offline(), "HF_HUB_OFFLINE is set");
    eprintln!("fetching {file} of {model}");
    let api = ApiBuilder::from_env().with_cache_dir(cache.path().clone());
    let token = env::var("HF_TOKEN").ok().or_else(|| cache.token());
    let repo = api.with_token(token).build()?.model(model.into());
    match repo.download(file) {
        // hf-hub asks for one byte to learn a file's revision, which some mirrors then leave out.
        Err(ApiError::MissingHeader(_)) => fetch_whole(cache, model, &repo.url(file), file),
        result => Ok(result?),
    }
}

fn fetch_whole(cache: &Cache, model: &str, url: &str, file: &str) -> Result<PathBuf> {
    let head = ureq::head(url).call()?;
    let commit = head
        .header("x-repo-commit")
        .filter(|commit| commit.chars().all(|c| c.is_ascii_hexdigit()));
    let commit = commit.context("the server names no revision")?;
    let folder = cache
        .path()
        .join(Repo::model(model.into()).folder_name())
        .join("snapshots")
        .join(commit);
    fs::create_dir_all(&folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(&folder)?;
    io::copy(&mut ureq::get(url).call()?.into_reader(), &mut partial)?;
    partial.persist(folder.join(file))?;
    cache.model(model.into()).create_ref(commit)?;
    Ok(folder.join(file))
}
