//! What a check has found, whether it looked at the database or at a broker.

use serde::Serialize;

use crate::Error;

/// The fix for an error that has no remedy of its own.
pub(crate) const NO_REMEDY: &str = "remove that cause, and run this again";

/// Something wrong, and its remedy.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong.
    pub problem: String,
    /// What to do, in words or as SQL.
    pub fix: String,
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Events are stuck or at stake now.
    Error,
    /// Events flow, but a failure or a backlog would cost more than it need.
    Warning,
    /// This could not be checked.
    Unchecked,
}

impl Severity {
    pub(crate) fn finding(self, problem: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { severity: self, problem: problem.into(), fix: fix.into() }
    }
}

impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        Severity::Error.finding(error.cause(), error.remedy().unwrap_or(NO_REMEDY))
    }
}

/// The first few names, in backquotes.
pub(crate) fn listed<T: std::fmt::Display>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 10;
    let names: Vec<_> = names.into_iter().map(|name| format!("`{name:.200}`")).collect();
    match names.split_at_checked(SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
