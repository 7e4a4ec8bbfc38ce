//! Prints what a crate promises its users, one promise a line, from rustdoc's JSON.
//!
//! The lines are chosen so that a change which can break a program takes one away, while an
//! addition or a private change takes none away.

mod closed;
mod lines;
mod names;
mod spelling;
#[cfg(test)]
mod tests;

use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::Value;

fn main() -> Result<()> {
    let read = |file| Ok(serde_json::from_slice(&fs::read(file)?)?);
    let crates: Vec<Value> = env::args_os().skip(1).map(read).collect::<Result<_>>()?;
    println!("{}", promises(&crates)?.join("\n"));
    Ok(())
}

/// The promises of the last crate. Those before it are our crates that it depends on.
fn promises(crates: &[Value]) -> Result<Vec<String>> {
    let mut docs = crates.last().context("name rustdoc's JSON files")?.clone();
    names::make_public(&mut docs, crates);
    let closed = closed::lines(&docs);
    spelling::normalise(&mut docs);
    Ok([lines::of_items(&docs)?, closed].concat())
}
