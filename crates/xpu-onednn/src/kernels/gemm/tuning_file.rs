//! The stored form of tuning results: a version line, then one `class tiling` per line.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::{fs, io};

const HEADER: &str = "xpu-tuning 1";

/// The name of each class's fastest tiling.
pub(super) type Table = BTreeMap<String, String>;

/// What the file holds, which is nothing if it is missing or empty.
pub(super) fn read(path: &Path) -> io::Result<Table> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        bytes => bytes?,
    };
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.trim_start_matches('\u{feff}').lines();
    let mut lines = lines.map(str::trim).filter(|line| !line.is_empty());
    if lines.next().is_some_and(|first| first != HEADER) {
        return Err(io::Error::other(format!(
            "its first line is not {HEADER:?}"
        )));
    }
    let entries = lines.filter_map(|line| line.split_once(char::is_whitespace));
    Ok(entries
        .map(|(class, tiling)| (class.to_owned(), tiling.trim().to_owned()))
        .collect())
}

/// Adds to what the file holds now, which may be more than when it was last read. A file that
/// cannot be read is left as it is.
pub(super) fn add(path: &Path, class: &str, tiling: &str) -> io::Result<()> {
    let mut table = read(path)?;
    table.insert(class.to_owned(), tiling.to_owned());
    write(path, &table)
}

/// Replaces the file at once, so that another process never reads half of it.
fn write(path: &Path, table: &Table) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let text = table
        .iter()
        .fold(format!("{HEADER}\n"), |mut text, (class, tiling)| {
            // Writing to a `String` cannot fail.
            let _ = writeln!(text, "{class} {tiling}");
            text
        });
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(path).map(drop).map_err(io::Error::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_text(text: &[u8]) -> Table {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        read(file.path()).unwrap()
    }

    #[test]
    fn a_table_survives_the_file_and_an_editor() {
        let table = Table::from([("fma:f32".to_owned(), "fma:64x64x16".to_owned())]);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/device.txt");
        add(&path, "fma:f32", "fma:64x64x16").unwrap();
        assert_eq!(read(&path).unwrap(), table);
        assert_eq!(
            read_text(b"\xef\xbb\xbf\r\nxpu-tuning 1 \r\n\r\n fma:f32 \t fma:64x64x16\r\ncut\xff"),
            table
        );
    }

    #[test]
    fn adding_keeps_what_others_wrote() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "xpu-tuning 1\ntheirs a\n").unwrap();
        add(file.path(), "ours", "b").unwrap();
        assert_eq!(
            fs::read_to_string(&file).unwrap(),
            "xpu-tuning 1\nours b\ntheirs a\n"
        );
    }

    #[test]
    fn another_version_or_garbage_is_named_and_left_alone() {
        for text in [
            &b"xpu-tuning 2\nfma:f32 fma:64x64x16\n"[..],
            b"\xff\xfe a b",
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, text).unwrap();
            let error = add(file.path(), "a", "b").unwrap_err();
            assert!(error.to_string().contains(HEADER), "{error}");
            assert_eq!(fs::read(&file).unwrap(), text);
        }
    }
}
