//! Raft's messages between monitors: both the asking and the answering end.

#[cfg(test)]
pub mod exchanges;

use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2, ServerState};
use openraft_rt::WatchReceiver;
use prost::{Message, Oneof};
use shoal_io::{Address, Host};
use shoal_placement::{NodeId, Release};
use shoal_wire::{Body, Callers, Endpoint, Identity, Service};

use super::codec::{EntryV1, LogIdV1, SnapshotV1, VoteV1};
use super::store::damaged;
use super::{Contact, Era, LogId, Raft, Seat, Snapshot, State, Types, Vote, vetting};
use crate::pieces::{Outgoing, Place};

const APPEND: u16 = 1;
const VOTE: u16 = 2;
const PRE_VOTE: u16 = 3;
const SNAPSHOT: u16 = 4;
const TRANSFER: u16 = 5;
/// Nothing, then whether the receiver leads.
const PROBE: u16 = 6;
/// The answer to a request for another seat: the receiver's era.
const STRANGER: u16 = 7;
const PIECE: u16 = 8;

/// A connection that leaves a request unanswered for this long is given up and made again.
const SILENCE_MAX: Duration = Duration::from_secs(5);
/// What a candidate is given to win, before those that it asked stand themselves.
const ELECTION_TIME: Duration = Duration::from_millis(50);
/// How long a heartbeat waits for the disk, before it is answered from the pledge.
const HEARTBEAT_WAIT: Duration = Duration::from_millis(10);
const SNAPSHOT_TIME_MAX: Duration = Duration::from_secs(30);

/// Around every request.
#[derive(Message)]
#[prost(skip_debug)]
struct AddressedV1 {
    #[prost(fixed64, tag = "1")]
    seat: u64,
    #[prost(bytes = "bytes", tag = "2")]
    request: Bytes,
}

/// Answered with nothing.
#[derive(Message)]
struct TransferV1 {
    #[prost(message, required, tag = "1")]
    vote: VoteV1,
    #[prost(uint64, tag = "2")]
    successor: u64,
    #[prost(message, optional, tag = "3")]
    last: Option<LogIdV1>,
}

#[derive(Message)]
struct AppendV1 {
    #[prost(message, required, tag = "1")]
    vote: VoteV1,
    #[prost(message, optional, tag = "2")]
    previous: Option<LogIdV1>,
    #[prost(message, repeated, tag = "3")]
    entries: Vec<EntryV1>,
    #[prost(message, optional, tag = "4")]
    committed: Option<LogIdV1>,
}

#[derive(Message)]
struct AppendedV1 {
    #[prost(oneof = "VerdictV1", tags = "1, 2, 3, 4")]
    verdict: Option<VerdictV1>,
    /// With `Partial`: the last entry that matches.
    #[prost(message, optional, tag = "5")]
    matched: Option<LogIdV1>,
    /// The nodes that the follower has sent on to the leader since its last answer.
    #[prost(uint32, repeated, tag = "6")]
    redirected: Vec<u32>,
}

#[derive(Oneof)]
enum VerdictV1 {
    #[prost(message, tag = "1")]
    Success(()),
    #[prost(message, tag = "2")]
    Partial(()),
    #[prost(message, tag = "3")]
    Conflict(()),
    #[prost(message, tag = "4")]
    HigherVote(VoteV1),
}

/// A request for a vote, or the answer.
#[derive(Message)]
struct BallotV1 {
    #[prost(message, required, tag = "1")]
    vote: VoteV1,
    #[prost(message, optional, tag = "2")]
    last: Option<LogIdV1>,
    #[prost(bool, tag = "3")]
    granted: bool,
    /// The leader has asked for this election, so its lease does not stand in the way.
    #[prost(bool, tag = "4")]
    transfer: bool,
}

/// Answered with the receiver's vote.
#[derive(Message)]
#[prost(skip_debug)]
struct InstallV1 {
    #[prost(message, required, tag = "1")]
    vote: VoteV1,
    #[prost(message, required, tag = "2")]
    snapshot: SnapshotV1,
    /// If there is one, the snapshot has only the last piece of its state.
    #[prost(message, optional, tag = "3")]
    place: Option<Place>,
}

