//! A node's NFS gateway. It runs on one reactor, since its connections share each file system's session.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use shoal_client::{Client, Config, PoolId};
use shoal_io::{Host, Listener};
use shoal_monitor::Monitors;
use shoal_nfs::{Options, Server, Space, rpcbind};
use tokio::net::UnixStream;

use super::Settings;
use super::part::Stop;
use crate::session::reach;

/// How long calls in flight get to end, and writes to be synced.
const STOP_PATIENCE: Duration = Duration::from_secs(20);
/// A write that is given up costs all unstable writes, so the gateway waits long.
const OSD_PATIENCE: Duration = Duration::from_secs(8 * 60);
const RPCBIND_PATIENCE: Duration = Duration::from_secs(2);

pub struct NfsGateway {
    address: SocketAddr,
    name: String,
    tells_rpcbind: bool,
}

impl NfsGateway {
    /// The one that the settings ask for, if any.
    pub fn of(settings: &Settings) -> Option<Self> {
        let (address, tells_rpcbind) = (settings.nfs?, settings.nfs_rpcbind != Some(false));
        Some(Self { address, name: format!("{}:NFS gateway", settings.name), tells_rpcbind })
    }

    /// Listens at once.
    pub fn start(
        self,
        host: Host,
        member: Config,
        stop: Stop,
    ) -> Result<impl Future<Output = Result<()>>> {
        let Self { address, name, tells_rpcbind } = self;
        let listener = host.net().listen_plain(address)?;
        let (endpoint, monitors) = reach(&host, &member);
        let patient = shoal_client::Options::default().with_timeout(OSD_PATIENCE);
        let client = Client::attach(endpoint.clone(), monitors.clone(), patient);
        let space = Box::new(move |pool| space(monitors.clone(), pool).boxed_local());
        let server = Server::new(endpoint, client, Options { name, space });
        tracing::info!("serving NFS at {address}");
        Ok(async move {
            let register = async |mut socket| rpcbind::register(&mut socket, address).await;
            let registration =
                if tells_rpcbind { with_rpcbind(&host, register).await } else { None };
            tokio::select! {
                _ = stop => {}
                Err(error) = admit(listener, &server) => {
                    tracing::error!("the NFS gateway at {address} has stopped: {error}");
                }
            }
            if let Some(registration) = registration {
                with_rpcbind(&host, async |mut socket| registration.withdraw(&mut socket).await)
                    .await;
            }
            let _ = host.timeout(STOP_PATIENCE, server.stop()).await;
            Ok(())
        })
    }
}

async fn admit(listener: Listener, server: &Server) -> io::Result<()> {
    loop {
        let stream = listener.accept().await?;
        let peer = stream.peer_address();
        server.admit(stream, peer);
    }
}

async fn space(monitors: Monitors, pool: PoolId) -> Option<Space> {
    let pools = monitors.status().await.ok()?.pools;
    let own = pools.iter().find(|it| it.id == pool)?;
    Some(Space { stored_bytes: own.stored_bytes, available_bytes: own.available_bytes })
}

/// The gateway serves without one, so a failure is only logged.
async fn with_rpcbind<T>(
    host: &Host,
    talk: impl AsyncFnOnce(UnixStream) -> io::Result<T>,
) -> Option<T> {
    let talk = async { talk(UnixStream::connect(rpcbind::SOCKET).await?).await };
    match host.timeout(RPCBIND_PATIENCE, talk).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(outcome) => return Some(outcome),
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            tracing::info!("no rpcbind runs here, so NFS clients must name the port");
        }
        Err(error) => tracing::warn!("cannot tell rpcbind of the NFS gateway: {error}"),
    }
    None
}
