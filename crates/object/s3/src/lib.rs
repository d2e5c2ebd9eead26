//! The S3 gateway: AWS's protocol over HTTP/1.1, on top of [`shoal_buckets`].
//!
//! A request passes through `server` (connections and their timeouts), `auth` (who signed it),
//! `request` (which operation it is, and whether all that it asks for is built) and `operations`.
//! `payload` decodes and checks its body. `docs/s3.md` has what a user sees.

mod auth;
mod checksum;
mod conditions;
mod error;
mod gateway;
mod limits;
mod metadata;
mod operations;
mod payload;
mod range;
mod request;
mod response;
mod server;
mod time;
mod xml;

use std::rc::Rc;

use shoal_buckets::Buckets;
use shoal_io::{Host, Listener};

pub use limits::Limits;

/// AWS's first region, which its protocol treats specially.
const DEFAULT_REGION: &str = "us-east-1";

#[derive(Clone, Debug)]
pub struct Options {
    /// What the gateway calls its region. Requests may be signed for any.
    pub region: String,
}

impl Default for Options {
    fn default() -> Self {
        Self { region: DEFAULT_REGION.into() }
    }
}

/// Serves a plain listener on this reactor. It ends only if the listener fails; dropping it
/// closes every connection.
pub async fn serve(
    host: Host,
    buckets: Buckets,
    listener: Listener,
    options: Options,
) -> std::io::Result<()> {
    serve_within(host, buckets, listener, options, Limits::default()).await
}

/// [`serve`], under other limits than the usual.
pub async fn serve_within(
    host: Host,
    buckets: Buckets,
    listener: Listener,
    options: Options,
    limits: Limits,
) -> std::io::Result<()> {
    server::run(Rc::new(gateway::Gateway::new(host, buckets, options, limits)), listener).await
}
