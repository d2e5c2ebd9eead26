//! TLS 1.3 records after the handshake (RFC 8446, sections 5.2, 5.3 and 4.6.3).
//!
//! rustls does the handshake and derives every key, then hands over as it would to kernel TLS.
//! Sealing and opening in place, here, saves an allocation and a copy for each record each way.

use std::cell::{Cell, RefCell};
use std::io::IoSlice;
use std::ops::Range;
use std::rc::Rc;

use ring::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use rustls::client::ClientConnectionData;
use rustls::kernel::KernelConnection;
use rustls::server::ServerConnectionData;
use rustls::{ConnectionTrafficSecrets, ExtractedSecrets};

use crate::Error;

pub(crate) const HEADER_BYTES: usize = 5;
const TAG_BYTES: usize = 16;
const CONTENT_BYTES_MAX: usize = 1 << 14;
const CIPHERTEXT_BYTES_MAX: usize = CONTENT_BYTES_MAX + 256;
/// The header, the content type and the tag.
const OVERHEAD_BYTES: usize = HEADER_BYTES + 1 + TAG_BYTES;
/// Half of what AES-GCM may safely seal under one key.
const RECORDS_PER_KEY: u64 = 1 << 23;

const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];
const KEY_UPDATE_ASKING_FOR_ONE: [u8; 5] = [24, 0, 0, 1, 1];

/// The whole length of the record that starts with this header.
pub(crate) fn record_len(header: &[u8; HEADER_BYTES]) -> Result<usize, Error> {
    let len = usize::from(u16::from_be_bytes([header[3], header[4]]));
    let is_tls = (CHANGE_CIPHER_SPEC..=APPLICATION_DATA).contains(&header[0]) && header[1] == 3;
    if !is_tls || len > CIPHERTEXT_BYTES_MAX {
        return Err(Error::malformed("not a TLS record"));
    }
    Ok(HEADER_BYTES + len)
}

/// Room enough to seal `content` bytes, and a key update.
pub(crate) fn sealed_len(content: usize) -> usize {
    content + (content.div_ceil(CONTENT_BYTES_MAX) + 1) * OVERHEAD_BYTES + KEY_UPDATE.len()
}

/// Where later keys come from.
pub(crate) enum Schedule {
    Client(KernelConnection<ClientConnectionData>),
    Server(KernelConnection<ServerConnectionData>),
}

struct Shared {
    schedule: RefCell<Schedule>,
    update_asked: Cell<bool>,
}

/// The two directions of a connection whose handshake is over.
pub(crate) fn protect(
    secrets: ExtractedSecrets,
    schedule: Schedule,
) -> Result<(Sealer, Opener), Error> {
    let shared = Rc::new(Shared { schedule: schedule.into(), update_asked: Cell::new(false) });
    let sealer = Sealer { key: Key::new(secrets.tx)?, shared: shared.clone() };
    Ok((sealer, Opener { key: Key::new(secrets.rx)?, shared }))
}

struct Key {
    cipher: LessSafeKey,
    iv: [u8; NONCE_LEN],
    sequence: u64,
}

impl Key {
    fn new((sequence, secrets): (u64, ConnectionTrafficSecrets)) -> Result<Self, Error> {
        let unusable = || Error::malformed("an unusable cipher was agreed");
        let (algorithm, key, iv) = match &secrets {
            ConnectionTrafficSecrets::Aes128Gcm { key, iv } => (&aead::AES_128_GCM, key, iv),
            ConnectionTrafficSecrets::Aes256Gcm { key, iv } => (&aead::AES_256_GCM, key, iv),
            _ => return Err(unusable()),
        };
        let key = UnboundKey::new(algorithm, key.as_ref()).map_err(|_| unusable())?;
        let iv = iv.as_ref().try_into().map_err(|_| unusable())?;
        Ok(Self { cipher: LessSafeKey::new(key), iv, sequence })
    }

    fn next_nonce(&mut self) -> Nonce {
        let mut nonce = self.iv;
        for (byte, count) in nonce[NONCE_LEN - 8..].iter_mut().zip(self.sequence.to_be_bytes()) {
            *byte ^= count;
        }
        self.sequence += 1;
        Nonce::assume_unique_for_key(nonce)
    }
}

