//! The reactor's slow timer: it tells the monitors how the OSDs are, and deals with stalled groups.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use shoal_io::Instant;
use shoal_monitor::{GroupReport, OsdReport, PgState, REPORT_INTERVAL, Slowness};
use shoal_pg::{Index, State};
use shoal_placement::{ClusterMap, Epoch, OsdId, PgId, Term};

use crate::findings::Verdict;
use crate::osd::Osd;
use crate::replica::Replica;
use crate::service::Service;

/// How long a change waits for others to share its report.
const GATHER_DELAY: Duration = Duration::from_millis(55);
/// A member that has held a group back for this many intervals is evicted. Counting looks rather
/// than time keeps a primary that was itself paused from blaming others.
const LOOKS_BEFORE_EVICTION: u32 = 5;
/// An active group is reported as waiting after this many. Under overload a write can outlast one.
const LOOKS_BEFORE_ALARM: u32 = 2;

/// Where each group that waits for a member stands, and for how many looks it has stood there.
type Waiting = BTreeMap<(OsdId, PgId), ((Term, Index), u32)>;

pub(crate) async fn run(service: Rc<Service>) {
    let host = &service.host;
    let (mut waiting, mut next_prod) = (Waiting::new(), host.now());
    loop {
        if host.now() >= next_prod {
            waiting = prod(&service, &waiting);
            service.osds().iter().for_each(|osd| take_timings(osd, host.now()));
            next_prod = host.now() + REPORT_INTERVAL;
        }
        let news = service.news();
        let reports = service.osds().iter().map(|osd| report(&service, osd, &waiting)).collect();
        if let Err(error) = service.monitors.report(reports).await {
            tracing::debug!("cannot report to the monitors: {error}");
        }
        let change = async {
            service.news_since(news).await;
            host.sleep(GATHER_DELAY).await;
        };
        let _ = host.timeout(next_prod - host.now(), change).await;
    }
}

fn take_timings(osd: &Osd, now: Instant) {
    let times = osd.store.take_service_times();
    osd.log_timings.borrow_mut().add(times.log, now);
    osd.data_timings.borrow_mut().add(times.data, now);
}

fn slowness(osd: &Osd, now: Instant) -> Slowness {
    let (counts, requests) = osd.odometer.logbook.reading();
    let [log, data] = [&osd.log_timings, &osd.data_timings].map(|it| it.borrow().reading(now));
    Slowness { counts, requests, log, data }
}

fn standing(replica: &Replica) -> (Term, Index) {
    (replica.term, replica.group.committed())
}

/// A member drops a message whose term it does not learn in time, so stalled groups ask again.
fn prod(service: &Service, before: &Waiting) -> Waiting {
    let mut waiting = Waiting::new();
    for osd in service.osds() {
        service.peers.share_space(&osd);
        let awaiting = |replica: &Replica| {
            let awaited = replica.awaited(service);
            (!awaited.is_empty()).then(|| (standing(replica), awaited))
        };
        for (pg, (now, awaited)) in osd.survey(awaiting) {
            let unmoved = before.get(&(osd.id, pg)).filter(|(then, _)| *then == now);
            let looks = unmoved.map_or(0, |(_, looks)| looks.saturating_add(1));
            waiting.insert((osd.id, pg), (now, looks));
            osd.update(service, pg, |replica| {
                if looks > 0 {
                    awaited.iter().for_each(|member| replica.group.handle_silence(*member));
                }
                if looks == LOOKS_BEFORE_EVICTION {
                    let names: Vec<_> = awaited.iter().map(|osd| format!("osd.{osd}")).collect();
                    tracing::warn!("group {pg} has stalled, and gives up on {}", names.join(", "));
                }
                if looks >= LOOKS_BEFORE_EVICTION {
                    tracing::trace!(target: "rare", "a member stalls for too long");
                    replica.group.handle_stall(&awaited);
                }
            });
        }
    }
    waiting
}

