//! Finds sibling modules that depend on each other in a circle, at any depth.
//!
//! A module stands for everything inside it, and a re-exported name counts where it is defined,
//! unless a glob re-exports it. A parent and its child may use each other. Code under
//! `#[cfg(test)]` is left out.

mod reader;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use anyhow::Result;

use self::reader::{Name, Outline, join};

/// Describes the cycles in the crate whose root file is `root`.
pub(super) fn find(root: &Path) -> Result<Vec<String>> {
    let outline = reader::read(root)?;
    let mut edges = BTreeMap::<Name, BTreeSet<Name>>::new();
    for (from, path) in &outline.mentions {
        let to = resolve(&outline, from, path, outline.imports.len());
        // The edge joins the siblings where the two names part: `p::a::x` using `p::b::y` gives
        // `p::a -> p::b`.
        if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) {
            edges
                .entry(from[..=fork].to_vec())
                .or_default()
                .insert(to[..=fork].to_vec());
        }
    }
    let cycles = edges
        .keys()
        .filter_map(|start| shortest_cycle(&edges, start));
    Ok(cycles
        .map(|cycle| format!("module cycle in {}: {cycle}", root.display()))
        .collect())
}

/// Looks only at modules that sort after `start`, so that each cycle is told once.
fn shortest_cycle(edges: &BTreeMap<Name, BTreeSet<Name>>, start: &Name) -> Option<String> {
    let mut seen = BTreeSet::new();
    let mut trails = VecDeque::from([(start, start.join("::"))]);
    while let Some((module, trail)) = trails.pop_front() {
        for next in edges.get(module).into_iter().flatten() {
            let trail = format!("{trail} -> {}", next.join("::"));
            if next == start {
                return Some(trail);
            } else if next > start && seen.insert(next) {
                trails.push_back((next, trail));
            }
        }
    }
    None
}

