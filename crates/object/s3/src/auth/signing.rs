//! Signing keys, their cache, and the chain of signatures over a chunked body.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use ring::digest::Digest;
use ring::hmac::{self, HMAC_SHA256};

use super::claim::Claim;
use crate::error::{Code, Result};

const CACHED_KEYS_MAX: usize = 20_000;
/// The client chooses its region's name, and so the length of a credential.
const CACHED_CREDENTIAL_BYTES_MAX: usize = 384;
const SHA256_OF_NOTHING: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

/// One secret's key for one day and region.
pub struct SigningKey {
    secret: String,
    key: hmac::Key,
}

impl SigningKey {
    pub(super) fn derive(secret: &str, scope: &str) -> Self {
        let root = hmac::Key::new(HMAC_SHA256, format!("AWS4{secret}").as_bytes());
        let step = |key, part: &str| {
            hmac::Key::new(HMAC_SHA256, hmac::sign(&key, part.as_bytes()).as_ref())
        };
        Self { secret: secret.into(), key: scope.split('/').fold(root, step) }
    }

    /// Compares in constant time.
    pub fn signed(&self, text: &str, signature: &Option<[u8; 32]>) -> bool {
        signature.is_some_and(|it| hmac::verify(&self.key, text.as_bytes(), &it).is_ok())
    }
}

/// By credential. Deriving a key costs more than the rest of a request's signature.
#[derive(Default)]
pub struct SigningKeys(RefCell<BTreeMap<String, Rc<SigningKey>>>);

impl SigningKeys {
    pub(super) fn get(&self, claim: &Claim<'_>, secret: &str) -> Rc<SigningKey> {
        let cached = self.0.borrow().get(claim.credential).cloned();
        // The access key may have been given to a new user since.
        let current = cached.filter(|key| key.secret == secret);
        current.unwrap_or_else(|| Rc::new(SigningKey::derive(secret, claim.scope)))
    }

    /// Called only for a good signature, so that strangers cannot crowd the cache.
    pub(super) fn keep(&self, claim: &Claim<'_>, key: &Rc<SigningKey>) {
        let is_cached = Rc::strong_count(key) > 1;
        if is_cached || claim.credential.len() > CACHED_CREDENTIAL_BYTES_MAX {
            return;
        }
        let mut keys = self.0.borrow_mut();
        if keys.len() >= CACHED_KEYS_MAX {
            keys.clear();
        }
        keys.insert(claim.credential.into(), key.clone());
    }
}

/// Each signature covers the one before it, starting from the request's own.
pub struct Chain {
    key: Rc<SigningKey>,
    time_and_scope: String,
    previous: [u8; 32],
}

impl Chain {
    pub(super) fn new(key: Rc<SigningKey>, claim: &Claim<'_>) -> Self {
        let previous = claim.signature.expect("the signature has been verified");
        Self { key, time_and_scope: format!("\n{}\n{}\n", claim.time, claim.scope), previous }
    }

    /// With the secret, time and scope of AWS's examples.
    #[cfg(test)]
    pub fn example(seed: &str) -> Box<Self> {
        let scope = "20130524/us-east-1/s3/aws4_request";
        Box::new(Self {
            key: Rc::new(SigningKey::derive("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", scope)),
            time_and_scope: format!("\n20130524T000000Z\n{scope}\n"),
            previous: super::parse_hash(seed.as_bytes()).unwrap(),
        })
    }

    pub fn check_chunk(&mut self, hash: Digest, signature: Option<[u8; 32]>) -> Result<()> {
        let mut text = self.start("AWS4-HMAC-SHA256-PAYLOAD");
        text.extend([SHA256_OF_NOTHING, "\n"]);
        self.check("a chunk", text, hash, signature)
    }

    pub fn check_trailer(&mut self, hash: Digest, signature: Option<[u8; 32]>) -> Result<()> {
        self.check("the trailer", self.start("AWS4-HMAC-SHA256-TRAILER"), hash, signature)
    }

    fn start(&self, algorithm: &str) -> String {
        let mut text = String::with_capacity(320);
        text.extend([algorithm, &self.time_and_scope]);
        push_hex(&mut text, &self.previous);
        text + "\n"
    }

    fn check(
        &mut self,
        what: &str,
        mut text: String,
        hash: Digest,
        signature: Option<[u8; 32]>,
    ) -> Result<()> {
        push_hex(&mut text, hash.as_ref());
        self.previous =
            signature.filter(|_| self.key.signed(&text, &signature)).ok_or_else(|| {
                let why = format!("the signature of {what} is missing or wrong");
                Code::SignatureDoesNotMatch.because(why).detail("StringToSign", &text)
            })?;
        Ok(())
    }
}

pub(super) fn push_hex(text: &mut String, hash: &[u8]) {
    let mut digits = [0; 64];
    hex::encode_to_slice(hash, &mut digits).expect("a SHA-256 has 32 bytes");
    text.push_str(str::from_utf8(&digits).expect("digits are ASCII"));
}
