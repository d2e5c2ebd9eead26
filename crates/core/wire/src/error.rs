//! Why a connection could not be made, or ended.

use std::io;

use crate::{Service, Versions};

/// What went wrong with a connection or a call. The caller knows the address, and adds it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing listens at the address.
    #[error("connection refused")]
    Refused,
    /// The connection was not made within [`CONNECT_TIMEOUT`](crate::CONNECT_TIMEOUT).
    #[error("timed out while connecting")]
    TimedOut,
    /// One end did not accept the other's credential. Trying again will not help.
    #[error("not authenticated: {0}")]
    NotAuthenticated(String),
    /// The two ends have no version of the protocol in common.
    #[error("this end speaks protocol {ours} and the peer {theirs}: upgrade the older one")]
    Version {
        /// What this end speaks.
        ours: Versions,
        /// What the other end speaks.
        theirs: Versions,
    },
    /// The peer is up, but does not offer the service, or cannot take a connection just now.
    #[error("the peer does not serve {0} connections at present")]
    NotServed(Service),
    /// One end closed the connection.
    #[error("connection closed")]
    Closed,
    /// The peer fell so far behind that the connection was dropped.
    #[error("the peer left more than {} MiB unread", crate::QUEUE_BYTES_MAX >> 20)]
    Overflow,
    /// The peer read nothing for longer than the [sender's patience](crate::Sender::set_patience).
    #[error("the peer has stopped reading")]
    Stalled,
    /// A message is beyond one of the limits.
    #[error("a message has {count} {what}, and the limit is {limit}")]
    TooLarge {
        /// What was counted.
        what: &'static str,
        /// How many there are.
        count: usize,
        /// How many there may be.
        limit: usize,
    },
    /// What arrived is damaged, or is not this protocol.
    #[error("malformed data from the peer: {0}")]
    Malformed(String),
    /// The peer did not understand one request. The connection lives on.
    #[error("the peer rejected the request: {0:?}")]
    Rejected(String),
    /// The network failed.
    #[error("{text}")]
    Io {
        /// The kind of failure.
        kind: io::ErrorKind,
        /// What the system said.
        text: String,
    },
}

impl Error {
    pub(crate) fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionRefused => Self::Refused,
            io::ErrorKind::UnexpectedEof => Self::Closed,
            kind => Self::Io { kind, text: error.to_string() },
        }
    }
}
