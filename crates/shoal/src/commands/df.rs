//! `shoal df`: space by device class, and by pool.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use shoal_monitor::PoolStatus;
use shoal_placement::DeviceClass;

use crate::session::Session;
use crate::terminal::{Table, percent, size};

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    all: Raw,
    classes: BTreeMap<DeviceClass, Raw>,
    pools: Vec<PoolStatus>,
}

#[derive(Default, Serialize)]
struct Raw {
    raw_used_bytes: u64,
    raw_total_bytes: u64,
}

pub async fn run(session: &Session) -> Result<()> {
    let status = session.monitors()?.status().await?;
    let mut classes = BTreeMap::<_, Raw>::new();
    for osd in &status.osds {
        let class = classes.entry(osd.class).or_default();
        class.raw_used_bytes += osd.used_bytes;
        class.raw_total_bytes += osd.total_bytes;
    }
    let all =
        Raw { raw_used_bytes: status.raw_used_bytes, raw_total_bytes: status.raw_total_bytes };
    let report = Report { all, classes, pools: status.pools };
    session.show(&report, || report.describe())
}

impl Report {
    fn describe(&self) -> String {
        let mut raw = Table::new(["CLASS", ">SIZE", ">USED", ">FREE", ">USE"]);
        let classes = self.classes.iter().map(|(class, space)| (class.to_string(), space));
        for (name, space) in classes.chain([("total".into(), &self.all)]) {
            let Raw { raw_used_bytes: used, raw_total_bytes: total } = *space;
            let free = size(total.saturating_sub(used));
            raw.row([&name, &size(total), &size(used), &free, &percent(used, total)]);
        }
        let mut pools = Table::new(["POOL", "LAYOUT", ">OBJECTS", ">STORED", ">AVAILABLE"]);
        for pool in &self.pools {
            let (stored, available) = (size(pool.stored_bytes), size(pool.available_bytes));
            pools.row([&pool.name, &pool.layout, &pool.objects, &stored, &available]);
        }
        format!("{raw}\n{pools}")
    }
}
