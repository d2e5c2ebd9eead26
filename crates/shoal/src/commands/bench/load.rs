//! The flags that shape a benchmark, and the running of it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use shoal_bench::{
    Afterwards, Beforehand, Fleet, Job, Kind, Origin, Plan, Report, Run, S3Endpoint,
};
use shoal_client::Config;
use shoal_client::access::DATA_POOL;

use crate::failure::{Usage, one_line};
use crate::process::StopSignals;
use crate::session::Session;
use crate::terminal::{counted, parse_duration, parse_size, progress, remark};

const BASELINE_DURATION_MAX: Duration = Duration::from_secs(2);
const OBJECTS_MAX: u64 = 100_000;

#[derive(Args)]
#[command(next_help_heading = "Load")]
pub struct Load {
    /// The pool for objects and images
    #[arg(short, long, global = true, default_value = DATA_POOL)]
    pool: String,
    /// Only the jobs with one of these in their name
    #[arg(long, global = true, value_name = "TEXT", value_delimiter = ',')]
    only: Vec<String>,
    /// Requests in flight for each thread, in place of the jobs' own depths
    #[arg(long, global = true, value_name = "N", value_delimiter = ',')]
    pub(super) depth: Vec<u32>,
    /// How long each repeat lasts
    #[arg(long, global = true, default_value = "5", value_parser = parse_duration)]
    pub(super) seconds: Duration,
    /// How long each job runs before it is measured
    #[arg(long, global = true, value_name = "SECONDS", default_value = "2", value_parser = parse_warmup)]
    warmup: Duration,
    /// How often each job is measured
    #[arg(long, global = true, value_name = "N", default_value_t = 3)]
    repeats: u32,
    /// How much data the load ranges over, or the size of the large file
    #[arg(long, global = true, value_name = "SIZE", default_value = "2G", value_parser = parse_size)]
    pub(super) data_size: u64,
    /// The most objects that this data may be in [default: 100000]; or how many `bucket` and
    /// `store` make [default: 10 and 130 million]
    #[arg(long, global = true, value_name = "N")]
    pub(super) objects: Option<u64>,
    /// Threads on each machine that makes load [default: 1, or 8 for files]
    #[arg(long, global = true, value_name = "N")]
    pub(super) threads: Option<u32>,
    /// Make the load on these nodes, or on `all`, and not here
    #[arg(long, global = true, value_name = "NODE", value_delimiter = ',')]
    pub(super) from: Vec<String>,
    /// Measure the disks and the network first
    #[arg(long, global = true)]
    pub(super) baseline: bool,
    /// Part of the name of all that the run stores [default: random]
    #[arg(long, global = true)]
    pub(super) name: Option<String>,
    /// Leave the data in place
    #[arg(long, global = true, requires = "name")]
    pub(super) keep: bool,
    /// Read the data that a run of this name and these sizes kept
    #[arg(long, global = true, requires = "name")]
    pub(super) filled: bool,
    /// The S3 endpoint [default: $AWS_ENDPOINT_URL]. The keys come from $AWS_ACCESS_KEY_ID and
    /// $AWS_SECRET_ACCESS_KEY
    #[arg(long, global = true, value_name = "URL")]
    endpoint: Option<String>,
    /// Use this bucket, and make none
    #[arg(long, global = true)]
    bucket: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Baselines {
    Taken,
    IfAsked,
}

fn parse_warmup(text: &str) -> Result<Duration, String> {
    if text == "0" { Ok(Duration::ZERO) } else { parse_duration(text) }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Load {
    /// Applies `--depth`.
    pub fn at_depths(&self, jobs: Vec<Job>) -> Vec<Job> {
        let mut chosen = Vec::new();
        for job in &jobs {
            let depths = if self.depth.is_empty() { &[job.depth][..] } else { &self.depth };
            for job in depths.iter().map(|&depth| Job { depth, ..*job }) {
                if !chosen.contains(&job) {
                    chosen.push(job);
                }
            }
        }
        chosen
    }

    /// Applies `--only`.
    pub fn only<J>(&self, mut chosen: Vec<J>, name: fn(&J) -> String) -> Result<Vec<J>> {
        // Whole words, so that `4k` is not `64k`, nor `randread-1` `randread-128`.
        let has =
            |job: &J, text: &String| format!("-{}-", name(job)).contains(&format!("-{text}-"));
        if let Some(text) = self.only.iter().find(|text| !chosen.iter().any(|job| has(job, text))) {
            let hint = "`shoal bench profiles` lists the built-in ones";
            return Err(Usage(format!("no job has `{text}` in its name; {hint}")).into());
        }
        chosen.retain(|job| self.only.is_empty() || self.only.iter().any(|text| has(job, text)));
        Ok(chosen)
    }

    /// For a verb that has no jobs to choose among, and no nodes to run on.
    pub fn refuse_others(&self, verb: &str) -> Result<()> {
        if !self.only.is_empty() || !self.from.is_empty() || self.baseline || self.filled {
            let text = format!("`bench {verb}` takes no --only, --from, --baseline or --filled");
            return Err(Usage(text).into());
        }
        Ok(())
    }

    pub fn one_depth(&self, default: u32) -> Result<u32> {
        match self.depth[..] {
            [] => Ok(default),
            [depth] => Ok(depth),
            _ => Err(Usage("this takes only one --depth".into()).into()),
        }
    }

    pub fn name(&self, session: &Session) -> String {
        self.name.clone().unwrap_or_else(|| format!("{:08x}", session.host.random_u64() as u32))
    }

    /// There is no default, so that load never goes to a service that was not meant.
    pub fn s3(&self) -> Result<Option<S3Endpoint>> {
        let named = || variable("AWS_ENDPOINT_URL_S3").or_else(|| variable("AWS_ENDPOINT_URL"));
        let Some(url) = self.endpoint.clone().or_else(named) else { return Ok(None) };
        let key =
            |name| variable(name).ok_or_else(|| Usage(format!("S3 jobs need {name} to be set")));
        let region = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"));
        Ok(Some(S3Endpoint {
            url,
            region: region.unwrap_or_else(|| "us-east-1".into()),
            access_key: key("AWS_ACCESS_KEY_ID")?,
            secret_key: key("AWS_SECRET_ACCESS_KEY")?,
            bucket: self.bucket.clone(),
        }))
    }

    fn plan(&self, session: &Session, jobs: Vec<Job>, notes: &mut Vec<String>) -> Result<Plan> {
        let mut jobs = self.only(self.at_depths(jobs), Job::name)?;
        let is_s3 = |job: &Job| job.target == Kind::S3;
        let s3 = if jobs.iter().any(is_s3) { self.s3()? } else { None };
        if s3.is_none() && jobs.iter().any(is_s3) {
            let remedy = "name one with --endpoint or AWS_ENDPOINT_URL";
            if jobs.iter().all(is_s3) {
                return Err(Usage(format!("S3 jobs need an endpoint: {remedy}")).into());
            }
            jobs.retain(|job| !is_s3(job));
            notes.push(format!("The S3 jobs were left out for lack of an endpoint: {remedy}"));
        }
        let plan = Plan {
            name: self.name(session),
            jobs,
            pool: self.pool.clone(),
            s3,
            warmup: self.warmup,
            duration: self.seconds.max(Duration::from_millis(1)),
            repeats: self.repeats,
            threads: self.threads.unwrap_or(1),
            data_bytes: self.data_size,
            objects_max: self.objects.unwrap_or(OBJECTS_MAX),
            beforehand: if self.filled { Beforehand::Filled } else { Beforehand::Empty },
            afterwards: if self.keep { Afterwards::Keep } else { Afterwards::Remove },
        };
        plan.check().map_err(|error| Usage(error.to_string()))?;
        Ok(plan)
    }

    /// Gives the report as far as it came, and how the run ended.
    pub async fn measure(
        &self,
        session: &Session,
        baselines: Baselines,
        jobs: Vec<Job>,
    ) -> Result<(Report, Result<()>)> {
        let mut notes = Vec::new();
        let plan = self.plan(session, jobs, &mut notes)?;
        let mut is_s3_ours = false;
        if let Some(s3) = &plan.s3 {
            let server = s3.server_name(&session.host).await?;
            notes.push(format!("S3 at {}, whose server is {server:?}", s3.url));
            is_s3_ours = server == "Shoal";
        }
        let has_baselines = baselines == Baselines::Taken || self.baseline;
        let has_file = session.named_config().is_some()
            || std::fs::exists(Config::DEFAULT_PATH).unwrap_or(false);
        let needs_cluster = has_baselines
            || !self.from.is_empty()
            || plan.jobs.iter().any(|job| job.target != Kind::S3)
            || (is_s3_ours && has_file);
        let config = needs_cluster.then(|| session.config()).transpose()?;
        let fleet = match &config {
            Some(config) => survey(session, config, &plan, &mut notes).await?,
            None => Fleet::default(),
        };
        let origin = match &self.from[..] {
            [] => Origin::Here,
            [all] if all == "all" => Origin::Nodes(fleet.node_names()),
            names => Origin::Nodes(names.into()),
        };
        if let Origin::Nodes(names) = &origin {
            notes.push(format!(
                "Load from {} on each of {}",
                counted(plan.threads, "thread"),
                names.join(", ")
            ));
        } else if !plan.jobs.is_empty() {
            notes.push(format!("Load from {} of one client", counted(plan.threads, "thread")));
        }

        let bar = progress::stage();
        let progress = |stage| bar.set_message(stage);
        let mut run = Run::new(&session.host, &plan, config.as_ref(), &fleet, &origin, &progress)?;
        run.is_s3_ours = is_s3_ours;
        run.report.notes.splice(..0, notes);
        let mut signals = StopSignals::catch()?;
        let work = async {
            if has_baselines {
                run.baselines(plan.duration.min(BASELINE_DURATION_MAX)).await?;
            }
            anyhow::Ok(run.jobs().await?)
        };
        let ending = tokio::select! {
            ending = work => ending,
            () = signals.next() => Err(anyhow!("interrupted")),
        };
        if let Err(error) = &ending {
            run.report.notes.push(format!("The run ended early: {}", one_line(error)));
            let finished = tokio::select! {
                finished = run.finish() => finished.map_err(anyhow::Error::from),
                () = signals.next() => Err(anyhow!("interrupted again")),
            };
            if let Err(error) = finished {
                let (name, cause) = (&plan.name, one_line(&error));
                bar.suspend(|| {
                    remark(format_args!(
                        "warning: data named shoal-bench-{name} may be left: {cause}"
                    ))
                });
            }
        }
        Ok((run.report, ending))
    }
}

async fn survey(
    session: &Session,
    config: &Config,
    plan: &Plan,
    notes: &mut Vec<String>,
) -> Result<Fleet> {
    let (endpoint, monitors) = session.reach(config);
    let map = monitors.latest_map().await?;
    let up = map.osds().filter(|osd| osd.is_up).count();
    let nodes = counted(map.nodes().count(), "node");
    notes.push(format!(
        "{nodes}, {up} of {} up, wire mode {}",
        counted(map.osds().count(), "OSD"),
        config.wire
    ));
    if plan.jobs.iter().any(|job| job.target != Kind::S3) {
        let missing = || shoal_client::Error::NoSuchPool(plan.pool.clone());
        let pool = map.pool_by_name(&plan.pool).with_context(missing)?;
        notes.push(format!(
            "Objects and images in the pool {}, of layout {}",
            plan.pool, pool.shape.layout
        ));
    }
    Ok(Fleet::reach(&endpoint, &map).await)
}
