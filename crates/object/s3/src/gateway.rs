//! What the requests of one reactor share, and the course of each.

use http::request::Parts;
use http::{HeaderName, Method};
use shoal_buckets::Buckets;
use shoal_http::{Inbound, Memory, Peer, Request};
use shoal_io::Host;

use crate::auth::{self, SigningKeys};
use crate::call::Call;
use crate::error::Result;
use crate::payload::Payload;
use crate::request::{self, Hosting, Target};
use crate::response::{Response, ascii};
use crate::{Options, cors, form, website};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-amz-request-id");

pub struct Gateway {
    pub(crate) host: Host,
    pub(crate) buckets: Buckets,
    pub(crate) memory: Memory,
    pub(crate) options: Options,
    pub(crate) signing_keys: SigningKeys,
}

impl Gateway {
    pub fn new(host: Host, buckets: Buckets, memory: Memory, options: Options) -> Self {
        Self { host, buckets, memory, options, signing_keys: SigningKeys::default() }
    }

    /// Whether the host name gives a bucket, so that any path is a key.
    pub fn is_virtual_host(&self, head: &Parts) -> bool {
        !matches!(Hosting::of(head, &self.options), Hosting::None)
    }

    pub async fn answer(&self, request: Request<'_>) -> Response {
        let Request { mut head, body, peer } = request;
        let (id, uri) = (format!("{:016X}", self.host.random_u64()), head.uri.clone());
        let hosting = Hosting::of(&head, &self.options);
        let hosted = match &hosting {
            Hosting::None => None,
            Hosting::Bucket(name) | Hosting::Website(name) => Some(name.as_str()),
        };
        let mut target = Target::parse(&uri, hosted);
        let outcome = match (&mut target, &hosting) {
            (Err(error), _) => Err(error.clone()),
            (Ok(target), _) if head.method == Method::OPTIONS => {
                Box::pin(cors::preflight(self, target.bucket(), &head.headers)).await
            }
            (Ok(target), Hosting::Website(_)) => {
                Ok(Box::pin(website::serve(&self.call(&head, target, peer, &id), &head.method))
                    .await)
            }
            (Ok(target), _) if form::is_form(&head, target) => {
                Box::pin(form::post(&self.call(&head, target, peer, &id), body)).await
            }
            (Ok(target), _) => self.operate(&mut head, target, body, peer, &id).await,
        };
        let mut response = outcome.unwrap_or_else(|error| {
            error.log(uri.path(), &id);
            error.response(uri.path(), &id)
        });
        if let (Ok(target), true) = (&target, cors::is_shared(&head)) {
            Box::pin(cors::share(self, target.bucket(), &head, response.headers_mut())).await;
        }
        response.headers_mut().insert(REQUEST_ID, ascii(id));
        response
    }

    async fn operate(
        &self,
        head: &mut Parts,
        target: &mut Target<'_>,
        body: &mut Inbound,
        peer: Peer,
        id: &str,
    ) -> Result<Response> {
        let (signer, protection) = auth::authenticate(self, head, target).await?;
        request::lift_headers(&mut target.query, &mut head.headers)?;
        let operation = request::route(&head.method, target, &head.headers)?;
        request::check_headers(operation, &head.headers)?;
        let call = Call { signer: signer.as_ref(), ..self.call(head, target, peer, id) };
        call.perform(operation, &mut Payload::new(body, &head.headers, protection)?).await
    }

    /// An anonymous one.
    fn call<'a>(
        &'a self,
        head: &'a Parts,
        target: &'a Target<'a>,
        peer: Peer,
        id: &'a str,
    ) -> Call<'a> {
        let (resource, headers) = (head.uri.path(), &head.headers);
        Call { gateway: self, signer: None, peer, id, resource, target, headers }
    }
}
