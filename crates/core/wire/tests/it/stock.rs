//! A peer made of stock rustls and `docs/formats/wire.md`, which shares no code with the crate.

use std::io::{Read, Write};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};
use shoal_io::{Address, Stream, crc32c};
use shoal_wire::Credential;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::Rig;

/// Versions 1 to 1, the object service.
pub const HELLO: &[u8] = &[1, 0x08, 1, 0x10, 1, 0x18, 3];
/// Versions 1 to 1, accepted.
pub const WELCOME: &[u8] = &[1, 0x08, 1, 0x10, 1, 0x28, 1];

pub struct Stock {
    pub tls: rustls::Connection,
    pub stream: Stream,
}

#[allow(deprecated, reason = "it is the provider that the crate uses")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// The own certificate, the authority's, and the key.
fn parts(
    credential: &Credential,
) -> (CertificateDer<'static>, CertificateDer<'static>, PrivateKeyDer<'static>) {
    let pem = credential.to_pem();
    let mut certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap);
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap();
    (certificates.next().unwrap(), certificates.next().unwrap(), key)
}

impl Stock {
    /// A client that trusts the rig's authority, and shows `credential`, whoever issued it.
    pub async fn client(rig: &Rig, address: Address, credential: Option<Credential>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(parts(&rig.user()).1).unwrap();
        let builder = ClientConfig::builder_with_provider(provider());
        let builder =
            builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match credential.as_ref().map(parts) {
            Some((own, _, key)) => builder.with_client_auth_cert(vec![own], key).unwrap(),
            None => builder.with_no_client_auth(),
        };
        let tls = ClientConnection::new(config.into(), "node.shoal.invalid".try_into().unwrap());
        Self { tls: tls.unwrap().into(), stream: rig.client.net().connect(address).await.unwrap() }
    }

    pub fn server(stream: Stream, credential: &Credential) -> Self {
        let (own, _, key) = parts(credential);
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut config = builder.with_single_cert(vec![own], key).unwrap();
        config.send_tls13_tickets = 0;
        Self { tls: ServerConnection::new(config.into()).unwrap().into(), stream }
    }

    /// Queues bytes for the next `flush` or `read`.
    pub fn write(&mut self, bytes: &[u8]) {
        self.tls.writer().write_all(bytes).unwrap();
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        let mut output = Vec::new();
        while self.tls.wants_write() {
            self.tls.write_tls(&mut output).unwrap();
        }
        output
    }

    pub async fn flush(&mut self) {
        let output = self.take_output();
        self.stream.write_all(&output).await.unwrap();
    }

    pub async fn read(&mut self, len: usize) -> Result<Vec<u8>, rustls::Error> {
        let (mut plain, mut filled) = (vec![0; len], 0);
        loop {
            self.flush().await;
            filled += self.tls.reader().read(&mut plain[filled..]).unwrap_or(0);
            if filled == len {
                return Ok(plain);
            }
            let mut input = [0; 1024];
            let count = self.stream.read(&mut input).await.unwrap();
            assert_ne!(count, 0, "the stream has ended");
            assert_eq!(self.tls.read_tls(&mut &input[..count]).unwrap(), count);
            self.tls.process_new_packets()?;
        }
    }
}

/// The header of a frame of kind 3.
pub fn header(id: u64, pieces: u16, head: u32, body: u32) -> Vec<u8> {
    let fields = [
        &[3, 0][..],
        &pieces.to_le_bytes(),
        &head.to_le_bytes(),
        &body.to_le_bytes(),
        &id.to_le_bytes(),
    ]
    .concat();
    [&fields[..], &crc32c(&fields).to_le_bytes()].concat()
}

/// The frame of `rig::message(id, &[len])`, without a trailer.
pub fn frame(id: u64, len: u32) -> Vec<u8> {
    [
        &header(id, 1, 12, len)[..],
        &len.to_le_bytes(),
        b"a plain head",
        &vec![id as u8; len as usize],
    ]
    .concat()
}

pub fn with_trailer(frame: &[u8]) -> Vec<u8> {
    [frame, &crc32c(&[&frame[..20], &frame[24..]].concat()).to_le_bytes()].concat()
}
