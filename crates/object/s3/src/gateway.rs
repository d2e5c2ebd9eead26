//! What the connections of one listener share, and the course of every request.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONNECTION, DATE, SERVER};
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use hyper::body::Incoming;
use shoal_buckets::Buckets;
use shoal_io::Host;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::auth::{self, SigningKeys};
use crate::error::{Code, Result};
use crate::limits::{MEMORY_WAIT_MAX, SMALL_BODY_BYTES, STREAM_BYTES_MAX};
use crate::operations::Call;
use crate::payload::{Inbound, Payload};
use crate::request::{self, Target};
use crate::response::{Response, ascii};
use crate::{Limits, Options, time};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-amz-request-id");

pub struct Gateway {
    pub host: Host,
    pub buckets: Buckets,
    pub region: String,
    pub limits: Limits,
    pub signing_keys: SigningKeys,
    memory: Arc<Semaphore>,
    /// The `Date` header, and the second that it is good for.
    date: RefCell<(i64, HeaderValue)>,
}

/// A share of the memory for bodies, which is given back when this is dropped.
pub struct Room(Option<Arc<OwnedSemaphorePermit>>);

impl Room {
    /// The same bytes, which keep the room taken until a slow client has read them.
    pub fn lodge(&self, data: Bytes) -> Bytes {
        struct Lodged {
            data: Bytes,
            _permit: Arc<OwnedSemaphorePermit>,
        }
        impl AsRef<[u8]> for Lodged {
            fn as_ref(&self) -> &[u8] {
                &self.data
            }
        }
        match &self.0 {
            Some(permit) => Bytes::from_owner(Lodged { data, _permit: permit.clone() }),
            None => data,
        }
    }
}

impl Gateway {
    pub fn new(host: Host, buckets: Buckets, options: Options, limits: Limits) -> Self {
        Self {
            host,
            buckets,
            region: options.region,
            limits,
            signing_keys: SigningKeys::default(),
            memory: Arc::new(Semaphore::new(limits.buffered_bytes_max as usize)),
            date: RefCell::new((-1, HeaderValue::from_static(""))),
        }
    }

    pub async fn answer(self: &Rc<Self>, request: http::Request<Incoming>) -> Response {
        let (mut head, body) = request.into_parts();
        let mut inbound = Inbound::new(self.host.clone(), body);
        let id = format!("{:016X}", self.host.random_u64());
        let outcome = self.attempt(&mut head, &mut inbound, &id).await;
        let mut response = outcome.unwrap_or_else(|error| {
            error.log(head.uri.path(), &id);
            error.response(head.uri.path(), &id)
        });
        let headers = response.headers_mut();
        headers.insert(REQUEST_ID, ascii(id));
        headers.insert(DATE, self.date());
        headers.insert(SERVER, HeaderValue::from_static("Shoal"));
        // The client may or may not send the rest, so nothing that follows could be trusted.
        if !inbound.has_ended() {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn attempt(
        self: &Rc<Self>,
        head: &mut Parts,
        inbound: &mut Inbound,
        id: &str,
    ) -> Result<Response> {
        let mut target = Target::parse(&head.uri)?;
        let signer = auth::authenticate(self, head, &target).await?;
        request::lift_headers(&mut target.query, &mut head.headers)?;
        let operation = request::route(&head.method, &target, &head.headers)?;
        let signer =
            signer.ok_or_else(|| Code::AccessDenied.because("the request is not signed"))?;
        request::check_headers(operation, &head.headers, &signer.user.id)?;
        let call = Call {
            gateway: self,
            user: &signer.user,
            signed_region: &signer.region,
            id,
            resource: head.uri.path(),
            target: &target,
            headers: &head.headers,
        };
        call.perform(operation, Payload::new(inbound, &head.headers, signer.protection)?).await
    }

    /// Waits for the memory that so many streams of this length need.
    pub async fn room(&self, streams: u64, length: Option<u64>) -> Result<Room> {
        let bytes = length.unwrap_or(u64::MAX).min(STREAM_BYTES_MAX);
        if bytes <= SMALL_BODY_BYTES {
            return Ok(Room(None));
        }
        let bytes = (streams * bytes).min(self.limits.buffered_bytes_max.into()) as u32;
        let permit = self.memory.clone().acquire_many_owned(bytes);
        match self.host.timeout(MEMORY_WAIT_MAX, permit).await {
            Ok(permit) => Ok(Room(Some(Arc::new(permit.expect("never closed"))))),
            Err(_) => Err(Code::SlowDown.because("too many large transfers are under way")),
        }
    }

    fn date(&self) -> HeaderValue {
        let (now, mut date) = (self.host.wall(), self.date.borrow_mut());
        if date.0 != time::seconds(now) {
            *date = (time::seconds(now), time::http(now));
        }
        date.1.clone()
    }
}
