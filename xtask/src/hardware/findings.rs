//! What a run has found so far.

use std::collections::BTreeSet;

/// How one case, benchmark or other step went. The text is the end of what it printed.
#[derive(Debug)]
pub(super) enum Verdict {
    Passed,
    Failed(String),
    Crashed {
        how: String,
        text: String,
    },
    Hung(String),
    /// It needs something that this device or this machine lacks.
    NotRun(String),
}

impl Verdict {
    pub(super) const WORDS: [&str; 5] = ["passed", "failed", "crashed", "hung", "not run"];

    pub(super) fn word(&self) -> &'static str {
        let [passed, failed, crashed, hung, not_run] = Self::WORDS;
        match self {
            Self::Passed => passed,
            Self::Failed(_) => failed,
            Self::Crashed { .. } => crashed,
            Self::Hung(_) => hung,
            Self::NotRun(_) => not_run,
        }
    }

    pub(super) fn is_fault(&self) -> bool {
        !matches!(self, Self::Passed | Self::NotRun(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Section {
    SetUp,
    Suite(String),
    SelfChecks,
    Benchmarks,
}

impl Section {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::SetUp => "set-up",
            Self::Suite(name) => name,
            Self::SelfChecks => "first use",
            Self::Benchmarks => "benchmarks",
        }
    }
}

pub(super) struct Step {
    pub(super) section: Section,
    pub(super) name: String,
    pub(super) verdict: Verdict,
}

/// What the library found when it first used a variant of a kernel.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SelfCheck {
    pub(super) variant: String,
    /// Why it failed, if it did.
    pub(super) failure: Option<String>,
}

/// One row of the benchmark's output.
pub(super) struct Measurement {
    pub(super) name: String,
    pub(super) device: String,
    pub(super) ours: f64,
    pub(super) unit: String,
    pub(super) peer_name: String,
    pub(super) peer: Option<f64>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) machine: Vec<(String, String)>,
    pub(super) devices: String,
    pub(super) steps: Vec<Step>,
    pub(super) self_checks: BTreeSet<SelfCheck>,
    pub(super) measurements: Vec<Measurement>,
    /// False in the report of a run that was interrupted.
    pub(super) is_complete: bool,
}

impl Findings {
    pub(super) fn failed_self_checks(&self) -> usize {
        let checks = self.self_checks.iter();
        checks.filter(|check| check.failure.is_some()).count()
    }

    pub(super) fn has_faults(&self) -> bool {
        self.steps.iter().any(|step| step.verdict.is_fault()) || self.failed_self_checks() > 0
    }
}
