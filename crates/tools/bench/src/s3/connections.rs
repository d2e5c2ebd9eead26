//! HTTP connections to one server, kept open between requests.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use shoal_io::{Host, Stream, Task};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use crate::Error;

pub(super) struct Connections {
    host: Host,
    authority: String,
    server: (String, u16),
    tls: Option<TlsConnector>,
    /// No more than there have been requests at once.
    idle: RefCell<Vec<Connection>>,
}

pub(super) struct Connection {
    requests: SendRequest<Full<Bytes>>,
    _pump: Task<hyper::Result<()>>,
}

impl Connections {
    pub fn new(host: &Host, url: &str) -> Result<Self, Error> {
        let bad = || {
            Error::Invalid("the endpoint must be http://HOST[:PORT] or https://HOST[:PORT]".into())
        };
        let uri: Uri = url.parse().map_err(|_| bad())?;
        let authority = uri.authority().filter(|it| !it.as_str().contains('@')).ok_or_else(bad)?;
        let (port, tls) = match (uri.scheme_str(), uri.path(), uri.query()) {
            (Some("http"), "/", None) => (80, None),
            (Some("https"), "/", None) => (443, Some(connector()?)),
            _ => return Err(bad()),
        };
        // A port that is not a number must not become the default one.
        let port = match authority.as_str() == authority.host() {
            true => port,
            false => authority.port_u16().ok_or_else(bad)?,
        };
        let name = authority.host().trim_matches(['[', ']']).into();
        let (host, authority) = (host.clone(), authority.to_string());
        Ok(Self { host, authority, server: (name, port), tls, idle: RefCell::default() })
    }

    pub fn authority(&self) -> &str {
        &self.authority
    }

    pub async fn take(&self) -> io::Result<Connection> {
        loop {
            let Some(mut connection) = self.idle.borrow_mut().pop() else { break };
            if connection.requests.ready().await.is_ok() {
                return Ok(connection);
            }
        }
        let stream = self.dial().await?;
        let Some(tls) = &self.tls else { return self.speak(stream).await };
        let name = ServerName::try_from(self.server.0.clone()).map_err(io::Error::other)?;
        self.speak(tls.connect(name, stream).await?).await
    }

    /// Once its last response has been read to the end.
    pub fn give_back(&self, connection: Connection) {
        self.idle.borrow_mut().push(connection);
    }

    async fn dial(&self) -> io::Result<Stream> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in tokio::net::lookup_host(&self.server).await? {
            outcome = self.host.net().connect_plain(address).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn speak(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    ) -> io::Result<Connection> {
        let (requests, pump) =
            http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        Ok(Connection { requests, _pump: self.host.spawn(pump) })
    }
}

impl Connection {
    pub async fn send(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> hyper::Result<Response<Incoming>> {
        self.requests.send_request(request).await
    }
}

/// Trusts the system's authorities, or those in `SSL_CERT_FILE`.
fn connector() -> Result<TlsConnector, Error> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        let text = "no certificate authority is trusted here; name a file of them in SSL_CERT_FILE";
        return Err(Error::Invalid(text.into()));
    }
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}
