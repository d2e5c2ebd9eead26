//! Chooses which of an OSD's groups get a learner now: those with the least redundancy first.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use shoal_io::{Instant, Task};
use shoal_pg::{Seat, State};
use shoal_placement::{ClusterMap, OsdId, PgId, Position, Term};
use tokio::sync::Notify;

use super::feed::{Job, Purpose, fill};
use crate::osd::Osd;
use crate::replica::Replica;
use crate::service::Service;
use crate::tenure::{Setback, Tenure};

/// Two keep the disk busy while each waits for the network.
const FEEDS_MAX: usize = 2;
const CROWDED_DELAY: Duration = Duration::from_millis(100);
const FAILURE_DELAY: Duration = Duration::from_secs(2);

/// How the filling of an OSD's learners goes.
#[derive(Default)]
pub(crate) struct Ledger {
    sessions: Cell<u64>,
    permille: RefCell<BTreeMap<PgId, u16>>,
    /// The last failure of each group, and when it may try again.
    obstacles: RefCell<BTreeMap<PgId, Obstacle>>,
    /// Learners that were busy or failed, and when to ask them again.
    shunned: RefCell<BTreeMap<OsdId, Instant>>,
    feed_ended: Notify,
}

struct Obstacle {
    term: Term,
    why: String,
    retry: Instant,
}

impl Ledger {
    pub(super) fn next_session(&self) -> u64 {
        self.sessions.update(|last| last + 1);
        self.sessions.get()
    }

    pub(super) fn note_progress(&self, pg: PgId, permille: u16) {
        self.permille.borrow_mut().insert(pg, permille);
        self.obstacles.borrow_mut().remove(&pg);
    }

    pub fn permille(&self, pg: PgId) -> Option<u16> {
        self.permille.borrow().get(&pg).copied()
    }

    pub fn obstacle(&self, pg: PgId) -> Option<String> {
        self.obstacles.borrow().get(&pg).map(|obstacle| obstacle.why.clone())
    }

    fn may_begin(&self, pg: PgId, job: &Job) -> Instant {
        let group = self.obstacles.borrow().get(&pg).map(|obstacle| obstacle.retry);
        let shunned = |seat: &Seat| self.shunned.borrow().get(&seat.osd).copied();
        job.learners.iter().map(shunned).fold(group, Ord::max).unwrap_or(Instant::ZERO)
    }
}

/// How many more members a group could lose. Lower goes first, and a mere move goes last.
type Rank = u8;

struct Running {
    rank: Rank,
    term: Term,
    job: Job,
    _task: Task<()>,
    is_done: Rc<Cell<bool>>,
}

pub(super) async fn run(service: Rc<Service>, osd: Rc<Osd>) {
    let (host, ledger) = (&service.host, &osd.ledger);
    let mut running = BTreeMap::<PgId, Running>::new();
    loop {
        let (map, changes, now) = (service.map(), service.changes(), host.now());
        let is_current =
            |pg: &PgId, term| map.record(*pg).is_some_and(|record| record.term == term);
        running.retain(|pg, feed| {
            !feed.is_done.get()
                && is_current(pg, feed.term)
                && feed.job.learners.iter().all(|seat| map.is_up(seat.osd))
        });
        ledger.obstacles.borrow_mut().retain(|pg, obstacle| is_current(pg, obstacle.term));
        ledger.shunned.borrow_mut().retain(|_, until| *until > now);

        let wanted =
            osd.survey(|replica| Some(jobs(&map, replica)).filter(|jobs| !jobs.is_empty()));
        let mut wanted: Vec<_> = wanted
            .into_iter()
            .flat_map(|(pg, jobs)| jobs.into_iter().map(move |(rank, job)| (rank, pg, job)))
            .collect();
        // A group that has failed gives way to its equals.
        wanted.sort_by_key(|(rank, pg, _)| {
            (*rank, ledger.obstacles.borrow().get(pg).map(|obstacle| obstacle.retry))
        });
        let mut next_look = Instant::MAX;
        for (rank, pg, job) in wanted {
            let may_begin = ledger.may_begin(pg, &job);
            // A feed that was just stopped has yet to take its tap away.
            if running.contains_key(&pg)
                || osd.inspect(pg, |replica| replica.tap.is_some()) == Some(true)
            {
                continue;
            } else if may_begin > now {
                next_look = next_look.min(may_begin);
                continue;
            }
            if running.len() >= FEEDS_MAX {
                let least_urgent = running.iter().map(|(pg, feed)| (feed.rank, *pg)).max();
                let Some((_, other)) = least_urgent.filter(|(other, _)| *other > rank) else {
                    break;
                };
                tracing::trace!(target: "rare", "a feed gives way to a more urgent one");
                running.remove(&other);
            }
            if let Ok(tenure) = Tenure::new(&service, &osd, pg) {
                let (term, is_done) = (tenure.term, Rc::<Cell<bool>>::default());
                let _task = host.spawn(feed(Ending(tenure, is_done.clone()), job.clone()));
                running.insert(pg, Running { rank, term, job, _task, is_done });
            }
        }
        ledger.permille.borrow_mut().retain(|pg, _| running.contains_key(pg));

        tokio::select! {
            biased;
            () = ledger.feed_ended.notified() => {}
            () = service.changed_since(changes) => {}
            () = host.sleep_until(next_look), if next_look < Instant::MAX => {}
        }
    }
}

