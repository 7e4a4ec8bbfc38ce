//! Keeps what users named from being read as code. Everything here comes out as printable ASCII.

use std::collections::{HashMap, HashSet};

use crate::error::{Error, Result, shorten};

const MAX_LENGTH: usize = 64;

pub(super) const RUST_KEYWORDS: &str = "abstract as async await become box break const continue crate do \
    dyn else enum extern false final fn for gen if impl in let loop macro match mod move mut override \
    priv pub ref return self static struct super trait true try type typeof unsafe unsized use virtual \
    where while yield";

pub(super) const PYTHON_KEYWORDS: &str = "False None True and as assert async await break class continue \
    def del elif else except finally for from global if import in is lambda nonlocal not or pass raise \
    return try while with yield";

pub(super) fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

/// A name that becomes part of file names or of code as it is.
pub(super) fn check(what: &str, name: &str) -> Result<()> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain && name.len() <= MAX_LENGTH {
        return Ok(());
    }
    Err(Error::graph(format!(
        "{:?} cannot name a {what}: use up to {MAX_LENGTH} ASCII letters, digits and underscores, a letter first",
        shorten(name)
    )))
}

/// Distinct lower-case identifiers that begin with a letter. A name that is one already keeps it.
pub(super) fn identifiers<'a>(
    names: impl IntoIterator<Item = &'a str>,
    keywords: &str,
) -> Vec<String> {
    let spell = |name: &str| {
        let words = name
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty());
        let mut text = words.collect::<Vec<_>>().join("_").to_ascii_lowercase();
        text.truncate(MAX_LENGTH);
        if !text.starts_with(|first: char| first.is_ascii_alphabetic()) {
            text.insert(0, 'x');
        }
        if is_among(&text, keywords) {
            text.push('_');
        }
        (text == name, text)
    };
    let spelled: Vec<_> = names.into_iter().map(spell).collect();
    let mut taken = HashSet::new();
    let kept: Vec<bool> = spelled
        .iter()
        .map(|(exact, text)| *exact && taken.insert(text.clone()))
        .collect();
    // The last number tried after each stem. Every name without ASCII letters has the stem `x`, and
    // starting again from 2 for each would take quadratic time.
    let mut numbers: HashMap<String, usize> = HashMap::new();
    let settle = |((_, text), kept): ((bool, String), bool)| {
        if kept || taken.insert(text.clone()) {
            return text;
        }
        let stem = text.trim_end_matches('_');
        let number = numbers.entry(stem.into()).or_insert(1);
        loop {
            *number += 1;
            let candidate = format!("{stem}_{number}");
            if taken.insert(candidate.clone()) {
                return candidate;
            }
        }
    };
    spelled.into_iter().zip(kept).map(settle).collect()
}

fn quoted(text: &str, escape: impl Fn(char) -> String) -> String {
    // `?` could begin a trigraph, and a backtick would end a span in a doc comment.
    let is_plain = |c: char| c == ' ' || (c.is_ascii_graphic() && !"\"\\?`".contains(c));
    let spell = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if is_plain(c) => c.into(),
        _ => escape(c),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

pub(super) fn rust_string(text: &str) -> String {
    quoted(text, |c| c.escape_unicode().to_string())
}

pub(super) fn python_string(text: &str) -> String {
    quoted(text, |c| format!("\\U{:08x}", u32::from(c)))
}

/// Octal, because a hexadecimal escape would swallow the digits after it.
pub(super) fn cpp_string(text: &str) -> String {
    quoted(text, |c| {
        c.to_string()
            .bytes()
            .map(|byte| format!("\\{byte:03o}"))
            .collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_are_valid_and_distinct_and_plain_names_stay() {
        let names = [
            "A.b", "a_b", "a_b", "fn", "Self", "", "é\n\"", "9 lives", "_x", "a_b_2",
        ];
        let expected = [
            "a_b_3", "a_b", "a_b_4", "fn_", "self_", "x", "x_2", "x9_lives", "x_3", "a_b_2",
        ];
        assert_eq!(identifiers(names, RUST_KEYWORDS), expected);
    }

    /// Users' code has these as field names, so they must not change between releases.
    #[test]
    fn a_repeated_name_gets_the_lowest_free_number() {
        let mut rng = fastrand::Rng::with_seed(0);
        let pool = [
            "é", "x", "X", "x_2", "X_3", "x.2.2", "x_7", "fn", "fn_", "fn_2",
        ];
        for _ in 0..200 {
            let names: Vec<&str> = (0..12).map(|_| rng.choice(pool).unwrap()).collect();
            let got = identifiers(names.iter().copied(), RUST_KEYWORDS);
            let alone = |name| identifiers([name], RUST_KEYWORDS).remove(0);
            for (at, &name) in names.iter().enumerate() {
                let plain = alone(name);
                let is_kept = plain == name && !names[..at].contains(&name);
                let is_taken = |text: &String| {
                    got[..at].contains(text)
                        || names.iter().any(|&own| own == text && alone(own) == own)
                };
                let numbered = (2..).map(|n| format!("{}_{n}", plain.trim_end_matches('_')));
                let mut candidates = [plain.clone()].into_iter().chain(numbered);
                let expected = candidates.find(|text| is_kept || !is_taken(text));
                assert_eq!(Some(&got[at]), expected.as_ref(), "{names:?}");
            }
        }
    }

    #[test]
    fn strings_stay_on_one_line_and_inside_their_quotes() {
        let text = "a\"\\\né?";
        assert_eq!(rust_string(text), r#""a\"\\\u{a}\u{e9}\u{3f}""#);
        assert_eq!(
            python_string(text),
            r#""a\"\\\U0000000a\U000000e9\U0000003f""#
        );
        assert_eq!(cpp_string(text), r#""a\"\\\012\303\251\077""#);
    }
}
