//! Carries the primaries' proposals to the monitors, many at a time, until each has a later term.

use std::rc::Rc;
use std::time::Duration;

use shoal_monitor::Proposal;
use shoal_placement::Position;

use crate::service::{PATIENCE, Service};

const BATCH_MAX: usize = 256;
/// How long a proposal waits for others to share its epoch.
const GATHER_DELAY: Duration = Duration::from_millis(5);

pub(crate) async fn run(service: Rc<Service>) {
    let (host, monitors) = (&service.host, service.monitors.with_patience(5 * PATIENCE));
    loop {
        service.proposal_made.notified().await;
        loop {
            host.sleep(GATHER_DELAY).await;
            let proposals = gather(&service);
            if proposals.is_empty() {
                break;
            }
            let before = service.epoch();
            match monitors.propose(proposals).await {
                Ok(epoch) if epoch > before => _ = service.reach(epoch).await,
                outcome => {
                    tracing::debug!("a proposal changed nothing: {outcome:?}");
                    host.sleep(PATIENCE / 4).await;
                }
            }
        }
    }
}

fn gather(service: &Service) -> Vec<Proposal> {
    let map = service.map();
    let osds = service.osds();
    let wanted =
        osds.iter().flat_map(|osd| osd.survey(|replica| replica.group.proposal().cloned()));
    let proposals = wanted.take(BATCH_MAX).filter_map(|(pg, wanted)| {
        let record = map.record(pg)?;
        let member =
            |position| Some(wanted.members.iter().find(|seat| seat.position == position)?.osd);
        let members = (0..record.members.len() as u8).map(Position).map(member).collect();
        Some(Proposal {
            pg,
            term: record.term,
            members,
            primary: wanted.primary.map(|seat| seat.position),
            hands_over: wanted.hands_over,
        })
    });
    proposals.collect()
}
