//! A benchmark from its baselines to its last job.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use shoal_client::Config;
use shoal_io::Host;

use crate::agent::BASELINE_DURATION_MAX;
use crate::baseline::{disk, network};
use crate::crew::Crew;
use crate::driver::Order;
use crate::error::ensure;
use crate::fleet::Lane;
use crate::job::Dataset;
use crate::limit::{Consumption, Span};
use crate::protocol::Request;
use crate::tally::Tally;
use crate::usage::Sample;
use crate::{Error, Fleet, Job, Kind, Outcome, Plan, Report};

/// Where the load comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Here,
    /// By name.
    Nodes(Vec<String>),
}

/// Any of its futures may be dropped. [`finish`](Self::finish) then removes what was left.
pub struct Run<'a> {
    host: &'a Host,
    plan: &'a Plan,
    config: Option<&'a Config>,
    fleet: &'a Fleet,
    /// Empty if the load comes from here.
    sources: Vec<&'a Lane>,
    crew: Option<Crew>,
    /// Told what the run is about to do.
    progress: &'a dyn Fn(String),
    /// Whether the S3 endpoint is this cluster's, so that its servers can be watched.
    pub is_s3_ours: bool,
    pub report: Report,
}

impl<'a> Run<'a> {
    pub fn new(
        host: &'a Host,
        plan: &'a Plan,
        config: Option<&'a Config>,
        fleet: &'a Fleet,
        origin: &Origin,
        progress: &'a dyn Fn(String),
    ) -> Result<Self, Error> {
        plan.check()?;
        let mut sources = Vec::new();
        if let Origin::Nodes(names) = origin {
            sources.extend(fleet.nodes().filter(|lane| names.contains(&lane.node)));
            let absent = names.iter().find(|name| sources.iter().all(|lane| lane.node != **name));
            ensure(absent.is_none() && !sources.is_empty(), || {
                let name = absent.map_or("a node", |name| name);
                format!("load cannot come from {name}: no such node answers; see `shoal node ls`")
            })?;
        }
        let report = Report {
            notes: fleet
                .absences
                .iter()
                .map(|why| format!("Left out of the figures: {why}"))
                .collect(),
            warmup_s: plan.warmup.as_secs_f64(),
            repeat_s: plan.duration.as_secs_f64(),
            ..Report::begin(host)
        };
        Ok(Self {
            host,
            plan,
            config,
            fleet,
            sources,
            crew: None,
            progress,
            is_s3_ours: false,
            report,
        })
    }

    /// Each exercise of a disk, and each pair of nodes, takes `duration`.
    pub async fn baselines(&mut self, duration: Duration) -> Result<(), Error> {
        ensure(duration <= BASELINE_DURATION_MAX, || {
            "a baseline may last at most ten minutes".into()
        })?;
        if let (None, Some(why)) = (self.fleet.lanes().next(), self.fleet.absences.first()) {
            return Err(Error::Invalid(format!("no node answers this credential: {why}")));
        }
        (self.progress)("measuring the disks".into());
        self.report.disks = disk::measure(self.fleet, duration).await?;
        (self.progress)("measuring the network".into());
        self.report.links = network::measure(self.fleet, duration).await?;
        Ok(())
    }

    pub async fn jobs(&mut self) -> Result<(), Error> {
        for group in self.plan.groups() {
            let dataset = self.plan.dataset(&group, self.threads());
            self.muster(&dataset).await?;
            for job in group {
                // An image is whole from the start, so that no job measures its allocation.
                if job.read_percent > 0 || job.target == Kind::Image {
                    (self.progress)(format!("{}: filling", job.name()));
                    self.order(Order::Fill).await?;
                }
                let outcome = self.measure(job, &dataset).await?;
                self.report.jobs.push(outcome);
            }
            self.finish().await?;
        }
        Ok(())
    }

    /// Stops the load, and removes its data unless the plan keeps it.
    pub async fn finish(&mut self) -> Result<(), Error> {
        if self.crew.is_some() || !self.sources.is_empty() {
            (self.progress)("cleaning up".into());
        }
        let outcome = self.order(Order::Finish).await;
        self.crew = None;
        outcome.map(drop)
    }