/// Of a snapshot's state: any but the last. Answered with nothing.
#[derive(Message)]
#[prost(skip_debug)]
struct PieceV1 {
    #[prost(message, required, tag = "1")]
    place: Place,
    #[prost(bytes = "bytes", tag = "2")]
    piece: Bytes,
}

pub struct Network {
    host: Host,
    callers: Callers,
    contact: Rc<Contact>,
}

impl Network {
    pub fn new(endpoint: &Endpoint, contact: Rc<Contact>) -> Self {
        let callers = Callers::new(endpoint.clone(), Service::Raft);
        Self { host: endpoint.host().clone(), callers, contact }
    }

    pub fn peer(&self, seat: u64, at: &BasicNode) -> Peer {
        self.contact.note_address(Seat(seat), &at.addr);
        Peer {
            host: self.host.clone(),
            callers: self.callers.clone(),
            contact: self.contact.clone(),
            seat: Seat(seat),
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, seat: u64, at: &BasicNode) -> Peer {
        self.peer(seat, at)
    }
}

pub struct Peer {
    host: Host,
    callers: Callers,
    contact: Rc<Contact>,
    seat: Seat,
}

/// What a monitor's address says when asked whether that monitor leads.
pub enum Standing {
    Leads,
    Gone,
    Unknown,
}

#[derive(Debug, thiserror::Error)]
enum CallError {
    #[error("another node or monitor has taken this one's place")]
    Stranger,
    #[error(transparent)]
    Wire(#[from] shoal_wire::Error),
}

impl From<CallError> for RPCError<Types> {
    fn from(error: CallError) -> Self {
        unreachable(error).into()
    }
}

fn unreachable(cause: impl std::error::Error + 'static) -> Unreachable<Types> {
    Unreachable::new(&cause)
}

impl Peer {
    pub async fn probe(&self) -> Standing {
        use shoal_wire::Error::{NotServed, Refused};
        match self.call(PROBE, &()).await {
            Ok(true) => Standing::Leads,
            Ok(false) | Err(CallError::Stranger | CallError::Wire(Refused | NotServed(_))) => {
                Standing::Gone
            }
            Err(CallError::Wire(_)) => Standing::Unknown,
        }
    }

    async fn call<R: Message + Default>(
        &self,
        kind: u16,
        request: &impl Message,
    ) -> Result<R, CallError> {
        let address = self.contact.addresses.borrow()[&self.seat].parse();
        let address: Address = address.map_err(|_| CallError::Stranger)?;
        let caller = self.callers.get(address).await?;
        // Another node that took over the address must not be counted as this one.
        if *caller.peer() != Identity::Node(self.seat.node().0) {
            return Err(CallError::Stranger);
        }
        let request = AddressedV1 { seat: self.seat.0, request: request.encode_to_vec().into() };
        let limit = if matches!(kind, SNAPSHOT | PIECE) { SNAPSHOT_TIME_MAX } else { SILENCE_MAX };
        let (host, head) = (self.host.clone(), request.encode_to_vec().into());
        // openraft drops a slow heartbeat long before the limit, so a task sees the call out.
        let (sender, reply) = tokio::sync::oneshot::channel();
        let call = async move {
            match host.timeout(limit, caller.call(kind, head, Body::new())).await {
                Ok(reply) => drop(sender.send(reply)),
                Err(_) => caller.close(),
            }
        };
        self.host.spawn(call).detach();
        let reply = reply.await.unwrap_or(Err(shoal_wire::Error::Closed))?;
        if reply.kind == STRANGER {
            self.contact.note_era(Era(reply.decode()?));
            return Err(CallError::Stranger);
        }
        Ok(reply.decode()?)
    }

    /// Gives the receiver's vote.
    async fn install(&self, vote: Vote, mut snapshot: Snapshot) -> Result<VoteV1, CallError> {
        let mut last = None;
        if let Some(mut large) = Outgoing::of(&self.host, &snapshot.snapshot) {
            (last, snapshot.snapshot) = loop {
                let (place, piece) = (large.place(), large.take_piece());
                if large.is_done() {
                    break (Some(place), piece);
                }
                self.call::<()>(PIECE, &PieceV1 { place, piece }).await?;
            };
        }
        let install = InstallV1 { vote: vote.into(), snapshot: (&snapshot).into(), place: last };
        self.call(SNAPSHOT, &install).await
    }

