//! `shoal pg`: looking at placement groups.

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use clap::builder::PossibleValuesParser;
use serde_json::json;
use shoal_monitor::{PgDetail, PgFilter, PgOsd, PgStatus};
use shoal_placement::{OsdId, PgId};

use super::osd::parse_osd;
use crate::session::Session;
use crate::terminal::{Table, counted, percent, printable, size};

#[derive(Subcommand)]
pub enum Verb {
    /// List placement groups
    #[command(alias = "list")]
    Ls {
        /// Only those in this state
        #[arg(value_parser = PossibleValuesParser::new(PgStatus::STATES))]
        state: Option<String>,
        /// Only those of this pool
        #[arg(short, long)]
        pool: Option<String>,
        /// Only those that this OSD holds, or is to hold
        #[arg(long, value_parser = parse_osd)]
        osd: Option<OsdId>,
    },
    /// Show one group, and what each of its OSDs says of it
    Query { pg: PgId },
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let monitors = session.monitors()?;
        match self {
            Self::Query { pg } => {
                let detail = monitors.query_pg(pg).await?;
                session.show(&detail, || describe(&detail))
            }
            Self::Ls { state, pool, osd } => {
                let map = monitors.latest_map().await?;
                let pool = pool.map(|name| {
                    let unknown =
                        || format!("there is no pool {name:?}; `shoal pool ls` lists the pools");
                    map.pool_by_name(&name).map(|pool| pool.id).with_context(unknown)
                });
                if let Some(osd) = osd {
                    ensure!(
                        map.osd(osd).is_some(),
                        "there is no osd.{osd}: `shoal osd tree` lists the OSDs"
                    );
                }
                let mut filter = PgFilter { pool: pool.transpose()?, osd, state, after: None };
                let mut pgs = Vec::new();
                loop {
                    let page = monitors.list_pgs(&filter).await?;
                    pgs.extend(page.pgs);
                    filter.after = page.next;
                    if filter.after.is_none() {
                        return session.show(&json!({ "pgs": pgs }), || list(&pgs));
                    }
                }
            }
        }
    }
}

fn list(pgs: &[PgStatus]) -> String {
    let mut table = Table::new([
        "GROUP", "POOL", "STATE", ">OBJECTS", ">STORED", ">PRIMARY", "MEMBERS", "TARGET",
    ]);
    for pg in pgs {
        let (members, mut target) = (seats(&pg.members), seats(&pg.target));
        if !pg.heirs.is_empty() {
            target += &format!(", then {}", seats(&pg.heirs));
        }
        let stored = size(pg.stored_bytes);
        table.row([
            &pg.pg,
            &pg.pool,
            &state(pg),
            &pg.objects,
            &stored,
            &pg.primary,
            &members,
            &target,
        ]);
    }
    table.to_string()
}

fn describe(detail: &PgDetail) -> String {
    let pg = &detail.status;
    let scrubbed = jiff::Timestamp::from_second((pg.scrubbed_ms / 1000) as i64).ok();
    let scrubbed = scrubbed.filter(|_| pg.scrubbed_ms > 0);
    let mut lines = vec![
        ("group", format!("{} of the pool {}, term {}", pg.pg, pg.pool, pg.term)),
        ("state", state(pg)),
        ("layout", pg.layout.to_string()),
        ("data", format!("{}, {}", counted(pg.objects, "object"), size(pg.stored_bytes))),
        ("members", format!("{}; writes need {}", seats(&pg.members), detail.min_size)),
        ("target", seats(&pg.target)),
        ("scrubbed", scrubbed.map_or("never".into(), |time| time.to_string())),
    ];
    lines.extend((!pg.heirs.is_empty()).then(|| ("heirs", seats(&pg.heirs))));
    lines.extend(detail.obstacle.clone().map(|obstacle| ("blocked", obstacle)));
    lines.extend(detail.lost.iter().map(|object| ("lost", object.clone())));
    let damaged = detail.damaged.iter();
    lines.extend(damaged.map(|(osd, object)| ("damaged", format!("on osd.{osd}: {object}"))));
    let line = |(label, text): &(_, String)| format!("{label:<9} {}\n", printable(text.as_bytes()));

    let mut table = Table::new(["OSD", ">SHARD", "HOST", "LIVENESS", "ROLE", "SAYS"]);
    for PgOsd { osd, host, liveness, is_member, is_target, is_heir, state, position } in
        &detail.osds
    {
        let role = match (is_member, is_target) {
            _ if *is_heir => "heir",
            (false, _) => "learner",
            (true, true) if *osd == pg.primary => "primary",
            (true, false) if *osd == pg.primary => "primary, leaving",
            (true, true) => "member",
            (true, false) => "member, leaving",
        };
        table.row([&format!("osd.{osd}"), position, host, liveness, &role, state]);
    }
    format!("{}\n{table}", lines.iter().map(line).collect::<String>())
}

fn state(pg: &PgStatus) -> String {
    match pg.copied_permille {
        Some(permille) => format!("{} ({})", pg.state, percent(permille.into(), 1000)),
        None => pg.state.clone(),
    }
}

/// By position, with a dash for a gap.
fn seats(osds: &[Option<OsdId>]) -> String {
    let seat = |osd: &Option<OsdId>| osd.map_or("-".into(), |osd| osd.to_string());
    osds.iter().map(seat).collect::<Vec<_>>().join(",")
}
