//! The S3 gateway.

use shoal_buckets::Buckets;
use shoal_io::{Host, Listener};

#[derive(Clone, Debug)]
pub struct Options {
    /// What the gateway calls its region. Requests may be signed for any.
    pub region: String,
}

impl Default for Options {
    fn default() -> Self {
        Self { region: "us-east-1".into() }
    }
}

/// Serves a plain listener on this reactor. It ends only if the listener fails; dropping it
/// closes every connection.
pub async fn serve(
    _host: Host,
    _buckets: Buckets,
    _listener: Listener,
    _options: Options,
) -> std::io::Result<()> {
    todo!()
}
