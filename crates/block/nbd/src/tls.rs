//! The gateway's certificate, and whose client certificates it trusts.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

/// QEMU's and libnbd's names for the files.
const FILES: [&str; 3] = ["ca-cert.pem", "server-cert.pem", "server-key.pem"];
const FILE_BYTES_MAX: u64 = 1 << 20;

/// With it, a server speaks only TLS 1.3, and only to clients that its authority has certified.
#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

/// The message never quotes a file, since one holds a key.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

impl Tls {
    /// Reads `ca-cert.pem`, `server-cert.pem` and `server-key.pem`. This blocks.
    pub fn load(directory: &Path) -> Result<Self, TlsError> {
        let read = |name: &str| {
            let mut bytes = Vec::new();
            let mut file =
                std::io::Read::take(std::fs::File::open(directory.join(name))?, FILE_BYTES_MAX);
            std::io::copy(&mut file, &mut bytes).map(|_| bytes)
        };
        let [authority, chain, key] = FILES.map(|name| {
            read(name).map_err(|error| TlsError(format!("cannot read {name}: {error}")))
        });
        let build = || Self::from_pem(&authority?, &chain?, &key?);
        build().map_err(|error| {
            TlsError(format!("cannot use the certificates in {}: {error}", directory.display()))
        })
    }

    pub fn from_pem(authority: &[u8], chain: &[u8], key: &[u8]) -> Result<Self, TlsError> {
        let [authority_file, chain_file, key_file] = FILES;
        let certificates = |name: &str, pem: &[u8]| {
            let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
            (all.ok().filter(|all| !all.is_empty()))
                .ok_or_else(|| TlsError(format!("{name} holds no certificate in PEM form")))
        };
        let unfit =
            |name: &str, error: &dyn std::fmt::Display| TlsError(format!("{name}: {error}"));
        let mut roots = RootCertStore::empty();
        for certificate in certificates(authority_file, authority)? {
            roots.add(certificate).map_err(|error| unfit(authority_file, &error))?;
        }
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| TlsError(format!("{key_file} holds no unencrypted key in PEM form")))?;

        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("ring has suites for it")
            .with_client_cert_verifier(clients.build().map_err(|it| unfit(authority_file, &it))?)
            .with_single_cert(certificates(chain_file, chain)?, key)
            .map_err(|error| unfit(key_file, &error))?;
        Ok(Self(Arc::new(config).into()))
    }
}
