//! Expands arguments and batch files into cases.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use regex_lite::Regex;

use super::{case::Case, words};

/// Options that every driver reads.
const COMMON: &[&str] = &[
    "dt", "sdt", "ddt", "stag", "dtag", "tag", "strides", "dir", "mb", "offset", "memory",
    "dispatch", "plant", "data",
];

/// Options that steer libdnnl's or benchdnn's own machinery, and ask for no other result.
const IGNORED: &[&str] = &[
    "allow-enum-tags-only",
    "attr-acc-mode",
    "attr-deterministic",
    "attr-fpmath",
    "attr-scratchpad",
    "check-ref-impl",
    "cpu-isa-hints",
    "cross-engine",
    "engine",
    "fast-ref",
    "fast-ref-gpu",
    "impl",
    "runtime-dim-mask",
    "runtime-dims-masks",
    "skip-impl",
    "stat-tag",
];

/// benchdnn's options that skip a case, unless its driver reads them.
const FEATURES: &[&str] = &[
    "attr-dropout",
    "attr-oscale",
    "attr-post-ops",
    "attr-precomputed-reductions",
    "attr-rounding-mode",
    "attr-scales",
    "attr-zero-points",
    "encoding",
    "oflag",
    "wtag",
];

/// The first option of `case` that neither its driver, which reads `own`, nor all drivers read.
pub(crate) fn unread_option<'a>(case: &'a Case, own: &[&str]) -> Option<&'a str> {
    let mut options = case.options.keys().map(String::as_str);
    options.find(|option| !COMMON.contains(option) && !own.contains(option))
}

/// Every case that `arguments` name for `driver`, whose own options are `own`.
///
/// An option holds for the problems after it, and a comma list multiplies them. In a file,
/// `--reset` returns to the command line's options, so that `--mb=1` holds for a whole list.
pub(crate) fn expand(driver: &str, own: &[&str], arguments: &[String]) -> Result<Vec<Case>> {
    let mut reader = Reader {
        driver,
        own,
        state: State::default(),
        command_line: State::default(),
        open: Vec::new(),
        cases: Vec::new(),
    };
    for argument in arguments {
        reader.command_line = reader.state.clone();
        reader.word(argument.trim(), None)?;
    }
    if let Some(last) = arguments
        .last()
        .filter(|a| a.starts_with('-') && !a.starts_with("--batch="))
    {
        bail!("no problem follows {last}: an option holds for the problems after it");
    }
    ensure!(
        !reader.cases.is_empty(),
        "nothing to check: give a problem, --batch=FILE or --count=N"
    );
    Ok(reader.cases)
}

#[derive(Clone, Default)]
struct State {
    options: BTreeMap<String, Vec<String>>,
    filter: Option<Regex>,
}

struct Reader<'a> {
    driver: &'a str,
    own: &'a [&'a str],
    state: State,
    command_line: State,
    /// The files being read, outermost first.
    open: Vec<PathBuf>,
    cases: Vec<Case>,
}