/// The learners that a group wants now, if this is its primary.
fn jobs(map: &ClusterMap, replica: &Replica) -> Vec<(Rank, Job)> {
    let (state, sound) = (replica.group.state(), replica.group.sound_members());
    let is_free = replica.leads() && replica.group.proposal().is_none();
    let Some(record) = map
        .record(replica.shard.pg)
        .filter(|_| is_free && matches!(state, State::Active | State::Frozen))
    else {
        return Vec::new();
    };
    let k = replica.config.as_ref().map_or(1, |config| config.k.into());
    let Some(spare) = sound.len().checked_sub(k) else { return Vec::new() };
    let job = |position: usize| {
        let position = Position(position as u8);
        let holder = sound.iter().find(|seat| seat.position == position);
        let target = record.target[usize::from(position.0)].filter(|osd| map.is_up(*osd));
        // A member that is behind, and cannot leave, is filled where it stands.
        let behind = record.member(position).filter(|osd| holder.is_none() && map.is_up(*osd));
        let learner = Seat { osd: behind.or(target)?, position };
        let job = |purpose| Job { purpose, learners: vec![learner] };
        match holder {
            None => Some((spare as Rank, job(Purpose::Recover))),
            Some(holder) if *holder != learner && state == State::Active => {
                Some((Rank::MAX, job(Purpose::Move)))
            }
            Some(_) => None,
        }
    };
    let heirs = &replica.heirs;
    let converts =
        state == State::Active && !heirs.is_empty() && heirs.iter().all(|it| map.is_up(it.osd));
    let conversion = converts.then(|| Job { purpose: Purpose::Convert, learners: heirs.clone() });
    (0..record.members.len())
        .filter_map(job)
        .chain(conversion.map(|job| (Rank::MAX, job)))
        .collect()
}

/// Wakes the scheduler however a feed ends.
struct Ending(Tenure, Rc<Cell<bool>>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.1.set(true);
        self.0.osd.ledger.feed_ended.notify_one();
    }
}

async fn feed(ending: Ending, job: Job) {
    let Tenure { service, osd, shard, term } = &ending.0;
    let Err(setback) = fill(&ending.0, &job).await else { return };
    let now = service.host.now();
    if let Setback::Refused(_) | Setback::Failed(_) = setback {
        let learners = job.learners.iter().map(Seat::to_string).collect::<Vec<_>>().join(", ");
        tracing::warn!("osd.{} cannot copy group {} to {learners}: {setback}", osd.id, shard.pg);
        let obstacle =
            Obstacle { term: *term, why: setback.to_string(), retry: now + FAILURE_DELAY };
        osd.ledger.obstacles.borrow_mut().insert(shard.pg, obstacle);
    }
    // If the term has ended here, the learner is not to blame.
    if ending.0.inspect(|_| ()).is_ok() {
        let shunned = job.learners.iter().map(|seat| (seat.osd, now + CROWDED_DELAY));
        osd.ledger.shunned.borrow_mut().extend(shunned);
    }
}
