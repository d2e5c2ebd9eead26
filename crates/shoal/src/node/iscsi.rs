//! A node's iSCSI gateway. It runs on one reactor, since the sessions of a disk share its handle.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use shoal_client::{Client, Config};
use shoal_io::{Host, Listener};
use shoal_iscsi::{Ends, Reach, Server};

use super::part::Stop;
use crate::session::reach;

/// How long commands in flight get to end, and locks to be given up.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// Listens at once.
pub fn start(
    host: Host,
    member: Config,
    address: SocketAddr,
    stop: Stop,
) -> Result<impl Future<Output = Result<()>>> {
    let listener = host.net().listen_plain(address)?;
    let (endpoint, monitors) = reach(&host, &member);
    let client = Client::attach(endpoint, monitors, Default::default());
    let is_local = address.ip().to_canonical().is_loopback();
    let server =
        Server::new(&host, client, if is_local { Reach::Loopback } else { Reach::Network });
    tracing::info!("serving iSCSI at {address}");
    Ok(async move {
        tokio::select! {
            _ = stop => {}
            Err(error) = admit(listener, &server) => {
                tracing::error!("the iSCSI gateway at {address} has stopped: {error}");
            }
        }
        let _ = host.timeout(STOP_PATIENCE, server.stop()).await;
        Ok(())
    })
}

async fn admit(listener: Listener, server: &Server) -> std::io::Result<()> {
    loop {
        let stream = listener.accept().await?;
        let ends = Ends { portal: stream.local_address(), peer: stream.peer_address() };
        server.admit(stream, ends);
    }
}
