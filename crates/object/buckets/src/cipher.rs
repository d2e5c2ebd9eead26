//! Encrypting objects with AES-256-GCM.
//!
//! Each object has a random key, stored wrapped by the cluster's master key or by its client's. What
//! one writer wrote is a *stretch*, with a key of its own, and is cut into chunks whose number is
//! their nonce. So no key meets a nonce twice, and a range is read without the rest.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;

use bytes::{Buf, Bytes};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use shoal_client::Transaction;
use shoal_io::Host;

use crate::Error;
use crate::catalog::{MASTER_KEY, is};
use crate::format::{Id, MasterKey, Seal, Stretch, decode, encode};
use crate::gateway::Gateway;

const TAG_BYTES: u64 = 16;
/// These are part of the stored format. Whole sealed chunks fill a blob.
const SEALED_CHUNK_BYTES: u64 = 64 << 10;
const CHUNK_BYTES: u64 = SEALED_CHUNK_BYTES - TAG_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    /// Under the cluster's key.
    Managed = 1,
    /// Under a key that the client gives with each request, and that is never stored.
    Customer = 2,
}

/// Its `Debug` form leaves the key out.
#[derive(Clone)]
pub struct SecretKey(pub [u8; 32]);

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretKey")
    }
}

pub(crate) fn sealed_size(size: u64) -> u64 {
    size.saturating_add(size.div_ceil(CHUNK_BYTES) * TAG_BYTES)
}

fn nonce(number: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&number.to_be_bytes());
    Nonce::assume_unique_for_key(nonce)
}

impl SecretKey {
    fn random(host: &Host) -> Self {
        let mut key = [0; 32];
        host.fill_random(&mut key);
        Self(key)
    }

    fn derive(&self, salt: &[u8], purpose: &[u8]) -> LessSafeKey {
        let (secret, purpose) = (Salt::new(HKDF_SHA256, salt).extract(&self.0), [purpose]);
        let key = secret.expand(&purpose, &AES_256_GCM).expect("a key is short enough");
        LessSafeKey::new(UnboundKey::from(key))
    }

    /// A new object's key, and its seal under this key.
    pub(crate) fn issue(&self, encryption: Encryption, host: &Host) -> (Self, Seal) {
        let (key, salt) = (Self::random(host), Id::random(host).to_bytes());
        let mut wrapped = key.0.to_vec();
        let wrapper = self.derive(&salt, b"shoal key");
        wrapper
            .seal_in_place_append_tag(nonce(0), Aad::empty(), &mut wrapped)
            .expect("it is short");
        let wrapped_key = [&salt[..], &wrapped].concat().into();
        (key, Seal { kind: encryption as u32, wrapped_key, stretches: Vec::new() })
    }

    fn unwrap(&self, seal: &Seal) -> Option<Self> {
        let (salt, wrapped) = seal.wrapped_key.split_at_checked(16)?;
        let mut wrapped = wrapped.to_vec();
        let key =
            self.derive(salt, b"shoal key").open_in_place(nonce(0), Aad::empty(), &mut wrapped);
        Some(Self((&*key.ok()?).try_into().ok()?))
    }

    fn of_stretch(&self, salt: Id) -> LessSafeKey {
        self.derive(&salt.to_bytes(), b"shoal data")
    }
}

impl Gateway {
    /// The first to need it draws it.
    pub async fn master_key(&self) -> Result<&SecretKey, Error> {
        loop {
            if let Some(key) = self.master_key.get() {
                return Ok(key);
            }
            if let Some(stored) = self.catalog.get(MASTER_KEY).await? {
                let key = decode::<MasterKey>(&stored)?.key[..].try_into();
                let key = key.map_err(|_| Error::Damaged("the master key is cut short".into()))?;
                return Ok(self.master_key.get_or_init(|| SecretKey(key)));
            }
            let key = encode(&MasterKey { key: SecretKey::random(&self.host).0.to_vec().into() });
            let create = Transaction::new().check(is(MASTER_KEY, None)).set_pair(MASTER_KEY, key);
            self.catalog.change(create).await?;
        }
    }

    /// The key of an object or an upload, if it is encrypted.
    pub async fn unseal(
        &self,
        seal: Option<&Seal>,
        customer: Option<&SecretKey>,
    ) -> Result<Option<SecretKey>, Error> {
        let kind = seal.map(Seal::encryption).transpose()?;
        match (seal.zip(kind), customer) {
            (Some((seal, Encryption::Customer)), customer) => {
                customer.ok_or(Error::KeyMissing)?.unwrap(seal).ok_or(Error::WrongKey).map(Some)
            }
            (_, Some(_)) => Err(Error::KeyNotNeeded),
            (Some((seal, Encryption::Managed)), None) => {
                let damaged =
                    || Error::Damaged("the master key does not open an object's key".into());
                self.master_key().await?.unwrap(seal).ok_or_else(damaged).map(Some)
            }
            (None, None) => Ok(None),
        }
    }
}

