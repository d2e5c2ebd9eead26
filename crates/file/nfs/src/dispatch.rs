//! From a call to its reply: the export, the caller's standing in it, and repeats.

use std::net::SocketAddr;

use bytes::Bytes;

use crate::caller::Caller;
use crate::mount;
use crate::procedures::Visit;
use crate::replies::Key;
use crate::request::{Operation, Request};
use crate::roster::Served;
use crate::rpc::{Body, Call, Reply};
use crate::server::Gateway;
use crate::status::{Outcome, Status};

pub async fn answer(gateway: &Gateway, peer: SocketAddr, call: Call) -> Reply {
    let Call { xid, caller, digest, body } = call;
    match body {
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
            let served = serve(gateway, peer, caller, key, request).await;
            served.unwrap_or_else(|status| failure(xid, status, room))
        }
    }
}

/// It fails if the call did not get as far as its procedure. Such a failure is not kept for a repeat.
async fn serve(
    gateway: &Gateway,
    peer: SocketAddr,
    caller: Caller,
    key: Key,
    request: Request,
) -> Outcome<Reply> {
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
    let replies = match &operation {
        Operation::Write { .. } => Some(&gateway.write_replies),
        other => other.is_change().then_some(&gateway.other_replies),
    };
    let work = Box::pin(async {
        let (mut out, room) = (Reply::begin(key.xid), operation.failure_attributes());
        match visit.run(ino, operation, &mut out).await {
            Ok(data) => Reply::new(out, data),
            Err(status) => failure(key.xid, status, room),
        }
    });
    Ok(match replies {
        Some(replies) => replies.once(key, gateway.host.now(), work).await,
        None => work.await,
    })
}

fn failure(xid: u32, status: Status, attributes: usize) -> Reply {
    let mut out = Reply::begin(xid);
    (0..attributes).fold(out.u32(status as u32), |out, _| out.absent());
    Reply::new(out, Bytes::new())
}
