//! `shoal osd`: the cluster's disks.

use anyhow::Result;
use clap::Subcommand;
use serde::Serialize;
use shoal_monitor::OsdStatus;

use crate::session::Session;
use crate::terminal::{Table, percent, size};

#[derive(Subcommand)]
pub enum Verb {
    /// Show the OSDs by rack and host
    Tree,
    /// Show how full each OSD is
    Df,
}

#[derive(Serialize)]
struct Report<'a> {
    osds: &'a [OsdStatus],
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let osds = session.monitors()?.status().await?.osds;
        session.show(&Report { osds: &osds }, || match self {
            Self::Tree => tree(osds.clone()),
            Self::Df => usage(&osds),
        })
    }
}

fn tree(mut osds: Vec<OsdStatus>) -> String {
    // By length first, so that node-10 follows node-9.
    osds.sort_by_cached_key(|osd| (osd.rack.clone(), osd.host.len(), osd.host.clone(), osd.id));
    // A weight starts as the capacity in MiB.
    let weight =
        |osds: &[OsdStatus]| size(osds.iter().map(|osd| u64::from(osd.weight) << 20).sum());
    let mut table = Table::new(["NAME", "CLASS", ">WEIGHT", "STATE"]);
    for rack in osds.chunk_by(|a, b| a.rack == b.rack) {
        table.row([&format!("rack {}", rack[0].rack), &"", &weight(rack), &""]);
        for host in rack.chunk_by(|a, b| a.host == b.host) {
            table.row([&format!("  host {}", host[0].host), &"", &weight(host), &""]);
            for osd in host {
                let weight = weight(std::slice::from_ref(osd));
                table.row([&format!("    osd.{}", osd.id), &osd.class, &weight, &state(osd)]);
            }
        }
    }
    table.to_string()
}

fn usage(osds: &[OsdStatus]) -> String {
    let mut table =
        Table::new(["OSD", "NODE", "CLASS", ">SIZE", ">USED", ">USE", ">GROUPS", "STATE"]);
    for osd in osds {
        table.row([
            &format!("osd.{}", osd.id),
            &osd.node_name,
            &osd.class,
            &size(osd.total_bytes),
            &size(osd.used_bytes),
            &percent(osd.used_bytes, osd.total_bytes),
            &osd.pgs,
            &state(osd),
        ]);
    }
    table.to_string()
}

fn state(osd: &OsdStatus) -> String {
    let out = if osd.is_in { "" } else { ", out" };
    let full = if osd.full { ", full" } else { "" };
    format!("{}{out}{full}", osd.liveness)
}
