//! `shoal config`: the cluster's few settings.

use std::time::Duration;

use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use serde_json::json;
use shoal_monitor::{PolicyStatus, Setting};

use crate::session::Session;
use crate::terminal::{Table, parse_duration, span};

#[derive(Subcommand)]
pub enum Verb {
    /// List the settings
    #[command(alias = "list")]
    Ls,
    /// Change a setting, for the whole cluster and at once
    Set {
        key: Key,
        /// From a second to a year: 90s, 10m, 1.5h or 7d
        #[arg(value_parser = parse_duration)]
        value: Duration,
    },
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Key {
    /// How long an OSD is down before its data is rebuilt elsewhere
    #[value(alias = "out-after", alias = "out_after_s")]
    OutAfter,
    /// How often everything is verified
    #[value(alias = "scrub-interval", alias = "scrub_interval_s")]
    ScrubInterval,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let monitors = session.monitors()?;
        if let Self::Set { key, value } = self {
            let setting = match key {
                Key::OutAfter => Setting::OutAfter(value),
                Key::ScrubInterval => Setting::ScrubInterval(value),
            };
            monitors.configure(setting).await?;
        }
        let PolicyStatus { out_after_s, scrub_interval_s, .. } = monitors.status().await?.policy;
        let data = json!({ "out_after_s": out_after_s, "scrub_interval_s": scrub_interval_s });
        session.show(&data, || {
            let mut table = Table::new(["KEY", "VALUE", "MEANING"]);
            for (key, seconds) in
                [(Key::OutAfter, out_after_s), (Key::ScrubInterval, scrub_interval_s)]
            {
                let key = key.to_possible_value().expect("no key is skipped");
                let meaning = key.get_help().expect("each key has its comment");
                table.row([&key.get_name(), &span(seconds), meaning]);
            }
            table.to_string()
        })
    }
}
