//! How rustls is set up: TLS 1.3 alone, a certificate from each end, and the host's clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use rustls::client::{Resumption, UnbufferedClientConnection};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{cipher_suite, kx_group};
use rustls::pki_types::{ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, UnbufferedServerConnection, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::time_provider::TimeProvider;
use rustls::version::TLS13;
use rustls::{AlertDescription, CertificateError, ClientConfig, ServerConfig};
use shoal_io::Host;

use crate::{Credential, Error};

/// Every node's certificate bears this name, and no other certificate does. It is never resolved.
pub(crate) const NODE_NAME: &str = "node.shoal.invalid";

const EXPIRED: &str = "has expired, or a clock is far ahead";
const FOREIGN: &str = "is not from the same cluster";

/// The host's time of day, as certificates count it.
pub(crate) fn now(host: &Host) -> UnixTime {
    UnixTime::since_unix_epoch(host.wall().duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// rustls wants a clock that can cross threads, which a host cannot. This one is set from the host
/// as each handshake starts.
#[derive(Debug, Default)]
struct Clock(AtomicU64);

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_secs(self.0.load(Ordering::Relaxed))))
    }
}

pub(crate) struct Tls {
    clock: Arc<Clock>,
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

impl Tls {
    pub(crate) fn new(credential: &Credential) -> Self {
        let clock = Arc::<Clock>::default();
        let signer = Arc::new(SingleCertAndKey::from(credential.signer()));
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
        let ring = rustls::crypto::ring::default_provider();
        let provider = Arc::new(CryptoProvider {
            cipher_suites: vec![
                cipher_suite::TLS13_AES_128_GCM_SHA256,
                cipher_suite::TLS13_AES_256_GCM_SHA384,
            ],
            kx_groups: vec![kx_group::X25519],
            ..ring
        });

        let mut client = ClientConfig::builder_with_details(provider.clone(), clock.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("the suites are for TLS 1.3")
            .with_root_certificates(credential.roots())
            .with_client_cert_resolver(signer.clone());
        client.resumption = Resumption::disabled();
        client.enable_sni = false;
        client.enable_secret_extraction = true;

        let verifier =
            WebPkiClientVerifier::builder_with_provider(credential.roots(), provider.clone());
        let mut server = ServerConfig::builder_with_details(provider, clock.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("the suites are for TLS 1.3")
            .with_client_cert_verifier(verifier.build().expect("a credential has an authority"))
            .with_cert_resolver(signer);
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        server.enable_secret_extraction = true;

        Self { clock, client: client.into(), server: server.into() }
    }

    pub(crate) fn client(&self, host: &Host) -> Result<UnbufferedClientConnection, Error> {
        self.clock.0.store(now(host).as_secs(), Ordering::Relaxed);
        let name = ServerName::try_from(NODE_NAME).expect("the name is well formed");
        Ok(UnbufferedClientConnection::new(self.client.clone(), name)?)
    }

    pub(crate) fn server(&self, host: &Host) -> Result<UnbufferedServerConnection, Error> {
        self.clock.0.store(now(host).as_secs(), Ordering::Relaxed);
        Ok(UnbufferedServerConnection::new(self.server.clone())?)
    }
}

/// The peer's certificate is refused because it `is` so.
pub(crate) fn refusing_theirs(is: &str) -> Error {
    Error::NotAuthenticated(format!("the peer's certificate {is}"))
}

/// The peer refuses our certificate because it `is` so.
pub(crate) fn refusing_ours(is: &str) -> Error {
    Error::NotAuthenticated(format!("the peer says that our certificate {is}"))
}

pub(crate) fn not_a_node() -> Error {
    refusing_theirs("is not a node's, and only a node may serve")
}

/// What is wrong with a certificate, in words for [`refusing_theirs`] and [`refusing_ours`].
pub(crate) fn fault(error: webpki::Error) -> &'static str {
    if matches!(error, webpki::Error::CertExpired { .. }) { EXPIRED } else { FOREIGN }
}

impl From<rustls::Error> for Error {
    fn from(error: rustls::Error) -> Self {
        use {AlertDescription as Alert, CertificateError as Fault};
        match error {
            rustls::Error::NoCertificatesPresented => refusing_theirs("is missing"),
            rustls::Error::InvalidCertificate(fault) => match fault {
                Fault::Expired | Fault::ExpiredContext { .. } => refusing_theirs(EXPIRED),
                Fault::UnknownIssuer => refusing_theirs(FOREIGN),
                Fault::InvalidPurpose | Fault::InvalidPurposeContext { .. } => not_a_node(),
                other => refusing_theirs(&format!("is not valid: {other}")),
            },
            rustls::Error::AlertReceived(alert) => match alert {
                Alert::CloseNotify => Self::Closed,
                Alert::CertificateExpired => refusing_ours(EXPIRED),
                Alert::UnknownCA => refusing_ours(FOREIGN),
                Alert::BadCertificate
                | Alert::UnsupportedCertificate
                | Alert::CertificateRevoked
                | Alert::CertificateUnknown
                | Alert::CertificateRequired
                | Alert::DecryptError
                | Alert::AccessDenied => refusing_ours(&format!("is not valid ({alert:?})")),
                other => Self::Malformed(format!("TLS alert {other:?}")),
            },
            other => Self::Malformed(format!("TLS: {other}")),
        }
    }
}
