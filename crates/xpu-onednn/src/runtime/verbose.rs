//! `ONEDNN_VERBOSE`: which topics are traced, and printing their lines on standard output.

use std::fmt;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::error::{Error, Result, ensure};
use crate::runtime::environment::setting;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Topics: u8 {
        const ERROR = 1;
        const EXEC = 2;
        const CREATE = 4;
        const DISPATCH = 8;
    }
}

static TOPICS: LazyLock<AtomicU8> =
    LazyLock::new(|| AtomicU8::new(setting("ONEDNN_VERBOSE", parse).map_or(0, |t| t.bits())));

fn parse(text: &str) -> Result<Topics> {
    let mut words = text
        .split(',')
        .map(str::trim)
        .filter(|word| !word.is_empty());
    words.try_fold(Topics::empty(), |topics, word| {
        Ok(match word.to_ascii_lowercase().as_str() {
            "0" | "none" => Topics::empty(),
            "1" => topics | Topics::ERROR | Topics::EXEC,
            "2" => topics | Topics::ERROR | Topics::EXEC | Topics::CREATE,
            "all" => Topics::all(),
            "error" => topics | Topics::ERROR,
            "dispatch" => topics | Topics::DISPATCH,
            "profile" => topics | Topics::CREATE | Topics::EXEC,
            "profile_create" => topics | Topics::CREATE,
            "profile_exec" => topics | Topics::EXEC,
            _ => {
                return Err(Error::invalid(format!(
                    "unknown verbose setting {word:?}: expected 0, 1, 2, none, all, error, \
                     dispatch, profile, profile_create or profile_exec"
                )));
            }
        })
    })
}

/// Overrides `ONEDNN_VERBOSE` with a level: 0 is silent, 1 prints executions and errors, and 2
/// also creations.
///
/// # Errors
/// The level is above 2. The setting stays as it was.
pub fn set_verbose(level: u32) -> Result<()> {
    ensure!(level <= 2, "verbose level {level} is not 0, 1 or 2");
    set_verbose_topics(&level.to_string())
}

/// Overrides `ONEDNN_VERBOSE` with anything that it accepts, such as `dispatch,profile_exec`.
///
/// # Errors
/// A word is unknown. The setting stays as it was.
pub fn set_verbose_topics(topics: &str) -> Result<()> {
    TOPICS.store(parse(topics)?.bits(), Ordering::Relaxed);
    Ok(())
}

#[inline]
pub(crate) fn enabled(topic: Topics) -> bool {
    TOPICS.load(Ordering::Relaxed) & topic.bits() != 0
}

pub(crate) fn print(line: fmt::Arguments<'_>) {
    // A closed pipe must not fail the work that is being traced.
    let _ = writeln!(
        std::io::stdout().lock(),
        "onednn_verbose,v1,primitive,{line}"
    );
}

/// Returns `error`, after printing it as one of the primitive `kind` if errors are traced.
pub(crate) fn reported(kind: &str, error: Error) -> Error {
    if enabled(Topics::ERROR) {
        print(format_args!(
            "error,{kind},{}",
            error.to_string().replace('\n', " ")
        ));
    }
    error
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn settings_combine_as_users_type_them() {
        assert_eq!(
            parse(" Dispatch, PROFILE_EXEC,\r\n").unwrap(),
            Topics::DISPATCH | Topics::EXEC
        );
        assert_eq!(parse("2").unwrap(), Topics::all() - Topics::DISPATCH);
        assert_eq!(parse("all,none").unwrap(), Topics::empty());
        assert_eq!(parse("").unwrap(), Topics::empty());
    }

    #[test]
    fn a_bad_setting_is_named() {
        assert!(
            parse("error,loud")
                .unwrap_err()
                .to_string()
                .contains("\"loud\"")
        );
        assert!(set_verbose(3).unwrap_err().to_string().contains("level 3"));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn garbage_is_an_error(known in "(1|all|error| |,){0,4}", garbage in "[^,]{0,12}[#?x9][^,]{0,12}") {
            let text = format!("{known},{garbage}");
            prop_assert!(parse(&text).is_err());
        }
    }
}
