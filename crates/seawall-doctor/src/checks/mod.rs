//! The list of checks, and how their results become a report.

mod commands;
mod keys;
mod server;

use std::collections::BTreeMap;

use crate::census::Census;
use crate::node::{Node, Told};
use crate::{Error, Finding, Options, Report, Severity, Status};

/// What a check has found so far. It stands even if the check is then refused something.
#[derive(Default)]
struct Notes {
    check: &'static str,
    /// Names the node, where there are several.
    place: String,
    findings: Vec<Finding>,
}

impl Notes {
    fn add(&mut self, severity: Severity, message: String, fix: &'static str) -> &mut Finding {
        self.findings.push(Finding {
            check: self.check,
            severity,
            message: format!("{}{message}", self.place),
            fix,
            keys: Vec::new(),
        });
        self.findings.last_mut().expect("one was just pushed")
    }
}

/// A check fails with the reason that it could not run in full.
enum Check {
    Keys(fn(&Census, &mut Notes) -> Told<()>),
    EachNode(fn(&Node, &Options, &mut Notes) -> Told<()>),
    Whole(fn(&[Node], &Census, &mut Notes) -> Told<()>),
}

const CHECKS: [(&str, Check); 20] = [
    ("big-keys", Check::Keys(keys::big)),
    ("hot-keys", Check::Whole(keys::hot)),
    ("expiry-cliff", Check::Keys(keys::expiry_cliff)),
    ("no-ttl", Check::Keys(keys::no_ttl)),
    ("expired-keys", Check::Keys(keys::expired)),
    ("java-serialization", Check::Keys(keys::java)),
    ("maxmemory", Check::EachNode(server::maxmemory)),
    ("eviction-policy", Check::EachNode(server::eviction_policy)),
    ("fragmentation", Check::EachNode(server::fragmentation)),
    ("persistence", Check::EachNode(server::persistence)),
    ("fork-time", Check::EachNode(server::fork_time)),
    ("connections", Check::EachNode(server::connections)),
    ("blocked-clients", Check::EachNode(server::blocked_clients)),
    ("no-replica", Check::EachNode(server::no_replica)),
    ("uneven-shards", Check::Whole(server::uneven_shards)),
    ("slow-commands", Check::EachNode(commands::slow)),
    ("latency-events", Check::EachNode(commands::latency_events)),
    ("keys-command", Check::EachNode(commands::keys)),
    ("whole-reads", Check::EachNode(commands::whole_reads)),
    ("hit-rate", Check::EachNode(commands::hit_rate)),
];

pub(crate) fn run(
    nodes: &[Node],
    unreached: &[Error],
    census: &Census,
    options: &Options,
) -> Report {
    let (mut notes, mut checks) = (Notes::default(), BTreeMap::new());
    notes.check = "unreachable";
    for error in unreached {
        notes.add(
            Severity::Critical,
            format!("{error}. No check covers the whole Cluster."),
            "Bring the node back, or run the doctor where the addresses in CLUSTER SLOTS can be reached.",
        );
    }
    for (name, check) in CHECKS {
        notes.check = name;
        let before = notes.findings.len();
        let outcome = match check {
            Check::Keys(check) => check(census, &mut notes),
            Check::Whole(check) => check(nodes, census, &mut notes),
            Check::EachNode(check) => {
                let mut outcome = Ok(());
                for node in nodes {
                    if nodes.len() > 1 {
                        notes.place = format!("{}: ", node.link.address);
                    }
                    outcome = outcome.and(check(node, options, &mut notes));
                }
                notes.place.clear();
                outcome
            }
        };
        let status = match outcome {
            _ if notes.findings.len() > before => Status::Found,
            Ok(()) if unreached.is_empty() => Status::Passed,
            _ => Status::NotRun,
        };
        checks.insert(name, status);
        if let Err(why) = outcome {
            let extent = if status == Status::Found {
                " in full"
            } else {
                ""
            };
            notes.add(
                Severity::Info,
                format!("Check not run{extent}: {why}."),
                "Give the server or the doctor's user what is missing, or look in your provider's console.",
            );
        }
    }
    notes.findings.sort_by_key(|finding| finding.severity);
    Report {
        findings: notes.findings,
        checks,
        nodes: nodes.iter().map(|node| node.link.address.clone()).collect(),
        keys: nodes.iter().map(Node::keys).sum(),
        sampled: census.examined,
        expiry: census.expiry.histogram(census.no_ttl.count),
    }
}

fn size(bytes: f64) -> impl std::fmt::Display {
    bytesize::ByteSize(bytes as u64).display().si()
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.0} %", 100.0 * part / whole)
}
