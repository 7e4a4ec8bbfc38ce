//! Changes a small crate, and sees which changes take a line away.

use std::fs;
use std::process::Command;

use serde_json::Value;

const LOWER: &str = "
    mod hidden_away { pub struct Device; }
    pub use hidden_away::Device;";

const UPPER: &str = "
    mod sealed { pub trait Sealed {} }
    pub use lower::Device;
    pub struct Handle(u8);
    pub struct Point { pub x: u8 }
    pub struct Local(*const u8);
    pub enum Closed { One { a: u8 } }
    #[non_exhaustive] pub enum Open { First }
    pub trait Plugin { fn run(&self); fn name(&self) {} }
    pub trait Element: sealed::Sealed { fn size(&self); }
    pub struct View<'v, T>(&'v T);
    impl<'v, T> View<'v, T> { pub fn again(self) -> Self { self } }
    impl<T: Copy> View<'_, T> { pub fn get(&self) {} }
    pub fn open(device: &lower::Device) {}
    #[doc(hidden)] pub mod shared { pub enum Internal { Only } }
    #[doc(hidden)] pub fn for_tests() {}";

/// The promises of the upper crate, after `from` is replaced by `to` in both crates.
fn promises(from: &str, to: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let run = |command: &str| {
        let mut words = command.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(["--edition=2024", "--crate-type=lib"]);
        let output = command
            .env("RUSTC_BOOTSTRAP", "1")
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    };
    let document = |name: &str, source: &str| -> Value {
        let file = folder.path().join(name);
        fs::write(file.with_extension("rs"), source.replace(from, to)).unwrap();
        run(&format!(
            "rustdoc {name}.rs -L. --extern=lower -o. -Zunstable-options --output-format=json \
             --document-hidden-items"
        ));
        serde_json::from_slice(&fs::read(file.with_extension("json")).unwrap()).unwrap()
    };
    let lower = document("lower", LOWER);
    run("rustc lower.rs --emit=metadata");
    super::promises(&[lower, document("upper", UPPER)]).unwrap()
}

fn assert_each(changes: &[(&str, &str)], breaks: bool) {
    let before = promises("", "");
    for (from, to) in changes {
        assert!(LOWER.contains(from) || UPPER.contains(from), "no `{from}`");
        let after = promises(from, to);
        let gone: Vec<_> = before.iter().filter(|line| !after.contains(line)).collect();
        assert_eq!(
            !gone.is_empty(),
            breaks,
            "`{from}` to `{to}` loses {gone:?}"
        );
    }
}

#[test]
fn a_change_that_breaks_a_program_takes_a_line_away() {
    let changes = [
        ("pub fn open", "fn open"),
        ("pub fn open", "#[doc(hidden)] pub fn open"),
        ("device: &lower", "device: &mut lower"),
        ("pub use lower::Device", "pub use std::fs::File as Device"),
        ("Handle(u8)", "Handle(std::rc::Rc<u8>)"),
        ("pub x: u8", "pub x: u8, pub y: u8"),
        ("pub x: u8", "pub x: u8, y: u8"),
        ("One { a: u8 }", "One { a: u8 }, Two"),
        ("One { a: u8 }", "One { a: u8, b: u8 }"),
        (
            "fn run(&self);",
            "fn run(&self); #[doc(hidden)] fn stop(&self);",
        ),
        ("fn name(&self) {}", "fn name(&self);"),
        ("fn run(&self);", "fn run(&self); fn with<T>(&self) {}"),
        ("impl<'v, T> View", "impl<'v, T: Copy> View"),
    ];
    assert_each(&changes, true);
}

#[test]
fn an_addition_or_a_private_change_takes_none_away() {
    let changes = [
        ("hidden_away", "moved"),
        ("sealed", "private"),
        ("Handle(u8);", "Handle { id: u32 }"),
        ("Local(*const u8)", "Local(usize)"),
        ("First", "First, Second"),
        ("fn run(&self);", "fn run(&self); fn stop(&self) {}"),
        ("fn size(&self);", "fn size(&self); fn align(&self);"),
        ("pub fn open(device", "pub const fn open(renamed"),
        ("impl<'v, T> View<'v, T>", "impl<E> View<'_, E>"),
        ("-> Self", "-> View<'v, T>"),
        ("pub fn for_tests", "pub fn renamed"),
        ("Only", "Only, Another"),
    ];
    assert_each(&changes, false);
}
