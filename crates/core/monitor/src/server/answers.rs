//! Answers inquiries about placement groups, and about what may be done to OSDs.

use std::collections::BTreeSet;

use shoal_placement::{OsdId, PgId, PgRecord};

use super::assessment::{Assessment, Assessor};
use super::plan::{find_osds, no_pool};
use super::wording::{Tally, osd_list, quoted};
use crate::inquiry::Inquiry;
use crate::protocol::Refusal::{self, Invalid, NotFound};
use crate::{Liveness, PgCondition, PgDetail, PgFilter, PgOsd, PgPage, PgState, PgStatus, Verdict};

pub fn answer(
    cluster: &Assessor,
    caller: &shoal_wire::Identity,
    question: &str,
) -> Result<String, Refusal> {
    let json = match serde_json::from_str(question).map_err(|_| Refusal::malformed("inquiry"))? {
        Inquiry::ListPgs(filter) => serde_json::to_string(&list(cluster, &filter)?),
        Inquiry::QueryPg(pg) => serde_json::to_string(&query(cluster, pg)?),
        Inquiry::OkToStop(osds) => serde_json::to_string(&ok_to_stop(cluster, osds)?),
        Inquiry::SafeToDestroy(osds) => serde_json::to_string(&safe_to_destroy(cluster, osds)?),
        Inquiry::SlowRequests(osd) => {
            super::permission::require_admin(cluster.map, caller, "list slow requests")?;
            serde_json::to_string(&super::laggards::requests(cluster, osd)?)
        }
    };
    Ok(json.expect("plain data"))
}

fn list(cluster: &Assessor, filter: &PgFilter) -> Result<PgPage, Refusal> {
    let map = cluster.map;
    filter.pool.map(|pool| map.pool(pool).ok_or_else(|| no_pool(pool))).transpose()?;
    filter.osd.map(|osd| find_osds(map, [osd])).transpose()?;
    let state = filter.state.as_deref();
    if let Some(state) = state.filter(|state| !PgStatus::STATES.contains(state)) {
        let (state, known) = (quoted(state), PgStatus::STATES.join(", "));
        return Err(Invalid(format!("{state} is not a state of placement groups: use {known}")));
    }
    let pools = map.pools().filter(|pool| filter.pool.is_none_or(|id| id == pool.id));
    let mut matches = pools
        .flat_map(|pool| pool.pgs_after(filter.after).map(move |(pg, record)| (pool, pg, record)))
        .filter(|(_, _, record)| filter.osd.is_none_or(|osd| record.names(osd)))
        .map(|(pool, pg, record)| cluster.assess(pool, pg, record))
        .filter(|group| state.is_none_or(|state| group.states().any(|it| it == state)));
    let pgs: Vec<_> = matches.by_ref().take(PgPage::PGS_MAX).map(|it| it.status()).collect();
    Ok(PgPage { next: matches.next().and(pgs.last()).map(|last| last.pg), pgs })
}