/// The module that defines what `path` names in `module`. Other crates resolve to `module`.
/// `hops_left` ends a chain of imports that leads back to itself.
fn resolve(outline: &Outline, module: &[String], path: &[String], hops_left: usize) -> Name {
    let mut here = module.to_vec();
    for (index, segment) in path.iter().enumerate() {
        let child = join(&here, segment);
        match (segment.as_str(), outline.imports.get(&child)) {
            ("crate", _) => here.clear(),
            ("super", _) => drop(here.pop()),
            ("self", _) => {}
            _ if outline.modules.contains(&child) => here = child,
            // In `use anyhow::anyhow`, the first segment is a crate and not the imported name.
            (_, Some(import)) if hops_left > 0 && import.first() != Some(segment) => {
                let expanded = [import, &path[index + 1..]].concat();
                return resolve(outline, &here, &expanded, hops_left - 1);
            }
            _ => break,
        }
    }
    here
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The cycles of a crate made of these files, with `lib.rs` as its root.
    fn cycles_in(files: &[(&str, &str)]) -> Result<Vec<String>> {
        let folder = tempfile::tempdir()?;
        for (name, source) in files {
            let file = folder.path().join(name);
            fs::create_dir_all(file.with_file_name(""))?;
            fs::write(file, source)?;
        }
        let found = find(&folder.path().join("lib.rs"))?;
        let trail = |line: &String| line.rsplit_once(": ").unwrap().1.to_owned();
        Ok(found.iter().map(trail).collect())
    }

    /// The cycles when `b` uses `a`, and `a` holds `source`.
    fn cycles_with_a(source: &str) -> Vec<String> {
        let root = "mod a; mod b; struct Root; pub use b::{inner::B as Renamed};";
        let b = "mod inner { fn f() { crate::a::f() } }";
        cycles_in(&[("lib.rs", root), ("a.rs", source), ("b.rs", b)]).unwrap()
    }

    #[test]
    fn every_way_to_name_a_sibling_closes_a_cycle() {
        for source in [
            "use crate::b;",
            "use super::b::*;",
            "use crate::{Root, b::{self as other}};",
            "use crate::Renamed;",
            "fn f() { use crate::b::B; }",
            "fn f() { super::b::f::<u8>() }",
            "fn f(_: Vec<crate::b::B>) {}",
            "fn f() { let crate::b::B { .. } = x; }",
            "fn f() { <u8 as crate::b::Trait>::f() }",
            "impl crate::b::Trait for u8 {}",
            "mod deeper { const X: u8 = super::super::b::X; }",
            "fn f() { crate::b::call!() }",
            "fn f() { assert!(g([crate::b::f::<u8>()])) }",
            "table! { not rust => super::b::X; }",
            "items! { use crate::{Root, b::B}; }",
            "items! { fn without_a_body(_: crate::b::B); }",
            "items! { struct S { x: [u8; 1 stray crate::b::X] } }",
            "macro_rules! m { ($($x:expr),*) => { $($crate::b::f($x);)* } }",
            "macro_rules! m { ($x:ident) => { use $crate::{b::$x}; } }",
            "#[command(default = crate::b::X)] struct S;",
            "#[cfg(not(test))] use crate::b;",
            "#[cfg(test)] fn f() {} fn g() { crate::b::f() }",
            "struct S { #[cfg(test)] x: u8, y: crate::b::B }",
            "fn f() { #[cfg(test)] g(); crate::b::f() }",
        ] {
            assert_eq!(cycles_with_a(source), ["a -> b -> a"], "{source}");
        }
    }

    #[test]
    fn tests_comments_parents_and_other_crates_make_no_cycle() {
        for source in [
            "use crate::Root;",
            "use std::b; fn f() { b::f() }",
            "/// [`crate::b`]\nconst S: &str = \"crate::b\";",
            "#[cfg(test)] mod tests { use crate::b; }",
            "#[cfg(test)] use crate::b;",
            "#![cfg(test)] use crate::b;",
            "impl S { #[cfg(test)] fn f() { assert!(crate::b::X) } }",
            "struct S { #[cfg(test)] x: crate::b::B }",
            "items! { #[cfg(test)] use crate::b; }",
        ] {
            assert_eq!(cycles_with_a(source), [""; 0], "{source}");
        }
    }

    #[test]
    fn cycles_are_found_at_every_depth_of_folders() {
        let cycles = |tile: &str| {
            cycles_in(&[
                (
                    "lib.rs",
                    "mod kernels; mod primitives; use kernels::gemm as g;",
                ),
                ("primitives/mod.rs", "mod matmul; pub use matmul::Matmul;"),
                ("primitives/matmul.rs", "use crate::kernels::gemm::Tile;"),
                ("kernels.rs", "mod gemm; #[path = \"other.rs\"] mod rows;"),
                ("other.rs", "use super::gemm::Tile;"),
                (
                    "kernels/gemm/mod.rs",
                    "mod load; mod tile; pub use tile::Tile;",
                ),
                ("kernels/gemm/load.rs", "use super::Tile;"),
                ("kernels/gemm/tile.rs", tile),
            ])
            .unwrap()
        };
        assert_eq!(cycles(""), [""; 0]);
        assert_eq!(
            cycles("use crate::primitives::Matmul;"),
            ["kernels -> primitives -> kernels"]
        );
        assert_eq!(
            cycles("use crate::kernels; type T = kernels::rows::Row;"),
            ["kernels::gemm -> kernels::rows -> kernels::gemm"]
        );
        assert_eq!(
            cycles("use crate::g::load::Loader;"),
            ["kernels::gemm::load -> kernels::gemm::tile -> kernels::gemm::load"]
        );
    }

    #[test]
    fn a_longer_cycle_is_told_once() {
        let source = "mod c { use crate::a; } mod a { use crate::b; } mod b { use crate::c; }";
        assert_eq!(
            cycles_in(&[("lib.rs", source)]).unwrap(),
            ["a -> b -> c -> a"]
        );
    }

    #[test]
    fn a_file_that_does_not_parse_is_named() {
        let error = cycles_in(&[("lib.rs", "mod broken;"), ("broken.rs", "fn")]).unwrap_err();
        assert!(error.to_string().ends_with("broken.rs"), "{error}");
    }
}
