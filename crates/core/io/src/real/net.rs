//! Real TCP connections.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::port;
use crate::net::Network;
use crate::{Address, Completion, Listener, Stream, failed};

/// An idle connection to a host that has gone is closed after a minute.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_PROBES: u32 = 3;

pub(super) struct Tcp;

impl Network for Tcp {
    fn listen(&self, socket: SocketAddr, lane: Option<u16>) -> io::Result<Listener> {
        let address = Address::new(socket, lane.unwrap_or(0));
        port::listen(socket, lane)
            .map_err(|cause| failed(format_args!("listen on {address}"), cause))
    }

    fn connect(&self, socket: SocketAddr, lane: Option<u16>) -> Completion<Stream> {
        let address = Address::new(socket, lane.unwrap_or(0));
        Box::pin(async move {
            dial(socket, lane)
                .await
                .map_err(|cause| failed(format_args!("connect to {address}"), cause))
        })
    }
}

async fn dial(socket: SocketAddr, lane: Option<u16>) -> io::Result<Stream> {
    let mut stream = tune(TcpStream::connect(socket).await?)?;
    // Dialling a closed local port can be given that very port, and would then keep it from its owner.
    if stream.local_address() == stream.peer_address() {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    if let Some(lane) = lane {
        stream.write_all(&port::preamble(lane)).await?;
    }
    Ok(stream)
}

pub(super) fn tune(tcp: TcpStream) -> io::Result<Stream> {
    tcp.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&tcp, true)?;
    sockopt::set_tcp_keepidle(&tcp, KEEPALIVE_IDLE)?;
    sockopt::set_tcp_keepintvl(&tcp, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepcnt(&tcp, KEEPALIVE_PROBES)?;
    let (local, peer) = (tcp.local_addr()?, tcp.peer_addr()?);
    Ok(Stream::new(tcp, local, peer))
}
