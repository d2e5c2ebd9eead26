//! The MOUNT protocol, which gives a client its first handle.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;

use crate::TRANSFER_BYTES_MAX;
use crate::caller::Caller;
use crate::handle::HANDLE_BYTES;
use crate::procedures::Visit;
use crate::rpc::{AUTH_SYS, Refusal};
use crate::server::Gateway;
use crate::status::{OK, Outcome, Status};
use crate::xdr::{Reader, Writer};

const PATH_BYTES_MAX: usize = 1024;
const MOUNTS_MAX: usize = 4096;
/// A list ends once it is this long. That leaves room for its last item.
const LIST_BYTES_MAX: usize = TRANSFER_BYTES_MAX - 8192;

pub enum Request {
    Mount(Bytes),
    Mounts,
    Unmount(Bytes),
    UnmountAll,
    Exports,
}

/// Who has said that they mount what, with the export's id. It is only for `showmount`.
#[derive(Default)]
pub struct Mounts(RefCell<BTreeSet<(IpAddr, Bytes, u64)>>);

impl Request {
    pub fn decode(procedure: u32, input: &mut Reader) -> Result<Self, Refusal> {
        Ok(match procedure {
            1 => Self::Mount(input.opaque(PATH_BYTES_MAX)?),
            2 => Self::Mounts,
            3 => Self::Unmount(input.opaque(PATH_BYTES_MAX)?),
            4 => Self::UnmountAll,
            5 => Self::Exports,
            _ => return Err(Refusal::Procedure),
        })
    }
}

pub async fn answer(
    gateway: &Gateway,
    peer: SocketAddr,
    caller: Caller,
    request: Request,
    out: &mut Writer,
) {
    let mounts = &gateway.mounts.0;
    // A host is shown only the exports that it may use.
    let visible = async || {
        let served = gateway.roster.latest().await;
        let all = served.iter().flat_map(|served| served.by_id.values());
        Vec::from_iter(all.filter(|it| it.admits(peer)).cloned())
    };
    match request {
        Request::Mount(path) => {
            match mount(gateway, peer, caller, &path).await {
                Ok(handle) => out.u32(OK).opaque(&handle).words(&[1, AUTH_SYS]),
                Err(status) => out.u32(narrowed(status) as u32),
            };
        }
        Request::Unmount(path) => {
            mounts.borrow_mut().retain(|it| (it.0, &it.1) != (peer.ip(), &path))
        }
        Request::UnmountAll => mounts.borrow_mut().retain(|it| it.0 != peer.ip()),
        Request::Mounts => {
            let visible = BTreeSet::from_iter(visible().await.iter().map(|it| it.id));
            for (host, path, id) in mounts.borrow().iter() {
                if visible.contains(id) && out.0.len() < LIST_BYTES_MAX {
                    out.present().opaque(host.to_string().as_bytes()).opaque(path);
                }
            }
            out.absent();
        }
        Request::Exports => {
            let mut visible = visible().await;
            visible.sort_by(|a, b| a.export.path.cmp(&b.export.path));
            for export in visible.iter().map(|it| &it.export) {
                if out.0.len() < LIST_BYTES_MAX {
                    out.present().opaque(export.path.as_bytes());
                    for network in &export.networks {
                        out.present().opaque(network.as_bytes());
                    }
                    out.absent();
                }
            }
            out.absent();
        }
    }
}

/// The path is an export's, or that of a directory in it.
async fn mount(
    gateway: &Gateway,
    peer: SocketAddr,
    caller: Caller,
    path: &[u8],
) -> Outcome<[u8; HANDLE_BYTES]> {
    let (served, asked) = (gateway.roster.latest().await?, names(path));
    let admitting = || served.by_id.values().filter(|it| it.admits(peer));
    let matching = admitting()
        .map(|it| (it, names(it.export.path.as_bytes())))
        .filter(|(_, own)| asked.starts_with(own));
    let Some((listed, own)) = matching.max_by_key(|(_, own)| own.len()) else {
        tracing::debug!("{peer} may not mount {:?}", String::from_utf8_lossy(path));
        return Err(Status::Denied);
    };
    let visit = Visit::begin(gateway, served.seal.clone(), listed.clone(), caller).await?;
    let mut place = visit.attributes(listed.export.root).await?;
    for name in &asked[own.len()..] {
        place = visit.find(&place, Bytes::copy_from_slice(name)).await?;
    }
    Status::NotDirectory.unless(place.inode.is_directory())?;
    let mut mounts = gateway.mounts.0.borrow_mut();
    if mounts.len() < MOUNTS_MAX {
        mounts.insert((peer.ip(), Bytes::copy_from_slice(path), listed.id));
    }
    Ok(visit.handle(place.ino))
}

fn names(path: &[u8]) -> Vec<&[u8]> {
    path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b".")).collect()
}

/// To the few that MOUNT has.
fn narrowed(status: Status) -> Status {
    match status {
        Status::Denied | Status::NotFound | Status::NotDirectory | Status::NameTooLong => status,
        Status::Stale => Status::NotFound,
        _ => Status::Io,
    }
}
