//! The result of one check: a line of `germline doctor`'s output.

#[derive(Clone, Copy, PartialEq)]
pub enum Severity {
    Ok,
    /// Servers run, but more slowly or with one layer of protection missing.
    Warn,
    Fail,
    /// A trial could not be made, so whether servers run is not known.
    Untried,
}

pub struct CheckResult {
    pub about: String,
    pub verdict: Severity,
    pub detail: String,
    pub fix: Option<String>,
}

impl CheckResult {
    pub fn ok(about: impl ToString, detail: impl ToString) -> Self {
        Self { about: about.to_string(), verdict: Severity::Ok, detail: detail.to_string(), fix: None }
    }

    pub fn unless(self, holds: bool, verdict: Severity, fix: impl ToString) -> Self {
        if holds || self.verdict != Severity::Ok { self } else { Self { verdict, fix: Some(fix.to_string()), ..self } }
    }

    pub fn word(&self) -> &'static str {
        ["ok", "warn", "fail", "warn"][self.verdict as usize]
    }
}
