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
    // Twice, since a download may move the cache to a later commit, which has a folder of its own.
    for file in files.iter().chain(files) {
        path = match cache.model(model.into()).get(file) {
            Some(path) => path,
            None => fetch(&cache, model, file).map_err(|error| {
                let advice = match status(&error) {
                    Some(401 | 403) => {
                        "check the name, and if the model is gated or private, set HF_TOKEN to a \
                         token that may read it"
                    }
                    _ => "--model DIR reads a local copy",
                };
                error.context(format!("cannot download {file} of {model}; {advice}"))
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
        Err(error) if status(&error) == Some(404) => {
            // A cache that is read-only costs this question again, and no more.
            let _ = fs::create_dir_all(&mark).and_then(|()| fs::write(mark.join(file), ""));
            Ok(false)
        }
        result => result.map(|_| true),
    }
}

/// The HTTP status behind an error.
fn status(error: &anyhow::Error) -> Option<u16> {
    let cause = match error.downcast_ref() {
        Some(ApiError::RequestError(cause)) => Some(&**cause),
        _ => error.downcast_ref(),
    };
    match cause? {
        ureq::Error::Status(status, _) => Some(*status),
        ureq::Error::Transport(_) => None,
    }
}

fn cache() -> Cache {
    env::var_os("HF_HUB_CACHE").map_or_else(Cache::from_env, |path| Cache::new(path.into()))
}

/// The token that `hf auth login` saves is in `HF_HOME`, wherever the cache is.
fn token() -> Option<String> {
    let token = env::var("HF_TOKEN").unwrap_or_default();
    match token.trim() {
        "" => Cache::from_env().token(),
        token => Some(token.to_owned()),
    }
}

fn is_offline() -> bool {
    let offline = env::var("HF_HUB_OFFLINE").unwrap_or_default();
    ["1", "on", "true", "yes"].contains(&offline.to_lowercase().trim())
}

fn fetch(cache: &Cache, model: &str, file: &str) -> Result<PathBuf> {
    ensure!(!is_offline(), "HF_HUB_OFFLINE is set");
    eprintln!("fetching {file} of {model}");
    let api = ApiBuilder::from_env().with_cache_dir(cache.path().clone());
    let repo = api.with_token(token()).build()?.model(model.into());
    match repo.download(file) {
        // hf-hub asks for one byte to learn a file's revision, which some mirrors then leave out.
        Err(ApiError::MissingHeader(_)) => fetch_whole(cache, model, &repo.url(file), file),
        result => Ok(result?),
    }
}

fn fetch_whole(cache: &Cache, model: &str, url: &str, file: &str) -> Result<PathBuf> {
    let agent = ureq::builder().redirect_auth_headers(ureq::RedirectAuthHeaders::SameHost);
    let agent = agent.build();
    let request = |method| match token() {
        Some(token) => {
            (agent.request(method, url)).set("Authorization", &format!("Bearer {token}"))
        }
        None => agent.request(method, url),
    };
    let head = request("HEAD").call()?;
    let commit = head
        .header("x-repo-commit")
        .filter(|commit| commit.chars().all(|c| c.is_ascii_hexdigit()));
    let commit = commit.context("the server names no revision")?;
    let folder = cache
        .path()
        .join(Repo::model(model.into()).folder_name())
        .join("snapshots")
        .join(commit);
    // The file may lie in a folder of its own, as `onnx/model.onnx` does.
    let path = folder.join(file);
    fs::create_dir_all(path.parent().unwrap_or(&folder))?;
    let mut partial = tempfile::NamedTempFile::new_in(&folder)?;
    io::copy(&mut request("GET").call()?.into_reader(), &mut partial)?;
    partial.persist(&path)?;
    cache.model(model.into()).create_ref(commit)?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    #[test]
    fn a_file_in_a_folder_reaches_an_empty_cache() -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}/", listener.local_addr()?);
        thread::spawn(move || {
            let headers = "HTTP/1.1 200 -\r\nConnection: close\r\nX-Repo-Commit: ab\r\n\r\n";
            for mut client in listener.incoming().flatten() {
                let mut lines = BufReader::new(&client).lines().map_while(Result::ok);
                lines.find(String::is_empty);
                // The client of a HEAD request may hang up once it has the headers.
                let _ = write!(client, "{headers}weights");
            }
        });
        let folder = tempfile::tempdir()?;
        let cache = Cache::new(folder.path().into());
        fetch_whole(&cache, "owner/name", &url, "onnx/model.onnx")?;
        let found = cache.model("owner/name".into()).get("onnx/model.onnx");
        assert_eq!(fs::read(found.context("it is not cached")?)?, b"weights");
        Ok(())
    }
}
