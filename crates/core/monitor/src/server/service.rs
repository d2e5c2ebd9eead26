//! A serving monitor's state, and its answers to the requests of clients and nodes.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use openraft::{ReadPolicy, ServerState};
use openraft_rt::WatchReceiver;
use shoal_io::Host;
use shoal_placement::{Change, ClusterMap, Epoch, Level, LevelsV1, OsdId, Release};
use shoal_wire::{Authority, Identity, Message, Validity};

use super::assessment::Assessor;
use super::census::{Census, Channel};
use super::convoy::Convoy;
use super::judge::{self, Judge};
use super::permission::Audience;
use super::recruit::{self, Offers};
use super::{answers, chronicle, permission, plan, survey};
use crate::audit::AuditLog;
use crate::failure::TestimonyV1;
use crate::pieces::{Outgoing, Place};
use crate::protocol::{Command, MAPS_HOLD, Maps, Outcome, Refusal, Request, kind, monitor_address};
use crate::raft::{
    Applied, Contact, Era, Machine, Metrics, Moment, Raft, Receipt, Seat, State, Update,
};
use crate::report::ReportsV1;
use crate::{Deed, JoinToken, access};

/// A monitor that has not heard its leader, or its quorum, for this long is out of touch.
const CONTACT_AGE_MAX: Duration = Duration::from_millis(1200);

pub struct Server {
    pub host: Host,
    pub raft: Raft,
    pub machine: Machine,
    pub contact: Rc<Contact>,
    pub judge: Judge,
    pub offers: Offers,
    pub convoy: Convoy,
    pub release: Release,
    /// The log already says that the leader sends what this release cannot take.
    pub has_complained: Cell<bool>,
    /// It has applied all that it had before it last started.
    pub recovered: Cell<bool>,
    /// Updates are worked out one at a time, each against the state that the last one left.
    pub planning: tokio::sync::Mutex<()>,
    census: RefCell<Census>,
    /// A report has said something that steering goes by.
    pub news: tokio::sync::Notify,
}

/// The rest of the last large map that one connection asked for. The map may change meanwhile.
pub type Unsent = RefCell<Option<Outgoing>>;

enum Step {
    Answer(Receipt),
    Write(Update),
}

impl Server {
    pub fn new(
        host: &Host,
        raft: Raft,
        machine: Machine,
        contact: Rc<Contact>,
        release: Release,
    ) -> Self {
        Self {
            host: host.clone(),
            raft,
            machine,
            contact,
            judge: Judge::default(),
            offers: Offers::default(),
            convoy: Convoy::default(),
            release,
            has_complained: Cell::new(false),
            recovered: Cell::new(false),
            planning: tokio::sync::Mutex::new(()),
            census: RefCell::default(),
            news: tokio::sync::Notify::new(),
        }
    }

