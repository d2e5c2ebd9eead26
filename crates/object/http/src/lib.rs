//! The HTTP/1.1 server under the S3 and Swift gateways: connections, TLS, timeouts, and the memory for
//! bodies. It knows neither protocol.

mod connection;
mod inbound;
pub mod limits;
mod memory;
mod message;
mod server;
pub mod time;
mod watch;

pub use inbound::Inbound;
pub use memory::{Memory, Room};
pub use message::{Body, Broken, Peer, Request, Response};
pub use server::Server;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the body stopped arriving, or came too slowly")]
    Stalled,
    #[error("the body was cut short: {0}")]
    CutShort(String),
    #[error("too many large transfers are under way")]
    Busy,
}