    async fn ballot(
        &self,
        kind: u16,
        request: VoteRequest<Types>,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let last = request.last_log_id.map(Into::into);
        let transfer = request.leadership_transfer;
        let ballot = BallotV1 { vote: request.vote.into(), last, granted: false, transfer };
        let reply: BallotV1 = self.call(kind, &ballot).await?;
        let (vote, last) = (Vote::from(reply.vote), reply.last.map(LogId::from));
        vetting::numbers(vote, &[last]).map_err(unreachable)?;
        Ok(VoteResponse::new(vote, last, reply.granted))
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let append = AppendV1 {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        let AppendedV1 { verdict, matched, redirected } = self.call(APPEND, &append).await?;
        let told = (self.seat.node(), self.host.now());
        let strays = redirected.into_iter().map(|node| (NodeId(node), told));
        self.contact.strays.borrow_mut().extend(strays);
        Ok(match verdict.ok_or_else(|| unreachable(damaged("an unknown answer to an append")))? {
            VerdictV1::Success(()) => AppendEntriesResponse::Success,
            VerdictV1::Partial(()) => {
                let matched = matched.map(LogId::from);
                let last = request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id);
                vetting::contained(matched, last).map_err(unreachable)?;
                AppendEntriesResponse::PartialSuccess(matched)
            }
            VerdictV1::Conflict(()) => AppendEntriesResponse::Conflict,
            VerdictV1::HigherVote(vote) => {
                vetting::numbers(vote.into(), &[]).map_err(unreachable)?;
                AppendEntriesResponse::HigherVote(vote.into())
            }
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(VOTE, request).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let mut answer = self.ballot(PRE_VOTE, request).await?;
        // Standing now would unseat the monitor that this one has only just voted for.
        let canvassed = self.contact.canvassed.get();
        answer.vote_granted &= canvassed.is_none_or(|at| self.host.now() - at > ELECTION_TIME);
        Ok(answer)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            vote = self.install(vote, snapshot) => {
                let vote = Vote::from(vote.map_err(unreachable)?);
                vetting::numbers(vote, &[]).map_err(unreachable)?;
                Ok(SnapshotResponse::new(vote))
            }
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let transfer = TransferV1 {
            vote: (*request.from_leader()).into(),
            successor: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        };
        Ok(Ok(self.call(TRANSFER, &transfer).await?))
    }
}

/// Answers one request from another monitor.
pub async fn serve_peer(
    host: &Host,
    raft: &Raft,
    contact: &Contact,
    release: &Release,
    request: &shoal_wire::Message,
) -> io::Result<shoal_wire::Message> {
    let AddressedV1 { seat, request: head } = request.decode().map_err(damaged)?;
    if Seat(seat) != contact.seat {
        return Ok(shoal_wire::Message::new(STRANGER, request.id, &contact.era().0));
    }
    let request = shoal_wire::Message { head, body: Body::new(), ..*request };
    let head = match request.kind {
        APPEND => {
            let mut appended =
                append(host, raft, contact, release, request.decode().map_err(damaged)?).await?;
            if let Some(VerdictV1::Success(())) = appended.verdict {
                contact.leader_heard.set(Some(host.now()));
                appended.redirected.extend(contact.redirected.take().iter().map(|node| node.0));
            }
            appended.encode_to_vec()
        }
        VOTE | PRE_VOTE => {
            let ballot: BallotV1 = request.decode().map_err(damaged)?;
            vetting::numbers(ballot.vote.into(), &[ballot.last.map(Into::into)])?;
            let mut ask = VoteRequest::new(ballot.vote.into(), ballot.last.map(Into::into));
            ask.leadership_transfer = ballot.transfer;
            if request.kind == VOTE {
                contact.canvassed.set(Some(host.now()));
            }
            let answer =
                if request.kind == VOTE { raft.vote(ask).await } else { raft.pre_vote(ask).await };
            let VoteResponse { vote, vote_granted: granted, last_log_id } =
                answer.map_err(damaged)?;
            BallotV1 {
                vote: vote.into(),
                last: last_log_id.map(Into::into),
                granted,
                transfer: false,
            }
            .encode_to_vec()
        }
        PIECE => {
            let PieceV1 { place, piece } = request.decode().map_err(damaged)?;
            contact.incoming.borrow_mut().add(place, &piece).map_err(damaged)?;
            Vec::new()
        }
        SNAPSHOT => {
            let install: InstallV1 = request.decode().map_err(damaged)?;
            let mut snapshot = Snapshot::try_from(install.snapshot)?;
            if let Some(place) = install.place {
                contact.incoming.borrow_mut().add(place, &snapshot.snapshot).map_err(damaged)?;
                snapshot.snapshot = contact.incoming.take().into_whole().map_err(damaged)?;
            }
            let last = snapshot.meta.last_log_id;
            vetting::numbers(install.vote.into(), &[last])?;
            vetting::sender(install.vote.into(), last)?;
            vetting::contained(*snapshot.meta.last_membership.log_id(), last)?;
            // Raft would stop for good at a snapshot that cannot be installed.
            vetting::state(release, &State::decode(snapshot.snapshot.clone())?)?;
            let answer = raft.install_full_snapshot(install.vote.into(), snapshot).await;
            VoteV1::from(answer.map_err(damaged)?.vote).encode_to_vec()
        }
        TRANSFER => {
            let TransferV1 { vote, successor, last } = request.decode().map_err(damaged)?;
            vetting::numbers(vote.into(), &[last.map(Into::into)])?;
            let transfer = TransferLeaderRequest::new(vote.into(), successor, last.map(Into::into));
            raft.handle_transfer_leader(transfer).await.map_err(damaged)?.map_err(damaged)?;
            Vec::new()
        }
        PROBE => {
            (raft.server_metrics().borrow_watched().state == ServerState::Leader).encode_to_vec()
        }
        kind => return Err(damaged(format!("unknown kind of request {kind}"))),
    };
    Ok(shoal_wire::Message {
        kind: request.kind,
        id: request.id,
        head: head.into(),
        body: Body::new(),
    })
}

async fn append(
    host: &Host,
    raft: &Raft,
    contact: &Contact,
    release: &Release,
    append: AppendV1,
) -> io::Result<AppendedV1> {
    let request = AppendEntriesRequest::<Types> {
        vote: append.vote.into(),
        prev_log_id: append.previous.map(Into::into),
        entries: append.entries.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
        leader_commit: append.committed.map(Into::into),
    };
    let mut previous = request.prev_log_id;
    for id in request.entries.iter().map(|entry| entry.log_id) {
        if Some(id) <= previous
            || previous.map_or(Some(0), |it| it.index.checked_add(1)) != Some(id.index)
        {
            return Err(damaged("the entries of an append are not consecutive"));
        }
        previous = Some(id);
    }
    vetting::entries(release, &request.entries)?;
    let (leader, last) = (request.vote, previous);
    vetting::numbers(leader, &[last, request.leader_commit])?;
    vetting::sender(leader, last)?;
    vetting::order(request.leader_commit, last)?;
    let mut answer = pin!(async {
        let answer = raft.append_entries(request).await;
        if let Ok(AppendEntriesResponse::Success) = answer {
            contact.pledge.note(leader, last, host.now());
        }
        answer
    });
    let answer = match host.timeout(HEARTBEAT_WAIT, &mut answer).await {
        Ok(answer) => answer,
        Err(_) if contact.pledge.covers(leader, last, host.now()) => {
            Ok(AppendEntriesResponse::Success)
        }
        Err(_) => answer.await,
    };
    let (verdict, matched) = match answer.map_err(damaged)? {
        AppendEntriesResponse::Success => (VerdictV1::Success(()), None),
        AppendEntriesResponse::PartialSuccess(matched) => (VerdictV1::Partial(()), matched),
        AppendEntriesResponse::Conflict => (VerdictV1::Conflict(()), None),
        AppendEntriesResponse::HigherVote(vote) => (VerdictV1::HigherVote(vote.into()), None),
    };
    Ok(AppendedV1 {
        verdict: Some(verdict),
        matched: matched.map(Into::into),
        redirected: Vec::new(),
    })
}