fn report(service: &Service, osd: &Osd, waiting: &Waiting) -> OsdReport {
    let trouble = |replica: &Replica| {
        let config = replica.config.as_ref()?;
        let looks = waiting
            .get(&(osd.id, replica.shard.pg))
            .filter(|(then, _)| *then == standing(replica))
            .map_or(0, |(_, looks)| *looks);
        let awaited = || replica.awaited(service).into_iter().find(|other| *other != osd.id);
        let lacking =
            || config.members.iter().find(|seat| !replica.group.sound_members().contains(seat));
        match replica.group.state() {
            State::Halted(halt) => {
                Some(PgState::Halted(replica.ruin.clone().unwrap_or_else(|| halt.to_string())))
            }
            State::Frozen => {
                Some(lacking().map_or(PgState::Peering, |seat| PgState::WaitingFor(seat.osd)))
            }
            // Every new term and new link waits for a moment. Only a lasting wait is a fault.
            State::Peering | State::Outside => {
                Some(awaited().filter(|_| looks > 0).map_or(PgState::Peering, PgState::WaitingFor))
            }
            State::Active if looks >= LOOKS_BEFORE_ALARM => {
                Some(PgState::WaitingFor(awaited().unwrap_or(osd.id)))
            }
            State::Active => replica.unreachable(service).next().map(|_| PgState::Peering),
        }
    };
    let mut inactive: BTreeMap<_, _> = osd.survey(trouble).into_iter().collect();
    let map = service.map();
    let locate = |replica: &Replica| {
        let held = replica.shard.pg;
        map.locate(held.pool, held.start).map(|(pg, _)| (held, pg))
    };
    let mut split = BTreeSet::new();
    let mut inherited: BTreeSet<_> =
        osd.orphans.borrow().iter().filter_map(locate).map(|(_, pg)| pg).collect();
    for (held, pg) in osd.unplaced.borrow().iter().filter_map(locate) {
        let lost = if held.generation > pg.generation {
            inherited.insert(pg);
            "conversion"
        } else if held.generation == pg.generation && held.depth > pg.depth {
            split.insert(pg);
            "split"
        } else {
            "move"
        };
        let reason = format!("the disk has seen a {lost} that the monitors have lost");
        inactive.insert(pg, PgState::Halted(reason));
    }
    let usage = osd.store.usage();
    OsdReport {
        osd: osd.id,
        epoch: service.epoch(),
        total_bytes: usage.total_bytes,
        used_bytes: usage.used_bytes,
        full: usage.full,
        groups: osd
            .survey(|replica| replica.leads().then(|| group_report(osd, replica, &map)))
            .into_iter()
            .collect(),
        inactive,
        split,
        inherited,
        recovered_bytes: osd.recovered_bytes.get(),
        repaired_objects: osd.repaired_objects.get(),
        media: osd.store.media(),
        traffic: Some(osd.odometer.reading()),
        slowness: slowness(osd, service.host.now()),
    }
}

fn group_report(osd: &Osd, replica: &Replica, map: &ClusterMap) -> GroupReport {
    // Under an erasure code, the primary's shard stands for each of those that hold data.
    let shares = map.shape(replica.shard.pg).map_or(1, |shape| u64::from(shape.layout.k));
    let (usage, findings) = (osd.store.shard_usage(replica.shard), &replica.note.findings);
    let mut report = GroupReport {
        objects: usage.objects,
        stored_bytes: usage.bytes.saturating_sub(usage.hole_bytes),
        compressed_bytes: usage.compressed_bytes.saturating_mul(shares),
        uncompressed_bytes: usage.uncompressed_bytes.saturating_mul(shares),
        copied_permille: osd.ledger.permille(replica.shard.pg),
        obstacle: osd.ledger.obstacle(replica.shard.pg),
        scrubbed: Epoch(findings.scrubbed_epoch),
        scrubbed_ms: findings.scrubbed_ms,
        scrub_was_partial: findings.scrub_was_partial,
        ..GroupReport::default()
    };
    for flaw in &findings.flaws {
        match flaw.verdict() {
            Verdict::BadCopy(osd) => report.damaged.push((osd, flaw.object().to_string())),
            _ => report.lost.push(flaw.object().to_string()),
        }
    }
    report
}
