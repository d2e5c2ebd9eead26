//! The certificate of a node's HTTPS port, which follows its files while the node runs.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, ServerConfig};
use shoal_io::Host;
use tokio::task::spawn_blocking;

use crate::failure::one_line;

const FILE_BYTES_MAX: u64 = 1 << 20;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// They may be the same file.
#[derive(Clone, Debug)]
pub struct Files {
    pub chain: PathBuf,
    pub key: PathBuf,
}

/// What the files held, or why they could not be read. Contents are compared, because a time of
/// change misses a link that is turned to an older file.
type Reading = Result<[String; 2], String>;

pub struct Certificate {
    files: Files,
    last: Reading,
    served: Arc<Served>,
}

#[derive(Debug)]
struct Served(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().ok().map(|pair| pair.clone())
    }
}

impl Certificate {
    pub async fn load(files: Files) -> Result<Self> {
        let last = files.read().await;
        let pair = files.pair(&last).context("cannot serve HTTPS")?;
        Ok(Self { files, last, served: Arc::new(Served(RwLock::new(pair.into()))) })
    }

    /// Each handshake takes the certificate of that moment.
    pub fn server_config(&self) -> Arc<ServerConfig> {
        let mut config = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()
            .expect("ring has suites for them")
            .with_no_client_auth()
            .with_cert_resolver(self.served.clone());
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        config.into()
    }

    pub async fn follow(mut self, host: Host) {
        loop {
            host.sleep(LOOK_INTERVAL).await;
            let reading = self.files.read().await;
            if reading == self.last {
                continue;
            }
            match self.files.pair(&reading) {
                Ok(pair) => {
                    *self.served.0.write().expect("a panic ends the process") = pair.into();
                    tracing::info!("serving the new certificate in {}", self.files.chain.display());
                }
                Err(error) => tracing::warn!("HTTPS keeps its certificate: {}", one_line(&error)),
            }
            self.last = reading;
        }
    }
}

impl Files {
    async fn read(&self) -> Reading {
        let Self { chain, key } = self.clone();
        let read = |path: &Path| {
            read_text(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        let both = spawn_blocking(move || Ok([read(&chain)?, read(&key)?]));
        both.await.unwrap_or_else(|error| Err(error.to_string()))
    }

    /// No error quotes a file, since one holds a key.
    fn pair(&self, reading: &Reading) -> Result<CertifiedKey> {
        let [chain, key] = reading.as_ref().map_err(|why| anyhow!("{why}"))?;
        let (chain_file, key_file) = (self.chain.display(), self.key.display());
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&tidy(chain)).collect();
        let chain = (chain.ok().filter(|chain| !chain.is_empty()))
            .with_context(|| format!("{chain_file} is not a chain of certificates in PEM form"))?;
        let key = PrivateKeyDer::from_pem_slice(&tidy(key)).map_err(|_| {
            match key.contains("ENCRYPTED") {
                true => anyhow!("{key_file} needs a passphrase; `openssl pkey` takes it off"),
                false => anyhow!("{key_file} holds no private key in PEM form"),
            }
        })?;
        let key = provider().key_provider.load_private_key(key).map_err(|_| {
            anyhow!(
                "the key in {key_file} is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519"
            )
        })?;
        let pair = CertifiedKey::new(chain, key);
        match pair.keys_match() {
            Ok(()) => Ok(pair),
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err(anyhow!(
                "the key in {key_file} is not that of the first certificate in {chain_file}"
            )),
            Err(error) => Err(anyhow!("the first certificate in {chain_file} is unfit: {error}")),
        }
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn read_text(path: &Path) -> Result<String> {
    // Opening a pipe would wait for ever.
    ensure!(path.metadata()?.is_file(), "it is not a file");
    let mut bytes = Vec::new();
    File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, "it is larger than {FILE_BYTES_MAX} bytes");
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Undoes what editors and `cat` do: byte order marks, indents, and a missing last newline.
fn tidy(pem: &str) -> Vec<u8> {
    let pem = pem.replace('\u{feff}', "").replace("----------", "-----\n-----");
    pem.split(['\r', '\n']).flat_map(|line| line.trim().bytes().chain([b'\n'])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate() -> (String, String) {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        (made.cert.pem(), made.signing_key.serialize_pem())
    }

    /// The length of the chain.
    fn check(chain: &str, key: &str) -> Result<usize, String> {
        let files = Files { chain: "chain.pem".into(), key: "key.pem".into() };
        let pair = files.pair(&Ok([chain.into(), key.into()]));
        pair.map(|pair| pair.cert.len()).map_err(|error| error.to_string())
    }

    #[test]
    fn files_are_read_as_people_save_and_join_them() {
        let ((own, key), (issuer, _)) = (generate(), generate());
        let saved = |pem: &str| format!("\u{feff}{}", pem.trim().replace('\n', " \r\n  "));
        assert_eq!(check(&(saved(&own) + &saved(&issuer)), &saved(&key)), Ok(2));
        let together = format!("A remark\n{key}{own}{issuer}");
        assert_eq!(check(&together, &together), Ok(2));
    }

    #[test]
    fn a_pair_that_cannot_serve_names_the_file_at_fault() {
        let ((own, key), (other, _)) = (generate(), generate());
        let locked = key.replace("PRIVATE", "ENCRYPTED PRIVATE");
        let hollow = |label| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
        for (chain, key, words) in [
            ("", &*key, "chain.pem is not a chain"),
            (&format!("{own}{}", &other[..200]), &key, "chain.pem is not a chain"),
            (&hollow("CERTIFICATE"), &key, "in chain.pem is unfit"),
            (&own, &own, "key.pem holds no private key"),
            (&own, &locked, "key.pem needs a passphrase"),
            (&own, &hollow("PRIVATE KEY"), "key.pem is not RSA"),
            (&format!("{other}{own}"), &key, "not that of the first certificate"),
        ] {
            let error = check(chain, key).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
