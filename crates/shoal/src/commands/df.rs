//! `shoal df`: space by device class, and by pool.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use shoal_monitor::{Liveness, PoolStatus};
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
    // As the total does, the classes leave out OSDs that are down and out.
    for osd in status.osds.iter().filter(|osd| osd.is_in || osd.liveness != Liveness::Down) {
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
        let mut pools = Table::new([
            "POOL",
            "LAYOUT",
            ">OBJECTS",
            ">STORED",
            ">RAW",
            ">AVAILABLE",
            "COMPRESSED",
        ]);
        for pool in &self.pools {
            let [stored, raw, available] =
                [pool.stored_bytes, pool.raw_bytes, pool.available_bytes].map(size);
            let layout = match pool.conversion.as_ref().and_then(|it| it.former_layout) {
                Some(former) => format!("{former} to {}", pool.layout),
                None => pool.layout.to_string(),
            };
            let compressed = match pool.uncompressed_bytes {
                0 => "-".into(),
                before => format!("{} to {}", size(before), size(pool.compressed_bytes)),
            };
            pools.row([&pool.name, &layout, &pool.objects, &stored, &raw, &available, &compressed]);
        }
        format!("{raw}\n{pools}")
    }
}
