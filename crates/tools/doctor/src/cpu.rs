//! Power saving in the processor, which delays the first request after each pause.

use std::collections::BTreeSet;

use crate::finding::{Check, Finding, list};
use crate::tree::Tree;

/// C1 and C1E wake within this, and deeper states take about as long as a read from flash.
const WAKE_US_MAX: u32 = 10;
/// They cap the latency through `/dev/cpu_dma_latency`, which leaves the states enabled.
const TUNED_PROFILES: [&str; 2] = ["latency-performance", "network-latency"];

fn online_cpus(tree: &Tree) -> Vec<Tree> {
    let mut cpus = tree.children("sys/devices/system/cpu");
    cpus.retain(|cpu| cpu.name().strip_prefix("cpu").is_some_and(|n| n.parse::<u32>().is_ok()));
    cpus.retain(|cpu| !cpu.is("online", "0"));
    cpus
}

pub fn idle_states(tree: &Tree) -> Finding {
    let (check, cpus) = (Check("cpu_idle"), online_cpus(tree));
    if !cpus.iter().any(|cpu| cpu.has("cpuidle")) {
        return check.unknown("the kernel does not manage C-states here");
    }
    let profiles = tree.text("etc/tuned/active_profile").unwrap_or_default();
    if let Some(profile) = profiles.split_whitespace().find(|it| TUNED_PROFILES.contains(it))
        && tree.has("run/tuned/tuned.pid")
    {
        return check.ok(format!("tuned's profile {profile} keeps out of deep C-states"));
    }
    let deep: BTreeSet<_> = cpus.iter().flat_map(deep_states).collect();
    if deep.is_empty() {
        return check.ok(format!("no C-state in use takes over {WAKE_US_MAX} µs to leave"));
    }
    let states = list(deep.iter().map(|(us, name)| format!("{name} ({us} µs to wake)")));
    check.warn(
        format!("deep C-states are in use, which can cost 10 to 20%: {states}"),
        format!(
            "Run `cpupower idle-set -D {}` at each boot, or `tuned-adm profile \
             latency-performance`, or choose maximum performance in the firmware",
            WAKE_US_MAX + 1
        ),
    )
}

fn deep_states(cpu: &Tree) -> Vec<(u32, String)> {
    let allowed_us = match cpu.text("power/pm_qos_resume_latency_us").as_deref() {
        Some("n/a") => 0,
        None | Some("0") => u32::MAX,
        Some(limit) => limit.parse().unwrap_or(u32::MAX),
    };
    let enabled = cpu.children("cpuidle").into_iter().filter(|state| !state.is("disable", "1"));
    let states = enabled.filter_map(|state| Some((state.number("latency")?, state.text("name")?)));
    states.filter(|(us, _)| (WAKE_US_MAX + 1..=allowed_us).contains(us)).collect()
}

pub fn governor(tree: &Tree) -> Finding {
    let (check, cpus) = (Check("cpu_governor"), online_cpus(tree));
    let all: Vec<_> = cpus.iter().filter_map(|cpu| cpu.text("cpufreq/scaling_governor")).collect();
    let saving: Vec<_> = all.iter().filter(|governor| *governor != "performance").collect();
    match (all.len(), saving.len()) {
        (0, _) => check.unknown("the kernel does not manage the processor's frequency here"),
        (_, 0) => check.ok("every CPU has the governor performance"),
        (all, count) => check.warn(
            format!(
                "{count} of {all} CPUs have the governor {}",
                list(BTreeSet::from_iter(saving))
            ),
            "Run `cpupower frequency-set -g performance`, and keep it with \
             cpufreq.default_governor=performance on the kernel's command line",
        ),
    }
}
