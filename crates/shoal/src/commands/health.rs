//! `shoal health`: what is wrong, and in detail what to do and which objects it touches.

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;
use shoal_monitor::{Casualty, Status};

use crate::session::Session;
use crate::terminal::printable;

#[derive(Args)]
pub struct Health {
    depth: Option<Depth>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Depth {
    /// Also give each remedy, and name the objects that are lost or damaged
    Detail,
}

impl Health {
    pub async fn run(self, session: &Session) -> Result<()> {
        let status = session.monitors()?.status().await?;
        let Status { health, messages, lost, damaged, .. } = &status;
        let data =
            json!({ "health": health, "messages": messages, "lost": lost, "damaged": damaged });
        session.show(&data, || {
            let mut lines = vec![health.to_string()];
            for message in messages {
                lines.push(format!("[{}] {}: {}", message.severity, message.code, message.summary));
                lines.extend(self.depth.map(|_| format!("    {}", message.remedy)));
            }
            let text: String = lines.iter().map(|line| printable(line.as_bytes()) + "\n").collect();
            text + &self.depth.map(|_| casualties(&status)).unwrap_or_default()
        })
    }
}

/// A line for each object that is lost, and each copy that is beyond repair.
pub fn casualties(status: &Status) -> String {
    let line = |Casualty { pool, pg, object, osd }: &Casualty| {
        let harm = osd.map_or("lost".into(), |osd| format!("damaged on osd.{osd}"));
        printable(format!("{harm}: pool {pool}, group {pg}: {object}").as_bytes()) + "\n"
    };
    status.lost.iter().chain(&status.damaged).map(line).collect()
}
