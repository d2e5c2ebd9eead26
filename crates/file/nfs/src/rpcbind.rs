//! Telling a host's rpcbind where the gateway is (RFC 1833), for clients that are given no port.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::record::{LAST_FRAGMENT, Mark, violation};
use crate::rpc::{
    ACCEPTED, AUTH_BYTES_MAX, AUTH_NONE, CALL, MOUNT, NFS, REPLY, RPC_VERSION, SUCCESS, VERSION,
};
use crate::xdr::{Decoded, Reader, Writer};

/// Only through this does rpcbind take changes from any user.
pub const SOCKET: &str = "/run/rpcbind.sock";
const PROGRAM: [u32; 2] = [100_000, 3];
const SET: u32 = 1;
const UNSET: u32 = 2;

/// What rpcbind has accepted.
pub struct Registration(Vec<(u32, SocketAddr)>);

/// It never displaces another server: if rpcbind has one, nothing stays registered.
pub async fn register(
    rpcbind: &mut (impl AsyncRead + AsyncWrite + Unpin),
    address: SocketAddr,
) -> io::Result<Registration> {
    let mut addresses = vec![address];
    if matches!(address.ip(), IpAddr::V6(ip) if ip.is_unspecified()) {
        addresses.push((Ipv4Addr::UNSPECIFIED, address.port()).into());
    }
    let mut registration = Registration(Vec::new());
    for entry in addresses.into_iter().flat_map(|address| [(NFS, address), (MOUNT, address)]) {
        if !call(rpcbind, SET, entry).await? {
            registration.withdraw(rpcbind).await?;
            let why = "it names another NFS server; if that is gone, remove it with `rpcinfo -d`";
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, why));
        }
        registration.0.push(entry);
    }
    Ok(registration)
}

impl Registration {
    pub async fn withdraw(
        self,
        rpcbind: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ) -> io::Result<()> {
        for entry in self.0 {
            call(rpcbind, UNSET, entry).await?;
        }
        Ok(())
    }
}

async fn call(
    rpcbind: &mut (impl AsyncRead + AsyncWrite + Unpin),
    procedure: u32,
    (program, address): (u32, SocketAddr),
) -> io::Result<bool> {
    let ([high, low], network) =
        (address.port().to_be_bytes(), if address.is_ipv4() { "tcp" } else { "tcp6" });
    let mut out = Writer::default();
    out.words(&[program, CALL, RPC_VERSION])
        .words(&PROGRAM)
        .words(&[procedure, AUTH_NONE, 0, AUTH_NONE, 0]);
    out.words(&[program, VERSION]).opaque(network.as_bytes());
    out.opaque(format!("{}.{high}.{low}", address.ip()).as_bytes()).opaque(b"shoal");
    rpcbind
        .write_all(&[&(LAST_FRAGMENT | out.0.len() as u32).to_be_bytes(), &out.0[..]].concat())
        .await?;
    let reply = Mark::read(rpcbind).await?.record(rpcbind).await?;
    verdict(reply, program).ok().flatten().ok_or_else(|| violation("it refuses the call"))
}

fn verdict(reply: Bytes, xid: u32) -> Decoded<Option<bool>> {
    let mut input = Reader(reply);
    let head = [input.u32()?, input.u32()?, input.u32()?];
    let _verifier = (input.u32()?, input.opaque(AUTH_BYTES_MAX)?);
    let (status, answer) = (input.u32()?, input.u32()?);
    Ok((head == [xid, REPLY, ACCEPTED] && status == SUCCESS).then_some(answer != 0))
}
