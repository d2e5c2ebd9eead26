//! From a call to its reply: the export, the caller's standing in it, and repeats.

use bytes::Bytes;

use crate::caller::Caller;
use crate::connection::Connection;
use crate::mount;
use crate::procedures::Visit;
use crate::replies::Key;
use crate::request::{Operation, Request};
use crate::roster::Served;
use crate::rpc::{Body, Call, Reply};
use crate::status::{Outcome, Status};

/// None for a change whose client may have moved on. If it has not, it must send it again.
pub async fn answer(connection: &Connection, call: Call, cost_bytes: usize) -> Option<Reply> {
    let (gateway, peer) = (&connection.gateway, connection.peer);
    let Call { xid, caller, digest, body } = call;
    Some(match body {
        Body::Ping => Reply::new(Reply::begin(xid), Bytes::new()),
        Body::Refused(refusal) => Reply::refusing(xid, refusal),
        Body::Mount(request) => {
            let mut out = Reply::begin(xid);
            Box::pin(mount::answer(gateway, peer, caller, request, &mut out)).await;
            Reply::new(out, Bytes::new())
        }
        Body::Nfs(request) => {
            let (key, room) =
                (Key { xid, digest, client: peer.ip() }, request.operation.failure_attributes());
            let is_change = request.operation.is_change();
            match serve(connection, caller, key, request, cost_bytes).await {
                Ok(reply) => reply,
                Err(Status::TryLater) if is_change && !connection.presence.is_certain() => {
                    return None;
                }
                Err(status) => failure(xid, status, room),
            }
        }
    })
}

/// It fails if the call did not get as far as its procedure, or should be tried again. Such a failure
/// is not kept for a repeat.
async fn serve(
    connection: &Connection,
    caller: Caller,
    key: Key,
    request: Request,
    cost_bytes: usize,
) -> Outcome<Reply> {
    let (gateway, peer) = (&connection.gateway, connection.peer);
    let Request { handle, operation } = request;
    let find = |served: &Served| {
        let handle = served.seal.open(&handle)?;
        let listed = served.by_id.get(&handle.export_id).ok_or(Status::Stale)?;
        Status::Denied.unless(listed.admits(peer))?;
        Status::ReadOnly.unless(!operation.is_change() || !listed.export.is_read_only)?;
        Ok((served.seal.clone(), listed.clone(), handle.ino))
    };
    let (seal, listed, ino) = gateway.roster.find(find).await?;
    let visit = Visit::begin(gateway, seal, listed, caller).await?;
    let visit = visit.provided(connection.presence.clone());
    let _share = visit.volume.share.take(cost_bytes).await?;
    let replies = match &operation {
        Operation::Write { .. } => Some(&gateway.write_replies),
        other => other.is_change().then_some(&gateway.other_replies),
    };
    let work = Box::pin(async {
        let (mut out, room) = (Reply::begin(key.xid), operation.failure_attributes());
        let (fs, is_repeatable) = (&visit.volume.fs, operation.is_repeatable());
        let sessions_lost = fs.sessions_lost();
        match visit.run(ino, operation, &mut out).await {
            Ok(data) => Ok(Reply::new(out, data)),
            Err(Status::TryLater) => Err(Status::TryLater),
            // Any other may have happened, and its repeat would then say that it cannot.
            Err(Status::Io) if is_repeatable && fs.sessions_lost() != sessions_lost => {
                Err(Status::TryLater)
            }
            Err(status) => Ok(failure(key.xid, status, room)),
        }
    });
    match replies {
        Some(replies) => replies.once(key, gateway.host.now(), work).await,
        None => work.await,
    }
}

fn failure(xid: u32, status: Status, attributes: usize) -> Reply {
    let mut out = Reply::begin(xid);
    (0..attributes).fold(out.u32(status as u32), |out, _| out.absent());
    Reply::new(out, Bytes::new())
}
