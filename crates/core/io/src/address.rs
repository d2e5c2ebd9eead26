//! Where a reactor can be reached: its node's one TCP port, and its lane behind that port.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

/// Written `10.0.0.1:6800/2`. Lane 0 is written without its suffix.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub socket: SocketAddr,
    pub lane: u16,
}

impl Address {
    pub const fn new(socket: SocketAddr, lane: u16) -> Self {
        Self { socket, lane }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lane {
            0 => write!(f, "{}", self.socket),
            lane => write!(f, "{}/{lane}", self.socket),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an address: expected IP:PORT or IP:PORT/LANE")]
pub struct ParseAddressError(String);

impl FromStr for Address {
    type Err = ParseAddressError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (socket, lane) = text.split_once('/').unwrap_or((text, "0"));
        match (socket.parse(), lane.parse()) {
            (Ok(socket), Ok(lane)) => Ok(Self { socket, lane }),
            _ => Err(ParseAddressError(text.to_owned())),
        }
    }
}