    pub fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    /// What OSDs have reported in this Raft term. Not to be held across an `await`.
    pub fn census(&self) -> RefMut<'_, Census> {
        let mut census = self.census.borrow_mut();
        census.begin_term(self.raft.metrics().borrow_watched().current_term, self.host.now());
        census
    }

    /// A client's connection has ended.
    pub fn hang_up(&self, channel: Channel) {
        self.census.borrow_mut().hang_up(channel);
        self.judge.hang_up(channel);
    }

    pub fn is_recent(&self, moment: Moment) -> bool {
        self.host.now() - moment.0 <= CONTACT_AGE_MAX
    }

    pub async fn answer(
        &self,
        caller: &Identity,
        channel: Channel,
        unsent: &Unsent,
        request: &Message,
    ) -> Result<Message, Refusal> {
        let Message { kind, id, .. } = *request;
        permission::screen(&self.machine.state().map, caller, kind)?;
        Ok(match kind {
            kind::COMMAND => Message::new(kind, id, &self.command(caller, decode(request)?).await?),
            kind::LATEST_EPOCH => {
                self.catch_up().await?;
                Message::new(kind, id, &self.machine.state().map.epoch().0)
            }
            kind::LEVELS => {
                self.catch_up().await?;
                Message::new(kind, id, &LevelsV1::from(self.machine.state().map.levels()))
            }
            kind::MAPS => self.maps(Epoch(decode(request)?), unsent).await?.into_reply(id),
            kind::MAP_PIECE => {
                Message::new(kind, id, &()).with_body([next_piece(unsent, decode(request)?)?])
            }
            kind::REPORT => {
                Message::new(kind, id, &self.report(caller, channel, decode(request)?)?)
            }
            kind::STATUS => {
                self.catch_up().await?;
                let audience = Audience::of(&self.machine.state().map, caller);
                let status = survey::status(self, &self.metrics(), &self.census(), audience);
                Message::new(kind, id, &serde_json::to_string(&status).expect("plain data"))
            }
            kind::INQUIRY => {
                let question: String = decode(request)?;
                self.catch_up().await?;
                let (state, census) = (self.machine.state(), self.census());
                let audience = Audience::of(&state.map, caller);
                let cluster = Assessor::new(&state.map, &census, self.host.now(), audience);
                Message::new(kind, id, &answers::answer(&cluster, caller, &question)?)
            }
            kind::JOIN_TOKEN => {
                let lifetime = Duration::from_secs(decode(request)?);
                Message::new(kind, id, &self.join_token(caller, lifetime).await?.to_string())
            }
            kind::RENEW => {
                self.catch_up().await?;
                let map = self.machine.state().map.clone();
                permission::rights(&map, caller)?;
                let renewed = self.issue(caller.clone(), access::validity(&map))?;
                Message::new(kind, id, &renewed.to_bytes())
            }
            kind::AUDIT => {
                self.catch_up().await?;
                let state = self.machine.state();
                permission::require_admin(&state.map, caller, "read the audit log")?;
                Message::new(kind, id, &AuditLog { entries: state.audit.clone().into() })
            }
            kind::TESTIFY => {
                let node = permission::require_node(caller, "say who is alive")?;
                judge::hear(self, node, channel, decode::<TestimonyV1>(request)?.into())?;
                Message::new(kind, id, &())
            }
            kind::OFFER => {
                let node = permission::require_node(caller, "run a monitor")?;
                Message::new(kind, id, &recruit::offer(self, node, Seat(decode(request)?))?)
            }
            kind::SEATED => {
                Message::new(kind, id, &recruit::is_seated(self, Seat(decode(request)?)).await?)
            }
            kind::ERA => {
                recruit::check_era(self, caller, Era(decode(request)?))?;
                Message::new(kind, id, &())
            }
            _ => Message::rejection(id, format!("unknown kind of request {kind}")),
        })
    }

    async fn command(&self, caller: &Identity, request: Request) -> Result<Outcome, Refusal> {
        let unknown =
            || Refusal::Invalid("the monitors do not know this command: upgrade them".into());
        let command = request.command.ok_or_else(unknown)?;
        if request.id.len() != 16 {
            return Err(Refusal::malformed("id"));
        }
        // A receipt answers only the caller and the command that it was made for.
        let (identity, mut content) = (caller.to_string(), Vec::new());
        command.encode(&mut content);
        let key =
            xxhash_rust::xxh3::xxh3_128(&[&request.id, identity.as_bytes(), &content].concat());
        let (key, command) = (key.to_le_bytes(), Rc::new(command));
        let receipt = match self.convoy.join(caller, key, &command).await {
            Some(answer) => answer?,
            None => self.carry_out(caller, &key, &command).await?,
        };

        let mut outcome =
            Outcome { epoch: receipt.epoch, value: receipt.value, ..Outcome::default() };
        let newcomer = match &*command {
            Command::Join(_) => Identity::Node(receipt.value),
            Command::Admit(admit) => access::identity_of(&admit.name, Epoch(receipt.epoch)),
            _ => return Ok(outcome),
        };
        let map = self.machine.state().map.clone();
        outcome.credential = self.issue(newcomer, access::validity(&map))?.to_bytes();
        outcome.monitors = map.monitors().map(|node| monitor_address(node).to_string()).collect();
        Ok(outcome)
    }

    async fn carry_out(
        &self,
        caller: &Identity,
        key: &[u8],
        command: &Command,
    ) -> Result<Receipt, Refusal> {
        let mut refusal = None;
        let step = |state: &State| {
            refusal = None;
            if let Some(receipt) = state.receipt(key) {
                return Ok(Step::Answer(receipt.clone()));
            }
            let deed = chronicle::deed(&state.map, command);
            authorise(&state.map, caller, command)?;
            let planned = plan::update(state, &self.census(), caller, key, command)
                .and_then(|update| self.check_own_release(command).map(|()| update));
            let Some(deed) = deed else { return planned.map(Step::Write) };
            let update = match planned {
                Ok(update) => update,
                // The caller asks again, so there is no outcome yet.
                Err(refused @ Refusal::NotNow(_)) => return Err(refused),
                Err(refused) if *caller == Identity::Joiner => return Err(refused),
                Err(refused) => {
                    refusal = Some(refused);
                    plan::enact(state, Vec::new())?
                }
            };
            let why = refusal.clone().and_then(Refusal::verdict).map(|it| it.to_string());
            let entry = chronicle::entry(state, self.host.wall(), caller, &deed, why);
            Ok(Step::Write(Update { audit: Some(entry.into()), ..update }))
        };
        let receipt = self.commit(step).await?;
        refusal.map_or(Ok(receipt), Err)
    }

    /// A node that has just been rolled back may lead before the map says what it runs.
    fn check_own_release(&self, command: &Command) -> Result<(), Refusal> {
        match command {
            Command::Finalize(to) if Level(to.level) > self.release.newest => {
                Err(Refusal::Conflict(format!(
                    "format level {} is beyond the leading monitor's release, {}: upgrade it",
                    to.level, self.release.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// Makes the changes that `decide` finds for the latest state, if this monitor leads, and gives
    /// an epoch that has them. It may ask more than once.
    pub async fn decide(
        &self,
        mut decide: impl FnMut(&State) -> Vec<Change>,
    ) -> Result<Epoch, Refusal> {
        let receipt =
            self.commit(|state| plan::enact(state, decide(state)).map(Step::Write)).await?;
        Ok(Epoch(receipt.epoch))
    }

    /// Marks down each OSD that is up, unless it has booted since the epoch given with it.
    pub async fn mark_down(&self, osds: &[(OsdId, Epoch)]) -> Result<Epoch, Refusal> {
        self.decide(|state| plan::mark_down(&state.map, osds).into_iter().collect()).await
    }

    async fn commit(
        &self,
        mut plan: impl FnMut(&State) -> Result<Step, Refusal>,
    ) -> Result<Receipt, Refusal> {
        let _turn = self.planning.lock().await;
        loop {
            self.catch_up().await?;
            let update = match plan(&self.machine.state())? {
                Step::Answer(receipt) => return Ok(receipt),
                Step::Write(update) => update,
            };
            let epoch = self.machine.state().epoch_after(&update).0;
            let receipt =
                update.receipts.first().cloned().unwrap_or(Receipt { epoch, ..Receipt::default() });
            if update.delta.is_none() && update.audit.is_none() && update.receipts.is_empty() {
                return Ok(receipt);
            }
            let audit = update.audit.clone();
            match self.write(update).await? {
                Applied::Done => {
                    if let Some(it) = audit {
                        tracing::info!(target: "audit", who = it.who, login = it.login, outcome = it.outcome, "audit: {:?}", it.action);
                    }
                    return Ok(receipt);
                }
                // By an update that was still on its way when its caller hung up.
                Applied::Overtaken => {}
            }
        }
    }

    /// For whoever holds `planning`.
    pub async fn write(&self, update: Update) -> Result<Applied, Refusal> {
        Ok(self.raft.client_write(update).await.map_err(|_| self.elsewhere())?.data)
    }

    async fn join_token(
        &self,
        caller: &Identity,
        lifetime: Duration,
    ) -> Result<JoinToken, Refusal> {
        if lifetime.is_zero() || lifetime > JoinToken::LIFETIME_MAX {
            return Err(Refusal::Invalid("a join token lasts from one second to one year".into()));
        }
        let action = format!("cluster token --lifetime {}s", lifetime.as_secs());
        let deed = Deed { action, ..Deed::default() };
        self.commit(|state| {
            permission::require_admin(&state.map, caller, "make join tokens")?;
            let entry = chronicle::entry(state, self.host.wall(), caller, &deed, None);
            Ok(Step::Write(Update { audit: Some(entry.into()), ..plan::enact(state, Vec::new())? }))
        })
        .await?;
        let expires = self.host.wall() + lifetime;
        let credential = self.issue(Identity::Joiner, Validity::Until(expires))?;
        let state = self.machine.state();
        let monitors = state.map.monitors().map(monitor_address).collect();
        Ok(JoinToken {
            credential,
            monitors,
            mode: state.settings.wire_mode.parse().unwrap_or_default(),
            expires,
            cluster_network: state.settings.cluster_network.clone(),
        })
    }

    fn issue(
        &self,
        identity: Identity,
        validity: Validity,
    ) -> Result<shoal_wire::Credential, Refusal> {
        Authority::from_pem(&self.machine.state().authority_pem)
            .and_then(|authority| authority.issue(identity, validity))
            .map_err(|error| Refusal::NotNow(format!("it cannot issue a credential: {error}")))
    }

    async fn maps(&self, since: Epoch, unsent: &Unsent) -> Result<Maps, Refusal> {
        self.check_in_touch()?;
        let mut epochs = self.machine.epochs();
        let newer = async { epochs.wait_for(|&epoch| epoch > since).await.map(drop) };
        if self.host.timeout(MAPS_HOLD, newer).await.is_err() {
            self.check_in_touch()?;
        }
        let mut maps = self.machine.maps_after(since);
        if let Some(mut large) = maps.map.as_ref().and_then(|map| Outgoing::of(&self.host, map)) {
            maps.place = Some(large.place());
            maps.map = Some(large.take_piece());
            unsent.replace(Some(large));
        }
        Ok(maps)
    }

    fn report(
        &self,
        caller: &Identity,
        channel: Channel,
        reports: ReportsV1,
    ) -> Result<bool, Refusal> {
        let node = permission::require_node(caller, "report on OSDs")?;
        let mut reports = reports.parse().ok_or_else(|| Refusal::malformed("report"))?;
        let metrics = self.metrics();
        if metrics.state != ServerState::Leader {
            return Err(self.elsewhere());
        }
        self.check_in_touch()?;
        let map = self.machine.state().map.clone();
        // One that is still running after its removal must not silence the node's others.
        reports.retain(|it| !self.machine.state().was_removed(it.report.osd));
        for report in reports.iter().map(|it| &it.report) {
            // A leader that has only just been elected may not have applied the OSD's entry yet.
            let unknown =
                || Refusal::NotNow(format!("it knows no osd.{} of node {node}", report.osd));
            let (node, osd) = map.node(node).zip(map.osd(report.osd)).ok_or_else(unknown)?;
            plan::check_owner(node, osd)?;
        }
        let mut census = self.census();
        let mut lacks_base = false;
        for bulletin in reports {
            lacks_base |= census.record(&map, bulletin, channel, self.host.now()).is_err();
        }
        if census.take_news() {
            self.news.notify_one();
        }
        Ok(lacks_base)
    }

    /// Proves that this monitor leads, and waits until it has applied all that is committed.
    pub async fn catch_up(&self) -> Result<(), Refusal> {
        let read = self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
        read.map(drop).map_err(|_| self.elsewhere())
    }

    pub fn check_in_touch(&self) -> Result<(), Refusal> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let in_touch = match metrics.state {
            ServerState::Leader if metrics.membership_config.voter_ids().count() == 1 => true,
            ServerState::Leader => metrics.last_quorum_acked.is_some_and(|at| self.is_recent(*at)),
            _ => self.contact.get().is_some_and(|at| self.is_recent(Moment(at))),
        };
        if in_touch && self.recovered.get() {
            return Ok(());
        }
        Err(no_quorum())
    }

    pub fn elsewhere(&self) -> Refusal {
        let metrics = self.metrics();
        let leader = metrics.current_leader.filter(|&leader| leader != metrics.id);
        let heard = self.contact.get().is_some_and(|at| self.is_recent(Moment(at)));
        match leader
            .filter(|_| heard)
            .and_then(|leader| metrics.membership_config.get_node(&leader))
        {
            Some(leader) => Refusal::Redirect(leader.addr.clone()),
            None => no_quorum(),
        }
    }
}

/// Refusals stay out of the audit log, or anybody could push the rest out of it.
pub fn authorise(map: &ClusterMap, caller: &Identity, command: &Command) -> Result<(), Refusal> {
    permission::authorise(map, caller, command).inspect_err(|_| {
        let action = chronicle::deed(map, command).map(|deed| crate::audit::clip(&deed.action));
        let action = action.map(tracing::field::debug);
        tracing::warn!(target: "audit", who = %caller, action, "audit: not permitted");
    })
}

fn next_piece(unsent: &Unsent, place: Place) -> Result<Bytes, Refusal> {
    let mut unsent = unsent.borrow_mut();
    let Some(mut large) = unsent.take_if(|large| large.place() == place) else {
        return Err(Refusal::NotNow("it no longer has the map that it was sending".into()));
    };
    let piece = large.take_piece();
    *unsent = Some(large).filter(|large| !large.is_done());
    Ok(piece)
}

fn no_quorum() -> Refusal {
    Refusal::NotNow("it runs, but is not part of a quorum".into())
}

fn decode<T: prost::Message + Default>(request: &Message) -> Result<T, Refusal> {
    request.decode().map_err(|error| Refusal::Invalid(error.to_string()))
}