fn query(cluster: &Assessor, pg: PgId) -> Result<PgDetail, Refusal> {
    let pool = cluster.map.pool(pg.pool).ok_or_else(|| no_pool(pg.pool))?;
    let (found, record) = pool.locate(pg.start);
    if found != pg {
        return Err(NotFound(format!(
            "there is no placement group {pg}, which may have been split or converted: its first hash is in {found}"
        )));
    }
    let host = |osd| {
        let node = cluster.map.osd(osd).and_then(|osd| cluster.map.node(osd.node));
        node.expect("a map has what records name").host.clone()
    };
    let heirs = record.heir_osds().map(|(position, osd)| PgOsd {
        osd,
        position: position.0,
        host: host(osd),
        liveness: cluster.liveness(osd),
        is_member: false,
        is_target: false,
        is_heir: true,
        state: "heir".into(),
    });
    let osds = record.osds().chain(record.learners()).map(|(position, osd)| {
        let (liveness, is_member) = (cluster.liveness(osd), record.position_of(osd).is_some());
        let state = match cluster.testimony(pg, record, osd) {
            _ if liveness == Liveness::Down => "down".into(),
            _ if !is_member => "learner".into(),
            (_, Some(PgState::WaitingFor(other))) => format!("waiting for osd.{other}"),
            (_, Some(PgState::Halted(reason))) => format!("halted: {reason}"),
            (condition, _) => condition.to_string(),
        };
        let is_target = record.target_position_of(osd).is_some();
        let (position, host) = (position.0, host(osd));
        PgOsd { osd, position, host, liveness, is_member, is_target, is_heir: false, state }
    });
    let group = cluster.assess(pool, pg, record);
    let show = |text: &str| cluster.audience.show(text).to_owned();
    Ok(PgDetail {
        status: group.status(),
        min_size: group.shape.min_size,
        osds: osds.chain(heirs).collect(),
        obstacle: group.obstacle().map(show),
        lost: group.lost().iter().map(String::as_str).map(show).collect(),
        damaged: group.damaged().map(|(osd, object)| (*osd, show(object))).collect(),
    })
}

fn ok_to_stop(cluster: &Assessor, osds: Vec<OsdId>) -> Result<Verdict, Refusal> {
    let osds: BTreeSet<OsdId> = find_osds(cluster.map, osds)?.iter().map(|osd| osd.id).collect();
    let [mut narrow, mut short, mut inactive, mut fragile, mut degraded]: [Tally; 5] =
        Default::default();
    let stops = |osd: OsdId| osds.contains(&osd) && cluster.map.is_up(osd);
    let is_touched = |group: &Assessment| {
        let is_waiting = group.condition == PgCondition::Waiting;
        let rescuers = group.record.learners().filter(|_| is_waiting);
        group.record.osds().chain(rescuers).any(|(_, osd)| stops(osd))
    };
    let groups = cluster.map.pools().flat_map(|pool| {
        let named = pool.pgs().filter(|(_, record)| record.named().any(stops));
        named.map(move |(pg, record)| cluster.assess(pool, pg, record))
    });
    let mut is_lasting = false;
    for group in groups.filter(is_touched) {
        let Assessment { shape, record, .. } = group;
        let others = || record.osds().map(|(_, osd)| osd).filter(|&osd| !stops(osd));
        let running = others().filter(|&osd| cluster.liveness(osd) != Liveness::Down).count();
        let sound = others().filter(|&osd| group.damaged().all(|it| it.0 != osd)).count();
        let min_size = usize::from(shape.min_size);
        // One that is up in the map may only be late with its report.
        is_lasting |= others().filter(|&osd| cluster.map.is_up(osd)).count() < min_size
            || group.condition == PgCondition::Halted
            || sound < usize::from(shape.layout.k);
        let tally = if running + (group.missing as usize) < min_size {
            &mut narrow
        } else if running < min_size {
            &mut short
        } else if group.condition != PgCondition::Active {
            &mut inactive
        } else if sound < shape.layout.k.into() {
            &mut fragile
        } else {
            &mut degraded
        };
        tally.add(group.pg);
    }
    let obstacles = [
        (
            narrow,
            "would have fewer members than min_size, and stop serving: stop fewer OSDs at \
             once, or first run `shoal osd drain`",
        ),
        (
            short,
            "would stop serving, being short of a member already: wait until `shoal status` \
             shows none degraded",
        ),
        (inactive, "cannot be vouched for now: wait until `shoal status` shows all active"),
        (fragile, "would be left with too few undamaged members: see `shoal health detail`"),
    ];
    let mut outlook =
        format!("{degraded} would have less redundancy meanwhile, and all would serve");
    let mut interrupted = Tally::default();
    let heirs_stop = |record: &PgRecord| record.heir_osds().any(|(_, osd)| stops(osd));
    cluster.map.pgs().filter(|it| heirs_stop(it.1)).for_each(|it| interrupted.add(it.0));
    if interrupted.count > 0 {
        outlook += &format!("; the conversion of {interrupted} would begin again");
    }
    let verdict = verdict(obstacles.iter().filter_map(|(it, what)| reason(it, what)), outlook);
    Ok(Verdict { transient: !verdict.ok && !is_lasting, ..verdict })
}

