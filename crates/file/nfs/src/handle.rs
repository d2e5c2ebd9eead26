//! File handles: an export, an inode, and the cluster's seal on the two.

use bytes::{Buf, BufMut};
use ring::hmac;
use shoal_fs::Ino;
use subtle::ConstantTimeEq;

use crate::status::{Outcome, Status};

pub const HANDLE_BYTES: usize = 32;
const FORMAT: u8 = 1;
const SEALED_BYTES: usize = 17;

#[derive(Clone, Copy)]
pub struct Handle {
    pub export_id: u64,
    pub ino: Ino,
}

pub struct Seal(hmac::Key);

impl Seal {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    pub fn close(&self, handle: Handle) -> [u8; HANDLE_BYTES] {
        let mut bytes = [0; HANDLE_BYTES];
        let mut fields = &mut bytes[..];
        fields.put_u8(FORMAT);
        fields.put_u64(handle.export_id);
        fields.put_u64(handle.ino);
        let tag = hmac::sign(&self.0, &bytes[..SEALED_BYTES]);
        bytes[SEALED_BYTES..].copy_from_slice(&tag.as_ref()[..HANDLE_BYTES - SEALED_BYTES]);
        bytes
    }

    /// One with a wrong seal is stale, since it may be from a cluster that had this address before.
    pub fn open(&self, bytes: &[u8]) -> Outcome<Handle> {
        Status::BadHandle.unless(bytes.len() == HANDLE_BYTES && bytes[0] == FORMAT)?;
        let mut fields = &bytes[1..];
        let handle = Handle { export_id: fields.get_u64(), ino: fields.get_u64() };
        Status::Stale.unless(self.close(handle).ct_eq(bytes).into()).map(|()| handle)
    }
}
