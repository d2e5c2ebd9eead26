//! The status in Prometheus's text format. `docs/monitoring.md` lists the metrics.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use shoal_monitor::{Flow, Health, Liveness, MonitorRole, OsdStatus, PoolStatus, Status};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A gauge's name and help, and the way to its value.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<u64>);

#[rustfmt::skip]
const OF_CLUSTER: &[Gauge<Status>] = &[
    ("health_status", "0 is ok, 1 warn and 2 error.", |it| Some(level(it.health))),
    ("map_epoch", "The epoch of the cluster map.", |it| Some(it.epoch.0)),
    ("raw_total_bytes", "The size of the OSDs, but for those down and out.", |it| Some(it.raw_total_bytes)),
    ("raw_used_bytes", "What is used of those OSDs.", |it| Some(it.raw_used_bytes)),
    ("degraded_objects", "Objects in groups that lack a member.", |it| Some(it.recovery.degraded_objects)),
    ("misplaced_objects", "Objects in groups that are to move.", |it| Some(it.recovery.misplaced_objects)),
    ("lost_objects", "Objects with no good copy, up to 256.", |it| Some(it.lost.len() as u64)),
    ("damaged_copies", "Copies that cannot be repaired in place, up to 256.", |it| Some(it.damaged.len() as u64)),
    ("recovery_remaining_bytes", "The most that is still to be copied.", |it| Some(it.recovery.remaining_bytes)),
    ("recovery_bytes_per_second", "The rate of recovery over ten seconds.", |it| Some(it.recovery.bytes_per_s)),
    ("scrub_overdue_pgs", "Groups whose scrub is overdue.", |it| Some(it.scrub.overdue_pgs)),
    ("noout", "Whether OSDs are kept from going out.", |it| Some(it.policy.noout.into())),
];

#[rustfmt::skip]
const OF_OSD: &[Gauge<OsdStatus>] = &[
    ("osd_up", "Whether it has lately been heard from.", |it| Some((it.liveness == Liveness::Up).into())),
    ("osd_in", "Whether it is meant to hold data.", |it| Some(it.is_in.into())),
    ("osd_full", "Whether it refuses new data.", |it| Some(it.full.into())),
    ("osd_total_bytes", "Its size.", |it| Some(it.total_bytes)),
    ("osd_used_bytes", "What is used of it.", |it| Some(it.used_bytes)),
    ("osd_pgs", "The groups that it is a member of.", |it| Some(it.pgs)),
    ("osd_slow", "Whether its disk is much slower than the others of its class.", |it| Some(it.performance.is_slow().into())),
    ("osd_slow_requests_in_flight", "Requests that have been in flight for a second or more.", |it| Some(it.performance.slow_requests.in_flight)),
];

#[rustfmt::skip]
const OF_POOL: &[Gauge<PoolStatus>] = &[
    ("pool_objects", "Its objects.", |it| Some(it.objects)),
    ("pool_stored_bytes", "Its data, counted once.", |it| Some(it.stored_bytes)),
    ("pool_raw_bytes", "Its data, with copies and parity.", |it| Some(it.raw_bytes)),
    ("pool_available_bytes", "How much more it can store.", |it| Some(it.available_bytes)),
    ("pool_spare_shards", "The members that its worst group can lose. Absent if one is unreadable.", |it| it.spare_shards.map(Into::into)),
];

/// Without a status there is only the word that there is none.
pub fn render(status: Option<&Status>) -> String {
    let mut page = Page::default();
    page.family("build_info", "gauge", "The version of the node that was scraped.");
    page.sample("build_info", &labels(&[("version", &env!("CARGO_PKG_VERSION"))]), 1);
    page.family("quorum", "gauge", "Whether a quorum of monitors answered.");
    page.sample("quorum", "", u8::from(status.is_some()));
    if let Some(status) = status {
        page.gauges(OF_CLUSTER, &[(String::new(), status)]);
        page.checks(status);
        page.monitors(status);
        let pools = status.pools.iter().map(|it| (labels(&[("pool", &it.name)]), it));
        let pools: Vec<_> = pools.collect();
        page.gauges(OF_POOL, &pools);
        page.groups(&pools);
        let osds: Vec<_> = status.osds.iter().map(|it| (osd_labels(it), it)).collect();
        page.gauges(OF_OSD, &osds);
        page.traffic(&osds);
        page.slowness(&osds);
    }
    page.0
}

fn level(health: Health) -> u64 {
    match health {
        Health::Ok => 0,
        Health::Warn => 1,
        Health::Error => 2,
    }
}

fn osd_labels(OsdStatus { id, host, rack, class, .. }: &OsdStatus) -> String {
    labels(&[("osd", id), ("host", host), ("rack", rack), ("class", class)])
}

