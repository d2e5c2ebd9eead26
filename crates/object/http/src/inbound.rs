//! The bytes of a body as HTTP delivers them, from a client that must keep up.

use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use shoal_io::Host;

use crate::Error;
use crate::limits::{BODY_BYTES_PER_S_MIN, BODY_LAG_MAX};

pub struct Inbound {
    host: Host,
    body: Incoming,
    ended: bool,
    /// Waiting for the client spends it, and bytes earn it back. The cluster's delays do not count.
    patience: Duration,
}

impl Inbound {
    pub(crate) fn new(host: Host, body: Incoming) -> Self {
        Self { host, body, ended: false, patience: BODY_LAG_MAX }
    }

    pub fn has_ended(&self) -> bool {
        self.ended || self.body.is_end_stream()
    }

    /// Of what has not been read, unless the transfer is chunked.
    pub fn length(&self) -> Option<u64> {
        self.body.size_hint().exact()
    }

    /// The first call is what sends `100 Continue`.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        while !self.has_ended() {
            let start = self.host.now();
            let frame = self.host.timeout(self.patience, self.body.frame()).await;
            let frame = frame.map_err(|_| Error::Stalled)?.transpose();
            let frame = frame.map_err(|error| Error::CutShort(error.to_string()))?;
            self.ended = frame.is_none();
            if let Some(Ok(data)) = frame.map(|frame| frame.into_data()) {
                let earned = Duration::from_secs(data.len() as u64) / BODY_BYTES_PER_S_MIN;
                let left = self.patience.saturating_sub(self.host.now() - start);
                self.patience = BODY_LAG_MAX.min(left + earned);
                return Ok(Some(data));
            }
        }
        Ok(None)
    }
}
