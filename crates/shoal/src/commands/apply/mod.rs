//! `shoal apply`: makes the cluster as a file says. It adds and changes, and never removes.

mod exports;
mod file;
mod file_systems;
mod images;
mod plan;
mod pools;
mod settings;
mod targets;
mod users;
mod values;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use self::file::File;
use self::plan::{Action, Plan, Setup};
use crate::session::{Format, Session};
use crate::terminal::{Consent, announce, counted, remark};

#[derive(Args)]
pub struct Apply {
    /// Settings, pools, users, images, file systems, NFS exports and iSCSI targets, in TOML
    file: PathBuf,
    /// Only show the plan
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Apply {
    pub async fn run(self, session: &Session) -> Result<()> {
        let name = self.file.display();
        let file = File::read(&self.file).with_context(|| format!("cannot read {name}"))?;
        let client = session.client().await?;
        let status = session.monitors()?.status().await?;
        let folder = self.file.parent().unwrap_or(".".as_ref());
        let setup = Setup { session, client, status, file: &file, folder };
        let plan = make_plan(&setup).await;
        let plan = plan.with_context(|| format!("cannot apply {name}, and nothing was changed"))?;
        let mut data = json!({ "steps": plan.steps, "unlisted": plan.unlisted, "applied": false });
        let count = plan.steps.len();
        if self.dry_run || count == 0 {
            return session.show(&data, || plan.to_string());
        }
        // Whether or not anyone reads the plan, the work goes on.
        match session.format() {
            Format::Plain => announce(plan.to_string().trim_end()),
            _ => remark(plan.to_string().trim_end()),
        }
        match plan.steps.iter().find(|step| step.action == Action::Convert) {
            Some(step) => self.consent.require(&format!("{step}, which moves its data"))?,
            None => self.consent.ask_a_person(&format!("take {}", counted(count, "step")))?,
        }
        for (step, done) in plan.steps.into_iter().zip(0..) {
            let failed = format!("cannot {step}, with {done} of {} done", counted(count, "step"));
            step.work.await.context(failed)?;
        }
        data["applied"] = true.into();
        session.show(&data, || "Done.\n".into())
    }
}

/// Each kind comes after those that it needs.
async fn make_plan<'a>(setup: &'a Setup<'a>) -> Result<Plan<'a>> {
    let mut plan = Plan::default();
    settings::plan(setup, &mut plan);
    pools::plan(setup, &mut plan)?;
    users::plan(setup, &mut plan).await?;
    images::plan(setup, &mut plan).await?;
    file_systems::plan(setup, &mut plan).await?;
    exports::plan(setup, &mut plan).await?;
    targets::plan(setup, &mut plan).await?;
    Ok(plan)
}