pub(crate) struct Sealer {
    key: Key,
    shared: Rc<Shared>,
}

impl Sealer {
    /// Seals from the front of `content` into `out`, in records as full as can be, until one of
    /// them runs out. Returns how much of `out` it used.
    pub(crate) fn seal(
        &mut self,
        content: &mut &mut [IoSlice<'_>],
        out: &mut [u8],
    ) -> Result<usize, Error> {
        let mut used = 0;
        if self.key.sequence >= RECORDS_PER_KEY || self.shared.update_asked.take() {
            used = self.update_key(out)?;
        }
        while !content.is_empty() && out.len() - used > OVERHEAD_BYTES {
            let record = &mut out[used..];
            let room = CONTENT_BYTES_MAX.min(record.len() - OVERHEAD_BYTES);
            let mut len = 0;
            while let Some(slice) = content.first().filter(|_| len < room) {
                let count = slice.len().min(room - len);
                record[HEADER_BYTES + len..][..count].copy_from_slice(&slice[..count]);
                IoSlice::advance_slices(content, count);
                len += count;
            }
            used += self.seal_in_place(record, len, APPLICATION_DATA);
        }
        Ok(used)
    }

    fn update_key(&mut self, out: &mut [u8]) -> Result<usize, Error> {
        out[HEADER_BYTES..][..KEY_UPDATE.len()].copy_from_slice(&KEY_UPDATE);
        let used = self.seal_in_place(out, KEY_UPDATE.len(), HANDSHAKE);
        self.key = Key::new(match &mut *self.shared.schedule.borrow_mut() {
            Schedule::Client(schedule) => schedule.update_tx_secret()?,
            Schedule::Server(schedule) => schedule.update_tx_secret()?,
        })?;
        Ok(used)
    }

    /// Makes a record around the `len` bytes that follow the place of its header.
    fn seal_in_place(&mut self, record: &mut [u8], len: usize, content_type: u8) -> usize {
        let [high, low] = ((len + 1 + TAG_BYTES) as u16).to_be_bytes();
        let header = [APPLICATION_DATA, 3, 3, high, low];
        record[..HEADER_BYTES].copy_from_slice(&header);
        let (inner, rest) = record[HEADER_BYTES..].split_at_mut(len + 1);
        inner[len] = content_type;
        let nonce = self.key.next_nonce();
        let tag = self.key.cipher.seal_in_place_separate_tag(nonce, Aad::from(header), inner);
        rest[..TAG_BYTES].copy_from_slice(tag.expect("a record is short enough to seal").as_ref());
        len + OVERHEAD_BYTES
    }
}

pub(crate) struct Opener {
    key: Key,
    shared: Rc<Shared>,
}

impl Opener {
    /// Opens one whole record in place, and says where in it the application's bytes are, if any.
    pub(crate) fn open(&mut self, record: &mut [u8]) -> Result<Range<usize>, Error> {
        let (header, sealed) = record.split_at_mut(HEADER_BYTES);
        let nonce = self.key.next_nonce();
        let inner = (self.key.cipher.open_in_place(nonce, Aad::from(&*header), sealed))
            .map_err(|_| Error::malformed("a TLS record fails its authentication"))?;
        let len = inner.iter().rposition(|byte| *byte != 0).filter(|len| *len <= CONTENT_BYTES_MAX);
        match len.map(|len| (inner[len], &inner[..len])) {
            Some((APPLICATION_DATA, content)) => Ok(HEADER_BYTES..HEADER_BYTES + content.len()),
            Some((ALERT, &[_, alert])) => Err(rustls::Error::AlertReceived(alert.into()).into()),
            Some((HANDSHAKE, content)) if content == KEY_UPDATE => self.update_key(),
            Some((HANDSHAKE, content)) if content == KEY_UPDATE_ASKING_FOR_ONE => {
                self.shared.update_asked.set(true);
                self.update_key()
            }
            _ => Err(Error::malformed("an unexpected TLS record")),
        }
    }

    fn update_key(&mut self) -> Result<Range<usize>, Error> {
        self.key = Key::new(match &mut *self.shared.schedule.borrow_mut() {
            Schedule::Client(schedule) => schedule.update_rx_secret()?,
            Schedule::Server(schedule) => schedule.update_rx_secret()?,
        })?;
        Ok(0..0)
    }
}