    fn threads(&self) -> u32 {
        self.plan.threads * self.sources.len().max(1) as u32
    }

    async fn muster(&mut self, dataset: &Dataset) -> Result<(), Error> {
        let threads = |number: u32| number * self.plan.threads..(number + 1) * self.plan.threads;
        if self.sources.is_empty() {
            self.crew = Some(Crew::start(self.config, dataset, threads(0))?);
        }
        let musters = self.sources.iter().zip(0..).map(async |(lane, number)| {
            let dataset = Box::new(dataset.clone());
            lane.ask::<()>(&Request::Muster { dataset, threads: threads(number) }).await
        });
        try_join_all(musters).await.map(drop)
    }

    async fn order(&self, order: Order) -> Result<Tally, Error> {
        if let Some(crew) = &self.crew {
            return crew.obey(order).await;
        }
        let request = Request::Obey(order);
        let tallies = join_all(self.sources.iter().map(|lane| lane.ask(&request))).await;
        Ok(Tally::sum(&tallies.into_iter().collect::<Result<Vec<_>, _>>()?))
    }

    async fn measure(&self, job: Job, dataset: &Dataset) -> Result<Outcome, Error> {
        let (name, Plan { warmup, duration, repeats, .. }) = (job.name(), self.plan);
        let load =
            |duration: &Duration| Order::Load { job, duration_ms: duration.as_millis() as u64 };
        if !warmup.is_zero() {
            (self.progress)(format!("{name}: warming up"));
            self.order(load(warmup)).await?;
        }
        let unwatched = Fleet::default();
        let fleet = if job.target != Kind::S3 || self.is_s3_ours { self.fleet } else { &unwatched };
        let sample = async || {
            Ok::<_, Error>((fleet.sample().await?, Sample::take(self.host, &BTreeMap::new())))
        };
        let ((lanes_before, before), mut tallies) = (sample().await?, Vec::new());
        for repeat in 1..=*repeats {
            (self.progress)(format!("{name}: {repeat} of {repeats}"));
            tallies.push(self.order(load(duration)).await?);
        }
        let (lanes_after, after) = sample().await?;
        (self.progress)(format!("{name}: reading back"));
        let read_back = self.order(Order::ReadBack).await?.operations;

        let lanes: Vec<_> = (fleet.lanes().zip(&lanes_before).zip(&lanes_after))
            .map(|((lane, before), after)| Span { place: &lane.node, before, after })
            .collect();
        let here = Span { place: "here", before: &before, after: &after };
        let (all, client) = (Tally::sum(&tallies), self.sources.is_empty().then_some(&here));
        let used = Consumption::of(&lanes, client, all.busiest_thread, &self.report);
        let server_cpu_s =
            used.server_cpu_s - if self.sources.is_empty() { 0.0 } else { all.cpu_s };
        let repeats_per_s: Vec<_> = tallies.iter().map(|tally| tally.operations_per_s).collect();
        let (rate, operations) = (median(&repeats_per_s), all.operations.max(1) as f64);
        let per_disk = (!used.disks.is_empty()).then(|| rate / used.disks.len() as f64);
        Ok(Outcome {
            name,
            job,
            threads: self.threads(),
            data_bytes: dataset.slots * job.block_bytes * u64::from(self.threads()),
            operations: all.operations,
            read_back,
            operations_per_s: rate,
            bytes_per_s: rate * job.block_bytes as f64,
            repeats_per_s,
            timeline: tallies.iter().flat_map(|tally| &tally.timeline).copied().collect(),
            latency_s: all.latency(),
            client_cpu_s_per_operation: all.cpu_s / operations,
            server_cpu_s_per_operation: (!lanes.is_empty()).then_some(server_cpu_s / operations),
            operations_per_s_per_disk: per_disk,
            bytes_per_s_per_disk: per_disk.map(|rate| rate * job.block_bytes as f64),
            baseline_share: used.baseline_share(),
            limit: used.limit(),
            disks: used.disks,
            resources: used.resources,
        })
    }
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