impl Reader<'_> {
    fn word(&mut self, word: &str, origin: Option<&str>) -> Result<()> {
        let Some(option) = word.strip_prefix("--") else {
            self.problem(word, origin);
            return Ok(());
        };
        let (name, value) = option
            .split_once('=')
            .map_or((option, None), |(n, v)| (n, Some(v)));
        let name = name.to_lowercase().replace('_', "-");
        match (
            name.as_str(),
            value.map(|value| value.trim_matches(['"', '\''])),
        ) {
            ("reset", None) if self.open.is_empty() => self.state = State::default(),
            ("reset", None) => self.state = self.command_line.clone(),
            (name, None) if name == self.driver => {}
            (_, None) => bail!("`{word}` is not of the form --OPTION=VALUE"),
            ("batch", Some(path)) => self.file(Path::new(path))?,
            ("match", Some(pattern)) => {
                self.state.filter = Some(Regex::new(pattern).with_context(|| word.to_owned())?);
            }
            ("cfg", Some(list)) => self.set("dt", list.split(',').map(separate_types).collect()),
            (name, _) if IGNORED.contains(&name) => {}
            (name, Some(list))
                if [COMMON, FEATURES, self.own]
                    .iter()
                    .any(|l| l.contains(&name)) =>
            {
                self.set(
                    name,
                    list.split(',')
                        .map(|value| value.trim().to_owned())
                        .collect(),
                );
            }
            _ => bail!(
                "{} has no option --{name}; it takes --{}",
                self.driver,
                [self.own, COMMON].concat().join(", --")
            ),
        }
        Ok(())
    }

    fn set(&mut self, name: &str, values: Vec<String>) {
        self.state.options.insert(name.to_owned(), values);
    }

    fn problem(&mut self, problem: &str, origin: Option<&str>) {
        if self
            .state
            .filter
            .as_ref()
            .is_some_and(|filter| !filter.is_match(problem))
        {
            return;
        }
        let combinations: usize = self.state.options.values().map(Vec::len).product();
        for mut rest in 0..combinations {
            let mut options = BTreeMap::new();
            for (name, values) in &self.state.options {
                let value = &values[rest % values.len()];
                rest /= values.len();
                if !value.is_empty() {
                    options.insert(name.clone(), value.clone());
                }
            }
            let origin = origin.map(str::to_owned);
            self.cases.push(Case {
                options,
                problem: problem.to_owned(),
                origin,
            });
        }
    }

    fn file(&mut self, name: &Path) -> Result<()> {
        let beside = self
            .open
            .iter()
            .rev()
            .filter_map(|file| Some(file.parent()?.join(name)));
        let path = beside
            .into_iter()
            .find(|path| path.is_file())
            .unwrap_or(name.to_owned());
        let text =
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let identity = |path: &Path| fs::canonicalize(path).ok();
        let is_open = self
            .open
            .iter()
            .any(|open| identity(open) == identity(&path));
        ensure!(!is_open, "{} includes itself", path.display());
        self.open.push(path.clone());
        for word in words::split(&text) {
            let origin = format!("{}:{}", path.display(), word.line);
            self.word(&word.text, Some(&origin)).context(origin)?;
        }
        self.open.pop();
        Ok(())
    }
}

/// Older lists write `--cfg=bf16bf16f32` for `--dt=bf16:bf16:f32`.
fn separate_types(joined: &str) -> String {
    let mut separated = String::new();
    for c in joined.chars() {
        if c.is_alphabetic() && separated.ends_with(|last: char| last.is_ascii_digit()) {
            separated.push(':');
        }
        separated.push(c);
    }
    separated
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(files: &[(&str, &str)], options: &[&str]) -> Result<Vec<String>> {
        let folder = tempfile::tempdir()?;
        for (name, text) in files {
            fs::write(folder.path().join(name), text)?;
        }
        let mut arguments: Vec<String> = options.iter().map(|&option| option.into()).collect();
        arguments.push(format!(
            "--batch={}",
            folder.path().join(files[0].0).display()
        ));
        let cases = expand("softmax", &["axis"], &arguments)?;
        Ok(cases.iter().map(Case::to_string).collect())
    }

    #[test]
    fn lists_multiply_and_files_nest() {
        let top = "--axis=,1 --batch=inner\n--reset --cfg=bf16f32 --match=keep 4x4 5x5n\"keep*2\"";
        let cases = run(
            &[("top", top), ("inner", "--skip-impl=ref,x 2x3")],
            &["--mb=1"],
        )
        .unwrap();
        assert_eq!(
            cases,
            [
                "--mb=1 2x3",
                "--axis=1 --mb=1 2x3",
                "--dt=bf16:f32 --mb=1 5x5n\"keep*2\""
            ]
        );
    }

    #[test]
    fn errors_name_the_line() {
        for (text, wanted) in [
            ("2x3\n--axes=1", "top:2: softmax has no option --axes"),
            ("\n\n--batch=top", "includes itself"),
            ("--batch=absent", "top:1: cannot read absent"),
            ("--axis 1", "top:1: `--axis` is not of the form"),
            ("# only a comment", "nothing to check"),
        ] {
            let error = format!("{:#}", run(&[("top", text)], &[]).unwrap_err());
            assert!(error.contains(wanted), "{error}");
        }
    }

    #[test]
    fn an_option_after_the_last_problem_is_refused() {
        let error = expand("softmax", &[], &["2x3".into(), "--dt=f16".into()]).unwrap_err();
        assert!(error.to_string().starts_with("no problem follows --dt=f16"));
    }
}
