//! Raft's messages between monitors: both the asking and the answering end.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use prost::{Message, Oneof};
use shoal_io::{Address, Host, Instant};
use shoal_wire::{Body, Callers, Endpoint, Identity, Service};

use super::codec::{EntryV1, LogIdV1, SnapshotV1, VoteV1};
use super::store::damaged;
use super::{Raft, Snapshot, State, Types, Vote};

const APPEND: u16 = 1;
const VOTE: u16 = 2;
const PRE_VOTE: u16 = 3;
const SNAPSHOT: u16 = 4;

/// A connection that leaves a request unanswered for this long is given up and made again.
const SILENCE_MAX: Duration = Duration::from_secs(5);
const SNAPSHOT_TIME_MAX: Duration = Duration::from_secs(30);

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
}

/// Answered with the receiver's vote.
#[derive(Message)]
#[prost(skip_debug)]
struct InstallV1 {
    #[prost(message, required, tag = "1")]
    vote: VoteV1,
    #[prost(message, required, tag = "2")]
    snapshot: SnapshotV1,
}

pub struct Network {
    host: Host,
    callers: Callers,
}

impl Network {
    pub fn new(endpoint: &Endpoint) -> Self {
        Self {
            host: endpoint.host().clone(),
            callers: Callers::new(endpoint.clone(), Service::Raft),
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, node: u64, at: &BasicNode) -> Peer {
        Peer {
            host: self.host.clone(),
            callers: self.callers.clone(),
            node,
            address: at.addr.clone(),
        }
    }
}

pub struct Peer {
    host: Host,
    callers: Callers,
    node: u64,
    address: String,
}

fn unreachable(cause: impl std::error::Error + 'static) -> Unreachable<Types> {
    Unreachable::new(&cause)
}

impl Peer {
    async fn call<R: Message + Default>(
        &self,
        kind: u16,
        request: &impl Message,
    ) -> Result<R, Unreachable<Types>> {
        let address: Address = self.address.parse().map_err(unreachable)?;
        let caller = self.callers.get(address).await.map_err(unreachable)?;
        // Another node that took over the address must not be counted as this one.
        if !matches!(caller.peer(), Identity::Node(node) if u64::from(*node) == self.node) {
            return Err(unreachable(damaged(format!("{address} is now {}", caller.peer()))));
        }
        let limit = if kind == SNAPSHOT { SNAPSHOT_TIME_MAX } else { SILENCE_MAX };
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
        let reply = reply.await.unwrap_or(Err(shoal_wire::Error::Closed));
        reply.and_then(|reply| reply.decode()).map_err(unreachable)
    }

    async fn ballot(
        &self,
        kind: u16,
        request: VoteRequest<Types>,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let last = request.last_log_id.map(Into::into);
        let reply: BallotV1 =
            self.call(kind, &BallotV1 { vote: request.vote.into(), last, granted: false }).await?;
        Ok(VoteResponse::new(Vote::from(reply.vote), reply.last.map(Into::into), reply.granted))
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
        let AppendedV1 { verdict, matched } = self.call(APPEND, &append).await?;
        Ok(match verdict.ok_or_else(|| unreachable(damaged("an unknown answer to an append")))? {
            VerdictV1::Success(()) => AppendEntriesResponse::Success,
            VerdictV1::Partial(()) => {
                AppendEntriesResponse::PartialSuccess(matched.map(Into::into))
            }
            VerdictV1::Conflict(()) => AppendEntriesResponse::Conflict,
            VerdictV1::HigherVote(vote) => AppendEntriesResponse::HigherVote(vote.into()),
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
        self.ballot(PRE_VOTE, request).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let install = InstallV1 { vote: vote.into(), snapshot: (&snapshot).into() };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            vote = self.call::<VoteV1>(SNAPSHOT, &install) => Ok(SnapshotResponse::new(vote?.into())),
        }
    }
}

/// When this monitor last accepted a leader's word.
pub type Contact = Cell<Option<Instant>>;

/// Answers one request from another monitor.
pub async fn serve_peer(
    host: &Host,
    raft: &Raft,
    contact: &Contact,
    request: &shoal_wire::Message,
) -> io::Result<shoal_wire::Message> {
    let head = match request.kind {
        APPEND => {
            let appended = append(raft, request.decode().map_err(damaged)?).await?;
            if let Some(VerdictV1::Success(())) = appended.verdict {
                contact.set(Some(host.now()));
            }
            appended.encode_to_vec()
        }
        VOTE | PRE_VOTE => {
            let ballot: BallotV1 = request.decode().map_err(damaged)?;
            let ask = VoteRequest::new(ballot.vote.into(), ballot.last.map(Into::into));
            let answer =
                if request.kind == VOTE { raft.vote(ask).await } else { raft.pre_vote(ask).await };
            let VoteResponse { vote, vote_granted: granted, last_log_id } =
                answer.map_err(damaged)?;
            BallotV1 { vote: vote.into(), last: last_log_id.map(Into::into), granted }
                .encode_to_vec()
        }
        SNAPSHOT => {
            let install: InstallV1 = request.decode().map_err(damaged)?;
            let snapshot = Snapshot::try_from(install.snapshot)?;
            // Raft would stop for good at a snapshot that cannot be installed.
            State::decode(snapshot.snapshot.clone())?;
            let answer = raft.install_full_snapshot(install.vote.into(), snapshot).await;
            VoteV1::from(answer.map_err(damaged)?.vote).encode_to_vec()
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

async fn append(raft: &Raft, append: AppendV1) -> io::Result<AppendedV1> {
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
    let (verdict, matched) = match raft.append_entries(request).await.map_err(damaged)? {
        AppendEntriesResponse::Success => (VerdictV1::Success(()), None),
        AppendEntriesResponse::PartialSuccess(matched) => (VerdictV1::Partial(()), matched),
        AppendEntriesResponse::Conflict => (VerdictV1::Conflict(()), None),
        AppendEntriesResponse::HigherVote(vote) => (VerdictV1::HigherVote(vote.into()), None),
    };
    Ok(AppendedV1 { verdict: Some(verdict), matched: matched.map(Into::into) })
}
