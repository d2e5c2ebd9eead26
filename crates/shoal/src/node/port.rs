//! Finding out that a port is taken before anything depends on it.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Result, bail};
use shoal_io::Host;

/// A killed process may free its lock a moment before its ports.
const PATIENCE: Duration = Duration::from_secs(1);

pub async fn check(host: &Host, address: SocketAddr) -> Result<()> {
    let deadline = host.now() + PATIENCE;
    loop {
        match TcpListener::bind(address).map_err(|error| (error.kind(), error)) {
            Ok(_) => return Ok(()),
            Err((ErrorKind::AddrInUse, _)) if host.now() < deadline => {}
            Err((ErrorKind::AddrInUse, _)) => {
                bail!("cannot listen on {address}: the port is in use; stop what holds it")
            }
            Err((ErrorKind::AddrNotAvailable, _)) => {
                bail!("cannot listen on {address}: this host has no such address")
            }
            Err((_, error)) => bail!("cannot listen on {address}: {error}"),
        }
        host.sleep(PATIENCE / 50).await;
    }
}
