//! The reactor's one slow timer: it tells the monitors how the OSDs are, and prods stalled groups.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use shoal_monitor::{GroupReport, Monitors, OsdReport, PgState, REPORT_INTERVAL};
use shoal_pg::{Index, State};
use shoal_placement::{OsdId, PgId};

use crate::osd::Osd;
use crate::replica::Replica;
use crate::service::Service;

/// How long a change waits for others to share its report.
const GATHER_DELAY: Duration = Duration::from_millis(50);

/// The groups that were waiting for a member at the last look, and how far they had committed.
type Waiting = BTreeMap<(OsdId, PgId), Index>;

pub(crate) async fn run(service: Rc<Service>, monitors: Monitors) {
    let host = &service.host;
    let (mut waiting, mut stalled, mut next_prod) = (Waiting::new(), Waiting::new(), host.now());
    loop {
        if host.now() >= next_prod {
            (waiting, stalled) = prod(&service, &waiting);
            next_prod = host.now() + REPORT_INTERVAL;
        }
        service.report_due.set(false);
        let reports = service.osds().iter().map(|osd| report(&service, osd, &stalled)).collect();
        if let Err(error) = monitors.report(reports).await {
            tracing::debug!("cannot report to the monitors: {error}");
        }
        let change = async {
            while !service.report_due.get() {
                service.changed.notified().await;
            }
            host.sleep(GATHER_DELAY).await;
        };
        let _ = host.timeout(next_prod - host.now(), change).await;
    }
}

/// Returns the groups that wait now, and those of them that have not moved since the last look.
/// A member drops a message whose term it does not learn in time, so these ask again.
fn prod(service: &Service, before: &Waiting) -> (Waiting, Waiting) {
    let (mut waiting, mut stalled) = (Waiting::new(), Waiting::new());
    for osd in service.osds() {
        service.peers.share_space(&osd);
        let awaiting = |replica: &Replica| {
            Some((replica.group.committed(), replica.group.awaited()))
                .filter(|(_, awaited)| !awaited.is_empty())
        };
        for (pg, (committed, awaited)) in osd.survey(awaiting) {
            waiting.insert((osd.id, pg), committed);
            if before.get(&(osd.id, pg)) == Some(&committed) {
                stalled.insert((osd.id, pg), committed);
                osd.update(service, pg, |replica| {
                    awaited.iter().for_each(|member| replica.group.handle_silence(*member))
                });
            }
        }
    }
    (waiting, stalled)
}

fn report(service: &Service, osd: &Osd, stalled: &Waiting) -> OsdReport {
    let usage = osd.store.usage();
    let mut report = OsdReport {
        osd: osd.id,
        epoch: service.epoch(),
        total_bytes: usage.total_bytes,
        used_bytes: usage.used_bytes,
        full: usage.full,
        ..OsdReport::default()
    };
    for (pg, usage) in
        osd.survey(|replica| replica.leads().then(|| osd.store.shard_usage(replica.shard)))
    {
        let (objects, stored_bytes) = (usage.objects, usage.bytes);
        report.groups.insert(pg, GroupReport { objects, stored_bytes, ..GroupReport::default() });
    }
    let trouble = |replica: &Replica| {
        let is_stalled =
            stalled.get(&(osd.id, replica.shard.pg)) == Some(&replica.group.committed());
        let unreachable = || {
            replica
                .others()
                .find(|member| replica.leads() && service.peers.link_to(service, *member).is_none())
        };
        let silent = || {
            replica.group.awaited().first().and_then(|position| replica.record.member(*position))
        };
        match replica.group.state() {
            State::Halted(halt) => Some(PgState::Halted(halt.to_string())),
            State::Peering => {
                Some(unreachable().or_else(silent).map_or(PgState::Peering, PgState::WaitingFor))
            }
            State::Active => {
                unreachable().or_else(|| is_stalled.then(silent)?).map(PgState::WaitingFor)
            }
        }
    };
    report.inactive.extend(osd.survey(trouble));
    report.inactive.extend(
        osd.damaged().into_iter().map(|(pg, damage)| (pg, PgState::Halted(damage.to_string()))),
    );
    report
}