fn safe_to_destroy(cluster: &Assessor, osds: Vec<OsdId>) -> Result<Verdict, Refusal> {
    let osds = find_osds(cluster.map, osds)?;
    let ids: BTreeSet<OsdId> = osds.iter().map(|osd| osd.id).collect();
    let [mut held, mut awaited, mut unsound, mut bequeathed]: [Tally; 4] = Default::default();
    let mut is_lasting = false;
    // No record names an heir whose hand-over a rebuilt quorum has lost.
    let reports = ids.iter().filter_map(|&osd| cluster.census.report(osd));
    let inherited: BTreeSet<_> = reports.flat_map(|report| &report.inherited).copied().collect();
    for pool in cluster.map.pools() {
        let has_strayed = |osd: OsdId| {
            cluster.map.osd(osd).is_some_and(|osd| !pool.shape.rule.covers(cluster.map, osd))
        };
        let is_moving = pool.pgs().any(|(_, record)| record.named().any(has_strayed));
        // An OSD that is down has left its groups, but still has what they held then.
        let may_hold = osds.iter().any(|osd| {
            let fits = pool.shapes().any(|shape| shape.rule.covers(cluster.map, osd));
            (fits || is_moving) && !osd.is_up && osd.address.is_some()
        });
        for (pg, record) in pool.pgs() {
            if record.osds().any(|(_, osd)| ids.contains(&osd)) {
                held.add(pg);
            } else if record.named().any(|osd| ids.contains(&osd)) {
                awaited.add(pg);
            } else if inherited.contains(&pg) && cluster.census.halt(pg, record).is_some() {
                bequeathed.add(pg);
            } else if may_hold {
                let group = cluster.assess(pool, pg, record);
                if group.is_sound() {
                    continue;
                }
                unsound.add(pg);
                let up = record.osds().filter(|&(_, osd)| cluster.map.is_up(osd)).count();
                is_lasting |= up < group.shape.layout.width()
                    || group.condition == PgCondition::Halted
                    || !group.lost().is_empty()
                    || group.damaged().next().is_some();
            }
        }
    }
    let open = osds.iter().filter(|osd| osd.is_up && osd.is_in() && osd.weight > 0);
    let open: Vec<OsdId> = open.map(|osd| osd.id).collect();
    is_lasting |= held.count + awaited.count + bequeathed.count > 0 || !open.is_empty();
    let obstacles = [
        reason(&held, "would lose a member: run `shoal osd drain`, and wait"),
        reason(
            &awaited,
            "would be left without a target: run `shoal osd out`, add a disk if there is no \
             other place, and wait",
        ),
        reason(
            &unsound,
            "may have an older copy there, and cannot be shown to have full redundancy: wait \
             until `shoal status` is ok",
        ),
        reason(&bequeathed, "may have the only copy there: see `shoal health detail`"),
        (!open.is_empty() && held.count + awaited.count == 0).then(|| {
            format!("{} may be given data at any time: run `shoal osd out`", osd_list(open))
        }),
    ];
    let outlook = format!("no placement group needs {}", osd_list(ids));
    let verdict = verdict(obstacles.into_iter().flatten(), outlook);
    Ok(Verdict { transient: !verdict.ok && !is_lasting, ..verdict })
}

fn reason(tally: &Tally, what: &str) -> Option<String> {
    (tally.count > 0).then(|| format!("{tally} {what}"))
}

fn verdict(obstacles: impl Iterator<Item = String>, outlook: String) -> Verdict {
    let reasons: Vec<String> = obstacles.collect();
    let ok = reasons.is_empty();
    Verdict { ok, transient: false, reasons: if ok { vec![outlook] } else { reasons } }
}
