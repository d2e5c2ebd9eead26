//! Two reports, job by job.

use serde::Serialize;

use crate::{FileOutcome, Outcome, Report};

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub jobs: Vec<Change>,
    pub only_in_a: Vec<String>,
    pub only_in_b: Vec<String>,
}

/// Each ratio is B over A.
#[derive(Debug, Serialize)]
pub struct Change {
    pub name: String,
    pub a_operations_per_s: f64,
    pub b_operations_per_s: f64,
    pub rate_ratio: Option<f64>,
    pub p99_ratio: Option<f64>,
    pub p999_ratio: Option<f64>,
    pub server_cpu_ratio: Option<f64>,
    /// Whether the two sides' repeats overlap. It is missing unless each has several.
    pub within_noise: Option<bool>,
    /// Whether they had as many threads and as much data.
    pub same_load: bool,
}

pub fn compare(a: &Report, b: &Report) -> Comparison {
    let only_in = |one: &Report, other: &Report| {
        names(one).filter(|name| names(other).all(|other| other != *name)).cloned().collect()
    };
    let pair = |a: &Outcome| Some(change(a, b.jobs.iter().find(|b| b.name == a.name)?));
    let file_pair =
        |a: &FileOutcome| Some(file_change(a, b.files.iter().find(|b| b.name == a.name)?));
    let files = a.files.iter().filter_map(file_pair);
    Comparison {
        jobs: a.jobs.iter().filter_map(pair).chain(files).collect(),
        only_in_a: only_in(a, b),
        only_in_b: only_in(b, a),
    }
}

fn names(report: &Report) -> impl Iterator<Item = &String> {
    report.jobs.iter().map(|it| &it.name).chain(report.files.iter().map(|it| &it.name))
}

fn file_change(a: &FileOutcome, b: &FileOutcome) -> Change {
    let ratio =
        |figure: fn(&FileOutcome) -> f64| Some(figure(b) / figure(a)).filter(|it| it.is_finite());
    Change {
        name: a.name.clone(),
        a_operations_per_s: a.operations_per_s,
        b_operations_per_s: b.operations_per_s,
        rate_ratio: ratio(|it| it.operations_per_s),
        p99_ratio: ratio(|it| it.latency_s.p99),
        p999_ratio: ratio(|it| it.latency_s.p999),
        server_cpu_ratio: None,
        within_noise: None,
        same_load: (a.threads, a.operations) == (b.threads, b.operations),
    }
}

fn change(a: &Outcome, b: &Outcome) -> Change {
    let ratio = |figure: fn(&Outcome) -> Option<f64>| {
        Some(figure(b)? / figure(a)?).filter(|it| it.is_finite())
    };
    let is_below =
        |low: &[f64], high: &[f64]| low.iter().all(|low| high.iter().all(|high| low < high));
    let (of_a, of_b) = (&a.repeats_per_s, &b.repeats_per_s);
    Change {
        name: a.name.clone(),
        a_operations_per_s: a.operations_per_s,
        b_operations_per_s: b.operations_per_s,
        rate_ratio: ratio(|it| Some(it.operations_per_s)),
        p99_ratio: ratio(|it| Some(it.latency_s.p99)),
        p999_ratio: ratio(|it| Some(it.latency_s.p999)),
        server_cpu_ratio: ratio(|it| it.server_cpu_s_per_operation),
        within_noise: (of_a.len().min(of_b.len()) > 1)
            .then(|| !is_below(of_a, of_b) && !is_below(of_b, of_a)),
        same_load: (a.threads, a.data_bytes) == (b.threads, b.data_bytes),
    }
}
