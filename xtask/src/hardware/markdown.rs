//! Puts text from drivers and programs into Markdown so that it stays text.
//!
//! It all goes into code, where GitHub makes no link, image, mention or HTML of it.

use std::cmp::Reverse;

const LONGEST_LINE: usize = 300;

pub(super) struct Markdown {
    /// Paths, longest first, and what to show in their place.
    hidden: Vec<(String, &'static str)>,
}

impl Markdown {
    pub(super) fn hiding(mut hidden: Vec<(String, &'static str)>) -> Self {
        hidden.retain(|(path, _)| !path.is_empty());
        hidden.sort_by_key(|(path, _)| Reverse(path.len()));
        Self { hidden }
    }

    /// Code on one line.
    pub(super) fn inline(&self, text: &str) -> String {
        let text = shortened(&self.clean(text).replace('\n', " "));
        let ticks = "`".repeat(longest_run_of_backticks(&text) + 1);
        match text.trim() {
            "" => String::new(),
            text if ticks.len() == 1 => format!("`{text}`"),
            text => format!("{ticks} {text} {ticks}"),
        }
    }

    /// The same in a table, where even in code a `|` would end the cell.
    pub(super) fn cell(&self, text: &str) -> String {
        // Parsers disagree on whether a backslash before the escape cancels it.
        let text = self.inline(text).replace("\\|", "\\ |");
        text.replace('|', "\\|")
    }

    /// A block of code with at most `most` lines of `text`: its start and its end.
    pub(super) fn block(&self, text: &str, most: usize) -> String {
        let text = self.clean(text);
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        let mut lines: Vec<_> = lines.map(shortened).collect();
        if lines.len() > most {
            let left_out = most / 2..lines.len() - most / 2;
            let note = format!("[{} more lines]", left_out.len());
            lines.splice(left_out, [note]);
        }
        let text = lines.join("\n");
        let fence = "`".repeat(longest_run_of_backticks(&text).max(2) + 1);
        format!("{fence}text\n{text}\n{fence}\n")
    }

    /// Without control characters and private paths.
    fn clean(&self, text: &str) -> String {
        let printable = |c: char| match c {
            '\n' => Some(c),
            '\t' | '\r' => Some(' '),
            _ => (!c.is_control()).then_some(c),
        };
        let mut text: String = text.chars().filter_map(printable).collect();
        for (path, name) in &self.hidden {
            text = text.replace(path, name);
        }
        without_homes(&text)
    }
}

/// Under `sudo`, or in a program that was built elsewhere, paths lie in another user's home.
fn without_homes(text: &str) -> String {
    let mut parts = text.split("/home/");
    let first = parts.next().unwrap_or_default().to_owned();
    let is_of_name = |c: char| c.is_alphanumeric() || "._-@".contains(c);
    parts.fold(first, |text, part| {
        text + "~" + part.trim_start_matches(is_of_name)
    })
}

fn shortened(line: &str) -> String {
    match line.char_indices().nth(LONGEST_LINE) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.trim_end().to_owned(),
    }
}

fn longest_run_of_backticks(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn markdown() -> Markdown {
        let hidden = [("/srv/a b", "~"), ("/srv/a b/xpu", "CHECKOUT"), ("", "~")];
        Markdown::hiding(hidden.map(|(path, name)| (path.to_owned(), name)).into())
    }

    #[test]
    fn text_cannot_leave_its_cell() {
        for (text, cell) in [
            ("<b>GPU</b> @all", "`<b>GPU</b> @all`"),
            ("a|b\r\n# c\u{1b}", "`a\\|b  # c`"),
            ("a\\|b", "`a\\ \\|b`"),
            ("`` ![x](y)`", "``` `` ![x](y)` ```"),
            (" ", ""),
        ] {
            assert_eq!(markdown().cell(text), cell);
        }
    }

    #[test]
    fn text_cannot_leave_its_block() {
        assert_eq!(
            markdown().block("```\n# a\n\nb\nc\n````", 4),
            "`````text\n```\n# a\n[1 more lines]\nc\n````\n`````\n"
        );
    }

    #[test]
    fn paths_are_hidden_before_a_line_is_cut() {
        assert_eq!(
            markdown().inline("/srv/a b/.cache /srv/a b/xpu/src /home/some.one/x"),
            "`~/.cache CHECKOUT/src ~/x`"
        );
        let padding = "é".repeat(LONGEST_LINE - 6);
        let cut = markdown().inline(&format!("{padding}/srv/a b/long/name"));
        assert_eq!(cut, format!("`{padding}~/long...`"));
    }
}