fn labels(pairs: &[(&str, &dyn Display)]) -> String {
    let pair = |(name, value): &(&str, &dyn Display)| {
        let value = value.to_string().replace('\\', r"\\").replace('"', "\\\"");
        format!("{name}=\"{}\"", value.replace('\n', r"\n"))
    };
    pairs.iter().map(pair).collect::<Vec<_>>().join(",")
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP shoal_{name} {help}\n# TYPE shoal_{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        let _ = match labels {
            "" => writeln!(self.0, "shoal_{name} {value}"),
            _ => writeln!(self.0, "shoal_{name}{{{labels}}} {value}"),
        };
    }

    fn gauges<T>(&mut self, gauges: &[Gauge<T>], subjects: &[(String, &T)]) {
        for (name, help, value_of) in gauges {
            self.family(name, "gauge", help);
            for (labels, subject) in subjects {
                value_of(subject).inspect(|value| self.sample(name, labels, value));
            }
        }
    }

    fn checks(&mut self, status: &Status) {
        self.family("health_check", "gauge", "The severity of each health message, by its code.");
        // The worst of a code comes last, and stays.
        let worst = status.messages.iter().rev().map(|it| (&it.code, level(it.severity)));
        for (code, level) in worst.collect::<BTreeMap<_, _>>() {
            self.sample("health_check", &labels(&[("code", code)]), level);
        }
    }

    fn monitors(&mut self, status: &Status) {
        self.family("monitor_in_quorum", "gauge", "Whether a voting monitor answers the leader.");
        for it in status.monitors.iter().filter(|it| it.role != MonitorRole::Learner) {
            self.sample(
                "monitor_in_quorum",
                &labels(&[("node", &it.name)]),
                u8::from(it.in_quorum),
            );
        }
    }

    fn groups(&mut self, pools: &[(String, &PoolStatus)]) {
        self.family("pool_pgs", "gauge", "Placement groups by state. The states overlap.");
        for (labels, pool) in pools {
            let counts = serde_json::to_value(pool.pgs).expect("plain data");
            for (state, count) in counts.as_object().expect("a struct") {
                self.sample("pool_pgs", &format!("{labels},state=\"{state}\""), count);
            }
        }
    }

    fn slowness(&mut self, osds: &[(String, &OsdStatus)]) {
        self.family("osd_slow_requests_total", "counter", "Requests that took a second or more.");
        for (labels, osd) in osds.iter().filter(|(_, osd)| osd.liveness == Liveness::Up) {
            self.sample("osd_slow_requests_total", labels, osd.performance.slow_requests.ended);
        }
        self.family("osd_disk_seconds", "gauge", "The median time of a call to its own disk.");
        for (labels, OsdStatus { performance, .. }) in osds {
            for (part, disk) in [("log", performance.log), ("data", performance.data)] {
                let Some(disk) = disk else { continue };
                let labels = format!("{labels},part=\"{part}\"");
                self.sample("osd_disk_seconds", &labels, disk.median_us as f64 / 1e6);
            }
        }
    }

    fn traffic(&mut self, osds: &[(String, &OsdStatus)]) {
        let mut flows: Vec<(String, &Flow)> = Vec::new();
        for (labels, traffic) in osds.iter().filter_map(|it| Some((&it.0, it.1.traffic.as_ref()?)))
        {
            flows.push((format!("{labels},op=\"read\""), &traffic.reads));
            flows.push((format!("{labels},op=\"write\""), &traffic.writes));
        }
        self.family("osd_client_bytes_total", "counter", "What clients have read and written.");
        for (labels, flow) in &flows {
            self.sample("osd_client_bytes_total", labels, flow.bytes);
        }
        self.family(
            "osd_request_seconds",
            "histogram",
            "From a request's admission to its answer.",
        );
        for (labels, flow) in &flows {
            let mut below = 0u64;
            for (place, bound_us) in Flow::BOUNDS_US.into_iter().enumerate() {
                below = below.saturating_add(flow.histogram.get(place).copied().unwrap_or(0));
                let labels = format!("{labels},le=\"{}\"", bound_us as f64 / 1e6);
                self.sample("osd_request_seconds_bucket", &labels, below);
            }
            let all = format!("{labels},le=\"+Inf\"");
            self.sample("osd_request_seconds_bucket", &all, flow.requests);
            self.sample("osd_request_seconds_sum", labels, flow.latency_us as f64 / 1e6);
            self.sample("osd_request_seconds_count", labels, flow.requests);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_leave_its_label() {
        assert_eq!(super::labels(&[("a", &"x\"}\n\\"), ("b", &2)]), r#"a="x\"}\n\\",b="2""#);
    }
}
