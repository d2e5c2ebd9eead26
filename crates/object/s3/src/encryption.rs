//! The headers of server-side encryption.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue};
use md5::{Digest, Md5};
use ring::hmac::{self, HMAC_SHA256};
use shoal_buckets::{Digests, Encryption, Secrecy, SecretKey};

use crate::call::Call;
use crate::error::{Code, Error, Result};
use crate::request::Headers;

pub const MANAGED: &str = "x-amz-server-side-encryption";
pub const CUSTOMER_ALGORITHM: &str = "x-amz-server-side-encryption-customer-algorithm";
const CUSTOMER_KEY_MD5: &str = "x-amz-server-side-encryption-customer-key-md5";
/// A bucket that has this document takes no objects under a client's key.
pub const BLOCKS_CUSTOMER_KEYS: &str = "s3.encryption.blocked";
pub const ALGORITHM: &str = "AES256";

/// The headers of a client's key: its algorithm, itself, and its MD5.
type Names = [&'static str; 3];

pub const OWN: Names =
    [CUSTOMER_ALGORITHM, "x-amz-server-side-encryption-customer-key", CUSTOMER_KEY_MD5];
pub const OF_SOURCE: Names = [
    "x-amz-copy-source-server-side-encryption-customer-algorithm",
    "x-amz-copy-source-server-side-encryption-customer-key",
    "x-amz-copy-source-server-side-encryption-customer-key-md5",
];

pub fn check_algorithm(name: &str) -> Result<()> {
    match name {
        ALGORITHM => Ok(()),
        _ if name.starts_with("aws:kms") => Err(Error::not_built("encryption with KMS")),
        _ => Err(Code::InvalidArgument.because("the encryption algorithm must be AES256")),
    }
}

impl Call<'_> {
    pub fn customer_key(&self, names: Names) -> Result<Option<SecretKey>> {
        let [algorithm, key, md5] = names.map(|name| self.headers.text(name));
        let (algorithm, key, md5) = match (algorithm?, key?, md5?) {
            (None, None, None) => return Ok(None),
            (Some(algorithm), Some(key), Some(md5)) => (algorithm, key, md5),
            _ => {
                return Err(Code::InvalidArgument
                    .because(format!("these go together: {}", names.join(", "))));
            }
        };
        // The header guards only the client's own key, so it need not be trusted.
        let is_proxied = self.headers.get("x-forwarded-proto").is_some_and(|it| it == "https");
        if !(self.peer.is_secure || self.peer.address.is_loopback() || is_proxied) {
            return Err(Code::InvalidRequest.because("an encryption key must be sent over HTTPS"));
        }
        if algorithm != ALGORITHM {
            return Err(
                Code::InvalidEncryptionAlgorithmError.because("the algorithm must be AES256")
            );
        }
        let key = BASE64_STANDARD.decode(key).ok().and_then(|key| <[u8; 32]>::try_from(key).ok());
        let key =
            key.ok_or_else(|| Code::InvalidArgument.because("the key must be 32 bytes in base64"))?;
        if BASE64_STANDARD.encode(Md5::digest(key)) != md5 {
            return Err(Code::InvalidArgument.because("the key does not match its MD5"));
        }
        Ok(Some(SecretKey(key)))
    }

    /// For a request that makes an object.
    pub fn secrecy(&self) -> Result<Secrecy> {
        match (self.headers.text(MANAGED)?, self.customer_key(OWN)?) {
            (None, None) => Ok(Secrecy::Usual),
            (None, Some(key)) => Ok(Secrecy::Customer(key)),
            (Some(name), None) => check_algorithm(name).map(|()| Secrecy::Managed),
            (Some(_), Some(_)) => {
                Err(Code::InvalidArgument.because(format!("give either {MANAGED} or a key")))
            }
        }
    }

    /// For a request that reads one.
    pub fn reading_key(&self) -> Result<Option<SecretKey>> {
        if self.headers.contains_key(MANAGED) {
            return Err(Code::InvalidArgument.because(format!("{MANAGED} is not for reads")));
        }
        self.customer_key(OWN)
    }

    pub fn put_encryption(&self, headers: &mut HeaderMap, encryption: Option<Encryption>) {
        let algorithm = HeaderValue::from_static(ALGORITHM);
        match encryption {
            None => {}
            Some(Encryption::Managed) => _ = headers.insert(MANAGED, algorithm),
            Some(Encryption::Customer) => {
                headers.insert(CUSTOMER_ALGORITHM, algorithm);
                if let Some(md5) = self.headers.get(CUSTOMER_KEY_MD5) {
                    headers.insert(CUSTOMER_KEY_MD5, md5.clone());
                }
            }
        }
    }
}

/// Digests are stored in the clear, and would confirm a guess at what is under a client's key. So the
/// ETag is keyed, and only a checksum that the client chose is kept.
pub fn veil(
    digests: Digests,
    key: Option<&SecretKey>,
    chosen: Option<shoal_buckets::ChecksumAlgorithm>,
) -> Digests {
    let Some(key) = key else { return digests };
    let keyed = hmac::sign(&hmac::Key::new(HMAC_SHA256, &key.0), digests.etag.as_bytes());
    Digests { etag: hex::encode(&keyed.as_ref()[..16]), checksum: chosen.and(digests.checksum) }
}