/// Encrypts one stretch.
pub(crate) struct Sealer {
    key: LessSafeKey,
    chunk: Vec<u8>,
    number: u64,
}

impl Sealer {
    pub fn new(key: &SecretKey, salt: Id) -> Box<Self> {
        Box::new(Self { key: key.of_stretch(salt), chunk: Vec::new(), number: 0 })
    }

    /// Takes from `data`, and returns a chunk when it has a whole one.
    pub fn take(&mut self, data: &mut Bytes) -> Option<Bytes> {
        let count = data.len().min(CHUNK_BYTES as usize - self.chunk.len());
        self.chunk.reserve(count + TAG_BYTES as usize);
        self.chunk.extend_from_slice(&data[..count]);
        data.advance(count);
        (self.chunk.len() as u64 == CHUNK_BYTES).then(|| self.finish())
    }

    /// The chunk at hand, which is empty if it has no bytes.
    pub fn finish(&mut self) -> Bytes {
        let mut chunk = std::mem::take(&mut self.chunk);
        if !chunk.is_empty() {
            let sealed =
                self.key.seal_in_place_append_tag(nonce(self.number), Aad::empty(), &mut chunk);
            sealed.expect("a chunk is short");
            self.number += 1;
        }
        chunk.into()
    }
}

/// Decrypts a range of an object.
pub(crate) struct Opener {
    /// The stretches that the range touches: each one's salt and size, and the wanted part of it.
    stretches: VecDeque<(Stretch, Range<u64>)>,
    object_key: SecretKey,
    /// Of the first stretch.
    key: Option<LessSafeKey>,
    chunk: Vec<u8>,
}

impl Opener {
    /// Also gives the range of the stored bytes that it must be fed.
    pub fn new(key: &SecretKey, seal: &Seal, range: Range<u64>) -> (Box<Self>, Range<u64>) {
        let (mut stretches, mut stored) = (VecDeque::new(), None::<Range<u64>>);
        let (mut start, mut stored_start) = (0, 0);
        for stretch in &seal.stretches {
            let part = range.start.saturating_sub(start)
                ..range.end.saturating_sub(start).min(stretch.size);
            if !part.is_empty() {
                let first = stored_start + part.start / CHUNK_BYTES * SEALED_CHUNK_BYTES;
                let end = sealed_size(part.end.next_multiple_of(CHUNK_BYTES).min(stretch.size));
                stored = Some(stored.map_or(first, |it| it.start)..stored_start + end);
                stretches.push_back((*stretch, part));
            }
            (start, stored_start) =
                (start + stretch.size, stored_start + sealed_size(stretch.size));
        }
        let opener = Self { stretches, object_key: key.clone(), key: None, chunk: Vec::new() };
        (Box::new(opener), stored.unwrap_or_default())
    }

    /// Takes from `data`, and returns the wanted bytes of a chunk when it has a whole one.
    pub fn take(&mut self, data: &mut Bytes) -> Result<Option<Bytes>, Error> {
        let (stretch, part) = self.stretches.front_mut().expect("it is fed only its range");
        let number = part.start / CHUNK_BYTES;
        let (start, end) = (number * CHUNK_BYTES, stretch.size.min((number + 1) * CHUNK_BYTES));
        let missing = (end - start + TAG_BYTES) as usize - self.chunk.len();
        self.chunk.reserve_exact(missing);
        self.chunk.extend_from_slice(&data.split_to(missing.min(data.len())));
        if self.chunk.len() as u64 != end - start + TAG_BYTES {
            return Ok(None);
        }
        let mut chunk = std::mem::take(&mut self.chunk);
        let key = self.key.get_or_insert_with(|| self.object_key.of_stretch(stretch.salt));
        key.open_in_place(nonce(number), Aad::empty(), &mut chunk)
            .map_err(|_| Error::Damaged("an encrypted object fails its authentication".into()))?;
        let wanted = (part.start - start) as usize..(part.end.min(end) - start) as usize;
        part.start = end;
        if part.is_empty() {
            self.stretches.pop_front();
            self.key = None;
        }
        Ok(Some(Bytes::from(chunk).slice(wanted)))
    }
}
