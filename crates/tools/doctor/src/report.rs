//! The findings of several hosts, with those that are alike told once.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Examination, Finding, Verdict, Visit, peers};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The worst of `findings`, and never `Unknown`.
    pub verdict: Verdict,
    pub nodes: Vec<String>,
    /// The worst first.
    pub findings: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub finding: Finding,
    pub nodes: Vec<String>,
}

impl Report {
    /// Each visit comes after the name of its node.
    pub fn of_cluster(visits: &[(String, Visit)]) -> Self {
        Self::new(visits.iter().map(|(node, _)| node.clone()).collect(), peers::compare(visits))
    }

    /// `obstacle` is why its cluster was not examined, if it should have been.
    pub fn of_host(name: &str, examination: Examination, obstacle: Option<&str>) -> Self {
        let obstacle = obstacle.map(|cause| peers::silence(&format!("the cluster: {cause}")));
        let findings = examination.findings.into_iter().chain(obstacle);
        Self::new(vec![name.into()], findings.map(|finding| (name, finding)).collect())
    }

    fn new(nodes: Vec<String>, findings: Vec<(&str, Finding)>) -> Self {
        let mut alike = BTreeMap::<_, Vec<String>>::new();
        for (node, finding) in findings {
            alike.entry(finding).or_default().push(node.into());
        }
        let mut findings: Vec<_> =
            alike.into_iter().map(|(finding, nodes)| Entry { finding, nodes }).collect();
        findings.sort_by_key(|entry| Reverse(entry.finding.verdict));
        let verdict =
            findings.iter().map(|entry| entry.finding.verdict).fold(Verdict::Ok, Ord::max);
        Self { verdict, nodes, findings }
    }
}
