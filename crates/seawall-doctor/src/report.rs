//! The result of an examination, as data and as text.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

/// What [`examine`](crate::examine) found.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The gravest first. A check that could not run has one that says why.
    pub findings: Vec<Finding>,
    /// Every check, by name.
    pub checks: BTreeMap<&'static str, Status>,
    /// The addresses of the servers examined.
    pub nodes: Vec<String>,
    /// How many keys they said they have.
    pub keys: u64,
    /// How many keys were looked at.
    pub sampled: u64,
    /// When those expire.
    pub expiry: Vec<Band>,
}

/// One thing worth knowing.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// The name of the check that found it.
    pub check: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// The evidence.
    pub message: String,
    /// What to do.
    pub fix: &'static str,
    /// The worst of the keys concerned, or a sample of them.
    pub keys: Vec<String>,
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It does harm now.
    Critical,
    /// It will do harm under load or in time.
    Warning,
    /// It may well be meant, or the check could not run.
    Info,
}

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// It ran in full, and found nothing.
    Passed,
    /// It has a finding.
    Found,
    /// It found nothing, but could not run, or not in full.
    NotRun,
}

/// One bar of the histogram of expiries.
#[derive(Debug, Serialize)]
pub struct Band {
    /// When, in words.
    pub expires: &'static str,
    /// How many sampled keys.
    pub keys: u64,
}

impl Report {
    /// How many findings are more than information.
    pub fn problems(&self) -> usize {
        let is_problem = |finding: &&Finding| finding.severity != Severity::Info;
        self.findings.iter().filter(is_problem).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sampled, keys, nodes) = (self.sampled, self.keys, self.nodes.join(", "));
        writeln!(f, "Sampled {sampled} of {keys} keys on {nodes}.\n")?;
        for finding in &self.findings {
            let severity = format!("{:?}", finding.severity).to_lowercase();
            writeln!(f, "{severity:<8} {}: {}", finding.check, finding.message)?;
            if !finding.keys.is_empty() {
                writeln!(f, "         keys: {}", finding.keys.join("  "))?;
            }
            writeln!(f, "         fix: {}\n", finding.fix)?;
        }
        let tallest = self.expiry.iter().map(|band| band.keys).max();
        if let Some(tallest) = tallest.filter(|&keys| keys > 0) {
            writeln!(f, "Sampled keys, by when they expire:")?;
            for Band { expires, keys } in &self.expiry {
                let bar = "#".repeat((keys * 40).div_ceil(tallest) as usize);
                writeln!(f, "  {expires:<14}{keys:>10} {bar}")?;
            }
            writeln!(f)?;
        }
        for (title, wanted) in [("Passed", Status::Passed), ("Not run", Status::NotRun)] {
            let checks = self.checks.iter().filter(|(_, status)| **status == wanted);
            let names: Vec<_> = checks.map(|(name, _)| *name).collect();
            if !names.is_empty() {
                writeln!(f, "{title}: {}.", names.join(", "))?;
            }
        }
        write!(f, "Problems: {}.", self.problems())
    }
}
