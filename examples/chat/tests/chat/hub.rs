//! Downloads, from a stand-in for the hub on this machine that has one gated model.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use xpu_codegen::Device;
use xpu_tests::{Case, Result, cases, output_of};

use crate::PROGRAM;
use crate::tiny::Model;

const TOKEN: &str = "made-up";

#[derive(Clone, Copy, PartialEq)]
enum Server {
    Hub,
    /// It names the commit only when it is asked for a whole file.
    Mirror,
}

impl Server {
    /// Serves the tiny Llama until the tests end, and returns its address.
    fn start(self) -> Result<String> {
        let (folder, listener) = (tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0")?);
        Model::named("llama").write_folder(folder.path())?;
        let files: Vec<(String, Vec<u8>)> = fs::read_dir(folder.path())?
            .map(|entry| {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                Ok((name, fs::read(entry.path())?))
            })
            .collect::<Result<_>>()?;
        let address = format!("http://{}", listener.local_addr()?);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // A client may hang up once it has the headers.
                let _ = self.answer(&client, &files);
            }
        });
        Ok(address)
    }

    fn answer(self, mut client: &TcpStream, files: &[(String, Vec<u8>)]) -> Result<()> {
        let lines = BufReader::new(client).lines().map_while(Result::ok);
        let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let has = |start: &str| lines.iter().any(|line| line.starts_with(start));
        let asks_for = |name| lines[0].contains(&format!("/owner/name/resolve/main/{name} "));
        let (status, name, body) = match files.iter().find(|(name, _)| asks_for(name)) {
            _ if !lines.contains(&format!("Authorization: Bearer {TOKEN}")) => (401, "", &[][..]),
            None => (404, "", &[][..]),
            Some((name, bytes)) => (200, &name[..], &bytes[..]),
        };
        let length = body.len();
        write!(client, "HTTP/1.1 {status} -\r\nConnection: close\r\n")?;
        if self == Self::Hub || !has("Range") {
            write!(client, "X-Repo-Commit: bbbb\r\n")?;
        }
        write!(
            client,
            "ETag: {name}\r\nContent-Range: bytes */{length}\r\n"
        )?;
        write!(client, "Content-Length: {length}\r\n\r\n")?;
        Ok(client.write_all(if has("HEAD") { &[] } else { body })?)
    }
}

/// Its cache is outside its `HF_HOME`.
fn chat(address: &str, folder: &Path, token: &str) -> Result<String> {
    let mut command = Command::new(PROGRAM);
    command.args("--model owner/name --raw --json --max-tokens 1 q".split(' '));
    for proxy in ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY"] {
        command.env_remove(proxy).env_remove(proxy.to_lowercase());
    }
    command
        .env("HF_ENDPOINT", address)
        .env("HF_HOME", folder.join("home"))
        .env("HF_HUB_CACHE", folder.join("cache"))
        .env("HF_TOKEN", token)
        .env_remove("HF_HUB_OFFLINE");
    output_of(&mut command)
}

fn a_gated_model_needs_a_token_that_is_set_or_saved(_: &Device) -> Result<()> {
    for server in [Server::Hub, Server::Mirror] {
        let (address, folder) = (server.start()?, tempfile::tempdir()?);
        let folder = folder.path();
        let error = chat(&address, folder, "").unwrap_err().to_string();
        assert!(error.contains("gated or private, set HF_TOKEN"), "{error}");

        chat(&address, folder, &format!(" {TOKEN}\r"))?;
        fs::remove_dir_all(folder.join("cache"))?;
        fs::create_dir(folder.join("home"))?;
        fs::write(folder.join("home/token"), TOKEN)?;
        chat(&address, folder, "")?;
    }
    Ok(())
}

fn a_download_goes_on_after_the_model_has_had_a_commit(_: &Device) -> Result<()> {
    let (address, folder) = (Server::Hub.start()?, tempfile::tempdir()?);
    let cache = folder.path().join("cache/models--owner--name");
    for part in ["refs", "snapshots/aaaa"] {
        fs::create_dir_all(cache.join(part))?;
    }
    fs::write(cache.join("refs/main"), "aaaa")?;
    let settings = Model::named("llama").config.to_string();
    fs::write(cache.join("snapshots/aaaa/config.json"), settings)?;

    chat(&address, folder.path(), TOKEN)?;
    assert!(cache.join("snapshots/bbbb/config.json").exists());
    Ok(())
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_gated_model_needs_a_token_that_is_set_or_saved
            .costly()
            .large(),
        a_download_goes_on_after_the_model_has_had_a_commit.large(),
    ]
}
